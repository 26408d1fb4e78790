//! The `kubernetes` backend: the Secret `tfstate-WORKSPACE-SUFFIX`, compressed, and a Lease as its lock.
//!
//! A state that is too large for one Secret goes on in `…-part-1` and so on, as Terraform writes it. Those cannot be
//! replaced in one step, so the whole is first staged beside them, where a reader finds it if the parts do not fit.

mod api;
mod config;
mod secrets;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use self::api::{Api, Kind};
pub use self::config::server;
use self::secrets::{Content, LARGEST_SECRET, Secrets, data_of, set, short_digest};
use super::transport::LARGEST_ANSWER;
use super::{Locking, Objects, Result, Service, Unlocking};
use crate::lock_info::LockInfo;
use crate::settings::USUAL_NAMESPACE;
use crate::{Settings, StoreError};

const DATA_KEY: &str = "tfstate";
const SUFFIX_LABEL: &str = "tfstateSecretSuffix";
const WORKSPACE_LABEL: &str = "tfstateWorkspace";
const NOTE_ANNOTATION: &str = "app.terraform.io/lock-info";
/// How often a reader or a locker starts over because another got in between.
const ATTEMPTS: usize = 3;

pub struct Kubernetes {
    api: Arc<Api>,
    suffix: String,
    labels: BTreeMap<String, String>,
}

impl Kubernetes {
    pub fn new(settings: &Settings) -> Result<Kubernetes, String> {
        let suffix = settings.required("secret_suffix")?;
        if !suffix.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c)) {
            return Err("The secret_suffix can have only small letters, digits, dots and hyphens.".into());
        }
        let (kubeconfig, server) = config::load(settings)?;
        let namespace = settings.text("namespace").unwrap_or(USUAL_NAMESPACE.into());
        Ok(Kubernetes {
            api: Arc::new(Api::new(kubeconfig, server, namespace)),
            suffix,
            labels: settings.map("labels"),
        })
    }

    fn name(&self, workspace: &str) -> String {
        format!("tfstate-{workspace}-{}", self.suffix)
    }

    fn part(&self, workspace: &str, number: usize) -> String {
        if number == 0 { self.name(workspace) } else { format!("{}-part-{number}", self.name(workspace)) }
    }

    fn lease(&self, workspace: &str) -> String {
        format!("lock-{}", self.name(workspace))
    }

    /// A staged state is named by its first part, so only the write that it belongs to can be completed from it.
    fn staged(&self, workspace: &str, compressed: &[u8]) -> String {
        self.staged_prefix(workspace) + &short_digest(&compressed[..compressed.len().min(LARGEST_SECRET)])
    }

    fn staged_prefix(&self, workspace: &str) -> String {
        self.name(workspace) + ".staged-"
    }

    fn beside(&self, workspace: &str) -> Secrets {
        Secrets::beside(self.api.clone(), &self.name(workspace), self.labels.clone())
    }

    fn labels(&self, workspace: &str) -> BTreeMap<String, String> {
        let own = [
            ("tfstate", "true"),
            (SUFFIX_LABEL, &self.suffix),
            (WORKSPACE_LABEL, workspace),
            ("app.kubernetes.io/managed-by", "terraform"),
        ];
        own.into_iter().map(|(name, value)| (name.into(), value.into())).chain(self.labels.clone()).collect()
    }

    async fn read_parts(&self, workspace: &str) -> Result<Vec<u8>> {
        let mut compressed = Vec::new();
        for number in 0.. {
            let Some(secret) = self.api.get(Kind::Secret, &self.part(workspace, number)).await? else { break };
            compressed.extend(data_of(&self.api, &secret, DATA_KEY)?);
            if compressed.len() < (number + 1) * LARGEST_SECRET {
                break;
            }
        }
        Ok(compressed)
    }

    /// Removes the parts from `first` on, the last of them first, and then whatever was staged.
    async fn remove_from(&self, workspace: &str, first: usize, has_staged: bool) -> Result<()> {
        let mut end = first;
        while self.api.get(Kind::Secret, &self.part(workspace, end)).await?.is_some() {
            end += 1;
        }
        for number in (first..end).rev() {
            self.api.delete(Kind::Secret, &self.part(workspace, number)).await?;
        }
        if has_staged || end > first {
            let beside = self.beside(workspace);
            for name in beside.list(&self.staged_prefix(workspace)).await? {
                beside.delete(&name).await?;
            }
        }
        Ok(())
    }

    /// Writes `note` into the Lease, or with none clears it, unless another than `id` holds it. Gives the holder before.
    async fn change_lease(&self, workspace: &str, id: &str, note: Option<&LockInfo>) -> Result<Option<LockInfo>> {
        let name = self.lease(workspace);
        for _ in 0..ATTEMPTS {
            let metadata = json!({"name": name, "labels": self.labels(workspace)});
            let new = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata});
            let mut lease = self.api.get(Kind::Lease, &name).await?.unwrap_or(new);
            let holder = holder_of(&lease);
            if holder.as_ref().is_some_and(|holder| holder.id != id) || holder.is_some() == note.is_some() {
                return Ok(holder);
            }
            set(&mut lease, &["spec", "holderIdentity"], note.map(|note| note.id.as_str()).into());
            set(&mut lease, &["metadata", "annotations", NOTE_ANNOTATION], note.map(LockInfo::to_json).into());
            if let Some(annotations) = lease["metadata"]["annotations"].as_object_mut() {
                annotations.retain(|_, value| !value.is_null());
            }
            if self.api.put(Kind::Lease, &lease).await? {
                return Ok(holder);
            }
        }
        Err(StoreError::Locked(format!("The lock {} keeps changing hands.", self.api.describe(&name))))
    }
}

#[async_trait]
impl Service for Kubernetes {
    fn address(&self, workspace: &str) -> String {
        self.api.describe(&self.name(workspace))
    }

    async fn workspaces(&self) -> Result<Vec<String>> {
        let all = self.api.list_secrets(&format!("tfstate=true,{SUFFIX_LABEL}={}", self.suffix)).await?;
        let names = all.iter().filter_map(|metadata| metadata["labels"][WORKSPACE_LABEL].as_str().map(String::from));
        Ok(BTreeSet::from_iter(names).into_iter().collect())
    }

    async fn read(&self, workspace: &str) -> Result<Option<Bytes>> {
        for _ in 0..ATTEMPTS {
            let compressed = self.read_parts(workspace).await?;
            if compressed.is_empty() {
                return Ok(None);
            }
            if let Some(state) = decompress(&compressed) {
                return Ok(Some(state));
            }
            let staged = self.beside(workspace).get(&self.staged(workspace, &compressed)).await?;
            if let Some(state) = staged.and_then(|staged| decompress(&staged)) {
                return Ok(Some(state));
            }
        }
        let why = "it is not compressed with gzip, or its parts do not belong together";
        Err(StoreError::Unreadable(format!("Cannot read {}: {why}.", self.address(workspace))))
    }

    async fn write(&self, workspace: &str, state: Bytes, _: Option<&LockInfo>) -> Result<()> {
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
        let compressed = encoder.write_all(&state).and_then(|()| encoder.finish());
        let compressed = Bytes::from(compressed.map_err(|error| StoreError::Refused(error.to_string()))?);
        let parts = compressed.chunks(LARGEST_SECRET);
        let count = parts.len();
        if count > 1 {
            self.beside(workspace).put(&self.staged(workspace, &compressed), compressed.clone()).await?;
        }
        let labels = &self.labels(workspace);
        for (number, data) in parts.enumerate() {
            let content = Content { labels, annotation: ("encoding", "gzip"), key: DATA_KEY, data };
            secrets::write(&self.api, &self.part(workspace, number), &content).await?;
        }
        self.remove_from(workspace, count, count > 1).await
    }

    async fn delete_workspace(&self, workspace: &str) -> Result<()> {
        self.remove_from(workspace, 0, true).await?;
        self.api.delete(Kind::Lease, &self.lease(workspace)).await
    }

    async fn lock(&self, workspace: &str, note: LockInfo) -> Result<Locking> {
        let holder = self.change_lease(workspace, &note.id, Some(&note)).await?;
        Ok(holder.filter(|holder| holder.id != note.id).map_or(Locking::Taken(note), Locking::HeldBy))
    }

    async fn unlock(&self, workspace: &str, note: &LockInfo) -> Result<Unlocking> {
        Ok(match self.change_lease(workspace, &note.id, None).await? {
            None => Unlocking::NotLocked,
            Some(holder) if holder.id == note.id => Unlocking::Released,
            Some(holder) => Unlocking::HeldBy(holder),
        })
    }

    fn journal(self: Arc<Self>, workspace: &str) -> Option<(Arc<dyn Objects>, String)> {
        Some((Arc::new(self.beside(workspace)), self.name(workspace) + ".journal-"))
    }
}

fn holder_of(lease: &Value) -> Option<LockInfo> {
    let id = lease["spec"]["holderIdentity"].as_str().filter(|id| !id.is_empty())?;
    let note = lease["metadata"]["annotations"][NOTE_ANNOTATION].as_str().unwrap_or_default();
    let mut holder = LockInfo::from_json(note.as_bytes());
    holder.id = id.into();
    Some(holder)
}

/// The checksum at the end tells parts that do not belong together. What follows it is left over from a longer state.
fn decompress(compressed: &[u8]) -> Option<Bytes> {
    let mut state = Vec::new();
    GzDecoder::new(compressed).take(LARGEST_ANSWER as u64).read_to_end(&mut state).ok()?;
    Some(state.into())
}
