//! What a run leaves for the next leader beside its journal: changes to files, and the side effects of workers that are gone.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use hectare_model::{Record, SideEffects, State};
use hectare_proto::cluster::Finished;
use hectare_store::{LockRequest, Store, StoreError};
use prost::Message;
use tokio::sync::Mutex;

use super::{LiveRun, RunFiles, Runs};
use crate::states::EtcdStore;
use crate::storage::Stored;

pub struct Checkpoint {
    runs: Arc<Runs>,
    pub live: Arc<LiveRun>,
    pub files: Arc<RunFiles>,
    noted: Mutex<Noted>,
}

struct Noted {
    changes: usize,
    entries: u64,
}

/// A run's store. Before a result goes into the journal, the changes to files that came with it are stored.
pub(super) struct CheckpointingStore {
    pub store: Arc<EtcdStore>,
    pub checkpoint: Arc<Checkpoint>,
}

impl Checkpoint {
    /// Earlier leaders have written `entries`.
    pub(super) fn new(runs: Arc<Runs>, live: Arc<LiveRun>, files: Arc<RunFiles>, entries: u64) -> Checkpoint {
        Checkpoint { runs, live, files, noted: Mutex::new(Noted { changes: 0, entries }) }
    }

    /// Stores the side effects, and the changes to files since the last call.
    pub async fn note(&self, side_effects: &SideEffects) -> Stored<()> {
        self.note_with(side_effects, Bytes::new()).await
    }

    /// Stores the tally and the diagnostics that an apply is about to end with.
    pub async fn note_verdict(&self, verdict: &Finished) -> Stored<()> {
        self.note_with(&SideEffects::default(), verdict.encode_to_vec().into()).await
    }

    async fn note_with(&self, side_effects: &SideEffects, verdict: Bytes) -> Stored<()> {
        let mut noted = self.noted.lock().await;
        let (mut progress, changes) = self.files.progress_since(noted.changes);
        if progress.changes.is_empty() && side_effects.is_empty() && verdict.is_empty() {
            return Ok(());
        }
        progress.verdict = verdict;
        progress.side_effects = Some(side_effects.into());
        // Every attempt has its own number, so one that arrives late cannot replace a later one.
        noted.entries += 1;
        match self.runs.archive.note_progress(&self.live, noted.entries, &progress).await {
            Err(fenced @ StoreError::Fenced(_)) => return Err(fenced),
            // If the blob store has no room or says no, the run gives up its failover rather than its journal.
            Err(error) if error.is_refusal() => self.runs.archive.give_up_failover(&self.live).await?,
            other => other?,
        }
        noted.changes = changes;
        Ok(())
    }
}

#[async_trait]
impl Store for CheckpointingStore {
    async fn read(&self) -> Stored<Option<State>> {
        self.store.read().await
    }

    async fn lock(&self, request: &LockRequest) -> Stored<()> {
        self.store.lock(request).await
    }

    async fn unlock(&self) -> Stored<()> {
        self.store.unlock().await
    }

    async fn append(&self, records: Vec<Record>) -> Stored<()> {
        self.checkpoint.note(&SideEffects::default()).await?;
        self.store.append(records).await
    }

    async fn write(&self, state: Arc<State>) -> Stored<()> {
        self.checkpoint.note(&SideEffects::default()).await?;
        self.store.write(state).await
    }
}
