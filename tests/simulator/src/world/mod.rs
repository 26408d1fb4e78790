//! The coordinator, the workers, the store and the network between them, driven by one queue of timed events.

mod takeover;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::executor::block_on;
use hectare_config::Config;
use hectare_engine::{Engine, Port, Reached};
use hectare_lang::Diagnostics;
use hectare_model::{
    Finding, Inputs, Made, Order, Outcome, Plan, Provider, ProviderRelease, Receipt, Record, Reply, SideEffects, Task,
    TaskId, Variables,
};
use hectare_run::journal::{JournalWriter, Resumed};
use hectare_run::run_loop::{Input, JobEnd, JournalStatus, Output, RunLoop};
use hectare_run::takeover::session_id;
use hectare_scheduler::{Scheduler, Serves, WorkerId, WorkerInfo};
use hectare_store::StoreError;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::Verdict;
use crate::cloud::{Cloud, Fault};
use crate::environment::Seeded;
use crate::store::MemoryStore;
use crate::worker::{Health, Worker};

/// Times are in milliseconds. A lease is longer than a task can take, as a real lease and its grace are.
const LEASE: u64 = 200;
const TICK: u64 = 50;
const MOST_EVENTS: usize = 100_000;
const RUN: &str = "run";

pub struct World {
    chance: StdRng,
    cloud: Cloud,
    store: Arc<MemoryStore>,
    /// The newest coordinator's, while it applies.
    journal: Option<JournalWriter>,
    /// The side effects of the present apply that are stored.
    side_effects: SideEffects,
    now: Rc<Cell<u64>>,
    events: BTreeMap<(u64, u64), Event>,
    scheduled: u64,
    /// Every incarnation that there has been, by its id.
    workers: Vec<Worker>,
    /// Workers come to each coordinator as new incarnations. The newest coordinator's start at this one.
    first_worker: usize,
    pub faults: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Faults {
    None,
    Some,
}

enum Event {
    Arrives(WorkerId, Task),
    /// The provider's call takes effect.
    Acts(WorkerId, Task),
    Ends(WorkerId, Outcome),
    Forget(WorkerId, Vec<TaskId>),
    Release(WorkerId),
    Reported(WorkerId, Outcome),
    Released(WorkerId),
    Written(Vec<Record>),
    Acknowledged,
    LeaseEnds(WorkerId),
    Tick,
    /// A worker of the previous leader calls the new one.
    HandsOver(WorkerId),
}

struct Coordinator {
    run_loop: RunLoop,
    end: Option<JobEnd>,
}

impl World {
    pub fn new(seed: u64) -> World {
        World {
            chance: StdRng::seed_from_u64(!seed),
            cloud: Cloud::new(),
            store: Arc::default(),
            journal: None,
            side_effects: SideEffects::default(),
            now: Rc::default(),
            events: BTreeMap::new(),
            scheduled: 0,
            workers: Vec::new(),
            first_worker: 0,
            faults: 0,
        }
    }

    pub fn plan(&mut self, config: &Arc<Config>, workers: usize, faults: Faults) -> Verdict<Plan> {
        let release =
            ProviderRelease { provider: Provider::implied("sim"), version: "1.0.0".into(), hashes: Vec::new() };
        loop {
            let config = config.clone();
            let state = self.store.state();
            let inputs = Inputs { providers: vec![release.clone()], ..Inputs::default() };
            let job = async move |port: Rc<Port>| hectare_engine::plan(&port, config, inputs, state).await;
            let planned = self.run(workers, faults, JournalStatus::Closed, job)?;
            self.let_workers_finish()?;
            match planned {
                Some(((plan, _), _)) if !plan.errored => return Ok(plan),
                Some(((_, diagnostics), _)) => return Err(format!("a plan failed: {diagnostics}")),
                None => {}
            }
        }
    }

    /// Each coordinator that dies is followed by one that resumes the apply. The apply is judged as soon as it ends.
    pub fn apply(&mut self, config: &Arc<Config>, plan: Plan, faults: Faults) -> Verdict {
        let plan = Arc::new(plan);
        self.cloud.begin_apply(&plan);
        self.side_effects = SideEffects::default();
        let mut journal = JournalWriter::begin(self.store.clone(), plan.clone(), self.store.state());
        let mut reached = None;
        let mut noted_verdict = None;
        let diagnostics = loop {
            journal.fold_after(self.chance.gen_range(0..30));
            self.journal = Some(journal);
            if let Some((diagnostics, is_recorded)) = self.attempt(config, &plan, reached, faults)? {
                if is_recorded {
                    break diagnostics;
                }
                noted_verdict = Some(diagnostics);
            }
            self.take_over()?;
            match JournalWriter::resume(self.store.clone(), plan.clone(), self.store.state()) {
                Resumed::From(resumed) => {
                    let state;
                    (journal, state) = *resumed;
                    reached = Some(Reached { state, side_effects: self.side_effects.clone() });
                }
                Resumed::Finished => break noted_verdict.ok_or("an apply seems finished that was not")?,
            }
        };
        match diagnostics.has_errors() {
            true if faults == Faults::None => return Err(format!("an apply failed with no fault: {diagnostics}")),
            true => {}
            false => self.cloud.check_plan_is_done(&plan)?,
        }
        self.check_nothing_is_lost()
    }

    /// One coordinator's part of an apply. If its work came to an end, gives the diagnostics, and whether the
    /// coordinator lived to record that end.
    fn attempt(
        &mut self,
        config: &Arc<Config>,
        plan: &Arc<Plan>,
        reached: Option<Reached>,
        faults: Faults,
    ) -> Verdict<Option<(Diagnostics, bool)>> {
        let config = config.clone();
        let plan = plan.clone();
        let job =
            async move |port: Rc<Port>| hectare_engine::apply(&port, config, &plan, Variables::new(), reached).await;
        let Some((applied, end)) = self.run(3, faults, JournalStatus::Open, job)? else { return Ok(None) };
        let dies = faults == Faults::Some && self.chance.gen_bool(0.1);
        self.faults += u64::from(dies);
        self.store.fence_after(dies.then(|| self.chance.gen_range(0..2)));
        let mut journal = self.journal.take().ok_or("an apply has no journal")?;
        block_on(journal.finish(applied.state, end.unwritten));
        if !dies {
            self.let_workers_finish()?;
        }
        Ok(Some((applied.diagnostics, !dies)))
    }

    /// Lost workers come back with their receipts, and an operator settles what is left by looking in the cloud.
    pub fn heal(&mut self) -> Verdict {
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

    fn check_nothing_is_lost(&self) -> Verdict {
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

    fn append(&mut self, records: Vec<Record>) -> Result<(), StoreError> {
        self.store.repeat_appends(self.chance.r#gen());
        let now = self.clock();
        self.journal.as_mut().map_or(Ok(()), |journal| block_on(journal.append(records, now)))
    }

    /// Runs one job under a new coordinator. Gives none if that died.
    fn run<T: 'static, F: Future<Output = T> + 'static>(
        &mut self,
        workers: usize,
        faults: Faults,
        journal: JournalStatus,
        job: impl FnOnce(Rc<Port>) -> F + 'static,
    ) -> Verdict<Option<(T, JobEnd)>> {
        let mut coordinator = self.start_coordinator();
        (0..workers).for_each(|_| self.start_worker(&mut coordinator));
        let result = Rc::new(Cell::new(None));
        let slot = result.clone();
        let engine = move |port: &Rc<Port>| Engine::new(port, async move |port| slot.set(Some(job(port).await)));
        coordinator.run_loop.start(engine, journal, &mut |output| self.send(output, &mut coordinator.end));
        self.after(TICK, Event::Tick);
        for _ in 0..MOST_EVENTS {
            if let Some(end) = coordinator.end.take() {
                return result.take().map(|result| Some((result, end))).ok_or_else(|| "the engine broke down".into());
            }
            if faults == Faults::Some && self.chance.gen_bool(0.02) && !self.inject_fault(&mut coordinator) {
                self.drop_some_orders();
                return Ok(None);
            }
            // A fault can end the job, and then no event need be left.
            if let Some(event) = self.next_event()
                && let Some(event) = self.at_worker(event, faults)?
            {
                self.at_coordinator(event, &mut coordinator)?;
            }
        }
        Err("the run never ends".into())
    }

    fn start_coordinator(&mut self) -> Coordinator {
        self.first_worker = self.workers.len();
        let environment = Seeded(RefCell::new(StdRng::seed_from_u64(self.chance.r#gen())));
        let parallelism = self.chance.r#gen::<bool>().then(|| self.chance.gen_range(1..4));
        let scheduler = Scheduler::new(parallelism, "default".into());
        let now = self.now.clone();
        let clock = Box::new(move || Duration::from_millis(now.get()));
        Coordinator { run_loop: RunLoop::new(Box::new(environment), scheduler, clock), end: None }
    }

    fn feed(&mut self, input: Input, coordinator: &mut Coordinator) {
        coordinator.run_loop.handle(input, &mut |output| self.send(output, &mut coordinator.end));
    }

    /// Puts an output of the run loop on its way.
    fn send(&mut self, output: Output, end: &mut Option<JobEnd>) {
        match output {
            Output::Order(id, Order::Tasks(tasks)) => {
                for task in tasks {
                    self.workers[id.0 as usize].tracker.begin(&task);
                    self.soon(Event::Arrives(id, task));
                }
            }
            Output::Order(id, Order::Forget(tasks)) => self.soon(Event::Forget(id, tasks)),
            Output::Order(id, Order::Release) => self.soon(Event::Release(id)),
            Output::Append(records) => self.soon(Event::Written(records)),
            Output::JobEnded(ended) => *end = Some(ended),
            Output::Order(_, Order::Stop) | Output::ReadRemoteState(_) | Output::Events(_) | Output::Loads(_) => {}
        }
    }

    /// Gives back an event that is not a worker's.
    fn at_worker(&mut self, event: Event, faults: Faults) -> Verdict<Option<Event>> {
        let hears = |id: WorkerId| self.workers[id.0 as usize].hears_orders();
        let lives = |id: WorkerId| self.workers[id.0 as usize].health != Health::Dead;
        match event {
            Event::Arrives(id, task) if hears(id) => self.begin(id, task)?,
            Event::Acts(id, task) if lives(id) => {
                let outcome = self.act(&task, faults)?;
                self.check_nothing_is_lost()?;
                self.soon(Event::Ends(id, outcome));
            }
            Event::Ends(id, outcome) if lives(id) => {
                let copies = if hears(id) { self.chance.gen_range(1..3) } else { 0 };
                self.workers[id.0 as usize].end(&outcome);
                (0..copies).for_each(|_| self.soon(Event::Reported(id, outcome.clone())));
            }
            Event::Forget(id, tasks) if hears(id) => self.workers[id.0 as usize].forget(tasks),
            Event::Release(id) if hears(id) => self.soon(Event::Released(id)),
            Event::Arrives(..) | Event::Acts(..) | Event::Ends(..) | Event::Forget(..) | Event::Release(_) => {}
            other => return Ok(Some(other)),
        }
        Ok(None)
    }

    /// The cloud takes a provider's call, and may fail it. The provider may crash before it answers.
    fn act(&mut self, task: &Task, faults: Faults) -> Verdict<Outcome> {
        let may_fail = faults == Faults::Some && (task.is_write() || task.side_effect().is_some());
        let fault = [Fault::Refused, Fault::HalfWay, Fault::AfterEffect][self.chance.gen_range(0..3)];
        let fault = (may_fail && self.chance.gen_bool(0.06)).then_some(fault);
        let mut reply = self.store.look(|durable| self.cloud.answer(task, durable, fault))?;
        let mut findings = Vec::from_iter(fault.map(|_| Finding::error("The cloud failed", "")));
        if may_fail && task.is_write() && fault.is_none() && self.chance.gen_bool(0.03) {
            reply = Reply::Lost;
            findings.push(Finding::error("The provider crashed", ""));
        }
        self.faults += findings.len() as u64;
        Ok(Outcome { id: task.id, reply, findings })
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
        self.workers[id.0 as usize].begin(&task);
        self.soon(Event::Acts(id, task));
        Ok(())
    }

    fn at_coordinator(&mut self, event: Event, coordinator: &mut Coordinator) -> Verdict {
        match event {
            Event::Reported(id, outcome) => {
                self.workers[id.0 as usize].tracker.end(&outcome);
                self.feed(Input::Outcomes(vec![(id, vec![outcome])]), coordinator);
            }
            Event::Released(id) => self.feed(Input::Released(id, Vec::new()), coordinator),
            Event::Written(records) => {
                self.append(records).map_err(|error| error.to_string())?;
                self.check_nothing_is_lost()?;
                self.soon(Event::Acknowledged);
            }
            Event::Acknowledged => self.feed(Input::Appended(Ok(())), coordinator),
            Event::LeaseEnds(id) => {
                let worker = &mut self.workers[id.0 as usize];
                worker.is_discharged = true;
                self.side_effects.merge(worker.tracker.side_effects.clone());
                self.feed(Input::WorkerLost(id), coordinator);
            }
            Event::Tick => {
                self.feed(Input::Tick, coordinator);
                if coordinator.run_loop.wants_ticks() {
                    self.after(TICK, Event::Tick);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Gives false if it is the coordinator that dies.
    fn inject_fault(&mut self, coordinator: &mut Coordinator) -> bool {
        self.faults += 1;
        let index = self.chance.gen_range(self.first_worker..self.workers.len());
        let id = WorkerId(index as u32);
        let health = match self.chance.gen_range(0..4) {
            0 => return false,
            1 => Health::Dead,
            2 => Health::CutOff,
            _ => Health::Well,
        };
        if self.workers[index].health == Health::Well {
            self.workers[index].health = health;
            // A worker that drains can be gone before its silence is noticed.
            let drains = health == Health::Well || self.chance.gen_bool(0.3);
            self.feed(if drains { Input::WorkerDraining(id) } else { Input::WorkerUnreachable(id) }, coordinator);
            if health != Health::Well {
                self.after(LEASE, Event::LeaseEnds(id));
            }
            self.start_worker(coordinator);
        }
        true
    }

    /// What was on its way from a coordinator that has died may or may not arrive.
    fn drop_some_orders(&mut self) {
        self.events.retain(|_, event| !matches!(event, Event::Arrives(..) | Event::Forget(..)) || self.chance.r#gen());
    }

    /// The tasks that have started go on to their end, with no coordinator to hear of it.
    fn let_workers_finish(&mut self) -> Verdict {
        while let Some(event) = self.next_event() {
            self.at_worker(event, Faults::None)?;
        }
        Ok(())
    }

    fn start_worker(&mut self, coordinator: &mut Coordinator) {
        let id = WorkerId(self.workers.len() as u32);
        self.workers.push(Worker::default());
        let worker = WorkerInfo {
            id,
            name: name(id).into(),
            incarnation: session_id(&name(id), RUN).into(),
            serves: Serves::Pool("default".into()),
            slots: self.chance.gen_range(1..5),
        };
        self.feed(Input::WorkerJoined(worker), coordinator);
    }

    fn next_event(&mut self) -> Option<Event> {
        let ((time, _), event) = self.events.pop_first()?;
        self.now.set(time);
        Some(event)
    }

    fn clock(&self) -> Duration {
        Duration::from_millis(self.now.get())
    }

    fn soon(&mut self, event: Event) {
        let delay = self.chance.gen_range(1..40);
        self.after(delay, event);
    }

    fn after(&mut self, delay: u64, event: Event) {
        self.scheduled += 1;
        self.events.insert((self.now.get() + delay, self.scheduled), event);
    }
}

fn name(worker: WorkerId) -> String {
    worker.0.to_string()
}
