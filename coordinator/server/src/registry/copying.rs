//! Hands a worker the order to write a state's copy, which belongs to no run, and waits for its report.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hectare_link::copy_time_limit;
use hectare_proto::cluster::copy_report::Found;
use hectare_proto::cluster::frame::Body;
use hectare_proto::cluster::{CopyOrder, CopyReport};
use hectare_run::WorkerId;
use rand::seq::IteratorRandom;
use tokio::sync::oneshot;

use super::{Member, Worker, WorkerRegistry};
use crate::lock;

/// Workers take a moment to find a new leader.
const WAIT_FOR_WORKER: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(100);

/// An order that has no report yet.
pub(super) struct Awaited {
    pub worker: WorkerId,
    report: oneshot::Sender<CopyReport>,
}

impl WorkerRegistry {
    pub async fn copy(&self, pool: &str, order: CopyOrder) -> Found {
        let state = order.state.clone().unwrap_or_default();
        let Some(worker) = self.worker_for(pool, &state.name).await else {
            return Found::Failure(format!("no worker of the pool {pool:?} is there for this state"));
        };
        let id = format!("copy-{:032x}", rand::random::<u128>());
        let limit = copy_time_limit(&order) + self.timing.silence();
        let (report, reported) = oneshot::channel();
        lock(&self.registered).copies.insert(id.clone(), Awaited { worker: worker.id, report });
        worker.deliver(&id, Body::CopyOrder(Box::new(order)));
        let reported = tokio::time::timeout(limit, reported).await;
        lock(&self.registered).copies.remove(&id);
        let found = reported.ok().and_then(Result::ok).and_then(|report| report.found);
        found.unwrap_or_else(|| Found::Failure(format!("the worker {:?} did not answer", worker.hello.name)))
    }

    pub(super) fn hear_copy(&self, worker: WorkerId, id: &str, report: CopyReport) {
        let copies = &mut lock(&self.registered).copies;
        if copies.get(id).is_some_and(|awaited| awaited.worker == worker)
            && let Some(awaited) = copies.remove(id)
        {
            let _ = awaited.report.send(report);
        }
    }

    /// At random, so that a retry gets past one worker that lacks the credentials.
    async fn worker_for(&self, pool: &str, state: &str) -> Option<Arc<Worker>> {
        let fits = |member: &&Member| {
            member.is_ready() && member.worker.hello.pool == pool && member.worker.token.covers_state(state)
        };
        let choose = || {
            let registered = lock(&self.registered);
            registered.workers.values().filter(fits).choose(&mut rand::thread_rng()).map(|member| member.worker.clone())
        };
        let start = Instant::now();
        loop {
            match choose() {
                None if start.elapsed() < WAIT_FOR_WORKER => tokio::time::sleep(PAUSE).await,
                chosen => return chosen,
            }
        }
    }
}
