//! The three ways in which a state's owner writes to etcd: an append, a version that ends in an append, and a snapshot.
//!
//! Each takes the contents, and gives them back only if it has succeeded. Each is conditional on the writer's lock, and
//! on the head that the contents were read from.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use hectare_model::{Record, SharedState, State, codec, statefile};
use hectare_proto::cluster::Version;
use hectare_proto::stored::{JournalEntry, Manifest};
use hectare_store::StoreError;

use super::lock::{Held, Holder};
use super::owner::Contents;
use super::reading::{has_snapshot, journal_of, weight};
use super::{OPENING_ENTRY, Place, States};
use crate::storage::{Stored, Write, compute};

/// How many times smaller a state file is expected to be in etcd.
const LEAST_COMPRESSION: u64 = 4;

pub(super) struct Writer<'a> {
    pub states: &'a States,
    pub place: &'a Place,
    pub held: &'a Held,
}

impl Writer<'_> {
    pub async fn append(&self, mut contents: Contents, records: Vec<Record>) -> Stored<Contents> {
        let entry = self.states.entry(self.place, &records).await?;
        let written = self.put_entry(&contents, &entry, self.guards(&contents)).await;
        self.states.to_index.add(&self.place.state);
        written?;
        contents.entries += 1;
        contents.weight += weight(&records);
        contents.is_at_version = false;
        contents.shared.replay(records);
        Ok(contents)
    }

    /// The records end an apply. The journal is folded into a snapshot once it is half as long as the state, so that
    /// folding costs a constant for each record.
    pub async fn commit(&self, mut contents: Contents, records: Vec<Record>) -> Stored<Contents> {
        contents.weight += weight(&records);
        let bytes = contents.manifest.version.as_ref().map_or(0, |version| version.bytes);
        // The apply has asked room only for what it changes, and a fold can wait.
        let is_due = 2 * contents.weight > contents.shared.state.size();
        if is_due && self.states.check_room(bytes / LEAST_COMPRESSION).await.is_ok() {
            contents.shared.replay(records);
            let shared = std::mem::take(&mut contents.shared);
            return self.snapshot(contents, shared).await;
        }
        let entry = self.states.entry(self.place, &records).await?;
        contents.shared.replay(records);
        let manifest = Manifest {
            snapshot_generation: Some(journal_of(&contents.manifest)),
            journal_end: next_entry(&contents),
            ..self.manifest(&contents, &contents.shared.state, bytes).await?
        };
        let written = self.put_entry(&contents, &entry, self.switch(&contents, &manifest)).await;
        self.states.note_written(self.place);
        let contents =
            Contents { revision: written?, manifest, entries: contents.entries + 1, is_at_version: true, ..contents };
        self.states.prune(self.place).await;
        Ok(contents)
    }

    /// One transaction makes `shared` the head, with the revision that it has, and starts its journal.
    pub async fn snapshot(&self, old: Contents, mut shared: SharedState) -> Stored<Contents> {
        let Writer { states, place, .. } = *self;
        let etcd = &states.storage.etcd;
        let writing = states.locks.runs_holding(place);
        shared.applies.retain(|run, _| writing.iter().any(|writer| writer == run.as_str()));
        shared.authorship.prune();
        let opening = shared.opening_records();
        let state = Arc::new(std::mem::take(&mut shared.state));
        let file = encode(state.clone()).await?;
        let manifest = self.manifest(&old, &state, file.len() as u64).await?;
        let manifest = Manifest { chunks: states.chunks(place).save(file).await?, ..manifest };

        let unused = self.first_unused_key(&old);
        let journal = place.journal(manifest.generation);
        let mut write = self.switch(&old, &manifest).delete_range(etcd, &unused, &journal);
        if !opening.is_empty() {
            write = write.put(etcd, &format!("{journal}{OPENING_ENTRY}"), &states.entry(place, &opening).await?);
        }
        let written = etcd.commit(write).await;
        states.note_written(place);
        let revision = match written {
            Ok(revision) => revision,
            // An attempt that went unanswered may have succeeded, and so have made the next one fail.
            Err(error) => {
                let (head, _) = etcd.get::<Manifest>(&place.head()).await?;
                head.filter(|found| found.value == manifest).ok_or(error)?.revision
            }
        };
        states.prune(place).await;

        let mut state =
            State { progress: Default::default(), being_created: BTreeSet::new(), ..Arc::unwrap_or_clone(state) };
        state.revision.journal_position = 0;
        let (entries, weight) = (usize::from(!opening.is_empty()), weight(&opening));
        let mut shared = SharedState { state, ..SharedState::default() };
        shared.replay(opening);
        Ok(Contents { shared, manifest, revision, entries, weight, is_at_version: true })
    }

    /// Kept versions and the bases of plans rest on the old journal as far as the last of them.
    fn first_unused_key(&self, old: &Contents) -> String {
        let generation = journal_of(&old.manifest);
        let bases = self.states.bases.positions(self.place).into_iter();
        // Nothing would ever drop the journal of a state that had no snapshot.
        let bases = bases.filter(|base| base.generation == generation && has_snapshot(&old.manifest));
        let version_end = old.manifest.snapshot_generation.map(|_| old.manifest.journal_end.clone());
        let last_used = bases.map(|base| numbered_entry(base.entries)).chain(version_end).max();
        self.place.journal(generation) + &last_used.map(|name| name + "~").unwrap_or_default()
    }

    /// Entries are numbered without gaps, and a number is taken only once. So an attempt that arrives late can neither
    /// replace a later one nor slip in before it. Gives the revision.
    async fn put_entry(&self, contents: &Contents, entry: &JournalEntry, write: Write) -> Stored<i64> {
        let etcd = &self.states.storage.etcd;
        let key = format!("{}{}", self.place.journal(journal_of(&contents.manifest)), next_entry(contents));
        match etcd.commit(write.if_unchanged(etcd, &key, 0).put(etcd, &key, entry)).await {
            Err(fenced @ StoreError::Fenced(_)) => match etcd.get::<JournalEntry>(&key).await?.0 {
                Some(_) if !etcd.is_leading().await => Err(fenced),
                Some(found) if found.value == *entry => Ok(found.revision),
                Some(_) => Err(StoreError::Unavailable("an earlier write to the journal has arrived late".into())),
                None => Err(fenced),
            },
            other => other,
        }
    }

    fn guards(&self, contents: &Contents) -> Write {
        self.held.fence().if_unchanged(&self.states.storage.etcd, &self.place.head(), contents.revision)
    }

    fn switch(&self, contents: &Contents, manifest: &Manifest) -> Write {
        let etcd = &self.states.storage.etcd;
        let write = self.guards(contents).put(etcd, &self.place.head(), manifest);
        write.put(etcd, &self.place.version(manifest.generation), manifest)
    }

    /// All of the next version's manifest but where its objects are.
    async fn manifest(&self, old: &Contents, state: &State, bytes: u64) -> Stored<Manifest> {
        let record = &self.held.record;
        let providers: BTreeSet<_> = state.resources.values().map(|resource| &resource.provider.provider).collect();
        let outputs = codec::encode(&state.outputs).map_err(|error| StoreError::Refused(error.to_string()))?;
        let version = Version {
            serial: state.revision.serial,
            lineage: state.revision.lineage.clone(),
            written_at: crate::now(),
            written_by: record.who.clone(),
            operation: record.operation.clone(),
            bytes,
            run: Holder::run_in(record).map(String::from),
            objects: Some(state.size() as u64),
        };
        Ok(Manifest {
            generation: old.manifest.generation + 1,
            version: Some(version),
            providers: providers.into_iter().map(ToString::to_string).collect(),
            outputs: self.states.chunks(self.place).save(outputs.into()).await?,
            ..Manifest::default()
        })
    }
}

fn next_entry(contents: &Contents) -> String {
    numbered_entry(contents.entries as u64 + 1)
}

/// It sorts after the names of the first format, which are digits.
fn numbered_entry(number: u64) -> String {
    format!("n{number:012}")
}

async fn encode(state: Arc<State>) -> Stored<Bytes> {
    let encode = move || {
        let mut file = Vec::new();
        statefile::write(&state, &mut file).map_err(|error| StoreError::Refused(error.to_string()))?;
        Ok(file.into())
    };
    compute(encode).await
}
