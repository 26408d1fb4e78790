//! Reduces a finished plan to a delta: its real changes, and what their apply must evaluate again.

use std::collections::BTreeSet;
use std::sync::Arc;

use hectare_model::{
    Action, Change, CheckStatus, CheckSubject, Delta, Footprint, InstanceAddr, Mode, ModuleInstance, Plan, PlanMode,
    ResourceAddr, ResourceState, State, Unchanged,
};
use rustc_hash::FxHashSet;

use super::footprint::has_effect;
use crate::graph::{Graph, Kind, Name, Upstream};
use crate::walk::Walk;

/// What reducing a plan takes from its walk.
pub struct Reduction {
    pub unsettled: Unsettled,
    /// The resources that were taken from the cache. They are unchanged, and the plan has no changes for them yet.
    pub reused: FxHashSet<ResourceAddr>,
}

/// What the apply may find otherwise than the plan has, besides the changes themselves.
#[derive(Default)]
pub struct Unsettled {
    cells: BTreeSet<(ModuleInstance, Name)>,
    /// Those whose conditions are to be checked again.
    instances: Vec<InstanceAddr>,
}

impl Unsettled {
    /// The plan has its checks by now.
    pub fn of(walk: &Walk, plan: &Plan) -> Unsettled {
        let mut unsettled = Unsettled::default();
        unsettled.add_values(walk);
        unsettled.add_conditions(walk, plan);
        unsettled
    }

    /// A value that is not known yet may fail once it is, and an ephemeral one is the apply's own.
    fn add_values(&mut self, walk: &Walk) {
        let graph = walk.job.graph;
        for frame in walk.root.descendants().iter().filter(|frame| !frame.is_stand_in()) {
            for (name, id) in &graph.modules[frame.module].names {
                let node = &graph.nodes[*id];
                let is_unsettled = frame.sealed(node).is_some_and(|sealed| match &node.kind {
                    Kind::Variable(variable) if variable.ephemeral && frame.addr.is_root() => true,
                    Kind::Variable(_) | Kind::Local(_) | Kind::Output(_) => !sealed.value.is_wholly_known(),
                    Kind::Resource(resource) => resource.addr.resource.mode == Mode::Ephemeral,
                    _ => false,
                });
                self.cells.extend(is_unsettled.then(|| (frame.addr.clone(), name.clone())));
            }
        }
    }

    fn add_conditions(&mut self, walk: &Walk, plan: &Plan) {
        let graph = walk.job.graph;
        for result in &plan.checks {
            let name = match result.subject.clone() {
                CheckSubject::Resource(name) => Name::Resource(name),
                CheckSubject::Output(name) => Name::Output(name),
                CheckSubject::Check(name) => Name::Check(name),
                CheckSubject::Variable(name) => Name::Validation(name),
            };
            let Some(id) = graph.config.find(&result.module).and_then(|it| graph.find(it, &name)) else { continue };
            let node = &graph.nodes[id];
            let reads_again = matches!(&node.kind, Kind::Check(check) if check.data.is_some());
            for object in &result.objects {
                let Some(sealed) = walk.frame(&object.module).and_then(|frame| frame.cell(node)?.sealed.get()) else {
                    continue;
                };
                let follows_change = sealed.as_ref().is_ok_and(|sealed| sealed.flags.upstream_changes);
                if object.status == CheckStatus::Pass && !(node.is_volatile || reads_again || follows_change) {
                    continue;
                }
                self.cells.insert((object.module.clone(), name.clone()));
                if let Name::Resource(resource) = name.clone() {
                    self.instances.push(InstanceAddr {
                        module: object.module.clone(),
                        resource,
                        key: object.key.clone(),
                    });
                }
            }
        }
    }
}

/// `stored` is the state that the plan was made from.
pub fn reduce(graph: &Graph, stored: &State, plan: &mut Plan, footprint: &Footprint, reduction: Reduction) {
    let Reduction { unsettled, reused } = reduction;
    let is_reused = |addr: &&InstanceAddr| reused.contains(&addr.resource_addr());
    let cells = cells_to_apply(plan, unsettled.cells);
    let mut read = Upstream::of_apply(graph, plan, &cells);
    let rechecked = unsettled.instances.iter().filter(|addr| plan.change_of(addr).is_some() || is_reused(addr));
    rechecked.for_each(|addr| read.read_instance(addr));
    let mut kept: FxHashSet<InstanceAddr> = read.regions.members(&plan.prior).collect();

    let is_kept = |change: &&Change| !follows_from_object(change, &plan.prior) || kept.contains(&change.addr);
    let mut changes = Vec::from_iter(plan.changes.iter().filter(is_kept).cloned());
    let made = kept.iter().filter(is_reused).filter_map(|addr| Change::none(addr.clone(), &plan.prior, &graph.schemas));
    changes.extend(made.flatten());
    changes.sort_by(|a, b| (&a.addr, &a.deposed).cmp(&(&b.addr, &b.deposed)));
    let count = reused.iter().filter_map(|addr| plan.prior.resources.get(addr)).map(|it| it.instances.len()).sum();
    let unchanged = unchanged(plan, &changes, &reused, count);
    plan.replace_changes(changes);

    kept.extend(footprint.instances.keys().chain(footprint.refreshed.keys()).cloned());
    kept.extend(footprint.other_states.keys().chain(plan.changes.iter().map(|change| &change.addr)).cloned());
    keep_objects(plan, &kept);
    plan.delta = Some(Arc::new(Delta { cells, unchanged, base_size: stored.size() as u64, reused: count as u64 }));
}

/// Only a normal apply evaluates more than providers and actions.
fn cells_to_apply(plan: &Plan, mut cells: BTreeSet<(ModuleInstance, Name)>) -> Vec<(ModuleInstance, Name)> {
    let cell_of = |addr: &InstanceAddr| (addr.module.clone(), Name::Resource(addr.resource.clone()));
    let written = plan.changes.iter().filter(|change| change.action.writes() || change.action == Action::Read);
    cells.extend(written.map(|change| cell_of(&change.addr)));
    let outputs = plan.outputs.iter().filter(|output| !matches!(output.action, Action::NoOp | Action::Delete));
    cells.extend(outputs.map(|output| (ModuleInstance::default(), Name::Output(output.name.clone()))));
    if plan.inputs.options.mode == PlanMode::Destroy {
        return Vec::new();
    }
    cells.extend(plan.invocations.iter().map(|invocation| cell_of(&invocation.addr)));
    cells.into_iter().collect()
}

/// Whether `Plan::join` can make the change again from its object.
pub fn follows_from_object(change: &Change, prior: &State) -> bool {
    !has_effect(change)
        && change.deposed.is_none()
        && (change.before.is_same(&change.after) || change.before == change.after)
        && change.before_identity == change.after_identity
        && prior.instance(&change.addr).is_some_and(|instance| instance.current.is_some())
}

/// Names the unchanged instances that are not among `kept` by the shorter of the two lists. `count` instances are `reused`.
fn unchanged(plan: &Plan, kept: &[Change], reused: &FxHashSet<ResourceAddr>, count: usize) -> Unchanged {
    let instances = |is_reused: bool| {
        let resources = plan.prior.resources.iter().filter(move |(addr, _)| reused.contains(*addr) == is_reused);
        resources.flat_map(|(addr, resource)| resource.instances.keys().map(|key| addr.instance(key.clone())))
    };
    if 2 * (plan.changes.len() + count - kept.len()) < plan.prior.size() {
        let is_left_out =
            |addr: &InstanceAddr| kept.binary_search_by(|it| (&it.addr, &it.deposed).cmp(&(addr, &None))).is_err();
        let planned = plan.changes.iter().filter(|change| change.deposed.is_none()).map(|change| change.addr.clone());
        return Unchanged::Only(planned.chain(instances(true)).filter(is_left_out).collect());
    }
    // Both are sorted by address, and the change of a current object comes before those of deposed ones.
    let mut changes = plan.changes.iter().peekable();
    let is_unplanned = |addr: &InstanceAddr| {
        while changes.next_if(|change| change.addr < *addr).is_some() {}
        let is_planned = changes.peek().is_some_and(|change| change.addr == *addr && change.deposed.is_none());
        addr.resource.mode == Mode::Managed && !is_planned
    };
    Unchanged::AllBut(instances(false).filter(is_unplanned).collect())
}

/// A destroy takes data sources out of the state with no change to show for it, so it keeps them all.
fn keep_objects(plan: &mut Plan, kept: &FxHashSet<InstanceAddr>) {
    let mut whole = std::mem::take(&mut plan.prior.resources);
    if plan.inputs.options.mode == PlanMode::Destroy {
        plan.prior.resources.extend(whole.extract_if(.., |addr, _| addr.resource.mode == Mode::Data));
    }
    for addr in kept {
        let resource = whole.get(&addr.resource_addr());
        if let Some((ResourceState { provider, .. }, instance)) =
            resource.zip(resource.and_then(|it| it.instances.get(&addr.key)))
        {
            plan.prior.insert(addr, provider, instance.clone());
        }
    }
}
