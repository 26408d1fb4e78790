//! One run's dealings with workers. Orders and reports pass between them and the run's runner without being decoded, and
//! the changes to files are kept in step with them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use hectare_link::PackedOrder;
use hectare_model::SideEffects;
use hectare_proto::cluster::frame::Body;
use hectare_proto::cluster::{Bundle, Changes, Closing, Empty, Entry, Opening, Role, RunIdentity};
use hectare_run::takeover::session_id;
use hectare_run::{Pace, Serves, WorkerId, WorkerInfo, WorkerLoad};
use hectare_runner::protocol::{self, ToRunner, WorkerNews, encode};
use hectare_telemetry::trace::{self, Carrier};
use prost::Message;
use tokio::sync::oneshot;

use super::Checkpoint;
use crate::caller::Caller;
use crate::lock;
use crate::policy::{Phase, PolicyFile};
use crate::registry::{HandoverReport, Subscriber, Worker, WorkerRegistry, read_bundle};
use crate::runners::Outbox;
use crate::storage::Stored;

pub struct WorkerSessions {
    pub checkpoint: Arc<Checkpoint>,
    submitter: Arc<Caller>,
    policy: Arc<PolicyFile>,
    environment: HashMap<String, String>,
    trace_context: Carrier,
    sessions: Mutex<Sessions>,
}

#[derive(Default)]
struct Sessions {
    by_worker: HashMap<WorkerId, WorkerSession>,
    /// Also of lost workers, whose last tasks are counted after they are gone.
    names: HashMap<WorkerId, String>,
    /// There is none between jobs.
    runner: Option<Outbox>,
    phase: Phase,
    /// The present job's token.
    identity: Option<RunIdentity>,
    /// The lost workers whose side effects the runner has been asked for.
    awaited: HashMap<WorkerId, oneshot::Sender<SideEffects>>,
    /// Those of all lost workers.
    departed: SideEffects,
}

/// What one worker has been told.
struct WorkerSession {
    worker: Arc<Worker>,
    /// How many of the run's changes to files the worker has had. It has had none until it is given the tree.
    changes: Option<usize>,
    /// It has had orders of an apply, and so may have run side effects.
    has_applied: bool,
    /// It has had the present job's token.
    has_identity: bool,
    /// The worker has been told to end the session, and must hear no more of it.
    is_closed: bool,
    /// Since then it has had time to kill the run's providers.
    is_killed: bool,
    recall: Option<oneshot::Sender<HandoverReport>>,
}

impl WorkerSessions {
    pub fn new(
        checkpoint: Arc<Checkpoint>,
        submitter: Arc<Caller>,
        policy: Arc<PolicyFile>,
        environment: HashMap<String, String>,
    ) -> WorkerSessions {
        WorkerSessions {
            checkpoint,
            submitter,
            policy,
            environment,
            trace_context: trace::carrier(),
            sessions: Mutex::default(),
        }
    }

    pub fn id(&self) -> &str {
        &self.checkpoint.live.id
    }

    /// Whether a worker with this token has been given work.
    pub fn employs(&self, token: &Arc<Caller>) -> bool {
        lock(&self.sessions).employed().any(|session| session.worker.token.is(token))
    }

    /// Opens a job in the runner, which from now on hears of workers and of changes to files.
    pub(super) fn attach(&self, runner: Outbox, opening: protocol::Opening, phase: Phase) {
        let mut sessions = lock(&self.sessions);
        let changes = Changes { entries: self.checkpoint.files.changes_since(0, None).0 }.encode_to_vec().into();
        runner.send(&ToRunner::Open(Box::new(protocol::Opening { changes, ..opening })));
        sessions.runner = Some(runner);
        sessions.phase = phase;
    }

    /// A worker gets it with its first order of the job. With none, the workers drop the one that they have.
    pub(super) fn set_identity(&self, identity: Option<RunIdentity>) {
        let mut sessions = lock(&self.sessions);
        for session in sessions.employed().filter(|session| session.has_identity) {
            session.has_identity = identity.is_some();
            self.deliver(session, Body::Identity(Box::new(identity.clone().unwrap_or_default())));
        }
        sessions.identity = identity;
    }

    pub(super) fn detach(&self) {
        self.set_identity(None);
        let mut sessions = lock(&self.sessions);
        sessions.runner = None;
        let unanswered = std::mem::take(&mut sessions.awaited);
        sessions.departed.may_lack_some |= !unanswered.is_empty();
    }

    /// The worker gets the files first, as they now are.
    pub(super) fn order(&self, id: WorkerId, order: Bytes) {
        let sessions = &mut *lock(&self.sessions);
        let Some(session) = sessions.by_worker.get_mut(&id) else { return };
        let (news, seen) = match session.changes {
            None => {
                let (tree, seen) = self.checkpoint.files.tree();
                let opening = Opening {
                    tree: Some(tree),
                    environment: self.environment.clone(),
                    state: Some(self.checkpoint.live.state.clone()),
                    trace_context: self.trace_context.clone(),
                    sender: self.checkpoint.files.sender.clone(),
                };
                (Some(Body::Open(Box::new(opening))), seen)
            }
            Some(seen) => {
                let (entries, seen) = self.checkpoint.files.changes_since(seen, Some(id));
                ((!entries.is_empty()).then_some(Body::Files(Changes { entries })), seen)
            }
        };
        session.changes = Some(seen);
        sessions.names.entry(id).or_insert_with(|| session.worker.hello.name.clone());
        session.has_applied |= sessions.phase == Phase::Apply;
        let identity = sessions.identity.as_ref().filter(|_| !std::mem::replace(&mut session.has_identity, true));
        let identity = identity.map(|identity| Body::Identity(Box::new(identity.clone())));
        news.into_iter().chain(identity).chain([Body::Order(order)]).for_each(|body| self.deliver(session, body));
    }

    pub(super) fn worker(&self, id: WorkerId) -> Option<Arc<Worker>> {
        lock(&self.sessions).by_worker.get(&id).map(|session| session.worker.clone())
    }

    pub(super) fn has_worker_in(&self, pool: &str) -> bool {
        lock(&self.sessions).by_worker.values().any(|session| session.worker.hello.pool == pool)
    }

    pub(super) fn set_pace(&self, pace: Pace) {
        lock(&self.sessions).runner.iter().for_each(|runner| runner.send(&ToRunner::Pace(pace)));
    }

    pub(super) fn name_of(&self, id: WorkerId) -> Option<String> {
        lock(&self.sessions).names.get(&id).cloned()
    }

    pub(super) fn hear_side_effects(&self, id: WorkerId, side_effects: SideEffects) {
        let mut sessions = lock(&self.sessions);
        sessions.departed.merge(side_effects.clone());
        sessions.awaited.remove(&id).map(|awaited| awaited.send(side_effects));
    }

    /// For a run that has lost its runner. Waits until none of its tasks can be running, and gives what the workers have
    /// kept of them.
    pub(super) async fn recall(&self) -> HandoverReport {
        let mut answers = Vec::new();
        for session in lock(&self.sessions).employed().filter(|session| !session.is_killed) {
            let (give, answer) = oneshot::channel();
            session.recall = Some(give);
            self.deliver(session, Body::Recall(Empty {}));
            answers.push(answer);
        }
        let mut report = HandoverReport::default();
        for shown in futures::future::join_all(answers).await.into_iter().flatten() {
            report.receipts.extend(shown.receipts);
            report.side_effects.merge(shown.side_effects);
            report.idle.extend(shown.idle);
        }
        report.side_effects.merge(lock(&self.sessions).departed.clone());
        report
    }

    /// Asks the providers to stop, for a run that has no runner to do so.
    pub(super) fn stop(&self) {
        let stop = encode(&PackedOrder::Stop);
        lock(&self.sessions).employed().for_each(|session| self.deliver(session, Body::Order(stop.clone())));
    }

    pub(super) fn close(&self, closing: Closing) {
        let mut sessions = lock(&self.sessions);
        sessions.employed().for_each(|session| self.deliver(session, Body::Close(closing)));
        sessions.by_worker.clear();
    }

    /// Ends every session although tasks are running. A worker kills the providers of a closed session after its grace,
    /// and only then is the run told that the worker is lost to it. Receipts come later, in a handover.
    pub(super) async fn kill(&self, registry: &WorkerRegistry) {
        for session in lock(&self.sessions).employed() {
            self.deliver(session, Body::Close(Closing { saved: false }));
            session.is_closed = true;
        }
        // One that is out of reach has not heard. It comes back, or is lost to every run when its lease is over.
        let mut waiting = Vec::from_iter(lock(&self.sessions).by_worker.keys().copied());
        while !waiting.is_empty() {
            let told = Vec::from_iter(waiting.iter().copied().filter(|id| registry.is_reachable(*id)));
            // A worker that has fallen silent is known to be out of reach only after the silence.
            let timing = registry.timing;
            tokio::time::sleep(timing.grace().max(timing.silence()) + 2 * timing.heartbeat()).await;
            for id in waiting.extract_if(.., |id| told.contains(id) && registry.is_reachable(*id)) {
                let mut sessions = lock(&self.sessions);
                sessions.tell_runner(id, WorkerNews::Lost);
                if let Some(session) = sessions.by_worker.get_mut(&id) {
                    session.is_killed = true;
                    session.recall = None;
                }
            }
        }
    }

    fn deliver(&self, session: &WorkerSession, body: Body) {
        if !session.is_closed {
            session.worker.deliver(self.id(), body);
        }
    }
}

impl Sessions {
    fn employed(&mut self) -> impl Iterator<Item = &mut WorkerSession> {
        self.by_worker.values_mut().filter(|session| session.changes.is_some())
    }

    fn of_employed(&mut self, id: WorkerId) -> anyhow::Result<&mut WorkerSession> {
        let session = self.by_worker.get_mut(&id).filter(|session| session.changes.is_some());
        session.ok_or_else(|| anyhow::anyhow!("it spoke of a run that gave it no work"))
    }

    fn tell_runner(&self, id: WorkerId, news: WorkerNews) {
        if let Some(runner) = &self.runner {
            runner.send(&ToRunner::Worker(id, news));
        }
    }
}

impl Subscriber for WorkerSessions {
    /// A job never learns of a worker that a rule, the run's token or the worker's keeps from it.
    fn offer(&self, worker: &Arc<Worker>, load: WorkerLoad) {
        let id = worker.id;
        let hello = &worker.hello;
        let mut sessions = lock(&self.sessions);
        let state = self.checkpoint.live.state.name.as_str();
        let role = if sessions.phase == Phase::Apply { Role::Apply } else { Role::Plan };
        let is_covered = || self.submitter.may_use_pool(role, state, &hello.pool);
        if !self.policy.current().gate([state]).opens_pool(&hello.pool, sessions.phase, is_covered)
            || !worker.token.may_use_pool(Role::Worker, state, &hello.pool)
        {
            return;
        }
        let session = || WorkerSession {
            worker: worker.clone(),
            changes: None,
            has_applied: false,
            has_identity: false,
            is_closed: false,
            is_killed: false,
            recall: None,
        };
        if sessions.runner.is_none() || sessions.by_worker.entry(id).or_insert_with(session).is_closed {
            return;
        }
        let info = WorkerInfo {
            id,
            name: hello.name.as_str().into(),
            incarnation: session_id(&hello.incarnation, self.id()).into(),
            serves: Serves::Pool(hello.pool.clone()),
            slots: hello.slots as usize,
        };
        sessions.tell_runner(id, WorkerNews::Joined { info, makes_mount_namespaces: hello.makes_mount_namespaces });
        sessions.tell_runner(id, WorkerNews::Weighed(load));
    }

    fn tell(&self, id: WorkerId, news: WorkerNews) {
        let sessions = lock(&self.sessions);
        if sessions.by_worker.contains_key(&id) {
            sessions.tell_runner(id, news);
        }
    }

    /// Only the runner knows which side effects the worker has run. Without it, any of them may have been.
    fn lose(&self, id: WorkerId) -> Option<BoxFuture<'static, Stored<()>>> {
        let mut sessions = lock(&self.sessions);
        let session = sessions.by_worker.remove(&id)?;
        sessions.tell_runner(id, WorkerNews::Lost);
        if !session.has_applied {
            return None;
        }
        let (give, answer) = oneshot::channel();
        match sessions.runner {
            Some(_) => drop(sessions.awaited.insert(id, give)),
            None => sessions.departed.may_lack_some = true,
        }
        let checkpoint = self.checkpoint.clone();
        let note = async move {
            let side_effects = answer.await.unwrap_or(SideEffects { may_lack_some: true, ..SideEffects::default() });
            checkpoint.note(&side_effects).await
        };
        Some(note.boxed())
    }

    fn report(&self, id: WorkerId, encoded: Bytes) -> anyhow::Result<()> {
        let mut sessions = lock(&self.sessions);
        sessions.of_employed(id)?;
        sessions.tell_runner(id, WorkerNews::Report(encoded));
        Ok(())
    }

    fn hear_recalled(&self, id: WorkerId, bundle: Bundle) -> anyhow::Result<()> {
        let mut sessions = lock(&self.sessions);
        let session = sessions.of_employed(id)?;
        let shown = read_bundle(&session.worker.hello.incarnation, Bundle { run: self.id().into(), ..bundle })?;
        session.recall.take().map(|recall| recall.send(shown));
        Ok(())
    }

    fn change_files(&self, id: WorkerId, changes: Vec<Entry>) -> anyhow::Result<()> {
        let mut sessions = lock(&self.sessions);
        let session_id = session_id(&sessions.of_employed(id)?.worker.hello.incarnation, self.id());
        let changes = Changes { entries: changes };
        let message = ToRunner::Files(changes.encode_to_vec().into());
        self.checkpoint.files.accept(id, session_id, changes.entries)?;
        sessions.runner.iter().for_each(|runner| runner.send(&message));
        Ok(())
    }
}
