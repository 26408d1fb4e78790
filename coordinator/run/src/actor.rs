//! The actor that carries a [`RunLoop`]: it turns messages into inputs, does the I/O of the outputs, and keeps the time.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Instant, UNIX_EPOCH};

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, System};
use hectare_engine::{Engine, Port, RemoteStateRequest, Wanted};
use hectare_model::{Event, Order, Outcome};
use hectare_scheduler::{Homes, Load, Scheduler, WorkerId, WorkerInfo};
use tokio::sync::oneshot;

use crate::environment::{Files, RemoteStates, SystemEnvironment, read_remote_state};
use crate::journal::JournalSink;
use crate::progress::Clock;
use crate::run_loop::{Input, JobEnd, JournalStatus, Output, RunLoop, TICK};

/// Evaluation recurses as deep as expressions, templates and modules may nest.
const STACK_BYTES: usize = 256 << 20;

pub struct RunSetup {
    /// What file functions read.
    pub files: Arc<dyn Files>,
    pub remote_states: Arc<dyn RemoteStates>,
    /// This is called on the run's thread, so it must not block for long.
    pub events: Box<dyn FnMut(Vec<Event>) + Send>,
    /// This is called a few times a second during a job, and with no loads at its end.
    pub loads: Box<dyn FnMut(Vec<Load>) + Send>,
    pub parallelism: Option<usize>,
    /// The pool of the provider configurations that name none.
    pub pool: String,
}

pub struct RunActor {
    run_loop: RunLoop,
    peers: Peers,
    /// Outcomes wait here until the mailbox is empty, so that the busier the run is, the more each turn takes in.
    arrived: Vec<(WorkerId, Vec<Outcome>)>,
    is_ticking: bool,
}

/// Where the loop's outputs go.
struct Peers {
    workers: BTreeMap<WorkerId, Box<dyn Fn(Order) + Send>>,
    remote_states: Arc<dyn RemoteStates>,
    events: Box<dyn FnMut(Vec<Event>) + Send>,
    loads: Box<dyn FnMut(Vec<Load>) + Send>,
    journal: Option<Arc<dyn JournalSink>>,
    job_end: Option<oneshot::Sender<JobEnd>>,
    started: Instant,
}

type MakeEngine = Box<dyn FnOnce(&Rc<Port>) -> Engine<()> + Send>;

pub enum Command {
    Start { engine: MakeEngine, journal: Option<Arc<dyn JournalSink>>, end: oneshot::Sender<JobEnd> },
    Join(WorkerInfo, Box<dyn Fn(Order) + Send>),
    Outcomes(WorkerId, Vec<Outcome>),
    Homes(oneshot::Sender<Homes>),
    Input(Input),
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
        match command {
            Command::Start { engine, journal, end } => self.start_job(engine, journal, end, context),
            Command::Join(worker, orders) => {
                self.peers.workers.insert(worker.id, orders);
                self.feed(Input::WorkerJoined(worker), context);
            }
            Command::Outcomes(worker, outcomes) => {
                if self.arrived.is_empty() {
                    let later = actix::fut::ready(()).map(|(), run: &mut RunActor, context| run.feed_arrived(context));
                    context.spawn(later);
                }
                self.arrived.push((worker, outcomes));
            }
            Command::Homes(answer) => drop(answer.send(self.run_loop.homes())),
            Command::Input(Input::WorkerLost(worker)) => {
                self.feed(Input::WorkerLost(worker), context);
                self.peers.workers.remove(&worker);
            }
            Command::Input(input) => self.feed(input, context),
        }
    }
}

impl RunActor {
    fn new(setup: RunSetup) -> RunActor {
        let scheduler = Scheduler::new(setup.parallelism, setup.pool);
        RunActor {
            run_loop: RunLoop::new(Box::new(SystemEnvironment(setup.files)), scheduler, system_clock()),
            peers: Peers {
                workers: BTreeMap::new(),
                remote_states: setup.remote_states,
                events: setup.events,
                loads: setup.loads,
                journal: None,
                job_end: None,
                started: Instant::now(),
            },
            arrived: Vec::new(),
            is_ticking: false,
        }
    }

    fn start_job(
        &mut self,
        engine: MakeEngine,
        journal: Option<Arc<dyn JournalSink>>,
        end: oneshot::Sender<JobEnd>,
        context: &mut Context<Self>,
    ) {
        // Dropping a second job answers it with an error.
        if self.run_loop.has_job() {
            return;
        }
        let status = if journal.is_some() { JournalStatus::Open } else { JournalStatus::Closed };
        self.peers.journal = journal;
        self.peers.job_end = Some(end);
        self.run_loop.start(engine, status, &mut |output| self.peers.send(output, context));
        self.keep_ticking(context);
    }

    fn feed(&mut self, input: Input, context: &mut Context<Self>) {
        // What a worker said before it was lost or released counts first.
        self.feed_arrived(context);
        self.run_loop.handle(input, &mut |output| self.peers.send(output, context));
    }

    fn feed_arrived(&mut self, context: &mut Context<Self>) {
        if !self.arrived.is_empty() {
            let outcomes = Input::Outcomes(std::mem::take(&mut self.arrived));
            self.run_loop.handle(outcomes, &mut |output| self.peers.send(output, context));
        }
    }

    /// The timer runs only while there is a job, since it would keep the actor alive.
    fn keep_ticking(&mut self, context: &mut Context<Self>) {
        if self.is_ticking || !self.run_loop.wants_ticks() {
            return;
        }
        self.is_ticking = true;
        context.run_later(TICK, |run, context| {
            run.is_ticking = false;
            run.feed(Input::Tick, context);
            run.tick_journal(context);
            run.keep_ticking(context);
        });
    }

    fn tick_journal(&self, context: &mut Context<Self>) {
        let Some(journal) = self.peers.journal.clone() else { return };
        let now = self.peers.started.elapsed();
        let is_stopping = self.run_loop.is_stopping();
        context.spawn(actix::fut::wrap_future(async move { journal.tick(now, is_stopping).await }));
    }
}

impl Peers {
    fn send(&mut self, output: Output, context: &mut Context<RunActor>) {
        match output {
            Output::Order(worker, order) => {
                if let Some(orders) = self.workers.get(&worker) {
                    orders(order);
                }
            }
            Output::Append(records) => {
                let Some(journal) = self.journal.clone() else { return };
                let now = self.started.elapsed();
                feed_when_ready(async move { Input::Appended(journal.append(records, now).await) }, context);
            }
            Output::ReadRemoteState(request) => {
                let states = self.remote_states.clone();
                let read = async move {
                    let RemoteStateRequest { backend, config, workspace, wanted, .. } = &request;
                    match *wanted == Wanted::Outputs && states.is_for_workers(backend, config, workspace).await {
                        true => Input::ReadOnWorker(request),
                        false => Input::RemoteStateRead(read_remote_state(states, request).await),
                    }
                };
                feed_when_ready(read, context);
            }
            Output::Events(events) => (self.events)(events),
            Output::Loads(loads) => (self.loads)(loads),
            Output::JobEnded(job_end) => {
                self.journal = None;
                if let Some(end) = self.job_end.take() {
                    let _ = end.send(job_end);
                }
            }
        }
    }
}

fn feed_when_ready(input: impl Future<Output = Input> + 'static, context: &mut Context<RunActor>) {
    let input = actix::fut::wrap_future(input);
    context.spawn(input.map(|input, run: &mut RunActor, context| run.feed(input, context)));
}

/// The time since 1970, which does not jump when the system's clock is set.
fn system_clock() -> Clock {
    let start = Instant::now();
    let start_since_1970 = UNIX_EPOCH.elapsed().unwrap_or_default();
    Box::new(move || start_since_1970 + start.elapsed())
}
