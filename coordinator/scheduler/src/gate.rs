//! Keeps the runs of one state from harming each other through a provider configuration.
//!
//! Two runs mean two provider processes, and providers guard their APIs with mutexes inside one process. So a write waits
//! while another run has a related one in flight, and a configuration's limits count the tasks of all runs together.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hectare_model::{ConfigResource, Footprint, Key, ProviderConfig, SetupId, Task, TaskId};
use hectare_value::Str;
use rustc_hash::FxHashMap;

use crate::lane::Class;

/// There is one for each state.
#[derive(Default)]
pub struct Gate(Mutex<Passages>);

/// One run's use of a gate. Dropping it frees all that the run has there.
pub struct GatePass {
    gate: Arc<Gate>,
    run: u64,
    /// The direct dependencies of each block that the run writes, sorted.
    dependencies: FxHashMap<ConfigResource, Arc<[ConfigResource]>>,
    /// Where the run has a task in flight, and where a lane of it waits.
    entered: FxHashMap<TaskId, PassageId>,
    waiting: BTreeMap<(SetupId, Class), PassageId>,
}

/// One kind of task of one instance of a provider configuration.
type PassageId = (ProviderConfig, Key, Class);

#[derive(Default)]
struct Passages {
    runs: u64,
    by_id: BTreeMap<PassageId, Passage>,
}

#[derive(Default)]
struct Passage {
    in_flight: Vec<(TaskId, Request)>,
    /// The oldest comes first, and a run has at most one.
    waiting: Vec<Request>,
    /// The run whose turn came last, and how many more of its tasks may pass those that wait.
    turn: (u64, usize),
}

#[derive(Clone)]
struct Request {
    run: u64,
    /// None for a task that only counts towards the limit.
    guarded: Option<(Str, Arc<[ConfigResource]>)>,
}

impl GatePass {
    pub fn new(gate: Arc<Gate>) -> GatePass {
        let run = {
            let mut passages = gate.lock();
            passages.runs += 1;
            passages.runs
        };
        let (dependencies, entered, waiting) = Default::default();
        GatePass { gate, run, dependencies, entered, waiting }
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
        let id = (configured.addr.clone(), configured.key.clone(), class);
        let request = Request { run: self.run, guarded };
        let has_entered = self.gate.lock().by_id.entry(id.clone()).or_default().enter(task.id, request, limit);
        if has_entered {
            self.waiting.remove(&(task.setup.id, class));
            self.entered.insert(task.id, id);
        } else {
            self.waiting.insert((task.setup.id, class), id);
        }
        has_entered
    }

    pub(crate) fn leave(&mut self, task: TaskId) {
        if let Some(id) = self.entered.remove(&task) {
            let is_own = |(other, request): &(TaskId, Request)| *other == task && request.run == self.run;
            self.gate.change(&id, |passage| passage.in_flight.retain(|entry| !is_own(entry)));
        }
    }

    /// The lane cannot use a turn now, so it must not keep others waiting.
    pub(crate) fn withdraw(&mut self, lane: (SetupId, Class)) {
        if let Some(id) = self.waiting.remove(&lane) {
            self.gate.change(&id, |passage| passage.waiting.retain(|request| request.run != self.run));
        }
    }

    pub(crate) fn withdraw_all(&mut self) {
        Vec::from_iter(self.waiting.keys().copied()).into_iter().for_each(|lane| self.withdraw(lane));
    }

    pub(crate) fn first_waiting(&self) -> Option<(SetupId, Class)> {
        self.waiting.keys().next().copied()
    }
}

impl Drop for GatePass {
    fn drop(&mut self) {
        self.withdraw_all();
        Vec::from_iter(self.entered.keys().copied()).into_iter().for_each(|task| self.leave(task));
    }
}

impl Gate {
    fn lock(&self) -> MutexGuard<'_, Passages> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, id: &PassageId, change: impl FnOnce(&mut Passage)) {
        self.lock().by_id.get_mut(id).map(change);
    }
}

impl Passage {
    fn enter(&mut self, task: TaskId, request: Request, limit: usize) -> bool {
        let place = self.waiting.iter().position(|waiting| waiting.run == request.run);
        let ahead = &self.waiting[..place.unwrap_or(self.waiting.len())];
        let is_free_for = |request: &Request| !self.in_flight.iter().any(|(_, other)| other.clashes_with(request));
        // Those ahead that wait only for a slot get the free ones first.
        let promised = ahead.iter().filter(|waiting| is_free_for(waiting)).count();
        let is_next =
            !ahead.iter().any(|waiting| waiting.clashes_with(&request)) && self.in_flight.len() + promised < limit;
        // Without a turn of several tasks, two large applies would alternate one write at a time.
        let has_turn = self.turn.0 == request.run && self.turn.1 > 0;
        if !is_free_for(&request) || self.in_flight.len() >= limit || !(is_next || has_turn) {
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
        self.in_flight.push((task, request));
        true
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
        passage.in_flight.pop();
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
