//! States that someone has frozen by hand. A hold refuses new writers, and lets those that are writing finish.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use hectare_proto::cluster::StateRef;
use hectare_proto::stored::Hold;
use hectare_store::StoreError;

use super::Place;
use super::survey::state_in;
use crate::lock;
use crate::storage::{Etcd, Stored, Write};

pub struct Holds {
    etcd: Arc<Etcd>,
    by_state: Mutex<HashMap<StateRef, Hold>>,
    changing: tokio::sync::Mutex<()>,
}

impl Holds {
    pub(super) async fn open(etcd: Arc<Etcd>) -> Stored<Holds> {
        let stored = etcd.list::<Hold>("holds/", 0).await?.into_iter();
        let by_state = Mutex::new(stored.filter_map(|found| Some((state_in(&found.key)?, found.value))).collect());
        Ok(Holds { etcd, by_state, changing: Default::default() })
    }

    pub fn all(&self) -> HashMap<StateRef, Hold> {
        lock(&self.by_state).clone()
    }

    /// Fails if the state is on hold.
    pub fn check(&self, state: &StateRef) -> Stored<()> {
        let Some(Hold { reason, who, since }) = lock(&self.by_state).get(state).cloned() else { return Ok(()) };
        let since = hectare_json::cluster::time(since);
        Err(StoreError::Locked(format!(
            "the state {state} was put on hold by {who} at {since}: {reason}\n\n`hectare state release` ends the hold."
        )))
    }

    /// Someone else's hold is not replaced, so that nobody lifts it unawares.
    pub async fn hold(&self, place: &Place, hold: Hold) -> Stored<()> {
        let _alone = self.changing.lock().await;
        if lock(&self.by_state).get(&place.state).is_some_and(|present| present.who != hold.who) {
            self.check(&place.state)?;
        }
        self.etcd.commit(Write::default().put(&self.etcd, &place.hold(), &hold)).await?;
        lock(&self.by_state).insert(place.state.clone(), hold);
        Ok(())
    }

    /// Says whether there was a hold.
    pub async fn release(&self, place: &Place) -> Stored<bool> {
        let _alone = self.changing.lock().await;
        self.etcd.commit(Write::default().delete(&self.etcd, &place.hold())).await?;
        Ok(lock(&self.by_state).remove(&place.state).is_some())
    }
}
