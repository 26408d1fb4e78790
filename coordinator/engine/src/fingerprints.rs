//! What `-refresh=changed` goes by: a digest of all that went into an object when it was last applied or found unchanged.
//!
//! A digest vouches for itself. One that is stale, damaged or from another state matches nothing, and costs a refresh.

use std::cell::RefCell;
use std::hash::{BuildHasher, Hash};

use hectare_model::{InstanceAddr, ProviderSetup, SetupId, codec};
use hectare_value::{Marks, Value};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::fingerprint_table::{Fingerprint, FingerprintChange, FingerprintTable, OLDEST_READING};
use crate::graph::ResourceNode;

/// Takes no digest until it has been loaded.
#[derive(Default)]
pub struct Fingerprints {
    stored: RefCell<Option<FingerprintTable>>,
    /// The entries that the job has confirmed, made or removed, by their key in the table.
    seen: RefCell<FxHashMap<u64, Option<Fingerprint>>>,
    /// None for a provider that nothing can vouch for.
    setups: RefCell<FxHashMap<SetupId, Option<Fingerprint>>>,
}

impl Fingerprints {
    pub fn load(&self, stored: FingerprintTable) {
        self.stored.replace(Some(stored));
        self.seen.take();
    }

    /// What has changed since the last call.
    pub fn take_changes(&self) -> Vec<FingerprintChange> {
        let changes = self.changes();
        self.seen.take();
        self.stored.borrow_mut().iter_mut().for_each(|stored| stored.merge(&changes));
        changes
    }

    /// All of them, as the job has them now.
    pub(crate) fn table(&self) -> FingerprintTable {
        let mut table = self.stored.borrow().clone().unwrap_or_default();
        table.merge(&self.changes());
        table
    }

    fn changes(&self) -> Vec<FingerprintChange> {
        let Some(stored) = &*self.stored.borrow() else { return Vec::new() };
        let seen = self.seen.borrow();
        let changes = seen.iter().map(|(key, new)| FingerprintChange { key: *key, old: stored.get(*key), new: *new });
        changes.filter(|change| change.old != change.new).collect()
    }

    /// The instance's key in the table, if this job has confirmed or made its fingerprint.
    pub(crate) fn confirmed_key(&self, addr: &InstanceAddr) -> Option<u64> {
        Some(FxBuildHasher.hash_one(addr)).filter(|key| self.seen.borrow().get(key).is_some_and(Option::is_some))
    }

    /// None for a provider that nothing can vouch for.
    pub(crate) fn of_setup(&self, setup: &ProviderSetup) -> Option<Fingerprint> {
        *self.setups.borrow_mut().entry(setup.id).or_insert_with(|| of_provider(setup))
    }

    pub fn forget(&self, addr: &InstanceAddr) {
        self.seen.borrow_mut().insert(FxBuildHasher.hash_one(addr), None);
    }

    /// None if the provider has no checksum, or a value must leave no trace: a digest would let a guess be checked.
    pub(crate) fn of(
        &self,
        setup: &ProviderSetup,
        (resource, config): (&ResourceNode, &Value),
        rest: &impl Serialize,
    ) -> Option<Fingerprint> {
        let is_set = |path: &hectare_value::Path| config.at(path).is_none_or(|value| !value.is_null());
        if self.stored.borrow().is_none()
            || is_ephemeral(config)
            || resource.schema.block.write_only_paths(config).iter().any(is_set)
        {
            return None;
        }
        digest(&(self.of_setup(setup)?, config, rest))
    }

    pub(crate) fn vouch_for(&self, subject: &impl Hash, fingerprint: Option<Fingerprint>) -> bool {
        let key = FxBuildHasher.hash_one(subject);
        let known = self.seen.borrow().get(&key).copied().unwrap_or_else(|| self.stored.borrow().as_ref()?.get(key));
        let is_same = known.is_some() && known == fingerprint;
        self.seen.borrow_mut().extend(is_same.then_some((key, fingerprint)));
        is_same
    }

    pub(crate) fn remember(&self, subject: &impl Hash, fingerprint: Option<Fingerprint>) {
        self.seen.borrow_mut().extend(fingerprint.map(|_| (FxBuildHasher.hash_one(subject), fingerprint)));
    }

    /// In seconds since 1970. Every object that a stored fingerprint vouches for has been read then or later.
    pub(crate) fn oldest_reading(&self) -> Option<u64> {
        u128::from_be_bytes(self.stored.borrow().as_ref()?.get(OLDEST_READING)?).try_into().ok()
    }

    pub(crate) fn note_oldest_reading(&self, seconds: u64) {
        self.seen.borrow_mut().insert(OLDEST_READING, Some(u128::from(seconds).to_be_bytes()));
    }

    pub(crate) fn are_none_stored(&self) -> bool {
        self.stored.borrow().as_ref().is_some_and(|stored| stored.entries().next().is_none())
    }

    /// After a plan that looked at everything, the others are of what is gone.
    pub(crate) fn keep_confirmed(&self) {
        let mut seen = self.seen.borrow_mut();
        for (key, _) in self.stored.borrow().iter().flat_map(FingerprintTable::entries) {
            if key != OLDEST_READING {
                seen.entry(key).or_default();
            }
        }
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

pub(crate) fn digest(parts: &impl Serialize) -> Option<Fingerprint> {
    Sha256::digest(codec::encode(parts).ok()?).first_chunk().copied()
}
