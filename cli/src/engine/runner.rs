//! A run in this process, wired to its one worker.

use std::sync::{Arc, mpsc};
use std::{env, thread};

use hectare_model::{Event, Schemas, State};
use hectare_run::{DiskFiles, Run, RunSetup, Serves, WorkerId, WorkerInfo};
use hectare_runtime::{MemoryBudget, Session, SessionSetup, default_schema_cache, parse_size};

use crate::backend::LocalStates;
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

impl Runner {
    pub fn start(context: Context) -> Outcome<Runner> {
        let run = Run::start(RunSetup {
            files: Arc::new(DiskFiles { root: context.workdir.root.clone().into() }),
            remote_states: Arc::new(LocalStates),
            events: context.ui.events(),
            parallelism: context.args.positive_number("parallelism")?,
            pool: None,
        });
        let listener = run.clone();
        let session = start_worker(SessionSetup {
            directory: context.workdir.root.clone().into(),
            environment: env::vars_os().collect(),
            binaries: install::binaries(context),
            schema_cache: default_schema_cache(),
            reports: Box::new(move |report| listener.report(WORKER, report)),
        })?;
        let worker = WorkerInfo {
            id: WORKER,
            name: "local".into(),
            incarnation: Default::default(),
            serves: Serves::Everything,
            slots: SLOTS,
        };
        run.worker_joined(worker, Box::new(move |order| session.order(order)));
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
    let serve = async move {
        let _ = started.send(Session::start_within(setup, Arc::new(memory)));
        std::future::pending::<()>().await;
    };
    let builder = thread::Builder::new().name("worker".into()).stack_size(STACK_BYTES);
    let thread = builder.spawn(move || actix::System::new().block_on(serve));
    let session = thread.map_err(|error| error.to_string()).and_then(|_| session.recv().map_err(|it| it.to_string()));
    session.map_err(|cause| failed("Cannot start the worker", cause))
}
