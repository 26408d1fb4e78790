//! The `azurerm` backend: the blobs `KEY` and `KEYenv:WORKSPACE`, locked by a lease whose holder is in their metadata.

mod credentials;

use std::sync::Arc;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Method, StatusCode};
use reqsign_azure_storage::RequestSigner;
use reqsign_core::Signer;
use serde::Deserialize;

use self::credentials::{Cloud, Credentials};
use super::client::{
    Client, Headers, HttpResponse, Request, Retries, base64, check_object_name, decode_key, endpoint, escape,
    escape_path, headers, xml_error,
};
use super::signing::{self, sha256};
use super::transport::Transport;
use super::{Locking, Objects, Result, Service, Unlocking};
use crate::lock_info::LockInfo;
use crate::settings::variable;
use crate::{DEFAULT_WORKSPACE, Settings};

const API_VERSION: &str = "2021-08-06";
const LOCK_NOTE: &str = "x-ms-meta-terraformlockid";
const LEASE: &str = "x-ms-lease-id";

pub struct Azure {
    client: Client,
    container_url: String,
    key: String,
    takes_snapshots: bool,
    on_read: Headers,
    on_write: Headers,
}

struct Properties {
    /// All but the lock's note. A write of the blob or of its metadata replaces them all.
    metadata: Headers,
    holder: Option<LockInfo>,
    is_leased: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    blobs: Blobs,
    #[serde(default)]
    next_marker: String,
}

#[derive(Deserialize)]
struct Blobs {
    #[serde(default, rename = "Blob")]
    all: Vec<Blob>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Blob {
    name: String,
}

impl Azure {
    pub fn new(settings: &Settings) -> Result<Azure, String> {
        let account = settings.required("storage_account_name")?;
        let key = settings.required("key")?;
        if !account.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit()) {
            return Err("The storage_account_name must hold only small letters and digits.".into());
        }
        check_object_name(&key, "key")?;
        let cloud = Cloud::new(settings)?;
        let service = match variable("HECTARE_AZURE_BLOB_ENDPOINT") {
            Some(url) => endpoint(&url, "variable HECTARE_AZURE_BLOB_ENDPOINT")?,
            None => format!("https://{account}.blob.{}", cloud.storage_domain),
        };
        let container_url = format!("{service}/{}", escape(&settings.required("container_name")?));
        let transport = Transport::new(reqwest::Client::builder())?;
        let credentials = Credentials::new(settings, cloud, account)?;
        let signer = Signer::new(signing::context(&transport, Vec::new()), credentials, RequestSigner::new());
        let client =
            Client { transport, signer: Some(Box::new(signer)), retries: Retries::default(), read_error: xml_error };
        let (on_read, on_write) = encryption(settings)?;
        Ok(Azure { client, container_url, key, takes_snapshots: settings.is_on("snapshot"), on_read, on_write })
    }

    fn name(&self, workspace: &str) -> String {
        if workspace == DEFAULT_WORKSPACE { self.key.clone() } else { format!("{}env:{workspace}", self.key) }
    }

    async fn properties(&self, name: &str) -> Result<Option<Properties>> {
        let answer = self.send("read", name, self.request(Method::HEAD, name).headers(&self.on_read)).await?;
        let Some(answer) = unless_absent(answer)? else { return Ok(None) };
        let names = answer.headers.keys().map(|name| name.as_str());
        let names = names.filter(|name| name.starts_with("x-ms-meta-") && *name != LOCK_NOTE);
        let note = answer.header(LOCK_NOTE).and_then(|note| BASE64_STANDARD.decode(note).ok());
        Ok(Some(Properties {
            metadata: names.filter_map(|name| Some((name.into(), answer.header(name)?.into()))).collect(),
            holder: note.map(|note| LockInfo::from_json(&note)),
            is_leased: answer.header("x-ms-lease-status") == Some("locked"),
        }))
    }

    async fn set_metadata(&self, name: &str, metadata: &Headers, lease: &str) -> Result<HttpResponse> {
        let request = self.request(Method::PUT, name).query("comp", "metadata").headers(&self.on_write);
        self.send("write the metadata of", name, request.headers(metadata).header(LEASE, lease)).await
    }

    fn lease(&self, name: &str, action: &str) -> Request {
        self.request(Method::PUT, name).query("comp", "lease").header("x-ms-lease-action", action)
    }

    fn upload(&self, name: &str, content_type: &str, content: Bytes) -> Request {
        let request = self.request(Method::PUT, name).header("x-ms-blob-type", "BlockBlob");
        request.headers(&self.on_write).body(content_type, content).with_md5()
    }

    fn request(&self, method: Method, name: &str) -> Request {
        Request::new(method, format!("{}/{}", self.container_url, escape_path(name)))
    }

    async fn send(&self, verb: &str, name: &str, request: Request) -> Result<HttpResponse> {
        self.client.send(format!("{verb} {}", self.describe(name)), request.header("x-ms-version", API_VERSION)).await
    }
}

#[async_trait]
impl Service for Azure {
    fn address(&self, workspace: &str) -> String {
        self.describe(&self.name(workspace))
    }

    async fn workspaces(&self) -> Result<Vec<String>> {
        let prefix = self.name("");
        Ok(self.list(&prefix).await?.iter().filter_map(|name| Some(name.strip_prefix(&prefix)?.to_owned())).collect())
    }

    async fn read(&self, workspace: &str) -> Result<Option<Bytes>> {
        self.get(&self.name(workspace)).await
    }

    async fn write(&self, workspace: &str, state: Bytes, lock: Option<&LockInfo>) -> Result<()> {
        let name = self.name(workspace);
        let mut request = self.upload(&name, "application/json", state);
        if let Some(properties) = self.properties(&name).await? {
            if self.takes_snapshots {
                let snapshot = self.request(Method::PUT, &name).query("comp", "snapshot").headers(&self.on_write);
                self.send("take a snapshot of", &name, snapshot).await?.success()?;
            }
            request = request.headers(&properties.metadata);
        }
        if let Some(lock) = lock {
            request = request.header(LEASE, &lock.id).header(LOCK_NOTE, base64(lock.to_json().as_bytes()));
        }
        self.send("write", &name, request).await?.success().map(drop)
    }

    async fn delete_workspace(&self, workspace: &str) -> Result<()> {
        self.delete(&self.name(workspace)).await
    }

    async fn lock(&self, workspace: &str, note: LockInfo) -> Result<Locking> {
        let name = self.name(workspace);
        if self.properties(&name).await?.is_none() {
            // Only a blob that exists can be leased. An empty one is no state, to the peers as well.
            let request = self.upload(&name, "application/json", Bytes::new()).header("if-none-match", "*");
            let answer = self.send("write", &name, request).await?;
            if !is_conflict(&answer) {
                answer.success()?;
            }
        }
        // Asking again for a lease that we hold succeeds.
        let request = self.lease(&name, "acquire").header("x-ms-lease-duration", "-1");
        let answer = self.send("lock", &name, request.header("x-ms-proposed-lease-id", &note.id)).await?;
        let (mut metadata, holder) =
            self.properties(&name).await?.map(|it| (it.metadata, it.holder)).unwrap_or_default();
        if is_conflict(&answer) {
            return Ok(Locking::HeldBy(holder.unwrap_or_default()));
        }
        answer.success()?;
        metadata.push((LOCK_NOTE.into(), base64(note.to_json().as_bytes())));
        self.set_metadata(&name, &metadata, &note.id).await?.success().map(|_| Locking::Taken(note))
    }

    /// The lease decides, since a crash can leave it without its note.
    async fn unlock(&self, workspace: &str, note: &LockInfo) -> Result<Unlocking> {
        let name = self.name(workspace);
        let Some(properties) = self.properties(&name).await?.filter(|it| it.is_leased) else {
            return Ok(Unlocking::NotLocked);
        };
        let holder = properties.holder.unwrap_or_default();
        if !holder.id.is_empty() && holder.id != note.id {
            return Ok(Unlocking::HeldBy(holder));
        }
        let answer = self.set_metadata(&name, &properties.metadata, &note.id).await?;
        if is_conflict(&answer) {
            return Ok(Unlocking::HeldBy(holder));
        }
        answer.success()?;
        let answer = self.send("unlock", &name, self.lease(&name, "release").header(LEASE, &note.id)).await?;
        // A conflict means that an earlier attempt got through unanswered.
        if is_conflict(&answer) { Ok(Unlocking::Released) } else { answer.success().map(|_| Unlocking::Released) }
    }

    /// Not under `KEYenv:`, where an account with a hierarchical namespace would list its folder as a workspace.
    fn journal(self: Arc<Self>, workspace: &str) -> Option<(Arc<dyn Objects>, String)> {
        let prefix = format!("{}.journal/{workspace}/", self.key);
        Some((self, prefix))
    }
}

#[async_trait]
impl Objects for Azure {
    fn describe(&self, name: &str) -> String {
        format!("{}/{name}", self.container_url)
    }

    async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        let answer = self.send("read", name, self.request(Method::GET, name).headers(&self.on_read)).await?;
        Ok(unless_absent(answer)?.map(|answer| answer.body))
    }

    async fn put(&self, name: &str, content: Bytes) -> Result<()> {
        self.send("write", name, self.upload(name, "application/octet-stream", content)).await?.success().map(drop)
    }

    async fn delete(&self, name: &str) -> Result<()> {
        let request = self.request(Method::DELETE, name);
        let request = if self.takes_snapshots { request.header("x-ms-delete-snapshots", "include") } else { request };
        unless_absent(self.send("delete", name, request).await?).map(drop)
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let listing =
            || Request::new(Method::GET, &self.container_url).query("restype", "container").query("comp", "list");
        let mut names = Vec::new();
        let mut request = listing();
        loop {
            let page: Page = self.send("list", prefix, request.query("prefix", prefix)).await?.success()?.xml()?;
            names.extend(page.blobs.all.into_iter().map(|blob| blob.name));
            if page.next_marker.is_empty() {
                return Ok(names);
            }
            request = listing().query("marker", &page.next_marker);
        }
    }
}

/// A 404 for any other reason, such as a missing container, must not pass for an empty state.
fn unless_absent(answer: HttpResponse) -> Result<Option<HttpResponse>> {
    if answer.header("x-ms-error-code") == Some("BlobNotFound") { Ok(None) } else { answer.success().map(Some) }
}

fn is_conflict(answer: &HttpResponse) -> bool {
    matches!(answer.status, StatusCode::CONFLICT | StatusCode::PRECONDITION_FAILED)
}

/// The headers for reads and for writes.
fn encryption(settings: &Settings) -> Result<(Headers, Headers), String> {
    match (settings.text("customer_provided_key"), settings.text("encryption_scope")) {
        (Some(_), Some(_)) => Err("Give a customer_provided_key or an encryption_scope, not both.".into()),
        (None, None) => Ok(Default::default()),
        (None, Some(scope)) => Ok((Vec::new(), headers([("x-ms-encryption-scope", &scope)]))),
        (Some(key), None) => {
            let key = decode_key(&key, "customer_provided_key")?;
            let both = headers([
                ("x-ms-encryption-algorithm", "AES256"),
                ("x-ms-encryption-key", &base64(&key)),
                ("x-ms-encryption-key-sha256", &base64(&sha256(&key))),
            ]);
            Ok((both.clone(), both))
        }
    }
}
