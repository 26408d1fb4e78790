//! One remote state: its lock, and its snapshot and journal, written in an order that survives a crash at any point.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use hectare_model::{InstanceAddr, Intent, Record, State};
use tokio::sync::Mutex;

use super::segments::{Replayed, Segments};
use super::{Locking, RemoteBackend, Result, Service, Unlocking};
use crate::journal::{Batch, SnapshotId};
use crate::lock_info::LockInfo;
use crate::snapshot::Snapshot;
use crate::{Cipher, LockRequest, Store, StoreError};

/// How often a reader starts over, in case a writer got in between the snapshot and the journal.
const READ_ATTEMPTS: usize = 3;
pub const LOCK_RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub struct RemoteStore {
    open: Arc<Mutex<OpenState>>,
    has_journal_apart: bool,
    lock_outlives_holder: bool,
    is_outdated: AtomicBool,
}

struct OpenState {
    service: Arc<dyn Service>,
    workspace: String,
    segments: Segments,
    cipher: Cipher,
    lock: Option<LockInfo>,
    /// As last read or written.
    position: Option<Position>,
}

struct Position {
    snapshot: SnapshotId,
    /// Of the segments that exist or, after a write that was not answered, may exist. Ascending.
    numbers: Vec<u64>,
    next: u64,
    /// What the first segment after this snapshot must start with. There is nothing once that has been written.
    opening: Option<Vec<Record>>,
    /// A snapshot whose write was not answered. Either may be in force, so the journal follows both.
    unanswered: Option<SnapshotId>,
    /// It took a fallback to decrypt the snapshot.
    is_outdated: bool,
}

impl RemoteStore {
    /// `lock` is one that the caller holds already.
    pub fn new(backend: &RemoteBackend, workspace: &str, lock: Option<LockInfo>) -> RemoteStore {
        let open = OpenState {
            service: backend.service.clone(),
            workspace: workspace.into(),
            segments: backend.segments(workspace),
            cipher: backend.cipher.clone(),
            lock,
            position: None,
        };
        RemoteStore {
            has_journal_apart: open.segments.is_apart(),
            lock_outlives_holder: open.service.lock_outlives_holder(),
            is_outdated: false.into(),
            open: Arc::new(Mutex::new(open)),
        }
    }
}

#[async_trait]
impl Store for RemoteStore {
    async fn read(&self) -> Result<Option<State>> {
        let mut open = self.open.lock().await;
        let (state, position) = open.read().await?;
        self.is_outdated.store(position.is_outdated, Relaxed);
        open.position = Some(position);
        Ok(state)
    }

    async fn lock(&self, request: &LockRequest) -> Result<()> {
        let started = Instant::now();
        loop {
            // A task of its own ends the attempt even if the caller stops waiting, so that `unlock` can undo it.
            let mut open = self.open.clone().lock_owned().await;
            let attempt = request.clone();
            let outcome = tokio::spawn(async move { open.lock(&attempt).await }).await;
            match outcome.map_err(|error| StoreError::Unavailable(format!("Locking stopped: {error}")))? {
                Err(StoreError::Locked(_)) if started.elapsed() < request.timeout => {
                    tokio::time::sleep(LOCK_RETRY_INTERVAL).await
                }
                outcome => return outcome,
            }
        }
    }

    async fn unlock(&self) -> Result<()> {
        let mut open = self.open.lock().await;
        let Some(note) = open.lock.take() else { return Ok(()) };
        let address = open.address();
        match open.service.unlock(&open.workspace, &note).await {
            Ok(Unlocking::Released | Unlocking::NotLocked) => Ok(()),
            Ok(Unlocking::HeldBy(other)) => {
                Err(StoreError::Fenced(format!("The lock on {address} was broken, and is now held by {other}.")))
            }
            Err(error) if !self.lock_outlives_holder => Err(error),
            Err(error) => {
                Err(StoreError::Unavailable(format!("{error}\n`hectare force-unlock {}` removes the lock.", note.id)))
            }
        }
    }

    fn lock_outlives_holder(&self) -> bool {
        self.lock_outlives_holder
    }

    async fn force_unlock(&self, id: &str) -> Result<()> {
        let open = self.open.lock().await;
        let request = LockRequest { operation: "force-unlock".into(), who: String::new(), timeout: Duration::ZERO };
        let mut note = LockInfo::new(&request, open.address());
        let address = open.address();
        note.id = id.into();
        match open.service.unlock(&open.workspace, &note).await? {
            Unlocking::Released => Ok(()),
            Unlocking::NotLocked => Err(StoreError::Refused(format!("The state {address} is not locked."))),
            Unlocking::HeldBy(other) => {
                Err(StoreError::Refused(format!("The lock on {address} has another ID. It is held by {other}.")))
            }
        }
    }

    async fn append(&self, records: Vec<Record>) -> Result<()> {
        let mut open = self.open.lock().await;
        let mut position = open.take_position().await?;
        let outcome = open.append(&mut position, records).await;
        open.position = Some(position);
        outcome
    }

    async fn write(&self, state: Arc<State>) -> Result<()> {
        self.write_naming(state, Vec::new()).await
    }

    fn has_outdated_encryption(&self) -> bool {
        self.is_outdated.load(Relaxed)
    }

    fn has_journal_apart(&self) -> bool {
        self.has_journal_apart
    }

    async fn write_naming(&self, state: Arc<State>, upcoming: Vec<(InstanceAddr, Intent)>) -> Result<()> {
        self.open.lock().await.write(state, upcoming).await.inspect(|()| self.is_outdated.store(false, Relaxed))
    }
}

impl OpenState {
    async fn lock(&mut self, request: &LockRequest) -> Result<()> {
        self.service.ensure_workspace(&self.workspace).await?;
        let note = LockInfo::new(request, self.address());
        self.lock = match self.service.lock(&self.workspace, note.clone()).await {
            Ok(Locking::Taken(note)) => Some(note),
            Ok(Locking::Unsupported) => None,
            Ok(Locking::HeldBy(holder)) => return Err(locked_by(&holder, &*self.service, &self.workspace)),
            Err(error) => {
                // It may have been taken all the same, or in part.
                _ = self.service.unlock(&self.workspace, &note).await;
                return Err(error);
            }
        };
        self.position = None;
        Ok(())
    }

    async fn read(&self) -> Result<(Option<State>, Position)> {
        self.service.ensure_workspace(&self.workspace).await?;
        let mut attempts = if self.lock.is_some() { 1 } else { READ_ATTEMPTS };
        loop {
            let bytes = self.service.read(&self.workspace).await?.unwrap_or_default();
            let Snapshot { mut state, file } = parse(bytes.clone(), &self.cipher, self.address()).await?;
            let snapshot = self.segments.identify(state.as_ref(), &bytes);
            attempts -= 1;
            match self.segments.replay(&snapshot, &mut state).await {
                Err(StoreError::Unreadable(_)) if attempts > 0 => {}
                replayed => {
                    let Replayed { numbers, is_begun } = replayed?;
                    let next = numbers.last().map_or(0, |last| last.saturating_add(1));
                    let opening = (!is_begun).then(|| state.iter().flat_map(State::opening_records).collect());
                    let is_outdated = file.is_outdated;
                    return Ok((state, Position { snapshot, numbers, next, opening, unanswered: None, is_outdated }));
                }
            }
        }
    }

    /// After a failure only the store can tell which snapshot is in force, so the position stays unset. A journal that
    /// is apart keeps one, since it must go on taking results while the store is out of reach.
    async fn write(&mut self, state: Arc<State>, upcoming: Vec<(InstanceAddr, Intent)>) -> Result<()> {
        let mut position = self.take_position().await?;
        let names_more = !upcoming.is_empty();
        let named = if names_more { Arc::new(with_more_doubts(&state, upcoming)) } else { state.clone() };
        let bytes = self.cipher.run(move |cipher| cipher.encrypt_state(&named)).await?;
        let opening = Batch::opening(self.segments.identify(Some(&state), &bytes), &state);
        let keeps_journal = names_more || !opening.records.is_empty();
        if keeps_journal || !position.numbers.is_empty() {
            // A journal with only the next snapshot's records would seem stranded if the crash came now.
            if opening.names_an_object() && position.opening.is_some() {
                self.append(&mut position, Vec::new()).await?;
            }
            self.put(&mut position, &opening).await?;
        }
        if let Err(error) = self.service.write(&self.workspace, bytes.into(), self.lock.as_ref()).await {
            if self.segments.is_apart() && keeps_journal {
                self.position = Some(Position { unanswered: Some(opening.follows), ..position });
            }
            return Err(error);
        }
        // The opening batch goes last: while it is there, the earlier ones are known not to count.
        let mut kept = Vec::from_iter(position.numbers.pop());
        self.segments.delete(&position.numbers).await?;
        if !keeps_journal {
            self.segments.delete(&std::mem::take(&mut kept)).await?;
        }
        self.position = Some(Position {
            snapshot: opening.follows,
            next: kept.last().map_or(0, |last| last.saturating_add(1)),
            numbers: kept,
            opening: (!keeps_journal).then(Vec::new),
            unanswered: None,
            is_outdated: false,
        });
        Ok(())
    }

    async fn append(&self, position: &mut Position, records: Vec<Record>) -> Result<()> {
        if let Some(follows) = position.unanswered.clone() {
            self.put(position, &Batch { follows, starts_afresh: false, records: records.clone() }).await?;
        }
        let starts_afresh = position.opening.is_some();
        let records = position.opening.iter().flatten().cloned().chain(records).collect();
        self.put(position, &Batch { follows: position.snapshot.clone(), starts_afresh, records }).await?;
        position.opening = None;
        Ok(())
    }

    /// A repeat after a failure has the same number, and so replaces whatever that left.
    async fn put(&self, position: &mut Position, batch: &Batch) -> Result<()> {
        let outcome = self.segments.put(position.next, batch).await;
        if !outcome.as_ref().is_err_and(StoreError::is_refusal) && position.numbers.last() != Some(&position.next) {
            position.numbers.push(position.next);
        }
        outcome.map(|()| position.next = position.next.saturating_add(1))
    }

    async fn take_position(&mut self) -> Result<Position> {
        match self.position.take() {
            Some(position) => Ok(position),
            None => Ok(self.read().await?.1),
        }
    }

    fn address(&self) -> String {
        self.service.address(&self.workspace)
    }
}

fn with_more_doubts(state: &State, more: Vec<(InstanceAddr, Intent)>) -> State {
    let mut state = state.clone();
    for (addr, intent) in more {
        state.doubts.entry(addr).or_insert(intent);
    }
    state
}

/// A cluster keeps its lock for good, so that is not one to wait for.
pub fn locked_by(holder: &LockInfo, service: &dyn Service, workspace: &str) -> StoreError {
    let address = service.address(workspace);
    if holder.is_clusters() {
        return StoreError::Refused(format!("Cannot lock {address}. {}", holder.info));
    }
    let id = if holder.id.is_empty() { "ID" } else { &holder.id };
    let end = match service.lock_outlives_holder() {
        true => format!("If that run has ended, `hectare force-unlock {id}` removes its lock."),
        false => "The lock ends with the run that holds it.".into(),
    };
    StoreError::Locked(format!("The state {address} is locked by {holder}. -lock-timeout waits for it. {end}"))
}

pub async fn parse(stored: Bytes, cipher: &Cipher, address: String) -> Result<Snapshot> {
    cipher.run(move |cipher| Snapshot::parse(stored, cipher, &address)).await
}
