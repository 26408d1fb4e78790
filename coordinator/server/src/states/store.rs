//! One state in etcd, as one reader or writer sees it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hectare_model::{Footprint, InstanceAddr, Record, SharedState, State};
use hectare_proto::cluster::StateSummary;
use hectare_proto::stored::Manifest;
use hectare_run::takeover::is_session_of;
use hectare_store::{LockRequest, Store, StoreError};
use hectare_value::Str;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

use super::lock::Held;
use super::owner::{Contents, Owner};
use super::reading::has_snapshot;
use super::writing::Writer;
use super::{Base, Claim, Holder, Place, States, Ticket};
use crate::storage::Stored;

pub struct EtcdStore {
    pub(super) states: Arc<States>,
    pub(super) place: Place,
    pub(super) holder: Holder,
    pub(super) owner: Arc<Owner>,
    held: Mutex<Option<Held>>,
}

#[async_trait]
impl Store for EtcdStore {
    async fn read(&self) -> Stored<Option<State>> {
        Ok(self.read_with(|_| ()).await?.0)
    }

    async fn lock(&self, request: &LockRequest) -> Stored<()> {
        let ticket = self.join_queue(&request.operation, &request.who);
        ticket.claim(Claim::Whole, request.timeout, |_| {}).await?;
        self.states.holds.check(&self.place.state)?;
        self.take_key(ticket, false).await
    }

    async fn unlock(&self) -> Stored<()> {
        if let Some(held) = self.held.lock().await.take() {
            held.release().await;
        }
        Ok(())
    }

    async fn append(&self, mut records: Vec<Record>) -> Stored<()> {
        let held = self.held().await?;
        if let Some(run) = self.holder.run().filter(|_| held.is_shared) {
            records.insert(0, Record::By(run.into()));
        }
        let mut slot = self.owner.contents.lock().await;
        let contents = self.states.take_contents(&self.place, &mut slot).await?;
        *slot = Some(self.writer(&held).append(contents, records).await?);
        Ok(())
    }

    async fn write(&self, state: Arc<State>) -> Stored<()> {
        let held = self.held().await?;
        let mut slot = self.owner.contents.lock().await;
        let mut old = match self.states.take_contents(&self.place, &mut slot).await {
            // A state that cannot be read can still be replaced.
            Err(StoreError::Unreadable(_)) => {
                let head = self.states.storage.etcd.get::<Manifest>(&self.place.head()).await?.0;
                let (manifest, revision) = head.map(|found| (found.value, found.revision)).unwrap_or_default();
                Contents { manifest, revision, ..Contents::default() }
            }
            other => other?,
        };
        let SharedState { state: replaced, mut authorship, .. } = std::mem::take(&mut old.shared);
        authorship.forget_differences(&replaced, &state);
        drop(replaced);
        let shared = SharedState { state: State::clone(&state), authorship, ..SharedState::default() };
        *slot = Some(self.writer(&held).snapshot(old, shared).await?);
        Ok(())
    }
}

impl EtcdStore {
    pub(super) fn new(states: Arc<States>, place: Place, holder: Holder) -> EtcdStore {
        states.owners.trim();
        EtcdStore { owner: states.owners.of(&place), states, place, holder, held: Mutex::new(None) }
    }

    /// Reads the state, and keeps it as it now is.
    pub async fn read_as_base(&self) -> Stored<(Option<State>, Arc<Base>)> {
        self.read_with(|contents| self.states.keep_base(self.place.clone(), contents.position())).await
    }

    /// No write comes between the reading and `also`.
    async fn read_with<T>(&self, also: impl FnOnce(&Contents) -> T) -> Stored<(Option<State>, T)> {
        let mut slot = self.owner.contents.lock().await;
        let mut runs = self.states.locks.runs_holding(&self.place);
        runs.retain(|run| Some(run.as_str()) != self.holder.run());
        let contents = self.states.current(&self.place, &mut slot).await?;
        let mut state = contents.exists().then(|| contents.shared.state.clone());
        if let Some(state) = &mut state {
            state.note_running_creates(|ticket| runs.iter().any(|run| is_session_of(&ticket.worker, run)));
        }
        Ok((state, also(contents)))
    }

    pub fn join_queue(&self, operation: &str, who: &str) -> Arc<Ticket> {
        self.states.join_queue(&self.place, &self.holder, operation, who)
    }

    /// Lets this store write, once the ticket's claim has been granted. A key that it has already stays.
    pub async fn take_key(&self, ticket: Arc<Ticket>, is_shared: bool) -> Stored<()> {
        let mut held = self.held.lock().await;
        if held.is_none() {
            let name = self.holder.run().map_or_else(|| format!("{:016x}", rand::random::<u64>()), String::from);
            *held = Some(self.states.locks.take_key(ticket, is_shared.then_some(&name)).await?);
        }
        Ok(())
    }

    /// Makes the workspace exist, with no state yet. Needs the lock.
    pub async fn create(&self) -> Stored<()> {
        let etcd = &self.states.storage.etcd;
        let held = self.held().await?;
        let mut slot = self.owner.contents.lock().await;
        if etcd.get::<()>(&self.place.head()).await?.0.is_some() {
            return Ok(());
        }
        *slot = None;
        let written = etcd.commit(held.fence().put(etcd, &self.place.head(), &Manifest::default())).await;
        self.states.to_index.add(&self.place.state);
        written.map(drop)
    }

    /// Removes the workspace with its history and its origin. Needs the lock.
    pub async fn delete(&self) -> Stored<()> {
        let etcd = &self.states.storage.etcd;
        let place = &self.place;
        let held = self.held().await?;
        let mut slot = self.owner.contents.lock().await;
        *slot = None;
        let mut fingerprints = self.owner.fingerprints.lock().await;
        *fingerprints = None;
        let folders = [place.history(), place.journals(), place.chunks(), place.fingerprints()];
        let write = folders.iter().fold(held.fence(), |write, folder| write.delete_all(etcd, folder));
        let mut catalog = self.owner.catalog.lock().await;
        *catalog = None;
        let write = write.delete(etcd, &place.catalog()).delete(etcd, &place.head());
        let deleted = self.states.origins.delete_with(place, write).await;
        self.states.to_index.add(&place.state);
        deleted
    }

    /// Appends the records that `settle` makes for the present state. The caller holds the lock.
    pub async fn settle(&self, settle: impl FnOnce(&State) -> Vec<Record>) -> Stored<()> {
        let records = settle(&self.read().await?.unwrap_or_default());
        if records.is_empty() { Ok(()) } else { self.append(records).await }
    }

    /// The same without the lock. It reserves only what it settles, and fails at once if someone else has that.
    pub async fn settle_in_passing(&self, who: &str, settle: impl Fn(&State) -> Vec<Record>) -> Stored<()> {
        let records = settle(&self.read().await?.unwrap_or_default());
        if records.is_empty() {
            return Ok(());
        }
        let part = Arc::new(Footprint::of_writes(records.iter().filter_map(Record::addr).cloned()));
        let ticket = self.join_queue("settle", who);
        ticket.claim(Claim::Part(part.clone()), Duration::ZERO, |_| {}).await?;
        self.take_key(ticket, true).await?;
        let records = settle(&self.read().await?.unwrap_or_default());
        let appended = match records.iter().filter_map(Record::addr).all(|addr| part.writes(addr)) {
            true => self.append(records).await,
            false => Err(StoreError::Locked("the doubts have just been moved".into())),
        };
        appended.and(self.unlock().await)
    }

    /// A state that is not in memory is not read for this: its manifest and its journal say enough.
    pub async fn summarize(&self) -> Stored<StateSummary> {
        if let Some(contents) = &*self.owner.contents.lock().await {
            let state = &contents.shared.state;
            let stored = state.resources.values().map(|resource| &resource.provider);
            let used = stored.chain(state.doubts.values().map(|intent| &intent.provider));
            let providers = BTreeSet::from_iter(used.map(|config| &config.provider));
            let providers = providers.into_iter().map(ToString::to_string).collect();
            return Ok(StateSummary { exists: contents.exists(), providers });
        }
        let tip = self.states.tip(&self.place).await?;
        let exists = has_snapshot(&tip.manifest) || !tip.journal.is_empty();
        let mut providers = BTreeSet::from_iter(tip.manifest.providers);
        let is_after_version = |key: &str| super::entry_name(key) > tip.manifest.journal_end.as_str();
        for entry in tip.journal.into_iter().filter(|entry| is_after_version(&entry.key)) {
            let records = self.states.records(&self.place, entry).await?;
            providers.extend(records.iter().filter_map(Record::provider).map(|config| config.provider.to_string()));
        }
        Ok(StateSummary { exists, providers: providers.into_iter().collect() })
    }

    /// Every journal begins with the intents that its snapshot left open, so the snapshot need not be read.
    pub async fn open_intents(&self) -> Stored<Vec<InstanceAddr>> {
        let mut open = BTreeSet::new();
        for entry in self.states.tip(&self.place).await?.journal {
            for record in self.states.records(&self.place, entry).await? {
                if let Some(addr) = record.settles() {
                    open.remove(addr);
                } else if let Record::Intent(addr, _) = record {
                    open.insert(addr);
                }
            }
        }
        Ok(open.into_iter().collect())
    }

    /// The sessions that applies have given tasks which change anything. Only the journal is read.
    pub async fn sessions(&self) -> Stored<BTreeSet<Str>> {
        let mut sessions = BTreeSet::new();
        for entry in self.states.tip(&self.place).await?.journal {
            let records = self.states.records(&self.place, entry).await?.into_iter();
            sessions
                .extend(records.filter_map(|record| if let Record::Session(id) = record { Some(id) } else { None }));
        }
        Ok(sessions)
    }

    pub(super) fn writer<'a>(&'a self, held: &'a Held) -> Writer<'a> {
        Writer { states: &self.states, place: &self.place, held }
    }

    pub(super) async fn held(&self) -> Stored<MappedMutexGuard<'_, Held>> {
        let unlocked = |_| StoreError::Refused(format!("the state {} must be locked to be written", self.place.state));
        MutexGuard::try_map(self.held.lock().await, Option::as_mut).map_err(unlocked)
    }
}
