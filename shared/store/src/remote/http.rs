//! The `http` backend: one state at one address, and a lock if the server has one. It has no place for a journal.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use hectare_retry::Backoff;
use http::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use url::Url;

use super::client::{Client, Headers, HttpResponse, Request, Retries, base64, md5};
use super::transport::{Transport, trusting};
use super::{Locking, Objects, Result, Service, Unlocking};
use crate::lock_info::LockInfo;
use crate::{DEFAULT_WORKSPACE, Settings, StoreError};

const JSON: &str = "application/json";
const REDIRECTS: usize = 10;

pub struct Http {
    client: Client,
    update: Target,
    lock: Option<Target>,
    unlock: Option<Target>,
}

struct Target {
    method: Method,
    url: Url,
    headers: Headers,
}

impl Http {
    pub fn new(settings: &Settings) -> Result<Http, String> {
        let seconds = |name, usual| Ok::<_, String>(Duration::from_secs(settings.number(name)?.unwrap_or(usual)));
        let retries = Retries {
            count: settings.number("retry_max")?.unwrap_or(2),
            backoff: Backoff::doubling(seconds("retry_wait_min", 1)?, seconds("retry_wait_max", 30)?),
        };
        let optional = |address, method, usual| {
            settings.text(address).map(|_| Target::new(settings, address, method, usual)).transpose()
        };
        Ok(Http {
            // Any server may stand here, and its errors may quote the state.
            client: Client { transport: transport(settings)?, signer: None, retries, read_error: |_| None },
            update: Target::new(settings, "address", "update_method", "POST")?,
            lock: optional("lock_address", "lock_method", "LOCK")?,
            unlock: optional("unlock_address", "unlock_method", "UNLOCK")?,
        })
    }

    fn purpose(&self, verb: &str, workspace: &str) -> Result<String> {
        match workspace {
            DEFAULT_WORKSPACE => Ok(format!("{verb} {}", self.address(workspace))),
            _ => Err(no_workspaces()),
        }
    }

    /// A read follows any redirect; a write, only one that keeps its method. Credentials stay with their origin.
    async fn send(
        &self,
        purpose: String,
        target: &Target,
        method: &Method,
        mut url: Url,
        body: Bytes,
    ) -> Result<HttpResponse> {
        for _ in 0..REDIRECTS {
            let headers = if url.origin() == target.url.origin() { &target.headers[..] } else { &[] };
            let request = Request::new(method.clone(), url.as_str()).headers(headers);
            let request = if body.is_empty() { request } else { request.body(JSON, body.clone()).with_md5() };
            let answer = self.client.send(purpose.clone(), request).await?;
            let may_follow = matches!((answer.status.as_u16(), method), (307 | 308, _) | (301..=303, &Method::GET));
            match answer.header("location").and_then(|next| url.join(next).ok()) {
                Some(next) if may_follow => url = next,
                _ => return Ok(answer),
            }
        }
        Err(StoreError::Refused(format!("Cannot {purpose}: it redirects more than {REDIRECTS} times.")))
    }

    async fn send_note(&self, purpose: String, target: &Target, note: &LockInfo) -> Result<Option<LockInfo>> {
        let answer = self.send(purpose, target, &target.method, target.url.clone(), note.to_json().into()).await?;
        match answer.status {
            StatusCode::LOCKED | StatusCode::CONFLICT => Ok(Some(LockInfo::from_json(&answer.body))),
            _ => answer.success().map(|_| None),
        }
    }
}

#[async_trait]
impl Service for Http {
    fn address(&self, _: &str) -> String {
        without_query(&self.update.url)
    }

    async fn workspaces(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn read(&self, workspace: &str) -> Result<Option<Bytes>> {
        let purpose = self.purpose("read", workspace)?;
        let url = self.update.url.clone();
        let answer = self.send(purpose.clone(), &self.update, &Method::GET, url, Bytes::new()).await?;
        if answer.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        Ok(Some(answer.success()?.body))
    }

    async fn write(&self, workspace: &str, state: Bytes, lock: Option<&LockInfo>) -> Result<()> {
        let mut url = self.update.url.clone();
        if let Some(lock) = lock {
            url.query_pairs_mut().append_pair("ID", &lock.id);
        }
        let purpose = self.purpose("write", workspace)?;
        self.send(purpose, &self.update, &self.update.method, url, state).await?.success().map(drop)
    }

    async fn delete_workspace(&self, _: &str) -> Result<()> {
        Err(no_workspaces())
    }

    async fn lock(&self, workspace: &str, note: LockInfo) -> Result<Locking> {
        let Some(target) = &self.lock else { return Ok(Locking::Unsupported) };
        match self.send_note(self.purpose("lock", workspace)?, target, &note).await? {
            Some(holder) if holder.id != note.id => Ok(Locking::HeldBy(holder)),
            _ => Ok(Locking::Taken(note)),
        }
    }

    async fn unlock(&self, workspace: &str, note: &LockInfo) -> Result<Unlocking> {
        let Some(target) = &self.unlock else { return Ok(Unlocking::NotLocked) };
        let holder = self.send_note(self.purpose("unlock", workspace)?, target, note).await?;
        Ok(holder.map_or(Unlocking::Released, Unlocking::HeldBy))
    }

    fn journal(self: Arc<Self>, _: &str) -> Option<(Arc<dyn Objects>, String)> {
        None
    }
}

impl Target {
    fn new(settings: &Settings, address: &str, method: &str, usual_method: &str) -> Result<Target, String> {
        let url = Url::parse(&settings.required(address)?).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| format!("The {address} must be an HTTP or HTTPS URL."))?;
        let verb = settings.text(method).unwrap_or(usual_method.into());
        let method = verb.parse().map_err(|_| format!("The {method} is not a method of HTTP."))?;
        let headers = headers(settings, &url)?;
        _ = (url.set_username(""), url.set_password(None));
        Ok(Target { method, url, headers })
    }
}

/// A query may tell one state from another, and may hold a token: so it is shown as a digest.
pub fn without_query(url: &Url) -> String {
    let query = url.query().map(|query| format!("?({})", hex::encode(&md5(query.as_bytes())[..4])));
    format!("{}{}", &url[..url::Position::AfterPath], query.unwrap_or_default())
}

fn headers(settings: &Settings, url: &Url) -> Result<Headers, String> {
    let mut headers: Headers = settings.map("headers").into_iter().collect();
    let has = |name: &str| headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name));
    if let Some(name) = ["Content-Type", "Content-MD5", "Content-Length"].into_iter().find(|name| has(name)) {
        return Err(format!("The headers cannot set {name}."));
    }
    let login = match (settings.text("username"), url.username()) {
        (Some(_), _) if has("authorization") => {
            return Err("Give a username or an Authorization header, not both.".into());
        }
        (Some(name), _) => format!("{name}:{}", settings.text("password").unwrap_or_default()).into_bytes(),
        (None, name) if name.is_empty() || has("authorization") => return Ok(headers),
        (None, name) => percent_decode_str(&format!("{name}:{}", url.password().unwrap_or_default())).collect(),
    };
    headers.push(("authorization".into(), format!("Basic {}", base64(&login))));
    Ok(headers)
}

fn transport(settings: &Settings) -> Result<Transport, String> {
    let mut builder = reqwest::Client::builder().danger_accept_invalid_certs(settings.is_on("skip_cert_verification"));
    if let Some(pem) = settings.text("client_ca_certificate_pem") {
        builder = trusting(builder, pem.as_bytes(), "client_ca_certificate_pem")?.tls_built_in_root_certs(false);
    }
    let pem = ["client_certificate_pem", "client_private_key_pem"].map(|name| settings.text(name));
    if pem.iter().any(Option::is_some) {
        let identity = reqwest::Identity::from_pem(pem.map(Option::unwrap_or_default).join("\n").as_bytes());
        let invalid = "The client_certificate_pem and client_private_key_pem must be a certificate and its key.";
        builder = builder.identity(identity.map_err(|_| invalid)?);
    }
    Transport::new(builder)
}

fn no_workspaces() -> StoreError {
    StoreError::Refused("The http backend has only the default workspace.".into())
}
