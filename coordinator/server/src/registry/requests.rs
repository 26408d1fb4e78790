//! Hands a worker an order that belongs to no run's session, and waits for its report: a state's copy, or a check.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hectare_link::copy_time_limit;
use hectare_proto::cluster::copy_report::Found;
use hectare_proto::cluster::frame::Body;
use hectare_proto::cluster::{CheckOrder, CheckReport, CopyOrder, CopyReport, Role};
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
    report: oneshot::Sender<Body>,
}

impl WorkerRegistry {
    pub async fn copy(&self, pool: &str, order: CopyOrder) -> Found {
        let state = order.state.clone().unwrap_or_default();
        let Some(worker) = self.worker_for(pool, &state.name, WAIT_FOR_WORKER).await else {
            return Found::Failure(no_worker(pool));
        };
        let limit = copy_time_limit(&order);
        match self.request(&worker, Body::CopyOrder(Box::new(order)), limit).await {
            Some(Body::CopyReport(CopyReport { found: Some(found) })) => found,
            _ => Found::Failure(no_answer(&worker)),
        }
    }

    /// It waits for a worker for as long as the check may take.
    pub async fn check(&self, pool: &str, state: &str, order: CheckOrder) -> CheckReport {
        let failure = |cause| CheckReport { failure: Some(cause), words: String::new() };
        let limit = Duration::from_millis(order.timeout_milliseconds);
        let Some(worker) = self.worker_for(pool, state, limit).await else { return failure(no_worker(pool)) };
        match self.request(&worker, Body::CheckOrder(Box::new(order)), limit).await {
            Some(Body::CheckReport(report)) => report,
            _ => failure(no_answer(&worker)),
        }
    }

    pub(super) fn hear_report(&self, worker: WorkerId, id: &str, report: Body) {
        let requests = &mut lock(&self.registered).requests;
        if requests.get(id).is_some_and(|awaited| awaited.worker == worker)
            && let Some(awaited) = requests.remove(id)
        {
            let _ = awaited.report.send(report);
        }
    }

    async fn request(&self, worker: &Worker, order: Body, limit: Duration) -> Option<Body> {
        let id = format!("request-{:032x}", rand::random::<u128>());
        let (report, reported) = oneshot::channel();
        lock(&self.registered).requests.insert(id.clone(), Awaited { worker: worker.id, report });
        worker.deliver(&id, order);
        let reported = tokio::time::timeout(limit + self.timing.silence(), reported).await;
        lock(&self.registered).requests.remove(&id);
        reported.ok()?.ok()
    }

    /// At random, so that a retry gets past one worker that lacks the credentials.
    async fn worker_for(&self, pool: &str, state: &str, patience: Duration) -> Option<Arc<Worker>> {
        let fits = |member: &&Member| {
            let Worker { hello, token, .. } = &*member.worker;
            member.is_ready() && hello.pool == pool && token.may_use_pool(Role::Worker, state, pool)
        };
        let choose = || {
            let registered = lock(&self.registered);
            registered.workers.values().filter(fits).choose(&mut rand::thread_rng()).map(|member| member.worker.clone())
        };
        let start = Instant::now();
        loop {
            match choose() {
                None if start.elapsed() < patience => tokio::time::sleep(PAUSE).await,
                chosen => return chosen,
            }
        }
    }
}

fn no_worker(pool: &str) -> String {
    format!("no worker of the pool {pool:?} is there for this state")
}

fn no_answer(worker: &Worker) -> String {
    format!("the worker {:?} did not answer", worker.hello.name)
}
