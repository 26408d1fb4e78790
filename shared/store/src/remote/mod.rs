//! States in an object store, a database or a hosted service, under the peers' names and locks.

mod adopted;
pub(crate) mod aws_kms;
mod azure;
mod client;
mod folder;
mod gcs;
mod hosted;
mod http;
mod issuer;
mod kubernetes;
mod module_buckets;
pub(crate) mod openbao;
mod pg;
mod s3;
mod segments;
mod signing;
mod store;
mod transport;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use hectare_model::State;

pub use self::adopted::{CopyState, RemotePlace};
pub(crate) use self::client::{base64, endpoint};
use self::folder::Folder;
pub(crate) use self::gcs::{USUAL_UNIVERSE, folder as gcs_folder};
pub(crate) use self::http::without_query;
pub(crate) use self::kubernetes::server as kubernetes_server;
pub use self::module_buckets::CloudBuckets;
pub use self::s3::s3_bucket;
use self::segments::Segments;
use self::store::RemoteStore;
pub(crate) use self::transport::block_on;
use crate::lock_info::LockInfo;
use crate::settings::variable;
use crate::{
    Backend, BackendKind, Cipher, DEFAULT_WORKSPACE, LockRequest, Settings, Store, StoreError, check_workspace_name,
    commit,
};

type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone)]
pub struct RemoteBackend {
    settings: Settings,
    service: Arc<dyn Service>,
    cipher: Cipher,
    /// For the journals that are not kept beside their states.
    journal_folder: PathBuf,
    keeps_journals_here: bool,
}

/// What differs between the backends. Each call may be repeated.
#[async_trait]
trait Service: Send + Sync {
    /// Tells the state from any other, and holds no secret.
    fn address(&self, workspace: &str) -> String;

    /// In any order, with or without the default one.
    async fn workspaces(&self) -> Result<Vec<String>>;

    /// Comes before a reading that takes no state for an empty one. Only a service that has workspaces apart from
    /// their states needs it.
    async fn ensure_workspace(&self, _workspace: &str) -> Result<()> {
        Ok(())
    }

    /// Whether the service plans and applies in this workspace itself, with variables that it keeps.
    async fn runs_remotely(&self, _workspace: &str) -> Result<bool> {
        Ok(false)
    }

    async fn read(&self, workspace: &str) -> Result<Option<Bytes>>;

    async fn write(&self, workspace: &str, state: Bytes, lock: Option<&LockInfo>) -> Result<()>;

    /// What `replace` compares with. Only a service that may have no lock needs one.
    async fn version(&self, _workspace: &str) -> Result<Version> {
        Ok(Version::Unknown)
    }

    /// Like `write`, but leaves the state as it is if that no longer has this version, and then gives false.
    async fn replace(&self, workspace: &str, state: Bytes, lock: Option<&LockInfo>, _: &Version) -> Result<bool> {
        self.write(workspace, state, lock).await.map(|()| true)
    }

    async fn delete_workspace(&self, workspace: &str) -> Result<()>;

    async fn lock(&self, workspace: &str, note: LockInfo) -> Result<Locking>;

    async fn unlock(&self, workspace: &str, note: &LockInfo) -> Result<Unlocking>;

    fn lock_outlives_holder(&self) -> bool {
        true
    }

    /// Where a journal can be kept beside the state: the objects, and what their names start with.
    fn journal(self: Arc<Self>, workspace: &str) -> Option<(Arc<dyn Objects>, String)>;
}

enum Version {
    Absent,
    /// The object's ETag, or the like.
    Tagged(String),
    Unknown,
}

enum Locking {
    /// With the ID that unlocks it.
    Taken(LockInfo),
    HeldBy(LockInfo),
    /// The settings name no lock.
    Unsupported,
}

enum Unlocking {
    Released,
    NotLocked,
    HeldBy(LockInfo),
}

/// Named bytes. A write is durable, and seen by every later read and listing, when it returns.
#[async_trait]
pub trait Objects: Send + Sync {
    fn describe(&self, name: &str) -> String;
    async fn get(&self, name: &str) -> Result<Option<Bytes>>;
    async fn put(&self, name: &str, content: Bytes) -> Result<()>;
    /// Succeeds if there is no such object.
    async fn delete(&self, name: &str) -> Result<()>;
    /// The whole names of those that start with `prefix`. Those with a further slash may be left out.
    async fn list(&self, prefix: &str) -> Result<Vec<String>>;
    /// Like `list`, but it may leave out empty objects too.
    async fn list_with_content(&self, prefix: &str) -> Result<Vec<String>> {
        self.list(prefix).await
    }
}

impl RemoteBackend {
    /// Checks the settings, and sends nothing yet. `data_folder` is `.terraform`.
    pub fn open(settings: &Settings, cipher: Cipher, data_folder: &Path) -> Result<RemoteBackend, String> {
        let service: Arc<dyn Service> = match settings.kind() {
            BackendKind::S3 => Arc::new(s3::S3::new(settings)?),
            BackendKind::Http => Arc::new(http::Http::new(settings)?),
            BackendKind::Gcs => Arc::new(gcs::Gcs::new(settings)?),
            BackendKind::Azurerm => Arc::new(azure::Azure::new(settings)?),
            BackendKind::Pg => Arc::new(pg::Pg::new(settings)?),
            BackendKind::Kubernetes => Arc::new(kubernetes::Kubernetes::new(settings)?),
            BackendKind::Cloud | BackendKind::Remote => Arc::new(hosted::Hosted::new(settings)?),
            BackendKind::Local => return Err("The local backend is not a remote one.".into()),
        };
        let keeps_journals_here = match variable("HECTARE_JOURNAL").as_deref() {
            None => false,
            Some("local") => true,
            Some(_) => return Err("HECTARE_JOURNAL must be unset, or be \"local\".".into()),
        };
        Ok(RemoteBackend {
            settings: settings.clone(),
            service,
            cipher,
            journal_folder: data_folder.join("journal"),
            keeps_journals_here,
        })
    }

    /// Tells a state from any other, and holds no secret.
    pub fn address(&self, workspace: &str) -> String {
        self.service.address(workspace)
    }

    /// The state without its journal, which holds no output: so a reader needs access to one object only.
    pub async fn snapshot(&self, workspace: &str) -> Result<Option<State>> {
        check_workspace_name(workspace)?;
        let stored = self.service.read(workspace).await?.unwrap_or_default();
        Ok(store::parse(stored, &self.cipher, self.address(workspace)).await?.state)
    }

    /// Whether the service plans and applies in this workspace itself, with variables that it keeps.
    pub async fn runs_remotely(&self, workspace: &str) -> Result<bool> {
        self.service.runs_remotely(workspace).await
    }

    fn segments(&self, workspace: &str) -> Segments {
        match self.service.clone().journal(workspace).filter(|_| !self.keeps_journals_here) {
            Some((objects, prefix)) => Segments::beside_state(objects, prefix, self.cipher.clone()),
            None => {
                let name = hex::encode(&signing::sha256(self.address(workspace).as_bytes())[..8]);
                Segments::apart(Arc::new(Folder(self.journal_folder.join(name))), self.cipher.clone())
            }
        }
    }
}

#[async_trait]
impl Backend for RemoteBackend {
    async fn workspaces(&self) -> Result<Vec<String>> {
        let mut names = self.service.workspaces().await?;
        names.retain(|name| name != DEFAULT_WORKSPACE && check_workspace_name(name).is_ok());
        names.sort();
        if self.settings.check_workspace(DEFAULT_WORKSPACE).is_ok() {
            names.insert(0, DEFAULT_WORKSPACE.to_owned());
        }
        Ok(names)
    }

    /// A workspace exists once its state does, so this writes an empty one, as the peers do.
    async fn create_workspace(&self, name: &str) -> Result<()> {
        if name == DEFAULT_WORKSPACE || self.snapshot(name).await?.is_some() {
            return Ok(());
        }
        let store = self.store(name)?;
        let request = LockRequest { operation: "workspace-new".into(), who: "hectare".into(), timeout: Duration::ZERO };
        store.lock(&request).await?;
        let written = match store.read().await {
            Ok(None) => commit(&*store, State::default()).await.map(drop),
            other => other.map(drop),
        };
        written.and(store.unlock().await)
    }

    async fn delete_workspace(&self, name: &str) -> Result<()> {
        check_workspace_name(name)?;
        if name == DEFAULT_WORKSPACE {
            return Err(StoreError::Refused("The default workspace cannot be deleted.".into()));
        }
        let segments = self.segments(name);
        segments.delete(&segments.numbers().await?).await?;
        self.service.delete_workspace(name).await
    }

    fn store(&self, workspace: &str) -> Result<Arc<dyn Store>> {
        check_workspace_name(workspace)?;
        Ok(Arc::new(RemoteStore::new(self, workspace, None)))
    }
}
