//! One run in a leader, from the queue to its end.
//!
//! The order of its steps is [`life::perform`]'s. An [`Execution`] supplies what they need here: the state in etcd
//! (`state_access`, `reservation`), a runner for each job (`evaluator`, `job`, `calls`), and an approval that may come from
//! anyone (`review`), unless the operator asks for more (`rules`). One root of many also waits for the others (`root`).
//! An apply gives its configuration to the state's watch (`enrolment`), whose rounds are executions too (`round`).

mod calls;
mod end;
mod enrolment;
mod evaluator;
mod job;
mod origin;
mod reservation;
mod resume;
mod review;
mod root;
mod round;
mod rules;
mod saved_plan;
mod state_access;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32};

use bytes::Bytes;
use futures::FutureExt;
use hectare_lang::Diagnostics;
use hectare_model::{Plan, SideEffects};
use hectare_proto::cluster::{self as wire, Finished, KnownPlaces, Status};
use hectare_run::life::{self, Halt};
use hectare_run::{FingerprintStore, Homes};
use hectare_runner::outline::Counts;
use resume::CutOff;
pub(super) use round::read_round;
use tokio::sync::OwnedSemaphorePermit;

use super::gates::GateSeat;
use super::live::LAST_CANCELLATION;
use super::takeover::ResumeContext;
use super::worker_sessions::WorkerSessions;
use super::{Checkpoint, LiveRun, OpenTree, RunFiles, RunSpec, Runs};
use crate::runners::Lease;
use crate::states::EtcdStore;

struct Execution<'a> {
    spec: &'a RunSpec,
    runs: &'a Arc<Runs>,
    live: &'a Arc<LiveRun>,
    sessions: Arc<WorkerSessions>,
    store: Arc<EtcdStore>,
    fingerprints: Arc<dyn FingerprintStore>,
    files: Arc<RunFiles>,
    checkpoint: Arc<Checkpoint>,
    /// A runner that was taken before the state was read, so that a run which has waited plans from the newest.
    lease: Option<Lease>,
    /// That of a job which has lost its runner, for as long as its tasks may be running.
    gate_seat: Option<GateSeat>,
    jobs: u64,
    homes: Homes,
    /// How often the run has been started again since it last got on, and whether its next job is such a start.
    retries: AtomicU32,
    is_retry: bool,
    /// The apply has lost its runner.
    cut_off: Option<CutOff>,
    /// Those of earlier attempts at the apply.
    side_effects: SideEffects,
    /// The file of the plan that the run applies.
    plan_file: Bytes,
    counts: Counts,
    places: KnownPlaces,
    /// The diagnostics that have not been published yet.
    diagnostics: Diagnostics,
    published_changes: usize,
    result: Finished,
    /// What it has done to objects, as the archive keeps that.
    object_changes: Bytes,
    /// The plan that the state's watch has been given.
    enrolled_plan: Option<Arc<Plan>>,
    /// An earlier attempt began the run, and this one has its lock.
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
    /// The rest is for one root of many, whose apply needs no preparing after its plan.
    is_prepared: bool,
    planned_outputs: Bytes,
    /// The plan under way has read a root that has no plan yet.
    has_planned_too_early: AtomicBool,
    /// Its place among the roots that are applied at once.
    slot: Option<OwnedSemaphorePermit>,
}

pub(super) async fn execute(
    spec: RunSpec,
    tree: OpenTree,
    runs: &Arc<Runs>,
    live: &Arc<LiveRun>,
    resume_context: Option<ResumeContext>,
) {
    let mut execution = Execution::begin(&spec, tree, runs, live, resume_context.as_ref());
    let sessions = execution.sessions.clone();
    let performed = tokio::select! {
        performed = AssertUnwindSafe(execution.perform(resume_context)).catch_unwind() => performed,
        never = pass_on_cancellations(&spec, runs, live, &sessions) => match never {},
    };
    let panicked = |_| Err(Halt::error("Internal error", "The run panicked. This is a bug in hectare."));
    execution.end(performed.unwrap_or_else(panicked)).await;
}

/// Does what a job cannot do for itself. Also cancels a run whose submitter is gone.
async fn pass_on_cancellations(
    spec: &RunSpec,
    runs: &Runs,
    live: &LiveRun,
    sessions: &WorkerSessions,
) -> std::convert::Infallible {
    tokio::select! {
        () = live.deserted(runs.submitter_absence), if !spec.submission.detached && live.parent.is_none() => {
            live.cancel_gently("the coordinator, as the submitter was gone");
        }
        () = live.cancelled(1) => {}
    }
    let stop = async {
        live.cancelled(LAST_CANCELLATION).await;
        live.notice("Killing the run's providers. A create that has not been answered will be in doubt.".into());
        sessions.kill(&runs.registry).await;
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
        if let Some(base) = spec.planning.as_ref().and_then(|planning| runs.archive.base(&planning.id)) {
            runs.archive.keep_base(&live.id, base);
        }
        let chunk_store = runs.archive.chunk_store(&live.state.name);
        let files = Arc::new(RunFiles::new(spec, tree, chunk_store));
        let entries = resume_context.map_or(0, |resume_context| resume_context.entries);
        let checkpoint = Arc::new(Checkpoint::new(runs.clone(), live.clone(), files.clone(), entries));
        let sessions = WorkerSessions::new(
            checkpoint.clone(),
            spec.submitter.clone(),
            runs.policy.clone(),
            spec.environment.clone(),
        );
        let store = match resume_context {
            Some(resume_context) => resume_context.store.clone(),
            None => runs.states.store(spec.place.clone(), live.holder()),
        };
        Execution {
            spec,
            runs,
            live,
            sessions: Arc::new(sessions),
            store,
            fingerprints: runs.states.fingerprint_store(spec.place.clone()),
            files,
            checkpoint,
            lease: None,
            gate_seat: None,
            jobs: 0,
            homes: Homes::new(),
            retries: spec.retries.unwrap_or(0).into(),
            is_retry: spec.retries.is_some(),
            cut_off: None,
            side_effects: SideEffects::default(),
            plan_file: spec.submission.saved_plan.clone(),
            counts: spec.counts,
            places: KnownPlaces::default(),
            diagnostics: Diagnostics::default(),
            published_changes: 0,
            result: Finished::default(),
            object_changes: Bytes::new(),
            enrolled_plan: None,
            is_resumed: resume_context.is_some(),
            is_settled: true,
            is_abandoned: false,
            has_begun_to_write: resume_context.is_some(),
            validated_plan: None,
            stale_plans: 0,
            has_had_whole_state: false,
            is_prepared: resume_context.is_some(),
            planned_outputs: Bytes::new(),
            has_planned_too_early: AtomicBool::new(false),
            slot: None,
        }
    }

    async fn perform(&mut self, resume_context: Option<ResumeContext>) -> Result<(), Halt> {
        let mut operation = match resume_context {
            Some(resume_context) => self.prepare_to_resume(resume_context).await?,
            None => self.spec.operation.clone(),
        };
        if let Some(root) = self.live.member() {
            let Some(apply) = self.prepare_root(root, operation).await? else { return Ok(()) };
            operation = apply;
        }
        loop {
            let performed = life::perform(operation, self).await;
            match self.rest_of_apply().await? {
                Some(rest) => operation = rest,
                None => return self.conclude(performed?).await,
            }
        }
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

    fn set_status(&self, status: Status) {
        self.live.describe(|info| info.set_status(status));
    }
}

/// For `map_err`: an error halts the run, under this summary.
fn halting<E: ToString>(summary: &str) -> impl FnOnce(E) -> Halt {
    move |error| Halt::error(summary, error)
}
