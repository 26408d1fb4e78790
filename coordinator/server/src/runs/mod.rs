//! Runs: admitted within limits, led through their steps, and archived when they end.
//!
//! Each is one task, which holds no thread, process or descriptor while it waits. Its evaluation happens in a runner.

mod announcing;
mod approval;
mod archive;
mod changes;
mod checkpoint;
mod execute;
mod files;
mod gates;
mod live;
mod measure;
mod parent;
mod query;
mod records;
mod repository;
mod rules;
mod showing;
mod spec;
pub mod submission;
mod takeover;
mod watching;
mod worker_sessions;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use archive::Archive;
use bytes::Bytes;
pub use checkpoint::Checkpoint;
pub use files::RunFiles;
use futures::future::join_all;
use futures::stream::{self, BoxStream, StreamExt};
use gates::Gates;
use hectare_proto::cluster::{Closing, FollowRequest, RunInfo, Update};
use hectare_proto::stored::Holdings;
use hectare_run::Load;
use hectare_telemetry::trace::Span;
pub use live::LiveRun;
use measure::{attributes, note_end};
pub use query::select;
use repository::{OpenTree, Repository};
pub use showing::masked;
pub use spec::RunSpec;
use takeover::ResumeContext;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tonic::Status;
use worker_sessions::WorkerSessions;

use crate::lock;
use crate::options::RunLimits;
use crate::origin_copies::OriginCopies;
use crate::policy::PolicyFile;
use crate::registry::WorkerRegistry;
use crate::run_identity::RunIdentities;
use crate::runners::Runners;
use crate::states::{Place, States};
use crate::status::status;
use crate::storage::Storage;
use crate::watches::Watches;
use crate::webhooks::Webhooks;

const PAUSE: Duration = Duration::from_millis(500);

pub struct Runs {
    pub archive: Archive,
    pub repository: Repository,
    pub copies: Arc<OriginCopies>,
    pub runners: Arc<Runners>,
    pub policy: Arc<PolicyFile>,
    pub identities: RunIdentities,
    pub watches: Arc<Watches>,
    /// One for each state that may be read for drift at once.
    watch_turns: Arc<Semaphore>,
    webhooks: Arc<Webhooks>,
    gates: Gates,
    states: Arc<States>,
    registry: Arc<WorkerRegistry>,
    limits: RunLimits,
    /// How long a run that needs its submitter waits for it to come back.
    submitter_absence: Duration,
    live: Mutex<BTreeMap<String, Arc<LiveRun>>>,
    sessions: Mutex<BTreeMap<String, Arc<WorkerSessions>>>,
    is_closed: AtomicBool,
    /// Runs have threads apart from those that serve etcd, the workers and the submitters.
    runtime: Handle,
}

impl Runs {
    pub async fn open(
        storage: Storage,
        states: Arc<States>,
        registry: Arc<WorkerRegistry>,
        runners: Arc<Runners>,
        policy: Arc<PolicyFile>,
        limits: RunLimits,
        submitter_absence: Duration,
    ) -> anyhow::Result<Arc<Runs>> {
        // The process ends or starts afresh when it no longer leads.
        let runtime = Box::leak(Box::new(crate::threads("runs")?)).handle().clone();
        let watches = Watches::open(storage.clone()).await?;
        let runs = Arc::new(Runs {
            archive: Archive::open(storage.clone(), &states, watches.clone(), limits).await?,
            webhooks: Webhooks::open(storage.etcd.clone(), policy.clone()).await?,
            identities: RunIdentities::new(storage.etcd.clone(), policy.clone()),
            repository: Repository::open(storage, watches.clone(), limits).await?,
            watches,
            watch_turns: Arc::new(Semaphore::new(limits.max_active_watches.into())),
            copies: OriginCopies::open(states.clone(), registry.clone(), policy.clone()).await?,
            policy,
            states,
            registry,
            limits,
            submitter_absence,
            runners,
            gates: Gates::default(),
            live: Mutex::default(),
            sessions: Mutex::default(),
            is_closed: AtomicBool::new(false),
            runtime,
        });
        runs.runtime.spawn(runs.clone().wake_watches());
        Ok(runs)
    }

    pub async fn submit(self: Arc<Self>, spec: RunSpec) -> Result<RunInfo, Status> {
        let tree = self.repository.admit(&spec.submitter, &spec.place.state.name, &spec.tree).await?;
        let live = self.admit(&spec)?;
        // Apart from the call, which ends wherever it is if its caller goes away.
        let start = async move {
            let started =
                self.archive.begin(&live, &spec).await.map_err(status).map(|()| self.spawn(spec, tree, &live, None));
            if started.is_err() {
                self.withdraw(&live).await;
            }
            started.map(|()| live.info())
        };
        tokio::spawn(start).await.map_err(|error| Status::internal(error.to_string()))?
    }

    pub fn find_live(&self, id: &str) -> Option<Arc<LiveRun>> {
        lock(&self.live).get(id).cloned()
    }

    pub fn info(&self, id: &str) -> Result<RunInfo, Status> {
        let info = self.find_live(id).map(|live| live.info()).or_else(|| self.archive.info(id));
        info.ok_or_else(|| Status::not_found(format!("there is no run {id:?}")))
    }

    /// The newest run comes first.
    pub fn list(&self) -> Vec<RunInfo> {
        let mut all: BTreeMap<_, _> = self.archive.infos().into_iter().map(|info| (info.id.clone(), info)).collect();
        all.extend(lock(&self.live).iter().map(|(id, live)| (id.clone(), live.info())));
        all.into_values().rev().collect()
    }

    pub fn unfinished(&self) -> Vec<RunInfo> {
        lock(&self.live).values().map(|live| live.info()).filter(|info| info.finished_at.is_none()).collect()
    }

    pub fn loads(&self) -> Vec<Load> {
        lock(&self.live).values().flat_map(|live| lock(&live.loads).clone()).collect()
    }

    pub async fn follow(&self, request: FollowRequest) -> Result<BoxStream<'static, Update>, Status> {
        if let Some(live) = self.find_live(&request.id) {
            return Ok(live.follow(&request).boxed());
        }
        let log = self.archive.log(&request).await.map_err(status)?;
        Ok(stream::iter(log).boxed())
    }

    /// Takes no more runs, cancels those that there are, and waits for their end.
    pub async fn close(&self) {
        let runs: Vec<_> = {
            let live = lock(&self.live);
            self.is_closed.store(true, Ordering::Relaxed);
            live.values().cloned().collect()
        };
        runs.iter().for_each(|run| run.cancel_gently("the coordinator, to shut down"));
        join_all(runs.iter().map(|run| run.completed())).await;
        if !runs.is_empty() {
            // Their last updates are on the way to their followers.
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Frees the memory of idle states, and of the runners that have copies of them.
    pub fn trim_caches(self: &Arc<Self>) {
        let runs = self.clone();
        tokio::task::spawn_blocking(move || {
            runs.states.trim_cache();
            runs.runners.drop_copies_unless(|state| runs.states.is_in_memory(state));
        });
    }

    pub fn worker_sessions(&self, run: &str) -> Option<Arc<WorkerSessions>> {
        lock(&self.sessions).get(run).cloned()
    }

    /// A write that failed may have left a record all the same, which the next leader would take up.
    async fn withdraw(&self, live: &LiveRun) {
        while self.archive.forget(&live.id).await.is_err() {
            tokio::time::sleep(PAUSE).await;
        }
        lock(&self.live).remove(&live.id);
        live.complete();
    }

    /// A run hears of workers only once it has a job, so that a long queue costs them nothing.
    fn open_sessions(&self, sessions: &Arc<WorkerSessions>) {
        lock(&self.sessions).insert(sessions.id().into(), sessions.clone());
        self.registry.subscribe(sessions.id().into(), sessions.clone());
    }

    fn close_sessions(&self, run: &str, closing: Closing) {
        self.registry.unsubscribe(run);
        let sessions = lock(&self.sessions).remove(run);
        sessions.inspect(|sessions| sessions.close(closing));
    }

    /// Runs get to write in the order of their submission.
    fn line_up(&self, live: &LiveRun, place: &Place) {
        if live.lines_up_at_once() {
            let info = live.info();
            live.ticket(|| self.states.join_queue(place, &live.holder(), &info.operation().word(), &info.submitted_by));
        }
    }

    /// Nobody may hear that a run is over while another coordinator could still take it up. If etcd stays out of reach,
    /// this one loses its lease, and that is what happens. An etcd past its quota refuses even a fenced deletion.
    async fn record_end(&self, info: &RunInfo, log: Bytes, holdings: &Holdings, changes: Bytes) {
        self.announce_end(info).await;
        let mut untold = self.find_live(&info.id);
        while let Err(error) = self.archive.finish(info.clone(), log.clone(), holdings, changes.clone()).await {
            tracing::warn!(%error, run = info.id, "cannot record the run's end");
            if let Some(live) = untold.take() {
                live.notice(format!(
                    "The run has stopped, and waits until its end can be recorded ({error}). \
                     Until then the workers keep the result of every create that the state lacks."
                ));
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Call this once the run has let go of its state. Its history is new then, and so may be its doubts.
    fn note_released(&self, info: &RunInfo) {
        if let Some(state) = info.state.as_ref().filter(|_| info.may_write()) {
            self.states.to_index.add(state);
            self.states.to_watch.add(state);
        }
    }

    fn admit(&self, spec: &RunSpec) -> Result<Arc<LiveRun>, Status> {
        let mut runs = lock(&self.live);
        let limit = usize::from(self.limits.max_queued_runs);
        if self.is_closed.load(Ordering::Relaxed) {
            return Err(Status::unavailable("the coordinator is shutting down"));
        }
        // The roots of a parent run have a limit of their own.
        let others = || runs.values().filter(|run| run.parent.is_none());
        let same_state = others().filter(|run| run.state.name == spec.place.state.name).count();
        if others().count() >= limit || same_state >= limit.div_ceil(10) {
            let message = format!("too many runs are waiting: the limit is {limit}, and a tenth of that for one state");
            return Err(Status::resource_exhausted(message));
        }
        let live = Arc::new(LiveRun::new(spec, None));
        self.line_up(&live, &spec.place);
        runs.insert(live.id.clone(), live.clone());
        Ok(live)
    }

    fn spawn(
        self: &Arc<Self>,
        spec: RunSpec,
        tree: OpenTree,
        live: &Arc<LiveRun>,
        resume_context: Option<ResumeContext>,
    ) {
        let runs = self.clone();
        let live = live.clone();
        self.runtime.spawn(async move {
            let span = Span::continuing(&spec.submission.trace_context, || ("run".into(), attributes(&live.info())));
            span.around(execute::execute(spec, tree, &runs, &live, resume_context)).await;
            note_end(&live.info(), &span);
            lock(&runs.live).remove(&live.id);
            runs.trim_caches();
        });
    }
}
