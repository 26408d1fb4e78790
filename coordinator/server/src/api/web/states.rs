//! The routes about states: their locks, doubts and history. None gives a state's contents.

use std::collections::HashMap;

use axum::Json;
use axum::extract::{Extension, Query, State};
use hectare_json::cluster as json;
use hectare_proto::cluster::coordinator_server::Coordinator as _;
use hectare_proto::cluster::{Role, StateRef};
use serde::Deserialize;
use serde_json::json;

use super::{Token, Web, WebResult, call};
use crate::states::Holder;

#[derive(Deserialize)]
pub(super) struct StateQuery {
    state: String,
    workspace: String,
}

pub(super) async fn list(State(web): State<Web>, Extension(caller): Token) -> WebResult {
    caller.require(Role::Read)?;
    let states = &web.api.parts.states;
    let (heads, locks, doubts) = tokio::try_join!(states.all(), states.held_locks(), states.doubts())?;
    let (heads, locks): (HashMap<_, _>, HashMap<_, _>) = (heads.into_iter().collect(), locks.into_iter().collect());
    let doubts: HashMap<_, _> = doubts.iter().map(|doubts| (&doubts.state, &doubts.addresses)).collect();
    // A state is locked before it is first written.
    let mut listed: Vec<_> = heads.keys().chain(locks.keys()).filter(|it| caller.covers_state(&it.name)).collect();
    listed.sort_by_key(|state| (&state.name, &state.workspace));
    listed.dedup();
    let describe = |state: &StateRef| {
        let lock = locks.get(state).map(|lock| {
            let run = Holder::run_in(lock);
            json!({"run": run, "operation": lock.operation, "who": lock.who, "since": json::time(lock.since)})
        });
        let in_doubt: Vec<_> = doubts.get(state).into_iter().copied().flatten().map(ToString::to_string).collect();
        let version = heads.get(state).and_then(Option::as_ref).map(json::version);
        let copy = states.origins.get(state).and_then(|binding| {
            Some(json!({"place": binding.copy_place()?.object, "trouble": binding.trouble(state)}))
        });
        json!({"state": state.name, "workspace": state.workspace, "version": version, "lock": lock, "in_doubt": in_doubt, "copy": copy})
    };
    Ok(Json(listed.into_iter().map(describe).collect()))
}

pub(super) async fn history(State(web): State<Web>, token: Token, Query(which): Query<StateQuery>) -> WebResult {
    let state = StateRef { name: which.state, workspace: which.workspace };
    let listed = web.api.list_versions(call(token, state)).await?.into_inner();
    Ok(Json(listed.versions.iter().map(json::version).collect()))
}
