//! The actor that takes one run's orders on one worker, and reports what came of them.

use std::cell::{OnceCell, RefCell};
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, WrapFuture};
use hectare_model::{Order, Outcome, ProviderRelease, Report, Task, TaskId};
use hectare_plugin::Attachments;
use tokio_util::sync::CancellationToken;

use crate::providers::{MemoryBudget, ProcessSettings, Providers};
use crate::{OutputBacklog, Relocation, task};

/// Finds a release's executable. It may block, since it may have to install it.
pub type Binaries = Arc<dyn Fn(&ProviderRelease) -> Result<PathBuf, String> + Send + Sync>;

pub struct SessionSetup {
    /// The working directory of providers and provisioners.
    pub directory: PathBuf,
    /// Their whole environment.
    pub environment: Vec<(OsString, OsString)>,
    pub relocation: Relocation,
    pub binaries: Binaries,
    /// These providers run already, and need no binary.
    pub attached: Attachments,
    pub schema_cache: Option<PathBuf>,
    pub reports: Box<dyn Fn(Report) + Send>,
}

/// One run's work on one worker. Its providers end with its thread, at the latest.
#[derive(Clone)]
pub struct Session(Addr<SessionActor>);

impl Session {
    /// Starts it on the current arbiter.
    pub fn start(setup: SessionSetup) -> Session {
        Session::start_within(setup, Arc::new(MemoryBudget::default()))
    }

    /// The same, sharing a budget with other sessions.
    pub fn start_within(setup: SessionSetup, memory: Arc<MemoryBudget>) -> Session {
        let SessionSetup { directory, environment, relocation, binaries, attached, schema_cache, reports } = setup;
        let process_settings = Rc::new(ProcessSettings {
            directory,
            environment,
            added_environment: RefCell::default(),
            relocation: Rc::new(relocation),
            binaries,
            attached,
            schema_cache,
            memory,
        });
        let outbox = Rc::new(Outbox { outcomes: RefCell::default(), reports, backlog: OnceCell::new() });
        Session(SessionActor { job: Job::new(Providers::new(process_settings), outbox) }.start())
    }

    /// For the processes that start from now on, in place of what was added before.
    pub fn add_to_environment(&self, variables: Vec<(OsString, OsString)>) {
        self.0.do_send(AddedEnvironment(variables));
    }

    /// From now on, provisioners wait while this backlog is full. Call it once, before the first order.
    pub fn pace_output(&self, backlog: OutputBacklog) {
        self.0.do_send(backlog);
    }

    pub fn order(&self, order: Order) {
        self.0.do_send(Ordered(order));
    }
}

struct SessionActor {
    job: Rc<Job>,
}

/// One job of the run, such as its plan or its apply: what the tasks from one `Release` to the next have in common.
pub(crate) struct Job {
    pub providers: Providers,
    pub stop: CancellationToken,
    outbox: Rc<Outbox>,
}

struct Outbox {
    outcomes: RefCell<Vec<Outcome>>,
    reports: Box<dyn Fn(Report) + Send>,
    backlog: OnceCell<OutputBacklog>,
}

struct Ordered(Order);

impl Message for Ordered {
    type Result = ();
}

impl Message for OutputBacklog {
    type Result = ();
}

impl Actor for SessionActor {
    type Context = Context<Self>;
}

impl Handler<Ordered> for SessionActor {
    type Result = ();

    fn handle(&mut self, Ordered(order): Ordered, context: &mut Context<Self>) {
        match order {
            Order::Tasks(tasks) => tasks.into_iter().for_each(|task| self.begin(task)),
            // Receipts are kept by whatever links this worker to its coordinator.
            Order::Forget(_) => {}
            Order::Stop => {
                self.job.stop.cancel();
                self.job.providers.stop();
            }
            Order::Release => {
                let next = Job::new(self.job.providers.successor(), self.job.outbox.clone());
                let ended = std::mem::replace(&mut self.job, next);
                // The next job waits, so that a configuration never has two processes.
                context.wait(ended.release().into_actor(self));
            }
        }
    }
}

impl Handler<OutputBacklog> for SessionActor {
    type Result = ();

    fn handle(&mut self, backlog: OutputBacklog, _: &mut Context<Self>) {
        self.job.outbox.backlog.get_or_init(|| backlog);
    }
}

impl SessionActor {
    fn begin(&self, task: Task) {
        let job = self.job.clone();
        actix::spawn(async move { job.outbox.post(task::run(task, &job).await) });
    }
}

impl Job {
    fn new(providers: Providers, outbox: Rc<Outbox>) -> Rc<Job> {
        Rc::new(Job { providers, stop: CancellationToken::new(), outbox })
    }

    pub fn progress(&self, task: TaskId, line: String) {
        self.outbox.backlog.get().into_iter().for_each(|backlog| backlog.add(&line));
        (self.outbox.reports)(Report::Progress(task, line));
    }

    pub async fn until_output_has_room(&self) {
        if let Some(backlog) = self.outbox.backlog.get() {
            backlog.until_it_has_room().await;
        }
    }

    async fn release(self: Rc<Self>) {
        let findings = self.providers.end().await;
        self.outbox.flush();
        (self.outbox.reports)(Report::Released(findings));
    }
}

impl Outbox {
    /// The flush queues behind every task that is ready to run, so their outcomes share one report.
    fn post(self: &Rc<Self>, outcome: Outcome) {
        let mut outcomes = self.outcomes.borrow_mut();
        if outcomes.is_empty() {
            let outbox = self.clone();
            actix::spawn(async move { outbox.flush() });
        }
        outcomes.push(outcome);
    }

    fn flush(&self) {
        let outcomes = self.outcomes.take();
        if !outcomes.is_empty() {
            (self.reports)(Report::Outcomes(outcomes));
        }
    }
}

struct AddedEnvironment(Vec<(OsString, OsString)>);

impl Message for AddedEnvironment {
    type Result = ();
}

impl Handler<AddedEnvironment> for SessionActor {
    type Result = ();

    fn handle(&mut self, AddedEnvironment(variables): AddedEnvironment, _: &mut Context<Self>) {
        self.job.providers.settings.added_environment.replace(variables);
    }
}
