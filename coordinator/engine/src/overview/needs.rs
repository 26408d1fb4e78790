//! Which resource block needs which, without the edges that others imply.
//!
//! Where many blocks need many others through one step, such as a module's `depends_on`, that step is kept as a
//! junction. It takes N + M edges where there would be N × M.

use std::collections::BTreeSet;

use hectare_model::ConfigResource;
use rustc_hash::{FxHashMap, FxHashSet};

use super::step_name;
use crate::graph::{Graph, NodeId, Via};

/// A step with more blocks than this on both of its sides is a junction.
const MANY: usize = 32;

#[derive(Default)]
pub struct Needs {
    /// Each resource block in order, with the names of the blocks and junctions that it needs.
    pub blocks: Vec<(ConfigResource, Vec<String>)>,
    /// The same for each junction, by its name.
    pub junctions: Vec<(String, Vec<String>)>,
}

/// A block or a junction, as its position in an order in which each comes after all that it needs.
type Vertex = usize;

pub(super) fn needs(graph: &Graph) -> Needs {
    let (nodes, edges) = condense(graph);
    let block = |vertex: Vertex| graph.resource(nodes[vertex]).map(|resource| &resource.addr);
    let name = |vertex| block(vertex).map_or_else(|| step_name(graph, nodes[vertex]), ToString::to_string);
    let mut search = Search { edges: &edges, below_wide: FxHashMap::default() };
    let mut needs = Needs::default();
    for (vertex, needed) in edges.iter().enumerate() {
        let mut direct = search.not_implied(needed);
        direct.sort_by_key(|needed| block(*needed));
        let direct = direct.into_iter().map(name).collect();
        match block(vertex) {
            Some(addr) => needs.blocks.push((addr.clone(), direct)),
            None => needs.junctions.push((name(vertex), direct)),
        }
    }
    needs.blocks.sort();
    needs.junctions.sort();
    needs
}

fn needed_by(graph: &Graph, id: NodeId) -> impl Iterator<Item = NodeId> {
    graph.nodes[id].needs.iter().filter(|need| need.via != Via::Trigger).map(|need| need.node)
}

/// The node of each vertex, and the sorted vertices that it needs with no other in between.
fn condense(graph: &Graph) -> (Vec<NodeId>, Vec<Vec<Vertex>>) {
    let dependents = nearest_dependents(graph);
    let mut nodes = Vec::new();
    let mut edges = Vec::new();
    let mut nearest: Vec<Vec<Vertex>> = vec![Vec::new(); graph.nodes.len()];
    for &id in graph.order.iter().filter(|id| graph.resource(**id).is_some() || !dependents[**id].is_empty()) {
        let mut above: Vec<_> = needed_by(graph, id).flat_map(|needed| &nearest[needed]).copied().collect();
        above.sort_unstable();
        above.dedup();
        if graph.resource(id).is_some() || above.len() > MANY && dependents[id].len() > MANY {
            edges.push(std::mem::replace(&mut above, vec![nodes.len()]));
            nodes.push(id);
        }
        nearest[id] = above;
    }
    (nodes, edges)
}

/// For each node, the resources that need it with no other in between. Counting stops once they are many.
fn nearest_dependents(graph: &Graph) -> Vec<BTreeSet<NodeId>> {
    let mut dependents = vec![BTreeSet::new(); graph.nodes.len()];
    for &id in graph.order.iter().rev() {
        let passed_on = if graph.resource(id).is_some() { BTreeSet::from([id]) } else { dependents[id].clone() };
        for needed in needed_by(graph, id) {
            if dependents[needed].len() <= MANY {
                dependents[needed].extend(&passed_on);
            }
        }
    }
    dependents
}

struct Search<'a> {
    edges: &'a [Vec<Vertex>],
    /// All that a vertex with many edges leads to. Each of its dependents would otherwise go through those edges.
    below_wide: FxHashMap<Vertex, FxHashSet<Vertex>>,
}

impl Search<'_> {
    /// Those of the sorted vertices that none of the others leads to.
    fn not_implied(&mut self, vertices: &[Vertex]) -> Vec<Vertex> {
        // Edges lead to earlier vertices, so the last is never implied.
        let Some((last, earlier)) = vertices.split_last() else { return Vec::new() };
        let mut unreached: BTreeSet<Vertex> = earlier.iter().copied().collect();
        let mut frontier: BTreeSet<Vertex> = vertices.iter().copied().collect();
        while let Some(vertex) = frontier.pop_last().filter(|it| unreached.first().is_some_and(|first| first < it)) {
            if self.edges[vertex].len() > MANY {
                let below = self.below_wide.entry(vertex).or_insert_with(|| all_below(self.edges, vertex));
                unreached.retain(|other| !below.contains(other));
                continue;
            }
            for needed in &self.edges[vertex] {
                unreached.remove(needed);
                frontier.insert(*needed);
            }
        }
        unreached.into_iter().chain([*last]).collect()
    }
}

fn all_below(edges: &[Vec<Vertex>], top: Vertex) -> FxHashSet<Vertex> {
    let mut below = FxHashSet::default();
    let mut pending = vec![top];
    while let Some(vertex) = pending.pop() {
        pending.extend(edges[vertex].iter().filter(|needed| below.insert(**needed)));
    }
    below
}
