//! Finds the attributes of objects that the changes are computed from, so that only drift in those need be shown.

use std::collections::BTreeMap;

use hectare_config::ModuleId;
use hectare_lang::{BodyPlan, Expr, Traversal, TraversalStep};
use hectare_model::{Action, InstanceAddr, Key, Mode, ModuleInstance, Plan, PlanMode, ResourceName};
use hectare_value::{Path, PathStep, Str, Value};
use rustc_hash::FxHashSet;

use crate::graph::{Graph, Kind, Name, NodeId, Reference, Subject};
use crate::walk::Walk;

/// `outputs` are those of modules, each with its instance. They are not stored, so they count as changed.
pub fn attributes(graph: &Graph, plan: &Plan, outputs: Vec<(ModuleInstance, NodeId)>) -> Vec<(InstanceAddr, Path)> {
    let mut search = Search { graph, seen: FxHashSet::default(), pending: Vec::new(), found: BTreeMap::new() };
    let mut last = None;
    let changed = plan.changes.iter().filter(|change| change.action != Action::NoOp);
    // To the peers, a data source that a destroy takes out of the state is a change too.
    let is_whole_destroy = plan.inputs.options.mode == PlanMode::Destroy && plan.is_complete();
    let dropped = plan.prior.resources.keys().filter(|addr| is_whole_destroy && addr.resource.mode == Mode::Data);
    let dropped = dropped.map(|addr| (&addr.module, &addr.resource));
    for block @ (addr, resource) in changed.map(|change| (&change.addr.module, &change.addr.resource)).chain(dropped) {
        if last.replace(block) != Some(block)
            && let Some(module) = graph.config.find(&addr.path())
        {
            search.resource(&(module, addr.clone()), resource, None);
        }
    }
    for change in plan.outputs.iter().filter(|change| change.action != Action::NoOp) {
        let output = graph.config.root().module.outputs.get(&change.name);
        search.exprs(&(0, ModuleInstance::default()), output.map(|output| &output.value));
    }
    for (addr, id) in outputs {
        if let Kind::Output(output) = &graph.nodes[id].kind {
            search.exprs(&(graph.nodes[id].module, addr), [&output.value]);
        }
    }
    while let Some((place, traversal)) = search.pending.pop() {
        search.follow(&place, &traversal);
    }
    search.found.into_iter().map(|((addr, _), path)| (addr, path)).collect()
}

pub fn module_outputs(walk: &Walk) -> Vec<(ModuleInstance, NodeId)> {
    let graph = walk.job.graph;
    let mut outputs = Vec::new();
    for frame in walk.root.descendants().iter().skip(1).filter(|frame| !frame.is_stand_in()) {
        for &id in
            graph.modules[frame.module].nodes.iter().filter(|id| matches!(graph.nodes[**id].kind, Kind::Output(_)))
        {
            let has_value = frame.sealed(&graph.nodes[id]).is_some_and(|sealed| !sealed.value.is_null());
            outputs.extend(has_value.then(|| (frame.addr.clone(), id)));
        }
    }
    outputs
}

/// A module instance, which may have been written without the keys that it would need.
type Place = (ModuleId, ModuleInstance);

struct Search<'a> {
    graph: &'a Graph,
    /// Each expression or body that was looked into, by its address in memory.
    seen: FxHashSet<(ModuleInstance, *const ())>,
    pending: Vec<(Place, Traversal)>,
    found: BTreeMap<(InstanceAddr, String), Path>,
}

impl Search<'_> {
    fn follow(&mut self, place: &Place, traversal: &Traversal) {
        let Ok(reference) = Reference::parse(traversal) else { return };
        let graph = self.graph;
        let (module, addr) = place;
        let node = &graph.config.modules[*module];
        let key = reference.split_index().0.and_then(Key::from_value).unwrap_or_default();
        match &reference.subject {
            Subject::Local(name) => self.exprs(place, node.module.locals.get(*name).map(|local| &local.value)),
            Subject::Variable(name) => {
                let (Some((parent, call)), Some((_, outer))) = (graph.call_of(*module), addr.0.split_last()) else {
                    return;
                };
                let argument = call.arguments.get(*name).map(|argument| &argument.value);
                self.exprs(&(parent, ModuleInstance(outer.into())), argument);
            }
            Subject::Module(name) => {
                let Some(&child) = node.children.get(*name) else { return };
                let outputs = graph.config.modules[child].module.outputs.iter();
                let named = outputs.filter(|(output, _)| reference.attribute().is_none_or(|name| name == *output));
                self.exprs(&(child, addr.child((*name).clone(), key)), named.map(|(_, output)| &output.value));
            }
            Subject::Resource(resource) => {
                let path = Path(reference.split_index().1.iter().filter_map(step).collect());
                let instance = InstanceAddr { module: addr.clone(), resource: resource.clone(), key };
                self.found.insert((instance, path.to_string()), path);
                self.resource(place, resource, reference.attribute());
            }
            _ => {}
        }
    }

    /// What one attribute of a resource is set from, or all of it.
    fn resource(&mut self, place: &Place, name: &ResourceName, attribute: Option<&Str>) {
        let graph = self.graph;
        let Some(resource) = graph.find(place.0, &Name::Resource(name.clone())).and_then(|id| graph.resource(id))
        else {
            return;
        };
        let first = self.pending.len();
        match attribute {
            None => self.body(place, &resource.body),
            Some(name) if resource.schema.block.blocks.contains_key(name) => {
                let blocks = resource.body.blocks().get(name).into_iter().flat_map(|nested| &nested.blocks);
                blocks.filter(|block| block.dynamic.is_none()).for_each(|block| self.body(place, &block.body));
            }
            Some(name) => self.exprs(place, resource.body.attributes().get(name).map(|attribute| &attribute.expr)),
        }
        if self.pending[first..].iter().any(|(_, traversal)| matches!(traversal.root.as_str(), "count" | "each")) {
            self.exprs(place, resource.block.repetition.expr());
        }
    }

    fn body(&mut self, place: &Place, body: &BodyPlan) {
        if self.seen.insert((place.1.clone(), std::ptr::from_ref(body).cast())) {
            body.traversals(&mut |traversal| self.pending.push((place.clone(), traversal.clone())));
        }
    }

    fn exprs<'e>(&mut self, place: &Place, exprs: impl IntoIterator<Item = &'e Expr>) {
        for expr in exprs {
            if self.seen.insert((place.1.clone(), std::ptr::from_ref(expr).cast())) {
                expr.traversals(&mut |traversal| self.pending.push((place.clone(), traversal.clone())));
            }
        }
    }
}

fn step(step: &TraversalStep) -> Option<PathStep> {
    match step {
        TraversalStep::Attr(name) => Some(PathStep::Attr(name.clone())),
        TraversalStep::Index(Value::String(key)) => Some(PathStep::Key(key.clone())),
        TraversalStep::Index(index) => index.as_number()?.to_i64().map(PathStep::Index),
    }
}
