//! One run on this worker, on a thread of its own. Files are brought up to date before a task that may read them, and
//! sent back before the outcome of one that may have written them.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use hectare_cluster::link::Unpacker;
use hectare_cluster::tree::{Depot, Refusal};
use hectare_lang::functions::Withheld;
use hectare_model::{Call, Finding, Order, Outcome, Reply, Report, Task, TaskId, Work, codec};
use hectare_proto::cluster::frame::Body;
use hectare_proto::cluster::{Bundle, Changes, Entry, Opening};
use hectare_telemetry::trace::{KeyValue, Span};
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Notify, OwnedSemaphorePermit, oneshot};
use tokio_util::sync::CancellationToken;

use crate::copies::FileCopy;
use crate::receipts::Receipts;
use crate::remote_state;
use crate::workplace::{Premises, Workplace};

/// Values nest, and are walked by recursion.
const STACK_BYTES: usize = 64 << 20;

pub struct Posting {
    inbox: UnboundedSender<(Body, Busy)>,
    orphan: Orphan,
}

/// A posting that gets no more orders. It starts nothing new, and ends when its tasks have.
pub struct Orphan {
    pub receipts: Arc<Receipts>,
    stop: CancellationToken,
    /// Answered when the thread ends.
    ended: oneshot::Receiver<Option<Arc<FileCopy>>>,
}

/// For the coordinator.
pub struct Message {
    pub run: String,
    pub body: Body,
    pub is_vital: bool,
    _busy: Vec<Busy>,
}

/// A worker that drains stays for as long as a clone of its own exists.
#[derive(Clone, Default)]
pub struct Busy(Arc<()>);

struct Shift {
    run: String,
    receipts: Arc<Receipts>,
    premises: Arc<Premises>,
    /// If it could not be set up, every task fails with the reason.
    workplace: Result<Workplace, String>,
    reports: UnboundedSender<Report>,
    messages: UnboundedSender<Message>,
    running: RefCell<FxHashMap<TaskId, Running>>,
    /// Set while an ephemeral resource may be open here.
    holding: RefCell<Option<Busy>>,
    stopped: CancellationToken,
    closed: CancellationToken,
    settled: Notify,
}

struct Running {
    may_read_files: bool,
    may_write_files: bool,
    /// It runs a program of the user's, which may take a file that it cannot open for absent.
    may_skip_files: bool,
    /// A withheld path that something tried to open while it ran.
    withheld_read: Option<Refusal>,
    busy: Busy,
    _slot: Option<OwnedSemaphorePermit>,
}

enum Queued {
    Files(Vec<Entry>),
    Order(Order, Busy),
}

impl Posting {
    pub fn start(
        opening: Opening,
        depot: Depot,
        premises: Arc<Premises>,
        messages: UnboundedSender<Message>,
        grace: Duration,
    ) -> std::io::Result<Posting> {
        let ((inbox, bodies), (alive, ended)) = (unbounded_channel(), oneshot::channel());
        let thread = std::thread::Builder::new().name(depot.scope.clone()).stack_size(STACK_BYTES);
        let header = Bundle { run: depot.scope.clone(), state: opening.state.clone(), ..Bundle::default() };
        let (receipts, stop) = (Arc::new(Receipts::new(&premises.receipts, header)), CancellationToken::new());
        let wires = Wires { bodies, messages, receipts: receipts.clone(), stop: stop.clone(), grace };
        thread.spawn(move || {
            let describe = || ("work".into(), vec![KeyValue::new("hectare.run", depot.scope.clone())]);
            let span = Span::continuing(&opening.trace_context, describe);
            let (_inside, system) = (span.enter(), actix::System::new());
            let files = system.block_on(serve(opening, depot, premises, wires));
            drop(span);
            // Dropping the system kills what is left. It may then wait long for a download, which nobody needs.
            let _ = alive.send(files);
        })?;
        Ok(Posting { inbox, orphan: Orphan { receipts, stop, ended } })
    }

    pub fn deliver(&self, body: Body, busy: &Busy) {
        let _ = self.inbox.send((body, busy.clone()));
    }

    pub fn orphan(self) -> Orphan {
        self.orphan
    }

    /// Stops what still runs. Ready when its providers are gone, or about to be killed after the grace period.
    pub fn close(self) -> impl Future<Output = Arc<Receipts>> {
        let orphan = self.orphan();
        orphan.stop();
        async {
            let _ = orphan.ended.await;
            orphan.receipts
        }
    }
}

impl Orphan {
    /// Asks its providers to stop, and kills them after the grace period.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// Once its tasks have ended, gives its files, if they may have changed.
    pub fn try_end(&mut self) -> Option<Option<Arc<FileCopy>>> {
        match self.ended.try_recv() {
            Err(oneshot::error::TryRecvError::Empty) => None,
            ended => Some(ended.ok().flatten()),
        }
    }
}

impl Busy {
    pub fn is_alone(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

struct Wires {
    bodies: UnboundedReceiver<(Body, Busy)>,
    messages: UnboundedSender<Message>,
    receipts: Arc<Receipts>,
    stop: CancellationToken,
    /// How long after `stop` the providers are killed.
    grace: Duration,
}

async fn serve(opening: Opening, depot: Depot, premises: Arc<Premises>, wires: Wires) -> Option<Arc<FileCopy>> {
    let Wires { bodies, messages, receipts, stop, grace } = wires;
    let ((reports, reported), (queue, queued)) = (unbounded_channel(), unbounded_channel());
    let run = depot.scope.clone();
    let workplace = Workplace::new(opening, depot, &premises, reports.clone()).map_err(|error| format!("{error:#}"));
    let (running, holding, stopped, closed, settled) = Default::default();
    let shift =
        Shift { run, receipts, premises, workplace, reports, messages, running, holding, stopped, closed, settled };
    let until_closed = async {
        tokio::select! {
            () = shift.receive(bodies, queue) => {}
            () = shift.dispatch(queued) => {}
        }
        stop.run_until_cancelled(shift.until_idle()).await;
        let _ = tokio::time::timeout(grace, shift.wind_up()).await;
    };
    tokio::select! {
        () = until_closed => {}
        () = shift.report(reported) => {}
    }
    shift.workplace.as_ref().ok()?.used_copy()
}

impl Shift {
    /// Never waits, so that a `Stop` gets past tasks that do.
    async fn receive(&self, mut bodies: UnboundedReceiver<(Body, Busy)>, queue: UnboundedSender<Queued>) {
        let mut unpacker = Unpacker::default();
        while let Some((body, busy)) = bodies.recv().await {
            let queued = match body {
                Body::Files(changes) => Queued::Files(changes.entries),
                Body::Order(parcel) => match codec::decode(&parcel).ok().and_then(|parcel| unpacker.unpack(parcel)) {
                    Some(order) => Queued::Order(order, busy),
                    None => return self.give_up(),
                },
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
                Queued::Files(changes) => self.workplace.iter().for_each(|workplace| workplace.expect(&changes)),
                Queued::Order(Order::Tasks(tasks), busy) => self.start(tasks, busy).await,
                Queued::Order(Order::Forget(tasks), _) => self.receipts.forget(&tasks),
                Queued::Order(order, _) => self.order(order),
            }
        }
    }

    async fn start(&self, tasks: Vec<Task>, busy: Busy) {
        let prepared = match &self.workplace {
            Ok(workplace) if tasks.iter().any(may_read_files) => {
                workplace.fetch().await.map_err(|error| format!("{error:#}"))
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
            let mut slot = self.premises.slots.clone().try_acquire_owned().ok();
            if slot.is_none() {
                // Each run counts the slots as if it were alone.
                self.order(Order::Tasks(std::mem::take(&mut ready)));
                slot = self
                    .stopped
                    .run_until_cancelled(self.premises.slots.clone().acquire_owned())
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
                Call::RemoteState { backend, config, workspace } => {
                    self.read_remote_state(task.id, (backend, config, workspace))
                }
                _ => ready.push(task),
            }
        }
        self.order(Order::Tasks(ready));
    }

    fn read_remote_state(&self, id: TaskId, question: remote_state::Question) {
        let Ok(workplace) = &self.workplace else { return };
        let (command, stopped, reports) = (workplace.own_command(), self.stopped.clone(), self.reports.clone());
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

    fn order(&self, order: Order) {
        match (&self.workplace, order) {
            (Ok(workplace), order) => workplace.session.order(order),
            (Err(_), Order::Release) => drop(self.reports.send(Report::Released(Vec::new()))),
            (Err(_), _) => {}
        }
    }

    /// Takes all reports that are waiting at once, so that they share one look at the files.
    async fn report(&self, mut reported: UnboundedReceiver<Report>) {
        let mut batch = Vec::new();
        while reported.recv_many(&mut batch, 1024).await > 0 {
            self.blame_withheld_reads(&mut batch).await;
            self.keep_receipts(&batch).await;
            if batch.iter().any(|report| self.may_follow_writes(report))
                && let Err(error) = self.return_files().await
            {
                let finding = Finding::error("The worker cannot return the run's files", format!("{error:#}"));
                batch.iter_mut().for_each(|report| self.blemish(report, &finding));
            }
            batch.drain(..).for_each(|report| self.send_report(report));
        }
    }

    /// The kernel does not tell which process tried to open a withheld path, so it counts against all that were running.
    async fn blame_withheld_reads(&self, reports: &mut [Report]) {
        let outcomes =
            reports.iter_mut().flat_map(|it| if let Report::Outcomes(all) = it { all.as_mut_slice() } else { &mut [] });
        let running_task =
            |outcome: &Outcome, test: fn(&Running) -> bool| self.running.borrow().get(&outcome.id).is_some_and(test);
        let is_suspect = |outcome: &Outcome| {
            running_task(outcome, |task| task.may_skip_files)
                || outcome.has_errors() && running_task(outcome, |task| task.may_read_files)
        };
        let suspects: Vec<_> = outcomes.filter(|outcome| is_suspect(outcome)).collect();
        let (Ok(workplace), false) = (&self.workplace, suspects.is_empty()) else { return };
        if let Some(refusal) = workplace.withheld_read().await {
            self.running.borrow_mut().values_mut().for_each(|task| task.withheld_read = Some(refusal.clone()));
        }
        for outcome in suspects {
            let refusal = self.running.borrow_mut().get_mut(&outcome.id).and_then(|task| task.withheld_read.take());
            outcome.findings.extend(refusal.map(|refusal| {
                let detail = format!(
                    "This program, or one that ran beside it, tried to open a file that it was not given: {refusal}."
                );
                Finding::error(Withheld::SUMMARY, detail)
            }));
        }
    }

    async fn keep_receipts(&self, reports: &[Report]) {
        let outcomes = reports.iter().flat_map(|it| if let Report::Outcomes(all) = it { all.as_slice() } else { &[] });
        let noted = self.receipts.end(outcomes);
        let receipts = self.receipts.clone();
        // With a full disk, sending the outcome is the best way left to keep it.
        if !noted.is_empty()
            && let Ok(Err(error)) = tokio::task::spawn_blocking(move || receipts.save(&noted)).await
        {
            tracing::warn!(%error, run = self.run, "cannot write receipts");
        }
    }

    fn may_follow_writes(&self, report: &Report) -> bool {
        match report {
            // The link has ended, and the files go with the handover.
            _ if self.messages.is_closed() => false,
            Report::Outcomes(outcomes) => outcomes.iter().any(|outcome| self.may_have_written(outcome.id)),
            Report::Released(_) => !self.closed.is_cancelled(),
            Report::Progress(..) => false,
        }
    }

    fn may_have_written(&self, task: TaskId) -> bool {
        self.running.borrow().get(&task).is_some_and(|running| running.may_write_files)
    }

    async fn return_files(&self) -> anyhow::Result<()> {
        let Ok(workplace) = &self.workplace else { return Ok(()) };
        let entries = tokio::select! {
            entries = workplace.collect() => entries?,
            () = self.messages.closed() => return Ok(()),
        };
        if !entries.is_empty() {
            self.receipts.note_changes(Changes { entries: entries.clone() });
            let body = Body::Files(Changes { entries });
            let _ = self.messages.send(Message { run: self.run.clone(), body, is_vital: true, _busy: Vec::new() });
        }
        Ok(())
    }

    fn blemish(&self, report: &mut Report, finding: &Finding) {
        match report {
            Report::Outcomes(outcomes) => {
                let writers = outcomes.iter_mut().filter(|outcome| self.may_have_written(outcome.id));
                writers.for_each(|outcome| outcome.findings.push(finding.clone()));
            }
            Report::Released(findings) => findings.push(finding.clone()),
            Report::Progress(..) => {}
        }
    }

    fn send_report(&self, report: Report) {
        let mut running = self.running.borrow_mut();
        let busy = match &report {
            Report::Outcomes(outcomes) => {
                outcomes.iter().filter_map(|outcome| Some(running.remove(&outcome.id)?.busy)).collect()
            }
            Report::Released(_) if self.closed.is_cancelled() => return self.settled.notify_one(),
            Report::Released(_) => self.holding.take().into_iter().collect(),
            Report::Progress(..) => Vec::new(),
        };
        let body = Body::Report(codec::encode(&report).expect("a report holds nothing that cannot be encoded").into());
        let is_vital = !matches!(report, Report::Progress(..));
        let _ = self.messages.send(Message { run: self.run.clone(), body, is_vital, _busy: busy });
        self.settled.notify_waiters();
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

fn is_provisioner(task: &Task) -> bool {
    task.instance().is_some_and(|call| matches!(call.work, Work::Provision { .. }))
}

fn may_read_files(task: &Task) -> bool {
    !task.setup.release.provider.is_effect_free()
        || is_provisioner(task)
        || matches!(task.call, Call::RemoteState { .. })
}

fn may_skip_files(task: &Task) -> bool {
    let is_read = task.instance().is_some_and(|call| matches!(call.work, Work::Read { .. } | Work::Invoke { .. }));
    is_provisioner(task) || is_read && task.setup.release.provider.is_host_bound()
}

/// What other providers write is found when the run releases the worker.
fn may_write_files(task: &Task) -> bool {
    let is_at_home = task.setup.configured.as_ref().is_some_and(|configured| configured.placement.home == Some(true));
    is_provisioner(task) || task.instance().is_some() && (is_at_home || task.setup.release.provider.is_host_bound())
}
