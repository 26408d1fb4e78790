//! The commands that only a cluster has: `workers`, `tokens`, and those about one run.

use hectare_cluster::json;
use hectare_lang::Diagnostics;
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{
    self as wire, Empty, Grant, Role, RunRef, Status, TokenInfo, TokenRef, diagnostics_from_wire,
};
use hectare_proto::planfile;
use serde_json::{Value as Json, json};

use super::follow::Followed;
use super::{Client, cluster_failed};
use crate::args::invalid_value;
use crate::commands::{Context, plan};
use crate::failure::{Failure, Outcome};

pub async fn workers(context: Context<'_>) -> Outcome {
    let listed = Client::connect(context).await?.connection.coordinator().list_workers(Empty {}).await?.into_inner();
    table(context, &["name", "pool", "status", "slots", "tasks"], listed.workers.iter().map(json::worker).collect())
}

pub async fn show_run(context: Context<'_>) -> Outcome {
    let (client, ui) = (Client::connect(context).await?, context.ui);
    let info = client.connection.coordinator().get_run(run_of(context)).await?.into_inner();
    let described = json::run(&info);
    if context.args.is_on("json") {
        return ui.print_json(&described);
    }
    let fields = described.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    ui.print(&fields.map(|(name, value)| format!("{name:<13} {}\n", cell(value))).collect::<String>())?;
    match Followed::new(ui, client, info.id).until_now().without_events().next().await? {
        Some(Kind::Planned(planned)) => plan::show(&planfile::read(&planned.plan).map_err(cluster_failed)?, ui),
        _ => Ok(()),
    }
}

/// Fails if the run did.
pub async fn logs(context: Context<'_>) -> Outcome {
    let (ui, RunRef { id }) = (context.ui, run_of(context));
    if !context.args.is_on("f") {
        ui.show_every_step();
    }
    let run = Followed::new(ui, Client::connect(context).await?, id);
    let mut run = if context.args.is_on("f") { run } else { run.until_now() };
    while let Some(update) = run.next().await? {
        match update {
            Kind::Planned(planned) => {
                plan::show(&planfile::read(&planned.plan).map_err(cluster_failed)?, ui)?;
                ui.report(without_sources(planned.diagnostics));
            }
            Kind::Finished(finished) => {
                let status = finished.status();
                ui.report(without_sources(finished.diagnostics));
                ui.say(&format!("\nThe run is over: {}.", status.word()))?;
                return if status == Status::Succeeded { Ok(()) } else { Err(Failure::default()) };
            }
            Kind::Events(_) => {}
        }
    }
    Ok(())
}

pub async fn approve(context: Context<'_>) -> Outcome {
    Client::connect(context).await?.connection.coordinator().approve(run_of(context)).await?;
    context.ui.say("Approved.")
}

pub async fn cancel(context: Context<'_>) -> Outcome {
    Client::connect(context).await?.connection.coordinator().cancel(run_of(context)).await?;
    context.ui.say("Cancelled. What is running will finish and be saved; cancel again to ask providers to stop.")
}

pub async fn create_token(context: Context<'_>) -> Outcome {
    let Context { args, ui, .. } = context;
    let role = args.value("role").unwrap_or_default();
    let known = Role::from_str_name(&format!("ROLE_{}", role.to_uppercase()));
    let role = known.ok_or_else(|| invalid_value("role", role, "read, plan, apply, admin or worker"))?.into();
    let patterns = |flag| args.values(flag).flat_map(|given| given.split(',')).map(String::from).collect();
    let grant = Grant { name: args.operands[0].clone(), role, states: patterns("states"), pools: patterns("pools") };
    let token = Client::connect(context).await?.connection.coordinator().create_token(grant).await?.into_inner();
    ui.print(&format!("{}\n", token.secret))
}

pub async fn tokens(context: Context<'_>) -> Outcome {
    let listed = Client::connect(context).await?.connection.coordinator().list_tokens(Empty {}).await?.into_inner();
    let row = |TokenInfo { grant, created_by, created_at }| {
        let grant: Grant = grant.unwrap_or_default();
        let (role, created_at) = (grant.role().word(), json::time(created_at));
        json!({"name": grant.name, "role": role, "states": grant.states, "pools": grant.pools, "created_by": created_by, "created_at": created_at})
    };
    table(
        context,
        &["name", "role", "states", "pools", "created_by", "created_at"],
        listed.tokens.into_iter().map(row).collect(),
    )
}

pub async fn revoke_token(context: Context<'_>) -> Outcome {
    let token = TokenRef { name: context.args.operands[0].clone() };
    Client::connect(context).await?.connection.coordinator().revoke_token(token).await?;
    context.ui.say("Revoked.")
}

fn run_of(context: Context) -> RunRef {
    RunRef { id: context.args.operands[0].clone() }
}

/// This folder need not hold the run's configuration, so places are named rather than quoted.
fn without_sources(mut diagnostics: Vec<wire::Diagnostic>) -> Diagnostics {
    for diagnostic in &mut diagnostics {
        if let Some(place) = diagnostic.place.take().filter(|place| !place.file_name.is_empty()) {
            diagnostic.summary = format!("{} ({}:{})", diagnostic.summary, place.file_name, place.line);
        }
    }
    diagnostics_from_wire(diagnostics)
}

/// With `-json`, the rows whole.
pub(super) fn table(Context { args, ui, .. }: Context, columns: &[&str], rows: Vec<Json>) -> Outcome {
    if args.is_on("json") {
        return ui.print_json(&rows);
    }
    let heading = columns.iter().map(|name| name.replace('_', " ").to_uppercase()).collect();
    let body = rows.iter().map(|row| columns.iter().map(|name| cell(&row[name])).collect());
    let lines: Vec<Vec<String>> = std::iter::once(heading).chain(body).collect();
    let widths: Vec<_> =
        (0..columns.len()).map(|at| lines.iter().map(|line| line[at].chars().count()).max().unwrap_or(0)).collect();
    let padded = |line: &Vec<String>| {
        line.iter().zip(&widths).map(|(text, width)| format!("{text:width$}  ")).collect::<String>()
    };
    ui.write(|out| lines.iter().try_for_each(|line| writeln!(out, "{}", padded(line).trim_end())))
}

fn cell(value: &Json) -> String {
    match value {
        Json::Null => String::new(),
        Json::String(text) => text.clone(),
        Json::Array(patterns) if patterns.is_empty() => "*".into(),
        Json::Array(patterns) => patterns.iter().map(cell).collect::<Vec<_>>().join(","),
        Json::Object(counts) => {
            counts.iter().map(|(name, count)| format!("{name} {count}")).collect::<Vec<_>>().join(", ")
        }
        other => other.to_string(),
    }
}
