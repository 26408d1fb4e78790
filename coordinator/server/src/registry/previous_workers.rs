//! Carries the [`Takeover`] in a leader: it gives it the time, and keeps the workers' records in etcd.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use hectare_link::Timing;
use hectare_model::Receipt;
use hectare_model::codec::{self, CodecError};
use hectare_proto::cluster::{Bundle, Changes};
use hectare_proto::stored::WorkerRecord;
use hectare_run::takeover::{self, Takeover, session_id};

use crate::lock;
use crate::storage::{Etcd, Stored, Write, escape, unescape};

const PREFIX: &str = "workers/";
const TICK: Duration = Duration::from_millis(50);

pub type HandoverReport = takeover::HandoverReport<Vec<Changes>>;

pub struct PreviousWorkers {
    etcd: Arc<Etcd>,
    takeover: Mutex<Takeover<Vec<Changes>>>,
    opened: Instant,
}

impl PreviousWorkers {
    pub(super) async fn open(etcd: Arc<Etcd>) -> Stored<Arc<PreviousWorkers>> {
        let listed = etcd.list::<WorkerRecord>(PREFIX, 0).await?;
        let recorded = listed.iter().map(|found| (unescape(&found.key[PREFIX.len()..]), longest_silence(&found.value)));
        Ok(Arc::new(PreviousWorkers { etcd, takeover: Mutex::new(Takeover::new(recorded)), opened: Instant::now() }))
    }

    pub fn takeover(&self) -> MutexGuard<'_, Takeover<Vec<Changes>>> {
        lock(&self.takeover)
    }

    /// Call this when workers can first be heard.
    pub fn begin(self: &Arc<Self>) {
        self.takeover().begin(self.opened.elapsed());
        tokio::spawn(self.clone().remove_records_in_time());
    }

    /// Notes a handover, and says whether its worker still has its lease.
    pub fn hear(&self, incarnation: &str, busy_runs: Vec<String>) -> bool {
        self.takeover().hear(incarnation, busy_runs, self.opened.elapsed())
    }

    /// Waits until no task of the run can be running, and gives all that was shown of it.
    pub async fn wait(&self, run: &str) -> HandoverReport {
        loop {
            if let Some(report) = self.takeover().report(run, self.opened.elapsed()) {
                return report;
            }
            tokio::time::sleep(TICK).await;
        }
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

    async fn remove_records_in_time(self: Arc<Self>) {
        while !self.takeover().is_over() {
            tokio::time::sleep(TICK).await;
            let removed = self.takeover().records_to_remove(self.opened.elapsed());
            removed.iter().for_each(|incarnation| self.remove_record(incarnation));
        }
    }
}

/// `incarnation` is empty if the receipts may not be all that there were.
pub fn read_bundle(incarnation: &str, bundle: Bundle) -> Result<HandoverReport, CodecError> {
    let receipts = bundle.receipts.iter().map(|encoded| codec::decode(encoded).map(|it: Receipt| (it.token, it)));
    let session_id = (!incarnation.is_empty()).then(|| session_id(incarnation, &bundle.run));
    Ok(HandoverReport {
        receipts: receipts.collect::<Result<_, _>>()?,
        side_effects: bundle.side_effects.unwrap_or_default().into(),
        changes: session_id.clone().map(|session_id| (session_id, bundle.changes)).into_iter().collect(),
        idle: session_id.into_iter().collect(),
    })
}

/// A worker keeps to the lease that its leader gave it, and has three heartbeats to notice that the lease is over.
fn longest_silence(record: &WorkerRecord) -> Duration {
    let timing = Timing::from_lease_seconds(record.lease_seconds);
    timing.lease() + timing.grace() + 3 * timing.heartbeat()
}

fn key(incarnation: &str) -> String {
    format!("{PREFIX}{}", escape(incarnation))
}
