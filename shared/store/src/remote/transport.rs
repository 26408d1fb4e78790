//! Sends one HTTP request, whichever runtime asks.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use reqwest::redirect::Policy;
use reqwest::{Certificate, ClientBuilder};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use crate::StoreError;

pub const CONNECTING: Duration = Duration::from_secs(5);
const SILENCE: Duration = Duration::from_secs(120);
/// An upload gets a second more for each so many bytes.
const SLOWEST_UPLOAD: u64 = 50_000;
pub const LARGEST_ANSWER: usize = 4 << 30;

/// A pooled connection lives on the runtime that made it, and the callers' runtimes come, go and get busy.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).thread_name("backend").enable_all().build()
});

#[derive(Clone, Debug)]
pub struct Transport(reqwest::Client);

/// What carries a [`Client`](super::client::Client)'s requests.
pub trait Exchange {
    /// An error holds no part of the request.
    fn send(&self, request: http::Request<Bytes>)
    -> impl Future<Output = Result<http::Response<Bytes>, String>> + Send;
}

impl Transport {
    /// Follows no redirect, which could turn a write into a read, or carry a credential to another host.
    pub fn new(builder: ClientBuilder) -> Result<Transport, String> {
        let builder = builder.user_agent(concat!("hectare/", env!("CARGO_PKG_VERSION")));
        let client = builder.redirect(Policy::none()).connect_timeout(CONNECTING).build();
        client.map(Transport).map_err(|error| format!("Cannot set up TLS: {}.", describe(error)))
    }
}

impl Exchange for Transport {
    async fn send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, String> {
        let patience = patience(request.body());
        let client = self.0.clone();
        let request = reqwest::Request::try_from(request).map_err(describe)?;
        let silent = |_| "the server did not answer in time".to_owned();
        let exchange = async move {
            let mut answer = timeout(patience, client.execute(request)).await.map_err(silent)?.map_err(describe)?;
            let mut body = Vec::new();
            while let Some(chunk) = timeout(SILENCE, answer.chunk()).await.map_err(silent)?.map_err(describe)? {
                body.extend_from_slice(&chunk);
                if body.len() > LARGEST_ANSWER {
                    return Err(format!("the answer is over the limit of {} GiB", LARGEST_ANSWER >> 30));
                }
            }
            Ok(http::Response::from(answer).map(|_| body.into()))
        };
        spawn(exchange).await?
    }
}

/// How long to wait for the answer to a request with this body.
pub fn patience(body: &[u8]) -> Duration {
    SILENCE + Duration::from_secs(body.len() as u64 / SLOWEST_UPLOAD)
}

/// Does `work` on the runtime that has the connections.
pub async fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Result<T, String> {
    RUNTIME.as_ref().map_err(ToString::to_string)?.spawn(work).await.map_err(|error| error.to_string())
}

/// The same for a caller that blocks, on a thread of another runtime or of none.
pub fn block_on<T: Send + 'static>(
    work: impl Future<Output = Result<T, StoreError>> + Send + 'static,
) -> Result<T, StoreError> {
    let (sender, receiver) = std::sync::mpsc::channel();
    let runtime = RUNTIME.as_ref().map_err(|error| StoreError::Unavailable(error.to_string()))?;
    runtime.spawn(async move { _ = sender.send(work.await) });
    receiver.recv().map_err(|_| StoreError::Unavailable("the request broke down".into()))?
}

/// Also trusts the certificates in `pem`, which `argument` gave.
pub fn trusting(builder: ClientBuilder, pem: &[u8], argument: &str) -> Result<ClientBuilder, String> {
    let certificates = Certificate::from_pem_bundle(pem).ok().filter(|found| !found.is_empty());
    let certificates = certificates.ok_or_else(|| format!("The {argument} holds no certificate in PEM form."))?;
    Ok(certificates.into_iter().fold(builder, ClientBuilder::add_root_certificate))
}

fn describe(error: reqwest::Error) -> String {
    first_cause(&error.without_url())
}

pub fn first_cause(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
