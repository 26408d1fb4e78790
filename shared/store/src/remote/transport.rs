//! Sends one HTTP request, whichever runtime asks.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use reqwest::redirect::Policy;
use reqwest::{Certificate, ClientBuilder};
use tokio::runtime::Runtime;
use tokio::time::timeout;

const CONNECTING: Duration = Duration::from_secs(5);
const SILENCE: Duration = Duration::from_secs(120);
/// An upload gets a second more for each so many bytes.
const SLOWEST_UPLOAD: u64 = 50_000;
const LARGEST_ANSWER: usize = 4 << 30;

/// A pooled connection lives on the runtime that made it, and the callers' runtimes come, go and get busy.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).thread_name("backend").enable_all().build()
});

#[derive(Clone, Debug)]
pub struct Transport(reqwest::Client);

impl Transport {
    /// Follows no redirect, which could turn a write into a read, or carry a credential to another host.
    pub fn new(builder: ClientBuilder) -> Result<Transport, String> {
        let builder = builder.user_agent(concat!("hectare/", env!("CARGO_PKG_VERSION")));
        let client = builder.redirect(Policy::none()).connect_timeout(CONNECTING).build();
        client.map(Transport).map_err(|error| format!("Cannot set up TLS: {}.", describe(error)))
    }

    /// An error holds no part of the request.
    pub async fn send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, String> {
        let patience = SILENCE + Duration::from_secs(request.body().len() as u64 / SLOWEST_UPLOAD);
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
        let runtime = RUNTIME.as_ref().map_err(ToString::to_string)?;
        runtime.spawn(exchange).await.map_err(|error| error.to_string())?
    }
}

/// Also trusts the certificates in `pem`, which `argument` gave.
pub fn trusting(builder: ClientBuilder, pem: &[u8], argument: &str) -> Result<ClientBuilder, String> {
    let certificates = Certificate::from_pem_bundle(pem).ok().filter(|found| !found.is_empty());
    let certificates = certificates.ok_or_else(|| format!("The {argument} holds no certificate in PEM form."))?;
    Ok(certificates.into_iter().fold(builder, ClientBuilder::add_root_certificate))
}

fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
