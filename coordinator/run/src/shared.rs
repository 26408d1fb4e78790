//! An apply that shares its state with others. It appends only what it changes, and the store makes the version.
//!
//! Nothing here does I/O. The store calls each function with the state as it is, and stores the records in the same step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use hectare_lang::Diagnostic;
use hectare_model::{
    Access, Author, Closing, Digest, Footprint, InstanceAddr, Intent, Mode, Overlap, Plan, PlanMode, Record,
    SharedState, State,
};
use hectare_store::StoreError;

/// One run's way to a shared state. The run has reserved its plan's footprint.
#[async_trait]
pub trait SharedStore: Send + Sync {
    /// Appends [`opening`] unless the run has begun before, and says where the apply starts.
    async fn open(&self, plan: &Plan, footprint: &Footprint) -> Result<Start, StoreError>;

    /// The records are durable when it returns.
    async fn append(&self, records: Vec<Record>) -> Result<(), StoreError>;

    /// Stores [`closing`] as a new version. Gives the state's revision and outputs as they then are.
    async fn commit(&self, plan: &Plan, footprint: &Footprint, ended: &Arc<State>) -> Result<State, StoreError>;
}

pub enum Start {
    Fresh,
    /// An earlier leader began the apply, and this is what it came to.
    From(Box<State>),
    /// An earlier leader has committed the apply. The state holds the revision and the outputs.
    Finished(Box<State>),
    Refused(Box<Diagnostic>),
}

/// Why the plan cannot be applied to this state. `otherwise` is named if no known run has made the change.
pub fn refusal(
    plan: &Plan,
    footprint: &Footprint,
    shared: &SharedState,
    otherwise: Option<&str>,
) -> Option<Diagnostic> {
    let stale = |detail: String| Diagnostic::error("Saved plan is stale", detail).hint("plan again");
    if let Some(refusal) = unfit(plan, &shared.state) {
        return Some(refusal);
    }
    if let Some(author) = shared.authorship.applier_of(footprint.plan_id) {
        return Some(stale(format!("It has been applied already, by {author}.")));
    }
    if shared.authorship.may_have_forgotten(plan.timestamp) {
        return Some(stale("So many plans have been applied since that the state cannot tell if this one was.".into()));
    }
    let changed = footprint.first_change_in(&shared.state).or_else(|| refreshed_midway(plan, footprint, shared))?;
    let by = match (shared.authorship.author_of(&changed), otherwise) {
        (Some(author), _) => format!(", by {author}"),
        (None, Some(writer)) => format!(". The state was last written by {writer}"),
        (None, None) => String::new(),
    };
    Some(stale(match &changed {
        Overlap::Dependent(addr, block) => {
            format!("The plan destroys an object of {block}. Since it was made, {addr} has come to depend on that{by}.")
        }
        Overlap::Instance(addr) if !footprint.writes(addr) => {
            format!("The plan reads {addr}, which has been changed since it was made{by}.")
        }
        _ => format!("The plan writes {changed}, which has been changed since it was made{by}."),
    }))
}

/// An instance that a run has written since the plan read the state, and that the plan's refresh may have caught half way.
/// Its digest cannot tell: it may have been changed back, or have gained dependencies that the plan would write over.
fn refreshed_midway(plan: &Plan, footprint: &Footprint, shared: &SharedState) -> Option<Overlap> {
    let is_suspect = |(addr, access): &(&InstanceAddr, &Access)| {
        // The footprint does not say what the refresh found of an object that moves.
        let moves_away =
            || access.is_written && access.stored != Digest::default() && plan.prior.instance(addr).is_none();
        (access.stored != access.refreshed || moves_away())
            && shared.authorship.may_have_written_since(addr, &plan.prior.revision)
            && (access.is_written || Digest::of(&shared.state, addr) != access.refreshed)
    };
    footprint.instances.iter().find(is_suspect).map(|(addr, _)| Overlap::Instance(addr.clone()))
}

/// Why the plan fits no version of this state.
pub(crate) fn unfit(plan: &Plan, current: &State) -> Option<Diagnostic> {
    let lineage = &plan.prior.revision.lineage;
    let refusal = if plan.errored {
        Diagnostic::error("Cannot apply an incomplete plan", "Planning ended with an error.")
    } else if *lineage != current.revision.lineage && !lineage.is_empty() {
        Diagnostic::error("Saved plan does not match the state", "It was made from a state of another lineage.")
    } else {
        return None;
    };
    Some(refusal.hint("plan again"))
}

/// Where the run's apply stands, if it has begun.
pub fn earlier_start(run: &str, plan: &Plan, footprint: &Footprint, shared: &SharedState) -> Option<Start> {
    shared.authorship.number_of(run)?;
    let Some(progress) = shared.applies.get(run) else {
        return Some(Start::Finished(Box::new(summary(&shared.state))));
    };
    let mut state = State { progress: progress.clone(), ..plan.prior.clone() };
    let own = Vec::from_iter(footprint.written().flat_map(|addr| records_to_reach(&state, &shared.state, addr)));
    own.into_iter().for_each(|record| state.replay_objects(record));
    Some(Start::From(Box::new(state)))
}

/// The first records: moves, imports, and each refresh of an object that no other run has changed or is changing.
pub fn opening(
    author: Author,
    plan: &Plan,
    footprint: &Footprint,
    shared: &SharedState,
    is_reserved_by_another: impl Fn(&InstanceAddr) -> bool,
) -> Vec<Record> {
    let current = &shared.state;
    let is_free = |(addr, stored): &(&InstanceAddr, &Digest)| {
        Digest::of(current, addr) == **stored
            && !shared.authorship.may_have_written_since(addr, &plan.prior.revision)
            && !is_reserved_by_another(addr)
    };
    // The refreshes come before the author, since they are nobody's work.
    let refreshed = footprint.refreshed.iter().filter(is_free).map(|(addr, _)| addr);
    let mut records = Vec::from_iter(refreshed.flat_map(|addr| records_to_reach(current, &plan.prior, addr)));
    records.extend(sensitive_outputs(current, &plan.prior));
    records.push(Record::Opened(Box::new(author)));
    records.extend(footprint.written().flat_map(|addr| records_to_reach(current, &plan.prior, addr)));
    records
}

/// The last records: whatever the journal lacks of the state that the engine has `ended` with, and the outputs.
pub fn closing(plan: &Plan, footprint: &Footprint, current: &State, ended: &State) -> Vec<Record> {
    let data = [&plan.prior, ended].into_iter().flat_map(|state| {
        let data = state.resources.iter().filter(|(addr, _)| addr.resource.mode == Mode::Data);
        data.flat_map(|(addr, resource)| resource.instances.keys().map(|key| addr.instance(key.clone())))
    });
    let read = data.filter(|addr| plan.prior.instance(addr) != ended.instance(addr));
    let addresses: BTreeSet<_> = footprint.written().cloned().chain(read).collect();
    let mut records = Vec::from_iter(addresses.iter().flat_map(|addr| records_to_reach(current, ended, addr)));
    records.extend(sensitive_outputs(current, ended));

    let empty = |state: &State| {
        let empty = state.resources.iter().filter(|(_, resource)| resource.instances.is_empty());
        Vec::from_iter(empty.map(|(addr, resource)| (addr.clone(), resource.provider.clone())))
    };
    let dropped = empty(current).into_iter().map(|(addr, _)| (addr, None));
    let declared = empty(ended).into_iter().map(|(addr, provider)| (addr, Some(provider)));
    let outputs = footprint.outputs.keys().map(|name| (name.clone(), ended.outputs.get(name).cloned()));
    records.push(Record::Committed(Box::new(Closing {
        outputs: outputs.filter(|(name, output)| current.outputs.get(name) != output.as_ref()).collect(),
        checks: (ended.checks != current.checks).then(|| ended.checks.clone()),
        empty_resources: dropped.chain(declared).collect::<BTreeMap<_, _>>(),
    })));
    records
}

/// Whether the apply is sure to leave all objects and outputs as they are, and so needs no journal.
pub fn is_idle(plan: &Plan, footprint: &Footprint) -> bool {
    let destroys_data = plan.inputs.options.mode == PlanMode::Destroy && !plan.prior.resources.is_empty();
    !plan.has_changes()
        && !destroys_data
        && footprint.written().next().is_none()
        && footprint.outputs.is_empty()
        && footprint.refreshed.is_empty()
}

/// Only the revision and the outputs.
pub fn summary(state: &State) -> State {
    State { revision: state.revision.clone(), outputs: state.outputs.clone(), ..State::default() }
}

/// The records that make one instance in `from` what it is in `to`.
fn records_to_reach(from: &State, to: &State, addr: &InstanceAddr) -> Vec<Record> {
    let objects_in = |state: &'_ State| {
        let resource = state.resources.get(&addr.resource_addr())?;
        Some((resource.provider.clone(), resource.instances.get(&addr.key)?.clone()))
    };
    let (old, new) = (objects_in(from), objects_in(to));
    let (old_doubt, new_doubt) = (from.doubts.get(addr), to.doubts.get(addr));
    let is_settled = old_doubt.is_some() && new_doubt.is_none();
    let mut records = Vec::new();
    if old != new || is_settled {
        let provider = old.map(|(provider, _)| provider).or(old_doubt.map(|intent| intent.provider.clone()));
        let addr = addr.clone();
        records.extend(new.or(provider.map(|provider| (provider, Default::default()))).map(|(provider, instance)| {
            match is_settled {
                true => Record::Settled { addr, provider, instance },
                false => Record::Objects { addr, provider, instance },
            }
        }));
    }
    // The journal's intent names the session that it was sent to, which the engine's own copy does not.
    let is_same = |old: &Intent, new: &Intent| {
        old.ticket.token == new.ticket.token && old.ticket.dependencies == new.ticket.dependencies
    };
    let raised = new_doubt.filter(|new| !old_doubt.is_some_and(|old| is_same(old, new)));
    records.extend(raised.map(|intent| Record::Intent(addr.clone(), intent.clone())));
    records
}

fn sensitive_outputs(current: &State, own: &State) -> Option<Record> {
    let known = current.sensitive_outputs();
    let mut read = own.sensitive_outputs();
    read.retain(|addr, names| known.get(addr) != Some(names));
    let read: BTreeMap<_, _> = read.into_iter().filter_map(|(addr, names)| Some((addr.parse().ok()?, names))).collect();
    (!read.is_empty()).then_some(Record::SensitiveOutputs(read))
}
