//! An apply's objects as its records give them. The leader and the runner each keep them, so that the state which the apply
//! ends with travels as a small patch, and the leader has each object in memory once.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use hectare_model::{Record, State};
use hectare_run::JournalSink;
use hectare_store::StoreError;

use crate::lock;

/// Passes records on to a journal, and notes their objects whether or not that takes them.
pub struct Journalled {
    journal: Arc<dyn JournalSink>,
    state: Mutex<State>,
}

impl Journalled {
    pub fn new(journal: Arc<dyn JournalSink>, prior: State) -> Arc<Journalled> {
        Arc::new(Journalled { journal, state: Mutex::new(prior) })
    }

    pub fn take_state(&self) -> State {
        std::mem::take(&mut lock(&self.state))
    }

    fn note(&self, records: &[Record]) {
        let mut state = lock(&self.state);
        for record in records {
            if let Record::Objects { addr, provider, instance }
            | Record::Ended { addr, objects: Some((provider, instance)), .. } = record
            {
                state.insert(addr, provider, instance.clone());
            }
        }
    }
}

#[async_trait]
impl JournalSink for Journalled {
    async fn append(&self, records: Vec<Record>, now: Duration) -> Result<(), StoreError> {
        self.note(&records);
        self.journal.append(records, now).await
    }
}
