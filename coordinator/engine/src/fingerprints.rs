//! What `-refresh=changed` goes by: a digest of all that went into an object when it was last applied or found unchanged.
//!
//! A digest vouches for itself. One that is stale, damaged or from another state matches nothing, and costs a refresh.

use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, Hash};

use hectare_model::{InstanceAddr, ProviderSetup, SetupId, codec};
use hectare_value::{Marks, Value};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::graph::ResourceNode;

const HEADER: &[u8] = b"hectare fingerprints 1\n";

pub(crate) type Fingerprint = [u8; 16];

/// Takes no digest until it has been loaded.
#[derive(Default)]
pub struct Fingerprints {
    is_loaded: Cell<bool>,
    is_changed: Cell<bool>,
    /// By a hash of the address. The address is in the digest too, so a collision is only a miss.
    entries: RefCell<FxHashMap<u64, Entry>>,
    /// None for a provider that nothing can vouch for.
    setups: RefCell<FxHashMap<SetupId, Option<Fingerprint>>>,
}

struct Entry {
    fingerprint: Fingerprint,
    /// Since it was loaded.
    is_confirmed: bool,
}

impl Fingerprints {
    /// Takes what `changes` gave. Anything else counts as none.
    pub fn load(&self, stored: &[u8]) {
        let (records, _) = stored.strip_prefix(HEADER).unwrap_or_default().as_chunks::<24>();
        let entry = |record: &[u8; 24]| {
            let entry = Entry { fingerprint: *record.last_chunk()?, is_confirmed: false };
            Some((u64::from_be_bytes(*record.first_chunk()?), entry))
        };
        let mut entries = FxHashMap::with_capacity_and_hasher(records.len(), FxBuildHasher);
        entries.extend(records.iter().filter_map(entry));
        self.entries.replace(entries);
        self.is_loaded.set(true);
        self.is_changed.set(false);
    }

    /// All of them, if any has changed since the last call. Sorted, so that two versions share most of their bytes.
    pub fn changes(&self) -> Option<Vec<u8>> {
        self.is_changed.take().then(|| {
            let mut entries: Vec<_> = self.entries.borrow().iter().map(|(key, it)| (*key, it.fingerprint)).collect();
            entries.sort_unstable_by_key(|(key, _)| *key);
            let mut stored = HEADER.to_vec();
            for (key, fingerprint) in entries {
                stored.extend(key.to_be_bytes().into_iter().chain(fingerprint));
            }
            stored
        })
    }

    /// Those of two stored versions that are in both.
    pub fn common(one: &[u8], other: &[u8]) -> Vec<u8> {
        let [one, other] =
            [one, other].map(|stored| stored.strip_prefix(HEADER).unwrap_or_default().as_chunks::<24>().0);
        let shared = one.iter().filter(|record| other.binary_search(record).is_ok());
        HEADER.iter().chain(shared.flatten()).copied().collect()
    }

    pub fn forget(&self, addr: &InstanceAddr) {
        if self.entries.borrow_mut().remove(&FxBuildHasher.hash_one(addr)).is_some() {
            self.is_changed.set(true);
        }
    }

    /// None if the provider has no checksum, or a value must leave no trace: a digest would let a guess be checked.
    pub(crate) fn of(
        &self,
        setup: &ProviderSetup,
        (resource, config): (&ResourceNode, &Value),
        rest: &impl Serialize,
    ) -> Option<Fingerprint> {
        let is_set = |path: &hectare_value::Path| config.at(path).is_none_or(|value| !value.is_null());
        if !self.is_loaded.get()
            || is_ephemeral(config)
            || resource.schema.block.write_only_paths(config).iter().any(is_set)
        {
            return None;
        }
        let provider = (*self.setups.borrow_mut().entry(setup.id).or_insert_with(|| of_provider(setup)))?;
        digest(&(provider, config, rest))
    }

    pub(crate) fn vouch_for(&self, subject: &impl Hash, fingerprint: Option<Fingerprint>) -> bool {
        let mut entries = self.entries.borrow_mut();
        let entry = entries.get_mut(&FxBuildHasher.hash_one(subject));
        entry.filter(|entry| Some(entry.fingerprint) == fingerprint).map(|entry| entry.is_confirmed = true).is_some()
    }

    pub(crate) fn remember(&self, subject: &impl Hash, fingerprint: Option<Fingerprint>) {
        let Some(fingerprint) = fingerprint else { return };
        let entry = Entry { fingerprint, is_confirmed: true };
        let old = self.entries.borrow_mut().insert(FxBuildHasher.hash_one(subject), entry);
        self.is_changed.set(self.is_changed.get() || old.is_none_or(|old| old.fingerprint != fingerprint));
    }

    /// After a plan that looked at everything, the others are of what is gone.
    pub(crate) fn keep_confirmed(&self) {
        let mut entries = self.entries.borrow_mut();
        let before = entries.len();
        entries.retain(|_, entry| entry.is_confirmed);
        self.is_changed.set(self.is_changed.get() || entries.len() < before);
    }
}

fn of_provider(ProviderSetup { release, configured, .. }: &ProviderSetup) -> Option<Fingerprint> {
    let configured = configured.as_ref().map(|it| (&it.addr, &it.key, &it.config));
    let is_pinned = release.provider.is_builtin() || !release.hashes.is_empty();
    let is_plain = configured.is_none_or(|(.., config)| config.is_wholly_known() && !is_ephemeral(config));
    (is_pinned && is_plain).then(|| digest(&(env!("CARGO_PKG_VERSION"), release, configured)))?
}

fn is_ephemeral(value: &Value) -> bool {
    value.deep_marks().contains(Marks::EPHEMERAL)
}

fn digest(parts: &impl Serialize) -> Option<Fingerprint> {
    Sha256::digest(codec::encode(parts).ok()?).first_chunk().copied()
}
