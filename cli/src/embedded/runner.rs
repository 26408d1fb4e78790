//! A run in this process, wired to its one worker.
//!
//! The run and the worker each have a thread, and exchange the orders and reports that they would on a cluster. The
//! command's own thread only waits for results, and passes signals on.

use std::cell::RefCell;
use std::sync::{Arc, mpsc};
use std::thread;

use hectare_model::{Event, Order, Report, Schemas, State};
use hectare_run::{DiskFiles, FingerprintStore, Run, RunSetup, Serves, WorkerId, WorkerInfo};
use hectare_runtime::{MemoryBudget, OutputBacklog, Session, SessionSetup, default_schema_cache};
use hectare_testing::Mocks;
use tokio::sync::oneshot;

use super::fingerprint_store::LocalFingerprintStore;
use super::remote_states::OtherStates;
use crate::context::Context;
use crate::failure::{Result, failed};
use crate::flags;
use crate::install;
use crate::interrupt::{LAST_SIGNAL, Signals};
use crate::process::{Environment, STACK_BYTES};
use crate::project::{Encryption, Project};
use crate::ui::EventSink;

const WORKER: WorkerId = WorkerId(0);

/// Each provider configuration has its own limits; this one is for all of them together.
const SLOTS: usize = 1024;

/// The threads of the run and of the worker end when this is dropped.
pub struct Runner {
    /// The worker holds only weak handles on the run, since the run holds the worker.
    pub run: Arc<Run>,
    notices: RefCell<EventSink>,
    signals: Signals,
    _keeps_worker: oneshot::Sender<()>,
}

impl Runner {
    /// For work that reads no other state.
    pub fn start(context: Context) -> Result<Runner> {
        Runner::start_with(context, context.ui.events(), None, None, &Encryption::default())
    }

    pub fn for_project(context: Context, project: &Project) -> Result<Runner> {
        let fingerprints = Arc::new(LocalFingerprintStore::of(context.workdir));
        Runner::start_with(context, context.ui.events(), None, Some(fingerprints), project.encryption(context)?)
    }

    /// Starts a run for `test`, which shows no progress and offers each task to `mocks` first.
    pub fn start_quietly(context: Context, mocks: Arc<Mocks>) -> Result<Runner> {
        // A test needs the root's keys only if it reads an encrypted state, and that read then fails.
        let quotable = context.ui.quotable();
        let encryption = Encryption::of_folder(context).unwrap_or_default();
        context.ui.quote_from(quotable);
        Runner::start_with(context, Box::new(drop), Some(mocks), None, &encryption)
    }

    fn start_with(
        context: Context,
        events: EventSink,
        mocks: Option<Arc<Mocks>>,
        fingerprints: Option<Arc<dyn FingerprintStore>>,
        encryption: &Encryption,
    ) -> Result<Runner> {
        let backlog = OutputBacklog::default();
        let run = Run::start(RunSetup {
            files: Arc::new(DiskFiles { root: context.workdir.root.clone().into() }),
            remote_states: Arc::new(OtherStates::of(context, encryption)),
            events: backlog.drained_by(events),
            loads: Box::new(drop),
            parallelism: context.args.number(flags::PARALLELISM)?,
            pool: hectare_proto::cluster::DEFAULT_POOL.into(),
        });
        let run = Arc::new(match fingerprints {
            Some(store) => run.with_fingerprint_store(store),
            None => run,
        });
        let weak_run = Arc::downgrade(&run);
        let report = move |report| drop(weak_run.upgrade().inspect(|run| run.report(WORKER, report)));
        let report_for_mock = report.clone();
        let observer = mocks.clone();
        let (keeps_worker, dropped) = oneshot::channel();
        let setup = SessionSetup {
            directory: context.workdir.root.clone().into(),
            environment: context.environment.all().collect(),
            relocation: Default::default(),
            binaries: install::binaries(context),
            attached: install::attached(context)?,
            schema_cache: default_schema_cache(),
            reports: Box::new(move |mut news| {
                observer.iter().for_each(|mocks| mocks.amend(&mut news));
                report(news);
            }),
        };
        let memory =
            context.estate.map_or_else(|| memory_budget(context.environment), |it| Ok(it.shared.memory.clone()))?;
        let session = start_worker(setup, memory, dropped)?;
        session.pace_output(backlog);
        let worker = WorkerInfo {
            id: WORKER,
            name: "local".into(),
            incarnation: Default::default(),
            serves: Serves::Everything,
            slots: SLOTS,
        };
        let orders = move |mut order| {
            if let (Order::Tasks(tasks), Some(mocks)) = (&mut order, &mocks) {
                let mut answers = Vec::new();
                tasks.retain_mut(|task| mocks.answer(task).map(|answer| answers.push(answer)).is_none());
                report_for_mock(Report::Outcomes(answers));
            }
            session.order(order);
        };
        run.worker_joined(worker, Box::new(orders));
        Ok(Runner {
            run,
            notices: context.ui.events().into(),
            signals: context.ui.signals.clone(),
            _keeps_worker: keeps_worker,
        })
    }

    /// The schemas of all that the state holds.
    pub async fn schemas(context: Context<'_>, state: &State) -> Result<Schemas> {
        let providers = install::providers(context, None, state)?;
        let runner = Runner::start(context)?;
        let (schemas, diagnostics) = runner.wait(runner.run.schemas(None, state, providers)).await;
        context.ui.check(diagnostics).map(|()| schemas)
    }

    /// Waits for work of the run, and passes signals on to it.
    pub async fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        let pass_on = |signals| {
            let notice = match signals {
                1 => {
                    "\nInterrupted. Waiting for what is running, to save it. Interrupt again to ask providers to stop."
                }
                LAST_SIGNAL.. => std::process::exit(1),
                _ => "\nAsking providers to stop. Interrupt again to leave at once; the journal keeps what is done.",
            };
            self.notices.borrow_mut()(vec![Event::Notice(notice.into())]);
            self.run.interrupt();
        };
        self.signals.relay(work, pass_on).await
    }
}

pub fn memory_budget(environment: &Environment) -> Result<Arc<MemoryBudget>> {
    let memory = match environment.setting("HECTARE_MEMORY") {
        Some(size) => hectare_telemetry::parse_size(&size)
            .map(MemoryBudget::new)
            .map_err(|cause| failed("Invalid HECTARE_MEMORY", format!("In it, {cause}.")))?,
        None => MemoryBudget::default(),
    };
    Ok(Arc::new(memory))
}

/// Providers end with the thread that started them, so this one lives until the runner is `dropped`.
fn start_worker(setup: SessionSetup, memory: Arc<MemoryBudget>, dropped: oneshot::Receiver<()>) -> Result<Session> {
    let (started, session) = mpsc::channel();
    let trace = hectare_telemetry::trace::Context::current();
    let serve = async move {
        let _ = started.send(Session::start_within(setup, memory));
        let _ = dropped.await;
    };
    let builder = thread::Builder::new().name("worker".into()).stack_size(STACK_BYTES);
    let thread = builder.spawn(move || {
        let _inside = trace.attach();
        actix::System::new().block_on(serve)
    });
    let session = thread.map_err(|error| error.to_string()).and_then(|_| session.recv().map_err(|it| it.to_string()));
    session.map_err(|cause| failed("Cannot start the worker", cause))
}
