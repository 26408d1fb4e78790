//! A run in this process, wired to its one worker.

use super::fingerprint_store::LocalFingerprintStore;
use std::sync::{Arc, mpsc};
use std::{env, thread};

use hectare_model::{Event, Order, Report, Schemas, State, Task};
use hectare_run::{DiskFiles, Run, RunSetup, Serves, WorkerId, WorkerInfo};
use hectare_runtime::{MemoryBudget, Session, SessionSetup, default_schema_cache, parse_size};

use crate::backend::OtherStates;
use crate::commands::Context;
use crate::failure::{Outcome, failed};
use crate::ui::EventSink;
use crate::{STACK_BYTES, install, interrupt};

const WORKER: WorkerId = WorkerId(0);

/// Each provider configuration has its own limits; this one is for all of them together.
const SLOTS: usize = 1024;

pub struct Runner {
    pub run: Run,
    notices: std::cell::RefCell<EventSink>,
}

/// Answers some tasks in the worker's place.
pub trait MockProvider: Send + Sync {
    fn answer(&self, task: &Task) -> Option<hectare_model::Outcome>;
    fn overhear(&self, report: &Report);
}

impl Runner {
    pub fn start(context: Context) -> Outcome<Runner> {
        let runner = Runner::start_with(context, context.ui.events(), None)?;
        Ok(Runner {
            run: runner.run.with_fingerprint_store(Arc::new(LocalFingerprintStore::of(context.workdir))),
            ..runner
        })
    }

    /// For tests: it shows no progress, and offers each task to `mock_provider` first.
    pub fn start_quietly(context: Context, mock_provider: Arc<dyn MockProvider>) -> Outcome<Runner> {
        Runner::start_with(context, Box::new(drop), Some(mock_provider))
    }

    fn start_with(
        context: Context,
        events: EventSink,
        mock_provider: Option<Arc<dyn MockProvider>>,
    ) -> Outcome<Runner> {
        let run = Run::start(RunSetup {
            files: Arc::new(DiskFiles { root: context.workdir.root.clone().into() }),
            remote_states: Arc::new(OtherStates),
            events,
            loads: Box::new(drop),
            parallelism: context.args.positive_number("parallelism")?,
            pool: hectare_proto::cluster::DEFAULT_POOL.into(),
        });
        let (listener, stand_in, eavesdropper) = (run.clone(), run.clone(), mock_provider.clone());
        let session = start_worker(SessionSetup {
            directory: context.workdir.root.clone().into(),
            environment: env::vars_os().collect(),
            relocation: Default::default(),
            binaries: install::binaries(context),
            schema_cache: default_schema_cache(),
            reports: Box::new(move |report| {
                eavesdropper.iter().for_each(|mock_provider| mock_provider.overhear(&report));
                listener.report(WORKER, report);
            }),
        })?;
        let worker = WorkerInfo {
            id: WORKER,
            name: "local".into(),
            incarnation: Default::default(),
            serves: Serves::Everything,
            slots: SLOTS,
        };
        let orders = move |mut order| {
            if let (Order::Tasks(tasks), Some(mock_provider)) = (&mut order, &mock_provider) {
                let mut answers = Vec::new();
                tasks.retain(|task| mock_provider.answer(task).map(|answer| answers.push(answer)).is_none());
                stand_in.report(WORKER, Report::Outcomes(answers));
            }
            session.order(order);
        };
        run.worker_joined(worker, Box::new(orders));
        Ok(Runner { run, notices: context.ui.events().into() })
    }

    /// The schemas of all that the state holds.
    pub async fn schemas(context: Context<'_>, state: &State) -> Outcome<Schemas> {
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
                _ => "\nAsking providers to stop. Interrupt again to leave at once; the journal keeps what is done.",
            };
            self.notices.borrow_mut()(vec![Event::Notice(notice.into())]);
            self.run.interrupt();
        };
        interrupt::relay(work, pass_on).await
    }
}

/// Providers end with the thread that started them, so this one lives as long as the process.
fn start_worker(setup: SessionSetup) -> Outcome<Session> {
    let memory = match std::env::var("HECTARE_MEMORY").ok().filter(|size| !size.is_empty()) {
        Some(size) => parse_size(&size)
            .map(MemoryBudget::new)
            .map_err(|cause| failed("Invalid HECTARE_MEMORY", format!("In it, {cause}.")))?,
        None => MemoryBudget::default(),
    };
    let (started, session) = mpsc::channel();
    let trace = hectare_telemetry::trace::Context::current();
    let serve = async move {
        let _ = started.send(Session::start_within(setup, Arc::new(memory)));
        std::future::pending::<()>().await;
    };
    let builder = thread::Builder::new().name("worker".into()).stack_size(STACK_BYTES);
    let thread = builder.spawn(move || {
        let _inside = trace.attach();
        actix::System::new().block_on(serve)
    });
    let session = thread.map_err(|error| error.to_string()).and_then(|_| session.recv().map_err(|it| it.to_string()));
    session.map_err(|cause| failed("Cannot start the worker", cause))
}
