//! Becoming and staying the one coordinator that leads.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use etcd_client::{Client, Compare, CompareOp, GetOptions, PutOptions, SortOrder, SortTarget};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hectare_link::VERSION;
use hectare_retry::jittered;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::connection::{Connection, describe};
use super::usage::Metrics;
use super::{Etcd, EtcdOptions, Keyring};

const RENEWALS_IN_A_LEASE: u32 = 10;
const PAUSE: Duration = Duration::from_secs(1);

pub struct Candidate {
    connection: Arc<Connection>,
    metrics: Arc<Metrics>,
    lease: i64,
    lease_length: Duration,
    prefix: String,
    quota: u64,
}

impl Candidate {
    pub async fn connect(options: &EtcdOptions, lease_length: Duration) -> anyhow::Result<Candidate> {
        // Calls are repeated for longer than the lease, so that no run fails for an outage that its coordinator survives.
        let connection = Arc::new(Connection::new(options, 3 * lease_length).await?);
        let metrics = Arc::new(Metrics::new(options).context("cannot use etcd's certificates")?);
        let attempt = || async {
            connection.sign_in_unless_since(std::time::Instant::now()).await?;
            connection
                .call(|mut client| async move { client.lease_grant(lease_length.as_secs() as i64, None).await })
                .await
        };
        let lease = loop {
            let cause = match timeout(lease_length / 2, attempt()).await {
                Ok(Ok(granted)) => break granted.id(),
                Ok(Err(error)) if !connection.is_transient(&error) => return Err(error).context("etcd refused"),
                Ok(Err(error)) => describe(&error),
                Err(_) => "no answer".into(),
            };
            tracing::warn!("waiting for etcd at {}: {cause}", options.endpoints.join(" or "));
            sleep(jittered(PAUSE)).await;
        };
        Ok(Candidate {
            connection,
            metrics,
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
            match self
                .connection
                .call(|mut client| async move { client.campaign(self.election(), VERSION, self.lease).await })
                .await
            {
                Err(error) if self.connection.is_transient(&error) => {
                    tracing::warn!("the election must be tried again: {}", describe(&error));
                    sleep(jittered(PAUSE / 4)).await;
                }
                other => break other.context("cannot hold an election in etcd")?,
            }
        };
        let leader = won.leader().context("etcd named no leader")?;
        let still_leading = Compare::create_revision(leader.key(), CompareOp::Equal, leader.rev());
        let prefix = format!("{}/v1/", self.prefix);
        Ok(Arc::new(Etcd::new(
            self.connection.clone(),
            self.metrics.clone(),
            prefix,
            still_leading,
            keyring,
            self.quota,
        )))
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
        let in_line = &GetOptions::new().with_prefix().with_sort(SortTarget::Create, SortOrder::Ascend);
        let ask = |mut client: Client| async move { client.get(self.election() + "/", Some(in_line.clone())).await };
        let Ok(Ok(answer)) = timeout(self.lease_length / 2, self.connection.persist(ask)).await else {
            return false;
        };
        answer.kvs().get(1).is_some_and(|next| next.value() == VERSION.as_bytes())
    }

    /// Lets the next one lead at once.
    pub async fn resign(&self) {
        let _ = timeout(PAUSE, self.connection.call(|mut client| async move { client.lease_revoke(self.lease).await }))
            .await;
    }

    /// Tells the others where this one listens, for as long as it has its lease.
    pub async fn advertise(&self, address: &str) -> anyhow::Result<()> {
        let leased = &PutOptions::new().with_lease(self.lease);
        let put = |mut client: Client| async move {
            client.put(self.address_key(self.lease), address, Some(leased.clone())).await
        };
        self.connection.persist(put).await.map(drop).context("cannot store this coordinator's address")
    }

    /// None if this one leads.
    pub async fn leaders_address(&self) -> anyhow::Result<Option<String>> {
        let leader = self.connection.call(|mut client| async move { client.leader(self.election()).await }).await?;
        let Some(lease) = leader.kv().map(|kv| kv.lease()).filter(|lease| *lease != self.lease) else {
            return Ok(None);
        };
        let found =
            self.connection.call(|mut client| async move { client.get(self.address_key(lease), None).await }).await?;
        Ok(found.kvs().first().map(|kv| String::from_utf8_lossy(kv.value()).into()))
    }

    fn election(&self) -> String {
        format!("{}/leader", self.prefix)
    }

    fn address_key(&self, lease: i64) -> String {
        format!("{}/addresses/{lease:x}", self.prefix)
    }

    /// Whether there was still a lease. The client renews it once in opening the stream, and tells if it is gone.
    async fn renew(&self) -> Result<bool, etcd_client::Error> {
        match self.connection.call(|mut client| async move { client.lease_keep_alive(self.lease).await }).await {
            Err(etcd_client::Error::LeaseKeepAliveError(cause)) if cause == "lease not found" => Ok(false),
            other => other.map(|_| true),
        }
    }
}
