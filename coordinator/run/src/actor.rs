//! The actor of a run. Each message is one event for the scheduler and the engine, followed by all that it leads to.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, System, WrapFuture};
use hectare_engine::{Effect, Engine, Port};
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{Finding, Order, Outcome, Record, Report, Stage, TaskId};
use hectare_scheduler::{Load, Scheduler, WorkerId, WorkerInfo, WorkerLoad};
use tokio::sync::oneshot;

use crate::journal::{Append, JournalTarget, JournalWriter};
use crate::progress::Progress;
use crate::surroundings::{World, read_remote_state, remote_state_task};
use crate::{RemoteStates, RunSetup};

/// Evaluation recurses as deep as expressions, templates and modules may nest.
const STACK_BYTES: usize = 256 << 20;
/// The longest that a record waits for others to join it.
const TICK: Duration = Duration::from_millis(200);

pub struct RunActor {
    port: Rc<Port>,
    scheduler: Scheduler,
    workers: BTreeMap<WorkerId, Box<dyn Fn(Order) + Send>>,
    remote_states: Arc<dyn RemoteStates>,
    progress: Progress,
    loads: Box<dyn FnMut(Vec<Load>) + Send>,
    job: Option<Job>,
    /// Outcomes wait here until the mailbox is empty, so that the busier the run is, the more each turn takes in.
    arrived: Vec<(WorkerId, Vec<Outcome>)>,
    /// The receipts that workers can drop. They are told at the next tick.
    settled: BTreeMap<WorkerId, Vec<TaskId>>,
    is_ticking: bool,
}

struct Job {
    /// None once it has its result.
    engine: Option<Engine<()>>,
    journal: Option<Addr<JournalWriter>>,
    is_appending: bool,
    /// The workers that have yet to end its providers; none until they have been told to.
    releasing: Option<BTreeSet<WorkerId>>,
    diagnostics: Diagnostics,
    end: oneshot::Sender<Diagnostics>,
}

type Start = Box<dyn FnOnce(&Rc<Port>) -> Engine<()> + Send>;

pub enum Command {
    Start {
        start: Start,
        journal: Option<JournalTarget>,
        end: oneshot::Sender<Diagnostics>,
    },
    /// The next job is this stage, of so many objects.
    Announce(Stage, u64),
    Joined(WorkerInfo, Box<dyn Fn(Order) + Send>),
    Draining(WorkerId),
    Unreachable(WorkerId),
    Weighed(WorkerId, WorkerLoad),
    Lost(WorkerId),
    Report(WorkerId, Report),
    Interrupt,
}

impl Message for Command {
    type Result = ();
}

pub fn spawn(setup: RunSetup) -> Addr<RunActor> {
    let (address, mailbox) = actix::dev::channel::channel(0);
    let run = move || {
        let system = System::new();
        system.block_on(async { Context::with_receiver(mailbox).run(RunActor::new(setup)) });
        system.run()
    };
    // If there is no thread, the mailbox is dropped, and each job says that the engine broke down.
    let _ = std::thread::Builder::new().name("run".into()).stack_size(STACK_BYTES).spawn(run);
    Addr::new(address)
}

impl Actor for RunActor {
    type Context = Context<Self>;

    fn stopped(&mut self, _: &mut Context<Self>) {
        System::current().stop();
    }
}

impl Handler<Command> for RunActor {
    type Result = ();

    fn handle(&mut self, command: Command, context: &mut Context<Self>) {
        if let Command::Report(worker, Report::Outcomes(outcomes)) = command {
            if self.arrived.is_empty() {
                context.spawn(actix::fut::ready(()).map(|(), run: &mut RunActor, context| run.turn(context)));
            }
            return self.arrived.push((worker, outcomes));
        }
        // What a worker said before it was lost or released counts first.
        self.absorb(context);
        match command {
            // Dropping a second job answers it with an error.
            Command::Start { .. } if self.job.is_some() => {}
            Command::Start { start, journal, end } => {
                let (engine, journal) =
                    (Some(start(&self.port)), journal.map(|target| JournalWriter::new(target).start()));
                self.job = Some(Job {
                    engine,
                    journal,
                    is_appending: false,
                    releasing: None,
                    diagnostics: Diagnostics::default(),
                    end,
                });
                self.tick(context);
            }
            Command::Announce(stage, total) => self.progress.begin(stage, total),
            Command::Joined(worker, orders) => {
                self.workers.insert(worker.id, orders);
                self.scheduler.worker_joined(worker);
            }
            Command::Draining(id) => self.scheduler.worker_draining(id),
            Command::Weighed(id, load) => self.scheduler.worker_weighed(id, load),
            Command::Unreachable(id) => {
                self.scheduler.worker_unreachable(id);
                if !self.scheduler.awaits(id) {
                    self.released(id, Vec::new());
                }
            }
            Command::Lost(id) => {
                self.workers.remove(&id);
                self.scheduler.worker_lost(id);
                self.released(id, Vec::new());
            }
            Command::Report(_, Report::Outcomes(_)) => {}
            Command::Report(_, Report::Progress(task, line)) => self.progress.output(task, line),
            Command::Report(id, Report::Released(findings)) => self.released(id, findings),
            Command::Interrupt if self.port.is_stopped() => {
                self.workers.values().for_each(|orders| orders(Order::Stop))
            }
            Command::Interrupt => self.stop_work(),
        }
        self.turn(context);
    }
}

impl RunActor {
    fn new(setup: RunSetup) -> RunActor {
        RunActor {
            port: Port::new(Box::new(World(setup.files))),
            scheduler: Scheduler::new(setup.parallelism, setup.pool),
            workers: BTreeMap::new(),
            remote_states: setup.remote_states,
            progress: Progress::new(setup.events),
            loads: setup.loads,
            job: None,
            arrived: Vec::new(),
            settled: BTreeMap::new(),
            is_ticking: false,
        }
    }

    fn absorb(&mut self, context: &mut Context<Self>) {
        let mut answered = Vec::new();
        for (worker, outcomes) in std::mem::take(&mut self.arrived) {
            for outcome in outcomes {
                if let Some(task) = self.scheduler.finished(worker, &outcome) {
                    let cause = self.progress.finished(&task, &outcome, self.scheduler.worker_name(worker));
                    answered.push((outcome, cause));
                }
            }
        }
        if answered.is_empty() {
            return;
        }
        // The freed slots are filled first, so that providers work while the engine does.
        self.dispatch();
        // One at a time, which tells what each new task was waiting for: the critical path is made of that.
        for (outcome, cause) in answered {
            self.port.absorb(outcome);
            self.advance_engine();
            self.take_effects(cause, context);
        }
    }

    fn turn(&mut self, context: &mut Context<Self>) {
        self.absorb(context);
        loop {
            if self.job.as_ref().is_some_and(|job| job.engine.is_some()) {
                self.port.set_window(self.scheduler.window());
            }
            self.advance_engine();
            self.take_effects(None, context);
            if !self.dispatch() {
                break;
            }
        }
        if let Some(records) = self.scheduler.records_due() {
            self.append(records, context);
        }
        self.progress.flush();
        self.end_job_if_over();
    }

    fn advance_engine(&mut self) {
        let Some(job) = self.job.as_mut() else { return };
        let Some(engine) = job.engine.as_mut() else { return };
        match catch_unwind(AssertUnwindSafe(|| engine.advance())) {
            Ok(Some(())) => job.engine = None,
            Ok(None) if self.port.is_waiting() => {}
            // It panicked, or waits for nothing that can come. Nothing more is sent, and the journal keeps the rest.
            _ => {
                job.engine = None;
                self.stop_work();
            }
        }
    }

    fn take_effects(&mut self, cause: Option<TaskId>, context: &mut Context<Self>) {
        for effect in self.port.take_effects() {
            match effect {
                Effect::Run(ready) => {
                    self.progress.ready(ready.task.id, cause);
                    self.scheduler.submit(ready.task, ready.urgency, ready.intent);
                }
                Effect::Record(record) => self.scheduler.record(record),
                Effect::ReadRemoteState(request)
                    if self.remote_states.is_for_workers(&request.backend, &request.config, &request.workspace) =>
                {
                    self.scheduler.submit(remote_state_task(request), u32::MAX, None)
                }
                Effect::ReadRemoteState(request) => {
                    let read = read_remote_state(self.remote_states.clone(), request).into_actor(self);
                    context.spawn(read.map(|outcome, run, context| {
                        run.port.absorb(outcome);
                        run.turn(context);
                    }));
                }
            }
        }
    }

    /// Whether the engine has outcomes to look at as a result.
    fn dispatch(&mut self) -> bool {
        let dispatch = self.scheduler.dispatch();
        for (worker, tasks) in dispatch.tasks {
            tasks.iter().for_each(|task| self.progress.started(task, self.scheduler.worker_name(worker)));
            if let Some(orders) = self.workers.get(&worker) {
                orders(Order::Tasks(tasks));
            }
        }
        for (worker, tasks) in dispatch.settled {
            self.settled.entry(worker).or_default().extend(tasks);
        }
        let has_outcomes = !dispatch.outcomes.is_empty();
        for outcome in dispatch.outcomes {
            self.progress.unanswered(outcome.id);
            self.port.absorb(outcome);
        }
        has_outcomes
    }

    fn append(&mut self, records: Vec<Record>, context: &mut Context<Self>) {
        let Some((journal, is_appending)) =
            self.job.as_mut().and_then(|job| Some((job.journal.clone()?, &mut job.is_appending)))
        else {
            return;
        };
        *is_appending = true;
        context.spawn(journal.send(Append(records)).into_actor(self).map(|result, run, context| {
            let Some(job) = run.job.as_mut() else { return };
            job.is_appending = false;
            match result
                .map_err(|error| error.to_string())
                .and_then(|appended| appended.map_err(|error| error.to_string()))
            {
                Ok(()) => run.scheduler.appended(),
                Err(cause) => {
                    job.journal = None;
                    let detail =
                        format!("Nothing more was started, since its result could not have been kept: {cause}");
                    job.diagnostics.push(Diagnostic::error("Cannot write the journal", detail));
                    run.stop_work();
                }
            }
            run.turn(context);
        }));
    }

    /// Ticks only while there is a job, since a timer would keep the actor alive.
    fn tick(&mut self, context: &mut Context<Self>) {
        if std::mem::replace(&mut self.is_ticking, true) {
            return;
        }
        context.run_later(TICK, |run, context| {
            run.is_ticking = false;
            run.send_settled();
            if run.job.as_ref().is_some_and(|job| job.engine.is_some()) {
                run.progress.waiting_for(run.scheduler.wanting());
                run.progress.tick();
                run.progress.flush();
                (run.loads)(run.scheduler.loads());
                if let Some(records) = run.scheduler.records_waiting() {
                    run.append(records, context);
                }
                run.tick(context);
            }
        });
    }

    fn send_settled(&mut self) {
        for (worker, tasks) in std::mem::take(&mut self.settled) {
            if let Some(orders) = self.workers.get(&worker) {
                orders(Order::Forget(tasks));
            }
        }
    }

    fn stop_work(&mut self) {
        self.port.stop();
        self.scheduler.stop();
    }

    fn released(&mut self, worker: WorkerId, findings: Vec<Finding>) {
        let Some(job) = self.job.as_mut() else { return };
        if let Some(waiting) = &mut job.releasing {
            waiting.remove(&worker);
        }
        let diagnose = |found: Finding| Diagnostic {
            severity: found.severity,
            ..Diagnostic::error(found.summary, found.detail).at(found.place)
        };
        job.diagnostics.extend(findings.into_iter().map(diagnose));
    }

    fn end_job_if_over(&mut self) {
        let Some(job) =
            self.job.as_mut().filter(|job| job.engine.is_none() && !job.is_appending && self.scheduler.is_idle())
        else {
            return;
        };
        let waiting = job.releasing.get_or_insert_with(|| {
            let used = self.scheduler.release().into_iter();
            let told = used.filter(|id| self.workers.get(id).map(|orders| orders(Order::Release)).is_some());
            told.filter(|id| self.scheduler.awaits(*id)).collect()
        });
        if waiting.is_empty()
            && let Some(job) = self.job.take()
        {
            self.send_settled();
            self.progress.end();
            (self.loads)(Vec::new());
            let _ = job.end.send(job.diagnostics);
        }
    }
}
