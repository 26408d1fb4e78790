//! The watches for drift: which states have one, the configurations that judge their objects, and what has been found.
//!
//! Only that is stored. When each object was last read is only in the leader's memory (`schedule`), so a watch that finds
//! nothing writes nothing. `runs::watching` does the reading.

mod findings;
mod schedule;
mod storage;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
pub use findings::Findings;
use hectare_model::{Coverage, InstanceAddr, WatchSettings};
use hectare_proto::cluster::watch::Status;
use hectare_proto::cluster::{self as wire, StateRef};
use hectare_proto::stored::WatchedConfiguration;
pub use schedule::{Batch, Configurations, ROUND, Schedule, Survey};
use tokio::sync::{Notify, OnceCell};
use tokio_util::sync::CancellationToken;

use crate::lock;
use crate::states::Place;
use crate::storage::Storage;

/// A watch is behind once its oldest reading is older than two periods and this.
const SLACK: Duration = Duration::from_secs(120);

pub struct Watches {
    storage: Storage,
    /// By the state's name and workspace.
    by_state: Mutex<BTreeMap<(String, String), Arc<Watch>>>,
    /// Held from the reading of a watch's memory until etcd has the change.
    writing: tokio::sync::Mutex<()>,
}

pub struct Watch {
    pub place: Place,
    memory: Mutex<Memory>,
    /// Something has changed that may make a round due.
    pub wake: Notify,
    pub ended: CancellationToken,
}

pub struct Memory {
    pub settings: WatchSettings,
    /// The oldest comes first.
    pub configurations: Vec<Arc<Configuration>>,
    pub findings: Findings,
    /// These are to be read at once.
    pub urgent: BTreeSet<InstanceAddr>,
    /// In seconds since 1970, among the objects that have a reading.
    pub oldest_reading: Option<i64>,
    pub has_unread: bool,
}

pub struct Configuration {
    pub number: u64,
    pub record: WatchedConfiguration,
    /// It is loaded when it is first needed.
    pub coverage: OnceCell<Arc<Coverage>>,
}

impl Watches {
    pub fn get(&self, state: &StateRef) -> Option<Arc<Watch>> {
        lock(&self.by_state).get(&key_of(state)).cloned()
    }

    /// By their states' names.
    pub fn all(&self) -> Vec<Arc<Watch>> {
        lock(&self.by_state).values().cloned().collect()
    }

    /// The chunks of a state's runs that the watches of its workspaces need.
    pub fn chunks_of(&self, name: &str) -> Vec<Bytes> {
        let by_state = lock(&self.by_state);
        let own = by_state.range((name.to_owned(), String::new())..).take_while(|((other, _), _)| other == name);
        let configurations = own.flat_map(|(_, watch)| watch.memory().configurations.clone());
        let chunks =
            |it: Arc<Configuration>| [&it.record.submission[..], &it.record.coverage, &it.record.files].concat();
        configurations.flat_map(chunks).collect()
    }

    /// The pages of the repository that any watch needs.
    pub fn pages(&self) -> Vec<Bytes> {
        let configurations = self.all().into_iter().flat_map(|watch| watch.memory().configurations.clone());
        configurations.flat_map(|configuration| configuration.record.pages.clone()).collect()
    }
}

impl Watch {
    fn new(place: Place, settings: WatchSettings) -> Watch {
        let memory = Memory {
            settings,
            configurations: Vec::new(),
            findings: Findings::default(),
            urgent: BTreeSet::new(),
            oldest_reading: None,
            has_unread: true,
        };
        Watch { place, memory: Mutex::new(memory), wake: Notify::new(), ended: CancellationToken::new() }
    }

    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        lock(&self.memory)
    }

    pub fn configuration_of(&self, run: &str) -> Option<Arc<Configuration>> {
        self.memory().configurations.iter().rfind(|configuration| configuration.record.run == run).cloned()
    }

    /// Every object has been read at this time or later.
    pub fn oldest_reading_of_all(&self) -> Option<u64> {
        let memory = self.memory();
        memory.oldest_reading.filter(|_| !memory.has_unread)?.try_into().ok()
    }

    pub fn describe(&self) -> wire::Watch {
        let memory = self.memory();
        wire::Watch {
            state: Some(self.place.state.clone()),
            status: memory.status().into(),
            every_seconds: memory.settings.every.as_secs(),
            oldest_reading: memory.oldest_reading,
            drift: memory.findings.drift.values().cloned().collect(),
            problems: memory.findings.problems(),
        }
    }
}

impl Memory {
    pub fn status(&self) -> Status {
        let longest = (2 * self.settings.every + SLACK).as_secs() as i64;
        match () {
            () if !self.findings.problems.is_empty() => Status::Failing,
            () if !self.findings.drift.is_empty() => Status::Drifted,
            () if self.oldest_reading.is_some_and(|time| crate::now() - time > longest) => Status::Behind,
            () if self.has_unread => Status::Pending,
            () => Status::Clean,
        }
    }
}

fn key_of(state: &StateRef) -> (String, String) {
    (state.name.clone(), state.workspace.clone())
}
