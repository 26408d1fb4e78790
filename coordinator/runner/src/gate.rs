//! A run's way to its state's gate. Asking the leader costs a round trip for each write, so a run that is alone on its
//! state keeps a gate of its own, and hands in what it has in flight when another run comes.

use std::sync::{Arc, Mutex};

use hectare_model::TaskId;
use hectare_run::{GateAccess, GateEntry, GateUser, PassageId};

use crate::leader::Leader;
use crate::lock;
use crate::protocol::{Call, FromRunner};

pub struct StateGate {
    leader: Arc<Leader>,
    own: Mutex<Option<GateUser>>,
}

impl StateGate {
    pub fn new(leader: Arc<Leader>, own: Option<GateUser>) -> StateGate {
        StateGate { leader, own: Mutex::new(own) }
    }

    /// The lock is held until the entries are on their way, so that no task leaves the leader's gate before it is there.
    pub fn share(&self) {
        let mut own = lock(&self.own);
        self.leader.send(FromRunner::GateEntries(own.take().map(|own| own.entries()).unwrap_or_default()));
    }
}

impl GateAccess for StateGate {
    fn enter(&self, entry: GateEntry, limit: usize) -> bool {
        if let Some(own) = &*lock(&self.own) {
            return own.enter(entry, limit);
        }
        self.leader.call_blocking(Call::EnterGate(entry, limit))
    }

    fn leave(&self, passage: PassageId, task: TaskId) {
        match &*lock(&self.own) {
            Some(own) => own.leave(passage, task),
            None => self.leader.send(FromRunner::LeaveGate(passage, task)),
        }
    }

    fn withdraw(&self, passage: PassageId) {
        match &*lock(&self.own) {
            Some(own) => own.withdraw(passage),
            None => self.leader.send(FromRunner::WithdrawFromGate(passage)),
        }
    }
}
