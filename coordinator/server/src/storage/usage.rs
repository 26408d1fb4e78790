//! How much of etcd's database is in use, for a user to whom etcd refuses `Status`. Its metrics tell anyone.

use std::time::{Duration, Instant};

use futures::future::select_ok;
use hectare_store::StoreError;
use reqwest::{Certificate, Client, Identity};
use tokio::sync::Mutex;

use super::{EtcdOptions, Stored};
use crate::tls::read;

const METRIC: &str = "etcd_mvcc_db_total_size_in_use_in_bytes ";
const PATIENCE: Duration = Duration::from_secs(10);
/// The page is large, and every upload asks.
const REUSE: Duration = Duration::from_secs(1);

pub(super) struct Metrics {
    client: Client,
    urls: Vec<String>,
    last: Mutex<Option<(Instant, u64)>>,
}

impl Metrics {
    pub fn new(options: &EtcdOptions) -> anyhow::Result<Metrics> {
        let uses_system_roots = options.uses_tls() && options.ca.is_none();
        let mut builder = Client::builder().no_proxy().timeout(PATIENCE).tls_built_in_root_certs(uses_system_roots);
        if let Some(authority) = &options.ca {
            let certificates = Certificate::from_pem_bundle(read(authority)?.as_ref())?;
            builder = certificates.into_iter().fold(builder, |builder, it| builder.add_root_certificate(it));
        }
        if let Some((certificate, key)) = options.cert.as_ref().zip(options.key.as_ref()) {
            let pem: [&[u8]; 3] = [&read(certificate)?, b"\n", &read(key)?];
            builder = builder.identity(Identity::from_pem(&pem.concat())?);
        }
        let url = |member: &String| {
            let scheme = if member.contains("://") { "" } else { "http://" };
            format!("{scheme}{}/metrics", member.trim_end_matches('/'))
        };
        Ok(Metrics { client: builder.build()?, urls: options.endpoints.iter().map(url).collect(), last: None.into() })
    }

    /// The bytes in use at the member that answers first.
    pub async fn used(&self) -> Stored<u64> {
        let mut last = self.last.lock().await;
        if let Some((_, used)) = last.filter(|(when, _)| when.elapsed() < REUSE) {
            return Ok(used);
        }
        let answer = select_ok(self.urls.iter().map(|url| Box::pin(self.ask(url)))).await;
        let (used, _) = answer.map_err(|cause| {
            StoreError::Unavailable(format!("etcd tells this user no Status, and its /metrics failed: {cause:#}"))
        })?;
        *last = Some((Instant::now(), used));
        Ok(used)
    }

    async fn ask(&self, url: &str) -> anyhow::Result<u64> {
        let page = self.client.get(url).send().await?.error_for_status()?.text().await?;
        let value = page.lines().find_map(|line| line.strip_prefix(METRIC)?.parse::<f64>().ok());
        value.map(|bytes| bytes as u64).ok_or_else(|| anyhow::anyhow!("it has no {METRIC}"))
    }
}
