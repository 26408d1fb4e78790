//! A store in memory, whose writer can be fenced out between any two calls.

use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use hectare_model::{Record, SharedState, State};
use hectare_store::{LockRequest, Store, StoreError};

#[derive(Default)]
pub struct MemoryStore(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    /// The snapshot with the journal replayed over it.
    shared: SharedState,
    /// Only this many more writes get through.
    writes_left: Option<u32>,
    repeats_appends: bool,
}

impl MemoryStore {
    pub fn state(&self) -> State {
        self.contents().shared.state.clone()
    }

    pub fn look<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.contents().shared.state)
    }

    pub fn with_shared<T>(&self, action: impl FnOnce(&mut SharedState) -> T) -> T {
        action(&mut self.contents().shared)
    }

    pub fn replay(&self, records: impl IntoIterator<Item = Record>) {
        self.contents().shared.replay(records.into_iter().collect());
    }

    pub fn fence_after(&self, writes: Option<u32>) {
        self.contents().writes_left = writes;
    }

    /// An append that is not answered is sent again.
    pub fn repeat_appends(&self, repeats: bool) {
        self.contents().repeats_appends = repeats;
    }

    pub fn admit_write(&self) -> Result<(), StoreError> {
        if let Some(left) = &mut self.contents().writes_left {
            *left = left.checked_sub(1).ok_or(StoreError::Fenced("another coordinator leads".into()))?;
        }
        Ok(())
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap()
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn read(&self) -> Result<Option<State>, StoreError> {
        Ok(Some(self.state()))
    }

    async fn lock(&self, _: &LockRequest) -> Result<(), StoreError> {
        Ok(())
    }

    async fn unlock(&self) -> Result<(), StoreError> {
        Ok(())
    }

    async fn append(&self, records: Vec<Record>) -> Result<(), StoreError> {
        self.admit_write()?;
        let times = 1 + usize::from(self.contents().repeats_appends);
        self.replay(std::iter::repeat_n(records, times).flatten());
        Ok(())
    }

    /// As in a real store, an apply's progress outlives a snapshot only in the journal's opening records.
    async fn write(&self, state: Arc<State>) -> Result<(), StoreError> {
        self.admit_write()?;
        let mut snapshot = State { progress: Default::default(), ..State::clone(&state) };
        snapshot.revision.journal_position = 0;
        self.contents().shared.state = snapshot;
        self.replay(state.opening_records());
        Ok(())
    }
}
