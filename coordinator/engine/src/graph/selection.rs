//! Which nodes a walk visits, and which of their instances: `-target` and `-exclude`.

use hectare_model::{Address, ConfigResource, InstanceAddr, Key, Mode, ModuleInstance, PlanOptions};
use rustc_hash::{FxHashMap, FxHashSet};

use super::dependencies::innermost_call;
use super::{Graph, Kind, Node, NodeId, Upstream, Via};

pub struct Selection {
    /// By node. It holds all that its members need.
    pub nodes: Vec<bool>,
    /// The resources that an address names. The others are here only as dependencies, with all their instances.
    /// Also the module calls that a target depends on as a whole.
    pub named: Vec<bool>,
    pub filter: Filter,
    /// If only some cells of the nodes are visited: see [`Upstream::cells`].
    pub cells: Option<FxHashSet<(NodeId, ModuleInstance)>>,
}

/// The addresses given to `-target` or to `-exclude`.
#[derive(Default)]
pub struct Filter {
    addresses: FxHashSet<Address>,
    /// The blocks and modules that they are about, and whether one of them names all instances.
    subjects: FxHashMap<Address, bool>,
    excludes: bool,
}

impl Selection {
    /// All but what nothing uses.
    pub fn everything(graph: &Graph) -> Selection {
        Selection::needed_by(graph, (0..graph.nodes.len()).filter(|id| stands_alone(&graph.nodes[*id].kind)))
    }

    pub fn needed_by(graph: &Graph, nodes: impl IntoIterator<Item = NodeId>) -> Selection {
        let none = vec![false; graph.nodes.len()];
        let mut selection = Selection { nodes: none.clone(), named: none, filter: Filter::default(), cells: None };
        selection.include(graph, nodes);
        selection
    }

    pub fn of(graph: &Graph, options: &PlanOptions) -> Selection {
        let filter = Filter::of(options);
        if filter.addresses.is_empty() {
            return Selection::everything(graph);
        }
        let mut named: Vec<bool> = (0..graph.nodes.len())
            .map(|id| graph.resource(id).is_some_and(|node| filter.touches(&node.addr)))
            .collect();
        let chosen = if filter.excludes { not_excluded(graph, &filter) } else { targeted(graph, &named) };
        for (id, node) in graph.nodes.iter().enumerate().filter(|_| !filter.excludes) {
            named[id] |= chosen.nodes[id] && matches!(node.kind, Kind::Close { .. });
        }
        let chosen = with_outputs(graph, chosen);
        Selection { named, filter, ..Selection::needed_by(graph, chosen) }
    }

    pub fn of_cells(graph: &Graph, upstream: Upstream) -> Selection {
        let nodes = Selection::needed_by(graph, upstream.cells.iter().map(|(id, _)| *id));
        Selection { cells: Some(upstream.cells), ..nodes }
    }

    pub fn has_cell(&self, node: NodeId, module: &ModuleInstance) -> bool {
        let is_among = |cells: &FxHashSet<_>| module.with_ancestors().any(|outer| cells.contains(&(node, outer)));
        self.nodes[node] && self.cells.as_ref().is_none_or(is_among)
    }

    pub fn include(&mut self, graph: &Graph, nodes: impl IntoIterator<Item = NodeId>) {
        let mut stack: Vec<NodeId> = nodes.into_iter().collect();
        while let Some(id) = stack.pop() {
            if !std::mem::replace(&mut self.nodes[id], true) {
                stack.extend(graph.nodes[id].needs.iter().map(|need| need.node));
            }
        }
    }

    /// For an object whose block is gone. A target that depends on a whole module brings those in it.
    pub fn has_orphan(&self, graph: &Graph, addr: &InstanceAddr) -> bool {
        self.filter.admits(addr) || innermost_call(graph, &addr.config()).is_some_and(|close| self.named[close])
    }

    /// For an instance of a node that is visited.
    pub fn has_instance(&self, node: NodeId, addr: &InstanceAddr) -> bool {
        !self.named[node] || self.filter.admits(addr)
    }
}

impl Filter {
    pub fn of(options: &PlanOptions) -> Filter {
        let mut filter = Filter { excludes: !options.excludes.is_empty(), ..Filter::default() };
        for address in options.targets.iter().chain(&options.invoke).chain(&options.excludes) {
            let block = block_address(&address.module.path().0, address.resource.as_ref());
            *filter.subjects.entry(block).or_default() |= address.key == Key::None && !address.module.has_keys();
            filter.addresses.insert(address.clone());
        }
        filter
    }

    pub fn is_empty(&self) -> bool {
        self.addresses.is_empty()
    }

    pub fn excludes(&self) -> bool {
        self.excludes
    }

    pub fn admits(&self, addr: &InstanceAddr) -> bool {
        self.is_empty() || names_for(addr).any(|name| self.addresses.contains(&name)) != self.excludes
    }

    fn touches(&self, block: &ConfigResource) -> bool {
        self.about(block).next().is_some()
    }

    /// For the block and each module around it that is named: whether it is named as a whole.
    fn about(&self, block: &ConfigResource) -> impl Iterator<Item = bool> {
        let own = self.subjects.get(&block_address(&block.module.0, Some(&block.resource)));
        own.copied().into_iter().chain(self.about_module(&block.module.0))
    }

    fn about_module(&self, path: &[hectare_value::Str]) -> impl Iterator<Item = bool> {
        (1..=path.len()).filter_map(|depth| self.subjects.get(&block_address(&path[..depth], None))).copied()
    }
}

/// Every address that contains the instance, so that a long list of targets costs no more for each.
fn names_for(addr: &InstanceAddr) -> impl Iterator<Item = Address> {
    let own = [addr.key.clone(), Key::None].map(|key| Address { key, ..addr.clone().into() });
    let steps = &addr.module.0;
    let modules = steps.iter().enumerate().flat_map(|(depth, step)| {
        let outer = ModuleInstance(steps[..depth].into());
        [step.key.clone(), Key::None].map(|key| Address {
            module: outer.child(step.name.clone(), key),
            resource: None,
            key: Key::None,
        })
    });
    own.into_iter().chain(modules)
}

fn block_address(path: &[hectare_value::Str], resource: Option<&hectare_model::ResourceName>) -> Address {
    let steps = path.iter().map(|name| hectare_model::ModuleStep { name: name.clone(), key: Key::None });
    Address { module: ModuleInstance(steps.collect()), resource: resource.cloned(), key: Key::None }
}

/// A provider configuration or a view of a module call matters only to what uses it.
fn stands_alone(kind: &Kind) -> bool {
    !matches!(kind, Kind::Provider(_) | Kind::CallOutput { .. } | Kind::Close { .. })
}

/// A module as a target means its resources: its variables, outputs and checks come only if those need them.
fn targeted(graph: &Graph, named: &[bool]) -> Selection {
    let mut selection = Selection::needed_by(graph, (0..named.len()).filter(|id| named[*id]));
    let triggers =
        (0..named.len()).filter(|id| matches!(graph.nodes[*id].kind, Kind::Triggers(of) if selection.nodes[of]));
    selection.include(graph, triggers.collect::<Vec<_>>());
    selection
}

/// A root output follows when it rests on resources, and on selected ones alone.
fn with_outputs(graph: &Graph, selection: Selection) -> Vec<NodeId> {
    let count = graph.nodes.len();
    let mut on_targeted = vec![false; count];
    let mut on_others = vec![false; count];
    for &id in &graph.order {
        let is_resource = graph.resource(id).is_some();
        let needs = &graph.nodes[id].needs;
        on_targeted[id] = is_resource && selection.nodes[id] || needs.iter().any(|need| on_targeted[need.node]);
        on_others[id] = is_resource && !selection.nodes[id] || needs.iter().any(|need| on_others[need.node]);
    }
    let follows = |id: NodeId| is_root_output(&graph.nodes[id]) && on_targeted[id] && !on_others[id];
    (0..count).filter(|id| selection.nodes[*id] || follows(*id)).collect()
}

fn not_excluded(graph: &Graph, filter: &Filter) -> Selection {
    // Dependents are left out even when only some instances are, since they may use just those.
    let mut left_out = vec![false; graph.nodes.len()];
    let mut spreads = vec![false; graph.nodes.len()];
    for &id in &graph.order {
        let node = &graph.nodes[id];
        let block = graph.resource(id).map(|resource| &resource.addr).filter(|addr| addr.resource.mode != Mode::Action);
        left_out[id] = block.is_some_and(|block| filter.about(block).any(|is_whole| is_whole))
            || node.needs.iter().any(|need| spreads[need.node] && need.via != Via::Trigger);
        spreads[id] = left_out[id] || block.is_some_and(|block| filter.touches(block));
    }
    let is_kept = |(id, node): &(NodeId, &Node)| !left_out[*id] && stands_alone(&node.kind) && !is_root_output(node);
    Selection::needed_by(graph, graph.nodes.iter().enumerate().filter(is_kept).map(|(id, _)| id))
}

fn is_root_output(node: &Node) -> bool {
    matches!(node.kind, Kind::Output(_)) && node.module == 0
}
