//! The connection to etcd: TLS, signing in, and repeating a call while the cluster is unavailable.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::Args;
use etcd_client::{Certificate, Client, ConnectOptions, Error, Identity, TlsOptions};
use hectare_retry::jittered;
use hectare_store::StoreError;
use tokio::sync::Mutex;
use tonic::Code;

use super::Stored;
use crate::tls::read;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// The client picks a member at random for each call, so with one down the first few attempts follow at once.
const FIRST_PAUSES_MS: [u64; 10] = [0, 0, 0, 0, 0, 10, 20, 50, 100, 200];
const PAUSE_MS: u64 = 300;
/// etcd's words for a token that has expired, that is older than the last change of a user or a role, or that is
/// missing. Their codes differ by version and by service, so etcd's own client goes by these too.
const STALE_LOGIN: [&str; 4] =
    ["invalid auth token", "revision of auth store is old", "revision in header is old", "user name is empty"];

#[derive(Args)]
pub struct EtcdOptions {
    /// The members of the etcd cluster
    #[arg(long = "etcd", value_name = "URL[,URL]", value_delimiter = ',', required = true)]
    pub endpoints: Vec<String>,
    /// What all keys start with
    #[arg(long = "etcd-prefix", value_name = "PREFIX", default_value = "/hectare")]
    pub prefix: String,
    /// The user whose password HECTARE_ETCD_PASSWORD gives
    #[arg(long = "etcd-user", value_name = "NAME")]
    pub user: Option<String>,
    /// The authority that signed etcd's certificates, in PEM
    #[arg(long = "etcd-ca", value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// The certificate to show to etcd
    #[arg(long = "etcd-cert", value_name = "FILE", requires = "key")]
    pub cert: Option<PathBuf>,
    /// Its private key
    #[arg(long = "etcd-key", value_name = "FILE", requires = "cert")]
    pub key: Option<PathBuf>,
    /// etcd's --quota-backend-bytes
    #[arg(long = "etcd-quota", value_name = "BYTES", default_value_t = 2 << 30)]
    pub quota: u64,
}

impl EtcdOptions {
    pub(super) fn uses_tls(&self) -> bool {
        self.endpoints.iter().any(|url| url.starts_with("https://"))
    }
}

pub(super) struct Connection {
    client: Client,
    /// The user and the password.
    login: Option<(String, String)>,
    /// When the present token was asked for.
    signed_in: Mutex<Option<Instant>>,
    /// For how long a call is repeated while etcd is unavailable.
    patience: Duration,
}

impl Connection {
    /// Sends nothing yet.
    pub async fn new(options: &EtcdOptions, patience: Duration) -> anyhow::Result<Connection> {
        let password = || std::env::var("HECTARE_ETCD_PASSWORD").context("--etcd-user needs HECTARE_ETCD_PASSWORD");
        let login = options.user.clone().map(|user| password().map(|password| (user, password))).transpose()?;
        // One client for all attempts: in a new one, a member that is down always answers before the others can.
        let client = Client::connect(&options.endpoints, Some(connect_options(options)?)).await;
        Ok(Connection { client: client.context("cannot use --etcd")?, login, signed_in: Mutex::new(None), patience })
    }

    /// Makes the call once, or once more if it has to sign in again.
    pub async fn call<T, F: Future<Output = Result<T, Error>>>(&self, call: impl Fn(Client) -> F) -> Result<T, Error> {
        let sent = Instant::now();
        match call(self.client.clone()).await {
            Err(error) if self.login.is_some() && is_stale_login(&error) => {
                self.sign_in_unless_since(sent).await?;
                call(self.client.clone()).await
            }
            outcome => outcome,
        }
    }

    /// Tries again if a member is down or the cluster is electing: the client goes on to another.
    pub async fn persist<T, F: Future<Output = Result<T, Error>>>(&self, call: impl Fn(Client) -> F) -> Stored<T> {
        let mut cause = String::new();
        let start = Instant::now();
        let pauses = FIRST_PAUSES_MS.into_iter().chain(std::iter::repeat(PAUSE_MS));
        for pause in pauses.take_while(|_| start.elapsed() < self.patience) {
            if pause > 0 {
                tokio::time::sleep(jittered(Duration::from_millis(pause))).await;
            }
            match tokio::time::timeout(CALL_TIMEOUT, self.call(&call)).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) if self.is_transient(&error) => cause = describe(&error),
                Ok(Err(error)) => return Err(StoreError::Unavailable(format!("etcd refused: {}", describe(&error)))),
                Err(_) => cause = format!("no answer in {} seconds", CALL_TIMEOUT.as_secs()),
            }
        }
        Err(StoreError::Unavailable(format!("etcd is unavailable: {cause}")))
    }

    /// Calls that fail together sign in once, since etcd takes long to check a password.
    pub async fn sign_in_unless_since(&self, moment: Instant) -> Result<(), Error> {
        // A member that is cut off answers nothing, and must not keep the others from being asked.
        let signed_in = tokio::time::timeout(Duration::from_secs(1), self.signed_in.lock()).await.ok();
        if signed_in.as_ref().is_some_and(|last| last.is_some_and(|last| last > moment)) {
            return Ok(());
        }
        let asked = Instant::now();
        self.client.clone().update_user(self.login.clone()).await?;
        signed_in.into_iter().for_each(|mut last| *last = Some(asked));
        Ok(())
    }

    pub fn is_transient(&self, error: &Error) -> bool {
        match error {
            // Users may have changed once more since we signed in.
            _ if is_stale_login(error) => self.login.is_some(),
            _ if is_forbidden(error) => false,
            // etcd gives no code to a dropped proposal, nor to any error of an election.
            Error::GRpcStatus(status) => {
                hectare_client::is_transient(status) || matches!(status.code(), Code::DeadlineExceeded | Code::Unknown)
            }
            other => matches!(other, Error::TransportError(_) | Error::IoError(_)),
        }
    }
}

/// Whether the user's roles do not allow the call. The election service gives that no code.
pub(super) fn is_forbidden(error: &Error) -> bool {
    matches!(error, Error::GRpcStatus(status) if status.message().ends_with(": permission denied") && status.code() != Code::Unavailable)
}

pub(super) fn describe(error: &Error) -> String {
    match error {
        Error::GRpcStatus(status) => status.message().to_owned(),
        other => other.to_string(),
    }
}

fn is_stale_login(error: &Error) -> bool {
    matches!(error, Error::GRpcStatus(status) if STALE_LOGIN.iter().any(|words| status.message().contains(words)))
}

fn connect_options(options: &EtcdOptions) -> anyhow::Result<ConnectOptions> {
    let mut settings = ConnectOptions::new()
        .with_connect_timeout(Duration::from_secs(2))
        // etcd hangs up on a client that pings more often than every five seconds.
        .with_keep_alive(Duration::from_secs(6), Duration::from_secs(4))
        .with_require_leader(true);
    if options.uses_tls() {
        let mut tls = match &options.ca {
            Some(authority) => TlsOptions::new().ca_certificate(Certificate::from_pem(read(authority)?)),
            None => TlsOptions::new().with_enabled_roots(),
        };
        if let Some((certificate, key)) = options.cert.as_ref().zip(options.key.as_ref()) {
            tls = tls.identity(Identity::from_pem(read(certificate)?, read(key)?));
        }
        settings = settings.with_tls(tls);
    }
    Ok(settings)
}
