//! States in etcd. A state is a manifest that names its snapshot's chunks, and the journal that follows that manifest.

mod fingerprint_store;
mod lock;
mod origins;
mod store;
mod survey;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use hectare_model::State;
use hectare_proto::cluster::{StateRef, Version};
use hectare_proto::stored::Manifest;
use hectare_store::StoreError;
pub use lock::Holder;
use lock::Locks;
pub use origins::{Bind, Origins};
pub use store::{EtcdStore, JOURNAL_FORMAT};

use crate::storage::{BlobStore, ChunkStore, Storage, Stored, Write, escape, unescape};

pub const DEFAULT_WORKSPACE: &str = "default";
const LONGEST_NAME: usize = 80;
/// A state's name may be that of an object in a bucket.
const LONGEST_STATE_NAME: usize = 512;

pub struct States {
    pub origins: Origins,
    storage: Storage,
    locks: Locks,
    /// How many snapshots of each to keep.
    history: usize,
    /// As last seen, by path.
    doubts: Mutex<HashMap<String, Arc<survey::Doubts>>>,
    /// Those with a new snapshot, until `take_written`.
    written: Mutex<HashSet<StateRef>>,
}

/// What is known of a workspace without reading its snapshot.
pub struct Head {
    pub generation: u64,
    pub version: Option<Version>,
    /// It has a snapshot, or a journal.
    pub exists: bool,
}

/// A state's name and workspace, checked.
#[derive(Clone)]
pub struct Place {
    pub state: StateRef,
    path: String,
}

impl Place {
    pub fn new(state: StateRef) -> Stored<Place> {
        check_state_name(&state.name)?;
        check_name("workspace", &state.workspace)?;
        Ok(Place { path: format!("{}/{}", escape(&state.name), escape(&state.workspace)), state })
    }

    fn head(&self) -> String {
        format!("states/{}", self.path)
    }

    fn lock(&self) -> String {
        format!("locks/{}", self.path)
    }

    fn origin(&self) -> String {
        format!("origins/{}", self.path)
    }

    fn history(&self) -> String {
        format!("history/{}/", self.path)
    }

    fn version(&self, generation: u64) -> String {
        format!("{}{generation:020}", self.history())
    }

    fn journals(&self) -> String {
        format!("journal/{}/", self.path)
    }

    fn journal(&self, generation: u64) -> String {
        format!("{}{generation:020}/", self.journals())
    }

    fn fingerprints(&self) -> String {
        format!("fingerprints/{}/", self.path)
    }

    fn chunks(&self) -> String {
        format!("chunks/{}/", self.path)
    }
}

impl States {
    pub async fn open(storage: Storage, history: usize) -> Stored<Arc<States>> {
        let locks = Locks::inherit(storage.etcd.clone()).await?;
        let origins = Origins::open(&storage).await?;
        Ok(Arc::new(States { origins, storage, locks, history, doubts: Mutex::default(), written: Mutex::default() }))
    }

    pub fn store(self: &Arc<Self>, place: Place, holder: Holder) -> Arc<EtcdStore> {
        Arc::new(EtcdStore::new(self.clone(), place, holder))
    }

    /// Whether it held a lock when this coordinator began to lead.
    pub fn was_holding(&self, holder: &Holder) -> bool {
        self.locks.was_holding(holder)
    }

    pub async fn clear_inherited_locks(&self) -> Stored<()> {
        self.locks.clear_inherited().await
    }

    /// Who holds the lock, in words.
    pub fn holder(&self, place: &Place) -> Option<String> {
        self.locks.holder(place)
    }

    pub async fn workspaces(&self, name: &str) -> Stored<Vec<String>> {
        let prefix = format!("states/{}/", escape(name));
        let heads = self.storage.etcd.list::<()>(&prefix, 0).await?;
        let mut names: Vec<_> = heads.iter().map(|head| unescape(&head.key[prefix.len()..])).collect();
        names.retain(|name| name != DEFAULT_WORKSPACE);
        names.sort();
        names.insert(0, DEFAULT_WORKSPACE.into());
        Ok(names)
    }

    pub async fn head(&self, place: &Place) -> Stored<Head> {
        let Manifest { generation, version, chunks, .. } = self.manifest(place).await?;
        let exists = !chunks.is_empty() || !self.storage.etcd.keys(&place.journals()).await?.is_empty();
        Ok(Head { generation, version, exists })
    }

    /// The present snapshot without its journal, after its generation.
    pub async fn snapshot(&self, place: &Place) -> Stored<(u64, Option<State>)> {
        let manifest = self.manifest(place).await?;
        Ok((manifest.generation, store::read_snapshot(&self.chunks(place), place, &manifest).await?))
    }

    /// The states that have got a new snapshot since the last call.
    pub fn take_written(&self) -> HashSet<StateRef> {
        std::mem::take(&mut crate::lock(&self.written))
    }

    pub fn forget_written(&self, state: &StateRef) {
        crate::lock(&self.written).remove(state);
    }

    /// The newest first.
    pub async fn versions(&self, place: &Place) -> Stored<Vec<Version>> {
        Ok(self.manifests(place).await?.into_iter().filter_map(|manifest| manifest.version).collect())
    }

    pub async fn read_version(&self, place: &Place, serial: u64) -> Stored<Option<State>> {
        let has_serial = |manifest: &Manifest| manifest.version.as_ref().is_some_and(|found| found.serial == serial);
        match self.manifests(place).await?.into_iter().find(has_serial) {
            Some(manifest) => store::read_snapshot(&self.chunks(place), place, &manifest).await,
            None => Ok(None),
        }
    }

    /// A full etcd refuses every write, and an apply could then not record what it has made.
    pub async fn check_room(&self, needed: u64) -> Stored<()> {
        let (used, quota) = self.storage.etcd.usage().await?;
        if used + needed + quota / 20 <= quota {
            return Ok(());
        }
        Err(StoreError::NoRoom(format!(
            "etcd has too little room for this apply, which may need {} MiB: {} of its {} MiB are in use. \
             Raise etcd's --quota-backend-bytes with the coordinator's --etcd-quota, or lower --history.",
            needed >> 20,
            used >> 20,
            quota >> 20
        )))
    }

    fn chunks(&self, place: &Place) -> ChunkStore {
        self.storage.snapshots.section(place.chunks())
    }

    async fn manifest(&self, place: &Place) -> Stored<Manifest> {
        Ok(self.storage.etcd.get(&place.head()).await?.0.map(|found| found.value).unwrap_or_default())
    }

    async fn manifests(&self, place: &Place) -> Stored<Vec<Manifest>> {
        Ok(self.storage.etcd.list(&place.history(), 0).await?.into_iter().rev().map(|found| found.value).collect())
    }

    /// Drops the oldest snapshots. The caller holds the lock, and the journal is fresh but for `journal_chunks`.
    async fn prune(&self, place: &Place, journal_chunks: &[bytes::Bytes]) -> Stored<()> {
        let etcd = &self.storage.etcd;
        let manifests = self.manifests(place).await?;
        let (used, quota) = etcd.usage().await?;
        // History gives way to the present. One earlier snapshot stays, for whoever is reading it.
        let kept = if used > quota / 2 { 2 } else { self.history };
        if manifests.len() <= kept {
            return Ok(());
        }
        let oldest_kept = place.version(manifests[kept - 1].generation);
        etcd.commit(Write::default().delete_range(etcd, &place.history(), &oldest_kept)).await?;
        let live = manifests[..kept].iter().flat_map(|manifest| &manifest.chunks).chain(journal_chunks);
        self.chunks(place).keep_only(&live.cloned().collect::<HashSet<_>>()).await
    }
}

pub fn check_name(what: &str, name: &str) -> Stored<()> {
    check_name_within(what, name, LONGEST_NAME)
}

pub fn check_state_name(name: &str) -> Stored<()> {
    check_name_within("state", name, LONGEST_STATE_NAME)
}

fn check_name_within(what: &str, name: &str, longest: usize) -> Stored<()> {
    if (1..=longest).contains(&name.len()) && !name.chars().any(|c| c.is_control() || c.is_whitespace()) {
        return Ok(());
    }
    Err(StoreError::Refused(format!("the name of a {what} has 1 to {longest} bytes, and no spaces")))
}
