//! The queue of one kind of task of one provider configuration, and where such tasks may run.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BinaryHeap};

use hectare_model::{Provider, ProviderSetup, Record, SetupId, Spread, Task, Work};

use crate::{DEFAULT_LIMIT, WorkerId};

pub struct Lane {
    pub setup: SetupId,
    pub provider: Provider,
    pub label: String,
    pub pool: Option<String>,
    pub reach: Reach,
    /// Over all workers. Without one, each worker that serves it takes the default.
    pub limit: Option<usize>,
    pub queue: BinaryHeap<Queued>,
    pub running: usize,
    /// Under a pace: how many reads it may start now.
    pub allowance: f64,
    /// Each worker that has served it, with how many of its tasks are there now.
    pub on: BTreeMap<WorkerId, usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Class {
    Read,
    Write,
    /// Provisioners and ephemeral resources.
    Home,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// One process: providers guard their APIs with mutexes, on keys that we cannot know.
    Owner,
    /// The owner, and more workers once the queue backs up.
    OwnerFirst,
    Anywhere,
    Home,
}

pub struct Queued {
    pub task: Task,
    pub urgency: u32,
    pub intent: Option<Box<Record>>,
}

impl Lane {
    pub fn new(setup: &ProviderSetup, class: Class) -> Lane {
        let provider = &setup.release.provider;
        let configured = setup.configured.as_ref();
        let placement = configured.map(|configured| configured.placement.clone()).unwrap_or_default();
        let reach = match class {
            Class::Home => Reach::Home,
            _ if setup.runs_at_home() => Reach::Home,
            _ if configured.is_none() => Reach::Owner,
            _ if placement.spread.as_ref().map_or(provider.is_effect_free(), |it| *it == Spread::All(true)) => {
                Reach::Anywhere
            }
            Class::Write => Reach::Owner,
            Class::Read => Reach::OwnerFirst,
        };
        Lane {
            setup: setup.id,
            provider: provider.clone(),
            label: configured.map_or_else(|| provider.name().to_owned(), |configured| configured.label.clone()),
            limit: match class {
                Class::Read => placement.reads,
                Class::Write | Class::Home => placement.writes.or(Some(DEFAULT_LIMIT)),
            }
            .map(|limit| limit.max(1)),
            pool: placement.pool,
            reach,
            queue: BinaryHeap::new(),
            running: 0,
            allowance: 0.0,
            on: BTreeMap::new(),
        }
    }

    pub fn occupy(&mut self, worker: WorkerId) {
        *self.on.entry(worker).or_default() += 1;
        self.running += 1;
    }

    pub fn vacate(&mut self, worker: WorkerId) {
        self.on.entry(worker).and_modify(|running| *running = running.saturating_sub(1));
        self.running = self.running.saturating_sub(1);
    }

    pub fn running_on(&self, worker: WorkerId) -> usize {
        self.on.get(&worker).copied().unwrap_or(0)
    }
}

impl Class {
    pub fn of(task: &Task) -> Class {
        match task.instance().map(|call| &call.work) {
            Some(Work::Provision { .. } | Work::Open { .. }) => Class::Home,
            _ if task.is_write() => Class::Write,
            _ => Class::Read,
        }
    }
}

/// It may change something outside the state, so it waits for the journal and is never sent twice.
pub fn has_effect(task: &Task) -> bool {
    let runs_anything =
        matches!(task.instance().map(|call| &call.work), Some(Work::Provision { .. } | Work::Invoke { .. }));
    runs_anything || task.is_write() && !task.setup.release.provider.is_effect_free()
}

/// The longest remaining path first, then the oldest.
impl Ord for Queued {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.urgency, Reverse(self.task.id)).cmp(&(other.urgency, Reverse(other.task.id)))
    }
}

impl PartialOrd for Queued {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Queued {
    fn eq(&self, other: &Self) -> bool {
        self.task.id == other.task.id
    }
}

impl Eq for Queued {}
