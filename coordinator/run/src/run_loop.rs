//! The loop of one run, as a state machine: an [`Input`] goes in, and every [`Output`] that follows from it comes out.
//!
//! It joins the engine, which says what is ready, to the scheduler, which says where and when. It does no I/O, starts
//! no timer and reads only the clock that it is given, so the same inputs always give the same run. The run's actor
//! carries it in the product, and the simulator carries it in tests.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hectare_engine::{Effect, Engine, Environment, Port, RemoteStateRequest};
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{Event, Finding, Footprint, Order, Outcome, Record, Reply, Stage, TaskId};
use hectare_scheduler::{GatePass, Homes, Load, Pace, Scheduler, WorkerId, WorkerInfo, WorkerLoad};
use hectare_store::StoreError;

use crate::environment::remote_state_task;
use crate::progress::{Clock, EventLog};

/// The time between two ticks, and so the longest that a record waits for others to join it.
pub const TICK: Duration = Duration::from_millis(200);

pub enum Input {
    /// The next job is this stage, and has so many objects.
    Announce(Stage, u64),
    /// Other runs may use the same provider configurations from now on.
    ShareProviders(GatePass),
    /// The run is a watch, which reads no faster than this from now on.
    Pace(Pace),
    /// Another process has done the earlier jobs. Its tasks had lower ids than this one.
    TakeUp(TaskId, Homes),
    /// The next job applies the plan that has this footprint.
    Footprint(Arc<Footprint>),
    WorkerJoined(WorkerInfo),
    WorkerDraining(WorkerId),
    WorkerUnreachable(WorkerId),
    WorkerWeighed(WorkerId, WorkerLoad),
    WorkerLost(WorkerId),
    Outcomes(Vec<(WorkerId, Vec<Outcome>)>),
    /// A provisioner or an action has printed a line.
    TaskOutput(TaskId, String),
    /// The worker has ended the job's providers.
    Released(WorkerId, Vec<Finding>),
    /// Answers [`Output::Append`].
    Appended(Result<(), StoreError>),
    /// Answers [`Output::ReadRemoteState`].
    RemoteStateRead(Outcome),
    /// Answers [`Output::ReadRemoteState`] for a state that only a worker has the credentials for.
    ReadOnWorker(RemoteStateRequest),
    /// The first starts nothing new. The second also asks providers to stop.
    Interrupt,
    /// Comes a few times a second while [`RunLoop::wants_ticks`].
    Tick,
}

pub enum Output {
    Order(WorkerId, Order),
    /// The next append comes only after this one is answered.
    Append(Vec<Record>),
    ReadRemoteState(RemoteStateRequest),
    Events(Vec<Event>),
    Loads(Vec<Load>),
    /// The engine has ended, no task is running, and the workers have ended the job's providers.
    JobEnded(JobEnd),
}

#[derive(Default)]
pub struct JobEnd {
    pub diagnostics: Diagnostics,
    /// The job's last records, which had no outside effect and so were waiting for more to join them.
    pub unwritten: Vec<Record>,
}

/// Outputs are passed on as they arise, so that providers work while the engine does.
type Outputs<'a> = &'a mut dyn FnMut(Output);

pub struct RunLoop {
    port: Rc<Port>,
    scheduler: Scheduler,
    workers: BTreeSet<WorkerId>,
    events: EventLog,
    job: Option<Job>,
    /// The receipts that workers can drop. They are told at the next tick.
    settled: BTreeMap<WorkerId, Vec<TaskId>>,
}

/// One piece of the engine's work, such as a plan or an apply.
struct Job {
    /// The engine is dropped once it has its result.
    engine: Option<Engine<()>>,
    journal: JournalStatus,
    /// The workers that have yet to end the job's providers; none until they have been told to.
    releasing: Option<BTreeSet<WorkerId>>,
    end: JobEnd,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JournalStatus {
    /// The job has no journal, or the journal has failed.
    Closed,
    Open,
    Appending,
}

impl RunLoop {
    pub fn new(environment: Box<dyn Environment>, scheduler: Scheduler, clock: Clock) -> RunLoop {
        RunLoop {
            port: Port::new(environment),
            scheduler,
            workers: BTreeSet::new(),
            events: EventLog::new(clock),
            job: None,
            settled: BTreeMap::new(),
        }
    }

    pub fn has_job(&self) -> bool {
        self.job.is_some()
    }

    pub fn homes(&self) -> Homes {
        self.scheduler.homes()
    }

    pub fn is_stopping(&self) -> bool {
        self.port.is_stopped()
    }

    pub fn wants_ticks(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.engine.is_some())
    }

    /// Starts a job. The one before it must have ended.
    pub fn start(&mut self, engine: impl FnOnce(&Rc<Port>) -> Engine<()>, journal: JournalStatus, out: Outputs) {
        let engine = Some(engine(&self.port));
        self.job = Some(Job { engine, journal, releasing: None, end: JobEnd::default() });
        self.turn(out);
    }

    pub fn handle(&mut self, input: Input, out: Outputs) {
        match input {
            Input::Announce(stage, total) => self.events.begin(stage, total),
            Input::ShareProviders(gate) => self.scheduler.share_providers(gate),
            Input::Pace(pace) => self.scheduler.set_pace(pace),
            Input::TakeUp(first_task, homes) => {
                self.port.number_tasks_from(first_task);
                self.scheduler.keep_homes(homes);
            }
            Input::Footprint(footprint) => self.scheduler.note_footprint(&footprint),
            Input::WorkerJoined(worker) => {
                self.workers.insert(worker.id);
                self.scheduler.worker_joined(worker);
            }
            Input::WorkerDraining(id) => self.scheduler.worker_draining(id),
            Input::WorkerWeighed(id, load) => self.scheduler.worker_weighed(id, load),
            Input::WorkerUnreachable(id) => {
                self.scheduler.worker_unreachable(id);
                if !self.scheduler.awaits(id) {
                    self.released(id, Vec::new());
                }
            }
            Input::WorkerLost(id) => {
                self.workers.remove(&id);
                self.scheduler.worker_lost(id);
                self.released(id, Vec::new());
            }
            Input::Outcomes(outcomes) => self.absorb(outcomes, out),
            Input::TaskOutput(task, line) => self.events.output(task, line),
            Input::Released(id, findings) => self.released(id, findings),
            Input::Appended(result) => self.appended(result),
            Input::RemoteStateRead(outcome) => self.port.absorb(outcome),
            Input::ReadOnWorker(request) => self.scheduler.submit(remote_state_task(request), u32::MAX, None),
            Input::Interrupt if self.port.is_stopped() => {
                self.workers.iter().for_each(|worker| out(Output::Order(*worker, Order::Stop)));
            }
            Input::Interrupt => self.stop_work(),
            Input::Tick if self.scheduler.needs_polling() => self.tick(out),
            Input::Tick => return self.tick(out),
        }
        self.turn(out);
    }

    /// Does all that can be done without another input.
    fn turn(&mut self, out: Outputs) {
        loop {
            if self.wants_ticks() {
                self.port.set_window(self.scheduler.window());
            }
            self.advance_engine(None, out);
            if !self.dispatch(out) {
                break;
            }
        }
        if let Some(records) = self.scheduler.records_due() {
            self.append(records, out);
        }
        self.flush_events(out);
        self.end_job_if_over(out);
    }

    fn absorb(&mut self, arrived: Vec<(WorkerId, Vec<Outcome>)>, out: Outputs) {
        let mut answered = Vec::new();
        for (worker, outcomes) in arrived {
            for mut outcome in outcomes {
                if matches!(outcome.reply, Reply::NotStarted) && !self.port.is_stopped() {
                    let detail = format!("The worker {:?} was told to stop.", self.scheduler.worker_name(worker));
                    outcome.findings.push(Finding::error("The work was not started", detail));
                }
                if let Some(task) = self.scheduler.finished(worker, &outcome) {
                    let cause = self.events.finished(&task, &outcome, self.scheduler.worker_name(worker));
                    answered.push((outcome, cause));
                }
            }
        }
        // The freed slots are filled first, so that providers work while the engine does.
        self.dispatch(out);
        // Outcomes go in one at a time, which tells what each new task was waiting for. That gives the critical path.
        for (outcome, cause) in answered {
            self.port.absorb(outcome);
            self.advance_engine(cause, out);
        }
    }

    /// `cause` is the step that the tasks which become ready were waiting for.
    fn advance_engine(&mut self, cause: Option<TaskId>, out: Outputs) {
        if let Some(job) = &mut self.job
            && let Some(engine) = &mut job.engine
        {
            match catch_unwind(AssertUnwindSafe(|| engine.advance())) {
                Ok(Some(())) => job.engine = None,
                Ok(None) if self.port.is_waiting() => {}
                // The engine panicked, or waits for nothing that can come. The journal keeps what was done.
                _ => {
                    job.engine = None;
                    self.stop_work();
                }
            }
        }
        for effect in self.port.take_effects() {
            match effect {
                Effect::Run(ready) => {
                    self.events.ready(ready.task.id, cause);
                    self.scheduler.submit(ready.task, ready.urgency, ready.intent);
                }
                Effect::Record(record) => self.scheduler.record(record),
                Effect::ReadRemoteState(request) => out(Output::ReadRemoteState(request)),
            }
        }
    }

    /// Sends the tasks that have a slot. Says whether the engine has outcomes to look at as a result.
    fn dispatch(&mut self, out: Outputs) -> bool {
        let dispatch = self.scheduler.dispatch();
        for (worker, tasks) in dispatch.tasks {
            tasks.iter().for_each(|task| self.events.started(task, self.scheduler.worker_name(worker)));
            self.order(worker, Order::Tasks(tasks), out);
        }
        for (worker, tasks) in dispatch.settled {
            self.settled.entry(worker).or_default().extend(tasks);
        }
        let has_outcomes = !dispatch.outcomes.is_empty();
        for outcome in dispatch.outcomes {
            self.events.unanswered(outcome.id);
            self.port.absorb(outcome);
        }
        has_outcomes
    }

    fn append(&mut self, records: Vec<Record>, out: Outputs) {
        if let Some(job) = self.job.as_mut().filter(|job| job.journal != JournalStatus::Closed) {
            job.journal = JournalStatus::Appending;
            out(Output::Append(records));
        }
    }

    fn appended(&mut self, result: Result<(), StoreError>) {
        let Some(job) = &mut self.job else { return };
        match result {
            Ok(()) => {
                job.journal = JournalStatus::Open;
                self.scheduler.appended();
            }
            Err(cause) => {
                job.journal = JournalStatus::Closed;
                let detail = format!("Nothing more was started, since its result could not have been kept: {cause}");
                job.end.diagnostics.push(Diagnostic::error("Cannot write the journal", detail));
                self.stop_work();
            }
        }
    }

    fn tick(&mut self, out: Outputs) {
        self.send_settled(out);
        if !self.wants_ticks() {
            return;
        }
        self.scheduler.pass_time(TICK);
        self.events.waiting_for(self.scheduler.wanting());
        self.events.tick();
        self.flush_events(out);
        out(Output::Loads(self.scheduler.loads()));
        if let Some(records) = self.scheduler.records_waiting() {
            self.append(records, out);
        }
    }

    fn send_settled(&mut self, out: Outputs) {
        for (worker, tasks) in std::mem::take(&mut self.settled) {
            self.order(worker, Order::Forget(tasks), out);
        }
    }

    fn order(&self, worker: WorkerId, order: Order, out: Outputs) {
        if self.workers.contains(&worker) {
            out(Output::Order(worker, order));
        }
    }

    fn flush_events(&mut self, out: Outputs) {
        let events = self.events.take();
        if !events.is_empty() {
            out(Output::Events(events));
        }
    }

    fn stop_work(&mut self) {
        self.port.stop();
        self.scheduler.stop();
    }

    fn released(&mut self, worker: WorkerId, findings: Vec<Finding>) {
        let Some(job) = &mut self.job else { return };
        if let Some(waiting) = &mut job.releasing {
            waiting.remove(&worker);
        }
        let diagnose = |found: Finding| Diagnostic {
            severity: found.severity,
            ..Diagnostic::error(found.summary, found.detail).at(found.place)
        };
        job.end.diagnostics.extend(findings.into_iter().map(diagnose));
    }

    fn end_job_if_over(&mut self, out: Outputs) {
        let Some(job) = &mut self.job else { return };
        if job.engine.is_some() || job.journal == JournalStatus::Appending || !self.scheduler.is_idle() {
            return;
        }
        let waiting = job.releasing.get_or_insert_with(|| {
            job.end.unwritten = self.scheduler.records_waiting().unwrap_or_default();
            let mut used = self.scheduler.release();
            used.retain(|worker| self.workers.contains(worker));
            used.iter().for_each(|worker| out(Output::Order(*worker, Order::Release)));
            used.into_iter().filter(|worker| self.scheduler.awaits(*worker)).collect()
        });
        if waiting.is_empty()
            && let Some(job) = self.job.take()
        {
            self.send_settled(out);
            self.events.end();
            self.flush_events(out);
            out(Output::Loads(Vec::new()));
            out(Output::JobEnded(job.end));
        }
    }
}
