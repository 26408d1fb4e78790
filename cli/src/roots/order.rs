//! Works on many roots at once, each after those that it waits for.
//!
//! Which states a root reads may be computed, so most edges are found only while it is being worked on. It then waits for
//! the other root, which is started ahead of its turn. Each edge is checked for a cycle as it is added.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hectare_run::roots::{Edges, PlannedOutputs, describe_cycle};
use tokio::sync::{Notify, watch};

use crate::context::OtherRoots;

/// One pass over all roots, such as their plans.
pub struct Pass {
    names: Vec<String>,
    by_identity: HashMap<String, usize>,
    reading: Reading,
    statuses: Vec<watch::Sender<Status>>,
    waits: Mutex<Waits>,
    has_new_wait: Notify,
}

/// What it means for the order that a root reads another's state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Waits,
    /// The edge is noted for a later pass.
    IsNoted,
    IsIgnored,
}

#[derive(Clone)]
pub enum Status {
    Open,
    /// After a plan, this has its outputs.
    Succeeded(Option<PlannedOutputs>),
    Failed,
    /// It was not started, because of this root. An interrupt makes that itself.
    Skipped(usize),
}

struct Waits {
    edges: Edges,
    /// The roots that others are waiting for.
    wanted: VecDeque<usize>,
    /// By root: how many of its reads are waiting.
    waiting: HashMap<usize, usize>,
}

/// A pass as one root sees it.
struct Reader {
    pass: Arc<Pass>,
    root: usize,
}

/// A root counts as waiting for as long as this lives.
struct Waiting<'a>(&'a Pass, usize);

impl Pass {
    /// Each root comes with its name and its state's identities. No root starts before those that `edges` put before it.
    pub fn new(roots: Vec<(String, Vec<String>)>, edges: Edges, reading: Reading) -> Arc<Pass> {
        Arc::new(Pass {
            by_identity: roots
                .iter()
                .enumerate()
                .flat_map(|(root, it)| it.1.iter().map(move |id| (id.clone(), root)))
                .collect(),
            statuses: roots.iter().map(|_| watch::Sender::new(Status::Open)).collect(),
            names: roots.into_iter().map(|(name, _)| name).collect(),
            reading,
            waits: Mutex::new(Waits { edges, wanted: VecDeque::new(), waiting: HashMap::new() }),
            has_new_wait: Notify::new(),
        })
    }

    pub fn seen_by(self: &Arc<Self>, root: usize) -> Arc<dyn OtherRoots> {
        Arc::new(Reader { pass: self.clone(), root })
    }

    /// The root whose state has this identity.
    pub fn owner(&self, identity: &str) -> Option<usize> {
        self.by_identity.get(identity).copied()
    }

    /// Those that it began with, and those that it has found.
    pub fn edges(&self) -> Edges {
        self.waits().edges.clone()
    }

    pub fn status(&self, root: usize) -> Status {
        self.statuses[root].borrow().clone()
    }

    /// Does `work` for each root. At most `limit` are under way, and more only for the sake of those among them that wait.
    pub async fn run(&self, limit: usize, work: impl AsyncFn(usize) -> Status) {
        let given = self.edges();
        let after = given.reversed();
        let mut missing = given.counts();
        let mut ready = VecDeque::from_iter((0..missing.len()).filter(|root| missing[*root] == 0));
        let mut has_started = vec![false; missing.len()];
        let mut running = FuturesUnordered::new();
        loop {
            while let Some(root) = self.next(&mut ready, running.len(), limit) {
                if !std::mem::replace(&mut has_started[root], true) {
                    running.push(self.work_on(root, &given, &work));
                }
            }
            tokio::select! {
                ended = running.next() => {
                    let Some(root) = ended else { return };
                    for later in after.before(root) {
                        missing[later] -= 1;
                        ready.extend((missing[later] == 0).then_some(later));
                    }
                }
                () = self.has_new_wait.notified() => {}
            }
        }
    }

    fn next(&self, ready: &mut VecDeque<usize>, running: usize, limit: usize) -> Option<usize> {
        let mut waits = self.waits();
        let has_room = running.saturating_sub(waits.waiting.len()) < limit;
        waits.wanted.pop_front_if(|_| has_room).or_else(|| ready.pop_front_if(|_| running < limit))
    }

    async fn work_on(&self, root: usize, given: &Edges, work: &impl AsyncFn(usize) -> Status) -> usize {
        let mut obstacle = None;
        for earlier in given.before(root) {
            match self.wait_for(root, earlier).await {
                Status::Succeeded(_) => {}
                Status::Skipped(cause) if cause != earlier => obstacle = Some(cause),
                Status::Skipped(_) => obstacle = obstacle.or(Some(root)),
                Status::Failed | Status::Open => obstacle = Some(earlier),
            }
        }
        let status = match obstacle {
            Some(cause) => Status::Skipped(cause),
            None => work(root).await,
        };
        self.statuses[root].send_replace(status);
        root
    }

    async fn wait_for(&self, root: usize, other: usize) -> Status {
        if matches!(self.status(other), Status::Open) {
            let _waiting = Waiting::begin(self, root, other);
            let _ = self.statuses[other].subscribe().wait_for(|status| !matches!(status, Status::Open)).await;
        }
        self.status(other)
    }

    fn waits(&self) -> MutexGuard<'_, Waits> {
        self.waits.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl OtherRoots for Reader {
    async fn outputs(&self, identity: &str) -> Result<Option<PlannedOutputs>, String> {
        let pass = &self.pass;
        let other = pass.owner(identity);
        let Some(other) = other.filter(|other| *other != self.root && pass.reading != Reading::IsIgnored) else {
            return Ok(None);
        };
        pass.waits().edges.add(self.root, other).map_err(|cycle| describe_cycle(&cycle, |root| &pass.names[root]))?;
        if pass.reading == Reading::IsNoted {
            return Ok(None);
        }
        match pass.wait_for(self.root, other).await {
            Status::Succeeded(outputs) => Ok(outputs),
            Status::Skipped(_) => Err(format!("It belongs to the root {}, which was not started.", pass.names[other])),
            Status::Failed | Status::Open => {
                Err(format!("It belongs to the root {}, which has failed.", pass.names[other]))
            }
        }
    }
}

impl<'a> Waiting<'a> {
    fn begin(pass: &'a Pass, root: usize, other: usize) -> Waiting<'a> {
        let mut waits = pass.waits();
        *waits.waiting.entry(root).or_default() += 1;
        waits.wanted.push_back(other);
        pass.has_new_wait.notify_one();
        Waiting(pass, root)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let waiting = &mut self.0.waits().waiting;
        if let Some(left) = waiting.remove(&self.1).map(|reads| reads - 1).filter(|left| *left > 0) {
            waiting.insert(self.1, left);
        }
    }
}
