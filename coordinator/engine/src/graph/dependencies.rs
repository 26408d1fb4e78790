//! What the state stores of the graph: each resource's dependencies, and its `create_before_destroy` flag.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use hectare_model::{ConfigResource, Dependencies, Mode};
use rustc_hash::FxHashMap;

use super::{Graph, Name, NodeId, Via};

/// The dependencies that each block's objects get in the state.
pub struct StoredDependencies {
    pub by_node: Vec<Dependencies>,
    /// The results of `merged`, by the addresses of the two sets, which outlive this.
    unions: RefCell<FxHashMap<[*const ConfigResource; 2], Dependencies>>,
}

/// Positions in the sorted list of all resources. Equal sets are mostly one allocation.
type Set = Rc<[u32]>;

impl StoredDependencies {
    /// `orphans` are blocks that only the state has. What depends on a whole module depends on those in it too.
    pub fn of(graph: &Graph, orphans: &[ConfigResource]) -> StoredDependencies {
        StoredDependencies { by_node: dependencies(graph, orphans), unions: RefCell::default() }
    }

    /// The union of a stored set and a block's. All instances of a block have the same two, so it is made once.
    pub fn merged(&self, stored: &Dependencies, current: &Dependencies) -> Dependencies {
        let union = || match stored.iter().chain(current.iter()).collect::<BTreeSet<_>>() {
            all if all.len() == stored.len() => stored.clone(),
            all => all.into_iter().cloned().collect(),
        };
        self.unions.borrow_mut().entry([stored.as_ptr(), current.as_ptr()]).or_insert_with(union).clone()
    }
}

fn dependencies(graph: &Graph, orphans: &[ConfigResource]) -> Vec<Dependencies> {
    let mut sorted: Vec<(&ConfigResource, NodeId)> = graph.resources().map(|(id, node)| (&node.addr, id)).collect();
    // Each orphan gets a number past the nodes', and stands inside the innermost module that is still called.
    let mut inside: FxHashMap<NodeId, Vec<NodeId>> = FxHashMap::default();
    for (orphan, id) in orphans.iter().zip(graph.nodes.len()..) {
        sorted.push((orphan, id));
        inside.entry(innermost_call(graph, orphan).unwrap_or(id)).or_default().push(id);
    }
    sorted.sort();
    let ranks: FxHashMap<NodeId, u32> = sorted.iter().zip(0..).map(|((_, id), rank)| (*id, rank)).collect();
    let mut above: Vec<Set> = vec![Set::default(); graph.nodes.len() + orphans.len()];
    let mut stored = vec![Dependencies::default(); graph.nodes.len()];
    let mut shared: FxHashMap<Vec<NodeId>, (Set, Option<Dependencies>)> = FxHashMap::default();
    for &id in &graph.order {
        let needs = graph.nodes[id].needs.iter().filter(|need| need.via != Via::Trigger).map(|need| need.node);
        let needs = needs.chain(inside.remove(&id).unwrap_or_default());
        let sources = needs.filter(|needed| ranks.contains_key(needed) || !above[*needed].is_empty()).collect();
        let (set, addresses) =
            shared.entry(sources).or_insert_with_key(|sources| (union(sources, &above, &ranks), None));
        if graph
            .resource(id)
            .is_some_and(|it| matches!(it.addr.resource.mode, Mode::Managed | Mode::Data | Mode::Action))
        {
            let listed = || set.iter().map(|rank| sorted[*rank as usize].0.clone()).collect();
            stored[id] = addresses.get_or_insert_with(listed).clone();
        }
        above[id] = set.clone();
    }
    stored
}

/// The close of the innermost module around a block that is still called.
pub fn innermost_call(graph: &Graph, block: &ConfigResource) -> Option<NodeId> {
    let mut module = 0;
    let mut close = None;
    for name in block.module.0.iter() {
        let Some(&child) = graph.config.modules[module].children.get(name) else { break };
        (module, close) = (child, graph.find(module, &Name::Close(name.clone())));
    }
    close
}

fn union(sources: &[NodeId], above: &[Set], ranks: &FxHashMap<NodeId, u32>) -> Set {
    let mut sets: Vec<&Set> = sources.iter().map(|source| &above[*source]).collect();
    sets.sort_by_key(|set| (set.len(), set.as_ptr()));
    sets.dedup_by_key(|set| set.as_ptr());
    let direct = sources.iter().filter_map(|source| ranks.get(source));
    let mut members: Vec<u32> = sets.iter().flat_map(|set| set.iter()).chain(direct).copied().collect();
    members.sort();
    members.dedup();
    match sets.last() {
        Some(largest) if largest.len() == members.len() => (*largest).clone(),
        _ => members.into(),
    }
}

/// By node: whether it is `create_before_destroy`. The flag spreads from each block that `counts` to its dependencies.
pub fn spread_flag(graph: &Graph, counts: impl Fn(NodeId) -> bool) -> Vec<bool> {
    let mut flags = vec![false; graph.nodes.len()];
    for &id in graph.order.iter().rev() {
        flags[id] |= counts(id);
        if flags[id] {
            graph.nodes[id]
                .needs
                .iter()
                .filter(|need| need.via != Via::Trigger)
                .for_each(|need| flags[need.node] = true);
        }
    }
    flags
}
