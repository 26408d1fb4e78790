//! A run in traces and metrics.

use std::time::Duration;

use hectare_proto::cluster::{RunInfo, Status};
use hectare_telemetry::metrics::RUNS;
use hectare_telemetry::trace::{KeyValue, Span};

pub(super) fn attributes(run: &RunInfo) -> Vec<KeyValue> {
    let state = run.state.clone().unwrap_or_default();
    vec![
        KeyValue::new("hectare.run", run.id.clone()),
        KeyValue::new("hectare.operation", run.operation().word()),
        KeyValue::new("hectare.state", state.name),
        KeyValue::new("hectare.workspace", state.workspace),
    ]
}

pub(super) fn note_end(run: &RunInfo, span: &Span) {
    span.fail_if(|| run.status() != Status::Succeeded);
    let elapsed = Duration::from_secs((crate::now() - run.submitted_at).max(0).unsigned_abs());
    RUNS.observe([&run.operation().word(), &run.status().word()], elapsed);
}
