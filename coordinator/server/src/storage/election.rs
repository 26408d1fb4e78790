//! Becoming and staying the one coordinator that leads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use etcd_client::{Certificate, Client, Compare, CompareOp, ConnectOptions, Identity, TlsOptions};
use tokio::time::{sleep, timeout};

use super::{Etcd, Keyring};
use crate::options::{EtcdOptions, read};

const LEASE: Duration = Duration::from_secs(10);
const RENEWAL_PERIOD: Duration = Duration::from_secs(1);

pub struct Candidate {
    client: Client,
    lease: i64,
    prefix: String,
    quota: u64,
}

impl Candidate {
    pub async fn connect(options: &EtcdOptions) -> anyhow::Result<Candidate> {
        let settings = connect_options(options)?;
        let attempt = || async {
            let mut client = Client::connect(&options.endpoints, Some(settings.clone())).await?;
            let lease = client.lease_grant(LEASE.as_secs() as i64, None).await?.id();
            Ok((client, lease))
        };
        let (client, lease) = loop {
            match timeout(LEASE / 2, attempt()).await {
                Ok(Ok(connected)) => break connected,
                Ok(Err(error)) if !super::etcd::is_transient(&error) => return Err(error).context("etcd refused"),
                _ => tracing::warn!("waiting for etcd at {}", options.endpoints.join(" or ")),
            }
            sleep(RENEWAL_PERIOD).await;
        };
        Ok(Candidate { client, lease, prefix: options.prefix.trim_end_matches('/').into(), quota: options.quota })
    }

    /// Waits for as long as another leads. A lease is not mutual exclusion, so every write checks the election's key.
    pub async fn campaign(&self, keyring: Arc<Keyring>) -> anyhow::Result<Etcd> {
        tracing::info!("waiting to lead");
        let election = format!("{}/leader", self.prefix);
        let won = loop {
            match self.client.clone().campaign(election.as_str(), "", self.lease).await {
                Err(error) if super::etcd::is_transient(&error) => sleep(RENEWAL_PERIOD).await,
                other => break other.context("cannot hold an election in etcd")?,
            }
        };
        let leader = won.leader().context("etcd named no leader")?;
        let still_leading = Compare::create_revision(leader.key(), CompareOp::Equal, leader.rev());
        Ok(Etcd::new(self.client.clone(), format!("{}/v1/", self.prefix), still_leading, keyring, self.quota))
    }

    /// Returns when the lease has run out, or may have: another could be leading by then.
    pub async fn keep_lease(&self) {
        let mut renewed = Instant::now();
        while renewed.elapsed() < LEASE {
            let asked = Instant::now();
            match timeout(LEASE / 4, super::etcd::persist(|| self.renew())).await {
                Ok(Ok(true)) => renewed = asked,
                Ok(Ok(false)) => return,
                Ok(Err(error)) => tracing::warn!(%error, "cannot renew the lease"),
                Err(_) => tracing::warn!("etcd has not renewed the lease"),
            }
            tokio::time::sleep_until((asked + RENEWAL_PERIOD).into()).await;
        }
    }

    /// Lets the next one lead at once.
    pub async fn resign(&self) {
        let _ = timeout(RENEWAL_PERIOD, self.client.clone().lease_revoke(self.lease)).await;
    }

    /// Tells the others where this one listens, for as long as it has its lease.
    pub async fn advertise(&self, address: &str) -> anyhow::Result<()> {
        let leased = etcd_client::PutOptions::new().with_lease(self.lease);
        let put =
            || async { self.client.clone().put(self.address_key(self.lease), address, Some(leased.clone())).await };
        super::etcd::persist(put).await.map(drop).context("cannot store this coordinator's address")
    }

    /// None if this one leads.
    pub async fn leaders_address(&self) -> anyhow::Result<Option<String>> {
        let leader = self.client.clone().leader(format!("{}/leader", self.prefix)).await?;
        let Some(lease) = leader.kv().map(|kv| kv.lease()).filter(|lease| *lease != self.lease) else {
            return Ok(None);
        };
        let found = self.client.clone().get(self.address_key(lease), None).await?;
        Ok(found.kvs().first().map(|kv| String::from_utf8_lossy(kv.value()).into()))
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
        .with_keep_alive(Duration::from_secs(10), Duration::from_secs(10))
        .with_require_leader(true);
    if let Some(user) = &options.user {
        let password = std::env::var("HECTARE_ETCD_PASSWORD").context("--etcd-user needs HECTARE_ETCD_PASSWORD")?;
        settings = settings.with_user(user, password).with_auto_token_refresh(true);
    }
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
