//! `runs list`, with its filters and pages.

use hectare_cluster::json;
use hectare_proto::cluster::{Operation, RunInfo, RunQuery, Status};

use super::Client;
use super::commands::table;
use crate::args::{Args, invalid_value};
use crate::commands::Context;
use crate::failure::Outcome;

const STATUSES: &str = "queued, planning, awaiting-approval, applying, succeeded, failed, cancelled or abandoned";

pub async fn list(context: Context<'_>) -> Outcome {
    let query = query(context.args)?;
    let listed = Client::connect(context).await?.connection.coordinator().list_runs(query).await?.into_inner();
    let row = |run: &RunInfo| {
        let mut row = json::run(run);
        if !context.args.is_on("json") {
            row["changes"] = counts(run).into();
        }
        row
    };
    let columns = ["id", "state", "workspace", "operation", "status", "submitted_by", "submitted_at", "changes"];
    table(context, &columns, listed.runs.iter().map(row).collect())?;
    if let Some(last) = listed.runs.last().filter(|_| listed.has_more) {
        context.ui.remark(&format!("There are older runs: add -before={}", last.id));
    }
    Ok(())
}

fn query(args: &Args) -> Outcome<RunQuery> {
    let each = |flag| args.values(flag).flat_map(|given| given.split(','));
    let constant = |kind: &str, word: &str| format!("{kind}_{}", word.to_uppercase().replace('-', "_"));
    let status = |word| {
        Status::from_str_name(&constant("STATUS", word))
            .map(i32::from)
            .ok_or_else(|| invalid_value("status", word, STATUSES))
    };
    let operation = |word| {
        let known = Operation::from_str_name(&constant("OPERATION", word)).filter(|it| *it != Operation::Unspecified);
        known.map(i32::from).ok_or_else(|| invalid_value("operation", word, "plan, apply, import or query"))
    };
    let before = args.value("before");
    if let Some(given) = before.filter(|id| id.is_empty() || !id.chars().all(|c| c.is_ascii_hexdigit())) {
        return Err(invalid_value("before", given, "the id of a run"));
    }
    Ok(RunQuery {
        states: args.values("state").map(String::from).collect(),
        workspace: args.value("workspace").map(String::from),
        statuses: each("status").map(status).collect::<Outcome<_>>()?,
        operations: each("operation").map(operation).collect::<Outcome<_>>()?,
        before: before.map(String::from),
        limit: args.positive_number("limit")?.map(|limit| limit.try_into().unwrap_or(u32::MAX)),
    })
}

/// What the run did or, if it has applied nothing yet, what its plan would do.
fn counts(run: &RunInfo) -> String {
    let counts = run.tally.or(run.planned);
    counts.map(|it| format!("+{} ~{} -{}", it.added, it.changed, it.destroyed)).unwrap_or_default()
}
