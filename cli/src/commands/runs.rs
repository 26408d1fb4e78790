//! `runs`: a cluster's runs, with their plans and logs.

use hectare_json::cluster as json;
use hectare_lang::Diagnostics;
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{self as wire, Operation, RunInfo, RunQuery, RunRef, Status, diagnostics_from_wire};
use hectare_proto::planfile;

use super::plan;
use super::run_plan::{Shape, shown};
use super::table::{cell, table};
use crate::cluster::{Client, Follower, cluster_failed, pull_files};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::flags::{self, Args, invalid_value};
use crate::render::counted;

const STATUSES: &str = "queued, planning, awaiting-approval, applying, succeeded, failed, cancelled or abandoned";

pub async fn list(context: Context<'_>) -> Result {
    let query = query(context.args)?;
    let listed = Client::connect(context).await?.connection.coordinator().list_runs(query).await?.into_inner();
    let row = |run: &RunInfo| {
        let mut row = json::run(run);
        if !context.args.is_on(flags::JSON) {
            row["changes"] = counts(run).into();
            if run.root_count > 0 {
                row["state"] = format!("({})", counted(run.root_count as usize, "root")).into();
            }
        }
        row
    };
    let columns = ["id", "state", "workspace", "operation", "status", "submitted_by", "submitted_at", "changes"];
    let mut columns = columns.to_vec();
    columns.extend(listed.runs.iter().any(|run| run.holding.is_some()).then_some("holding"));
    columns.extend(listed.runs.iter().any(|run| run.waiting_for.is_some()).then_some("waiting_for"));
    table(context, &columns, listed.runs.iter().map(row).collect())?;
    if let Some(last) = listed.runs.last().filter(|_| listed.has_more) {
        context.ui.remark(&format!("There are older runs: add -before={}", last.id));
    }
    Ok(())
}

pub async fn show(context: Context<'_>) -> Result {
    let client = Client::connect(context).await?;
    let ui = context.ui;
    let info = client.connection.coordinator().get_run(run_of(context)).await?.into_inner();
    let described = json::run(&info);
    if context.args.is_on(flags::JSON) {
        return ui.print_json(&described);
    }
    let fields = described.as_object().into_iter().flatten();
    let is_shown = |name: &str| !["roots", "approvals", "checks"].contains(&name);
    let fields = fields.filter(|(name, value)| !value.is_null() && *value != "" && is_shown(name));
    let mut lines = Vec::from_iter(fields.map(|(name, value)| (name.as_str(), cell(value))));
    lines.extend(info.approvals.iter().map(|approval| ("approval", approval.by.clone())));
    for verdict in &info.verdicts {
        let outcome = if verdict.has_passed { "passed" } else { "failed" };
        let words = verdict.words.lines().map(|line| format!("\n{:16}{line}", ""));
        lines.push(("check", format!("{}: {outcome}{}", verdict.check, String::from_iter(words))));
    }
    ui.print(&lines.iter().map(|(name, value)| format!("{name:<13} {value}\n")).collect::<String>())?;
    let Some(rows) = described["roots"].as_array() else { return show_plan(context, &client, &info.id).await };
    ui.print("\n")?;
    table(context, &["name", "stage", "run", "state", "workspace"], rows.clone())?;
    for root in info.roots().iter().filter(|root| root.has_changes) {
        ui.print(&format!("\nRoot {}\n", root.name))?;
        show_plan(context, &client, &root.run).await?;
    }
    Ok(())
}

async fn show_plan(context: Context<'_>, client: &Client, run: &str) -> Result {
    match Follower::new(context.ui, client.clone(), run.into()).until_now().without_events().next().await? {
        Some(Kind::Planned(planned)) => show_planned(context, client, run, &planned).await,
        _ => Ok(()),
    }
}

async fn show_planned(context: Context<'_>, client: &Client, run: &str, planned: &wire::Planned) -> Result {
    match planned.is_masked {
        true => context.ui.print_text(&shown(client, run, Shape::Text).await?),
        false => plan::show(&planfile::read(&planned.plan).map_err(cluster_failed)?, context),
    }
}

/// Shows a run's log, and fails if the run did.
pub async fn logs(context: Context<'_>) -> Result {
    let ui = context.ui;
    let id = run_of(context).id;
    if !context.args.is_on(flags::FOLLOW) {
        ui.show_every_step();
    }
    let client = Client::connect(context).await?;
    let run = Follower::new(ui, client.clone(), id.clone());
    let mut run = if context.args.is_on(flags::FOLLOW) { run } else { run.until_now() };
    while let Some(update) = run.next().await? {
        match update {
            Kind::Root(wire::RootUpdate { root, .. }) => {
                let root = root.unwrap_or_default();
                ui.say(&format!("{}: {} (run {})", root.name, root.stage().word(), root.run))?;
            }
            Kind::Planned(planned) if planned.plan.is_empty() && !planned.is_masked => {
                ui.say("All roots have plans.")?
            }
            Kind::Planned(planned) => {
                show_planned(context, &client, &id, &planned).await?;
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

pub async fn pull(context: Context<'_>) -> Result {
    let (count, diagnostics) = pull_files(context, run_of(context)).await?;
    context.ui.check(diagnostics)?;
    context.ui.say(&format!("Brought back {}.", counted(count, "change")))
}

pub async fn approve(context: Context<'_>) -> Result {
    let mut coordinator = Client::connect(context).await?.connection.coordinator();
    coordinator.approve(run_of(context)).await?;
    let run = coordinator.get_run(run_of(context)).await?.into_inner();
    match run.waiting_for.filter(|_| run.approved_by.is_none()) {
        Some(missing) => context.ui.say(&format!("Approved. The run waits for {missing}.")),
        None => context.ui.say("Approved."),
    }
}

pub async fn cancel(context: Context<'_>) -> Result {
    let cancellation = wire::Cancellation { id: run_of(context).id, requests: Vec::new() };
    Client::connect(context).await?.connection.coordinator().cancel(cancellation).await?;
    context.ui.say("Cancelled. What is running will finish and be saved; cancel again to ask providers to stop, and a third time to kill them.")
}

fn query(args: &Args) -> Result<RunQuery> {
    let each = |flag| args.values(flag).flat_map(|given| given.split(','));
    let constant = |kind: &str, word: &str| format!("{kind}_{}", word.to_uppercase().replace('-', "_"));
    let status = |word| {
        Status::from_str_name(&constant("STATUS", word))
            .map(i32::from)
            .ok_or_else(|| invalid_value(&flags::STATUS, word, STATUSES))
    };
    let operation = |word| {
        let known = Operation::from_str_name(&constant("OPERATION", word)).filter(|it| *it != Operation::Unspecified);
        known.map(i32::from).ok_or_else(|| invalid_value(&flags::OPERATION, word, "plan, apply, import or query"))
    };
    let before = args.value(flags::BEFORE);
    if let Some(given) = before.filter(|id| id.is_empty() || !id.chars().all(|c| c.is_ascii_hexdigit())) {
        return Err(invalid_value(&flags::BEFORE, given, "the id of a run"));
    }
    Ok(RunQuery {
        states: args.values(flags::STATE_PATTERN).map(String::from).collect(),
        workspace: args.value(flags::WORKSPACE).map(String::from),
        statuses: each(flags::STATUS).map(status).collect::<Result<_>>()?,
        operations: each(flags::OPERATION).map(operation).collect::<Result<_>>()?,
        before: before.map(String::from),
        limit: args.number(flags::LIMIT)?.map(|limit| limit.try_into().unwrap_or(u32::MAX)),
    })
}

/// What the run did or, if it has applied nothing yet, what its plan would do.
fn counts(run: &RunInfo) -> String {
    let counts = run.tally.or(run.planned);
    counts.map(|it| format!("+{} ~{} -{}", it.added, it.changed, it.destroyed)).unwrap_or_default()
}

fn run_of(context: Context) -> RunRef {
    RunRef {
        id: context.args.operands[0].clone(),
        plan_digest: context.args.value(flags::DIGEST).unwrap_or_default().into(),
    }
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
