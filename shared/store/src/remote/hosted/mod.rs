//! The `cloud` block and the `remote` backend: a workspace of HCP Terraform, or of a service with its API, as a place
//! for a state. It has no place for a journal.
//!
//! A workspace's lock has no ID, and belongs to a user, not to a run. So hectare puts its note into the lock's reason,
//! and reads that before it writes or unlocks.

mod api;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::Mutex;

use self::api::{Api, Force, StateVersion, Workspace};
use super::{Locking, Objects, Result, Service, Unlocking};
use crate::lock_info::LockInfo;
use crate::settings::Selector;
use crate::{DEFAULT_WORKSPACE, Settings, StoreError};

pub struct Hosted {
    api: Api,
    selector: Selector,
    project: Option<String>,
    /// The workspaces that are known to exist, and to be this backend's.
    ensured: Mutex<BTreeSet<String>>,
    /// By workspace, the locks that were taken here.
    held: Mutex<BTreeMap<String, Held>>,
}

struct Held {
    id: String,
    /// A version may become the current one only when its workspace is unlocked, so the last one is kept.
    written: Option<Bytes>,
}

impl Hosted {
    pub fn new(settings: &Settings) -> Result<Hosted, String> {
        let settings = settings.pinned();
        Ok(Hosted {
            api: Api::new(&settings)?,
            selector: Selector::of(&settings)?,
            project: settings.text("workspaces.project"),
            ensured: Mutex::default(),
            held: Mutex::default(),
        })
    }

    async fn find(&self, workspace: &str) -> Result<Option<Workspace>> {
        match self.selector.remote_name(workspace) {
            Ok(name) => self.api.workspace(&name).await,
            Err(_) => Ok(None),
        }
    }

    async fn existing(&self, workspace: &str) -> Result<Workspace> {
        let name = self.selector.remote_name(workspace).map_err(StoreError::Refused)?;
        let missing = format!("{} does not exist, or the token may not see it.", self.address(workspace));
        self.api.workspace(&name).await?.ok_or(StoreError::Refused(missing))
    }

    /// The service's names of the workspaces that have all these tags, and `part` in their names.
    async fn list(&self, tags: &BTreeMap<String, Option<String>>, part: &str) -> Result<Vec<String>> {
        let plain = Vec::from_iter(tags.iter().filter(|(_, value)| value.is_none()).map(|(tag, _)| tag.as_str()));
        let mut filters = vec![("search[tags]".into(), plain.join(",")), ("search[name]".into(), part.into())];
        for (number, (key, value)) in tags.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))).enumerate() {
            filters.push((format!("filter[tagged][{number}][key]"), key.clone()));
            filters.push((format!("filter[tagged][{number}][value]"), value.clone()));
        }
        if let Some(project) = self.project.as_ref().filter(|_| part.is_empty()) {
            filters.push(("filter[project][id]".into(), self.api.project(project).await?));
        }
        filters.retain(|(name, value): &(String, String)| !value.is_empty() || name.starts_with("filter"));
        self.api.workspaces(&filters).await
    }

    /// The ID by which the peers name a workspace's lock, whoever holds it.
    fn peers_id(&self, workspace: &Workspace) -> String {
        format!("{}/{}", self.api.organization, workspace.name)
    }

    async fn holder(&self, workspace: &str, found: &Workspace) -> Option<LockInfo> {
        let reason = found.lock.as_ref()?;
        let mut holder = reason.as_deref().and_then(LockInfo::from_reason).unwrap_or_default();
        if reason.is_none() {
            // Where the service does not tell, a lock that was taken here is taken to be there still.
            holder.id = self.held.lock().await.get(workspace).map(|held| held.id.clone()).unwrap_or_default();
        } else if holder.id.is_empty() {
            holder.id = self.peers_id(found);
        }
        Some(holder)
    }

    async fn is_held_by(&self, workspace: &str, found: &Workspace, note: &LockInfo) -> bool {
        // A cluster's lock was taken by another process, whose caller has seen the cluster's copy here.
        let is_ours = |holder: LockInfo| holder.id == note.id || holder.id.is_empty() && note.is_clusters();
        self.holder(workspace, found).await.is_some_and(is_ours)
    }

    /// Another user's lock takes the right to force it.
    async fn release(&self, found: &Workspace) -> Result<()> {
        if !self.api.act(found, "unlock", None).await? {
            self.api.act(found, "force-unlock", None).await?;
        }
        Ok(())
    }

    /// Takes a cluster's lock anew, under this token.
    async fn renew(&self, workspace: &str, found: &Workspace, note: &LockInfo) -> Result<()> {
        self.release(found).await?;
        match self.lock(workspace, note.clone()).await? {
            Locking::HeldBy(other) => Err(super::store::locked_by(&other, self, workspace)),
            Locking::Taken(_) | Locking::Unsupported => Ok(()),
        }
    }

    async fn upload(&self, workspace: &str, found: &Workspace, state: &[u8], note: &LockInfo) -> Result<StateVersion> {
        // hectare has compared lineages and serials itself, and the lock has been its own since.
        for force in [Force::No, Force::Yes] {
            if let Some(version) = self.api.upload(found, state, force).await? {
                return Ok(version);
            }
        }
        // Only the user who has locked a workspace can write it, and a cluster's lock passes from user to user.
        if note.is_clusters() {
            self.renew(workspace, found, note).await?;
        }
        let conflict = format!("Cannot write {}: the service finds a conflict.", self.address(workspace));
        self.api.upload(found, state, Force::Yes).await?.ok_or(StoreError::Refused(conflict))
    }
}

#[async_trait]
impl Service for Hosted {
    fn address(&self, workspace: &str) -> String {
        let name = self.selector.remote_name(workspace).unwrap_or_else(|_| workspace.into());
        format!("{}/{}/{name}", self.api.host, self.api.organization)
    }

    async fn workspaces(&self) -> Result<Vec<String>> {
        match &self.selector {
            Selector::AsDefault(_) => self.ensure_workspace(DEFAULT_WORKSPACE).await.map(|()| Vec::new()),
            Selector::Name(name) => self.ensure_workspace(name).await.map(|()| vec![name.clone()]),
            Selector::Tags(tags) => self.list(tags, "").await,
            Selector::Prefix(prefix) => {
                let names = self.list(&BTreeMap::new(), prefix).await?;
                Ok(names.iter().filter_map(|name| name.strip_prefix(prefix)).map(String::from).collect())
            }
        }
    }

    /// The API does not tell a missing workspace from one that the token may not see, but making it does.
    async fn ensure_workspace(&self, workspace: &str) -> Result<()> {
        let mut ensured = self.ensured.lock().await;
        let Some(name) = self.selector.remote_name(workspace).ok().filter(|name| !ensured.contains(name)) else {
            return Ok(());
        };
        let tags = if let Selector::Tags(tags) = &self.selector { tags } else { &BTreeMap::new() };
        if self.api.workspace(&name).await?.is_none() {
            self.api.create(&name, tags, self.project.as_deref()).await?;
        } else if !tags.is_empty() && !self.list(tags, &name).await?.contains(&name) {
            let why = "lacks the tags of the cloud block, so it seems to be another configuration's";
            return Err(StoreError::Refused(format!("The workspace {} {why}.", self.address(workspace))));
        }
        ensured.insert(name);
        Ok(())
    }

    async fn runs_remotely(&self, workspace: &str) -> Result<bool> {
        Ok(self.find(workspace).await?.is_some_and(|found| found.runs_remotely))
    }

    async fn read(&self, workspace: &str) -> Result<Option<Bytes>> {
        if let Some(written) = self.held.lock().await.get(workspace).and_then(|held| held.written.clone()) {
            return Ok(Some(written));
        }
        let Some(found) = self.find(workspace).await? else { return Ok(None) };
        let Some(version) = self.api.current_version(&found).await? else { return Ok(None) };
        self.api.download(&found, &version).await.map(Some)
    }

    async fn write(&self, workspace: &str, state: Bytes, lock: Option<&LockInfo>) -> Result<()> {
        let address = self.address(workspace);
        let note = lock.ok_or_else(|| StoreError::Refused(format!("{address} takes no state without its lock.")))?;
        let found = self.existing(workspace).await?;
        if !self.is_held_by(workspace, &found, note).await {
            return Err(StoreError::Fenced(format!("The lock on {address} has been broken.")));
        }
        let version = self.upload(workspace, &found, &state, note).await?;
        if !note.is_clusters() {
            self.held.lock().await.get_mut(workspace).into_iter().for_each(|held| held.written = Some(state.clone()));
            return Ok(());
        }
        // A cluster keeps its lock for good, so its copy must not wait for an unlock to become the current version.
        match self.api.current_version(&found).await? {
            Some(current) if current.id == version.id => Ok(()),
            _ => self.renew(workspace, &found, note).await,
        }
    }

    async fn delete_workspace(&self, workspace: &str) -> Result<()> {
        self.api.delete(&self.existing(workspace).await?.name).await
    }

    async fn lock(&self, workspace: &str, note: LockInfo) -> Result<Locking> {
        let found = self.existing(workspace).await?;
        if !self.api.act(&found, "lock", Some(&note.to_reason())).await? {
            // It is our own if an earlier attempt got through unanswered.
            let holder = self.holder(workspace, &self.existing(workspace).await?).await.unwrap_or_default();
            if holder.id != note.id {
                return Ok(Locking::HeldBy(holder));
            }
        }
        self.held.lock().await.insert(workspace.into(), Held { id: note.id.clone(), written: None });
        Ok(Locking::Taken(note))
    }

    async fn unlock(&self, workspace: &str, note: &LockInfo) -> Result<Unlocking> {
        let Some(found) = self.find(workspace).await? else { return Ok(Unlocking::NotLocked) };
        let is_ours = note.id == self.peers_id(&found) || self.is_held_by(workspace, &found, note).await;
        let holder = self.holder(workspace, &found).await;
        self.held.lock().await.retain(|name, held| name != workspace || held.id != note.id);
        match holder {
            None => Ok(Unlocking::NotLocked),
            Some(_) if is_ours => self.release(&found).await.map(|()| Unlocking::Released),
            Some(holder) => Ok(Unlocking::HeldBy(holder)),
        }
    }

    fn journal(self: Arc<Self>, _: &str) -> Option<(Arc<dyn Objects>, String)> {
        None
    }
}
