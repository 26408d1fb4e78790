//! The call by which a standby offers to host runners. It has a token of its own, which only coordinators can derive.

use futures::StreamExt;
use hectare_proto::cluster::HostFrame;
use hectare_proto::cluster::hosting_server::Hosting;
use subtle::ConstantTimeEq;
use tonic::{Request, Response, Status, Streaming};

use super::{Api, Replies, Reply, bearer};
use crate::runners::hosting;

#[tonic::async_trait]
impl Hosting for Api {
    type HostStream = Replies<HostFrame>;

    async fn host(&self, request: Request<Streaming<HostFrame>>) -> Reply<Replies<HostFrame>> {
        let secret = bearer(request.metadata()).unwrap_or_default();
        if !bool::from(secret.as_bytes().ct_eq(self.parts.hosting_token.as_bytes())) {
            tracing::info!(target: "audit", from = ?request.remote_addr(), "refused: not a coordinator of this cluster");
            return Err(Status::unauthenticated("only a coordinator with this cluster's state key can host runners"));
        }
        let runners = self.parts.runs.runners.clone();
        let frames = hosting::accept(runners, request.into_inner(), self.parts.registry.timing).await?;
        Ok(Response::new(frames.map(Ok).boxed()))
    }
}
