//! The loop of a session's thread: it takes the coordinator's orders, and starts their tasks once their files are there.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use hectare_link::Unpacker;
use hectare_model::{Call, Finding, Order, Outcome, Reply, Report, Task, TaskId, Work, codec};
use hectare_proto::cluster::frame::Body;
use hectare_proto::cluster::{Entry, Opening};
use hectare_tree::{ChunkClient, Refusal};
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::file_use::{may_read_files, may_skip_files, may_write_files};
use super::{Busy, Message};
use crate::copies::FileCopy;
use crate::receipts::Receipts;
use crate::remote_state::{self, Question};
use crate::run_environment::{RunEnvironment, WorkerResources};

pub(super) struct SessionLoop {
    pub run: String,
    pub receipts: Arc<Receipts>,
    pub resources: Arc<WorkerResources>,
    /// If the environment could not be set up, every task fails with the reason.
    pub environment: Result<RunEnvironment, String>,
    pub reports: UnboundedSender<Report>,
    pub messages: UnboundedSender<Message>,
    pub running: RefCell<FxHashMap<TaskId, Running>>,
    /// This is set while an ephemeral resource may be open here.
    pub holding: RefCell<Option<Busy>>,
    /// This is set while the coordinator waits for the answer to a recall.
    pub recalled: RefCell<Option<Busy>>,
    pub stopped: CancellationToken,
    pub closed: CancellationToken,
    pub settled: Notify,
}

pub(super) struct Running {
    pub may_read_files: bool,
    pub may_write_files: bool,
    /// The task runs a program of the user's, which may take a file that it cannot open for absent.
    pub may_skip_files: bool,
    /// A withheld path that something tried to open while it ran.
    pub withheld_read: Option<Refusal>,
    pub busy: Busy,
    _slot: Option<OwnedSemaphorePermit>,
}

enum Queued {
    Files(Vec<Entry>),
    Order(Order, Busy),
    Recall(Busy),
}

pub(super) struct Channels {
    pub bodies: UnboundedReceiver<(Body, Busy)>,
    pub messages: UnboundedSender<Message>,
    pub receipts: Arc<Receipts>,
    pub stop: CancellationToken,
    /// How long after `stop` the providers are killed.
    pub grace: Duration,
}

pub(super) async fn serve(
    opening: Opening,
    chunk_client: ChunkClient,
    resources: Arc<WorkerResources>,
    channels: Channels,
) -> Option<Arc<FileCopy>> {
    let Channels { bodies, messages, receipts, stop, grace } = channels;
    let (reports, reported) = unbounded_channel();
    let (queue, queued) = unbounded_channel();
    let run = chunk_client.scope.clone();
    let environment =
        RunEnvironment::new(opening, chunk_client, &resources, reports.clone()).map_err(|error| format!("{error:#}"));
    let session = SessionLoop {
        run,
        receipts,
        resources,
        environment,
        reports,
        messages,
        running: RefCell::default(),
        holding: RefCell::default(),
        recalled: RefCell::default(),
        stopped: CancellationToken::new(),
        closed: CancellationToken::new(),
        settled: Notify::new(),
    };
    let until_closed = async {
        tokio::select! {
            () = session.receive(bodies, queue) => {}
            () = session.dispatch(queued) => {}
        }
        stop.run_until_cancelled(session.until_idle()).await;
        let _ = tokio::time::timeout(grace, session.wind_up()).await;
    };
    tokio::select! {
        () = until_closed => {}
        () = session.report(reported) => {}
    }
    session.environment.as_ref().ok()?.used_copy()
}

impl SessionLoop {
    /// Never waits, so that a `Stop` gets past tasks that do.
    async fn receive(&self, mut bodies: UnboundedReceiver<(Body, Busy)>, queue: UnboundedSender<Queued>) {
        let mut unpacker = Unpacker::default();
        while let Some((body, busy)) = bodies.recv().await {
            let queued = match body {
                Body::Files(changes) => Queued::Files(changes.entries),
                Body::Order(packed) => match codec::decode(&packed).ok().and_then(|packed| unpacker.unpack(packed)) {
                    Some(order) => Queued::Order(order, busy),
                    None => return self.give_up(),
                },
                // It does not queue, since a renewal must not wait behind tasks.
                Body::Identity(identity) => {
                    self.environment.iter().for_each(|environment| environment.set_identity(&identity));
                    continue;
                }
                Body::Recall(_) => Queued::Recall(busy),
                _ => continue,
            };
            if let Queued::Order(Order::Stop, _) = queued {
                self.stopped.cancel();
                self.order(Order::Stop);
            }
            let _ = queue.send(queued);
        }
    }

    /// The run would wait for ever for tasks that cannot be read. It learns of a worker's end, though.
    fn give_up(&self) {
        tracing::error!(run = self.run, "cannot read an order; the coordinator must be another build of this version");
        std::process::exit(1)
    }

    async fn dispatch(&self, mut queued: UnboundedReceiver<Queued>) {
        while let Some(next) = queued.recv().await {
            match next {
                Queued::Files(changes) => self.environment.iter().for_each(|environment| environment.expect(&changes)),
                Queued::Order(Order::Tasks(tasks), busy) => self.start(tasks, busy).await,
                Queued::Order(Order::Forget(tasks), _) => self.receipts.forget(&tasks),
                Queued::Order(order, _) => self.order(order),
                Queued::Recall(busy) => {
                    self.until_idle().await;
                    self.recalled.replace(Some(busy));
                    self.order(Order::Release);
                }
            }
        }
    }

    async fn start(&self, tasks: Vec<Task>, busy: Busy) {
        let prepared = match &self.environment {
            Ok(environment) if tasks.iter().any(may_read_files) => {
                environment.fetch().await.map_err(|error| format!("{error:#}"))
            }
            other => other.as_ref().map(drop).map_err(String::clone),
        };
        if let Err(cause) = prepared {
            let findings = vec![Finding::error("The worker cannot set up the run's files", cause)];
            let failed =
                tasks.iter().map(|task| Outcome { id: task.id, reply: Reply::Failed, findings: findings.clone() });
            return drop(self.reports.send(Report::Outcomes(failed.collect())));
        }
        let mut ready = Vec::new();
        for task in tasks {
            let mut slot = self.resources.slots.clone().try_acquire_owned().ok();
            if slot.is_none() {
                // Each run counts the slots as if it were alone.
                self.order(Order::Tasks(std::mem::take(&mut ready)));
                slot = self
                    .stopped
                    .run_until_cancelled(self.resources.slots.clone().acquire_owned())
                    .await
                    .and_then(Result::ok);
            }
            if task.instance().is_some_and(|call| matches!(call.work, Work::Open { .. })) {
                self.holding.replace(Some(busy.clone()));
            }
            self.receipts.begin(&task);
            let running = Running {
                may_read_files: may_read_files(&task),
                may_write_files: may_write_files(&task),
                may_skip_files: may_skip_files(&task),
                withheld_read: None,
                busy: busy.clone(),
                _slot: slot,
            };
            self.running.borrow_mut().insert(task.id, running);
            match task.call {
                Call::RemoteState { addr, backend, config, workspace } => {
                    self.read_remote_state(task.id, Question { address: addr.to_string(), backend, config, workspace })
                }
                _ => ready.push(task),
            }
        }
        self.order(Order::Tasks(ready));
    }

    fn read_remote_state(&self, id: TaskId, question: Question) {
        let Ok(environment) = &self.environment else { return };
        let command = environment.own_command();
        let stopped = self.stopped.clone();
        let reports = self.reports.clone();
        actix::spawn(async move {
            let (reply, findings) =
                match stopped.run_until_cancelled(async { remote_state::ask(command?, question).await }).await {
                    Some(Ok(outputs)) => (Reply::Value(outputs), Vec::new()),
                    Some(Err(cause)) => {
                        (Reply::Failed, vec![Finding::error("Cannot read the remote state", format!("{cause:#}"))])
                    }
                    None => (Reply::NotStarted, Vec::new()),
                };
            reports.send(Report::Outcomes(vec![Outcome { id, reply, findings }]))
        });
    }

    pub(super) fn order(&self, order: Order) {
        match (&self.environment, order) {
            (Ok(environment), order) => environment.session.order(order),
            (Err(_), Order::Release) => drop(self.reports.send(Report::Released(Vec::new()))),
            (Err(_), _) => {}
        }
    }

    async fn until_idle(&self) {
        while !self.running.borrow().is_empty() {
            self.settled.notified().await;
        }
    }

    async fn wind_up(&self) {
        if !self.running.borrow().is_empty() {
            self.order(Order::Stop);
        }
        self.until_idle().await;
        self.closed.cancel();
        self.order(Order::Release);
        self.settled.notified().await;
    }
}
