//! Which recent run wrote what in a state. It names who has made a plan stale, and whose work a plan would undo.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use hectare_value::{Str, Value};
use serde::{Deserialize, Serialize};

use crate::{Action, Change, InstanceAddr, Mode, Object, Overlap, Plan, PlanMode, Revision, State};

/// A plan that is older than this many applies is refused, since the state no longer knows whether it was applied.
const MOST_AUTHORS: usize = 1000;
const MOST_WRITES: usize = 10_000;
/// Only so many of the newest runs have their writes remembered.
const RECENT_AUTHORS: u64 = 100;

/// A run that has begun to apply a plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Author {
    pub run: Str,
    pub submitter: String,
    pub plan_id: u128,
    /// When its plan was made, in seconds since 1970.
    pub planned_at: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Authorship {
    /// The oldest comes first, and has the number `forgotten`.
    authors: VecDeque<Author>,
    forgotten: u64,
    /// No plan of an author that has been forgotten was made after this.
    horizon: u64,
    instances: BTreeMap<InstanceAddr, LastWrite>,
    /// No write that has been dropped from `instances` came after this.
    last_dropped: Moment,
    outputs: BTreeMap<Str, u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct LastWrite {
    author: u64,
    /// The current object before that run.
    before: Option<Arc<Object>>,
    at: Moment,
}

/// A serial, and a position in the journal that follows it.
type Moment = (u64, u64);

/// A change of a plan that takes back what a recent run did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Undoing {
    pub addr: InstanceAddr,
    pub author: Author,
}

impl Authorship {
    /// Gives the author's number. A run that is known already keeps its own.
    pub fn add(&mut self, author: Author) -> u64 {
        self.number_of(&author.run).unwrap_or_else(|| {
            self.authors.push_back(author);
            self.forgotten + self.authors.len() as u64 - 1
        })
    }

    pub fn number_of(&self, run: &str) -> Option<u64> {
        self.authors.iter().rposition(|author| author.run == run).map(|position| self.forgotten + position as u64)
    }

    pub fn applier_of(&self, plan_id: u128) -> Option<&Author> {
        self.authors.iter().find(|author| author.plan_id == plan_id)
    }

    /// Whether a plan of that time may have been applied although `applier_of` does not know it.
    pub fn may_have_forgotten(&self, planned_at: u64) -> bool {
        self.forgotten > 0 && planned_at <= self.horizon
    }

    /// Call this before the write is replayed on `state`.
    pub fn note_write(&mut self, author: u64, addr: &InstanceAddr, state: &State) {
        let at = moment(&state.revision);
        if let Some(last) = self.instances.get_mut(addr).filter(|last| last.author == author) {
            last.at = at;
        } else if addr.resource.mode == Mode::Managed {
            let before = state.instance(addr).and_then(|instance| instance.current.clone());
            self.instances.insert(addr.clone(), LastWrite { author, before, at });
        }
    }

    /// Whether a run may have written the instance after the state had that revision.
    pub fn may_have_written_since(&self, addr: &InstanceAddr, revision: &Revision) -> bool {
        self.instances.get(addr).map_or(self.last_dropped, |last| last.at) > moment(revision)
    }

    /// The instances that runs have written after the state had that revision. None if not all are remembered.
    pub fn written_since(&self, revision: &Revision) -> Option<Vec<InstanceAddr>> {
        let later = self.instances.iter().filter(|(_, last)| last.at > moment(revision));
        (self.last_dropped <= moment(revision)).then(|| later.map(|(addr, _)| addr.clone()).collect())
    }

    pub fn note_output(&mut self, author: u64, name: Str) {
        self.outputs.insert(name, author);
    }

    /// Someone without a plan has written the whole state, so what differs is no longer a known run's work.
    pub fn forget_differences(&mut self, old: &State, new: &State) {
        self.instances.retain(|addr, _| old.instance(addr) == new.instance(addr));
        self.outputs.retain(|name, _| old.outputs.get(name) == new.outputs.get(name));
        // A forced push can lower the serial, and no write may seem to come after it.
        let moments = self.instances.values_mut().map(|last| &mut last.at).chain([&mut self.last_dropped]);
        moments.for_each(|at| *at = (new.revision.serial, 0).min(*at));
    }

    pub fn author_of(&self, changed: &Overlap) -> Option<&Author> {
        self.author(match changed {
            Overlap::Instance(addr) | Overlap::Dependent(addr, _) => self.instances.get(addr)?.author,
            Overlap::Output(name) => *self.outputs.get(name)?,
        })
    }

    /// As much as `undoings` needs for a plan that changes these instances.
    pub fn of_instances(&self, addresses: Vec<InstanceAddr>) -> Authorship {
        let last_write = |addr| self.instances.get(&addr).map(|last| (addr, last.clone()));
        let instances = BTreeMap::from_iter(addresses.into_iter().filter_map(last_write));
        let authors = if instances.is_empty() { VecDeque::new() } else { self.authors.clone() };
        Authorship { authors, forgotten: self.forgotten, instances, ..Authorship::default() }
    }

    /// A destroy is meant to undo everything, so nothing in it is marked.
    pub fn undoings(&self, plan: &Plan) -> Vec<Undoing> {
        let undoing = |change: &Change| {
            let last = self.instances.get(&change.addr).filter(|last| undoes(plan, change, last.before.as_deref()))?;
            Some(Undoing { addr: change.addr.clone(), author: self.author(last.author)?.clone() })
        };
        let changes = plan.changes.iter().filter(|change| change.action != Action::NoOp && change.deposed.is_none());
        changes.take_while(|_| plan.inputs.options.mode == PlanMode::Normal).filter_map(undoing).collect()
    }

    /// Keeps what is stored with each snapshot small.
    pub fn prune(&mut self) {
        for author in self.authors.drain(..self.authors.len().saturating_sub(MOST_AUTHORS)) {
            self.forgotten += 1;
            self.horizon = self.horizon.max(author.planned_at);
        }
        let mut oldest_kept = (self.forgotten + self.authors.len() as u64).saturating_sub(RECENT_AUTHORS);
        let mut numbers: Vec<u64> = self.instances.values().map(|last| last.author).collect();
        numbers.sort_unstable_by(|a, b| b.cmp(a));
        if let Some(first_dropped) = numbers.get(MOST_WRITES) {
            oldest_kept = oldest_kept.max(first_dropped + 1);
        }
        let dropped = self.instances.extract_if(.., |_, last| last.author < oldest_kept);
        self.last_dropped = dropped.map(|(_, last)| last.at).fold(self.last_dropped, Moment::max);
        self.outputs.retain(|_, author| *author >= oldest_kept);
    }

    pub fn is_empty(&self) -> bool {
        self.authors.is_empty()
    }

    fn author(&self, number: u64) -> Option<&Author> {
        self.authors.get(usize::try_from(number.checked_sub(self.forgotten)?).ok()?)
    }
}

fn moment(revision: &Revision) -> Moment {
    (revision.serial, revision.journal_position)
}

/// Whether the change brings back the object's absence, the object, or an attribute's value from before the last write.
fn undoes(plan: &Plan, change: &Change, before_write: Option<&Object>) -> bool {
    let Some(earlier) = before_write else { return change.action == Action::Delete };
    if change.action == Action::Create {
        // An object that vanished outside hectare was not destroyed by that run.
        return plan.drift.binary_search_by(|drift| drift.addr.cmp(&change.addr)).is_err();
    }
    let schema = plan.schemas.resource(&change.provider.provider, &change.addr.resource);
    let Some(earlier) = schema.and_then(|schema| earlier.data.decode(schema).ok()) else { return false };
    let [earlier, now, planned] = [&earlier, &change.before, &change.after].map(Value::unmark_deep);
    let stored = plan.drift.binary_search_by(|drift| drift.addr.cmp(&change.addr)).ok();
    let stored = stored.map_or_else(|| now.clone(), |position| plan.drift[position].before.unmark_deep());
    planned.as_entries().into_iter().flatten().any(|(name, value)| {
        earlier.get(name) == Some(value) && now.get(name) != Some(value) && stored.get(name) != Some(value)
    })
}

impl Display for Author {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "the run {}, submitted by {}", self.run, self.submitter)
    }
}
