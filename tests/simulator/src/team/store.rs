//! The steps that a state's owner takes for a shared apply, as the server takes them, on the store in memory.

use std::sync::Arc;

use async_trait::async_trait;
use hectare_model::{Author, Closing, Footprint, InstanceAddr, Plan, Record, SharedState, State};
use hectare_run::shared::{self, SharedStore, Start};
use hectare_store::{Store, StoreError};

use crate::store::MemoryStore;

/// One run's way to the store.
pub struct RunStore {
    pub store: Arc<MemoryStore>,
    pub run: String,
    pub is_reserved_by_another: Box<dyn Fn(&InstanceAddr) -> bool + Send + Sync>,
}

#[async_trait]
impl SharedStore for RunStore {
    async fn open(&self, plan: &Plan, footprint: &Footprint) -> Result<Start, StoreError> {
        Ok(self.store.with_shared(|shared| {
            if let Some(start) = shared::earlier_start(&self.run, plan, footprint, shared) {
                return start;
            }
            if let Some(refusal) = shared::refusal(plan, footprint, shared, None) {
                return Start::Refused(Box::new(refusal));
            }
            if !shared::is_idle(plan, footprint) {
                let author = self.author(plan, footprint);
                let records = shared::opening(author, plan, footprint, shared, &self.is_reserved_by_another);
                shared.replay(records);
            }
            Start::Fresh
        }))
    }

    async fn append(&self, mut records: Vec<Record>) -> Result<(), StoreError> {
        records.insert(0, Record::By(self.run.as_str().into()));
        self.store.append(records).await
    }

    async fn commit(&self, plan: &Plan, footprint: &Footprint, ended: &Arc<State>) -> Result<State, StoreError> {
        self.store.admit_write()?;
        Ok(self.store.with_shared(|shared| {
            let mut records = shared::closing(plan, footprint, &shared.state, ended);
            let is_done = match shared.authorship.number_of(&self.run) {
                Some(_) => !shared.applies.contains_key(self.run.as_str()),
                None => matches!(&records[..], [Record::Committed(closing)] if **closing == Closing::default()),
            };
            if !is_done {
                records.insert(0, Record::Opened(Box::new(self.author(plan, footprint))));
                shared.replay(records);
            }
            shared::summary(&shared.state)
        }))
    }
}

impl RunStore {
    fn author(&self, plan: &Plan, footprint: &Footprint) -> Author {
        Author {
            run: self.run.as_str().into(),
            submitter: "someone".into(),
            plan_id: footprint.plan_id,
            planned_at: plan.timestamp,
        }
    }
}

/// Makes the state a snapshot. What a state file does not hold survives only in the new journal's opening records.
pub fn fold(shared: &mut SharedState, holders: &[String]) {
    shared.applies.retain(|run, _| holders.iter().any(|holder| holder == run.as_str()));
    shared.authorship.prune();
    let opening = shared.opening_records();
    let mut state = State { progress: Default::default(), ..std::mem::take(&mut shared.state) };
    state.doubts.clear();
    state.revision.journal_position = 0;
    *shared = SharedState { state, ..SharedState::default() };
    shared.replay(opening);
}
