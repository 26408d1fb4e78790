//! States in etcd. A state is a snapshot and the journal that follows it, and each version of it has a manifest.

mod bases;
mod catalog;
mod feed;
mod fingerprint_store;
mod history;
mod holds;
mod lock;
mod origins;
mod owner;
mod reading;
mod sharing;
mod store;
mod survey;
mod writing;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub use bases::Base;
use bases::Bases;
pub use feed::Feed;
use hectare_model::{State, codec};
use hectare_proto::cluster::binding::Phase;
use hectare_proto::cluster::{StateRef, Version};
use hectare_proto::stored::{Lock, Manifest};
pub use hectare_run::queue::Claim;
use hectare_store::{Store, StoreError};
use holds::Holds;
use lock::Locks;
pub use lock::{Blocker, Holder, Ticket};
pub use origins::{Bind, Origins};
use owner::Owners;
pub use reading::JOURNAL_FORMAT;
use reading::has_snapshot;
pub use sharing::describe_writer;
pub use store::EtcdStore;
pub use survey::state_in;

use crate::storage::{BlobStore, ChunkStore, Storage, Stored, escape, unescape, unreadable};

pub const DEFAULT_WORKSPACE: &str = "default";
const LONGEST_NAME: usize = 80;
/// A state's name may be that of an object in a bucket.
const LONGEST_STATE_NAME: usize = 512;
/// The entry that a snapshot starts its journal with.
const OPENING_ENTRY: &str = "0";

pub struct States {
    pub origins: Origins,
    pub holds: Holds,
    owners: Owners,
    bases: Bases,
    storage: Storage,
    locks: Locks,
    /// How many versions of each to keep.
    history: usize,
    /// As last seen, by path.
    doubts: Mutex<HashMap<String, Arc<survey::Doubts>>>,
    /// Those with a new version, for their copies and for their watches.
    pub to_copy: Feed,
    pub to_watch: Feed,
    /// Those in which anything has changed.
    pub to_index: Feed,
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

    /// The state's key in a folder of etcd.
    pub fn key_in(&self, folder: &str) -> String {
        format!("{folder}/{}", self.path)
    }

    fn head(&self) -> String {
        format!("states/{}", self.path)
    }

    fn lock(&self) -> String {
        format!("locks/{}", self.path)
    }

    fn hold(&self) -> String {
        format!("holds/{}", self.path)
    }

    fn origin(&self) -> String {
        format!("origins/{}", self.path)
    }

    fn catalog(&self) -> String {
        format!("catalogs/{}", self.path)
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
    pub async fn open(storage: Storage, history: usize, cache_bytes: u64) -> Stored<Arc<States>> {
        let locks = Locks::inherit(storage.etcd.clone()).await?;
        let origins = Origins::open(&storage).await?;
        let holds = Holds::open(storage.etcd.clone()).await?;
        let owners = Owners::new(cache_bytes);
        Ok(Arc::new(States {
            origins,
            holds,
            owners,
            bases: Bases::default(),
            storage,
            locks,
            history,
            doubts: Mutex::default(),
            to_copy: Feed::default(),
            to_watch: Feed::default(),
            to_index: Feed::default(),
        }))
    }

    pub fn store(self: &Arc<Self>, place: Place, holder: Holder) -> Arc<EtcdStore> {
        Arc::new(EtcdStore::new(self.clone(), place, holder))
    }

    pub fn join_queue(&self, place: &Place, holder: &Holder, operation: &str, who: &str) -> Arc<Ticket> {
        self.locks
            .join(place, Lock { id: holder.id(), operation: operation.into(), who: who.into(), ..Lock::default() })
    }

    /// Whether it held a lock when this coordinator began to lead.
    pub fn was_holding(&self, holder: &Holder) -> bool {
        self.locks.was_holding(holder)
    }

    pub async fn clear_inherited_locks(&self) -> Stored<()> {
        self.locks.clear_inherited().await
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
        let manifest = self.manifest(place).await?;
        let exists = has_snapshot(&manifest) || !self.storage.etcd.keys(&place.journals()).await?.is_empty();
        Ok(Head { generation: manifest.generation, version: manifest.version, exists })
    }

    /// The newest version, after its generation.
    pub async fn snapshot(&self, place: &Place) -> Stored<(u64, Option<State>)> {
        let manifest = self.manifest(place).await?;
        let owner = self.owners.of(place);
        let in_memory = owner.contents.lock().await.as_ref().and_then(|contents| {
            let is_it = contents.is_at_version && contents.manifest == manifest && has_snapshot(&manifest);
            is_it.then(|| contents.shared.state.clone())
        });
        match in_memory {
            Some(state) => Ok((manifest.generation, Some(state))),
            None => Ok((manifest.generation, self.state_at(place, &manifest).await?)),
        }
    }

    /// A state with at least the outputs. Only one that the first release wrote is read whole for that.
    pub async fn outputs(self: &Arc<Self>, place: Place) -> Stored<Option<State>> {
        let chunks = self.manifest(&place).await?.outputs;
        if chunks.is_empty() {
            return self.store(place, Holder::Nobody).read().await;
        }
        let outputs = codec::decode(&self.chunks(&place).load(&chunks).await?);
        Ok(Some(State { outputs: outputs.map_err(|error| unreadable(&place.head(), error))?, ..State::default() }))
    }

    /// Frees the memory of idle states, as far as the budget asks.
    pub fn trim_cache(&self) {
        self.owners.trim();
    }

    pub fn is_in_memory(&self, state: &StateRef) -> bool {
        Place::new(state.clone()).is_ok_and(|place| self.owners.has(&place))
    }

    /// A write that failed may have got through all the same, so it counts too.
    fn note_written(&self, place: &Place) {
        [&self.to_copy, &self.to_watch, &self.to_index].into_iter().for_each(|feed| feed.add(&place.state));
    }

    /// It has been handed back to its backend, or renamed, so what the cluster has of it is out of date.
    pub fn has_left(&self, state: &StateRef) -> bool {
        self.origins.get(state).is_some_and(|binding| binding.phase() == Phase::Left)
    }

    /// What each holder of the state's lock has claimed.
    pub fn claims(&self, place: &Place) -> Vec<(Lock, Claim)> {
        self.locks.claims(place)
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
}

fn entry_name(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or_default()
}

/// Whether the version ends with the journal entry at this key.
fn ends_version(manifest: &Manifest, key: &str) -> bool {
    entry_name(key) == if manifest.snapshot_generation.is_some() { &manifest.journal_end } else { OPENING_ENTRY }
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
