//! Reads a state's parts from etcd: a version is a snapshot, and perhaps the start of the journal that follows it.

use hectare_model::{Record, SharedState, State, codec, statefile};
use hectare_proto::stored::{JournalEntry, Manifest};
use hectare_store::StoreError;

use super::{Place, States};
use crate::storage::{Found, Stored, compute, unreadable};

/// The version of the records' encoding. The second only adds kinds of records to the first.
pub const JOURNAL_FORMAT: u32 = 2;
const LARGEST_INLINE: usize = 256 << 10;

/// The head and its journal, as they were at one moment.
pub(super) struct Tip {
    pub manifest: Manifest,
    /// When the head was last written. It is 0 while the workspace does not exist.
    pub revision: i64,
    pub journal: Vec<Found<JournalEntry>>,
}

impl States {
    pub(super) async fn tip(&self, place: &Place) -> Stored<Tip> {
        let etcd = &self.storage.etcd;
        let (head, now) = etcd.get::<Manifest>(&place.head()).await?;
        let (manifest, revision) = head.map(|found| (found.value, found.revision)).unwrap_or_default();
        let journal = etcd.list(&place.journal(journal_of(&manifest)), now).await?;
        Ok(Tip { manifest, revision, journal })
    }

    /// The state as it was when the version was made.
    pub(super) async fn state_at(&self, place: &Place, manifest: &Manifest) -> Stored<Option<State>> {
        let Some(generation) = manifest.snapshot_generation else { return self.snapshot_of(place, manifest).await };
        let folder = place.journal(generation);
        let last = format!("{folder}{}", manifest.journal_end);
        let mut journal = self.storage.etcd.list(&folder, 0).await?;
        journal.retain(|entry| entry.key <= last);
        if journal.last().is_none_or(|entry| entry.key != last) {
            return Err(unreadable(&last, "it is missing"));
        }
        Ok(Some(self.replayed(place, manifest, journal).await?.0.state))
    }

    /// Also counts the records.
    pub(super) async fn replayed(
        &self,
        place: &Place,
        manifest: &Manifest,
        journal: Vec<Found<JournalEntry>>,
    ) -> Stored<(SharedState, usize)> {
        let state = self.snapshot_of(place, manifest).await?.unwrap_or_default();
        let mut shared = SharedState { state, ..SharedState::default() };
        let mut count = 0;
        for entry in journal {
            let records = self.records(place, entry).await?;
            count += weight(&records);
            shared.replay(records);
            // A long journal must not keep the thread from the workers' links.
            tokio::task::yield_now().await;
        }
        Ok((shared, count))
    }

    pub(super) async fn entry(&self, place: &Place, records: &[Record]) -> Stored<JournalEntry> {
        let refused = |error: &dyn std::fmt::Display| StoreError::Refused(format!("cannot write the journal: {error}"));
        let encoded = codec::encode(records).map_err(|error| refused(&error))?;
        let compressed = bytes::Bytes::from(zstd::bulk::compress(&encoded, 1).map_err(|error| refused(&error))?);
        let entry = JournalEntry { format: JOURNAL_FORMAT, ..JournalEntry::default() };
        Ok(match compressed.len() {
            ..=LARGEST_INLINE => JournalEntry { records: compressed, ..entry },
            _ => JournalEntry { chunks: self.chunks(place).save(compressed).await?, ..entry },
        })
    }

    pub(super) async fn records(&self, place: &Place, found: Found<JournalEntry>) -> Stored<Vec<Record>> {
        let Found { key, value: entry, .. } = found;
        if !(1..=JOURNAL_FORMAT).contains(&entry.format) {
            return Err(unreadable(&key, format!("it has format {}, from another release of hectare", entry.format)));
        }
        let compressed =
            if entry.chunks.is_empty() { entry.records } else { self.chunks(place).load(&entry.chunks).await?.into() };
        let encoded = zstd::decode_all(&compressed[..]).map_err(|error| unreadable(&key, error))?;
        codec::decode(&encoded).map_err(|error| unreadable(&key, error))
    }

    /// The snapshot that the version is, or rests on.
    async fn snapshot_of(&self, place: &Place, manifest: &Manifest) -> Stored<Option<State>> {
        let base = match manifest.snapshot_generation.map(|generation| place.version(generation)) {
            Some(key) => self.storage.etcd.get(&key).await?.0.ok_or_else(|| unreadable(&key, "it is missing"))?.value,
            None => manifest.clone(),
        };
        if base.chunks.is_empty() {
            return Ok(None);
        }
        let file = self.chunks(place).load(&base.chunks).await?;
        let name = format!("the state {}", place.state);
        compute(move || statefile::read(&file).map(Some).map_err(|error| unreadable(&name, error))).await
    }
}

/// The generation that names the journal which follows the version.
pub(super) fn journal_of(manifest: &Manifest) -> u64 {
    manifest.snapshot_generation.unwrap_or(manifest.generation)
}

pub(super) fn has_snapshot(manifest: &Manifest) -> bool {
    !manifest.chunks.is_empty() || manifest.snapshot_generation.is_some()
}

/// How much the records add to the work of reading the state, in objects.
pub(super) fn weight(records: &[Record]) -> usize {
    records.iter().filter(|record| record.addr().is_some() || matches!(record, Record::Committed(_))).count()
}
