//! The `gcs` backend: `PREFIX/WORKSPACE.tfstate`, locked by `PREFIX/WORKSPACE.tflock`, whose generation is the lock's ID.

mod credentials;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::{Method, StatusCode};
use reqsign_core::Signer;
use reqsign_google::RequestSigner;
use serde::Deserialize;

pub(crate) use self::credentials::USUAL_UNIVERSE;
use self::credentials::{Credentials, file_or_text};
use super::client::{
    Client, Headers, HttpResponse, Request, Retries, base64, decode_key, endpoint, escape, headers, json_error, md5,
};
use super::signing::{self, sha256};
use super::transport::Transport;
use super::{Locking, Objects, Result, Service, Unlocking};
use crate::Settings;
use crate::lock_info::LockInfo;

const USUAL_ENDPOINT: &str = "https://storage.googleapis.com";
const NO_BUCKET: &str = "bucket does not exist";

pub struct Gcs {
    client: Client,
    /// Without `/storage/v1`.
    endpoint: String,
    bucket: String,
    /// Empty, or ends with a slash.
    prefix: String,
    /// For states and journals. The peers never encrypt a lock.
    customer_key: Headers,
    kms_key: Option<String>,
}

#[derive(Deserialize)]
struct Object {
    name: String,
    generation: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    #[serde(default)]
    items: Vec<Object>,
    next_page_token: Option<String>,
}

impl Gcs {
    pub fn new(settings: &Settings) -> Result<Gcs, String> {
        let bucket = settings.required("bucket")?;
        let transport = Transport::new(reqwest::Client::builder())?;
        let context = signing::context(&transport, Vec::new());
        let universe = settings.text("universe_domain").unwrap_or(USUAL_UNIVERSE.into());
        if !universe.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c)) {
            return Err("The universe_domain must be a domain name.".into());
        }
        let custom = settings.text("storage_custom_endpoint").unwrap_or(format!("storage.{universe}"));
        let credentials = Credentials::new(settings, universe, &context)?;
        let signer = Signer::new(context.clone(), credentials, RequestSigner::new("storage"));
        let custom = endpoint(&custom, "storage_custom_endpoint")?;
        let kms_key = settings.text("kms_encryption_key");
        let customer_key = match settings.text("encryption_key") {
            Some(_) if kms_key.is_some() => {
                return Err("Give an encryption_key or a kms_encryption_key, not both.".into());
            }
            Some(key) => key_headers(&decode_key(&file_or_text(key, &context), "encryption_key")?),
            None => Vec::new(),
        };
        Ok(Gcs {
            client: Client {
                transport,
                signer: Some(Box::new(signer)),
                retries: Retries::default(),
                read_error: json_error,
            },
            endpoint: custom.split("/storage/v1").next().unwrap_or_default().into(),
            bucket,
            prefix: folder(&settings.text("prefix").unwrap_or_default()),
            customer_key,
            kms_key,
        })
    }

    /// `GOOGLE_ENCRYPTION_KEY` is for states, and a read of any other object fails with it.
    pub fn without_customer_key(self) -> Gcs {
        Gcs { customer_key: Vec::new(), ..self }
    }

    pub async fn get_generation(&self, name: &str, generation: Option<&str>) -> Result<Option<Bytes>> {
        let request = self.request(Method::GET, name).query("alt", "media").headers(&self.customer_key);
        let request = generation.into_iter().fold(request, |request, it| request.query("generation", it));
        Ok(self.send("read", name, request).await?.unless_absent(NO_BUCKET)?.map(|answer| answer.body))
    }

    /// Those with a further `delimiter` are left out.
    pub async fn names(&self, prefix: &str, delimiter: &str) -> Result<Vec<String>> {
        let url = format!("{}/storage/v1/b/{}/o", self.endpoint, escape(&self.bucket));
        let first = || Request::new(Method::GET, &url).query("prefix", prefix).query("delimiter", delimiter);
        let mut names = Vec::new();
        let mut request = first();
        loop {
            let page: Page = self.send("list", prefix, request).await?.success()?.json()?;
            names.extend(page.items.into_iter().map(|object| object.name));
            match page.next_page_token.filter(|token| !token.is_empty()) {
                Some(token) => request = first().query("pageToken", &token),
                None => return Ok(names),
            }
        }
    }

    fn name(&self, workspace: &str, suffix: &str) -> String {
        format!("{}{workspace}{suffix}", self.prefix)
    }

    /// The lock's note with the ID that it was written with, and its generation.
    async fn holder(&self, name: &str) -> Result<Option<(LockInfo, String)>> {
        let Some(answer) = self.send("read", name, self.request(Method::GET, name)).await?.unless_absent(NO_BUCKET)?
        else {
            return Ok(None);
        };
        let generation = answer.json::<Object>()?.generation;
        let request = self.request(Method::GET, name).query("alt", "media").query("generation", &generation);
        let note = self.send("read", name, request).await?.unless_absent(NO_BUCKET)?;
        Ok(note.map(|note| (LockInfo::from_json(&note.body), generation)))
    }

    fn request(&self, method: Method, name: &str) -> Request {
        Request::new(method, format!("{}/storage/v1/b/{}/o/{}", self.endpoint, escape(&self.bucket), escape(name)))
    }

    fn upload(&self, name: &str, content: Bytes) -> Request {
        let request =
            Request::new(Method::POST, format!("{}/upload/storage/v1/b/{}/o", self.endpoint, escape(&self.bucket)));
        let request = request.query("uploadType", "media").query("name", name);
        request
            .header("x-goog-hash", format!("md5={}", base64(&md5(&content))))
            .body("application/octet-stream", content)
    }

    async fn send(&self, verb: &str, name: &str, request: Request) -> Result<HttpResponse> {
        self.client.send(format!("{verb} {}", self.describe(name)), request).await
    }
}

#[async_trait]
impl Service for Gcs {
    fn address(&self, workspace: &str) -> String {
        self.describe(&self.name(workspace, ".tfstate"))
    }

    async fn workspaces(&self) -> Result<Vec<String>> {
        let workspace = |name: &String| Some(name.strip_prefix(&self.prefix)?.strip_suffix(".tfstate")?.to_owned());
        Ok(self.list(&self.prefix).await?.iter().filter_map(workspace).collect())
    }

    async fn read(&self, workspace: &str) -> Result<Option<Bytes>> {
        self.get(&self.name(workspace, ".tfstate")).await
    }

    async fn write(&self, workspace: &str, state: Bytes, _: Option<&LockInfo>) -> Result<()> {
        self.put(&self.name(workspace, ".tfstate"), state).await
    }

    async fn delete_workspace(&self, workspace: &str) -> Result<()> {
        self.delete(&self.name(workspace, ".tfstate")).await
    }

    async fn lock(&self, workspace: &str, mut note: LockInfo) -> Result<Locking> {
        let name = self.name(workspace, ".tflock");
        note.path = format!("gs://{}/{name}", self.bucket);
        let answer = self
            .send("write", &name, self.upload(&name, note.to_json().into()).query("ifGenerationMatch", "0"))
            .await?;
        if answer.status != StatusCode::PRECONDITION_FAILED {
            note.id = answer.success()?.json::<Object>()?.generation;
            return Ok(Locking::Taken(note));
        }
        let (mut holder, generation) = self.holder(&name).await?.unwrap_or_default();
        // It is our own if an earlier attempt got through unanswered.
        let is_ours = std::mem::replace(&mut holder.id, generation) == note.id;
        Ok(if is_ours { Locking::Taken(holder) } else { Locking::HeldBy(holder) })
    }

    async fn unlock(&self, workspace: &str, note: &LockInfo) -> Result<Unlocking> {
        let name = self.name(workspace, ".tflock");
        let Some((mut holder, generation)) = self.holder(&name).await? else { return Ok(Unlocking::NotLocked) };
        if note.id != generation && note.id != holder.id {
            holder.id = generation;
            return Ok(Unlocking::HeldBy(holder));
        }
        let request = self.request(Method::DELETE, &name).query("ifGenerationMatch", &generation);
        let answer = self.send("delete", &name, request).await?;
        if answer.status != StatusCode::PRECONDITION_FAILED {
            answer.unless_absent(NO_BUCKET)?;
        }
        Ok(Unlocking::Released)
    }

    fn journal(self: Arc<Self>, workspace: &str) -> Option<(Arc<dyn Objects>, String)> {
        let prefix = self.name(workspace, ".tfstate.journal/");
        Some((self, prefix))
    }
}

#[async_trait]
impl Objects for Gcs {
    fn describe(&self, name: &str) -> String {
        let service = if self.endpoint == USUAL_ENDPOINT { String::new() } else { format!(" at {}", self.endpoint) };
        format!("gs://{}/{name}{service}", self.bucket)
    }

    async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        self.get_generation(name, None).await
    }

    async fn put(&self, name: &str, content: Bytes) -> Result<()> {
        let request = self.upload(name, content).headers(&self.customer_key);
        let request = self.kms_key.iter().fold(request, |request, key| request.query("kmsKeyName", key));
        self.send("write", name, request).await?.success().map(drop)
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.send("delete", name, self.request(Method::DELETE, name)).await?.unless_absent(NO_BUCKET).map(drop)
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        self.names(prefix, "/").await
    }
}

fn key_headers(key: &[u8]) -> Headers {
    headers([
        ("x-goog-encryption-algorithm", "AES256"),
        ("x-goog-encryption-key", &base64(key)),
        ("x-goog-encryption-key-sha256", &base64(&sha256(key))),
    ])
}

/// The peers clean the prefix as a path.
pub fn folder(prefix: &str) -> String {
    let mut parts = Vec::new();
    for part in prefix.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." && parts.last().is_some_and(|last| *last != "..") {
            parts.pop();
        } else {
            parts.push(part);
        }
    }
    parts.iter().map(|part| format!("{part}/")).collect()
}
