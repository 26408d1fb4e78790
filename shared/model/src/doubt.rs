//! Creates whose outcome nobody knows, and what settles them: a worker's receipt, or an object that someone found.

use std::collections::{BTreeMap, BTreeSet};

use hectare_value::{Str, Value};
use serde::{Deserialize, Serialize};

use crate::{
    Cause, Dependencies, DeposedKey, End, EndOf, InstanceAddr, InstanceState, Key, Object, ObjectData, Outcome,
    ProviderConfig, Record, Reply, State, Task, Work, WriteWork,
};

/// A create that is about to be sent.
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
    /// The session that the create was sent to, or the id of the lock that an embedded apply held.
    pub worker: Str,
    /// The object has provisioners, which will not have run.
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

/// The order of the variants is stored, so a new one goes last.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Made {
    /// The create was never started.
    Nothing,
    Whole(ObjectData),
    /// The object came with an error.
    Partly(ObjectData),
    /// The provider never answered, so the doubt stands.
    Unknown,
    /// The create failed, and its provider gave no object.
    Failed(Box<Cause>),
}

impl Intent {
    /// What may be kept and shown of a planned object.
    pub fn without_secrets(planned: &Value) -> Value {
        planned.transform(&mut |part: Value| {
            if part.marks().is_empty() && part.is_known() { part } else { Value::Null(part.ty()) }
        })
    }

    /// Whether the object has every text that the create was sent.
    pub fn could_have_made(&self, data: &ObjectData) -> bool {
        let Some(found) = data.untyped() else { return false };
        let mut sent = self.sent.as_entries().into_iter().flatten();
        sent.all(|(name, value)| {
            value.as_str().is_none_or(|text| found.get(name).and_then(Value::as_str) == Some(text))
        })
    }

    /// Makes `data` the current object of the instance, as what this create made. Gives where it has put the object
    /// that was current.
    pub fn place(&self, instance: &mut InstanceState, data: ObjectData, is_tainted: bool) -> Option<DeposedKey> {
        let Ticket { tainted, create_before_destroy, dependencies, token, .. } = self.ticket.clone();
        // An object that deposed itself would be destroyed.
        if !create_before_destroy {
            instance.current.take_if(|current| current.data.is_same_object(&data));
        }
        instance.provider_key = self.provider_key.clone();
        let object =
            Object { tainted: tainted || is_tainted, create_before_destroy, dependencies, ..Object::new(data) };
        instance.supersede(object, token as u32)
    }
}

impl Receipt {
    /// Gives none unless the task is a create with an intent.
    pub fn of(task: &Task, outcome: &Outcome) -> Option<Receipt> {
        let call = task.instance()?;
        let Work::Write(WriteWork { token: Some(token), .. }) = call.work else { return None };
        let made = match &outcome.reply {
            Reply::Applied(Some(object)) if outcome.has_errors() => Made::Partly(object.data.clone()),
            Reply::Applied(Some(object)) => Made::Whole(object.data.clone()),
            Reply::Lost => Made::Unknown,
            Reply::NotStarted => Made::Nothing,
            _ => Made::Failed(Cause::of(outcome)),
        };
        Some(Receipt { addr: call.addr.clone(), token, made })
    }
}

impl State {
    /// The doubts, without the creates that another run is still waiting for.
    pub fn lasting_doubts(&self) -> impl Iterator<Item = (&InstanceAddr, &Intent)> {
        self.doubts.iter().filter(|(addr, _)| !self.being_created.contains(*addr))
    }

    /// For a reader without the lock: `is_running` tells by its ticket whether the lock's holder has sent a create.
    pub fn note_running_creates(&mut self, is_running: impl Fn(&Ticket) -> bool) {
        let running = self.doubts.iter().filter(|(_, intent)| is_running(&intent.ticket));
        self.being_created = running.map(|(addr, _)| addr.clone()).collect();
    }

    /// An object in doubt keeps what it depends on from being destroyed, so it must know that by its new address too.
    pub fn note_moves_in_doubts(&mut self, moves: &[(InstanceAddr, InstanceAddr)]) {
        if self.doubts.is_empty() {
            return;
        }
        let mut destinations = BTreeMap::<_, BTreeSet<_>>::new();
        for (from, to) in moves {
            destinations.entry(from.config()).or_default().insert(to.config());
        }
        for Intent { ticket, .. } in self.doubts.values_mut() {
            let moved = ticket.dependencies.iter().filter_map(|block| destinations.get(block)).flatten();
            let all: BTreeSet<_> = ticket.dependencies.iter().chain(moved).cloned().collect();
            ticket.dependencies = all.into_iter().collect();
        }
    }

    /// The record that settles the doubt which a receipt answers. There is none without such a doubt, or an answer.
    pub fn settle(&self, receipt: &Receipt) -> Option<Record> {
        // The doubt may have moved since, so only the token counts.
        let mut candidates = self.doubts.get_key_value(&receipt.addr).into_iter().chain(&self.doubts);
        let (addr, intent) = candidates.find(|(_, intent)| intent.ticket.token == receipt.token)?;
        let addr = addr.clone();
        let provider = intent.provider.clone();
        let mut instance = self.instance(&addr).cloned().unwrap_or_default();
        let (deposed, error) = match &receipt.made {
            Made::Unknown => return None,
            Made::Nothing => return Some(Record::Settled { addr, provider, instance }),
            Made::Failed(cause) => (None, Some(cause.clone())),
            Made::Whole(data) => (intent.place(&mut instance, data.clone(), false), None),
            Made::Partly(data) => {
                let cause =
                    Cause::new("The create failed", "Its provider gave an object with an error, so that is tainted.");
                (intent.place(&mut instance, data.clone(), true), Some(cause))
            }
        };
        let end = End { operation: EndOf::Create { deposed }, error };
        Some(Record::Ended { addr, end, objects: Some((provider, instance)) })
    }

    /// The records that settle what was meant for a worker and never reached it. Call it only when that session has
    /// no task running, can be sent none by an earlier coordinator, and has shown all its `receipts`.
    pub fn settle_unsent(&self, session: &str, receipts: &[Receipt]) -> Vec<Record> {
        let meant = self.doubts.iter().filter(|(_, intent)| intent.ticket.worker == session);
        let unsent = meant.filter(|(_, intent)| receipts.iter().all(|receipt| receipt.token != intent.ticket.token));
        let nothing = |(addr, intent): (&InstanceAddr, &Intent)| Receipt {
            addr: addr.clone(),
            token: intent.ticket.token,
            made: Made::Nothing,
        };
        unsent.filter_map(|doubt| self.settle(&nothing(doubt))).collect()
    }
}
