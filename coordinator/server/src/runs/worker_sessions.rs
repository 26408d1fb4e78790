//! One run's dealings with workers: its orders and files go out, and reports and changed files come back.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::BoxFuture;
use hectare_link::Packer;
use hectare_model::task_log::SideEffectTracker;
use hectare_model::{Order, Report, codec};
use hectare_proto::cluster::frame::Body;
use hectare_proto::cluster::{Changes, Closing, Entry, Opening};
use hectare_run::takeover::session_id;
use hectare_run::{Run, Serves, WorkerId, WorkerInfo, WorkerLoad};
use hectare_telemetry::trace::{self, Carrier};

use super::Checkpoint;
use crate::lock;
use crate::registry::{Subscriber, Worker, WorkerRegistry};
use crate::storage::Stored;
use crate::tokens::Caller;

pub struct WorkerSessions {
    run: Run,
    pub checkpoint: Arc<Checkpoint>,
    submitter: Arc<Caller>,
    environment: HashMap<String, String>,
    trace_context: Carrier,
    sessions: Mutex<HashMap<u32, WorkerSession>>,
}

/// What one worker has been told.
struct WorkerSession {
    worker: Arc<Worker>,
    packer: Packer,
    tracker: SideEffectTracker,
    /// How many of the run's changes to files the worker has had. It has had none until it is given the tree.
    changes: Option<usize>,
    /// The worker has been told to end the session, and must hear no more of it.
    is_closed: bool,
}

impl WorkerSessions {
    pub fn new(
        run: Run,
        checkpoint: Arc<Checkpoint>,
        submitter: Arc<Caller>,
        environment: HashMap<String, String>,
    ) -> WorkerSessions {
        WorkerSessions {
            run,
            checkpoint,
            submitter,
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
        lock(&self.sessions)
            .values()
            .any(|session| session.changes.is_some() && Arc::ptr_eq(&session.worker.token, token))
    }

    pub(super) fn close(&self, closing: Closing) {
        for (_, session) in lock(&self.sessions).drain().filter(|(_, session)| session.changes.is_some()) {
            self.deliver(&session, Body::Close(closing));
        }
    }

    /// Ends every session although tasks are running. A worker kills the providers of a closed session after its grace,
    /// and only then is the run told that the worker is lost to it. Receipts come later, in a handover.
    pub(super) async fn kill(&self, registry: &WorkerRegistry) {
        for session in lock(&self.sessions).values_mut().filter(|session| session.changes.is_some()) {
            self.deliver(session, Body::Close(Closing { saved: false }));
            session.is_closed = true;
        }
        // One that is out of reach has not heard. It comes back, or is lost to every run when its lease is over.
        let mut waiting = Vec::from_iter(lock(&self.sessions).keys().map(|id| WorkerId(*id)));
        while !waiting.is_empty() {
            let told = Vec::from_iter(waiting.iter().copied().filter(|id| registry.is_reachable(*id)));
            // A worker that has fallen silent is known to be out of reach only after the silence.
            tokio::time::sleep(
                registry.timing.grace().max(registry.timing.silence()) + 2 * registry.timing.heartbeat(),
            )
            .await;
            waiting
                .extract_if(.., |id| told.contains(id) && registry.is_reachable(*id))
                .for_each(|id| self.run.worker_lost(id));
        }
    }

    fn employed(&self, id: WorkerId) -> anyhow::Result<Arc<Worker>> {
        let sessions = lock(&self.sessions);
        let worker =
            sessions.get(&id.0).filter(|session| session.changes.is_some()).map(|session| session.worker.clone());
        worker.ok_or_else(|| anyhow::anyhow!("it spoke of a run that gave it no work"))
    }

    /// The worker gets the files first, as they now are.
    fn order(&self, id: WorkerId, order: Order) {
        let mut sessions = lock(&self.sessions);
        let Some(session) = sessions.get_mut(&id.0) else { return };
        let (news, seen) = match session.changes {
            None => {
                let (tree, seen) = self.checkpoint.files.tree();
                (
                    Some(Body::Open(Box::new(Opening {
                        tree: Some(tree),
                        environment: self.environment.clone(),
                        state: Some(self.checkpoint.live.state.clone()),
                        trace_context: self.trace_context.clone(),
                        sender: self.checkpoint.files.sender.clone(),
                    }))),
                    seen,
                )
            }
            Some(seen) => {
                let (entries, seen) = self.checkpoint.files.changes_since(seen, Some(id));
                ((!entries.is_empty()).then_some(Body::Files(Changes { entries })), seen)
            }
        };
        session.changes = Some(seen);
        if let Order::Tasks(tasks) = &order {
            tasks.iter().for_each(|task| session.tracker.begin(task));
        }
        let packed = codec::encode(&session.packer.pack(order)).expect("an order holds nothing that cannot be encoded");
        news.into_iter().chain([Body::Order(packed.into())]).for_each(|body| self.deliver(session, body));
    }

    fn deliver(&self, session: &WorkerSession, body: Body) {
        if !session.is_closed {
            session.worker.deliver(self.id(), body);
        }
    }
}

impl Subscriber for WorkerSessions {
    /// A run never learns of a worker that its token, or the worker's, keeps from it.
    fn offer(self: Arc<Self>, worker: &Arc<Worker>, load: WorkerLoad) {
        let id = worker.id;
        let hello = &worker.hello;
        if !self.submitter.covers_pool(&hello.pool) || !worker.token.covers_state(&self.checkpoint.live.state.name) {
            return;
        }
        self.checkpoint.files.note_worker(hello);
        let session = || WorkerSession {
            worker: worker.clone(),
            packer: Packer::default(),
            tracker: SideEffectTracker::default(),
            changes: None,
            is_closed: false,
        };
        if lock(&self.sessions).entry(id.0).or_insert_with(session).is_closed {
            return;
        }
        let info = WorkerInfo {
            id,
            name: hello.name.as_str().into(),
            incarnation: session_id(&hello.incarnation, self.id()).into(),
            serves: Serves::Pool(hello.pool.clone()),
            slots: hello.slots as usize,
        };
        let worker_sessions = Arc::downgrade(&self);
        let orders = move |order| {
            if let Some(worker_sessions) = worker_sessions.upgrade() {
                worker_sessions.order(id, order);
            }
        };
        self.run.worker_joined(info, Box::new(orders));
        self.run.worker_weighed(id, load);
    }

    fn tell(&self, id: WorkerId, news: &dyn Fn(&Run)) {
        if lock(&self.sessions).contains_key(&id.0) {
            news(&self.run);
        }
    }

    fn lose(&self, id: WorkerId) -> Option<BoxFuture<'static, Stored<()>>> {
        let side_effects = lock(&self.sessions).remove(&id.0)?.tracker.side_effects;
        let checkpoint = self.checkpoint.clone();
        self.run.worker_lost(id);
        (!side_effects.is_empty()).then(|| async move { checkpoint.note(&side_effects).await }.boxed())
    }

    fn report(&self, id: WorkerId, encoded: &[u8]) -> anyhow::Result<u64> {
        let worker = self.employed(id)?;
        let report = codec::decode(encoded)?;
        let outcomes = if let Report::Outcomes(outcomes) = &report { outcomes.as_slice() } else { &[] };
        lock(&self.sessions).entry(id.0).and_modify(|it| outcomes.iter().for_each(|outcome| it.tracker.end(outcome)));
        let finished = outcomes.len() as u64;
        self.checkpoint.live.count_tasks(&worker.hello.name, finished);
        self.run.report(id, report);
        Ok(finished)
    }

    fn change_files(&self, id: WorkerId, changes: Vec<Entry>) -> anyhow::Result<()> {
        let session_id = session_id(&self.employed(id)?.hello.incarnation, self.id());
        self.checkpoint.files.accept(id, session_id, changes)
    }
}
