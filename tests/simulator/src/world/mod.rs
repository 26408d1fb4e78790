//! The leader, the workers, the store and the network between them, driven by one queue of timed events.

mod coordinator;
mod takeover;
mod workers;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hectare_model::{Made, Outcome, Receipt, Record, SideEffects, Task, TaskId};
use hectare_scheduler::WorkerId;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use self::coordinator::Coordinator;
pub use self::coordinator::{Ended, Job, JobSetup};
use crate::cloud::Cloud;
use crate::store::MemoryStore;
use crate::worker::Worker;
use crate::{JobId, RunId, Verdict};

/// Times are in milliseconds. A lease is longer than a task can take, as a real lease and its grace are.
const LEASE: u64 = 200;
const TICK: u64 = 50;
pub const MOST_EVENTS: usize = 100_000;

pub struct World {
    pub chance: StdRng,
    pub cloud: Cloud,
    pub store: Arc<MemoryStore>,
    pub runs: BTreeMap<RunId, RunRecord>,
    /// One for each job that the present leader is running.
    coordinators: BTreeMap<JobId, Coordinator>,
    jobs_started: JobId,
    now: Rc<Cell<u64>>,
    events: BTreeMap<(u64, u64), Event>,
    scheduled: u64,
    /// Every incarnation that there has been, by its id.
    workers: Vec<Worker>,
    pub faults: u64,
}

/// What outlives a leader of one run.
#[derive(Default)]
pub struct RunRecord {
    /// The side effects of its apply that are stored.
    pub side_effects: SideEffects,
    /// By the name of a block: the block that it refers to.
    pub dependencies: BTreeMap<String, String>,
    /// A fault has hit the run, so it may fail.
    pub is_disturbed: bool,
    /// Workers come to each job as new incarnations. These are the newest job's.
    workers: Vec<WorkerId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Faults {
    None,
    Some,
}

pub enum Event {
    Arrives(WorkerId, Task),
    /// The provider's call takes effect.
    Acts(WorkerId, Task),
    Ends(WorkerId, Outcome),
    Forget(WorkerId, Vec<TaskId>),
    Release(WorkerId),
    Reported(WorkerId, Outcome),
    Released(WorkerId),
    Written(JobId, Vec<Record>),
    Acknowledged(JobId),
    LeaseEnds(WorkerId),
    Tick(JobId),
    /// A worker of the previous leader calls the new one.
    HandsOver(WorkerId),
    /// The previous leader's silent workers have lost their leases.
    LeasesLapse,
    /// A user starts the run, or submits its saved plan.
    UserActs(RunId),
}

impl World {
    pub fn new(seed: u64) -> World {
        World {
            chance: StdRng::seed_from_u64(!seed),
            cloud: Cloud::new(),
            store: Arc::default(),
            runs: BTreeMap::new(),
            coordinators: BTreeMap::new(),
            jobs_started: 0,
            now: Rc::default(),
            events: BTreeMap::new(),
            scheduled: 0,
            workers: Vec::new(),
            faults: 0,
        }
    }

    /// Lets the next event happen. Gives it back if it is neither a worker's nor a job's.
    pub fn step(&mut self, faults: Faults) -> Verdict<Option<Event>> {
        let Some(((time, _), event)) = self.events.pop_first() else { return Ok(None) };
        self.now.set(time);
        match self.at_worker(event, faults)? {
            Some(event) => self.at_coordinator(event),
            None => Ok(None),
        }
    }

    /// The tasks that have started go on to their end, with no coordinator to hear of it.
    pub fn let_workers_finish(&mut self) -> Verdict {
        while !self.events.is_empty() {
            self.step(Faults::None)?;
        }
        Ok(())
    }

    /// Lost workers come back with their receipts, and an operator settles what is left by looking in the cloud.
    pub fn heal(&mut self) -> Verdict {
        self.let_workers_finish()?;
        let receipts: Vec<_> = self.workers.drain(..).flat_map(|worker| worker.receipts()).collect();
        receipts.iter().for_each(|receipt| self.settle(receipt));
        for (addr, intent) in self.store.state().doubts {
            let found = self.cloud.things.values().find(|thing| thing.token == Some(intent.ticket.token));
            let made = found.map_or(Made::Nothing, |thing| Made::Whole(thing.object.data.clone()));
            self.settle(&Receipt { addr, token: intent.ticket.token, made });
        }
        self.check_nothing_is_lost()
    }

    pub fn check_state_is_the_cloud(&self) -> Verdict {
        let durable = self.store.state();
        let stored: usize = durable.instances().map(|(.., instance)| instance.objects().count()).sum();
        if stored != self.cloud.things.len() || !durable.doubts.is_empty() {
            return Err(format!("the state has {stored} objects and the cloud {}", self.cloud.things.len()));
        }
        self.cloud.check_provisioning()?;
        self.check_nothing_is_lost()
    }

    pub fn check_nothing_is_lost(&self) -> Verdict {
        self.store.look(|durable| {
            for (id, thing) in &self.cloud.things {
                let is_in_doubt =
                    durable.doubts.get(&thing.addr).is_some_and(|intent| Some(intent.ticket.token) == thing.token);
                if !is_in_doubt && !self.cloud.is_stored(durable, id) {
                    return Err(format!("{id}, made for {}, is neither in the state nor in doubt", thing.addr));
                }
            }
            Ok(())
        })
    }

    fn settle(&mut self, receipt: &Receipt) {
        self.store.replay(self.store.look(|durable| durable.settle(receipt)));
    }

    pub fn run(&mut self, run: RunId) -> &mut RunRecord {
        self.runs.entry(run).or_default()
    }

    pub fn clock(&self) -> Duration {
        Duration::from_millis(self.now.get())
    }

    fn soon(&mut self, event: Event) {
        let delay = self.chance.gen_range(1..40);
        self.after(delay, event);
    }

    pub fn after(&mut self, delay: u64, event: Event) {
        self.scheduled += 1;
        self.events.insert((self.now.get() + delay, self.scheduled), event);
    }
}

fn name(worker: WorkerId) -> String {
    worker.0.to_string()
}

pub fn run_name(run: RunId) -> String {
    format!("run{run}")
}
