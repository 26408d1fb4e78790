//! The workers that have joined, and which of them each run may use.

mod link;
mod previous_workers;
mod requests;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use actix::{Actor, Addr, Arbiter, ArbiterHandle};
use bytes::Bytes;
use futures::future::{BoxFuture, try_join_all};
use hectare_link::Timing;
use hectare_proto::cluster::frame::Body;
use hectare_proto::cluster::{Bundle, Entry, Frame, Hello, Welcome, WorkerInfo};
use hectare_run::{WorkerId, WorkerLoad};
use hectare_runner::protocol::WorkerNews;
use link::{Attach, Deliver, Dismiss, Link};
use previous_workers::PreviousWorkers;
pub use previous_workers::{HandoverReport, read_bundle};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tonic::{Status, Streaming};

use crate::caller::Caller;
use crate::lock;
use crate::storage::{Etcd, Stored};

pub struct WorkerRegistry {
    pub previous_workers: Arc<PreviousWorkers>,
    /// What this leader gives the workers that join it.
    pub timing: Timing,
    registered: Mutex<Registered>,
    last_id: AtomicU32,
    /// Where the workers' actors run.
    arbiter: ArbiterHandle,
}

#[derive(Default)]
struct Registered {
    workers: BTreeMap<u32, Member>,
    runs: HashMap<String, Arc<dyn Subscriber>>,
    /// By the id of each order.
    requests: HashMap<String, requests::Awaited>,
}

struct Member {
    worker: Arc<Worker>,
    is_reachable: bool,
    is_draining: bool,
    may_resume: bool,
    load: WorkerLoad,
    tasks: u64,
}

/// One incarnation of a worker.
pub struct Worker {
    pub id: WorkerId,
    pub hello: Hello,
    pub token: Arc<Caller>,
    link: Addr<Link>,
}

/// A run, as the registry knows it: it hears of workers, and of what they send.
pub trait Subscriber: Send + Sync {
    /// The worker is ready for tasks. The run decides whether it may use it.
    fn offer(&self, worker: &Arc<Worker>, load: WorkerLoad);

    /// A run that has not taken the worker ignores this.
    fn tell(&self, id: WorkerId, news: WorkerNews);

    /// Gives the work of storing the worker's side effects, which it can no longer show to another leader.
    fn lose(&self, id: WorkerId) -> Option<BoxFuture<'static, Stored<()>>>;

    fn report(&self, id: WorkerId, encoded: Bytes) -> anyhow::Result<()>;

    /// The worker has answered a recall.
    fn hear_recalled(&self, id: WorkerId, bundle: Bundle) -> anyhow::Result<()>;

    fn change_files(&self, id: WorkerId, changes: Vec<Entry>) -> anyhow::Result<()>;
}

impl Worker {
    /// The frame arrives once and in order, also across a broken stream.
    pub fn deliver(&self, run: &str, body: Body) {
        self.link.do_send(Deliver { run: run.into(), body });
    }

    /// For a worker that has said something which cannot be read.
    pub fn dismiss(&self, cause: String) {
        self.link.do_send(Dismiss(cause));
    }
}

impl WorkerRegistry {
    /// Call it inside an actix System.
    pub async fn open(etcd: Arc<Etcd>, timing: Timing) -> Stored<Arc<WorkerRegistry>> {
        let previous_workers = PreviousWorkers::open(etcd).await?;
        let arbiter = Arbiter::current();
        Ok(Arc::new(WorkerRegistry {
            previous_workers,
            timing,
            registered: Mutex::default(),
            last_id: AtomicU32::new(0),
            arbiter,
        }))
    }

    /// Gives the frames for the worker.
    pub fn join(
        self: &Arc<Self>,
        hello: Hello,
        token: Arc<Caller>,
        frames: Streaming<Frame>,
    ) -> Result<UnboundedReceiver<Frame>, Status> {
        let mut registered = lock(&self.registered);
        let namesakes = || registered.workers.values().filter(|member| member.worker.hello.name == hello.name);
        let is_same = |member: &&Member| {
            member.worker.hello.incarnation == hello.incarnation
                && member.worker.token.is(&token)
                && !member.worker.token.is_revoked()
        };
        let known = namesakes().filter(|member| member.may_resume).find(is_same);
        let forgotten = known.is_none() && hello.resuming;
        let (stream, outgoing) = unbounded_channel();
        let welcome = Welcome { forgotten, lease_seconds: self.timing.lease_seconds() };
        let _ = stream.send(Frame { body: Some(Body::Welcome(welcome)), ..Frame::default() });
        if forgotten {
            return Ok(outgoing);
        }
        if known.is_none() && namesakes().any(|member| member.is_reachable) {
            return Err(Status::already_exists(format!("a worker named {:?} is connected already", hello.name)));
        }
        let worker = known.map(|member| member.worker.clone()).unwrap_or_else(|| self.register(hello, token));
        worker.link.do_send(Attach { incoming: frames, outgoing: stream });
        let new = || Member {
            worker: worker.clone(),
            is_reachable: false,
            is_draining: false,
            may_resume: true,
            load: WorkerLoad::default(),
            tasks: 0,
        };
        registered.workers.entry(worker.id.0).or_insert_with(new);
        Ok(outgoing)
    }

    /// Offers the run every worker that it may use, now and as they come. It may be called again.
    pub fn subscribe(&self, id: String, run: Arc<dyn Subscriber>) {
        let mut registered = lock(&self.registered);
        let ready = registered.workers.values().filter(|member| member.is_ready());
        ready.for_each(|member| run.offer(&member.worker, member.load));
        registered.runs.insert(id, run);
    }

    pub fn unsubscribe(&self, run: &str) {
        lock(&self.registered).runs.remove(run);
    }

    fn subscriber(&self, run: &str) -> Option<Arc<dyn Subscriber>> {
        lock(&self.registered).runs.get(run).cloned()
    }

    pub fn count_tasks(&self, id: WorkerId, tasks: u64) {
        lock(&self.registered).workers.entry(id.0).and_modify(|member| member.tasks += tasks);
    }

    pub fn is_reachable(&self, id: WorkerId) -> bool {
        lock(&self.registered).workers.get(&id.0).is_some_and(|member| member.is_reachable)
    }

    pub fn list(&self) -> Vec<WorkerInfo> {
        let describe = |member: &Member| {
            let Hello { name, pool, slots, .. } = member.worker.hello.clone();
            let status = match member {
                Member { is_reachable: false, .. } => "unreachable",
                Member { is_draining: true, .. } => "draining",
                _ => "ready",
            };
            WorkerInfo { name, pool, slots, status: status.into(), tasks: member.tasks }
        };
        let mut workers: Vec<_> = lock(&self.registered).workers.values().map(describe).collect();
        workers.sort_by(|a, b| a.name.cmp(&b.name));
        workers
    }

    fn register(self: &Arc<Self>, hello: Hello, token: Arc<Caller>) -> Arc<Worker> {
        let id = WorkerId(self.last_id.fetch_add(1, Ordering::Relaxed) + 1);
        tracing::info!(target: "audit", token = token.name(), worker = hello.name, pool = hello.pool, "worker joined");
        let link = Link::new(self.clone(), id, hello.name.clone(), token.clone());
        Arc::new(Worker { id, hello, token, link: Link::start_in_arbiter(&self.arbiter, |_| link) })
    }

    /// Changes what is known of a worker, and tells the runs what that means for them.
    fn update(&self, id: WorkerId, change: impl FnOnce(&mut Member)) {
        let Registered { workers, runs, .. } = &mut *lock(&self.registered);
        let Some(member) = workers.get_mut(&id.0) else { return };
        let was_ready = member.is_ready();
        let was_reachable = member.is_reachable;
        let old_load = member.load;
        change(member);
        for run in runs.values() {
            match (was_ready, member.is_ready()) {
                _ if was_reachable && !member.is_reachable => run.tell(id, WorkerNews::Unreachable),
                (false, true) => run.offer(&member.worker, member.load),
                (true, false) => run.tell(id, WorkerNews::Draining),
                _ if member.load != old_load => run.tell(id, WorkerNews::Weighed(member.load)),
                _ => {}
            }
        }
    }

    /// Call it once the worker can no longer be running anything.
    fn remove_worker(&self, id: WorkerId) {
        let mut registered = lock(&self.registered);
        let Some(gone) = registered.workers.remove(&id.0) else { return };
        registered.requests.retain(|_, awaited| awaited.worker != id);
        let notes: Vec<_> = registered.runs.values().filter_map(|run| run.lose(id)).collect();
        let previous_workers = self.previous_workers.clone();
        // While it is on record, the next leader knows that it may lack some of its side effects.
        tokio::spawn(async move {
            if try_join_all(notes).await.is_ok() {
                previous_workers.remove_record(&gone.worker.hello.incarnation);
            }
        });
    }
}

impl Member {
    fn is_ready(&self) -> bool {
        self.is_reachable && !self.is_draining
    }
}
