//! The records of runs in memory, by id and by state.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use hectare_proto::cluster::{RunInfo, StateRef};
use hectare_proto::stored::Run;

/// Ids sort by age.
#[derive(Default)]
pub(super) struct Records {
    by_id: BTreeMap<String, Run>,
    /// By the state's name, so that going through all states costs no more than going through all runs.
    by_state: HashMap<String, BTreeSet<String>>,
}

impl Records {
    pub fn insert(&mut self, record: Run) {
        let info = record.info.clone().unwrap_or_default();
        self.by_state.entry(state_of(&info).name).or_default().insert(info.id.clone());
        self.by_id.insert(info.id, record);
    }

    pub fn remove(&mut self, id: &str) {
        let Some(info) = self.by_id.remove(id).and_then(|record| record.info) else { return };
        self.by_state.entry(state_of(&info).name).or_default().remove(id);
    }

    pub fn get(&self, id: &str) -> Option<&Run> {
        self.by_id.get(id)
    }

    /// The oldest first.
    pub fn values(&self) -> impl Iterator<Item = &Run> {
        self.by_id.values()
    }

    /// The newest first.
    pub fn of_state(&self, name: &str) -> Vec<Run> {
        self.by_state.get(name).into_iter().flatten().rev().filter_map(|id| self.get(id).cloned()).collect()
    }
}

pub(super) fn state_of(info: &RunInfo) -> StateRef {
    info.state.clone().unwrap_or_default()
}
