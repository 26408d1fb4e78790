//! Becoming and staying the one coordinator that leads.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use etcd_client::{
    Certificate, Client, Compare, CompareOp, ConnectOptions, GetOptions, Identity, SortOrder, SortTarget, TlsOptions,
};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hectare_link::VERSION;
use hectare_retry::jittered;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Etcd, Keyring};
use crate::tls::read;

const RENEWALS_IN_A_LEASE: u32 = 10;
const PAUSE: Duration = Duration::from_secs(1);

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

pub struct Candidate {
    client: Client,
    lease: i64,
    lease_length: Duration,
    prefix: String,
    quota: u64,
}

impl Candidate {
    pub async fn connect(options: &EtcdOptions, lease_length: Duration) -> anyhow::Result<Candidate> {
        let password = || std::env::var("HECTARE_ETCD_PASSWORD").context("--etcd-user needs HECTARE_ETCD_PASSWORD");
        let login = options.user.clone().map(|user| password().map(|password| (user, password))).transpose()?;
        // One client for all attempts: in a new one, a member that is down always answers before the others can.
        let client =
            Client::connect(&options.endpoints, Some(connect_options(options)?)).await.context("cannot use --etcd")?;
        let attempt = || async {
            client.clone().update_user(login.clone()).await?;
            client.clone().lease_grant(lease_length.as_secs() as i64, None).await
        };
        let lease = loop {
            let cause = match timeout(lease_length / 2, attempt()).await {
                Ok(Ok(granted)) => break granted.id(),
                Ok(Err(error)) if !super::etcd::is_transient(&error) => return Err(error).context("etcd refused"),
                Ok(Err(error)) => super::etcd::describe(&error),
                Err(_) => "no answer".into(),
            };
            tracing::warn!("waiting for etcd at {}: {cause}", options.endpoints.join(" or "));
            sleep(jittered(PAUSE)).await;
        };
        Ok(Candidate {
            client,
            lease,
            lease_length,
            prefix: options.prefix.trim_end_matches('/').into(),
            quota: options.quota,
        })
    }

    /// Waits for as long as another leads. A lease is not mutual exclusion, so every write checks the election's key.
    pub async fn campaign(&self, keyring: Arc<Keyring>) -> anyhow::Result<Arc<Etcd>> {
        tracing::info!("waiting to lead");

        let won = loop {
            match self.client.clone().campaign(self.election(), VERSION, self.lease).await {
                Err(error) if super::etcd::is_transient(&error) => {
                    tracing::warn!("the election must be tried again: {}", super::etcd::describe(&error));
                    sleep(jittered(PAUSE / 4)).await;
                }
                other => break other.context("cannot hold an election in etcd")?,
            }
        };
        let leader = won.leader().context("etcd named no leader")?;
        let still_leading = Compare::create_revision(leader.key(), CompareOp::Equal, leader.rev());
        let prefix = format!("{}/v1/", self.prefix);
        Ok(Arc::new(Etcd::new(self.client.clone(), prefix, still_leading, keyring, self.quota, self.patience())))
    }

    /// Returns when the lease has run out, or may have: another could be leading by then.
    pub async fn keep_lease(&self) {
        let period = self.lease_length / RENEWALS_IN_A_LEASE;
        let mut renewed = Instant::now();
        let mut next = Instant::now();
        let mut attempts = FuturesUnordered::new();
        // A member that is cut off answers nothing, so no attempt waits for the one before.
        loop {
            tokio::select! {
                biased;
                () = sleep_until(renewed + self.lease_length) => return,
                Some((asked, answer)) = attempts.next() => match answer {
                    Ok(Ok(true)) => renewed = renewed.max(asked),
                    Ok(Ok(false)) => return,
                    Ok(Err(error)) => tracing::debug!(%error, "cannot renew the lease"),
                    Err(_) => tracing::debug!("a member of etcd has not renewed the lease"),
                },
                () = sleep_until(next) => {
                    let asked = Instant::now();
                    let is_overdue = renewed.elapsed() > 2 * period;
                    next = asked + if is_overdue { period / 4 } else { period };
                    attempts.push(async move { (asked, timeout(self.lease_length, self.renew()).await) });
                }
            }
        }
    }

    /// Whether the next to lead is waiting, and has this version, as the workers must.
    pub async fn has_successor(&self) -> bool {
        let in_line = GetOptions::new().with_prefix().with_sort(SortTarget::Create, SortOrder::Ascend);
        let ask = || async { self.client.clone().get(self.election() + "/", Some(in_line.clone())).await };
        let Ok(Ok(answer)) = timeout(self.lease_length / 2, super::etcd::persist(self.patience(), ask)).await else {
            return false;
        };
        answer.kvs().get(1).is_some_and(|next| next.value() == VERSION.as_bytes())
    }

    /// Lets the next one lead at once.
    pub async fn resign(&self) {
        let _ = timeout(PAUSE, self.client.clone().lease_revoke(self.lease)).await;
    }

    /// Tells the others where this one listens, for as long as it has its lease.
    pub async fn advertise(&self, address: &str) -> anyhow::Result<()> {
        let leased = etcd_client::PutOptions::new().with_lease(self.lease);
        let put =
            || async { self.client.clone().put(self.address_key(self.lease), address, Some(leased.clone())).await };
        super::etcd::persist(self.patience(), put).await.map(drop).context("cannot store this coordinator's address")
    }

    /// None if this one leads.
    pub async fn leaders_address(&self) -> anyhow::Result<Option<String>> {
        let leader = self.client.clone().leader(self.election()).await?;
        let Some(lease) = leader.kv().map(|kv| kv.lease()).filter(|lease| *lease != self.lease) else {
            return Ok(None);
        };
        let found = self.client.clone().get(self.address_key(lease), None).await?;
        Ok(found.kvs().first().map(|kv| String::from_utf8_lossy(kv.value()).into()))
    }

    /// For how long calls to etcd are repeated. It is longer than the lease, so that no run fails for an outage that its
    /// coordinator survives.
    fn patience(&self) -> Duration {
        3 * self.lease_length
    }

    fn election(&self) -> String {
        format!("{}/leader", self.prefix)
    }

    fn address_key(&self, lease: i64) -> String {
        format!("{}/addresses/{lease:x}", self.prefix)
    }

    /// Whether there was still a lease. The client renews it once in opening the stream, and tells if it is gone.
    async fn renew(&self) -> Result<bool, etcd_client::Error> {
        match self.client.clone().lease_keep_alive(self.lease).await {
            Err(etcd_client::Error::LeaseKeepAliveError(cause)) if cause == "lease not found" => Ok(false),
            other => other.map(|_| true),
        }
    }
}

fn connect_options(options: &EtcdOptions) -> anyhow::Result<ConnectOptions> {
    let mut settings = ConnectOptions::new()
        .with_connect_timeout(Duration::from_secs(2))
        // etcd hangs up on a client that pings more often than every five seconds.
        .with_keep_alive(Duration::from_secs(6), Duration::from_secs(4))
        .with_require_leader(true)
        .with_auto_token_refresh(options.user.is_some());
    if options.endpoints.iter().any(|url| url.starts_with("https://")) {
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
