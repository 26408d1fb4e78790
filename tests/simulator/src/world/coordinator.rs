//! The leader's side of one plan or apply: the real run loop, and the faults that it is told of.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures::executor::block_on;
use hectare_engine::{Engine, Port};
use hectare_model::{Order, Record};
use hectare_run::journal::Journal;
use hectare_run::run_loop::{Input, JournalStatus, Output, RunLoop};
use hectare_run::takeover::session_id;
use hectare_scheduler::{Scheduler, Serves, WorkerId, WorkerInfo};
use hectare_store::StoreError;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};

use super::{Event, LEASE, TICK, World, name, run_name};
use crate::environment::Seeded;
use crate::worker::{Health, Worker};
use crate::{JobId, RunId, Verdict};

pub(super) struct Coordinator {
    pub run: RunId,
    run_loop: RunLoop,
    journal: Option<Journal>,
    /// The job's last records, once it has ended.
    unwritten: Option<Vec<Record>>,
}

#[derive(Default)]
pub struct JobSetup {
    pub run: RunId,
    pub workers: usize,
    /// Only an apply has one.
    pub journal: Option<Journal>,
    /// The run loop hears these before the job starts.
    pub first_inputs: Vec<Input>,
}

pub struct Job<T> {
    id: JobId,
    result: Rc<Cell<Option<T>>>,
}

pub struct Ended<T> {
    pub result: T,
    pub journal: Option<Journal>,
    pub unwritten: Vec<Record>,
}

impl World {
    pub fn start_job<T: 'static, F: Future<Output = T> + 'static>(
        &mut self,
        setup: JobSetup,
        work: impl FnOnce(Rc<Port>) -> F + 'static,
    ) -> Job<T> {
        self.jobs_started += 1;
        let id = self.jobs_started;
        let status = if setup.journal.is_some() { JournalStatus::Open } else { JournalStatus::Closed };
        let run_loop = self.new_run_loop();
        self.coordinators.insert(id, Coordinator { run: setup.run, run_loop, journal: setup.journal, unwritten: None });
        self.run(setup.run).workers.clear();
        setup.first_inputs.into_iter().for_each(|input| self.feed(id, input));
        (0..setup.workers).for_each(|_| self.start_worker(setup.run, id));

        let result = Rc::new(Cell::new(None));
        let slot = result.clone();
        let engine = move |port: &Rc<Port>| Engine::new(port, async move |port| slot.set(Some(work(port).await)));
        self.drive(id, |run_loop, outputs| run_loop.start(engine, status, outputs));
        self.after(TICK, Event::Tick(id));
        Job { id, result }
    }

    /// Gives none while the job is running.
    pub fn end_of<T>(&mut self, job: &Job<T>) -> Verdict<Option<Ended<T>>> {
        let Some(unwritten) = self.coordinators.get_mut(&job.id).and_then(|it| it.unwritten.take()) else {
            return Ok(None);
        };
        let journal = self.coordinators.remove(&job.id).and_then(|coordinator| coordinator.journal);
        Ok(Some(Ended { result: job.result.take().ok_or("the engine broke down")?, journal, unwritten }))
    }

    /// One worker of a running job dies, is cut off or drains, and another joins.
    pub fn disturb_a_worker(&mut self) {
        let serving = self.workers.iter().enumerate().filter(|(_, it)| self.coordinators.contains_key(&it.job));
        let Some((index, _)) = serving.filter(|(_, it)| it.health == Health::Well).choose(&mut self.chance) else {
            return;
        };
        let id = WorkerId(index as u32);
        let Worker { run, job, .. } = self.workers[index];
        let health = [Health::Dead, Health::CutOff, Health::Well][self.chance.gen_range(0..3)];
        self.faults += 1;
        self.run(run).is_disturbed = true;
        self.workers[index].health = health;
        // A worker that drains can be gone before its silence is noticed.
        let drains = health == Health::Well || self.chance.gen_bool(0.3);
        self.feed(job, if drains { Input::WorkerDraining(id) } else { Input::WorkerUnreachable(id) });
        if health != Health::Well {
            self.after(LEASE, Event::LeaseEnds(id));
        }
        self.start_worker(run, job);
    }

    /// Gives back an event that is not a job's. One for a job that is over has no effect.
    pub(super) fn at_coordinator(&mut self, event: Event) -> Verdict<Option<Event>> {
        let job = match &event {
            Event::Reported(id, _) | Event::Released(id) | Event::LeaseEnds(id) => self.workers[id.0 as usize].job,
            Event::Written(job, _) | Event::Acknowledged(job) | Event::Tick(job) => *job,
            _ => return Ok(Some(event)),
        };
        let Some(run) = self.coordinators.get(&job).map(|coordinator| coordinator.run) else { return Ok(None) };
        match event {
            Event::Reported(id, outcome) => {
                self.workers[id.0 as usize].tracker.end(&outcome);
                self.feed(job, Input::Outcomes(vec![(id, vec![outcome])]));
            }
            Event::Released(id) => self.feed(job, Input::Released(id, Vec::new())),
            Event::Written(_, records) => {
                self.append(job, records).map_err(|error| error.to_string())?;
                self.check_nothing_is_lost()?;
                self.soon(Event::Acknowledged(job));
            }
            Event::Acknowledged(_) => self.feed(job, Input::Appended(Ok(()))),
            Event::LeaseEnds(id) => {
                let worker = &mut self.workers[id.0 as usize];
                worker.is_discharged = true;
                let side_effects = worker.tracker.side_effects.clone();
                self.run(run).side_effects.merge(side_effects);
                self.feed(job, Input::WorkerLost(id));
            }
            Event::Tick(_) => {
                self.feed(job, Input::Tick);
                if self.coordinators[&job].run_loop.wants_ticks() {
                    self.after(TICK, Event::Tick(job));
                }
            }
            _ => {}
        }
        Ok(None)
    }

    pub(super) fn append(&mut self, job: JobId, records: Vec<Record>) -> Result<(), StoreError> {
        self.store.repeat_appends(self.chance.r#gen());
        let now = self.clock();
        let journal = self.coordinators.get_mut(&job).and_then(|coordinator| coordinator.journal.as_mut());
        journal.map_or(Ok(()), |journal| block_on(journal.append(records, now)))
    }

    fn new_run_loop(&mut self) -> RunLoop {
        let environment = Seeded(RefCell::new(StdRng::seed_from_u64(self.chance.r#gen())));
        let parallelism = self.chance.r#gen::<bool>().then(|| self.chance.gen_range(1..4));
        let scheduler = Scheduler::new(parallelism, "default".into());
        let now = self.now.clone();
        RunLoop::new(Box::new(environment), scheduler, Box::new(move || Duration::from_millis(now.get())))
    }

    fn feed(&mut self, job: JobId, input: Input) {
        self.drive(job, |run_loop, outputs| run_loop.handle(input, outputs));
    }

    fn drive(&mut self, job: JobId, turn: impl FnOnce(&mut RunLoop, &mut dyn FnMut(Output))) {
        let mut outputs = Vec::new();
        if let Some(coordinator) = self.coordinators.get_mut(&job) {
            turn(&mut coordinator.run_loop, &mut |output| outputs.push(output));
        }
        outputs.into_iter().for_each(|output| self.send(job, output));
    }

    /// Puts an output of the run loop on its way.
    fn send(&mut self, job: JobId, output: Output) {
        match output {
            Output::Order(id, Order::Tasks(tasks)) => {
                for task in tasks {
                    self.workers[id.0 as usize].tracker.begin(&task);
                    self.soon(Event::Arrives(id, task));
                }
            }
            Output::Order(id, Order::Forget(tasks)) => self.soon(Event::Forget(id, tasks)),
            Output::Order(id, Order::Release) => self.soon(Event::Release(id)),
            Output::Append(records) => self.soon(Event::Written(job, records)),
            Output::JobEnded(ended) => {
                self.coordinators.entry(job).and_modify(|coordinator| coordinator.unwritten = Some(ended.unwritten));
            }
            Output::Order(_, Order::Stop) | Output::ReadRemoteState(_) | Output::Events(_) | Output::Loads(_) => {}
        }
    }

    fn start_worker(&mut self, run: RunId, job: JobId) {
        let id = WorkerId(self.workers.len() as u32);
        self.workers.push(Worker::new(run, job));
        self.run(run).workers.push(id);
        let worker = WorkerInfo {
            id,
            name: name(id).into(),
            incarnation: session_id(&name(id), &run_name(run)).into(),
            serves: Serves::Pool("default".into()),
            slots: self.chance.gen_range(1..5),
        };
        self.feed(job, Input::WorkerJoined(worker));
    }
}
