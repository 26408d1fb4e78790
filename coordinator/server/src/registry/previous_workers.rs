//! The workers of the last leader. Its applies can go on only when those have finished their tasks, or lost their leases.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hectare_cluster::link::Timing;
use hectare_model::{Receipt, SideEffects};
use hectare_proto::cluster::Changes;
use hectare_proto::stored::WorkerRecord;

use crate::lock;
use crate::storage::{Etcd, Stored, Write, escape, unescape};

const PREFIX: &str = "workers/";

pub struct PreviousWorkers {
    etcd: Arc<Etcd>,
    by_incarnation: Mutex<HashMap<String, PreviousWorker>>,
    /// For each run that is waiting to go on: its state's name, and what has been shown so far.
    awaited: Mutex<HashMap<String, (String, HandoverReport)>>,
}

/// What the workers have kept of one run, and have shown in their handovers.
#[derive(Default)]
pub struct HandoverReport {
    /// The receipts of creates, by the token of each one's intent.
    pub receipts: HashMap<u64, Receipt>,
    pub side_effects: SideEffects,
    /// The batches of changes to files, by session.
    pub changes: HashMap<String, Vec<Changes>>,
    /// The sessions that have no task running, and have shown all of their receipts.
    pub idle: Vec<String>,
}

struct PreviousWorker {
    /// What the last leader gave the worker, which it keeps to until its incarnation ends.
    timing: Timing,
    heard: Instant,
    /// The runs that still have a task there. None until the worker has been heard from.
    busy_runs: Option<Vec<String>>,
    has_more_to_show: bool,
    is_on_record: bool,
}

impl PreviousWorkers {
    pub(super) async fn open(etcd: Arc<Etcd>) -> Stored<Arc<PreviousWorkers>> {
        let worker = |record: &WorkerRecord| PreviousWorker {
            timing: Timing::from_lease_seconds(record.lease_seconds),
            heard: Instant::now(),
            busy_runs: None,
            has_more_to_show: true,
            is_on_record: true,
        };
        let listed = etcd.list::<WorkerRecord>(PREFIX, 0).await?;
        let by_incarnation =
            listed.iter().map(|found| (unescape(&found.key[PREFIX.len()..]), worker(&found.value))).collect();
        Ok(Arc::new(PreviousWorkers { etcd, by_incarnation: Mutex::new(by_incarnation), awaited: Mutex::default() }))
    }

    /// Workers can be heard from now on, so their leases count from here. Every `expect` comes before this.
    pub fn begin(self: &Arc<Self>) {
        lock(&self.by_incarnation).values_mut().for_each(|worker| worker.heard = Instant::now());
        tokio::spawn(self.clone().remove_records_in_time());
    }

    /// Records a worker in etcd before it gets any task, so that the next leader knows to wait for it.
    pub async fn record(&self, incarnation: &str, timing: Timing) -> Stored<()> {
        let record = WorkerRecord { lease_seconds: timing.lease_seconds() };
        self.etcd.commit(Write::default().put(&self.etcd, &key(incarnation), &record)).await.map(drop)
    }

    /// If this fails, the next leader only waits a little longer.
    pub(super) fn remove_record(&self, incarnation: &str) {
        let etcd = self.etcd.clone();
        let key = key(incarnation);
        tokio::spawn(async move { etcd.commit(Write::default().delete(&etcd, &key)).await });
    }

    /// From now on and until `release`, what is shown of the run is kept for `wait`.
    pub fn expect(&self, run: &str, state: &str) {
        lock(&self.awaited).insert(run.into(), (state.into(), HandoverReport::default()));
    }

    /// The name of a run's state, if the run is waiting for handovers.
    pub fn awaited_for(&self, run: &str) -> Option<String> {
        lock(&self.awaited).get(run).map(|(state, _)| state.clone())
    }

    /// Keeps a report for its run, or gives it back if no run on that state is waiting. Call it before `hear`, which may end the wait.
    pub fn offer(&self, (run, state): (&str, &str), shown: HandoverReport) -> Option<HandoverReport> {
        let mut awaited = lock(&self.awaited);
        let Some((_, kept)) = awaited.get_mut(run).filter(|(its, _)| its == state) else { return Some(shown) };
        kept.receipts.extend(shown.receipts);
        kept.side_effects.merge(shown.side_effects);
        kept.changes.extend(shown.changes);
        None
    }

    /// Notes a handover, and says whether its worker still has its lease.
    pub fn hear(&self, incarnation: &str, busy_runs: Vec<String>) -> bool {
        let mut previous_workers = lock(&self.by_incarnation);
        let Some(worker) = previous_workers.get_mut(incarnation).filter(|worker| !worker.has_lapsed()) else {
            return false;
        };
        worker.heard = Instant::now();
        worker.busy_runs = Some(busy_runs);
        true
    }

    /// The worker will not be heard from again, so no later leader should wait for it.
    pub fn note_handover_done(&self, incarnation: &str) {
        lock(&self.by_incarnation).entry(incarnation.into()).and_modify(|worker| worker.has_more_to_show = false);
    }

    /// Waits until no task of the run can be running, and gives all that was shown of it.
    pub async fn wait(&self, run: &str) -> HandoverReport {
        while !lock(&self.by_incarnation).values().all(|worker| worker.has_lapsed() || worker.is_done_with(run)) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let previous_workers = lock(&self.by_incarnation);
        let mut handover_report =
            lock(&self.awaited).get_mut(run).map(|(_, kept)| std::mem::take(kept)).unwrap_or_default();
        let idle = previous_workers.iter().filter(|(_, worker)| worker.is_done_with(run));
        handover_report.idle = idle.map(|(name, _)| super::session_id(name, run)).collect();
        handover_report.side_effects.may_lack_some |= handover_report.idle.len() < previous_workers.len();
        handover_report
    }

    /// What `wait` gave is durable, or will never be.
    pub fn release(&self, run: &str) {
        lock(&self.awaited).remove(run);
    }

    /// No record goes while a run is waiting: were this leader to die, the next must learn as much as it would have.
    async fn remove_records_in_time(self: Arc<Self>) {
        while lock(&self.by_incarnation).values().any(|worker| worker.is_on_record) {
            tokio::time::sleep(Duration::from_millis(100)).await;
            if !lock(&self.awaited).is_empty() {
                continue;
            }
            for (incarnation, worker) in lock(&self.by_incarnation).iter_mut() {
                if (worker.has_lapsed() || !worker.has_more_to_show) && std::mem::take(&mut worker.is_on_record) {
                    self.remove_record(incarnation);
                }
            }
        }
    }
}

impl PreviousWorker {
    fn has_lapsed(&self) -> bool {
        self.heard.elapsed() > self.timing.lease() + self.timing.grace() + 3 * self.timing.heartbeat()
    }

    fn is_done_with(&self, run: &str) -> bool {
        self.busy_runs.as_ref().is_some_and(|busy| !busy.iter().any(|other| other == run))
    }
}

fn key(incarnation: &str) -> String {
    format!("{PREFIX}{}", escape(incarnation))
}
