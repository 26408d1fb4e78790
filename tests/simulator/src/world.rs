//! The coordinator, the workers, the store and the network between them, driven by one queue of timed events.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use hectare_cluster::task_log::{SideEffectTracker, TaskLog};
use hectare_config::Config;
use hectare_engine::{Effect, Engine, Environment, Port, Reached};
use hectare_lang::functions::{FileKind, Pattern};
use hectare_model::{
    Finding, Inputs, Made, Outcome, Plan, Provider, ProviderRelease, Receipt, Record, Reply, SideEffects, State, Task,
    TaskId, Variables,
};
use hectare_scheduler::{Scheduler, Serves, WorkerId, WorkerInfo};
use rand::rngs::StdRng;
use rand::{Rng, RngCore, SeedableRng};

use crate::Verdict;
use crate::cloud::Cloud;

/// Longer than a task can take, as a lease and its grace are.
const LEASE: u64 = 200;
const MOST_EVENTS: usize = 100_000;

pub struct World {
    chance: StdRng,
    cloud: Cloud,
    /// The snapshot with the journal replayed over it.
    durable: State,
    /// Those of the present apply that are stored.
    side_effects: SideEffects,
    now: u64,
    events: BTreeMap<(u64, u64), Event>,
    scheduled: u64,
    /// Every incarnation that there has been, by its id.
    workers: Vec<Worker>,
    pub faults: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Faults {
    None,
    Some,
}

#[derive(Default)]
struct Worker {
    health: Health,
    task_log: TaskLog,
    /// All that is left of it once it is dead.
    disk: BTreeMap<TaskId, Receipt>,
    /// What its coordinator knows of its side effects.
    tracker: SideEffectTracker,
    /// That coordinator has stored those, so the next does not wait for it.
    is_discharged: bool,
    writing: BTreeMap<TaskId, String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Health {
    #[default]
    Well,
    CutOff,
    Dead,
}

enum Event {
    Arrives(WorkerId, Task),
    /// The provider's call takes effect.
    Acts(WorkerId, Task),
    Ends(WorkerId, Task, Outcome),
    Reported(WorkerId, Outcome),
    Forget(WorkerId, Vec<TaskId>),
    Written(Vec<Record>),
    Acknowledged,
    LeaseEnds(WorkerId),
}

struct Coordinator {
    port: Rc<Port>,
    scheduler: Scheduler,
    /// Workers come to each coordinator as new incarnations, from this one on.
    first_worker: usize,
}

impl World {
    pub fn new(seed: u64) -> World {
        let (durable, side_effects, now, events, scheduled, workers, faults) = Default::default();
        World {
            chance: StdRng::seed_from_u64(!seed),
            cloud: Cloud::new(),
            durable,
            side_effects,
            now,
            events,
            scheduled,
            workers,
            faults,
        }
    }

    pub fn plan(&mut self, config: &Arc<Config>, workers: usize, faults: Faults) -> Verdict<Plan> {
        let release =
            ProviderRelease { provider: Provider::implied("sim"), version: "1.0.0".into(), hashes: Vec::new() };
        loop {
            let (config, state) = (config.clone(), self.durable.clone());
            let inputs = Inputs { providers: vec![release.clone()], ..Inputs::default() };
            let job = async move |port: Rc<Port>| hectare_engine::plan(&port, config, inputs, state).await;
            match self.run(workers, faults, job)? {
                Some((plan, _)) if !plan.errored => return Ok(plan),
                Some((_, diagnostics)) => return Err(format!("a plan failed: {diagnostics}")),
                None => {}
            }
        }
    }

    /// Each coordinator that dies is followed by one that resumes the apply.
    pub fn apply(&mut self, config: &Arc<Config>, plan: Plan, faults: Faults) -> Verdict {
        (self.durable, self.side_effects) = (plan.prior.clone(), SideEffects::default());
        let (plan, first_worker) = (Rc::new(plan), self.workers.len());
        let mut reached = None;
        loop {
            let (config, plan) = (config.clone(), plan.clone());
            let job = async move |port: Rc<Port>| {
                hectare_engine::apply(&port, config, &plan, Variables::new(), reached).await
            };
            if let Some(applied) = self.run(3, faults, job)? {
                self.durable = applied.state;
                let has_failed = faults == Faults::None && applied.diagnostics.has_errors();
                return if has_failed {
                    Err(format!("an apply failed with no fault: {}", applied.diagnostics))
                } else {
                    self.check_nothing_is_lost()
                };
            }
            self.collect_receipts(first_worker)?;
            reached = Some(Reached { state: self.durable.clone(), side_effects: self.side_effects.clone() });
        }
    }

    /// Lost workers come back with their receipts, and an operator settles what is left by looking in the cloud.
    pub fn heal(&mut self) -> Verdict {
        let receipts: Vec<_> = self.workers.drain(..).flat_map(|worker| worker.receipts()).collect();
        receipts.iter().for_each(|receipt| self.settle(receipt));
        for (addr, intent) in self.durable.doubts.clone() {
            let found = self.cloud.things.values().find(|thing| thing.token == Some(intent.ticket.token));
            let made = found.map_or(Made::Nothing, |thing| Made::Whole(thing.object.data.clone()));
            self.settle(&Receipt { addr, token: intent.ticket.token, made });
        }
        self.check_nothing_is_lost()
    }

    pub fn check_state_is_the_cloud(&self) -> Verdict {
        let stored: usize = self.durable.instances().map(|(.., instance)| instance.objects().count()).sum();
        if stored != self.cloud.things.len() || !self.durable.doubts.is_empty() {
            return Err(format!("the state has {stored} objects and the cloud {}", self.cloud.things.len()));
        }
        self.cloud.check_provisioning()?;
        self.check_nothing_is_lost()
    }

    fn check_nothing_is_lost(&self) -> Verdict {
        for (id, thing) in &self.cloud.things {
            let is_in_doubt =
                self.durable.doubts.get(&thing.addr).is_some_and(|intent| Some(intent.ticket.token) == thing.token);
            if !is_in_doubt && !self.cloud.is_stored(&self.durable, id) {
                return Err(format!("{id}, made for {}, is neither in the state nor in doubt", thing.addr));
            }
        }
        Ok(())
    }

    fn settle(&mut self, receipt: &Receipt) {
        self.durable.settle(receipt).into_iter().for_each(|record| self.durable.replay(record));
    }

    /// What a new leader does before it resumes.
    fn collect_receipts(&mut self, first_worker: usize) -> Verdict {
        for id in first_worker..self.workers.len() {
            let (worker, name) = (&self.workers[id], id.to_string());
            if worker.health != Health::Well {
                self.side_effects.may_lack_some |= !worker.is_discharged;
                continue;
            }
            let receipts = worker.receipts();
            self.side_effects.merge(worker.task_log.side_effects().clone());
            receipts.iter().for_each(|receipt| self.settle(receipt));
            self.durable.settle_unsent(&name, &receipts).into_iter().for_each(|record| self.durable.replay(record));
            let is_unknown = |token| receipts.iter().any(|it| it.token == token && matches!(it.made, Made::Unknown));
            if self
                .durable
                .doubts
                .values()
                .any(|intent| intent.ticket.worker == name && !is_unknown(intent.ticket.token))
            {
                return Err("the death of a coordinator left an object in doubt".into());
            }
        }
        self.check_nothing_is_lost()
    }

    /// None if the coordinator died.
    fn run<T, F: Future<Output = T> + 'static>(
        &mut self,
        workers: usize,
        faults: Faults,
        job: impl FnOnce(Rc<Port>) -> F,
    ) -> Verdict<Option<T>> {
        let port = Port::new(Box::new(Seeded(RefCell::new(StdRng::seed_from_u64(self.chance.r#gen())))));
        let parallelism = self.chance.r#gen::<bool>().then(|| self.chance.gen_range(1..4));
        let mut engine = Engine::new(&port, job);
        let mut coordinator = Coordinator {
            port,
            scheduler: Scheduler::new(parallelism, "default".into()),
            first_worker: self.workers.len(),
        };
        (0..workers).for_each(|_| self.start_worker(&mut coordinator));
        for _ in 0..MOST_EVENTS {
            if let Some(result) = self.turn(&mut coordinator, &mut engine) {
                return self.let_workers_finish().map(|()| Some(result));
            }
            if faults == Faults::Some && self.chance.gen_bool(0.02) && !self.inject_fault(&mut coordinator) {
                return self.let_workers_finish().map(|()| None);
            }
            let Some(((time, _), event)) = self.events.pop_first() else { break };
            self.now = time;
            if let Some(event) = self.at_worker(event, faults)? {
                self.at_coordinator(event, &mut coordinator)?;
            }
        }
        Err("the run never ends".into())
    }

    fn turn<T>(&mut self, coordinator: &mut Coordinator, engine: &mut Engine<T>) -> Option<T> {
        let Coordinator { port, scheduler, .. } = coordinator;
        loop {
            port.set_window(scheduler.window());
            if let Some(result) = engine.advance() {
                return Some(result);
            }
            for effect in port.take_effects() {
                match effect {
                    Effect::Run(ready) => scheduler.submit(ready.task, ready.urgency, ready.intent),
                    Effect::Record(record) => scheduler.record(record),
                    Effect::ReadRemoteState(_) => {}
                }
            }
            let dispatch = scheduler.dispatch();
            for (worker, tasks) in dispatch.tasks {
                tasks.iter().for_each(|task| self.workers[worker.0 as usize].tracker.begin(task));
                tasks.into_iter().for_each(|task| self.soon(Event::Arrives(worker, task)));
            }
            dispatch.settled.into_iter().for_each(|(worker, tasks)| self.soon(Event::Forget(worker, tasks)));
            if dispatch.outcomes.is_empty() {
                scheduler.records_due().into_iter().for_each(|records| self.soon(Event::Written(records)));
                return None;
            }
            dispatch.outcomes.into_iter().for_each(|outcome| port.absorb(outcome));
        }
    }

    /// Gives back an event that is not a worker's.
    fn at_worker(&mut self, event: Event, faults: Faults) -> Verdict<Option<Event>> {
        let health = |id: WorkerId| self.workers[id.0 as usize].health;
        match event {
            Event::Arrives(id, task) if health(id) == Health::Well => self.begin(id, task)?,
            Event::Acts(id, task) if health(id) != Health::Dead => {
                let mut outcome =
                    Outcome { id: task.id, reply: self.cloud.answer(&task, &self.durable)?, findings: Vec::new() };
                if faults == Faults::Some && task.is_write() && self.chance.gen_bool(0.03) {
                    self.faults += 1;
                    (outcome.reply, outcome.findings) = (Reply::Lost, vec![Finding::error("The provider crashed", "")]);
                }
                self.check_nothing_is_lost()?;
                self.soon(Event::Ends(id, task, outcome));
            }
            Event::Ends(id, task, outcome) if health(id) != Health::Dead => {
                let worker = &mut self.workers[id.0 as usize];
                worker.writing.remove(&task.id);
                worker.disk.extend(worker.task_log.end(&outcome).map(|receipt| (task.id, receipt.clone())));
                let copies = if worker.health == Health::Well { self.chance.gen_range(1..3) } else { 0 };
                (0..copies).for_each(|_| self.soon(Event::Reported(id, outcome.clone())));
            }
            Event::Forget(id, tasks) if health(id) == Health::Well => {
                let Worker { task_log, disk, .. } = &mut self.workers[id.0 as usize];
                tasks.into_iter().filter(|task| task_log.forget(*task)).for_each(|task| drop(disk.remove(&task)));
            }
            Event::Arrives(..) | Event::Acts(..) | Event::Ends(..) | Event::Forget(..) => {}
            other => return Ok(Some(other)),
        }
        Ok(None)
    }

    fn begin(&mut self, id: WorkerId, task: Task) -> Verdict {
        if let Some(account) =
            task.setup.configured.as_ref().filter(|_| task.is_write()).map(|configured| configured.label.clone())
        {
            let others = self
                .workers
                .iter()
                .enumerate()
                .filter(|(other, worker)| *other != id.0 as usize && worker.health != Health::Dead);
            if others.flat_map(|(_, worker)| worker.writing.values()).any(|other| *other == account) {
                return Err(format!("two workers write for {account} at once"));
            }
            self.workers[id.0 as usize].writing.insert(task.id, account);
        }
        self.workers[id.0 as usize].task_log.begin(&task);
        self.soon(Event::Acts(id, task));
        Ok(())
    }

    fn at_coordinator(&mut self, event: Event, coordinator: &mut Coordinator) -> Verdict {
        match event {
            Event::Reported(id, outcome) if coordinator.scheduler.finished(id, &outcome).is_some() => {
                self.workers[id.0 as usize].tracker.end(&outcome);
                coordinator.port.absorb(outcome)
            }
            Event::Written(records) => {
                // An append that is not answered is sent again.
                let times = self.chance.gen_range(1..3);
                std::iter::repeat_n(records, times).flatten().for_each(|record| self.durable.replay(record));
                self.check_nothing_is_lost()?;
                self.soon(Event::Acknowledged);
            }
            Event::Acknowledged => coordinator.scheduler.appended(),
            Event::LeaseEnds(id) => {
                let worker = &mut self.workers[id.0 as usize];
                worker.is_discharged = true;
                self.side_effects.merge(worker.tracker.side_effects.clone());
                coordinator.scheduler.worker_lost(id);
            }
            _ => {}
        }
        Ok(())
    }

    /// False if it is the coordinator that dies.
    fn inject_fault(&mut self, coordinator: &mut Coordinator) -> bool {
        self.faults += 1;
        let id = self.chance.gen_range(coordinator.first_worker..self.workers.len());
        let health = match self.chance.gen_range(0..4) {
            0 => return false,
            1 => Health::Dead,
            2 => Health::CutOff,
            _ => Health::Well,
        };
        if self.workers[id].health == Health::Well {
            self.workers[id].health = health;
            // One that drains can be gone before its silence is noticed.
            if health == Health::Well || self.chance.gen_bool(0.3) {
                coordinator.scheduler.worker_draining(WorkerId(id as u32));
            } else {
                coordinator.scheduler.worker_unreachable(WorkerId(id as u32));
            }
            if health != Health::Well {
                self.after(LEASE, Event::LeaseEnds(WorkerId(id as u32)));
            }
            self.start_worker(coordinator);
        }
        true
    }

    /// What was on its way from the coordinator may or may not have arrived. What had started goes on to its end.
    fn let_workers_finish(&mut self) -> Verdict {
        while let Some(((time, _), event)) = self.events.pop_first() {
            self.now = time;
            let is_dropped =
                matches!(event, Event::Arrives(..) | Event::Forget(..) | Event::Written(_)) && self.chance.r#gen();
            if !is_dropped && let Some(Event::Written(records)) = self.at_worker(event, Faults::None)? {
                records.into_iter().for_each(|record| self.durable.replay(record));
            }
        }
        Ok(())
    }

    fn start_worker(&mut self, coordinator: &mut Coordinator) {
        let (id, name) = (WorkerId(self.workers.len() as u32), self.workers.len().to_string());
        self.workers.push(Worker::default());
        let slots = self.chance.gen_range(1..5);
        coordinator.scheduler.worker_joined(WorkerInfo {
            id,
            name: name.as_str().into(),
            incarnation: name.into(),
            serves: Serves::Pool("default".into()),
            slots,
        });
    }

    fn soon(&mut self, event: Event) {
        let delay = self.chance.gen_range(1..40);
        self.after(delay, event);
    }

    fn after(&mut self, delay: u64, event: Event) {
        self.scheduled += 1;
        self.events.insert((self.now + delay, self.scheduled), event);
    }
}

impl Worker {
    fn receipts(&self) -> Vec<Receipt> {
        match self.health {
            Health::Dead => TaskLog::recovered(self.disk.clone()).receipts().cloned().collect(),
            _ => self.task_log.receipts().cloned().collect(),
        }
    }
}

struct Seeded(RefCell<StdRng>);

impl Environment for Seeded {
    fn read_file(&self, _: &str) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn file_kind(&self, _: &str) -> io::Result<FileKind> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn list_files(&self, _: &str, _: &Pattern) -> io::Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        self.0.borrow_mut().fill_bytes(bytes);
    }
}
