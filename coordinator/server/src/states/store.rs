//! One state in etcd, as a `Store`. Each write is conditional on the lock, and on the snapshot that it follows.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use hectare_model::{InstanceAddr, Record, State, codec, statefile};
use hectare_proto::cluster::{StateSummary, Version};
use hectare_proto::stored::{JournalEntry, Lock, Manifest};
use hectare_run::takeover::is_session_of;
use hectare_store::{LockRequest, Store, StoreError};
use hectare_value::Str;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

use super::Holder;
use super::lock::Held;
use super::{Place, States};
use crate::storage::{ChunkStore, Etcd, Found, Stored, compute, unreadable};

/// The version of the records' encoding. The second only adds kinds of records to the first.
pub const JOURNAL_FORMAT: u32 = 2;
const LARGEST_INLINE: usize = 256 << 10;

pub struct EtcdStore {
    states: Arc<States>,
    place: Place,
    holder: Holder,
    locked: Mutex<Option<LockedState>>,
}

/// What the holder of the lock knows.
struct LockedState {
    lock: Held,
    /// Forgotten whenever a write to it goes unanswered.
    head: Option<Head>,
    appends: u64,
}

/// Both are 0 while the workspace does not exist.
#[derive(Clone, Copy)]
struct Head {
    generation: u64,
    revision: i64,
}

#[async_trait]
impl Store for EtcdStore {
    async fn read(&self) -> Stored<Option<State>> {
        let other_run =
            || self.states.locks.run_holding(&self.place).filter(|run| Some(run.as_str()) != self.holder.run());
        let run_before = other_run();
        // Without the lock, the chunks may be collected on the way, if the state is written twice meanwhile.
        let mut state = match self.read_once().await {
            Err(StoreError::Unreadable(_)) => self.read_once().await,
            other => other,
        }?;
        if let Some(state) = &mut state {
            let runs = [run_before, other_run()];
            state.note_running_creates(|ticket| runs.iter().flatten().any(|run| is_session_of(&ticket.worker, run)));
        }
        Ok(state)
    }

    async fn lock(&self, request: &LockRequest) -> Stored<()> {
        let record = Lock {
            id: self.holder.id(),
            operation: request.operation.clone(),
            who: request.who.clone(),
            ..Lock::default()
        };
        let lock = self.states.locks.acquire(&self.place, record, request.timeout).await?;
        *self.locked.lock().await = Some(LockedState { lock, head: None, appends: 0 });
        Ok(())
    }

    async fn unlock(&self) -> Stored<()> {
        if let Some(locked) = self.locked.lock().await.take() {
            locked.lock.release().await;
        }
        Ok(())
    }

    async fn append(&self, records: Vec<Record>) -> Stored<()> {
        let etcd = self.etcd();
        let mut locked = self.locked().await?;
        let head = self.head(&mut locked).await?;
        let entry = self.entry(&records).await?;
        // Every attempt has its own key, so one that arrives late cannot replace a later one.
        locked.appends += 1;
        let key = format!("{}{:020}-{:012}", self.place.journal(head.generation), locked.lock.revision, locked.appends);
        let write = locked.lock.fence().if_unchanged(etcd, &self.place.head(), head.revision);
        etcd.commit(write.put(etcd, &key, &entry)).await.map(drop)
    }

    async fn write(&self, state: Arc<State>) -> Stored<()> {
        let mut locked = self.locked().await?;
        let revision = state.revision.clone();
        let intents = Vec::from_iter(state.opening_records());
        let providers: BTreeSet<_> = state.resources.values().map(|resource| &resource.provider.provider).collect();
        let providers = providers.into_iter().map(ToString::to_string).collect();
        let file = compute(move || {
            let mut file = Vec::new();
            statefile::write(&state, &mut file).map_err(|error| StoreError::Refused(error.to_string()))?;
            Ok(Bytes::from(file))
        });
        let file = file.await?;
        let version = Some(Version {
            serial: revision.serial,
            lineage: revision.lineage,
            written_at: crate::now(),
            written_by: locked.lock.record.who.clone(),
            operation: locked.lock.record.operation.clone(),
            bytes: file.len() as u64,
            run: self.holder.run().map(String::from),
        });
        let chunks = self.chunks().save(file).await?;
        let intents = if intents.is_empty() { None } else { Some(self.entry(&intents).await?) };
        let switched =
            self.switch(&mut locked, Manifest { generation: 0, version, chunks, providers }, intents.as_ref()).await;
        // A write that failed may have got through all the same.
        crate::lock(&self.states.written).insert(self.place.state.clone());
        switched?;
        if let Err(error) = self.states.prune(&self.place, &intents.unwrap_or_default().chunks).await {
            tracing::warn!(%error, state = %self.place.state, "cannot drop old snapshots");
        }
        Ok(())
    }
}

impl EtcdStore {
    pub(super) fn new(states: Arc<States>, place: Place, holder: Holder) -> EtcdStore {
        EtcdStore { states, place, holder, locked: Mutex::new(None) }
    }

    /// Makes the workspace exist, with no state yet. Needs the lock.
    pub async fn create(&self) -> Stored<()> {
        let etcd = self.etcd();
        let mut locked = self.locked().await?;
        if self.head(&mut locked).await?.revision != 0 {
            return Ok(());
        }
        locked.head = None;
        etcd.commit(locked.lock.fence().put(etcd, &self.place.head(), &Manifest::default())).await.map(drop)
    }

    /// Removes the workspace with its history and its origin. Needs the lock.
    pub async fn delete(&self) -> Stored<()> {
        let etcd = self.etcd();
        let place = &self.place;
        let mut locked = self.locked().await?;
        locked.head = None;
        let folders = [place.history(), place.journals(), place.chunks(), place.fingerprints()];
        let write = folders.iter().fold(locked.lock.fence(), |write, folder| write.delete_all(etcd, folder));
        self.states.origins.delete_with(place, write.delete(etcd, &place.head())).await
    }

    /// Appends the records that `settle` makes for the present state. The caller holds the lock.
    pub async fn settle(&self, settle: impl FnOnce(&State) -> Vec<Record>) -> Stored<()> {
        let records = settle(&self.read().await?.unwrap_or_default());
        if records.is_empty() { Ok(()) } else { self.append(records).await }
    }

    pub async fn summarize(&self) -> Stored<StateSummary> {
        let (manifest, journal) = self.head_and_journal().await?;
        let exists = !manifest.chunks.is_empty() || !journal.is_empty();
        let mut providers = BTreeSet::from_iter(manifest.providers);
        for entry in journal {
            let records = self.records(&entry.key, entry.value).await?;
            providers.extend(records.iter().filter_map(Record::provider).map(|config| config.provider.to_string()));
        }
        Ok(StateSummary { exists, providers: providers.into_iter().collect() })
    }

    /// Every journal begins with the intents that its snapshot left open, so the snapshot need not be read.
    pub async fn open_intents(&self) -> Stored<Vec<InstanceAddr>> {
        let mut open = BTreeSet::new();
        for entry in self.head_and_journal().await?.1 {
            for record in self.records(&entry.key, entry.value).await? {
                if let Some(addr) = record.settles() {
                    open.remove(addr);
                } else if let Record::Intent(addr, _) = record {
                    open.insert(addr);
                }
            }
        }
        Ok(open.into_iter().collect())
    }

    /// The sessions that the present apply has given tasks which change anything. Only the journal is read.
    pub async fn sessions(&self) -> Stored<BTreeSet<Str>> {
        let mut sessions = BTreeSet::new();
        for entry in self.head_and_journal().await?.1 {
            let records = self.records(&entry.key, entry.value).await?.into_iter();
            sessions
                .extend(records.filter_map(|record| if let Record::Session(id) = record { Some(id) } else { None }));
        }
        Ok(sessions)
    }

    /// Gives both as they were at one moment.
    async fn head_and_journal(&self) -> Stored<(Manifest, Vec<Found<JournalEntry>>)> {
        let (head, revision) = self.etcd().get::<Manifest>(&self.place.head()).await?;
        let manifest = head.map(|found| found.value).unwrap_or_default();
        let journal = self.etcd().list(&self.place.journal(manifest.generation), revision).await?;
        Ok((manifest, journal))
    }

    async fn read_once(&self) -> Stored<Option<State>> {
        let (manifest, journal) = self.head_and_journal().await?;
        let mut state = read_snapshot(&self.chunks(), &self.place, &manifest).await?;
        for entry in journal {
            let state = state.get_or_insert_default();
            for record in self.records(&entry.key, entry.value).await? {
                state.replay(record);
                state.revision.journal_position += 1;
            }
        }
        Ok(state)
    }

    /// One transaction makes the manifest the head, and starts its journal.
    async fn switch(
        &self,
        locked: &mut LockedState,
        mut manifest: Manifest,
        intents: Option<&JournalEntry>,
    ) -> Stored<()> {
        let etcd = self.etcd();
        let place = &self.place;
        let old = self.head(locked).await?;
        manifest.generation = old.generation + 1;
        let journal = place.journal(manifest.generation);
        let mut write = (locked.lock.fence().if_unchanged(etcd, &place.head(), old.revision))
            .put(etcd, &place.head(), &manifest)
            .put(etcd, &place.version(manifest.generation), &manifest)
            .delete_range(etcd, &place.journals(), &journal);
        if let Some(intents) = intents {
            write = write.put(etcd, &format!("{journal}0"), intents);
        }
        locked.head = None;
        match etcd.commit(write).await {
            Ok(revision) => locked.head = Some(Head { generation: manifest.generation, revision }),
            // An attempt that went unanswered may have succeeded, and so have made the next one fail.
            Err(error) => {
                let (head, _) = etcd.get::<Manifest>(&place.head()).await?;
                head.filter(|found| found.value == manifest).ok_or(error)?;
            }
        }
        Ok(())
    }

    async fn head(&self, locked: &mut LockedState) -> Stored<Head> {
        if let Some(head) = locked.head {
            return Ok(head);
        }
        let (found, _) = self.etcd().get::<Manifest>(&self.place.head()).await?;
        let (generation, revision) = found.map_or((0, 0), |found| (found.value.generation, found.revision));
        Ok(*locked.head.insert(Head { generation, revision }))
    }

    async fn entry(&self, records: &[Record]) -> Stored<JournalEntry> {
        let refused = |error: &dyn std::fmt::Display| StoreError::Refused(format!("cannot write the journal: {error}"));
        let encoded = codec::encode(records).map_err(|error| refused(&error))?;
        let compressed = Bytes::from(zstd::bulk::compress(&encoded, 1).map_err(|error| refused(&error))?);
        let entry = JournalEntry { format: JOURNAL_FORMAT, ..JournalEntry::default() };
        Ok(match compressed.len() {
            ..=LARGEST_INLINE => JournalEntry { records: compressed, ..entry },
            _ => JournalEntry { chunks: self.chunks().save(compressed).await?, ..entry },
        })
    }

    async fn records(&self, key: &str, entry: JournalEntry) -> Stored<Vec<Record>> {
        if !(1..=JOURNAL_FORMAT).contains(&entry.format) {
            return Err(unreadable(key, format!("it has format {}, from another release of hectare", entry.format)));
        }
        let compressed =
            if entry.chunks.is_empty() { entry.records } else { self.chunks().load(&entry.chunks).await?.into() };
        let encoded = zstd::decode_all(&compressed[..]).map_err(|error| unreadable(key, error))?;
        codec::decode(&encoded).map_err(|error| unreadable(key, error))
    }

    async fn locked(&self) -> Stored<MappedMutexGuard<'_, LockedState>> {
        let unlocked = |_| StoreError::Refused(format!("the state {} must be locked to be written", self.place.state));
        MutexGuard::try_map(self.locked.lock().await, Option::as_mut).map_err(unlocked)
    }

    fn etcd(&self) -> &Etcd {
        &self.states.storage.etcd
    }

    fn chunks(&self) -> ChunkStore {
        self.states.chunks(&self.place)
    }
}

pub(super) async fn read_snapshot(chunks: &ChunkStore, place: &Place, manifest: &Manifest) -> Stored<Option<State>> {
    if manifest.chunks.is_empty() {
        return Ok(None);
    }
    let file = chunks.load(&manifest.chunks).await?;
    let name = format!("the state {}", place.state);
    compute(move || statefile::read(&file).map(Some).map_err(|error| unreadable(&name, error))).await
}
