//! A state's stored fingerprints. A copy is cheap, and so is a change, however many there are.

use std::hash::BuildHasher;
use std::sync::Arc;

use bytes::Bytes;
use hectare_model::InstanceAddr;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

const HEADER: &[u8] = b"hectare fingerprints 1\n";

/// In place of a fingerprint, this key has a time before which no other entry was made or confirmed.
pub(crate) const OLDEST_READING: u64 = 0;

pub type Fingerprint = [u8; 16];

/// The key is a hash of the address. The address is in the digest too, so a collision is only a miss.
#[derive(Clone, Default)]
pub struct FingerprintTable {
    /// What `to_bytes` gave: the header, then each key with its fingerprint, sorted.
    folded: Arc<Bytes>,
    newer: Arc<FxHashMap<u64, Option<Fingerprint>>>,
}

/// The parts in which a table differs from one that another process has.
#[derive(Serialize, Deserialize)]
pub struct FingerprintPatch {
    folded: Option<Arc<Bytes>>,
    newer: Option<Arc<FxHashMap<u64, Option<Fingerprint>>>>,
}

/// What one run wants of one entry, and what it last saw there.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct FingerprintChange {
    pub key: u64,
    pub old: Option<Fingerprint>,
    pub new: Option<Fingerprint>,
}

impl FingerprintTable {
    /// Bytes that `to_bytes` did not give count as none.
    pub fn from_bytes(bytes: Vec<u8>) -> FingerprintTable {
        FingerprintTable { folded: Arc::new(bytes.into()), newer: Arc::default() }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut entries = Vec::from_iter(self.entries());
        entries.sort_unstable_by_key(|(key, _)| *key);
        let records =
            entries.into_iter().flat_map(|(key, fingerprint)| key.to_be_bytes().into_iter().chain(fingerprint));
        HEADER.iter().copied().chain(records).collect()
    }

    /// An entry that another run has changed since is removed, since that run may have seen its object drift.
    pub fn merge(&mut self, changes: &[FingerprintChange]) {
        for change in changes {
            let stored = self.get(change.key);
            let new = match change.key {
                OLDEST_READING => change.new.max(stored),
                _ => change.new.filter(|_| stored == change.old || stored == change.new),
            };
            Arc::make_mut(&mut self.newer).insert(change.key, new);
        }
    }

    /// The change after which nothing vouches for the instance. None if nothing does.
    pub fn removal(&self, addr: &InstanceAddr) -> Option<FingerprintChange> {
        let key = FxBuildHasher.hash_one(addr);
        Some(FingerprintChange { key, old: Some(self.get(key)?), new: None })
    }

    /// Whether so many entries have changed since `from_bytes` that storing them all again costs little for each.
    pub fn is_worth_folding(&self) -> bool {
        8 * self.newer.len() > self.records().len()
    }

    pub(crate) fn get(&self, key: u64) -> Option<Fingerprint> {
        self.newer.get(&key).copied().unwrap_or_else(|| {
            let records = self.records();
            Some(split(&records[records.binary_search_by_key(&key, |record| split(record).0).ok()?]).1)
        })
    }

    /// The keys, sorted, whose fingerprint is gone or is another one in `later`.
    pub(crate) fn changed_in(&self, later: &FingerprintTable) -> Vec<u64> {
        let mut keys = match Arc::ptr_eq(&self.folded, &later.folded) {
            true => Vec::from_iter(self.newer.keys().chain(later.newer.keys()).copied()),
            false => Vec::from_iter(self.entries().map(|(key, _)| key)),
        };
        // In this order the lookups go through memory from one end to the other.
        keys.sort_unstable();
        keys.retain(|key| self.get(*key).is_some_and(|old| later.get(*key) != Some(old)));
        keys
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (u64, Fingerprint)> {
        let folded = self.records().iter().map(split).filter(|(key, _)| !self.newer.contains_key(key));
        folded.chain(self.newer.iter().filter_map(|(key, fingerprint)| Some((*key, (*fingerprint)?))))
    }

    fn records(&self) -> &[[u8; 24]] {
        self.folded.strip_prefix(HEADER).unwrap_or_default().as_chunks().0
    }
}

impl FingerprintPatch {
    pub fn between(old: &FingerprintTable, new: &FingerprintTable) -> FingerprintPatch {
        FingerprintPatch {
            folded: (!Arc::ptr_eq(&old.folded, &new.folded)).then(|| new.folded.clone()),
            newer: (!Arc::ptr_eq(&old.newer, &new.newer)).then(|| new.newer.clone()),
        }
    }

    pub fn apply_to(self, old: FingerprintTable) -> FingerprintTable {
        FingerprintTable { folded: self.folded.unwrap_or(old.folded), newer: self.newer.unwrap_or(old.newer) }
    }
}

fn split(record: &[u8; 24]) -> (u64, Fingerprint) {
    let key = record.first_chunk().copied().unwrap_or_default();
    (u64::from_be_bytes(key), record.last_chunk().copied().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(key: u64, old: Option<u8>, new: Option<u8>) -> FingerprintChange {
        FingerprintChange { key, old: old.map(|byte| [byte; 16]), new: new.map(|byte| [byte; 16]) }
    }

    #[test]
    fn runs_keep_each_others_entries_and_a_slow_one_never_brings_back_what_another_has_removed() {
        let mut table = FingerprintTable::default();
        table.merge(&[change(1, None, Some(1)), change(2, None, Some(2))]);
        let mut table = FingerprintTable::from_bytes(table.to_bytes());
        table.merge(&[change(1, Some(1), None), change(3, None, Some(3))]);
        table.merge(&[change(1, Some(1), Some(9)), change(4, None, Some(4))]);
        for table in [FingerprintTable::from_bytes(table.to_bytes()), table] {
            assert_eq!([1, 2, 3, 4].map(|key| table.get(key).map(|it| it[0])), [None, Some(2), Some(3), Some(4)]);
        }
    }
}
