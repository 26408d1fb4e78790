//! One run in a leader, from the queue to its end.
//!
//! The order of its steps is [`life::perform`]'s. An [`Execution`] supplies what they need here: the state in etcd
//! (`state_access`, `reservation`), the cluster's workers (`workers`), and an approval that may come from anyone (`review`).

mod end;
mod origin;
mod reservation;
mod resume;
mod review;
mod saved_plan;
mod state_access;
mod workers;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use hectare_lang::{Diagnostics, Sources};
use hectare_proto::cluster::{self as wire, Finished, Status};
use hectare_run::life::{self, Halt};
use hectare_run::{Run, RunSetup};
use tokio::sync::SemaphorePermit;

use super::live::LAST_CANCELLATION;
use super::other_states::OtherStates;
use super::takeover::ResumeContext;
use super::worker_sessions::WorkerSessions;
use super::{Checkpoint, LiveRun, OpenTree, RunFiles, RunSpec, Runs};
use crate::states::EtcdStore;

struct Execution<'a> {
    spec: &'a RunSpec,
    runs: &'a Arc<Runs>,
    live: &'a Arc<LiveRun>,
    run: Run,
    store: Arc<EtcdStore>,
    files: Arc<RunFiles>,
    checkpoint: Arc<Checkpoint>,
    /// The run holds one of the places that `--max-active-runs` counts.
    turn: Option<SemaphorePermit<'a>>,
    /// The file of the plan that the run applies.
    plan_file: Bytes,
    sources: Sources,
    /// The diagnostics that have not been published yet.
    diagnostics: Diagnostics,
    published_changes: usize,
    result: Finished,
    /// An earlier leader began the run, and this one has taken its lock over.
    is_resumed: bool,
    /// The run's workers hold no result that the state lacks.
    is_settled: bool,
    is_abandoned: bool,
    has_begun_to_write: bool,
    /// The id of the plan whose footprint is reserved, and was found unchanged.
    validated_plan: Option<u128>,
    stale_plans: u32,
    /// The run has waited for every earlier one.
    has_had_whole_state: bool,
}

pub(super) async fn execute(
    spec: RunSpec,
    tree: OpenTree,
    runs: &Arc<Runs>,
    live: &Arc<LiveRun>,
    resume_context: Option<ResumeContext>,
) {
    let mut execution = Execution::begin(&spec, tree, runs, live, resume_context.as_ref());
    let run = execution.run.clone();
    let performed = tokio::select! {
        performed = AssertUnwindSafe(execution.perform(resume_context)).catch_unwind() => performed,
        never = pass_on_cancellations(&spec, runs, live, &run) => match never {},
    };
    let panicked = |_| Err(Halt::error("Internal error", "The run panicked. This is a bug in hectare."));
    execution.end(performed.unwrap_or_else(panicked)).await;
}

/// Also cancels a run whose submitter is gone.
async fn pass_on_cancellations(spec: &RunSpec, runs: &Runs, live: &LiveRun, run: &Run) -> std::convert::Infallible {
    tokio::select! {
        () = live.deserted(runs.submitter_absence), if !spec.submission.detached => {
            live.cancel_gently("the coordinator, as the submitter was gone");
        }
        () = live.cancelled(1) => {}
    }
    run.interrupt();
    let stop = async {
        live.cancelled(2).await;
        run.interrupt();
        live.cancelled(LAST_CANCELLATION).await;
        if let Some(sessions) = runs.worker_sessions(&live.id) {
            live.notice("Killing the run's providers. A create that has not been answered will be in doubt.".into());
            sessions.kill(&runs.registry).await;
        }
    };
    // Stopping must not wait for an etcd that is out of reach.
    let _ = tokio::join!(runs.archive.give_up_failover(live), stop);
    std::future::pending().await
}

impl<'a> Execution<'a> {
    fn begin(
        spec: &'a RunSpec,
        tree: OpenTree,
        runs: &'a Arc<Runs>,
        live: &'a Arc<LiveRun>,
        resume_context: Option<&ResumeContext>,
    ) -> Execution<'a> {
        let chunk_store = runs.archive.chunk_store(&live.state.name);
        let files = Arc::new(RunFiles::new(spec, tree, chunk_store, runs.runtime.clone()));
        let run = start_run(spec, runs, live, &files);
        let entries = resume_context.map_or(0, |resume_context| resume_context.entries);
        let checkpoint = Arc::new(Checkpoint::new(runs.clone(), live.clone(), files.clone(), entries));
        let submitter = spec.submitter.clone();
        runs.open_sessions(WorkerSessions::new(run.clone(), checkpoint.clone(), submitter, spec.environment.clone()));
        let store = match resume_context {
            Some(resume_context) => resume_context.store.clone(),
            None => runs.states.store(spec.place.clone(), live.holder()),
        };
        run.share_providers(store.gate_pass());
        Execution {
            spec,
            runs,
            live,
            run,
            store,
            files,
            checkpoint,
            turn: None,
            plan_file: spec.submission.saved_plan.clone(),
            sources: Sources::default(),
            diagnostics: Diagnostics::default(),
            published_changes: 0,
            result: Finished::default(),
            is_resumed: resume_context.is_some(),
            is_settled: true,
            is_abandoned: false,
            has_begun_to_write: resume_context.is_some(),
            validated_plan: None,
            stale_plans: 0,
            has_had_whole_state: false,
        }
    }

    async fn perform(&mut self, resume_context: Option<ResumeContext>) -> Result<(), Halt> {
        let operation = match resume_context {
            Some(resume_context) => self.prepare_to_resume(resume_context).await?,
            None => self.spec.operation.clone(),
        };
        let conclusion = life::perform(operation, self).await?;
        self.conclude(conclusion).await
    }

    fn new_changes(&mut self) -> Vec<wire::Entry> {
        let (changes, seen) = self.files.changes_since(self.published_changes, None);
        self.published_changes = seen;
        changes
    }

    async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T, Halt> {
        tokio::select! {
            biased;
            () = self.live.cancelled(1) => Err(Halt::silently()),
            done = work => Ok(done),
        }
    }

    fn other_states(&self) -> OtherStates {
        OtherStates {
            states: self.runs.states.clone(),
            files: self.files.clone(),
            submitter: self.spec.submitter.clone(),
        }
    }

    fn set_status(&self, status: Status) {
        self.live.describe(|info| info.set_status(status));
    }
}

fn start_run(spec: &RunSpec, runs: &Runs, live: &Arc<LiveRun>, files: &Arc<RunFiles>) -> Run {
    let log = live.clone();
    let gauge = live.clone();
    let other_states =
        OtherStates { states: runs.states.clone(), files: files.clone(), submitter: spec.submitter.clone() };
    let run = Run::start(RunSetup {
        files: files.clone(),
        remote_states: Arc::new(other_states),
        events: Box::new(move |events| log.events(events)),
        loads: Box::new(move |loads| *crate::lock(&gauge.loads) = loads),
        parallelism: spec.submission.parallelism.map(|limit| limit as usize),
        pool: spec.pool().into(),
    });
    run.with_fingerprint_store(runs.states.fingerprint_store(spec.place.clone()))
}

/// For `map_err`: an error halts the run, under this summary.
fn halting<E: ToString>(summary: &str) -> impl FnOnce(E) -> Halt {
    move |error| Halt::error(summary, error)
}
