//! Reaching the coordinator that `HECTARE_COORDINATOR` names, with a token and perhaps TLS.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use hectare_link::Timing;
use hectare_proto::cluster::coordinator_client::CoordinatorClient;
use hectare_proto::cluster::dispatch_client::DispatchClient;
use hectare_proto::cluster::files_client::FilesClient;
use hectare_proto::cluster::hosting_client::HostingClient;
use hectare_proto::cluster::repository_client::RepositoryClient;
use hectare_proto::cluster::sign_in_client::SignInClient;
use hectare_proto::cluster::{Empty, LARGEST_MESSAGE};
use hectare_retry::jittered;
use tokio::task::JoinSet;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Status};

const COORDINATOR: &str = "HECTARE_COORDINATOR";

const ELECTION: Duration = Duration::from_secs(15);

/// Knows where the coordinators are. Only the one that leads is listening.
#[derive(Clone)]
pub struct Dialer {
    endpoints: Vec<Endpoint>,
    token: Bearer,
}

#[derive(Clone)]
pub struct Connection {
    transport: Transport,
    /// For how long a transfer of files tries again. A worker sets it to its lease, so that a transfer outlasts any
    /// break that its link outlasts.
    pub patience: Duration,
}

type Transport = InterceptedService<Channel, Bearer>;

#[derive(Clone)]
pub struct Bearer(Arc<Mutex<Token>>);

pub enum Token {
    Text(String),
    /// It is read for each call, since Kubernetes replaces a service account's token.
    File(PathBuf),
}

impl Dialer {
    /// Gives none if no coordinator is named.
    pub fn from_environment(token_variable: &str) -> anyhow::Result<Option<Dialer>> {
        let Some(urls) = setting(COORDINATOR) else { return Ok(None) };
        let file = || setting(&format!("{token_variable}_FILE")).map(|path| Token::File(path.into()));
        let token = setting(token_variable).map(Token::Text).or_else(file);
        Dialer::with(&urls, token.with_context(|| format!("{COORDINATOR} is set, but {token_variable} is not"))?)
            .map(Some)
    }

    /// `urls` are separated by commas.
    pub fn new(urls: &str, token: &str) -> anyhow::Result<Dialer> {
        Dialer::with(urls, Token::Text(token.into()))
    }

    pub fn with(urls: &str, token: Token) -> anyhow::Result<Dialer> {
        token.header()?;
        let endpoint = |url: &str| endpoint(url.trim()).with_context(|| format!("cannot use {url:?} in {COORDINATOR}"));
        let endpoints = urls.split(',').map(endpoint).collect::<Result<_, _>>()?;
        Ok(Dialer { endpoints, token: Bearer(Arc::new(Mutex::new(token))) })
    }

    /// Also for the connections that it has made.
    pub fn replace_token(&self, token: String) {
        *self.token.0.lock().unwrap_or_else(PoisonError::into_inner) = Token::Text(token);
    }

    /// Among several coordinators, this waits out an election.
    pub async fn connect_patiently(&self) -> anyhow::Result<Connection> {
        let start = Instant::now();
        loop {
            match self.connect().await {
                Err(_) if self.endpoints.len() > 1 && start.elapsed() < ELECTION => {
                    tokio::time::sleep(jittered(Duration::from_millis(300))).await
                }
                other => return other,
            }
        }
    }

    /// Takes the first that answers. One that is paused accepts connections too, so among several each is asked.
    pub async fn connect(&self) -> anyhow::Result<Connection> {
        let mut attempts = JoinSet::new();
        for endpoint in self.endpoints.clone() {
            let token = self.token.clone();
            let is_only = self.endpoints.len() == 1;
            attempts.spawn(async move {
                let failure = |cause: String| format!("{} ({cause})", endpoint.uri());
                let channel = endpoint.connect().await.map_err(|error| failure(root_cause(&error)))?;
                let transport = InterceptedService::new(channel, token);
                let connection = Connection { transport, patience: Timing::default().lease() };
                if is_only || connection.answers().await { Ok(connection) } else { Err(failure("no answer".into())) }
            });
        }
        let mut failures = Vec::new();
        while let Some(attempt) = attempts.join_next().await {
            match attempt? {
                Ok(connection) => return Ok(connection),
                Err(failure) => failures.push(failure),
            }
        }
        bail!("no coordinator answers at {}", failures.join(" or "))
    }
}

impl Connection {
    pub fn coordinator(&self) -> CoordinatorClient<Transport> {
        CoordinatorClient::new(self.transport.clone()).max_decoding_message_size(LARGEST_MESSAGE)
    }

    /// A refusal is an answer too.
    pub async fn answers(&self) -> bool {
        let answer = tokio::time::timeout(Duration::from_secs(3), self.coordinator().ping(Empty {})).await;
        answer.is_ok_and(|answer| !answer.is_err_and(|status| is_transient(&status)))
    }

    pub fn files(&self) -> FilesClient<Transport> {
        FilesClient::new(self.transport.clone()).max_decoding_message_size(LARGEST_MESSAGE)
    }

    pub fn repository(&self) -> RepositoryClient<Transport> {
        RepositoryClient::new(self.transport.clone()).max_decoding_message_size(LARGEST_MESSAGE)
    }

    pub fn sign_in(&self) -> SignInClient<Transport> {
        SignInClient::new(self.transport.clone())
    }

    pub fn hosting(&self) -> HostingClient<Transport> {
        HostingClient::new(self.transport.clone())
    }

    pub fn dispatch(&self) -> DispatchClient<Transport> {
        DispatchClient::new(self.transport.clone()).max_decoding_message_size(LARGEST_MESSAGE)
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let header = self.0.lock().unwrap_or_else(PoisonError::into_inner).header();
        request
            .metadata_mut()
            .insert("authorization", header.map_err(|it| Status::unauthenticated(format!("{it:#}")))?);
        Ok(request)
    }
}

impl Token {
    fn header(&self) -> anyhow::Result<AsciiMetadataValue> {
        let text = match self {
            Token::Text(text) => text.clone(),
            Token::File(path) => {
                std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?
            }
        };
        let header = format!("Bearer {}", text.trim_start_matches('\u{feff}').trim()).parse();
        let mut header: AsciiMetadataValue =
            header.map_err(|_| anyhow!("the token holds characters that no token has"))?;
        header.set_sensitive(true);
        Ok(header)
    }
}

/// A failed call, for a person to read.
pub fn describe(status: Status) -> anyhow::Error {
    match status.source() {
        Some(source) => anyhow!("the connection to the coordinator failed: {}", root_cause(source)),
        None => anyhow!("{}", status.message()),
    }
}

/// Whether the same call may well succeed later.
pub fn is_transient(status: &Status) -> bool {
    status.source().is_some() || matches!(status.code(), Code::Unavailable | Code::Cancelled)
}

fn endpoint(url: &str) -> anyhow::Result<Endpoint> {
    let endpoint = Endpoint::from_shared(url.to_owned())?
        .connect_timeout(Duration::from_secs(5))
        .http2_keep_alive_interval(Duration::from_secs(5))
        .keep_alive_timeout(Duration::from_secs(15));
    match endpoint.uri().scheme_str() {
        Some("http") => Ok(endpoint),
        Some("https") => Ok(endpoint.tls_config(tls()?)?),
        _ => bail!("a coordinator's URL starts with https:// or http://"),
    }
}

fn tls() -> anyhow::Result<ClientTlsConfig> {
    let file = |variable: &str| {
        let read = |path: String| std::fs::read(&path).with_context(|| format!("cannot read {variable} ({path})"));
        setting(variable).map(read).transpose()
    };
    let config = match file("HECTARE_CA_CERT")? {
        Some(authority) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)),
        None => ClientTlsConfig::new().with_enabled_roots(),
    };
    match (file("HECTARE_CLIENT_CERT")?, file("HECTARE_CLIENT_KEY")?) {
        (Some(certificate), Some(key)) => Ok(config.identity(Identity::from_pem(certificate, key))),
        (None, None) => Ok(config),
        _ => bail!("set both HECTARE_CLIENT_CERT and HECTARE_CLIENT_KEY, or neither"),
    }
}

fn setting(variable: &str) -> Option<String> {
    env::var(variable).ok().filter(|value| !value.is_empty())
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
