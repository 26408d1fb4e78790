//! The records that an apply writes as it goes. A state is its snapshot with these replayed over it.

use hectare_value::{Str, Value};
use serde::{Deserialize, Serialize};

use crate::{
    Dependencies, InstanceAddr, InstanceState, Key, Object, ObjectData, Outcome, ProviderConfig, Reply, State, Task,
    Work, WriteWork,
};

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
    pub ticket: Ticket,
}

/// What it takes to store the object from a [`Receipt`] alone, when the run that asked for it is gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    /// Random, so that a receipt cannot settle a later create at the same address.
    pub token: u64,
    /// The incarnation of the worker that it was sent to.
    pub worker: Str,
    /// It has provisioners, which will not have run.
    pub tainted: bool,
    pub create_before_destroy: bool,
    pub dependencies: Dependencies,
}

/// What a worker keeps of a create until the coordinator says that the result is durable. Nothing need be kept of an
/// update or a destroy, since a refresh finds out what became of those.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub addr: InstanceAddr,
    pub token: u64,
    pub made: Made,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Made {
    Nothing,
    Whole(ObjectData),
    /// It came with an error.
    Partly(ObjectData),
    /// The provider never answered, so the doubt stands.
    Unknown,
}

impl Receipt {
    /// None unless the task is a create with an intent.
    pub fn of(task: &Task, outcome: &Outcome) -> Option<Receipt> {
        let call = task.instance()?;
        let Work::Write(WriteWork { token: Some(token), .. }) = call.work else { return None };
        let made = match &outcome.reply {
            Reply::Applied(Some(object)) if outcome.has_errors() => Made::Partly(object.data.clone()),
            Reply::Applied(Some(object)) => Made::Whole(object.data.clone()),
            Reply::Lost => Made::Unknown,
            _ => Made::Nothing,
        };
        Some(Receipt { addr: call.addr.clone(), token, made })
    }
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

    /// The record that settles the doubt which a receipt answers. None if there is no such doubt, or no answer.
    pub fn settle(&self, receipt: &Receipt) -> Option<Record> {
        let intent = self.doubts.get(&receipt.addr).filter(|intent| intent.ticket.token == receipt.token)?;
        let mut instance = self.instance(&receipt.addr).cloned().unwrap_or_default();
        instance.provider_key = intent.provider_key.clone();
        match &receipt.made {
            Made::Unknown => return None,
            Made::Nothing => {}
            Made::Whole(data) | Made::Partly(data) => {
                let Ticket { tainted, create_before_destroy, dependencies, token, .. } = intent.ticket.clone();
                let tainted = tainted || matches!(receipt.made, Made::Partly(_));
                instance.supersede(
                    Object { tainted, create_before_destroy, dependencies, ..Object::new(data.clone()) },
                    token as u32,
                );
            }
        }
        Some(Record::Created { addr: receipt.addr.clone(), provider: intent.provider.clone(), instance })
    }

    /// The records that settle what was meant for a worker and never reached it. Call it only when that incarnation has
    /// no task running, can be sent none by an earlier coordinator, and has shown all its `receipts`.
    pub fn settle_unsent(&self, incarnation: &str, receipts: &[Receipt]) -> Vec<Record> {
        let meant = self.doubts.iter().filter(|(_, intent)| intent.ticket.worker == incarnation);
        let unsent = meant.filter(|(_, intent)| receipts.iter().all(|receipt| receipt.token != intent.ticket.token));
        let nothing = |(addr, intent): (&InstanceAddr, &Intent)| Receipt {
            addr: addr.clone(),
            token: intent.ticket.token,
            made: Made::Nothing,
        };
        unsent.filter_map(|doubt| self.settle(&nothing(doubt))).collect()
    }

    /// What a new journal must start with, once this state is the snapshot.
    pub fn open_intents(&self) -> Vec<Record> {
        self.doubts.iter().map(|(addr, intent)| Record::Intent(addr.clone(), intent.clone())).collect()
    }
}
