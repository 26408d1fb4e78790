//! Keeps the runs of one state from harming each other through a provider configuration.
//!
//! Two runs mean two provider processes, and providers guard their APIs with mutexes inside one process. So a write waits
//! while another run has a related one in flight, and a configuration's limits count the tasks of all runs together.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hectare_model::{ConfigResource, Footprint, Key, ProviderConfig, SetupId, Task, TaskId};
use hectare_value::Str;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::lane::Class;

/// There is one for each state.
#[derive(Default)]
pub struct Gate(Mutex<Passages>);

/// One run's calls to a gate, which may be in another process.
pub trait GateAccess: Send + Sync {
    /// Whether the task may start. If not, the run has a place in the passage's queue until it enters or withdraws.
    fn enter(&self, entry: GateEntry, limit: usize) -> bool;
    fn leave(&self, passage: PassageId, task: TaskId);
    fn withdraw(&self, passage: PassageId);
}

/// A run at a gate in this process. Dropping it frees all that the run has there.
pub struct GateUser {
    gate: Arc<Gate>,
    run: u64,
}

/// What a scheduler knows of its own run at the gate.
pub struct GatePass {
    access: Arc<dyn GateAccess>,
    /// The direct dependencies of each block that the run writes, sorted.
    dependencies: FxHashMap<ConfigResource, Arc<[ConfigResource]>>,
    /// Where the run has a task in flight, and where a lane of it waits.
    entered: FxHashMap<TaskId, PassageId>,
    waiting: BTreeMap<(SetupId, Class), PassageId>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct GateEntry {
    passage: PassageId,
    task: TaskId,
    guarded: Guarded,
}

/// One kind of task of one instance of a provider configuration.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PassageId(ProviderConfig, Key, Class);

/// A write's type and its direct dependencies. None for a task that only counts towards the limit.
type Guarded = Option<(Str, Arc<[ConfigResource]>)>;

#[derive(Default)]
struct Passages {
    runs: u64,
    by_id: BTreeMap<PassageId, Passage>,
}

#[derive(Default)]
struct Passage {
    /// By run, so that no run looks through its own tasks.
    in_flight: BTreeMap<u64, FxHashMap<TaskId, Request>>,
    /// The oldest comes first, and a run has at most one.
    waiting: Vec<Request>,
    /// The run whose turn came last, and how many more of its tasks may pass those that wait.
    turn: (u64, usize),
}

#[derive(Clone)]
struct Request {
    run: u64,
    guarded: Guarded,
}

impl GatePass {
    pub fn new(access: Arc<dyn GateAccess>) -> GatePass {
        GatePass { access, dependencies: FxHashMap::default(), entered: FxHashMap::default(), waiting: BTreeMap::new() }
    }

    pub(crate) fn note_footprint(&mut self, footprint: &Footprint) {
        for (blocks, dependencies) in &footprint.direct_dependencies {
            let mut sorted = dependencies.clone();
            sorted.sort();
            let sorted: Arc<[_]> = sorted.into();
            self.dependencies.extend(blocks.iter().map(|block| (block.clone(), sorted.clone())));
        }
    }

    /// Whether the task may start. If not, its lane has a place in the queue until the next call or `withdraw`.
    pub(crate) fn enter(&mut self, task: &Task, class: Class, limit: Option<usize>) -> bool {
        let Some(configured) = task.setup.configured.as_ref() else { return true };
        let is_write = class == Class::Write && !task.setup.release.provider.is_effect_free();
        let is_limited = class == Class::Read && configured.placement.reads.is_some();
        let Some(limit) = limit.filter(|_| is_write || is_limited) else { return true };
        let addr = task.instance().map(|call| &call.addr);
        let guarded =
            addr.filter(|addr| is_write && !configured.placement.spreads(&addr.resource.type_name)).map(|addr| {
                (addr.resource.type_name.clone(), self.dependencies.get(&addr.config()).cloned().unwrap_or_default())
            });
        let passage = PassageId(configured.addr.clone(), configured.key.clone(), class);
        let has_entered = self.access.enter(GateEntry { passage: passage.clone(), task: task.id, guarded }, limit);
        if has_entered {
            self.waiting.remove(&(task.setup.id, class));
            self.entered.insert(task.id, passage);
        } else {
            self.waiting.insert((task.setup.id, class), passage);
        }
        has_entered
    }

    pub(crate) fn leave(&mut self, task: TaskId) {
        if let Some(passage) = self.entered.remove(&task) {
            self.access.leave(passage, task);
        }
    }

    /// The lane cannot use a turn now, so it must not keep others waiting.
    pub(crate) fn withdraw(&mut self, lane: (SetupId, Class)) {
        if let Some(passage) = self.waiting.remove(&lane) {
            self.access.withdraw(passage);
        }
    }

    pub(crate) fn withdraw_all(&mut self) {
        std::mem::take(&mut self.waiting).into_values().for_each(|passage| self.access.withdraw(passage));
    }

    pub(crate) fn first_waiting(&self) -> Option<(SetupId, Class)> {
        self.waiting.keys().next().copied()
    }
}

impl GateUser {
    pub fn new(gate: Arc<Gate>) -> GateUser {
        let run = {
            let mut passages = gate.lock();
            passages.runs += 1;
            passages.runs
        };
        GateUser { gate, run }
    }

    /// The run's tasks in flight.
    pub fn entries(&self) -> Vec<GateEntry> {
        let mut entries = Vec::new();
        for (id, passage) in &self.gate.lock().by_id {
            entries.extend(passage.in_flight.get(&self.run).into_iter().flatten().map(|(task, request)| GateEntry {
                passage: id.clone(),
                task: *task,
                guarded: request.guarded.clone(),
            }));
        }
        entries
    }

    /// Counts tasks that the run has started through another gate.
    pub fn adopt(&self, entries: Vec<GateEntry>) {
        let mut passages = self.gate.lock();
        for GateEntry { passage, task, guarded } in entries {
            passages.by_id.entry(passage).or_default().admit(task, Request { run: self.run, guarded });
        }
    }
}

impl GateAccess for GateUser {
    fn enter(&self, GateEntry { passage, task, guarded }: GateEntry, limit: usize) -> bool {
        self.gate.lock().by_id.entry(passage).or_default().enter(task, Request { run: self.run, guarded }, limit)
    }

    fn leave(&self, passage: PassageId, task: TaskId) {
        self.gate
            .lock()
            .by_id
            .get_mut(&passage)
            .and_then(|passage| passage.in_flight.get_mut(&self.run)?.remove(&task));
    }

    fn withdraw(&self, passage: PassageId) {
        if let Some(passage) = self.gate.lock().by_id.get_mut(&passage) {
            passage.waiting.retain(|request| request.run != self.run);
        }
    }
}

impl Drop for GateUser {
    fn drop(&mut self) {
        for passage in self.gate.lock().by_id.values_mut() {
            passage.in_flight.remove(&self.run);
            passage.waiting.retain(|request| request.run != self.run);
        }
    }
}

impl Gate {
    fn lock(&self) -> MutexGuard<'_, Passages> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Passage {
    fn enter(&mut self, task: TaskId, request: Request, limit: usize) -> bool {
        let place = self.waiting.iter().position(|waiting| waiting.run == request.run);
        let ahead = &self.waiting[..place.unwrap_or(self.waiting.len())];
        let in_flight: usize = self.in_flight.values().map(FxHashMap::len).sum();
        // Those ahead that wait only for a slot get the free ones first.
        let promised = ahead.iter().filter(|waiting| self.is_free_for(waiting)).count();
        let is_next = !ahead.iter().any(|waiting| waiting.clashes_with(&request)) && in_flight + promised < limit;
        // Without a turn of several tasks, two large applies would alternate one write at a time.
        let has_turn = self.turn.0 == request.run && self.turn.1 > 0;
        if !self.is_free_for(&request) || in_flight >= limit || !(is_next || has_turn) {
            match place {
                Some(place) => self.waiting[place] = request,
                None => self.waiting.push(request),
            }
            return false;
        }
        if !is_next {
            self.turn.1 -= 1;
        } else if place.is_some() {
            self.turn = (request.run, limit - 1);
        }
        place.map(|place| self.waiting.remove(place));
        self.admit(task, request);
        true
    }

    fn admit(&mut self, task: TaskId, request: Request) {
        self.in_flight.entry(request.run).or_default().insert(task, request);
    }

    fn is_free_for(&self, request: &Request) -> bool {
        let others = self.in_flight.iter().filter(|(run, _)| **run != request.run && request.guarded.is_some());
        !others.flat_map(|(_, tasks)| tasks.values()).any(|other| other.clashes_with(request))
    }
}

impl Request {
    fn clashes_with(&self, other: &Request) -> bool {
        let Some(((kind, needs), (other_kind, other_needs))) = self.guarded.as_ref().zip(other.guarded.as_ref()) else {
            return false;
        };
        self.run != other.run && (kind == other_kind || needs.iter().any(|it| other_needs.binary_search(it).is_ok()))
    }
}

#[cfg(test)]
mod tests {
    use hectare_model::InstanceAddr;

    use super::*;

    fn write(run: u64, kind: &str, needs: &[&str]) -> Request {
        let needs = needs.iter().map(|addr| addr.parse::<InstanceAddr>().unwrap().config()).collect();
        Request { run, guarded: Some((kind.into(), needs)) }
    }

    #[test]
    fn a_write_waits_for_another_runs_of_its_type_or_with_a_dependency_in_common() {
        let enters = |request| {
            let mut passage = Passage::default();
            assert!(passage.enter(TaskId(0), write(1, "rule", &["group.a"]), 10));
            passage.enter(TaskId(1), request, 10)
        };
        assert!(enters(write(1, "rule", &["group.a"])));
        assert!(!enters(write(2, "rule", &[])));
        assert!(!enters(write(2, "tag", &["group.a", "group.b"])));
        assert!(enters(write(2, "tag", &["group.b"])));
        assert!(enters(Request { run: 2, guarded: None }));
    }

    #[test]
    fn the_limit_counts_all_runs_and_a_free_slot_goes_to_who_waited() {
        let mut passage = Passage::default();
        let spread = |run| Request { run, guarded: None };
        assert!(passage.enter(TaskId(0), spread(1), 2) && passage.enter(TaskId(1), spread(1), 2));
        assert!(!passage.enter(TaskId(0), spread(2), 2));
        passage.in_flight.entry(1).or_default().remove(&TaskId(1));
        assert!(!passage.enter(TaskId(2), spread(1), 2));
        assert!(passage.enter(TaskId(0), spread(2), 2));
    }

    #[test]
    fn a_stream_of_writes_starves_no_other_run_and_each_turn_fills_the_slots() {
        let mut passage = Passage::default();
        assert!(passage.enter(TaskId(0), write(1, "rule", &[]), 3));
        assert!(!passage.enter(TaskId(0), write(2, "rule", &[]), 3));
        assert!(!passage.enter(TaskId(1), write(1, "rule", &[]), 3));
        passage.in_flight.clear();
        assert!((0..3).all(|task| passage.enter(TaskId(task), write(2, "rule", &[]), 3)));
        passage.in_flight.clear();
        assert!(!passage.enter(TaskId(3), write(2, "rule", &[]), 3));
        assert!(passage.enter(TaskId(1), write(1, "rule", &[]), 3));
    }
}
