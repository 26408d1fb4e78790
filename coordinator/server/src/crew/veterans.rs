//! The workers of the last leader. Its applies can go on only when those have finished their tasks, or lost their leases.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hectare_cluster::link::{GRACE, HEARTBEAT, LEASE};
use hectare_model::Receipt;

use crate::lock;
use crate::storage::{Etcd, Stored, Write, escape, unescape};

const PREFIX: &str = "workers/";

pub struct Veterans {
    etcd: Arc<Etcd>,
    by_incarnation: Mutex<HashMap<String, Veteran>>,
    /// By token, for each run that is waiting to go on.
    receipts: Mutex<HashMap<String, HashMap<u64, Receipt>>>,
}

struct Veteran {
    heard: Instant,
    /// None until it has been heard from.
    busy_runs: Option<Vec<String>>,
    is_on_record: bool,
}

impl Veterans {
    pub(super) async fn open(etcd: Arc<Etcd>) -> Stored<Arc<Veterans>> {
        let veteran = || Veteran { heard: Instant::now(), busy_runs: None, is_on_record: true };
        let listed = etcd.list::<()>(PREFIX, 0).await?;
        let by_incarnation = listed.iter().map(|found| (unescape(&found.key[PREFIX.len()..]), veteran())).collect();
        let veterans =
            Arc::new(Veterans { etcd, by_incarnation: Mutex::new(by_incarnation), receipts: Mutex::default() });
        tokio::spawn(veterans.clone().discharge_the_silent());
        Ok(veterans)
    }

    /// Before a worker gets any task, so that the next leader knows to wait for it.
    pub async fn record(&self, incarnation: &str) -> Stored<()> {
        self.etcd.commit(Write::default().put(&self.etcd, &key(incarnation), &())).await.map(drop)
    }

    /// If this fails, the next leader only waits a little longer.
    pub(super) fn discharge(&self, incarnation: &str) {
        let (etcd, key) = (self.etcd.clone(), key(incarnation));
        tokio::spawn(async move { etcd.commit(Write::default().delete(&etcd, &key)).await });
    }

    /// From now on, the run's receipts are kept for `wait`.
    pub fn expect(&self, run: &str) {
        lock(&self.receipts).insert(run.into(), HashMap::new());
    }

    /// Whether a run is waiting for them. Call it before `hear`, which may end the wait.
    pub fn offer(&self, run: &str, receipts: &[Receipt]) -> bool {
        let mut waiting = lock(&self.receipts);
        waiting.get_mut(run).map(|kept| kept.extend(receipts.iter().map(|it| (it.token, it.clone())))).is_some()
    }

    /// Whether it still has its lease.
    pub fn hear(&self, incarnation: &str, busy_runs: Vec<String>) -> bool {
        let mut veterans = lock(&self.by_incarnation);
        let Some(veteran) = veterans.get_mut(incarnation).filter(|veteran| !veteran.has_lapsed()) else { return false };
        (veteran.heard, veteran.busy_runs) = (Instant::now(), Some(busy_runs));
        true
    }

    /// Until no task of the run can be running. Gives its receipts, and the tours that have shown all of theirs.
    pub async fn wait(&self, run: &str) -> (Vec<Receipt>, Vec<String>) {
        while !lock(&self.by_incarnation).values().all(|veteran| veteran.has_lapsed() || veteran.is_done_with(run)) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let veterans = lock(&self.by_incarnation);
        let idle =
            veterans.iter().filter(|(_, veteran)| veteran.is_done_with(run)).map(|(name, _)| super::tour(name, run));
        (lock(&self.receipts).remove(run).unwrap_or_default().into_values().collect(), idle.collect())
    }

    async fn discharge_the_silent(self: Arc<Self>) {
        while lock(&self.by_incarnation).values().any(|veteran| veteran.is_on_record) {
            tokio::time::sleep(HEARTBEAT).await;
            for (incarnation, veteran) in lock(&self.by_incarnation).iter_mut() {
                let has_nothing_left = veteran.has_lapsed() && std::mem::take(&mut veteran.is_on_record);
                if has_nothing_left {
                    self.discharge(incarnation);
                }
            }
        }
    }
}

impl Veteran {
    fn has_lapsed(&self) -> bool {
        self.heard.elapsed() > LEASE + GRACE + 3 * HEARTBEAT
    }

    fn is_done_with(&self, run: &str) -> bool {
        self.busy_runs.as_ref().is_some_and(|busy| !busy.iter().any(|other| other == run))
    }
}

fn key(incarnation: &str) -> String {
    format!("{PREFIX}{}", escape(incarnation))
}
