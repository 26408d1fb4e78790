//! One run from the queue to its end: lock, load, plan, approval, apply.

mod origin;
mod resume;
mod saved_plan;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::join_all;

use hectare_config::{Config, LoadOptions, Purpose, SnapshotReader, VariableSource};
use hectare_lang::functions::Phase;
use hectare_lang::{Diagnostic, Diagnostics, Sources};
use hectare_model::{Action, InstanceAddr, Plan, SideEffects, State};
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{self as wire, Closing, Finished, Listing, Planned, RunInfo, Status, diagnostics_to_wire};
use hectare_proto::planfile;
use hectare_proto::stored::Holdings;
use hectare_run::{Applied, EarlyHost, Run, RunSetup};
use hectare_store::{LockRequest, Store, StoreError, commit};
use prost::Message;

use tokio::sync::SemaphorePermit;

use super::checkpoint::WithFiles;
use super::neighbours::Neighbours;
use super::takeover::ResumeContext;
use super::{Checkpoint, Job, LiveRun, OpenTree, RunFiles, Runs, Work};
use crate::registry::WorkerSessions;
use crate::states::EtcdStore;

const LONGEST_WAIT_FOR_APPROVAL: Duration = Duration::from_secs(24 * 3600);

/// The run cannot go on. Its diagnostics say why, unless it was cancelled.
struct Halt;

type Step<T = ()> = Result<T, Halt>;

struct Execution<'a> {
    job: &'a Job,
    runs: &'a Arc<Runs>,
    live: &'a Arc<LiveRun>,
    run: Run,
    store: Arc<EtcdStore>,
    files: Arc<RunFiles>,
    checkpoint: Arc<Checkpoint>,
    sources: Sources,
    /// Those not yet published.
    diagnostics: Diagnostics,
    published_changes: usize,
    result: Finished,
    /// Its workers hold no result that the state lacks.
    is_settled: bool,
    is_abandoned: bool,
    has_begun_to_write: bool,
}

pub(super) async fn execute(
    job: Job,
    tree: OpenTree,
    runs: &Arc<Runs>,
    live: &Arc<LiveRun>,
    resume_context: Option<ResumeContext>,
) {
    let mut execution = Execution::begin(&job, tree, runs, live, resume_context.as_ref());
    let run = execution.run.clone();
    let outcome = tokio::select! {
        outcome = AssertUnwindSafe(execution.perform(resume_context)).catch_unwind() => outcome,
        never = heed_wishes(&job, runs, live, &run) => match never {},
    };
    let outcome =
        outcome.unwrap_or_else(|_| execution.fail("Internal error", "The run panicked. This is a bug in hectare."));
    execution.update_copy().await;
    execution.end(outcome).await;
}

/// Passes cancellations on, and cancels a run whose submitter is gone.
async fn heed_wishes(job: &Job, runs: &Runs, live: &LiveRun, run: &Run) -> std::convert::Infallible {
    tokio::select! {
        () = live.deserted(runs.submitter_absence), if !job.submission.detached => live.cancel("the coordinator, as the submitter was gone"),
        () = live.cancelled(1) => {}
    }
    run.interrupt();
    let _ = runs.archive.give_up_failover(live).await;
    live.cancelled(2).await;
    run.interrupt();
    std::future::pending().await
}

impl<'a> Execution<'a> {
    fn begin(
        job: &'a Job,
        tree: OpenTree,
        runs: &'a Arc<Runs>,
        live: &'a Arc<LiveRun>,
        resume_context: Option<&ResumeContext>,
    ) -> Execution<'a> {
        let submitter = job.submitter.clone();
        let files =
            Arc::new(RunFiles::new(job, tree, runs.archive.chunk_store(&live.state.name), runs.runtime.clone()));
        let (log, gauge) = (live.clone(), live.clone());
        let run = Run::start(RunSetup {
            files: files.clone(),
            remote_states: Arc::new(Neighbours {
                states: runs.states.clone(),
                files: files.clone(),
                submitter: submitter.clone(),
            }),
            events: Box::new(move |events| log.events(events)),
            loads: Box::new(move |loads| *crate::lock(&gauge.loads) = loads),
            parallelism: job.submission.parallelism.map(|limit| limit as usize),
            pool: job.pool().into(),
        })
        .with_fingerprint_store(runs.states.fingerprint_store(job.place.clone()));
        let entries = resume_context.map_or(0, |resume_context| resume_context.entries);
        let checkpoint = Arc::new(Checkpoint::new(runs.clone(), live.clone(), files.clone(), entries));
        runs.registry.add_run(Arc::new(WorkerSessions::new(
            run.clone(),
            checkpoint.clone(),
            submitter,
            job.environment.clone(),
        )));
        let store =
            resume_context.map_or_else(|| runs.states.store(job.place.clone(), &live.lock_id()), |it| it.store.clone());
        let (sources, diagnostics, published_changes, result) = Default::default();
        Execution {
            job,
            runs,
            live,
            run,
            store,
            files,
            checkpoint,
            is_settled: true,
            is_abandoned: false,
            has_begun_to_write: resume_context.is_some(),
            sources,
            diagnostics,
            published_changes,
            result,
        }
    }

    async fn perform(&mut self, resume_context: Option<ResumeContext>) -> Step {
        if let Some(resume_context) = resume_context {
            return self.resume(resume_context).await;
        }
        if !matches!(self.job.work, Work::Plan | Work::Query) {
            self.lock().await?;
        }
        self.check_origin().await?;
        let turn = self.turn().await?;
        self.set_status(Status::Planning);
        let config = self.load()?;
        match &self.job.work {
            Work::Plan => self.plan(&config).await.map(drop),
            Work::PlanAndApply => {
                let (plan, file, state) = self.plan(&config).await?;
                drop(turn);
                self.approval(&plan).await?;
                let _turn = self.turn().await?;
                self.apply(config, (plan, file), state).await
            }
            Work::Apply(plan, file) => {
                self.live.publish(Kind::Planned(Planned { plan: file.clone(), ..Planned::default() }));
                self.restore_files(plan).await?;
                let state = self.read_state().await?;
                self.apply(config, (plan.clone(), file.clone()), state).await
            }
            Work::Import(addr, id) => self.import(config, addr, id).await,
            Work::Query => self.query(config).await,
        }
    }

    async fn lock(&mut self) -> Step {
        if let Some(holder) = self.runs.states.holder(&self.job.place) {
            self.live.notice(format!("Waiting for the state {}, which is locked by {holder}.", self.live.state));
        }
        let operation = self.job.work.operation().word();
        let patience = self.job.submission.lock_timeout_milliseconds.map_or(Duration::MAX, Duration::from_millis);
        let in_turn = async {
            let start = Instant::now();
            let ahead = self.runs.ahead_of(self.live);
            if tokio::time::timeout(patience, join_all(ahead.iter().map(|earlier| earlier.completed()))).await.is_err()
            {
                let holder = self.runs.states.holder(&self.job.place).unwrap_or_else(|| "an earlier run".into());
                return Err(StoreError::Locked(format!("the state {} is locked by {holder}", self.live.state)));
            }
            let timeout = patience.saturating_sub(start.elapsed());
            self.store.lock(&LockRequest { operation, who: self.job.signature.clone(), timeout }).await
        };
        let locked = self.unless_cancelled(in_turn).await?;
        self.check("Error acquiring the state lock", locked)
    }

    async fn turn(&self) -> Step<SemaphorePermit<'a>> {
        if self.runs.active.available_permits() == 0 {
            self.live.notice("Waiting for other runs to finish: the coordinator is at its limit.".into());
        }
        self.unless_cancelled(self.runs.active.acquire()).await?.map_err(|_| Halt)
    }

    /// The submitter has shown the warnings already.
    fn load(&mut self) -> Step<Arc<Config>> {
        let (snapshot, inputs) = match &self.job.work {
            Work::Apply(plan, _) => (&plan.config, &plan.inputs),
            _ => (&self.job.config, &self.job.inputs),
        };
        let options = LoadOptions {
            purpose: if matches!(self.job.work, Work::Query) { Purpose::Query } else { Purpose::Run },
            workspace: &inputs.workspace,
            original_directory: &inputs.original_directory,
            host: &EarlyHost {
                files: self.files.clone(),
                root: &inputs.root_directory,
                home: inputs.home_directory.as_deref(),
                phase: Phase::Validate,
            },
        };
        let variables = vec![VariableSource::Values(inputs.variables.clone())];
        let (config, _, diagnostics) = hectare_config::load(&mut SnapshotReader(snapshot), variables, options);
        self.sources = config.sources.clone();
        self.absorb(diagnostics.into_iter().filter(Diagnostic::is_error).collect())?;
        Ok(Arc::new(config))
    }

    /// Also gives the plan's file, and the state that it was made from.
    async fn plan(&mut self, config: &Arc<Config>) -> Step<(Arc<Plan>, Bytes, State)> {
        let state = self.read_state().await?;
        let (mut plan, mut diagnostics) = self.run.plan(config.clone(), self.job.inputs.clone(), state.clone()).await;
        if self.live.is_cancelled() && !diagnostics.has_errors() {
            diagnostics.push(Diagnostic::error("Interrupted", "Nothing was changed."));
            plan.errored = true;
        }
        if matches!(self.job.work, Work::Plan) {
            plan.files = self.files.for_plan(&self.live.id).encode_to_vec().into();
        }
        let file = Bytes::from(self.check("Cannot encode the plan", planfile::write(&plan))?);
        let is_usable = !plan.errored && !diagnostics.has_errors();
        self.note_counts(&plan);
        if is_usable && matches!(self.job.work, Work::PlanAndApply) && !self.live.is_approved() {
            // Before the plan is out, so that an approval can never come too early.
            self.commit_to(Status::AwaitingApproval, Some(file.clone())).await?;
        }
        let diagnostics = diagnostics_to_wire(diagnostics, &self.sources);
        self.live.publish(Kind::Planned(Planned { plan: file.clone(), diagnostics, files: self.new_changes() }));
        if is_usable { Ok((Arc::new(plan), file, state)) } else { Err(Halt) }
    }

    async fn approval(&mut self, plan: &Plan) -> Step {
        if self.job.submission.detached && !plan.has_changes() {
            return Ok(());
        }
        let approved =
            self.unless_cancelled(tokio::time::timeout(LONGEST_WAIT_FOR_APPROVAL, self.live.approved())).await?;
        approved.or_else(|_| self.fail("Not approved", "Nobody approved the plan within a day."))
    }

    async fn apply(&mut self, config: Arc<Config>, (plan, file): (Arc<Plan>, Bytes), current: State) -> Step {
        let room = self.runs.states.check_room(room_needed(&plan, file.len() as u64)).await;
        self.check("Cannot start the apply", room)?;
        self.note_counts(&plan);
        self.begin_to_write().await?;
        // A stale plan is about to be refused, which resuming it would not do.
        if plan.prior.revision == current.revision {
            let is_stored =
                matches!(self.job.work, Work::Apply(..)) || self.live.info().status() == Status::AwaitingApproval;
            self.commit_to(Status::Applying, (!is_stored).then_some(file)).await?;
        }
        self.is_settled = false;
        let applied = self.run.apply(config, plan, self.job.inputs.variables.clone(), current, self.journal()).await;
        self.conclude(applied)
    }

    /// Stores what another coordinator needs to go on from here: the files so far, and the plan unless it has that.
    async fn commit_to(&mut self, status: Status, plan: Option<Bytes>) -> Step {
        let (archive, info) = (&self.runs.archive, RunInfo { status: status.into(), ..self.live.info() });
        let stored = async {
            self.checkpoint.note(&SideEffects::default()).await?;
            archive.advance(self.live, info, plan.map(|plan| (self.job, plan))).await
        };
        let stored = stored.await;
        self.check("Cannot start the apply", stored).map(|()| self.set_status(status))
    }

    fn journal(&self) -> Arc<dyn Store> {
        Arc::new(WithFiles(self.store.clone(), self.checkpoint.clone()))
    }

    fn conclude(&mut self, applied: Applied) -> Step {
        let outputs = State {
            revision: applied.state.revision.clone(),
            outputs: applied.state.outputs.clone(),
            ..State::default()
        };
        let shown = wire::State::pack(if applied.saved { &outputs } else { &applied.state });
        (self.result.tally, self.result.unsaved) = (Some(applied.tally.into()), !applied.saved);
        if !applied.saved {
            let detail = "The workers keep the result of every create, and deliver it once etcd takes writes again. \
                          The next refresh finds what became of updates and destroys.";
            self.diagnostics.push(Diagnostic::warning("Results are waiting for etcd", detail));
        }
        self.is_settled = applied.saved && applied.state.doubts.is_empty();
        let outcome = self.absorb(applied.diagnostics);
        self.result.state = Some(self.check("Cannot encode the state", shown)?);
        if applied.saved { outcome } else { Err(Halt) }
    }

    async fn import(&mut self, config: Arc<Config>, addr: &InstanceAddr, id: &str) -> Step {
        let mut state = self.read_state().await?;
        state.doubts.remove(addr);
        let (state, diagnostics) =
            self.run.import(config, self.job.inputs.clone(), state, addr.clone(), id.into()).await;
        self.absorb(diagnostics)?;
        self.begin_to_write().await?;
        let saved = commit(self.store.as_ref(), state.ok_or(Halt)?).await;
        self.check("Cannot save the state", saved).map(drop)
    }

    async fn query(&mut self, config: Arc<Config>) -> Step {
        let (listed, diagnostics) = self.run.query(config, self.job.inputs.clone()).await;
        let outcome = self.absorb(diagnostics);
        self.result.listings =
            self.check("Cannot encode the results", listed.into_iter().map(Listing::pack).collect())?;
        outcome
    }

    async fn read_state(&mut self) -> Step<State> {
        let state = self.store.read().await;
        self.check("Cannot read the state", state).map(Option::unwrap_or_default)
    }

    /// The record comes first, so that no other coordinator resumes the run once its lock and receipts are gone.
    /// Followers learn of the end last, so that whatever they do next finds the lock free.
    async fn end(mut self, outcome: Step) {
        let status = match outcome {
            Ok(()) => Status::Succeeded,
            Err(Halt) if self.live.is_cancelled() => Status::Cancelled,
            Err(Halt) if self.is_abandoned => Status::Abandoned,
            Err(Halt) => Status::Failed,
        };
        let tally = self.result.tally;
        let info = RunInfo { status: status.into(), finished_at: Some(crate::now()), tally, ..self.live.info() };
        let (files, diagnostics) = (self.new_changes(), diagnostics_to_wire(self.diagnostics, &self.sources));
        let finished = Kind::Finished(Finished { status: status.into(), diagnostics, files, ..self.result });
        let holdings =
            Holdings { submitted: self.job.tree.entries.clone(), written: self.files.changes_since(0, None).0 };
        let log = self.live.log_ending_with(finished.clone());
        self.runs.record_end(&info, log, &holdings).await;
        self.runs.registry.remove_run(&self.live.id, Closing { saved: self.is_settled });
        let _ = self.store.unlock().await;
        tracing::info!(target: "audit", run = self.live.id, status = status.word(), "run ended");
        self.live.end(info, finished);
    }

    fn new_changes(&mut self) -> Vec<wire::Entry> {
        let (changes, seen) = self.files.changes_since(self.published_changes, None);
        self.published_changes = seen;
        changes
    }

    async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Step<T> {
        tokio::select! {
            biased;
            () = self.live.cancelled(1) => Err(Halt),
            done = work => Ok(done),
        }
    }

    fn note_counts(&self, plan: &Plan) {
        let counts = (!plan.errored).then(|| hectare_render::plan::totals(plan).into());
        self.live.describe(|info| info.planned = counts);
    }

    fn set_status(&self, status: Status) {
        self.live.describe(|info| info.set_status(status));
    }

    fn absorb(&mut self, diagnostics: Diagnostics) -> Step {
        self.diagnostics.extend(diagnostics);
        if self.diagnostics.has_errors() { Err(Halt) } else { Ok(()) }
    }

    fn check<T>(&mut self, summary: &str, result: Result<T, impl ToString>) -> Step<T> {
        result.or_else(|error| self.fail(summary, &error.to_string()))
    }

    fn fail<T>(&mut self, summary: &str, detail: &str) -> Step<T> {
        self.diagnostics.push(Diagnostic::error(summary, detail));
        Err(Halt)
    }
}

/// A plan's file holds the state, compressed, and an apply writes two snapshots. What it changes also goes into the
/// journal, which is less compact.
fn room_needed(plan: &Plan, file_bytes: u64) -> u64 {
    let changes = plan.changes.iter().filter(|change| change.action != Action::NoOp).count() as u64;
    let objects = changes.max(plan.prior.instances().count() as u64).max(1);
    2 * file_bytes + 6 * file_bytes * changes / objects
}
