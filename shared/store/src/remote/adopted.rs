//! A remote place that a cluster adopts: its lasting lock, and the copies that workers write there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use hectare_model::State;
use tokio::sync::Mutex;

use super::store::{LOCK_RETRY_INTERVAL, RemoteStore, locked_by, parse};
use super::{Locking, RemoteBackend, Result};
use crate::adoption::{Adoptable, Claim, Contents, Marker};
use crate::lock_info::LockInfo;
use crate::snapshot::Snapshot;
use crate::{BackendKind, Store, StoreError, check_workspace_name};

pub struct RemotePlace {
    backend: RemoteBackend,
    workspace: String,
    /// Some services want it with each write.
    lock: Mutex<Option<LockInfo>>,
}

/// What a worker found in a place, or left there.
#[derive(Debug, PartialEq)]
pub enum CopyState {
    /// Nothing that a copy would overwrite.
    Vacant,
    /// The cluster's copy, of this generation.
    Copy(u64),
    /// What someone else wrote.
    Foreign,
}

impl CopyState {
    fn of(contents: &Contents, claim: &Claim, was_copied: bool) -> CopyState {
        let is_unused = !was_copied && !contents.holds_anything() && contents.marker.is_none();
        match contents.copy_of(claim) {
            Some(generation) => CopyState::Copy(generation),
            None if contents.state.is_none() || is_unused => CopyState::Vacant,
            None => CopyState::Foreign,
        }
    }
}

impl RemotePlace {
    pub fn new(backend: RemoteBackend, workspace: &str) -> Result<RemotePlace> {
        check_workspace_name(workspace)?;
        Ok(RemotePlace { backend, workspace: workspace.into(), lock: Mutex::default() })
    }

    /// Reads only the state's own object. `was_copied` says that a copy has been written here before, so that even
    /// an empty state is someone's doing.
    pub async fn inspect(&self, claim: &Claim, was_copied: bool) -> Result<CopyState> {
        Ok(CopyState::of(&self.snapshot().await?, claim, was_copied))
    }

    /// Writes over nothing but an earlier copy, and takes the lock if it is free.
    pub async fn update(&self, claim: &Claim, was_copied: bool, generation: u64, state: State) -> Result<CopyState> {
        // Whoever has taken the place back must not find it locked again.
        if self.inspect(claim, was_copied).await? == CopyState::Foreign {
            return Ok(CopyState::Foreign);
        }
        let copy = Marker::put(state, claim, generation)?;
        let file = self.backend.cipher.run(move |cipher| cipher.encrypt_state(&copy)).await?;
        let service = &self.backend.service;
        self.lock(claim, Duration::ZERO).await?;
        // Before the reading, so that the write is refused if anything has come in between.
        let version = service.version(&self.workspace).await?;
        let contents = self.snapshot().await?;
        let found = CopyState::of(&contents, claim, was_copied);
        if found != CopyState::Vacant && !contents.is_behind(claim, generation) {
            return Ok(found);
        }
        drop(contents);
        if service.replace(&self.workspace, file.into(), self.lock.lock().await.as_ref(), &version).await? {
            return Ok(CopyState::Copy(generation));
        }
        // It may have been this very write, sent again after its answer was lost.
        match self.inspect(claim, was_copied).await? {
            CopyState::Foreign => Ok(CopyState::Foreign),
            CopyState::Copy(found) if found >= generation => Ok(CopyState::Copy(found)),
            _ => Err(StoreError::Unavailable(format!("{} changed while it was being written.", self.address()))),
        }
    }

    async fn snapshot(&self) -> Result<Contents> {
        self.backend.service.ensure_workspace(&self.workspace).await?;
        let stored = self.backend.service.read(&self.workspace).await?.unwrap_or_default();
        let Snapshot { state, file } = parse(stored, &self.backend.cipher, self.address()).await?;
        // A server behind an HTTP address may give back other JSON of the same meaning.
        let exact = Some(&file.content[..]).filter(|_| self.backend.settings.kind() != BackendKind::Http);
        Ok(Contents { is_outdated: file.is_outdated, ..Contents::new(state, exact) })
    }

    fn store(&self, lock: Option<LockInfo>) -> RemoteStore {
        RemoteStore::new(&self.backend, &self.workspace, lock)
    }

    fn address(&self) -> String {
        self.backend.address(&self.workspace)
    }
}

#[async_trait]
impl Adoptable for RemotePlace {
    async fn read(&self) -> Result<Contents> {
        match self.store(None).read().await? {
            Some(state) if Marker::of(&state).is_some() => self.snapshot().await,
            state => Ok(Contents::new(state, None)),
        }
    }

    async fn lock(&self, claim: &Claim, timeout: Duration) -> Result<()> {
        let started = Instant::now();
        let held = loop {
            let note = LockInfo::of_cluster(claim, self.address());
            match self.backend.service.lock(&self.workspace, note.clone()).await? {
                Locking::Taken(note) => break Some(note),
                Locking::Unsupported => break None,
                // A server need not say who holds its lock, but the copy does.
                Locking::HeldBy(holder) if holder.id.is_empty() && self.snapshot().await?.copy_of(claim).is_some() => {
                    break Some(note);
                }
                Locking::HeldBy(holder) if holder.is_clusters() || started.elapsed() >= timeout => {
                    return Err(locked_by(&holder, &*self.backend.service, &self.workspace));
                }
                Locking::HeldBy(_) => tokio::time::sleep(LOCK_RETRY_INTERVAL).await,
            }
        };
        *self.lock.lock().await = held;
        Ok(())
    }

    async fn unlock(&self, claim: &Claim) -> Result<(), StoreError> {
        let note = self.lock.lock().await.take().unwrap_or_else(|| LockInfo::of_cluster(claim, self.address()));
        self.backend.service.unlock(&self.workspace, &note).await.map(drop)
    }

    async fn write(&self, state: State) -> Result<()> {
        self.store(self.lock.lock().await.clone()).write(Arc::new(state)).await
    }
}
