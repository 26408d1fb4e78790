//! The workers of the last leader. Its applies can go on only when those have finished their tasks, or lost their leases.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hectare_cluster::link::{GRACE, HEARTBEAT, LEASE};
use hectare_model::{Deeds, Receipt};
use hectare_proto::cluster::Changes;

use crate::lock;
use crate::storage::{Etcd, Stored, Write, escape, unescape};

const PREFIX: &str = "workers/";

pub struct Veterans {
    etcd: Arc<Etcd>,
    by_incarnation: Mutex<HashMap<String, Veteran>>,
    /// For each run that is waiting to go on: its state's name, and what has been shown so far.
    awaited: Mutex<HashMap<String, (String, Legacy)>>,
}

/// What workers have kept of one run.
#[derive(Default)]
pub struct Legacy {
    /// By token.
    pub receipts: HashMap<u64, Receipt>,
    pub deeds: Deeds,
    /// By tour.
    pub changes: HashMap<String, Vec<Changes>>,
    /// The tours that have no task running, and have shown all of their receipts.
    pub idle: Vec<String>,
}

struct Veteran {
    heard: Instant,
    /// None until it has been heard from.
    busy_runs: Option<Vec<String>>,
    has_more_to_show: bool,
    is_on_record: bool,
}

impl Veterans {
    pub(super) async fn open(etcd: Arc<Etcd>) -> Stored<Arc<Veterans>> {
        let veteran = || Veteran { heard: Instant::now(), busy_runs: None, has_more_to_show: true, is_on_record: true };
        let listed = etcd.list::<()>(PREFIX, 0).await?;
        let by_incarnation = listed.iter().map(|found| (unescape(&found.key[PREFIX.len()..]), veteran())).collect();
        Ok(Arc::new(Veterans { etcd, by_incarnation: Mutex::new(by_incarnation), awaited: Mutex::default() }))
    }

    /// Workers can be heard from now on, so their leases count from here. Every `expect` comes before this.
    pub fn begin(self: &Arc<Self>) {
        lock(&self.by_incarnation).values_mut().for_each(|veteran| veteran.heard = Instant::now());
        tokio::spawn(self.clone().discharge_in_time());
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

    /// From now on and until `release`, what is shown of the run is kept for `wait`.
    pub fn expect(&self, run: &str, state: &str) {
        lock(&self.awaited).insert(run.into(), (state.into(), Legacy::default()));
    }

    /// The name of its state, if the run is waiting.
    pub fn awaited_for(&self, run: &str) -> Option<String> {
        lock(&self.awaited).get(run).map(|(state, _)| state.clone())
    }

    /// Gives it back unless a run on that state is waiting for it. Call it before `hear`, which may end the wait.
    pub fn offer(&self, (run, state): (&str, &str), shown: Legacy) -> Option<Legacy> {
        let mut awaited = lock(&self.awaited);
        let Some((_, kept)) = awaited.get_mut(run).filter(|(its, _)| its == state) else { return Some(shown) };
        kept.receipts.extend(shown.receipts);
        kept.deeds.merge(shown.deeds);
        kept.changes.extend(shown.changes);
        None
    }

    /// Whether it still has its lease.
    pub fn hear(&self, incarnation: &str, busy_runs: Vec<String>) -> bool {
        let mut veterans = lock(&self.by_incarnation);
        let Some(veteran) = veterans.get_mut(incarnation).filter(|veteran| !veteran.has_lapsed()) else { return false };
        (veteran.heard, veteran.busy_runs) = (Instant::now(), Some(busy_runs));
        true
    }

    /// It will not be heard from again, so no later leader should wait for it.
    pub fn part_from(&self, incarnation: &str) {
        lock(&self.by_incarnation).entry(incarnation.into()).and_modify(|veteran| veteran.has_more_to_show = false);
    }

    /// Until no task of the run can be running.
    pub async fn wait(&self, run: &str) -> Legacy {
        while !lock(&self.by_incarnation).values().all(|veteran| veteran.has_lapsed() || veteran.is_done_with(run)) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let veterans = lock(&self.by_incarnation);
        let mut legacy = lock(&self.awaited).get_mut(run).map(|(_, kept)| std::mem::take(kept)).unwrap_or_default();
        let idle = veterans.iter().filter(|(_, veteran)| veteran.is_done_with(run));
        legacy.idle = idle.map(|(name, _)| super::tour(name, run)).collect();
        legacy.deeds.may_lack_some |= legacy.idle.len() < veterans.len();
        legacy
    }

    /// What `wait` gave is durable, or will never be.
    pub fn release(&self, run: &str) {
        lock(&self.awaited).remove(run);
    }

    /// None goes while a run is waiting: were this leader to die, the next must learn as much as it would have.
    async fn discharge_in_time(self: Arc<Self>) {
        while lock(&self.by_incarnation).values().any(|veteran| veteran.is_on_record) {
            tokio::time::sleep(HEARTBEAT / 10).await;
            if !lock(&self.awaited).is_empty() {
                continue;
            }
            for (incarnation, veteran) in lock(&self.by_incarnation).iter_mut() {
                if (veteran.has_lapsed() || !veteran.has_more_to_show) && std::mem::take(&mut veteran.is_on_record) {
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
