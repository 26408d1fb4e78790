//! Finds what a finished plan writes, and all that it has read to decide that.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use hectare_model::{
    Access, Action, Change, ConfigResource, Digest, Footprint, InstanceAddr, Mode, ModuleInstance, Plan, PlanMode,
    State,
};
use hectare_value::Str;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::{Graph, Kind, Name, NodeId, REMOTE_STATE, Upstream};

/// `stored` is the state that the plan was made from.
pub fn of(graph: &Graph, stored: &State, plan: &Plan, plan_id: u128) -> Footprint {
    let mut footprint = Footprint { plan_id, ..Footprint::default() };
    let differing = differences(stored, &plan.prior);
    let written = written_instances(stored, plan, &differing);
    footprint.outputs =
        written_outputs(stored, plan).map(|name| (name.clone(), stored.outputs.get(name).cloned())).collect();

    let upstream = read_inputs(graph, plan, footprint.outputs.keys());
    // A deferred instance is read: whatever it waits for may be another run's to end.
    let deferred = plan.deferred.iter().map(|deferred| deferred.change.addr.clone());
    let members = upstream.regions.members(stored).chain(upstream.regions.members(&plan.prior));
    let (read, data): (Vec<_>, Vec<_>) = members.chain(deferred).partition(|addr| addr.resource.mode == Mode::Managed);
    for addr in read.iter().chain(&written) {
        footprint.instances.entry(addr.clone()).or_insert_with(|| Access {
            stored: Digest::of(stored, addr),
            refreshed: Digest::of(if differing.contains(addr) { &plan.prior } else { stored }, addr),
            is_written: written.contains(addr),
        });
    }
    // The ends of a move or an import were not refreshed into being, so only their stored form counts.
    for addr in plan.changes.iter().filter(|change| relocates(change)).flat_map(addresses) {
        footprint.instances.entry(addr.clone()).and_modify(|access| access.refreshed = access.stored);
    }
    for addr in data.into_iter().filter(|addr| addr.resource.type_name == REMOTE_STATE) {
        let used = upstream.used_outputs.get(&addr.config()).cloned().flatten();
        footprint.other_states.insert(addr, used);
    }
    footprint.regions = upstream.regions;

    let refreshed = differing.iter().filter(|addr| !written.contains(*addr));
    footprint.refreshed = refreshed.map(|addr| (addr.clone(), Digest::of(stored, addr))).collect();
    for change in plan.changes.iter().filter(|change| change.action.destroys() && is_managed(&change.addr)) {
        // Other runs know an object that moves by its old address.
        for addr in addresses(change) {
            footprint.destroyed.entry(addr.config()).or_default().extend(addr.module.with_ancestors());
        }
    }
    footprint.dependents =
        footprint.dependents_in(stored).map(|(addr, _)| (addr.clone(), Digest::of(stored, &addr))).collect();
    footprint.direct_dependencies = direct_dependencies(graph, plan);
    footprint
}

/// The instances whose objects, provider or doubt are not the same in both.
fn differences(old: &State, new: &State) -> BTreeSet<InstanceAddr> {
    let mut differing = BTreeSet::new();
    for (one, other) in [(old, new), (new, old)] {
        for (addr, resource) in &one.resources {
            let counterpart = other.resources.get(addr).filter(|other| other.provider == resource.provider);
            if counterpart.is_some_and(|other| other.instances == resource.instances) {
                continue;
            }
            let instances = resource.instances.iter();
            let changed =
                instances.filter(|(key, it)| counterpart.and_then(|other| other.instances.get(key)) != Some(it));
            differing.extend(changed.map(|(key, _)| addr.instance(key.clone())));
        }
        let doubts = one.doubts.iter().filter(|(addr, intent)| other.doubts.get(addr) != Some(intent));
        differing.extend(doubts.map(|(addr, _)| addr.clone()));
    }
    differing
}

/// Data sources are never among them: every plan reads those anew, so what is stored of them decides nothing.
fn written_instances(stored: &State, plan: &Plan, differing: &BTreeSet<InstanceAddr>) -> BTreeSet<InstanceAddr> {
    let stores_drift = plan.inputs.options.mode == PlanMode::RefreshOnly;
    let changes = plan.changes.iter().filter(|change| has_effect(change));
    let drift = plan.drift.iter().filter(|drift| stores_drift || relocates(drift));
    let vanished: FxHashSet<_> =
        plan.drift.iter().filter(|it| it.action == Action::Delete).map(|it| &it.addr).collect();
    // A move of an instance that the plan then leaves out shows in no change.
    let is_more_than_refreshed = |addr: &&InstanceAddr| {
        stored.doubts.get(addr) != plan.prior.doubts.get(addr)
            || stored.instance(addr).is_some() != plan.prior.instance(addr).is_some() && !vanished.contains(addr)
    };
    let written = changes.chain(drift).flat_map(addresses).chain(differing.iter().filter(is_more_than_refreshed));
    written.filter(|addr| is_managed(addr)).cloned().collect()
}

fn written_outputs<'a>(stored: &'a State, plan: &'a Plan) -> impl Iterator<Item = &'a Str> {
    let changed = plan.outputs.iter().filter(|output| output.action != Action::NoOp).map(|output| &output.name);
    let names = stored.outputs.keys().chain(plan.prior.outputs.keys());
    changed.chain(names.filter(|name| stored.outputs.get(*name) != plan.prior.outputs.get(*name)))
}

pub fn has_effect(change: &Change) -> bool {
    change.action != Action::NoOp || relocates(change)
}

fn relocates(change: &Change) -> bool {
    change.previous_addr.is_some() || change.import.is_some()
}

fn addresses(change: &Change) -> impl Iterator<Item = &InstanceAddr> {
    [&change.addr].into_iter().chain(change.previous_addr.as_deref())
}

fn is_managed(addr: &InstanceAddr) -> bool {
    addr.resource.mode == Mode::Managed
}

fn read_inputs<'n>(graph: &Graph, plan: &Plan, outputs: impl Iterator<Item = &'n Str>) -> Upstream {
    let mut upstream = Upstream::default();
    let mut seen_dependencies = FxHashSet::default();
    for change in plan.changes.iter().filter(|change| is_managed(&change.addr)) {
        let module = &change.addr.module;
        if !has_effect(change) {
            // The branch asks for this instance, so that it is found unchanged is a result too.
            if plan.since.is_some() {
                upstream.read_instance(&change.addr);
            }
            continue;
        }
        let provider = graph.providers.get(&change.provider).copied();
        let nodes = graph.find_resource(&change.addr.config()).into_iter().chain(provider);
        nodes.for_each(|id| upstream.read(graph, id, module));
        // What an object rested on must outlive its destroy, even if its block says so no longer.
        let destroyed = plan.prior.instance(&change.addr).filter(|_| change.action.destroys());
        for (_, object) in destroyed.into_iter().flat_map(|instance| instance.objects()) {
            if seen_dependencies.insert((object.dependencies.as_ptr(), module)) {
                for block in object.dependencies.iter().filter(|block| block.resource.mode == Mode::Managed) {
                    upstream.regions.insert(block.clone(), module.as_far_as(&block.module), None);
                }
            }
        }
    }
    for invocation in &plan.invocations {
        let action = graph.find_resource(&invocation.addr.config());
        action.into_iter().for_each(|id| upstream.read(graph, id, &invocation.addr.module));
        invocation.caller.iter().for_each(|caller| upstream.read_instance(caller));
    }
    for id in outputs.filter_map(|name| graph.find(0, &Name::Output(name.clone()))) {
        upstream.read(graph, id, &ModuleInstance::default());
    }
    upstream
}

/// The blocks that a written block refers to with no other resource in between. Where the block is gone, all that its
/// objects depended on count.
fn direct_dependencies(graph: &Graph, plan: &Plan) -> Vec<(Vec<ConfigResource>, Vec<ConfigResource>)> {
    let mut nearest: Vec<Rc<[NodeId]>> = vec![Rc::default(); graph.nodes.len()];
    let mut by_sources: FxHashMap<Vec<NodeId>, Rc<[NodeId]>> = FxHashMap::default();
    for &id in graph.order.iter().filter(|id| !matches!(graph.nodes[**id].kind, Kind::Provider(_))) {
        let needs = graph.nodes[id].needs.iter().map(|need| need.node);
        let sources = needs.filter(|needed| graph.resource(*needed).is_some() || !nearest[*needed].is_empty());
        let union = |sources: &Vec<NodeId>| match sources[..] {
            [only] if graph.resource(only).is_none() => nearest[only].clone(),
            _ => {
                let above = |source: &NodeId| {
                    graph.resource(*source).map_or_else(|| nearest[*source].to_vec(), |_| vec![*source])
                };
                sources.iter().flat_map(above).collect::<BTreeSet<_>>().into_iter().collect()
            }
        };
        let set = by_sources.entry(sources.collect()).or_insert_with_key(union).clone();
        nearest[id] = set;
    }

    let mut groups: Vec<(Vec<ConfigResource>, Vec<ConfigResource>)> = Vec::new();
    let mut positions: FxHashMap<*const (), usize> = FxHashMap::default();
    let writes = plan.changes.iter().filter(|change| change.action.writes() || change.action.destroys());
    let blocks: BTreeMap<_, _> = writes.map(|change| (change.addr.config(), change)).collect();
    for (block, change) in blocks {
        let declared = graph.find_resource(&block).map(|id| &nearest[id]);
        let object = plan.prior.instance(&change.addr).and_then(|instance| instance.object(change.deposed.as_ref()));
        let stored = object.map_or(&[][..], |object| &object.dependencies);
        let identity = declared.map_or(stored.as_ptr().cast(), |set| set.as_ptr().cast());
        let position = *positions.entry(identity).or_insert_with(|| {
            let named =
                |set: &Rc<[NodeId]>| set.iter().filter_map(|id| Some(graph.resource(*id)?.addr.clone())).collect();
            groups.push((Vec::new(), declared.map_or_else(|| stored.to_vec(), named)));
            groups.len() - 1
        });
        groups[position].0.push(block);
    }
    groups.retain(|(_, dependencies)| !dependencies.is_empty());
    groups
}
