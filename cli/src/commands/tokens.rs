//! `tokens`: who may do what on a cluster.

use hectare_json::cluster as json;
use hectare_proto::cluster::{Empty, Grant, Role, TokenInfo, TokenRef};
use serde_json::json;

use super::table::table;
use crate::cluster::Client;
use crate::context::Context;
use crate::failure::Result;
use crate::flags::{self, invalid_value};

pub async fn create(context: Context<'_>) -> Result {
    let Context { args, ui, .. } = context;
    let role = args.value(flags::ROLE).unwrap_or_default();
    let roles = "view, approve, read, plan, apply, admin or worker";
    let role = Role::named(role).ok_or_else(|| invalid_value(&flags::ROLE, role, roles))?.into();
    let now = jiff::Timestamp::now().as_second();
    let expires_at = args.duration(flags::EXPIRES_IN)?.map(|time| now.saturating_add_unsigned(time.as_secs()));
    let patterns = |flag| args.values(flag).flat_map(|given| given.split(',')).map(String::from).collect();
    let grant = Grant {
        name: args.operands[0].clone(),
        role,
        states: patterns(flags::STATES),
        pools: patterns(flags::POOLS),
        expires_at,
    };
    let token = Client::connect(context).await?.connection.coordinator().create_token(grant).await?.into_inner();
    ui.print(&format!("{}\n", token.secret))
}

pub async fn list(context: Context<'_>) -> Result {
    let listed = Client::connect(context).await?.connection.coordinator().list_tokens(Empty {}).await?.into_inner();
    let row = |TokenInfo { grant, created_by, created_at }| {
        let grant: Grant = grant.unwrap_or_default();
        let role = grant.role().word();
        let created_at = json::time(created_at);
        json!({"name": grant.name, "role": role, "states": grant.states, "pools": grant.pools, "created_by": created_by, "created_at": created_at, "expires_at": grant.expires_at.map(json::time)})
    };
    table(
        context,
        &["name", "role", "states", "pools", "created_by", "created_at", "expires_at"],
        listed.tokens.into_iter().map(row).collect(),
    )
}

pub async fn revoke(context: Context<'_>) -> Result {
    let token = TokenRef { name: context.args.operands[0].clone() };
    Client::connect(context).await?.connection.coordinator().revoke_token(token).await?;
    context.ui.say("Revoked.")
}
