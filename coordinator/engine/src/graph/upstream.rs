//! All that some cells need, however indirectly: other cells, and the parts of the state that those stand for.
//!
//! A path that stays inside one instance of a module needs only that instance's cells and objects.

use std::collections::BTreeSet;

use hectare_config::Repetition;
use hectare_model::{ConfigResource, InstanceAddr, Key, ModuleInstance, Plan, Regions};
use hectare_value::Str;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Graph, Kind, Name, NodeId};

pub const REMOTE_STATE: &str = "terraform_remote_state";

#[derive(Default)]
pub struct Upstream {
    /// Each stands for the node's cells in that module instance, and in all below it.
    pub cells: FxHashSet<(NodeId, ModuleInstance)>,
    pub regions: Regions,
    /// By `terraform_remote_state` block. None stands for all outputs.
    pub used_outputs: FxHashMap<ConfigResource, Option<BTreeSet<Str>>>,
}

impl Upstream {
    /// What the apply of a delta evaluates: its `cells`, their action triggers, and the providers that have no cell to
    /// need them.
    pub fn of_apply(graph: &Graph, plan: &Plan, cells: &[(ModuleInstance, Name)]) -> Upstream {
        let mut upstream = Upstream::default();
        let triggers = graph.nodes.iter().zip(0..).filter_map(|(node, id)| match node.kind {
            Kind::Triggers(resource) => Some((resource, id)),
            _ => None,
        });
        let triggers: FxHashMap<NodeId, NodeId> = triggers.collect();
        for (module, name) in cells {
            let Some(id) = graph.config.find(&module.path()).and_then(|found| graph.find(found, name)) else {
                continue;
            };
            [id].iter().chain(triggers.get(&id)).for_each(|id| upstream.read(graph, *id, module));
        }
        for id in plan.providers_of_destroys_and_actions().filter_map(|provider| graph.providers.get(provider)) {
            upstream.read(graph, *id, &ModuleInstance::default());
        }
        upstream
    }

    /// Adds the node's cell in this module instance, and all that it needs.
    pub fn read(&mut self, graph: &Graph, id: NodeId, module: &ModuleInstance) {
        let path_of = |id: NodeId| &graph.config.modules[graph.nodes[id].module].path;
        let mut stack = vec![(id, module.as_far_as(path_of(id)))];
        while let Some((id, module)) = stack.pop() {
            if !self.cells.insert((id, module.clone())) {
                continue;
            }
            for need in &graph.nodes[id].needs {
                let module = module.as_far_as(path_of(need.node));
                if let Some(resource) = graph.resource(need.node) {
                    // A key such as "0" is converted when it is used, so only one of the block's own kind narrows.
                    let key = need.key.clone().filter(|key| fits(&resource.block.repetition, key));
                    self.regions.insert(resource.addr.clone(), module.clone(), key);
                    if resource.addr.resource.type_name == REMOTE_STATE {
                        let used = self.used_outputs.entry(resource.addr.clone()).or_insert(Some(BTreeSet::new()));
                        match (used.as_mut(), &need.output) {
                            (Some(names), Some(name)) => drop(names.insert(name.clone())),
                            _ => *used = None,
                        }
                    }
                }
                stack.push((need.node, module));
            }
        }
    }

    pub fn read_instance(&mut self, addr: &InstanceAddr) {
        self.regions.insert(addr.config(), addr.module.clone(), Some(addr.key.clone()));
    }
}

fn fits(repetition: &Repetition, key: &Key) -> bool {
    matches!((repetition, key), (Repetition::Count(_), Key::Int(_)) | (Repetition::ForEach(_), Key::Str(_)))
}
