//! The states that have changed since one part of the leader last looked.

use std::collections::HashSet;
use std::sync::Mutex;

use hectare_proto::cluster::StateRef;

use crate::lock;

/// Take a state out before reading it, so that a later change is noted again.
#[derive(Default)]
pub struct Feed(Mutex<HashSet<StateRef>>);

impl Feed {
    pub fn add(&self, state: &StateRef) {
        lock(&self.0).insert(state.clone());
    }

    /// Says whether it was there.
    pub fn remove(&self, state: &StateRef) -> bool {
        lock(&self.0).remove(state)
    }

    pub fn take_all(&self) -> HashSet<StateRef> {
        std::mem::take(&mut lock(&self.0))
    }

    pub fn list(&self) -> Vec<StateRef> {
        lock(&self.0).iter().cloned().collect()
    }
}
