//! A coordinator's health and metrics. They need no token, so they name no state, run or object.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use hectare_proto::cluster::{Status, watch};
use hectare_run::Load;
use hectare_telemetry::Monitored;
use hectare_telemetry::metrics::{JOURNAL_APPENDS, RUNS, Scrape};
use tokio::time::timeout;

use crate::leader::Leader;
use crate::lock;
use crate::runners::Census;

/// With etcd out of reach, a scrape still gets what is in memory.
const PATIENCE: Duration = Duration::from_secs(3);
/// Submitters choose pools' names, so not all can be remembered.
const REMEMBERED_POOLS: usize = 1000;

#[derive(Clone, Default)]
pub struct Monitor(Arc<Known>);

#[derive(Default)]
struct Known {
    has_lease: AtomicBool,
    office: OnceLock<Arc<Leader>>,
    /// An autoscaler must read 0 for a pool that has fallen idle, not nothing.
    pools: Mutex<BTreeSet<String>>,
}

impl Monitor {
    /// Neither is ever undone: a coordinator that loses its lease starts again.
    pub fn has_lease(&self) {
        self.0.has_lease.store(true, Ordering::Relaxed);
    }

    pub fn leads(&self, coordinator: Arc<Leader>) {
        let _ = self.0.office.set(coordinator);
    }

    fn measure_pools(&self, coordinator: &Leader, scrape: &mut Scrape) {
        let workers = coordinator.registry.list();
        let loads = coordinator.runs.loads();
        let mut pools = lock(&self.0.pools);
        if pools.len() > REMEMBERED_POOLS {
            pools.clear();
        }
        pools.extend(workers.iter().map(|worker| &worker.pool).chain(loads.iter().map(|load| &load.pool)).cloned());
        let idle = || pools.iter().map(|pool| ([pool.clone()], 0));
        let mut tasks = |name, help, count: fn(&Load) -> usize| {
            let counts = loads.iter().map(|load| ([load.pool.clone()], count(load) as u64));
            scrape.gauges(name, help, ["pool"], idle().chain(counts));
        };
        tasks("tasks_waiting", "Ready tasks that another worker could start", |load| load.waiting);
        tasks("tasks_throttled", "Ready tasks that a limit holds back", |load| load.throttled);
        tasks("tasks_running", "Tasks that have a worker", |load| load.running);
        let ready = workers.iter().filter(|worker| worker.status == "ready");
        let slots = ready.map(|worker| ([worker.pool.clone()], worker.slots.into()));
        scrape.gauges("slots", "The slots of ready workers", ["pool"], idle().chain(slots));
        let none = pools.iter().map(|pool| ([pool.as_str(), "ready"], 0));
        let each = workers.iter().map(|worker| ([worker.pool.as_str(), worker.status.as_str()], 1));
        scrape.gauges("workers", "Workers that have joined", ["pool", "status"], none.chain(each));
    }
}

impl Monitored for Monitor {
    fn check(&self, name: &str) -> Option<bool> {
        match name {
            "ready" => Some(self.0.has_lease.load(Ordering::Relaxed)),
            "leading" => Some(self.0.office.get().is_some()),
            _ => None,
        }
    }

    async fn measure(&self, scrape: &mut Scrape) {
        scrape.gauge("leader", "1 if this coordinator leads", self.0.office.get().is_some().into());
        let Some(coordinator) = self.0.office.get() else { return };
        self.measure_pools(coordinator, scrape);
        measure_runs(coordinator, scrape);
        measure_watches(coordinator, scrape);
        let states = &coordinator.states;
        let troubled = states.origins.troubled_copies();
        scrape.gauge(
            "copies_behind",
            "Copies in backends that cannot be written, or that someone else wrote",
            troubled,
        );
        let (usage, doubts) = tokio::join!(timeout(PATIENCE, states.usage()), timeout(PATIENCE, states.doubts()));
        if let Ok(Ok((used, quota))) = usage {
            scrape.gauge("etcd_used_bytes", "The part of etcd's database that is in use", used);
            scrape.gauge("etcd_quota_bytes", "The coordinator's --etcd-quota", quota);
        }
        if let Ok(Ok(doubts)) = doubts {
            let count = doubts.iter().map(|doubts| doubts.addresses.len() as u64).sum();
            scrape.gauge("objects_in_doubt", "Creates that were sent and never answered", count);
        }
    }
}

fn measure_runs(coordinator: &Leader, scrape: &mut Scrape) {
    let none = [Status::Queued, Status::Planning, Status::AwaitingApproval, Status::Applying].map(|it| (it, 0));
    let each = coordinator.runs.unfinished().into_iter().map(|run| (run.status(), 1));
    let counts = none.into_iter().chain(each).map(|(status, count)| ([status.word()], count));
    scrape.gauges("runs", "Runs that have not ended", ["status"], counts);
    let Census { slots, busy, idle } = coordinator.runs.runners.census();
    scrape.gauges("runners", "Runner processes", ["status"], [(["busy"], busy as u64), (["idle"], idle as u64)]);
    scrape.gauge("runner_slots", "How many runs the leader and its standbys can evaluate at once", slots as u64);
    scrape.durations(&RUNS);
    scrape.durations(&JOURNAL_APPENDS);
}

fn measure_watches(coordinator: &Leader, scrape: &mut Scrape) {
    use watch::Status::{Behind, Clean, Drifted, Failing, Pending};
    let mut statuses = Vec::from([Clean, Pending, Behind, Drifted, Failing].map(|status| ([status.word()], 0)));
    let mut drifted = 0;
    let mut oldest = crate::now();
    for watch in coordinator.runs.watches.all() {
        let memory = watch.memory();
        statuses.push(([memory.status().word()], 1));
        drifted += memory.findings.drift.len() as u64;
        oldest = oldest.min(memory.oldest_reading.unwrap_or(oldest));
    }
    scrape.gauges("watches", "States that are watched for drift", ["status"], statuses);
    scrape.gauge("drifted_objects", "Objects that have been changed or deleted from outside", drifted);
    let age = (crate::now() - oldest).unsigned_abs();
    scrape.gauge("drift_oldest_reading_seconds", "How long ago the longest unchecked watched object was read", age);
}
