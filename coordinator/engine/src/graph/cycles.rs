//! Sorts the block graph, and shows each cycle as a path with a place for every step.

use std::collections::VecDeque;

use hectare_lang::{Diagnostic, Diagnostics};
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Graph, Need, NodeId};

/// How many steps of a cycle are shown.
const MOST_STEPS: usize = 50;

/// Every node, after all that it needs.
pub fn order(graph: &Graph) -> Result<Vec<NodeId>, Diagnostics> {
    let components = components(graph);
    let needs_itself = |id: NodeId| graph.nodes[id].needs.iter().any(|need| need.node == id);
    let cyclic = components.iter().filter(|members| members.len() > 1 || needs_itself(members[0]));
    let cycles: Diagnostics =
        cyclic.filter_map(|members| describe(graph, &members.iter().copied().collect())).collect();
    cycles.into_result(components.concat())
}

/// The groups of nodes that all need each other, each after the groups that it needs.
pub fn components(graph: &Graph) -> Vec<Vec<NodeId>> {
    let mut edges = DiGraph::<(), ()>::with_capacity(graph.nodes.len(), 0);
    for _ in &graph.nodes {
        edges.add_node(());
    }
    for (id, node) in graph.nodes.iter().enumerate() {
        edges.extend_with_edges(node.needs.iter().map(|need| (NodeIndex::new(id), NodeIndex::new(need.node))));
    }
    kosaraju_scc(&edges).into_iter().map(|members| members.into_iter().map(NodeIndex::index).collect()).collect()
}

fn describe(graph: &Graph, members: &FxHashSet<NodeId>) -> Option<Diagnostic> {
    let path = shortest_cycle(graph, members, *members.iter().min()?)?;
    let steps: Vec<_> =
        path.iter().filter(|(from, need)| graph.name(*from) != graph.name(need.node) || path.len() == 1).collect();
    let place = |(from, need): &(NodeId, &Need)| need.span.or(graph.span(*from));
    let mut detail = String::from("These depend on each other, so none of them can be evaluated:\n");
    for step @ (from, need) in steps.iter().take(MOST_STEPS) {
        detail += &format!("\n  {} needs {}", graph.name(*from), graph.name(need.node));
        if let Some(span) = place(step) {
            detail += &format!(" ({})", graph.config.sources.place(span));
        }
    }
    if steps.len() > MOST_STEPS {
        detail += &format!("\n  and {} more steps", steps.len() - MOST_STEPS);
    }
    Some(Diagnostic::error("Cycle", detail).at(steps.first().and_then(|step| place(step))))
}

fn shortest_cycle<'a>(graph: &'a Graph, members: &FxHashSet<NodeId>, start: NodeId) -> Option<Vec<(NodeId, &'a Need)>> {
    let mut reached_by = FxHashMap::default();
    let mut queue = VecDeque::from([start]);
    while !reached_by.contains_key(&start) {
        let from = queue.pop_front()?;
        for need in graph.nodes[from].needs.iter().filter(|need| members.contains(&need.node)) {
            reached_by.entry(need.node).or_insert_with(|| {
                queue.push_back(need.node);
                (from, need)
            });
        }
    }
    let mut path = vec![reached_by[&start]];
    while let Some(&(from, _)) = path.last().filter(|(from, _)| *from != start) {
        path.push(reached_by[&from]);
    }
    path.reverse();
    Some(path)
}
