//! The workers of one run, and which of them a task goes to.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use hectare_model::{Provider, SetupId};
use hectare_value::Str;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use crate::DEFAULT_LIMIT;
use crate::lane::{Lane, Reach};
use crate::vacancies::Vacancies;

/// What a provider process is taken to need, until its worker has weighed it.
const USUAL_PROVIDER_BYTES: u64 = 128 << 20;
/// Differences in load finer than this part of a worker are noise.
const LOAD_STEPS: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WorkerId(pub u32);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerInfo {
    pub id: WorkerId,
    pub name: Str,
    /// New each time the worker starts afresh.
    pub incarnation: Str,
    pub serves: Serves,
    pub slots: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Serves {
    Pool(String),
    /// The one worker of an embedded run.
    Everything,
}

/// What a worker last said of itself. It counts the work of all runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerLoad {
    pub tasks: usize,
    pub memory_used: u64,
    /// 0 if it is not known.
    pub memory_limit: u64,
}

/// By pool. They last for the whole run, as what one job leaves on a host the next may need.
pub type Homes = BTreeMap<String, WorkerId>;

pub struct Pool {
    default: String,
    workers: BTreeMap<WorkerId, Worker>,
    vacancies: Vacancies,
    owners: BTreeMap<SetupId, WorkerId>,
    pub homes: Homes,
}

struct Worker {
    info: WorkerInfo,
    running: usize,
    is_draining: bool,
    is_used: bool,
    is_reachable: bool,
    load: WorkerLoad,
    /// The provider of each setup that it owns.
    owns: Vec<Provider>,
}

impl Pool {
    pub fn new(default: String) -> Pool {
        Pool {
            default,
            workers: BTreeMap::new(),
            vacancies: Vacancies::default(),
            owners: BTreeMap::new(),
            homes: BTreeMap::new(),
        }
    }

    pub fn join(&mut self, info: WorkerInfo) {
        let new = Worker {
            info,
            running: 0,
            is_draining: false,
            is_used: false,
            is_reachable: true,
            load: WorkerLoad::default(),
            owns: Vec::new(),
        };
        // One that comes back after its connection broke keeps the tasks that it has.
        let id = self.workers.entry(new.info.id).or_insert(new).info.id;
        self.change(id, |worker| (worker.is_draining, worker.is_reachable) = (false, true));
    }

    pub fn drain(&mut self, id: WorkerId) {
        self.change(id, |worker| worker.is_draining = true);
    }

    pub fn lose_touch(&mut self, id: WorkerId) {
        self.change(id, |worker| (worker.is_draining, worker.is_reachable) = (true, false));
    }

    /// A home is worth waiting for, as it may have files to return.
    pub fn is_awaited(&self, id: WorkerId) -> bool {
        self.workers.get(&id).is_some_and(|worker| worker.is_reachable || self.homes.values().any(|home| *home == id))
    }

    pub fn weigh(&mut self, id: WorkerId, load: WorkerLoad) {
        self.change(id, |worker| worker.load = load);
    }

    pub fn leave(&mut self, id: WorkerId) {
        self.drain(id);
        self.workers.remove(&id);
    }

    pub fn len(&self) -> usize {
        self.workers.len()
    }

    pub fn name(&self, id: WorkerId) -> Option<&str> {
        self.workers.get(&id).map(|worker| worker.info.name.as_str())
    }

    pub fn incarnation(&self, id: WorkerId) -> Str {
        self.workers.get(&id).map(|worker| worker.info.incarnation.clone()).unwrap_or_default()
    }

    pub fn occupy(&mut self, id: WorkerId) {
        self.change(id, |worker| (worker.running, worker.is_used) = (worker.running + 1, true));
    }

    pub fn vacate(&mut self, id: WorkerId) {
        self.change(id, |worker| worker.running = worker.running.saturating_sub(1));
    }

    pub fn release(&mut self) -> Vec<WorkerId> {
        self.owners.clear();
        self.workers.values_mut().for_each(|worker| worker.owns.clear());
        self.workers
            .values_mut()
            .filter_map(|worker| std::mem::take(&mut worker.is_used).then_some(worker.info.id))
            .collect()
    }

    pub fn pool_of<'a>(&'a self, lane: &'a Lane) -> &'a str {
        lane.pool.as_ref().unwrap_or(&self.default)
    }

    pub fn has_worker_for(&self, lane: &Lane) -> bool {
        self.fitting(lane).next().is_some()
    }

    /// A worker with a free slot for the lane's next task, and fewer of its tasks than `each`.
    pub fn choose(&mut self, lane: &Lane, each: Option<usize>) -> Option<WorkerId> {
        let first = match lane.reach {
            Reach::Anywhere => None,
            Reach::Home => Some(self.home(lane)?),
            Reach::Owner | Reach::OwnerFirst => Some(self.owner(lane)?),
        };
        let is_below_limit = |id: &WorkerId| each.is_none_or(|limit| lane.running_on(*id) < limit);
        let has_slot = |id: &WorkerId| self.workers.get(id).is_some_and(Worker::has_free_slot);
        let own = first.filter(has_slot).filter(is_below_limit);
        let is_saturated = each.is_some_and(|limit| lane.running >= limit.saturating_mul(self.workers.len()));
        let mut others = self.vacancies.of(self.pool_of(lane)).take_while(|_| !is_saturated).filter(is_below_limit);
        match lane.reach {
            Reach::Owner | Reach::Home => own,
            Reach::OwnerFirst if own.is_some_and(|id| lane.running_on(id) < DEFAULT_LIMIT) => own,
            // Another process is worth starting only for more than one round of work.
            Reach::OwnerFirst => others.find(|id| lane.queue.len() > DEFAULT_LIMIT || lane.on.contains_key(id)).or(own),
            Reach::Anywhere => others.next(),
        }
    }

    fn change(&mut self, id: WorkerId, change: impl FnOnce(&mut Worker)) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        self.vacancies.remove(&worker.info.serves, worker.running, id);
        change(worker);
        if !worker.is_draining && worker.has_free_slot() {
            self.vacancies.add(&worker.info.serves, worker.running, id);
        }
    }

    fn fitting<'a>(&'a self, lane: &'a Lane) -> impl Iterator<Item = &'a Worker> {
        let pool = self.pool_of(lane);
        self.workers.values().filter(move |worker| !worker.is_draining && worker.info.serves.includes(pool))
    }

    fn owner(&mut self, lane: &Lane) -> Option<WorkerId> {
        if let Some(id) = self.owners.get(&lane.setup).copied().filter(|id| self.workers.contains_key(id)) {
            if !self.workers[&id].is_draining {
                return Some(id);
            }
            // A configuration gets a new writer only when the old one has reported all that it was sent.
            if self.workers[&id].running > 0 && lane.reach == Reach::Owner {
                return None;
            }
            if self.workers[&id].running > 0 {
                return self.least_loaded(lane);
            }
        }
        let id = self.least_loaded(lane)?;
        self.owners.insert(lane.setup, id);
        self.workers.get_mut(&id)?.owns.push(lane.provider.clone());
        Some(id)
    }

    /// A provider's first configuration goes where it was validated, and takes over that process.
    fn least_loaded(&self, lane: &Lane) -> Option<WorkerId> {
        let started = |worker: &Worker| worker.owns.iter().filter(|provider| **provider == lane.provider).count();
        let is_first = self.workers.values().map(started).sum::<usize>() == 1;
        // Runs that start together see the same loads, so each breaks ties in an order of its own.
        let lot = |worker: &Worker| FxBuildHasher.hash_one(&worker.info.incarnation);
        let load = |it: &&Worker| (!(is_first && started(it) == 1), it.burden(), it.owns.len(), it.running, lot(it));
        self.fitting(lane).min_by_key(load).map(|worker| worker.info.id)
    }

    fn home(&mut self, lane: &Lane) -> Option<WorkerId> {
        let pool = self.pool_of(lane);
        match self.homes.get(pool).and_then(|id| self.workers.get(id)) {
            Some(home) if !home.is_draining => return Some(home.info.id),
            Some(home) if home.running > 0 => return None,
            _ => {}
        }
        let id = self.least_loaded(lane)?;
        self.homes.insert(pool.to_owned(), id);
        Some(id)
    }
}

impl Serves {
    pub(crate) fn includes(&self, pool: &str) -> bool {
        match self {
            Serves::Pool(own) => own == pool,
            Serves::Everything => true,
        }
    }
}

impl Worker {
    fn has_free_slot(&self) -> bool {
        self.running < self.info.slots
    }

    /// The parts of its slots and of its memory that would be taken with one more configuration, added up.
    fn burden(&self) -> u64 {
        let configurations = self.owns.len() + 1;
        let load = self.load;
        let tasks = load.tasks.saturating_sub(self.running) + configurations * DEFAULT_LIMIT;
        let memory =
            load.memory_used.max(self.owns.len() as u64 * USUAL_PROVIDER_BYTES).saturating_add(USUAL_PROVIDER_BYTES);
        let part = |used: u64, all: u64| used.saturating_mul(LOAD_STEPS).checked_div(all).unwrap_or(0);
        part(tasks as u64, self.info.slots as u64).saturating_add(part(memory, load.memory_limit))
    }
}
