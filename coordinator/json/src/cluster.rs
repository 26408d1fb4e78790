//! Runs, workers, states and watches as JSON, the same from the command line and from the web page.

use hectare_model::Tally;
use hectare_proto::cluster::{Drift, Operation, Root, RunInfo, Verdict, Version, Watch, WorkerInfo, state_list};
use serde_json::{Value as Json, json};

pub fn run(run: &RunInfo) -> Json {
    let state = run.state.clone().unwrap_or_default();
    let provenance = run.provenance.clone().unwrap_or_default();
    let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    let approvals = run.approvals.iter().filter(|approval| approval.plan_digest == run.plan_digest);
    json!({
        "id": run.id,
        "state": state.name,
        "workspace": state.workspace,
        "operation": run.operation().word(),
        "status": run.status().word(),
        "submitted_by": run.submitted_by,
        "submitted_at": time(run.submitted_at),
        "approved_by": run.approved_by,
        "cancelled_by": run.cancelled_by,
        "finished_at": run.finished_at.map(time),
        "folder": run.folder,
        "tasks": run.tasks,
        "changes": run.tally.or(run.planned.filter(|_| run.operation() == Operation::Plan)).map(Tally::from),
        "planned": run.planned.map(Tally::from),
        "holding": run.holding,
        "waiting_for": run.waiting_for,
        "commit": given(&provenance.commit),
        "branch": given(&provenance.branch),
        "link": given(&provenance.link),
        "message": given(&provenance.message),
        "plan_digest": given(&run.plan_digest),
        "approvals": Vec::from_iter(approvals.map(|it| json!({"by": it.by, "at": time(it.at)}))),
        "checks": Vec::from_iter(run.verdicts.iter().map(verdict)),
        "override": run.override_reason,
        "parent": run.parent,
        "root_count": (run.root_count > 0).then_some(run.root_count),
        "roots": run.graph.as_ref().map(|graph| Vec::from_iter(graph.roots.iter().map(|it| root(it, &graph.roots)))),
    })
}

fn verdict(it: &Verdict) -> Json {
    json!({"rule": it.rule, "check": it.check, "passed": it.has_passed, "advisory": it.is_advisory, "words": it.words})
}

fn root(root: &Root, all: &[Root]) -> Json {
    let state = root.state.clone().unwrap_or_default();
    json!({
        "name": root.name,
        "run": root.run,
        "state": state.name,
        "workspace": state.workspace,
        "stage": root.stage().word(),
        "after": Vec::from_iter(root.after.iter().filter_map(|earlier| Some(&all.get(*earlier as usize)?.name))),
        "changes": root.tally.map(Tally::from),
        "planned": root.planned.map(Tally::from),
    })
}

pub fn worker(it: &WorkerInfo) -> Json {
    json!({"name": it.name, "pool": it.pool, "status": it.status, "slots": it.slots, "tasks": it.tasks})
}

pub fn version(Version { serial, lineage, written_at, written_by, operation, bytes, run, objects }: &Version) -> Json {
    let written_at = time(*written_at);
    json!({"serial": serial, "lineage": lineage, "written_at": written_at, "written_by": written_by, "operation": operation, "bytes": bytes, "run": run, "objects": objects})
}

pub fn state(listed: &state_list::Listed) -> Json {
    let state = listed.state.clone().unwrap_or_default();
    let version = listed.version.as_ref();
    json!({
        "state": state.name,
        "workspace": state.workspace,
        "objects": version.and_then(|it| it.objects),
        "bytes": version.map(|it| it.bytes),
        "serial": version.map(|it| it.serial),
        "written_at": version.map(|it| time(it.written_at)),
        "written_by": version.map(|it| &it.written_by),
        "run": version.and_then(|it| it.run.as_ref()),
        "in_doubt": listed.in_doubt,
        "watch": listed.watch.as_ref().map(|watch| watch.status().word()),
        "drifted": listed.watch.as_ref().map(|watch| watch.drift.len()),
        "has_left": listed.has_left,
    })
}

pub fn watch(watch: &Watch) -> Json {
    let state = watch.state.clone().unwrap_or_default();
    json!({
        "state": state.name,
        "workspace": state.workspace,
        "status": watch.status().word(),
        "every_seconds": watch.every_seconds,
        "oldest_reading": watch.oldest_reading.map(time),
        "objects": Vec::from_iter(watch.drift.iter().map(drift)),
        "problems": Vec::from_iter(watch.problems.iter().map(|it| json!({"address": it.address, "cause": it.cause}))),
    })
}

pub fn drift(it: &Drift) -> Json {
    json!({"address": it.address, "kind": it.kind(), "since": time(it.since), "difference": it.difference})
}

pub fn time(seconds: i64) -> String {
    jiff::Timestamp::from_second(seconds).unwrap_or_default().to_string()
}
