//! The records that an apply writes as it goes. A state is its snapshot with these replayed over it.

use hectare_value::Value;
use serde::{Deserialize, Serialize};

use crate::{InstanceAddr, InstanceState, Key, ProviderConfig, State};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    /// A create is about to be sent. Until its result is recorded, the object is in doubt.
    Intent(InstanceAddr, Intent),
    /// All objects that an instance now has, which may be none. It leaves a doubt about the instance standing.
    Objects { addr: InstanceAddr, provider: ProviderConfig, instance: InstanceState },
    /// The same, as the result of the create: the doubt is settled.
    Created { addr: InstanceAddr, provider: ProviderConfig, instance: InstanceState },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub provider: ProviderConfig,
    pub provider_key: Key,
    /// The planned object, with unknown and sensitive parts null: enough to look for it.
    pub sent: Value,
}

impl State {
    /// Replaying a record twice in a row changes nothing more, so an append may be repeated.
    pub fn replay(&mut self, record: Record) {
        match record {
            Record::Intent(addr, intent) => drop(self.doubts.insert(addr, intent)),
            Record::Objects { addr, provider, instance } => self.insert(&addr, &provider, instance),
            Record::Created { addr, provider, instance } => {
                self.doubts.remove(&addr);
                self.insert(&addr, &provider, instance);
            }
        }
    }

    /// What a new journal must start with, once this state is the snapshot.
    pub fn open_intents(&self) -> Vec<Record> {
        self.doubts.iter().map(|(addr, intent)| Record::Intent(addr.clone(), intent.clone())).collect()
    }
}
