//! The calls that workers make: joining, and moving chunks, which submitters do too.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use hectare_cluster::chunks::{self, LARGEST_CHUNK, MOST_AT_ONCE};
use hectare_cluster::link::{SILENCE, VERSION};
use hectare_model::{Receipt, codec};
use hectare_proto::cluster::dispatch_server::Dispatch;
use hectare_proto::cluster::files_server::Files;
use hectare_proto::cluster::frame::Body;
use hectare_proto::cluster::{Bundle, ChunkNames, Chunks, Empty, Frame, Handover, HandoverAnswer, Role};
use hectare_store::{LockRequest, Store};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Api, Replies, Reply, invalid, open, place, status};
use crate::crew::tour;
use crate::states::check_name;
use crate::storage::compute;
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
        for Bundle { run, state, receipts } in bundles {
            let receipts: Vec<Receipt> =
                receipts.iter().map(|it| codec::decode(it)).collect::<Result<_, _>>().map_err(invalid)?;
            let place = place(&caller, Role::Worker, state)?;
            if !veterans.offer(&run, &receipts) {
                late.push((run, place, receipts));
            }
        }
        let mut answer = HandoverAnswer { may_go_on: veterans.hear(&incarnation, busy_runs), settled_runs: Vec::new() };
        for (run, place, receipts) in late {
            let idle = Vec::from_iter((!incarnation.is_empty()).then(|| tour(&incarnation, &run)));
            // If a run has the state, the worker asks again.
            let store = self.parts.states.store(place, "a worker with late results");
            let request =
                LockRequest { operation: "settle".into(), who: caller.signature(""), timeout: Duration::ZERO };
            if store.lock(&request).await.is_ok()
                && store.settle(&receipts, &idle).await.and(store.unlock().await).is_ok()
            {
                answer.settled_runs.push(run);
            }
        }
        Ok(Response::new(answer))
    }
}

#[tonic::async_trait]
impl Files for Api {
    async fn find_missing(&self, request: Request<ChunkNames>) -> Reply<ChunkNames> {
        let (caller, ChunkNames { scope, hashes }) = open(request)?;
        let state = self.state_of(&caller, Role::Plan, &scope)?;
        check_batch(&hashes, 32)?;
        let hashes = self.parts.runs.archive.missing(&state, &hashes).await.map_err(status)?;
        Ok(Response::new(ChunkNames { scope, hashes }))
    }

    async fn put(&self, request: Request<Chunks>) -> Reply<Empty> {
        let (caller, Chunks { scope, chunks }) = open(request)?;
        let state = self.state_of(&caller, Role::Plan, &scope)?;
        check_batch(&chunks, LARGEST_CHUNK)?;
        let named = compute(|| Ok(chunks.into_iter().map(|chunk| (chunks::hash(&chunk), chunk)).collect()));
        self.parts.runs.archive.put(&state, named.await.map_err(status)?).await.map_err(status)?;
        Ok(Response::new(Empty {}))
    }

    async fn get(&self, request: Request<ChunkNames>) -> Reply<Chunks> {
        let (caller, ChunkNames { scope, hashes }) = open(request)?;
        let state = self.state_of(&caller, Role::Read, &scope)?;
        check_batch(&hashes, 32)?;
        let chunks = self.parts.runs.archive.vault(&state).get(&hashes).await.map_err(status)?;
        Ok(Response::new(Chunks { scope, chunks }))
    }
}

impl Api {
    /// A submitter names a state, and needs `role` on it. A worker names a run that has given it work.
    fn state_of(&self, caller: &Arc<Caller>, role: Role, scope: &str) -> Result<String, Status> {
        if !caller.is_worker() {
            caller.require_on(role, scope)?;
            return check_name("state", scope).map(|()| scope.into()).map_err(invalid);
        }
        let run = self.parts.crew.engagement(scope).filter(|run| run.employs(caller));
        run.map(|run| run.files.state_name.clone())
            .ok_or_else(|| Status::permission_denied("that run has given this worker no work"))
    }
}

fn check_batch(items: &[bytes::Bytes], longest: usize) -> Result<(), Status> {
    if items.len() <= MOST_AT_ONCE && items.iter().all(|item| item.len() <= longest) {
        return Ok(());
    }
    Err(invalid(format!("one call takes at most {MOST_AT_ONCE} items, of at most {longest} bytes each")))
}
