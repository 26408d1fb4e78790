//! What one issuer publishes: its endpoints, and its keys as they rotate.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tonic::Status;

use crate::policy::{Issuer, check_url, http_client};

/// A key that the issuer has withdrawn is refused after this long.
const FRESH_FOR: Duration = Duration::from_secs(300);
/// While the issuer cannot be reached, its last keys serve for this long.
const USABLE_FOR: Duration = Duration::from_secs(6 * 3600);
/// Anyone can send a token with an unknown key, and must not make the coordinator flood the issuer.
const BETWEEN_FETCHES: Duration = Duration::from_secs(1);
/// After a failure, callers with known keys are not made to wait for the issuer again so soon.
const BETWEEN_RETRIES: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Provider {
    pub issuer: Issuer,
    pub http: reqwest::Client,
    known: std::sync::Mutex<Known>,
    /// Held during a fetch.
    fetching: Mutex<()>,
}

#[derive(Clone, Default)]
struct Known {
    keys: Option<(Instant, Arc<Vec<Jwk>>)>,
    last_attempt: Option<Instant>,
    failure: Option<String>,
}

#[derive(Deserialize)]
pub struct Metadata {
    issuer: String,
    jwks_uri: String,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<serde_json::Value>,
}

impl Provider {
    pub fn new(issuer: Issuer) -> Result<Provider, Status> {
        let http =
            http_client(issuer.authority.as_deref(), TIMEOUT).map_err(|error| Status::internal(error.to_string()))?;
        Ok(Provider { issuer, http, known: Default::default(), fetching: Mutex::default() })
    }

    /// The keys that may have made a signature. Unless they `may_be_stale`, they are ones that were fetched after this call began.
    pub async fn keys(&self, id: Option<&str>, may_be_stale: bool) -> Result<Vec<DecodingKey>, Status> {
        let asked = Instant::now();
        let known = self.known();
        let is_fresh = known.keys.as_ref().is_some_and(|(fetched, _)| fetched.elapsed() < FRESH_FOR);
        let has_just_failed =
            known.failure.is_some() && known.last_attempt.is_some_and(|it| it.elapsed() < BETWEEN_RETRIES);
        if !may_be_stale || !(is_fresh || has_just_failed && known.keys.is_some()) {
            self.fetch_since(asked).await;
        }
        let Known { keys, failure, .. } = self.known();
        let usable = keys.filter(|(fetched, _)| fetched.elapsed() < USABLE_FOR && (may_be_stale || failure.is_none()));
        let (_, keys) = usable.ok_or_else(|| self.unavailable(failure.unwrap_or_default()))?;
        let fitting = keys.iter().filter(|key| id.is_none() || key.common.key_id.as_deref() == id);
        Ok(fitting.filter_map(|key| DecodingKey::from_jwk(key).ok()).collect())
    }

    pub async fn metadata(&self) -> anyhow::Result<Metadata> {
        let url = format!("{}/.well-known/openid-configuration", self.issuer.url.trim_end_matches('/'));
        let metadata: Metadata = self.get(&url).await?;
        ensure!(metadata.issuer == self.issuer.url, "it calls itself {:?}", metadata.issuer);
        Ok(metadata)
    }

    pub fn unavailable(&self, cause: impl std::fmt::Display) -> Status {
        Status::unavailable(format!("the coordinator cannot use the issuer {:?}: {cause:#}", self.issuer.name))
    }

    /// Callers that wait together share one fetch.
    async fn fetch_since(&self, asked: Instant) {
        let _alone = self.fetching.lock().await;
        match self.known().last_attempt {
            Some(last) if last >= asked => return,
            Some(last) => tokio::time::sleep(BETWEEN_FETCHES.saturating_sub(last.elapsed())).await,
            None => {}
        }
        let began = Instant::now();
        let fetched = self.fetch().await.map_err(|error| format!("{error:#}"));
        let mut known = crate::lock(&self.known);
        known.last_attempt = Some(began);
        known.failure = fetched.as_ref().err().cloned();
        match fetched {
            Ok(keys) => known.keys = Some((began, Arc::new(keys))),
            Err(cause) => tracing::warn!(issuer = self.issuer.name, "cannot fetch the issuer's keys: {cause}"),
        }
    }

    /// A key of a kind that is unknown here must not spoil the others.
    async fn fetch(&self) -> anyhow::Result<Vec<Jwk>> {
        let url = match self.issuer.keys_url.clone() {
            Some(url) => url,
            None => self.metadata().await?.jwks_uri,
        };
        let keys = self.get::<KeySet>(&url).await?.keys.into_iter().filter_map(|key| serde_json::from_value(key).ok());
        Ok(keys.filter(|key: &Jwk| key.common.public_key_use != Some(PublicKeyUse::Encryption)).collect())
    }

    async fn get<T: DeserializeOwned>(&self, url: &str) -> anyhow::Result<T> {
        check_url(url).map_err(anyhow::Error::msg)?;
        let mut request = self.http.get(url);
        if let Some(path) = &self.issuer.token_file {
            let token =
                tokio::fs::read_to_string(path).await.with_context(|| format!("cannot read {}", path.display()))?;
            request = request.bearer_auth(token.trim());
        }
        Ok(request.send().await?.error_for_status()?.json().await?)
    }

    fn known(&self) -> Known {
        crate::lock(&self.known).clone()
    }
}
