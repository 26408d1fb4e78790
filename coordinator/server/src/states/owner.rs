//! The one owner of each state in the leader. It keeps the state in memory, and every read and write goes through it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use hectare_model::SharedState;
use hectare_proto::stored::Manifest;
use hectare_run::FingerprintTable;
use hectare_store::StoreError;

use super::reading::{Tip, has_snapshot};
use super::{Place, States};
use crate::lock;
use crate::storage::Stored;

pub(super) struct Owners {
    /// By the state's path.
    by_path: Mutex<HashMap<String, Listed>>,
    /// The most that the idle states in memory may have together, in bytes of their state files.
    budget: u64,
}

struct Listed {
    owner: Arc<Owner>,
    last_used: std::time::Instant,
}

#[derive(Default)]
pub(super) struct Owner {
    /// A write takes the contents out until etcd has answered, so after any failure they are read anew.
    pub contents: tokio::sync::Mutex<Option<Contents>>,
    pub fingerprints: tokio::sync::Mutex<Option<LoadedFingerprints>>,
}

#[derive(Default)]
pub(super) struct Contents {
    pub shared: SharedState,
    pub manifest: Manifest,
    /// When the head was last written. It is 0 while the workspace does not exist.
    pub revision: i64,
    /// How many entries the journal has, and how many objects are in them.
    pub entries: usize,
    pub weight: usize,
    /// Nothing has been appended since the head's version.
    pub is_at_version: bool,
}

#[derive(Default)]
pub(super) struct LoadedFingerprints {
    pub table: FingerprintTable,
    /// When the list was written. It is 0 if there is none.
    pub revision: i64,
    pub appends: usize,
}

impl Owners {
    pub fn new(budget: u64) -> Owners {
        Owners { by_path: Mutex::default(), budget }
    }

    /// A state stays in memory for as long as someone keeps its owner.
    pub fn of(&self, place: &Place) -> Arc<Owner> {
        let mut by_path = lock(&self.by_path);
        let owner = by_path.get(&place.path).map(|listed| listed.owner.clone()).unwrap_or_default();
        by_path.insert(place.path.clone(), Listed { owner: owner.clone(), last_used: std::time::Instant::now() });
        owner
    }

    pub fn has(&self, place: &Place) -> bool {
        lock(&self.by_path).contains_key(&place.path)
    }

    /// Drops the idle states that were used longest ago, until the rest are within the budget. The one that was used
    /// last stays whatever its size: its run has needed that memory too.
    pub fn trim(&self) {
        let mut by_path = lock(&self.by_path);
        let idle = by_path.iter().filter(|(_, listed)| Arc::strong_count(&listed.owner) == 1);
        let mut idle: Vec<_> =
            idle.map(|(path, listed)| (listed.last_used, listed.owner.bytes(), path.clone())).collect();
        idle.sort_by(|a, b| b.cmp(a));
        let mut kept = 0;
        let mut dropped = Vec::new();
        for (_, bytes, path) in idle {
            if bytes > 0 && self.budget > 0 && (kept == 0 || kept + bytes <= self.budget) {
                kept += bytes;
            } else {
                dropped.push(by_path.remove(&path));
            }
        }
        // Freeing a large state takes a while, and need keep nobody waiting.
        drop(by_path);
    }
}

impl Owner {
    fn bytes(&self) -> u64 {
        let contents = self.contents.try_lock().ok();
        let state = contents.and_then(|contents| Some(contents.as_ref()?.manifest.version.as_ref()?.bytes));
        state.unwrap_or(0)
    }
}

impl Contents {
    pub fn exists(&self) -> bool {
        has_snapshot(&self.manifest) || self.entries > 0
    }
}

impl States {
    /// Takes the contents out of `slot`, or reads them. A writer's own transaction checks that they are current.
    pub(super) async fn take_contents(&self, place: &Place, slot: &mut Option<Contents>) -> Stored<Contents> {
        match slot.take() {
            Some(contents) => Ok(contents),
            None => self.load(place).await,
        }
    }

    /// etcd is asked even if the state is in memory, so that a leader which has lost touch with it serves no old state.
    pub(super) async fn current<'a>(&self, place: &Place, slot: &'a mut Option<Contents>) -> Stored<&'a Contents> {
        if let Some(contents) = slot {
            let head = self.storage.etcd.get::<()>(&place.head()).await?.0;
            if head.map_or(0, |found| found.revision) != contents.revision {
                *slot = None;
            }
        }
        let contents = self.take_contents(place, slot).await?;
        Ok(slot.insert(contents))
    }

    async fn load(&self, place: &Place) -> Result<Contents, StoreError> {
        let Tip { manifest, revision, journal } = self.tip(place).await?;
        let entries = journal.len();
        let is_at_version = journal.last().is_none_or(|last| super::ends_version(&manifest, &last.key));
        let (shared, weight) = self.replayed(place, &manifest, journal).await?;
        Ok(Contents { shared, manifest, revision, entries, weight, is_at_version })
    }
}
