//! The gRPC services and the web page, on one port.
//! A call's token is checked before its message is read, and its role and scope before anything else.

mod coordinator;
mod estate;
mod files;
mod hosting;
mod origins;
mod sign_in;
mod web;
mod workers;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::State;
use axum::middleware::{Next, from_fn_with_state};
use futures::stream::BoxStream;
use hectare_proto::cluster::LARGEST_MESSAGE;
use hectare_proto::cluster::coordinator_server::CoordinatorServer;
use hectare_proto::cluster::dispatch_server::DispatchServer;
use hectare_proto::cluster::files_server::FilesServer;
use hectare_proto::cluster::hosting_server::HostingServer;
use hectare_proto::cluster::repository_server::RepositoryServer;
use hectare_proto::cluster::sign_in_server::SignInServer;
use tokio_rustls::TlsAcceptor;
use tonic::metadata::MetadataMap;
use tonic::server::NamedService;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::caller::Caller;
use crate::leader::Leader;
use crate::status::{invalid, status};
use crate::tls;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
struct Api {
    parts: Arc<Leader>,
    /// The locks that state commands hold, by id.
    locks: Arc<Mutex<HashMap<String, coordinator::CommandLock>>>,
}

pub async fn serve(tls: Option<TlsAcceptor>, address: SocketAddr, parts: Arc<Leader>) -> anyhow::Result<()> {
    let incoming = TcpIncoming::from(hectare_telemetry::listen(address).await?);
    tracing::info!("leading, and listening on {}", incoming.local_addr()?);
    let api = Api { parts: parts.clone(), locks: Arc::default() };
    let services = Routes::new(CoordinatorServer::new(api.clone()).max_decoding_message_size(LARGEST_MESSAGE))
        .add_service(FilesServer::new(api.clone()).max_decoding_message_size(LARGEST_MESSAGE))
        .add_service(RepositoryServer::new(api.clone()).max_decoding_message_size(LARGEST_MESSAGE))
        .add_service(DispatchServer::new(api.clone()).max_decoding_message_size(LARGEST_MESSAGE));
    let guarded = services.into_axum_router().layer(from_fn_with_state(parts, guard));
    let sign_in_path = format!("/{}/{{call}}", SignInServer::<Api>::NAME);
    let hosting_path = format!("/{}/Host", HostingServer::<Api>::NAME);
    let routes = guarded
        .route_service(&hosting_path, HostingServer::new(api.clone()))
        .route_service(&sign_in_path, SignInServer::new(api.clone()))
        .merge(web::routes(api))
        .fallback(web::not_found);
    let mut server = Server::builder()
        .accept_http1(true)
        .http2_keepalive_interval(Some(Duration::from_secs(10)))
        .http2_keepalive_timeout(Some(Duration::from_secs(50)));
    let router = server.add_routes(routes.into());
    let incoming = incoming.with_nodelay(Some(true));
    Ok(match tls {
        Some(tls) => router.serve_with_incoming(tls::secure(incoming, tls)).await,
        None => router.serve_with_incoming(incoming).await,
    }?)
}

async fn guard(
    State(parts): State<Arc<Leader>>,
    request: axum::extract::Request,
    next: Next,
) -> axum::response::Response {
    match authenticate(&parts, request).await {
        Ok(request) => next.run(request).await,
        Err(refusal) => refusal.into_http(),
    }
}

/// Adds the caller to the request.
async fn authenticate(parts: &Leader, request: axum::extract::Request) -> Result<axum::extract::Request, Status> {
    let (mut head, body) = request.into_parts();
    let metadata = MetadataMap::from_headers(head.headers.clone());
    let token = bearer(&metadata);
    let unknown = || Err(Status::unauthenticated("the coordinator does not know this token"));
    let caller = match token.map(|token| (token, parts.tokens.identify(token))) {
        Some((_, Some(caller))) if caller.has_expired() => Err(Status::unauthenticated("the token has expired")),
        Some((_, Some(caller))) => Ok(caller),
        Some((token, None)) => parts.sign_in.identify(token).await.unwrap_or_else(unknown).map(Arc::new),
        None => unknown().map(Arc::new),
    };
    let caller = caller.inspect_err(|refusal| {
        let from = Request::from_parts(Default::default(), head.extensions.clone(), ()).remote_addr();
        tracing::info!(target: "audit", ?from, "refused: {}", refusal.message());
    })?;
    head.extensions.insert(caller);
    Ok(axum::extract::Request::from_parts(head, body))
}

fn bearer(metadata: &MetadataMap) -> Option<&str> {
    metadata.get("authorization")?.to_str().ok()?.strip_prefix("Bearer ")
}

fn open<T>(request: Request<T>) -> Result<(Arc<Caller>, T), Status> {
    let caller = request.extensions().get().cloned().ok_or_else(|| Status::unauthenticated("no token"))?;
    Ok((caller, request.into_inner()))
}
