//! The records that an apply writes as it goes. A state is its snapshot with these replayed over it.

use std::collections::{BTreeMap, BTreeSet};

use hectare_value::Str;
use serde::{Deserialize, Serialize};

use crate::{
    Author, Authorship, CheckResult, DeposedKey, InstanceAddr, InstanceState, Intent, Outcome, OutputState,
    ProviderConfig, ResourceAddr, State,
};

/// The order of the variants is stored, so a new one goes last.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    /// A create is about to be sent. Until its result is recorded, the object is in doubt.
    Intent(InstanceAddr, Intent),
    /// All objects that an instance now has, which may be none. It leaves a doubt about the instance standing.
    Objects { addr: InstanceAddr, provider: ProviderConfig, instance: InstanceState },
    /// The same, and the doubt is settled without an end: the create was never started, and is still to do.
    Settled { addr: InstanceAddr, provider: ProviderConfig, instance: InstanceState },
    /// An operation has ended. `objects` are all that the instance now has, unless they are as they were. With them,
    /// the end of a create settles its doubt.
    Ended { addr: InstanceAddr, end: End, objects: Option<(ProviderConfig, InstanceState)> },
    /// An apply has begun to write. The snapshot that it ends with has no such record.
    Begun,
    /// This session is about to get its first task that changes anything, so a new leader must wait for it.
    Session(Str),
    /// An apply that shares the state has begun. The rest of the append is that run's.
    Opened(Box<Author>),
    /// The rest of the append is this run's.
    By(Str),
    /// The names of the sensitive outputs that each `terraform_remote_state` has read.
    SensitiveOutputs(BTreeMap<InstanceAddr, Vec<Str>>),
    /// An apply that shares the state has ended, and the state is now a new version.
    Committed(Box<Closing>),
    /// Carries what earlier journals said of their runs past a snapshot.
    Authorship(Box<Authorship>),
}

/// What an apply changes besides objects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Closing {
    /// None removes the output.
    pub outputs: BTreeMap<Str, Option<OutputState>>,
    /// None leaves them as they are.
    pub checks: Option<Vec<CheckResult>>,
    /// The resources without instances to list from now on. None takes one off the list.
    pub empty_resources: BTreeMap<ResourceAddr, Option<ProviderConfig>>,
}

/// How one create, update or destroy ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub operation: EndOf,
    pub error: Option<Box<Cause>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum EndOf {
    /// `deposed` is where the create has put the object that it replaces.
    Create {
        deposed: Option<DeposedKey>,
    },
    Update,
    Destroy {
        deposed: Option<DeposedKey>,
    },
}

/// The first error of an operation, for a resumed apply to report. It holds no sensitive value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub summary: String,
    pub detail: String,
}

/// What the journal says of the apply that is under way, or was cut off. Resuming goes by this, and never by comparing
/// objects: one that an update has changed half way looks like one that is done.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ApplyProgress {
    pub has_begun: bool,
    pub sessions: BTreeSet<Str>,
    pub ends: BTreeMap<InstanceAddr, Vec<End>>,
}

impl Record {
    pub fn addr(&self) -> Option<&InstanceAddr> {
        match self {
            Record::Intent(addr, _)
            | Record::Objects { addr, .. }
            | Record::Settled { addr, .. }
            | Record::Ended { addr, .. } => Some(addr),
            _ => None,
        }
    }

    pub fn provider(&self) -> Option<&ProviderConfig> {
        match self {
            Record::Intent(_, intent) => Some(&intent.provider),
            Record::Objects { provider, .. } | Record::Settled { provider, .. } => Some(provider),
            Record::Ended { objects, .. } => objects.as_ref().map(|(provider, _)| provider),
            _ => None,
        }
    }

    /// The instance whose doubt this record settles.
    pub fn settles(&self) -> Option<&InstanceAddr> {
        match self {
            Record::Settled { addr, .. }
            | Record::Ended { addr, end: End { operation: EndOf::Create { .. }, .. }, objects: Some(_) } => Some(addr),
            _ => None,
        }
    }
}

impl Cause {
    pub fn new(summary: &str, detail: &str) -> Box<Cause> {
        Box::new(Cause { summary: summary.into(), detail: detail.into() })
    }

    /// The cause of an outcome that is not a success.
    pub fn of(outcome: &Outcome) -> Box<Cause> {
        match outcome.findings.iter().find(|finding| finding.is_error()) {
            Some(error) => Cause::new(&error.summary, &error.detail),
            None => Cause::new("The change failed", "Its provider gave no result, and no reason."),
        }
    }
}

impl ApplyProgress {
    pub fn ends_of(&self, addr: &InstanceAddr) -> &[End] {
        self.ends.get(addr).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn note(&mut self, record: &Record) {
        match record {
            Record::Begun => self.has_begun = true,
            Record::Session(session) => drop(self.sessions.insert(session.clone())),
            Record::Ended { addr, end, .. } if !self.ends_of(addr).contains(end) => {
                self.ends.entry(addr.clone()).or_default().push(end.clone());
            }
            _ => {}
        }
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Record> {
        let ends = self.ends.iter().flat_map(|(addr, ends)| {
            ends.iter().map(|end| Record::Ended { addr: addr.clone(), end: end.clone(), objects: None })
        });
        self.has_begun
            .then_some(Record::Begun)
            .into_iter()
            .chain(self.sessions.iter().cloned().map(Record::Session))
            .chain(ends)
    }
}

impl State {
    /// Replaying a batch of records twice in a row changes nothing more, so an append may be repeated.
    pub fn replay(&mut self, record: Record) {
        self.progress.note(&record);
        self.replay_objects(record);
    }

    /// Like `replay`, but it leaves `progress` alone.
    pub fn replay_objects(&mut self, record: Record) {
        if let Some(addr) = record.settles() {
            self.doubts.remove(addr);
        }
        match record {
            Record::Intent(addr, intent) => drop(self.doubts.insert(addr, intent)),
            Record::Objects { addr, provider, instance }
            | Record::Settled { addr, provider, instance }
            | Record::Ended { addr, objects: Some((provider, instance)), .. } => {
                self.insert(&addr, &provider, instance)
            }
            Record::SensitiveOutputs(read) => self.note_sensitive_outputs(read),
            Record::Committed(closing) => self.replay_closing(*closing),
            Record::Ended { objects: None, .. }
            | Record::Begun
            | Record::Session(_)
            | Record::Opened(_)
            | Record::By(_)
            | Record::Authorship(_) => {}
        }
    }

    fn replay_closing(&mut self, closing: Closing) {
        for (name, output) in closing.outputs {
            match output {
                Some(output) => self.outputs.insert(name, output),
                None => self.outputs.remove(&name),
            };
        }
        if let Some(checks) = closing.checks {
            self.checks = checks;
        }
        for (addr, provider) in closing.empty_resources {
            match provider {
                Some(provider) => _ = self.declare(addr, &provider),
                None if self.resources.get(&addr).is_some_and(|it| it.instances.is_empty()) => {
                    self.resources.remove(&addr);
                }
                None => {}
            }
        }
        self.note_sensitive_outputs(BTreeMap::new());
        // An apply that had the whole state and was cut off cannot be resumed after this.
        self.progress = ApplyProgress::default();
        self.revision.serial = self.revision.serial.saturating_add(1);
        self.revision.journal_position = self.doubts.len() as u64;
    }

    /// What a new journal must start with, once this state is the snapshot.
    pub fn opening_records(&self) -> impl Iterator<Item = Record> {
        let intents = self.doubts.iter().map(|(addr, intent)| Record::Intent(addr.clone(), intent.clone()));
        self.progress.records().chain(intents)
    }
}
