//! The calls that workers make: joining, and handing over what is left when their link has ended.

use futures::StreamExt;
use hectare_link::VERSION;
use hectare_proto::cluster::dispatch_server::Dispatch;
use hectare_proto::cluster::frame::Body;
use hectare_proto::cluster::{Frame, Handover, HandoverAnswer, Operation, Role, Status as RunStatus};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Api, Replies, Reply, invalid, open};
use crate::caller::Caller;
use crate::registry::{HandoverReport, read_bundle};
use crate::states::{Holder, Place, check_name};

#[tonic::async_trait]
impl Dispatch for Api {
    type JoinStream = Replies<Frame>;

    async fn join(&self, request: Request<Streaming<Frame>>) -> Reply<Replies<Frame>> {
        let (caller, mut frames) = open(request)?;
        caller.require(Role::Worker)?;
        let timing = self.parts.registry.timing;
        let first = tokio::time::timeout(timing.silence(), frames.message())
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
        if !caller.covers_pool(Role::Worker, &hello.pool) {
            return Err(caller.lacks_pool(&hello.pool));
        }
        check_name("incarnation", &hello.incarnation).map_err(invalid)?;
        if !hello.resuming {
            let recorded = self.parts.registry.previous_workers.record(&hello.incarnation, timing).await;
            recorded.map_err(|error| Status::unavailable(error.to_string()))?;
        }
        let outgoing = self.parts.registry.join(hello, caller, frames)?;
        Ok(Response::new(UnboundedReceiverStream::new(outgoing).map(Ok).boxed()))
    }

    async fn hand_over(&self, request: Request<Handover>) -> Reply<HandoverAnswer> {
        let (caller, Handover { incarnation, busy_runs, bundles }) = open(request)?;
        caller.require(Role::Worker)?;
        let previous_workers = &self.parts.registry.previous_workers;
        let mut late = Vec::new();
        let runs_to_settle = busy_runs.len() + bundles.len();
        for bundle in bundles {
            let run = bundle.run.clone();
            let place = caller.place(Role::Worker, bundle.state.clone())?;
            let shown = read_bundle(&incarnation, bundle).map_err(invalid)?;
            let unwanted = previous_workers.takeover().offer(&run, &place.state.name, shown);
            late.extend(unwanted.map(|handover_report| (run, place, handover_report)));
        }
        let mut answer =
            HandoverAnswer { may_go_on: previous_workers.hear(&incarnation, busy_runs), ..Default::default() };
        for (run, place, handover_report) in late {
            if self.settle_late(&caller, &run, place, handover_report).await {
                answer.settled_runs.push(run.clone());
            }
            answer.gathered_runs.push(run);
        }
        if answer.settled_runs.len() == runs_to_settle {
            previous_workers.takeover().note_handover_done(&incarnation);
        }
        Ok(Response::new(answer))
    }
}

impl Api {
    /// Whether the receipts are needed no longer. While a run has reserved their objects, the worker must ask again.
    async fn settle_late(&self, caller: &Caller, run: &str, place: Place, handover_report: HandoverReport) -> bool {
        let info = self.parts.runs.info(run).ok();
        match info.map(|info| (info.finished_at, info.status() == RunStatus::Succeeded, info.operation())) {
            // The next leader may yet need them, also if the run has no lock at this moment.
            Some((None, ..)) => return false,
            Some((_, true, _) | (.., Operation::Plan | Operation::Query)) => return true,
            _ => {}
        }
        let store = self.parts.states.store(place, Holder::LateResults);
        // The journal alone tells whether there is a doubt to settle, and a whole state is slow to read.
        if store.open_intents().await.is_ok_and(|open| open.is_empty()) {
            return true;
        }
        store.settle_in_passing(&caller.signature(""), |state| handover_report.settle(state)).await.is_ok()
    }
}
