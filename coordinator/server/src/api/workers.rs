//! The calls that workers make: joining, and handing over what is left when their link has ended.

use std::time::Duration;

use futures::StreamExt;
use hectare_cluster::link::{SILENCE, VERSION};
use hectare_model::{Receipt, codec};
use hectare_proto::cluster::dispatch_server::Dispatch;
use hectare_proto::cluster::frame::Body;
use hectare_proto::cluster::{Bundle, Frame, Handover, HandoverAnswer, Operation, Role, Status as RunStatus};
use hectare_store::{LockRequest, Store};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Api, Replies, Reply, invalid, open, place};
use crate::crew::{Legacy, tour};
use crate::states::{Place, check_name};
use crate::tokens::Caller;

#[tonic::async_trait]
impl Dispatch for Api {
    type JoinStream = Replies<Frame>;

    async fn join(&self, request: Request<Streaming<Frame>>) -> Reply<Replies<Frame>> {
        let (caller, mut frames) = open(request)?;
        caller.require(Role::Worker)?;
        let first = tokio::time::timeout(SILENCE, frames.message())
            .await
            .map_err(|_| Status::unavailable("no hello came"))??;
        let Some(Body::Hello(hello)) = first.and_then(|frame| frame.body) else {
            return Err(invalid("a worker must begin with a hello"));
        };
        if hello.version != VERSION {
            let message = format!(
                "the worker has version {:?} and the coordinator {VERSION:?}; they must be the same",
                hello.version
            );
            return Err(Status::failed_precondition(message));
        }
        check_name("worker", &hello.name).and(check_name("pool", &hello.pool)).map_err(invalid)?;
        caller.require_pool(&hello.pool)?;
        check_name("incarnation", &hello.incarnation).map_err(invalid)?;
        if !hello.resuming {
            let recorded = self.parts.crew.veterans.record(&hello.incarnation).await;
            recorded.map_err(|error| Status::unavailable(error.to_string()))?;
        }
        let outgoing = self.parts.crew.join(hello, caller, frames)?;
        Ok(Response::new(UnboundedReceiverStream::new(outgoing).map(Ok).boxed()))
    }

    async fn hand_over(&self, request: Request<Handover>) -> Reply<HandoverAnswer> {
        let (caller, Handover { incarnation, busy_runs, bundles }) = open(request)?;
        caller.require(Role::Worker)?;
        let (veterans, mut late) = (&self.parts.crew.veterans, Vec::new());
        let runs_to_settle = busy_runs.len() + bundles.len();
        for bundle in bundles {
            let (run, place) = (bundle.run.clone(), place(&caller, Role::Worker, bundle.state.clone())?);
            let unwanted = veterans.offer((&run, &place.state.name), legacy(&incarnation, bundle)?);
            late.extend(unwanted.map(|legacy| (run, place, legacy)));
        }
        let mut answer = HandoverAnswer { may_go_on: veterans.hear(&incarnation, busy_runs), ..Default::default() };
        for (run, place, legacy) in late {
            if self.settle_late(&caller, &run, place, legacy).await {
                answer.settled_runs.push(run.clone());
            }
            answer.gathered_runs.push(run);
        }
        if answer.settled_runs.len() == runs_to_settle {
            veterans.part_from(&incarnation);
        }
        Ok(Response::new(answer))
    }
}

impl Api {
    /// Whether the receipts are needed no longer. While any run has the state, the worker must ask again.
    async fn settle_late(&self, caller: &Caller, run: &str, place: Place, legacy: Legacy) -> bool {
        let info = self.parts.runs.info(run).ok();
        match info.map(|info| (info.finished_at, info.status() == RunStatus::Succeeded, info.operation())) {
            // The next leader may yet need them, also if the run has no lock at this moment.
            Some((None, ..)) => return false,
            Some((_, true, _) | (.., Operation::Plan | Operation::Query)) => return true,
            _ => {}
        }
        let store = self.parts.states.store(place, "a worker with late results");
        let request = LockRequest { operation: "settle".into(), who: caller.signature(""), timeout: Duration::ZERO };
        let receipts: Vec<_> = legacy.receipts.into_values().collect();
        store.lock(&request).await.is_ok()
            && store.settle(&receipts, &legacy.idle).await.and(store.unlock().await).is_ok()
    }
}

fn legacy(incarnation: &str, Bundle { run, receipts, deeds, changes, .. }: Bundle) -> Result<Legacy, Status> {
    let receipts = receipts.iter().map(|encoded| codec::decode(encoded).map(|it: Receipt| (it.token, it)));
    let tour = (!incarnation.is_empty()).then(|| tour(incarnation, &run));
    Ok(Legacy {
        receipts: receipts.collect::<Result<_, _>>().map_err(invalid)?,
        deeds: deeds.unwrap_or_default().into(),
        changes: tour.clone().map(|tour| (tour, changes)).into_iter().collect(),
        idle: tour.into_iter().collect(),
    })
}
