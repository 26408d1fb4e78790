//! The `s3` backend: `KEY` and `env:/WORKSPACE/KEY`, locked by `KEY.tflock`, by a DynamoDB item, or by both.

mod bucket;
mod credentials;
mod dynamodb;
mod login;
mod session;
mod shared_files;
mod sources;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

pub use self::bucket::Bucket;
use self::dynamodb::Table;
pub use self::session::AwsConfig;
use super::client::{Headers, check_object_name, escape, headers, is_dots, md5};
use super::{Locking, Objects, Result, Service, Unlocking, Version};
use crate::lock_info::LockInfo;
use crate::{BackendKind, DEFAULT_WORKSPACE, Settings, StoreError};

/// A peer stores the state and then its digest, so a reader without the lock can come between the two.
const DIGEST_PAUSES: [Duration; 3] = [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(2)];

pub struct S3 {
    bucket: Arc<Bucket>,
    table: Option<Table>,
    key: String,
    /// Empty, or ends with a slash.
    workspace_prefix: String,
    uses_lock_file: bool,
    state_tags: Headers,
    lock_tags: Headers,
}

impl S3 {
    pub fn new(settings: &Settings) -> Result<S3, String> {
        let key = settings.required("key")?;
        if key.split('/').any(str::is_empty) || key.rsplit('/').next().is_some_and(is_dots) {
            return Err("The key must not have an empty part, nor end with the part . or ..".into());
        }
        let mut workspace_prefix =
            settings.given("workspace_key_prefix").and_then(|it| it.as_str()).unwrap_or("env:").to_owned();
        if !workspace_prefix.is_empty() {
            check_object_name(&workspace_prefix, "workspace_key_prefix")?;
            workspace_prefix.push('/');
        }
        let session = AwsConfig::new(settings)?;
        Ok(S3 {
            bucket: Arc::new(Bucket::new(settings, &session)?),
            table: settings.text("dynamodb_table").map(|name| Table::new(name, settings, &session)).transpose()?,
            key,
            workspace_prefix,
            uses_lock_file: settings.is_on("use_lockfile"),
            state_tags: tagging(settings, "state_tags"),
            lock_tags: tagging(settings, "lock_tags"),
        })
    }

    fn key(&self, workspace: &str) -> String {
        match workspace {
            DEFAULT_WORKSPACE => self.key.clone(),
            _ => format!("{}{workspace}/{}", self.workspace_prefix, self.key),
        }
    }

    /// The state's name in DynamoDB.
    fn path(&self, workspace: &str) -> String {
        format!("{}/{}", self.bucket.name, self.key(workspace))
    }

    fn lock_key(&self, workspace: &str) -> String {
        self.key(workspace) + ".tflock"
    }

    /// Returns the holder, if that is another.
    async fn lock_file(&self, workspace: &str, note: &LockInfo) -> Result<Option<LockInfo>> {
        let key = self.lock_key(workspace);
        if !self.uses_lock_file || self.bucket.create(&key, note.to_json().into(), &self.lock_tags).await? {
            return Ok(None);
        }
        // It is our own if an earlier attempt got through unanswered.
        let holder = LockInfo::from_json(&self.bucket.get(&key).await?.unwrap_or_default());
        Ok((holder.id != note.id).then_some(holder))
    }

    async fn unlock_file(&self, workspace: &str, id: &str) -> Result<Unlocking> {
        let key = self.lock_key(workspace);
        let note = if self.uses_lock_file { self.bucket.get(&key).await? } else { None };
        match note.map(|note| LockInfo::from_json(&note)) {
            None => Ok(Unlocking::NotLocked),
            Some(holder) if holder.id != id => Ok(Unlocking::HeldBy(holder)),
            Some(_) => self.bucket.delete(&key).await.map(|()| Unlocking::Released),
        }
    }
}

#[async_trait]
impl Service for S3 {
    fn address(&self, workspace: &str) -> String {
        self.bucket.describe(&self.key(workspace))
    }

    async fn workspaces(&self) -> Result<Vec<String>> {
        let workspace = |name: &String| {
            let (workspace, key) = name.strip_prefix(&self.workspace_prefix)?.split_once('/')?;
            (key == self.key).then(|| workspace.to_owned())
        };
        match self.bucket.list(&self.workspace_prefix).await {
            // As for the peers, a role that is kept to one state need not see the usual place of workspaces.
            Err(StoreError::Forbidden { code: Some(code), .. })
                if self.workspace_prefix == "env:/" && code == "AccessDenied" =>
            {
                Ok(Vec::new())
            }
            names => Ok(names?.iter().filter_map(workspace).collect()),
        }
    }

    async fn read(&self, workspace: &str) -> Result<Option<Bytes>> {
        // The peers would drop these parts from the name, and then never find the workspace again.
        if workspace != DEFAULT_WORKSPACE && self.key.split('/').any(is_dots) {
            return Err(StoreError::Refused("A key with a part . or .. can have only the default workspace.".into()));
        }
        let mut pauses = DIGEST_PAUSES.into_iter();
        loop {
            let state = self.bucket.get(&self.key(workspace)).await?;
            let Some(table) = &self.table else { return Ok(state) };
            let found = state.as_ref().map(|state| hex::encode(md5(state)));
            match (table.digest(&self.path(workspace)).await?, pauses.next()) {
                (expected, _) if expected.is_none() || expected == found => return Ok(state),
                (_, Some(pause)) => tokio::time::sleep(pause).await,
                (expected, None) => {
                    return Err(StoreError::Unreadable(format!(
                        "The state {} is not the one that was last written: its MD5 is {}, and DynamoDB has {}. If \
                         the state is the right one, delete the item {}-md5 from the table {}.",
                        self.address(workspace),
                        found.as_deref().unwrap_or("none, as it is missing"),
                        expected.unwrap_or_default(),
                        self.path(workspace),
                        table.name
                    )));
                }
            }
        }
    }

    async fn write(&self, workspace: &str, state: Bytes, lock: Option<&LockInfo>) -> Result<()> {
        self.replace(workspace, state, lock, &Version::Unknown).await.map(drop)
    }

    async fn version(&self, workspace: &str) -> Result<Version> {
        self.bucket.version(&self.key(workspace)).await
    }

    /// Everyone takes a state with no digest, and nobody one with a wrong digest: so the old one goes first.
    async fn replace(&self, workspace: &str, state: Bytes, _: Option<&LockInfo>, old: &Version) -> Result<bool> {
        let key = self.key(workspace);
        let path = self.path(workspace);
        let Some(table) = &self.table else { return self.bucket.put_json(&key, state, &self.state_tags, old).await };
        let digest = hex::encode(md5(&state));
        table.delete_digest(&path).await?;
        if !self.bucket.put_json(&key, state, &self.state_tags, old).await? {
            return Ok(false);
        }
        table.put_digest(&path, &digest).await.map(|()| true)
    }

    async fn delete_workspace(&self, workspace: &str) -> Result<()> {
        if let Some(table) = &self.table {
            table.delete_digest(&self.path(workspace)).await?;
        }
        self.bucket.delete(&self.key(workspace)).await
    }

    /// The file first and then the item, in the peers' order.
    async fn lock(&self, workspace: &str, mut note: LockInfo) -> Result<Locking> {
        note.path = self.path(workspace);
        if let Some(holder) = self.lock_file(workspace, &note).await? {
            return Ok(Locking::HeldBy(holder));
        }
        let Some(table) = &self.table else {
            return Ok(if self.uses_lock_file { Locking::Taken(note) } else { Locking::Unsupported });
        };
        match table.lock(&note).await? {
            Some(holder) => self.unlock_file(workspace, &note.id).await.map(|_| Locking::HeldBy(holder)),
            None => Ok(Locking::Taken(note)),
        }
    }

    /// A crash can leave either lock without the other.
    async fn unlock(&self, workspace: &str, note: &LockInfo) -> Result<Unlocking> {
        let item = match &self.table {
            Some(table) => table.unlock(&self.path(workspace), &note.id).await,
            None => Ok(Unlocking::NotLocked),
        };
        Ok(match (self.unlock_file(workspace, &note.id).await?, item?) {
            (Unlocking::Released, _) | (_, Unlocking::Released) => Unlocking::Released,
            (Unlocking::NotLocked, other) | (other, _) => other,
        })
    }

    fn journal(self: Arc<Self>, workspace: &str) -> Option<(Arc<dyn Objects>, String)> {
        Some((self.bucket.clone(), self.key(workspace) + ".journal/"))
    }
}

/// A bucket for other things than states, with the region, endpoint and credentials of the `AWS_*` variables.
pub fn s3_bucket(name: &str) -> Result<Arc<dyn Objects>, String> {
    let mut settings = Settings::new(BackendKind::S3);
    settings.set("bucket", name.into())?;
    let session = AwsConfig::new(&settings)?;
    settings.set("use_path_style", session.custom_endpoint(&settings, "s3", &["endpoints.s3"])?.is_some().into())?;
    Ok(Arc::new(Bucket::new(&settings, &session)?))
}

fn tagging(settings: &Settings, argument: &str) -> Headers {
    let tags = settings.map(argument);
    let tags: Vec<_> = tags.iter().map(|(name, value)| format!("{}={}", escape(name), escape(value))).collect();
    if tags.is_empty() { Vec::new() } else { headers([("x-amz-tagging", &tags.join("&"))]) }
}
