//! The runners that evaluate runs: on which coordinator one is started, whose turn it is, and which are kept when idle.
//!
//! A run has a runner only while the engine works for it, and never while it waits for its state or for an approval.

pub mod hosting;
mod process;
mod runner;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hectare_proto::cluster::StateRef;
use process::Process;
pub use process::{ARGUMENT, Ending, Supervisor, become_helper, become_runner};
pub use runner::{Outbox, Runner};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::lock;

const MOST_IDLE: usize = 16;
const INSPECTIONS_AT_ONCE: usize = 4;

pub struct Runners {
    pool: Mutex<Pool>,
    /// Its holder is the next to get a slot. The others wait for it in order.
    line: tokio::sync::Mutex<()>,
    slot_freed: Notify,
    inspections: Arc<Semaphore>,
}

#[derive(Default)]
struct Pool {
    /// The leader's own comes first.
    hosts: BTreeMap<u64, Host>,
    hosts_so_far: u64,
    /// The one that was used last comes last.
    idle: Vec<Runner>,
}

/// A coordinator that starts runners.
struct Host {
    spawn: Spawn,
    slots: usize,
    busy: usize,
}

type Spawn = Arc<dyn Fn() -> io::Result<Process> + Send + Sync>;

/// What a job would like its runner to have already.
#[derive(Clone, Copy)]
pub enum Need<'a> {
    /// A copy of the state, with the cache of its last plan.
    State,
    /// This plan. A runner with a large copy of the state is left to the plans.
    Plan(&'a Bytes),
    /// A copy of the state, for a watch. A runner with the cache of a plan is left to the plans.
    Watch,
}

/// A runner that has a job. Dropping it kills the runner.
pub struct Lease {
    pub runner: Runner,
    turn: Turn,
}

enum Turn {
    Job(Slot),
    /// Its permit is for inspections, or for watches.
    Aside(Arc<Runners>, #[expect(dead_code, reason = "it is only held")] OwnedSemaphorePermit),
}

struct Slot {
    runners: Arc<Runners>,
    host: u64,
}

/// A standby's place among the hosts, for as long as this lives.
pub struct Membership(Arc<Runners>, u64);

enum Choice {
    Idle(Box<Runner>),
    New(u64, Spawn),
}

pub struct Census {
    pub slots: usize,
    pub busy: usize,
    pub idle: usize,
}

impl Runners {
    pub fn new(supervisor: Arc<Supervisor>, slots: usize) -> Arc<Runners> {
        let mut pool = Pool::default();
        pool.add_host(Arc::new(move || supervisor.spawn()), slots);
        Arc::new(Runners {
            pool: Mutex::new(pool),
            line: Default::default(),
            slot_freed: Notify::new(),
            inspections: Arc::new(Semaphore::new(INSPECTIONS_AT_ONCE)),
        })
    }

    /// Waits for a slot, and calls `note_wait` if none is free.
    pub async fn take(
        self: &Arc<Self>,
        state: &StateRef,
        need: Need<'_>,
        note_wait: impl FnOnce(),
    ) -> io::Result<Lease> {
        if lock(&self.pool).hosts.values().all(|host| host.busy >= host.slots) {
            note_wait();
        }
        let line = self.line.lock().await;
        let choice = loop {
            if let Some(choice) = lock(&self.pool).occupy(state, need) {
                break choice;
            }
            self.slot_freed.notified().await;
        };
        drop(line);
        let turn = Turn::Job(Slot { runners: self.clone(), host: choice.host() });
        Ok(Lease { runner: choice.into_runner(state)?, turn })
    }

    /// It needs no slot, so that a run can be submitted while all are taken.
    pub async fn take_to_inspect(self: &Arc<Self>, state: &StateRef, file: &Bytes) -> io::Result<Lease> {
        let permit = self.inspections.clone().acquire_owned().await.map_err(io::Error::other)?;
        self.take_aside(state, Need::Plan(file), permit)
    }

    /// For work that has a limit of its own, and so keeps no run waiting.
    pub fn take_aside(
        self: &Arc<Self>,
        state: &StateRef,
        need: Need,
        permit: OwnedSemaphorePermit,
    ) -> io::Result<Lease> {
        let choice = lock(&self.pool).choose(state, need, |_| true);
        let runner = choice.ok_or_else(|| io::Error::other("there is no host"))?.into_runner(state)?;
        Ok(Lease { runner, turn: Turn::Aside(self.clone(), permit) })
    }

    /// A runner's copy of a state keeps that state in the leader's memory, so it must go when the state does.
    pub fn drop_copies_unless(&self, is_in_memory: impl Fn(&StateRef) -> bool) {
        self.drop_idle(|runner| runner.known_objects() > 0 && !is_in_memory(&runner.state));
    }

    pub fn drop_unused_for(&self, time: Duration) {
        self.drop_idle(|runner| !runner.is_worth_keeping() && runner.last_used.elapsed() > time);
    }

    pub fn census(&self) -> Census {
        let pool = lock(&self.pool);
        let sum = |count: fn(&Host) -> usize| pool.hosts.values().map(count).sum();
        Census { slots: sum(|host| host.slots), busy: sum(|host| host.busy), idle: pool.idle.len() }
    }

    fn add_host(self: &Arc<Self>, spawn: Spawn, slots: usize) -> Membership {
        let host = lock(&self.pool).add_host(spawn, slots);
        self.slot_freed.notify_one();
        Membership(self.clone(), host)
    }

    /// Freeing a large state takes a while, so that happens after the lock.
    fn drop_idle(&self, is_unwanted: impl Fn(&Runner) -> bool) {
        let _dropped = Vec::from_iter(lock(&self.pool).idle.extract_if(.., |runner| is_unwanted(runner)));
    }
}

impl Pool {
    fn add_host(&mut self, spawn: Spawn, slots: usize) -> u64 {
        self.hosts_so_far += 1;
        self.hosts.insert(self.hosts_so_far, Host { spawn, slots, busy: 0 });
        self.hosts_so_far
    }

    fn occupy(&mut self, state: &StateRef, need: Need) -> Option<Choice> {
        let choice = self.choose(state, need, |host| host.busy < host.slots)?;
        self.hosts.get_mut(&choice.host())?.busy += 1;
        Some(choice)
    }

    /// An idle runner is taken if it has what the job needs, or is on the host that a new one would go to.
    fn choose(&mut self, state: &StateRef, need: Need, has_room: impl Fn(&Host) -> bool) -> Option<Choice> {
        self.idle.retain_mut(Runner::is_alive);
        let open = self.hosts.iter().filter(|(_, host)| has_room(host));
        let (least_busy, host) = open.min_by_key(|(_, host)| host.busy)?;
        let worth = |runner: &Runner| {
            self.hosts.get(&runner.host).filter(|host| has_room(host) && runner.state == *state)?;
            let worth = match need {
                Need::Watch if runner.has_planned => return None,
                Need::State if !runner.has_planned => runner.known_objects().min(1),
                Need::State | Need::Watch => runner.known_objects(),
                Need::Plan(_) if runner.is_worth_keeping() => return None,
                Need::Plan(file) => runner.holds(file).into(),
            };
            (worth > 0 || runner.host == *least_busy).then_some(worth)
        };
        let best = self.idle.iter().enumerate().filter_map(|(position, runner)| Some((worth(runner)?, position))).max();
        Some(match best {
            Some((_, position)) => Choice::Idle(Box::new(self.idle.remove(position))),
            None => Choice::New(*least_busy, host.spawn.clone()),
        })
    }
}

impl Choice {
    fn host(&self) -> u64 {
        match self {
            Choice::Idle(runner) => runner.host,
            Choice::New(host, _) => *host,
        }
    }

    fn into_runner(self, state: &StateRef) -> io::Result<Runner> {
        match self {
            Choice::Idle(runner) => Ok(*runner),
            Choice::New(host, spawn) => Ok(Runner::new(spawn()?, state.clone(), host)),
        }
    }
}

impl Lease {
    /// The runner has ended its job. If too many are idle, the oldest goes that has made no plan, or has no large state.
    pub fn give_back(mut self) {
        let (Turn::Job(Slot { runners, .. }) | Turn::Aside(runners, _)) = &self.turn;
        self.runner.allow(None);
        self.runner.last_used = Instant::now();
        let _surplus = {
            let idle = &mut lock(&runners.pool).idle;
            idle.push(self.runner);
            let worth = |position: &usize| (idle[*position].has_planned, idle[*position].is_worth_keeping());
            let least_wanted = (0..idle.len()).min_by_key(worth).unwrap_or(0);
            (idle.len() > MOST_IDLE).then(|| idle.remove(least_wanted))
        };
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        lock(&self.runners.pool).hosts.entry(self.host).and_modify(|host| host.busy -= 1);
        self.runners.slot_freed.notify_one();
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        lock(&self.0.pool).hosts.remove(&self.1);
        self.0.drop_idle(|runner| runner.host == self.1);
    }
}
