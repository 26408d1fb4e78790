//! One run's dealings with workers: its orders and files go out, and reports and changed files come back.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use hectare_cluster::link::Packer;
use hectare_cluster::logbook::Witness;
use hectare_model::{Order, Report, codec};
use hectare_proto::cluster::frame::Body;
use hectare_proto::cluster::{Changes, Closing, Entry, Opening};
use hectare_run::{Run, Serves, WorkerId, WorkerInfo, WorkerLoad};
use hectare_telemetry::trace::{self, Carrier};

use super::Worker;
use super::link::Deliver;
use crate::lock;
use crate::runs::Trail;
use crate::storage::Stored;
use crate::tokens::Caller;

pub struct Engagement {
    run: Run,
    pub trail: Arc<Trail>,
    submitter: Arc<Caller>,
    environment: HashMap<String, String>,
    trace_context: Carrier,
    postings: Mutex<HashMap<u32, Posting>>,
}

/// What one worker has been told.
struct Posting {
    worker: Arc<Worker>,
    packer: Packer,
    witness: Witness,
    /// How many of the run's changes to files; none until it has been given the tree.
    changes: Option<usize>,
}

impl Engagement {
    pub fn new(
        run: Run,
        trail: Arc<Trail>,
        submitter: Arc<Caller>,
        environment: HashMap<String, String>,
    ) -> Engagement {
        Engagement { run, trail, submitter, environment, trace_context: trace::carrier(), postings: Mutex::default() }
    }

    pub fn id(&self) -> &str {
        &self.trail.live.id
    }

    /// Whether a worker with this token has been given work.
    pub fn employs(&self, token: &Arc<Caller>) -> bool {
        lock(&self.postings)
            .values()
            .any(|posting| posting.changes.is_some() && Arc::ptr_eq(&posting.worker.token, token))
    }

    /// A run never learns of a worker that its token, or the worker's, keeps from it.
    pub(super) fn offer(self: &Arc<Self>, worker: &Arc<Worker>, load: WorkerLoad) {
        let (id, hello) = (worker.id, &worker.hello);
        if !self.submitter.covers_pool(&hello.pool) || !worker.token.covers_state(&self.trail.live.state.name) {
            return;
        }
        self.trail.files.note_worker(hello);
        let posting = || Posting {
            worker: worker.clone(),
            packer: Packer::default(),
            witness: Witness::default(),
            changes: None,
        };
        lock(&self.postings).entry(id.0).or_insert_with(posting);
        let info = WorkerInfo {
            id,
            name: hello.name.as_str().into(),
            incarnation: super::tour(&hello.incarnation, self.id()).into(),
            serves: Serves::Pool(hello.pool.clone()),
            slots: hello.slots as usize,
        };
        let engagement = Arc::downgrade(self);
        let orders = move |order| {
            if let Some(engagement) = engagement.upgrade() {
                engagement.order(id, order);
            }
        };
        self.run.worker_joined(info, Box::new(orders));
        self.run.worker_weighed(id, load);
    }

    /// Only if the run knows of the worker.
    pub(super) fn tell(&self, id: WorkerId, news: impl FnOnce(&Run)) {
        if lock(&self.postings).contains_key(&id.0) {
            news(&self.run);
        }
    }

    /// Gives the work of storing its deeds, which it can no longer show to another leader.
    pub(super) fn lose(&self, id: WorkerId) -> Option<impl Future<Output = Stored<()>> + use<>> {
        let (deeds, trail) = (lock(&self.postings).remove(&id.0)?.witness.deeds, self.trail.clone());
        self.run.worker_lost(id);
        (!deeds.is_empty()).then_some(async move { trail.note(&deeds).await })
    }

    pub(super) fn close(&self, closing: Closing) {
        for (_, posting) in lock(&self.postings).drain().filter(|(_, posting)| posting.changes.is_some()) {
            self.deliver(&posting, Body::Close(closing));
        }
    }

    /// Gives the number of tasks that it finishes.
    pub(super) fn report(&self, id: WorkerId, encoded: &[u8]) -> anyhow::Result<u64> {
        let worker = self.employed(id)?;
        let report = codec::decode(encoded)?;
        let outcomes = if let Report::Outcomes(outcomes) = &report { outcomes.as_slice() } else { &[] };
        lock(&self.postings).entry(id.0).and_modify(|it| outcomes.iter().for_each(|outcome| it.witness.end(outcome)));
        let finished = outcomes.len() as u64;
        self.trail.live.count_tasks(&worker.hello.name, finished);
        self.run.report(id, report);
        Ok(finished)
    }

    pub(super) fn change_files(&self, id: WorkerId, changes: Vec<Entry>) -> anyhow::Result<()> {
        let tour = super::tour(&self.employed(id)?.hello.incarnation, self.id());
        self.trail.files.accept(id, tour, changes)
    }

    fn employed(&self, id: WorkerId) -> anyhow::Result<Arc<Worker>> {
        let postings = lock(&self.postings);
        let worker =
            postings.get(&id.0).filter(|posting| posting.changes.is_some()).map(|posting| posting.worker.clone());
        worker.ok_or_else(|| anyhow::anyhow!("it spoke of a run that gave it no work"))
    }

    /// The worker gets the files first, as they now are.
    fn order(&self, id: WorkerId, order: Order) {
        let mut postings = lock(&self.postings);
        let Some(posting) = postings.get_mut(&id.0) else { return };
        let (news, seen) = match posting.changes {
            None => {
                let (tree, seen) = self.trail.files.tree();
                (
                    Some(Body::Open(Opening {
                        tree: Some(tree),
                        environment: self.environment.clone(),
                        state: Some(self.trail.live.state.clone()),
                        trace_context: self.trace_context.clone(),
                        sender: self.trail.files.sender.clone(),
                    })),
                    seen,
                )
            }
            Some(seen) => {
                let (entries, seen) = self.trail.files.changes_since(seen, Some(id));
                ((!entries.is_empty()).then_some(Body::Files(Changes { entries })), seen)
            }
        };
        posting.changes = Some(seen);
        if let Order::Tasks(tasks) = &order {
            tasks.iter().for_each(|task| posting.witness.begin(task));
        }
        let parcel = codec::encode(&posting.packer.pack(order)).expect("an order holds nothing that cannot be encoded");
        news.into_iter().chain([Body::Order(parcel.into())]).for_each(|body| self.deliver(posting, body));
    }

    fn deliver(&self, posting: &Posting, body: Body) {
        posting.worker.link.do_send(Deliver { run: self.id().into(), body });
    }
}
