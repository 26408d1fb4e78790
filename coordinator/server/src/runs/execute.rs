//! One run from the queue to its end: lock, load, plan, approval, apply.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use hectare_cluster::tree::Layout;
use hectare_config::{Config, LoadOptions, Purpose, SnapshotReader, VariableSource};
use hectare_lang::{Diagnostic, Diagnostics, Sources};
use hectare_model::{ConfigSnapshot, Inputs, InstanceAddr, Plan, State};
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{
    self as wire, Closing, Finished, Listing, Operation, Planned, RunInfo, Status, Submission, Tree,
    diagnostics_to_wire,
};
use hectare_proto::planfile;
use hectare_proto::stored::Holdings;
use hectare_run::{Applied, Run, RunSetup};
use hectare_store::{LockRequest, Store, commit};
use hectare_telemetry::trace::Carrier;
use tokio::sync::SemaphorePermit;

use super::files::Neighbours;
use super::takeover::{Heritage, WithFiles};
use super::{LiveRun, RunFiles, Runs};
use crate::crew::Engagement;
use crate::states::{EtcdStore, Place};
use crate::tokens::Caller;

const LONGEST_WAIT_FOR_APPROVAL: Duration = Duration::from_secs(24 * 3600);

/// A submission, checked. Its variables and environment may be secret, so it is only ever in memory.
pub struct Job {
    pub place: Place,
    pub work: Work,
    pub config: Arc<ConfigSnapshot>,
    pub inputs: Inputs,
    pub layout: Layout,
    pub tree: Tree,
    pub environment: HashMap<String, String>,
    pub parallelism: Option<usize>,
    pub pool: Option<String>,
    pub submitter: Arc<Caller>,
    pub signature: String,
    pub is_approved: bool,
    pub is_detached: bool,
    pub trace_context: Carrier,
}

pub enum Work {
    Plan,
    PlanAndApply,
    /// With its file.
    Apply(Arc<Plan>, Bytes),
    Import(InstanceAddr, String),
    Query,
}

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
    sources: Sources,
    /// Those not yet published.
    diagnostics: Diagnostics,
    published_changes: usize,
    plan_timestamp: Option<u64>,
    result: Finished,
}

impl Work {
    pub fn operation(&self) -> Operation {
        match self {
            Work::Plan => Operation::Plan,
            Work::PlanAndApply | Work::Apply(..) => Operation::Apply,
            Work::Import(..) => Operation::Import,
            Work::Query => Operation::Query,
        }
    }
}

pub(super) async fn execute(job: Job, runs: &Arc<Runs>, live: &Arc<LiveRun>, heritage: Option<Heritage>) {
    let mut execution = Execution::begin(&job, runs, live);
    let run = execution.run.clone();
    let outcome = tokio::select! {
        outcome = AssertUnwindSafe(execution.perform(heritage)).catch_unwind() => outcome,
        never = heed_wishes(&job, runs, live, &run) => match never {},
    };
    let outcome =
        outcome.unwrap_or_else(|_| execution.fail("Internal error", "The run panicked. This is a bug in hectare."));
    execution.end(outcome).await;
}

/// Passes cancellations on, and cancels a run whose submitter is gone.
async fn heed_wishes(job: &Job, runs: &Runs, live: &LiveRun, run: &Run) -> std::convert::Infallible {
    tokio::select! {
        () = live.deserted(), if !job.is_detached => live.cancel("the coordinator, as the submitter was gone"),
        () = live.cancelled(1) => {}
    }
    run.interrupt();
    if live.info().status() == Status::Applying {
        // So that no other coordinator resumes it.
        let _ = runs.archive.commit_to_apply(live, None).await;
    }
    live.cancelled(2).await;
    run.interrupt();
    std::future::pending().await
}

impl<'a> Execution<'a> {
    fn begin(job: &'a Job, runs: &'a Arc<Runs>, live: &'a Arc<LiveRun>) -> Execution<'a> {
        let (name, submitter) = (&live.state.name, job.submitter.clone());
        let tree = (job.layout.clone(), job.tree.entries.as_slice());
        let files = Arc::new(RunFiles::new(name.clone(), tree, runs.archive.vault(name), runs.runtime.clone()));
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
            parallelism: job.parallelism,
            pool: job.pool.clone(),
        })
        .with_notebook(runs.states.notebook(job.place.clone()));
        runs.crew.engage(Arc::new(Engagement::new(
            run.clone(),
            live.clone(),
            files.clone(),
            submitter,
            job.environment.clone(),
        )));
        let store = runs.states.store(job.place.clone(), &live.lock_id());
        let (sources, diagnostics, published_changes, plan_timestamp, result) = Default::default();
        Execution {
            job,
            runs,
            live,
            run,
            store,
            files,
            sources,
            diagnostics,
            published_changes,
            plan_timestamp,
            result,
        }
    }

    async fn perform(&mut self, heritage: Option<Heritage>) -> Step {
        if let Some(heritage) = heritage {
            return self.resume(heritage).await;
        }
        if !matches!(self.job.work, Work::Plan | Work::Query) {
            self.lock().await?;
        }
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
        let request = LockRequest { operation, who: self.job.signature.clone(), timeout: Duration::MAX };
        let locked = self.unless_cancelled(self.store.lock(&request)).await?;
        self.check("Cannot lock the state", locked)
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
            host: &super::files::EarlyHost { files: &self.files, inputs },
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
        diagnostics.extend(self.runs.crew.engagement(&self.live.id).iter().flat_map(|run| run.warnings()));
        let file = Bytes::from(self.check("Cannot encode the plan", planfile::write(&plan))?);
        let is_usable = !plan.errored && !diagnostics.has_errors();
        self.plan_timestamp = Some(plan.timestamp);
        if is_usable && matches!(self.job.work, Work::PlanAndApply) && !self.live.is_approved() {
            // Before the plan is out, so that an approval can never come too early.
            self.set_status(Status::AwaitingApproval);
        }
        let diagnostics = diagnostics_to_wire(diagnostics, &self.sources);
        self.live.publish(Kind::Planned(Planned { plan: file.clone(), diagnostics, files: self.new_changes() }));
        if is_usable { Ok((Arc::new(plan), file, state)) } else { Err(Halt) }
    }

    async fn approval(&mut self, plan: &Plan) -> Step {
        if self.job.is_detached && !plan.has_changes() {
            return Ok(());
        }
        let approved =
            self.unless_cancelled(tokio::time::timeout(LONGEST_WAIT_FOR_APPROVAL, self.live.approved())).await?;
        approved.or_else(|_| self.fail("Not approved", "Nobody approved the plan within a day."))
    }

    async fn apply(&mut self, config: Arc<Config>, (plan, file): (Arc<Plan>, Bytes), current: State) -> Step {
        // A plan's file holds the state and the changes, compressed; the journal is less compact, and so is etcd.
        let room = self.runs.states.check_room(8 * file.len() as u64).await;
        self.check("Cannot start the apply", room)?;
        self.set_status(Status::Applying);
        // A stale plan is about to be refused, which resuming it would not do.
        let again = self.resubmission(&plan, file).filter(|_| plan.prior.revision == current.revision);
        let noted = self.runs.archive.commit_to_apply(self.live, again.map(|it| (self.job.submitter.name(), it))).await;
        self.check("Cannot start the apply", noted)?;
        let applied = self.run.apply(config, plan, self.job.inputs.variables.clone(), current, self.journal()).await;
        self.conclude(applied)
    }

    async fn resume(&mut self, Heritage { store, changes }: Heritage) -> Step {
        self.store = store;
        let gathered = self.runs.gather(self.live, &self.store).await;
        self.check("Cannot store the workers' results", gathered)?;
        let Work::Apply(plan, file) = &self.job.work else { return Err(Halt) };
        self.live.publish(Kind::Planned(Planned { plan: file.clone(), ..Planned::default() }));
        self.check("Cannot restore the run's files", self.files.change(None, changes))?;
        let (_turn, config, current) = (self.turn().await?, self.load()?, self.read_state().await?);
        let variables = plan.inputs.variables.clone();
        let applied = self.run.resume(config, plan.clone(), variables, current, self.journal()).await;
        self.conclude(applied)
    }

    /// None if the apply needs what is never stored.
    fn resubmission(&self, plan: &Plan, file: Bytes) -> Option<Submission> {
        (plan.apply_time_variables.is_empty() && self.job.environment.is_empty()).then_some(())?;
        Some(Submission {
            state: Some(self.live.state.clone()),
            operation: Operation::Apply.into(),
            request: planfile::write(&Plan::default()).ok()?.into(),
            saved_plan: file,
            tree: Some(self.files.tree().0),
            parallelism: self.job.parallelism.map(|limit| limit as u32),
            pool: self.job.pool.clone(),
            trace_context: self.job.trace_context.clone(),
            ..Submission::default()
        })
    }

    fn journal(&self) -> Arc<dyn Store> {
        let (store, runs, live, files) = (self.store.clone(), self.runs.clone(), self.live.clone(), self.files.clone());
        Arc::new(WithFiles { store, runs, live, files, noted_changes: self.published_changes.into() })
    }

    fn conclude(&mut self, applied: Applied) -> Step {
        let outputs = State {
            revision: applied.state.revision.clone(),
            outputs: applied.state.outputs.clone(),
            ..State::default()
        };
        let shown = wire::State::pack(if applied.saved { &outputs } else { &applied.state });
        (self.result.tally, self.result.unsaved) = (Some(applied.tally.into()), !applied.saved);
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

    /// A plan may be applied from a folder that lacks the files which planning wrote.
    async fn restore_files(&mut self, plan: &Plan) -> Step {
        let written = self.runs.archive.written_for(&self.live.state, plan, &self.job.layout.root).await;
        let restored = written.map_err(anyhow::Error::from).and_then(|written| self.files.fill_in(written));
        self.check("Cannot restore the plan's files", restored)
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
            Err(Halt) => Status::Failed,
        };
        let (tally, is_saved) = (self.result.tally, self.result.state.is_some() && !self.result.unsaved);
        let info = RunInfo { status: status.into(), finished_at: Some(crate::now()), tally, ..self.live.info() };
        let (files, diagnostics) = (self.new_changes(), diagnostics_to_wire(self.diagnostics, &self.sources));
        let finished = Kind::Finished(Finished { status: status.into(), diagnostics, files, ..self.result });
        let holdings =
            Holdings { submitted: self.job.tree.entries.clone(), written: self.files.changes_since(0, None).0 };
        let log = self.live.log_ending_with(finished.clone());
        let archived = self.runs.archive.finish(info.clone(), log, holdings, self.plan_timestamp).await;
        if let Err(error) = &archived {
            tracing::warn!(%error, run = self.live.id, "cannot archive the run");
        }
        self.runs.crew.dismiss(&self.live.id, Closing { saved: is_saved && archived.is_ok() });
        let _ = self.store.unlock().await;
        tracing::info!(target: "audit", run = self.live.id, status = status.word(), "run ended");
        self.live.describe(|shown| *shown = info);
        self.live.publish(finished);
        self.live.complete();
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
