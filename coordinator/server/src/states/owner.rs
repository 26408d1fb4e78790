//! The one owner of each state in the leader. It keeps the state in memory, and every read and write goes through it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hectare_model::{SharedState, State};
use hectare_proto::cluster::{Catalog, Version};
use hectare_proto::stored::Manifest;
use hectare_run::FingerprintTable;
use hectare_run::takeover::is_session_of;
use hectare_store::StoreError;

use super::reading::{Tip, has_snapshot};
use super::{Place, States};
use crate::lock;
use crate::storage::Stored;

/// Trimming looks at every owner. With many, it is done so seldom that it takes a small part of the time.
const PAUSE_FOR_EACH_OWNER: Duration = Duration::from_micros(20);

pub(super) struct Owners {
    /// By the state's path.
    by_path: Mutex<HashMap<String, Listed>>,
    /// The most that the idle states in memory may have together, in bytes of their state files.
    budget: u64,
    last_trimmed: Mutex<Instant>,
}

struct Listed {
    owner: Arc<Owner>,
    last_used: Instant,
}

#[derive(Default)]
pub(super) struct Owner {
    /// A write takes the contents out until etcd has answered, so after any failure they are read anew.
    pub contents: tokio::sync::Mutex<Option<Contents>>,
    pub fingerprints: tokio::sync::Mutex<Option<LoadedFingerprints>>,
    pub catalog: tokio::sync::Mutex<Option<Catalog>>,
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
        Owners { by_path: Mutex::default(), budget, last_trimmed: Instant::now().into() }
    }

    /// A state stays in memory for as long as someone keeps its owner.
    pub fn of(&self, place: &Place) -> Arc<Owner> {
        let mut by_path = lock(&self.by_path);
        let owner = by_path.get(&place.path).map(|listed| listed.owner.clone()).unwrap_or_default();
        by_path.insert(place.path.clone(), Listed { owner: owner.clone(), last_used: Instant::now() });
        owner
    }

    /// Does not count as a use.
    fn find(&self, place: &Place) -> Option<Arc<Owner>> {
        lock(&self.by_path).get(&place.path).map(|listed| listed.owner.clone())
    }

    pub fn has(&self, place: &Place) -> bool {
        lock(&self.by_path).contains_key(&place.path)
    }

    /// Drops the idle states that were used longest ago, until the rest are within the budget. The one that was used
    /// last stays whatever its size: its run has needed that memory too.
    pub fn trim(&self) {
        let mut by_path = lock(&self.by_path);
        let mut last_trimmed = lock(&self.last_trimmed);
        if last_trimmed.elapsed() < PAUSE_FOR_EACH_OWNER.saturating_mul(by_path.len() as u32 / 64 * 64) {
            return;
        }
        *last_trimmed = Instant::now();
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
        drop((by_path, last_trimmed));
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

    /// The state as it is now, with its last version, if the workspace exists. It displaces no other from memory.
    pub async fn peek(&self, place: &Place) -> Stored<Option<(State, Option<Version>)>> {
        let copy = |contents: &Contents| {
            let exists = contents.exists() || contents.revision > 0;
            exists.then(|| (contents.shared.state.clone(), contents.manifest.version.clone()))
        };
        let in_memory = match self.owners.find(place) {
            Some(owner) => owner.contents.lock().await.as_ref().map(copy),
            None => None,
        };
        let mut found = match in_memory {
            Some(found) => found,
            None => copy(&self.load(place).await?),
        };
        let runs = self.locks.runs_holding(place);
        if let Some((state, _)) = &mut found {
            state.note_running_creates(|ticket| runs.iter().any(|run| is_session_of(&ticket.worker, run)));
        }
        Ok(found)
    }

    async fn load(&self, place: &Place) -> Result<Contents, StoreError> {
        let Tip { manifest, revision, journal } = self.tip(place).await?;
        let entries = journal.len();
        let is_at_version = journal.last().is_none_or(|last| super::ends_version(&manifest, &last.key));
        let (shared, weight) = self.replayed(place, &manifest, journal).await?;
        Ok(Contents { shared, manifest, revision, entries, weight, is_at_version })
    }
}
