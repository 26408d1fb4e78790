//! Writes one apply into its store: the journal as it goes, a snapshot now and then, and the state that it ends with.
//!
//! It starts no timer and is told the time, so the simulator runs it as the run's actor does.

mod delta;
mod upcoming;

use std::future::Future;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use hectare_model::{ApplyProgress, InstanceAddr, Intent, Plan, Record, Revision, State};
use hectare_retry::Backoff;
use hectare_store::{Store, StoreError, successor};
use hectare_telemetry::metrics::JOURNAL_APPENDS;
use tokio::sync::Mutex;

pub use self::delta::DeltaWriter;
use self::upcoming::Upcoming;

/// A store that is out of reach gets about a minute before the run gives up on it.
const BACKOFF: Backoff = Backoff::doubling(Duration::from_millis(100), Duration::from_secs(30));
const RETRIES: usize = 9;

/// A shorter journal is never folded into the snapshot before the apply ends.
const WORTH_FOLDING: usize = 250_000;

/// Where a run's records go: to a [`Journal`], or to the process that has it. `now` is the time since any one moment.
#[async_trait]
pub trait JournalSink: Send + Sync {
    /// The records are durable when it returns.
    async fn append(&self, records: Vec<Record>, now: Duration) -> Result<(), StoreError>;

    /// Comes a few times a second.
    async fn tick(&self, _now: Duration, _is_stopping: bool) {}
}

/// The writer of the apply that is under way.
pub enum Journal {
    Whole(Box<JournalWriter>),
    Delta(Box<DeltaWriter>),
}

/// The writer of an apply that has the whole state to itself.
pub struct JournalWriter {
    store: Arc<dyn Store>,
    plan: Arc<Plan>,
    /// The state as the store had it when this writer began.
    found: State,
    /// The revision of the snapshot that the records follow. Unless the stored one holds the objects of the plan's
    /// prior state, it is unset until the first append has stored that.
    base: Option<Revision>,
    has_begun: bool,
    /// An append has failed, so the journal lacks some results.
    has_gap: bool,
    /// How many objects the snapshot has at most, and how many records follow it.
    objects: usize,
    records: usize,
    worth_folding: usize,
    /// Only a journal that is apart from its snapshot has this.
    upcoming: Option<Upcoming>,
}

/// How an apply that another coordinator began goes on.
pub enum Resumed {
    /// The state is what that attempt came to.
    From(Box<(JournalWriter, State)>),
    /// That attempt has stored the state that it ended with.
    Finished,
}

/// Where an apply's results are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved {
    InSnapshot,
    /// The last snapshot could not be written, but the journal has every change to an object.
    InJournal,
    /// The same, but only this machine has the journal.
    InLocalJournal,
    /// The store lacks some results, so the caller must keep the state somewhere else.
    Not,
}

#[async_trait]
impl JournalSink for Mutex<Journal> {
    async fn append(&self, records: Vec<Record>, now: Duration) -> Result<(), StoreError> {
        let since = Instant::now();
        self.lock().await.append(records, now).await.inspect(|()| JOURNAL_APPENDS.observe([], since.elapsed()))
    }

    /// The lock is fair, so appends that follow each other closely do not keep this waiting.
    async fn tick(&self, now: Duration, is_stopping: bool) {
        if let Journal::Whole(journal) = &mut *self.lock().await
            && journal.is_snapshot_due(now, is_stopping)
        {
            journal.write_due_snapshot(now).await;
        }
    }
}

impl Journal {
    pub async fn append(&mut self, records: Vec<Record>, now: Duration) -> Result<(), StoreError> {
        match self {
            Journal::Whole(writer) => writer.append(records, now).await,
            Journal::Delta(writer) => writer.append(records).await,
        }
    }

    pub async fn finish(&mut self, state: State, unwritten: Vec<Record>) -> (Arc<State>, Saved, Option<StoreError>) {
        match self {
            Journal::Whole(writer) => writer.finish(state, unwritten).await,
            Journal::Delta(writer) => writer.finish(state, unwritten).await,
        }
    }
}

impl JournalWriter {
    /// `current` is what the store holds, read under its lock.
    pub fn begin(store: Arc<dyn Store>, plan: Arc<Plan>, current: State) -> JournalWriter {
        let is_base =
            is_snapshot(&current) && current.resources == plan.prior.resources && current.doubts == plan.prior.doubts;
        JournalWriter {
            base: is_base.then(|| current.revision.clone()),
            has_begun: false,
            has_gap: false,
            objects: plan.prior.instances().count(),
            records: 0,
            worth_folding: WORTH_FOLDING,
            upcoming: store.has_journal_apart().then(|| Upcoming::of(plan.clone())),
            found: current,
            store,
            plan,
        }
    }

    /// The lock has been the run's all along, so whatever has been written since its plan is its own doing.
    pub fn resume(store: Arc<dyn Store>, plan: Arc<Plan>, current: State) -> Resumed {
        if current.revision == plan.prior.revision {
            return Resumed::From(Box::new((JournalWriter::begin(store, plan.clone(), current), plan.prior.clone())));
        }
        if !current.progress.has_begun {
            return Resumed::Finished;
        }
        let base = Some(current.revision.clone());
        let writer = JournalWriter { base, has_begun: true, ..JournalWriter::begin(store, plan, current.clone()) };
        Resumed::From(Box::new((writer, current)))
    }

    /// Lets a test fold a journal that is short.
    pub fn fold_after(&mut self, records: usize) {
        self.worth_folding = records;
    }

    /// The records are durable when it returns. `now` is the time since any one moment.
    pub async fn append(&mut self, records: Vec<Record>, now: Duration) -> Result<(), StoreError> {
        self.records += records.len();
        let to_name = self.upcoming.as_mut().and_then(|upcoming| upcoming.note(&records, now));
        self.append_only(records).await.inspect_err(|_| self.has_gap = true)?;
        if let Some(upcoming) = to_name {
            // A failure stops the run, whose later results then never come here.
            return self.fold_for_sure(upcoming).await.inspect_err(|_| self.has_gap = true);
        }
        // Each fold waits for twice the records of the last, so all of them together cost a constant for each record.
        if self.upcoming.is_none() && self.records > self.worth_folding.max(2 * self.objects) {
            self.objects += std::mem::take(&mut self.records);
            // A fold that cannot read can wait: the records are safe.
            if let Ok(Some(state)) = self.store.read().await {
                return self.start_from(state, Vec::new()).await.inspect_err(|_| self.has_gap = true);
            }
        }
        Ok(())
    }

    /// Whether other machines have waited long enough to see what only this one's journal has.
    pub fn is_snapshot_due(&self, now: Duration, is_stopping: bool) -> bool {
        self.upcoming.as_ref().is_some_and(|upcoming| upcoming.is_write_due(now, is_stopping))
    }

    /// Makes one attempt. The journal is safe without it, and the snapshot that stays names every create that was sent.
    pub async fn write_due_snapshot(&mut self, now: Duration) {
        self.upcoming.iter_mut().for_each(|upcoming| upcoming.start_period(now));
        let Ok(Some(state)) = self.store.read().await else { return };
        let state = self.next_snapshot(state);
        if self.store.write(state).await.is_ok() {
            self.upcoming.iter_mut().for_each(Upcoming::note_written);
        }
    }

    /// What the store holds now, for an apply whose engine broke down.
    pub async fn stored_state(&self) -> State {
        self.store.read().await.ok().flatten().unwrap_or_else(|| self.found.clone())
    }

    /// Stores the state that the apply has ended with. `unwritten` are its last records, which could wait for this.
    pub async fn finish(
        &mut self,
        mut state: State,
        unwritten: Vec<Record>,
    ) -> (Arc<State>, Saved, Option<StoreError>) {
        // An apply that changed nothing leaves the serial alone, so that other saved plans stay good.
        let is_same = || state.has_same_snapshot(&self.found) && state.doubts == self.found.doubts;
        let is_stored = is_snapshot(&self.found) && !self.store.has_outdated_encryption();
        if !self.has_begun && unwritten.is_empty() && is_stored && is_same() {
            return (Arc::new(std::mem::take(&mut self.found)), Saved::InSnapshot, None);
        }
        state.revision = self.base.clone().unwrap_or_else(|| self.found.revision.clone());
        let state = Arc::new(successor(state));
        let Err(error) = persist(|| self.store.write(state.clone())).await else {
            return (state, Saved::InSnapshot, None);
        };
        let is_whole =
            self.has_begun && !self.has_gap && (unwritten.is_empty() || self.store.append(unwritten).await.is_ok());
        let saved = match (is_whole, self.store.has_journal_apart()) {
            (true, false) => Saved::InJournal,
            (true, true) => Saved::InLocalJournal,
            (false, _) => Saved::Not,
        };
        (state, saved, Some(error))
    }

    async fn append_only(&mut self, mut records: Vec<Record>) -> Result<(), StoreError> {
        if !std::mem::replace(&mut self.has_begun, true) {
            if self.base.is_some() {
                records.insert(0, Record::Begun);
            } else {
                let progress = ApplyProgress { has_begun: true, ..ApplyProgress::default() };
                self.start_from(State { progress, ..self.plan.prior.clone() }, Vec::new()).await?;
            }
        }
        persist(|| self.store.append(records.clone())).await
    }

    async fn fold_for_sure(&mut self, upcoming: Vec<(InstanceAddr, Intent)>) -> Result<(), StoreError> {
        let state = persist(|| self.store.read()).await?.unwrap_or_default();
        self.start_from(state, upcoming).await
    }

    async fn start_from(&mut self, state: State, upcoming: Vec<(InstanceAddr, Intent)>) -> Result<(), StoreError> {
        let state = self.next_snapshot(state);
        persist(|| self.store.write_naming(state.clone(), upcoming.clone())).await
    }

    /// Even a write that fails may have used up its serial.
    fn next_snapshot(&mut self, mut state: State) -> Arc<State> {
        if let Some(base) = self.base.take() {
            state.revision = base;
        }
        let state = successor(state);
        self.base = Some(state.revision.clone());
        Arc::new(state)
    }
}

/// Whether the state is stored, and nothing but open intents follows it in the journal.
fn is_snapshot(state: &State) -> bool {
    !state.revision.lineage.is_empty()
        && state.revision.journal_position == state.doubts.len() as u64
        && !state.progress.has_begun
}

/// Tries a call again while the store is out of reach. A write that was not answered may have succeeded, so it must be
/// harmless to repeat.
async fn persist<T, F: Future<Output = Result<T, StoreError>>>(call: impl Fn() -> F) -> Result<T, StoreError> {
    for pause in BACKOFF.pauses().take(RETRIES) {
        match call().await {
            Err(StoreError::Unavailable(_)) => tokio::time::sleep(pause).await,
            result => return result,
        }
    }
    call().await
}

#[cfg(test)]
mod tests {
    use hectare_store::LocalStore;

    use super::*;

    fn record() -> Record {
        Record::Session("worker/run".into())
    }

    /// Gives what is said of the results if the last snapshot is refused.
    fn saved_after(appends: usize, takes_appends: bool) -> Saved {
        struct Refusing(LocalStore, bool);

        #[async_trait::async_trait]
        impl Store for Refusing {
            async fn read(&self) -> Result<Option<State>, StoreError> {
                self.0.read().await
            }

            async fn lock(&self, request: &hectare_store::LockRequest) -> Result<(), StoreError> {
                self.0.lock(request).await
            }

            async fn unlock(&self) -> Result<(), StoreError> {
                self.0.unlock().await
            }

            async fn append(&self, records: Vec<Record>) -> Result<(), StoreError> {
                if self.1 { self.0.append(records).await } else { Err(StoreError::NoRoom(String::new())) }
            }

            async fn write(&self, state: Arc<State>) -> Result<(), StoreError> {
                if state.progress.has_begun {
                    self.0.write(state).await
                } else {
                    Err(StoreError::NoRoom(String::new()))
                }
            }
        }

        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(Refusing(LocalStore::new(folder.path().join("state")), takes_appends));
        let mut writer = JournalWriter::begin(store, Arc::default(), State::default());
        actix::System::new().block_on(async {
            for _ in 0..appends {
                assert_eq!(writer.append(vec![record()], Duration::ZERO).await.is_ok(), takes_appends);
            }
            writer.finish(State::default(), vec![record()]).await.1
        })
    }

    #[test]
    fn results_are_said_to_be_in_the_journal_only_if_all_of_them_are() {
        assert_eq!(
            [saved_after(1, true), saved_after(1, false), saved_after(0, true)],
            [Saved::InJournal, Saved::Not, Saved::Not]
        );
    }
}
