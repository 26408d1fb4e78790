//! Decides the order that destroys impose, and proves that it has no cycle before anyone approves the plan.
//!
//! Each change is a write W, a destroy D, or both. Where B depends on A: W(A) comes before W(B), which the cells see
//! to; D(B) comes before D(A); and between a destroy and a write of the same or a related instance the destroy is
//! first, unless its object is `create_before_destroy`. Barriers join blocks with N+M edges, not N×M.

use hectare_lang::Diagnostic;
use hectare_model::{
    Action, Change, ConfigResource, Dependencies, ModuleInstance, Operation, OperationGraph, Plan, ProviderConfig,
    State,
};
use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::{Graph, StoredDependencies};

/// `start` is the state before the refresh, whose dependencies are those that the objects were made with.
pub fn decide(graph: &Graph, start: &State, plan: &mut Plan) -> Result<OperationGraph, Diagnostic> {
    if !plan.changes.iter().any(|change| change.action.destroys()) {
        return Ok(OperationGraph::default());
    }
    let stored_dependencies = StoredDependencies::of(graph, &[]);
    let facts: Vec<Facts> =
        plan.changes.iter().map(|change| Facts::of(graph, &stored_dependencies, start, &plan.prior, change)).collect();
    let as_stored: Vec<bool> = facts.iter().map(|facts| facts.is_late).collect();
    let mut spread = None;
    let mut cycle = Vec::new();
    for weakest_kept in [Strength::AcrossProviders, Strength::Firm] {
        for is_spread in [false, true] {
            let late = if is_spread {
                &*spread.get_or_insert_with(|| spread_lateness(&plan.changes, &facts))
            } else {
                &as_stored
            };
            match Builder::build(graph, &plan.changes, &facts, late).settle(weakest_kept) {
                Ok(order) => {
                    let flipped =
                        plan.changes.iter_mut().zip(late).filter(|(change, late)| **late && change.action.is_replace());
                    flipped.for_each(|(change, _)| change.action = Action::CreateThenDelete);
                    return Ok(order);
                }
                Err(members) => cycle = members,
            }
        }
    }
    Err(describe_cycle(&plan.changes, &cycle))
}

/// What the order needs to know of one change.
struct Facts {
    block: ConfigResource,
    stored: Dependencies,
    /// Those that only its block names, so far.
    configured: Dependencies,
    /// Its destroy comes after the related writes.
    is_late: bool,
}

impl Facts {
    fn of(
        graph: &Graph,
        stored_dependencies: &StoredDependencies,
        start: &State,
        prior: &State,
        change: &Change,
    ) -> Facts {
        let object =
            |state: &'_ State| state.instance(&change.addr).and_then(|it| it.object(change.deposed.as_ref()).cloned());
        let block = change.addr.config();
        let (stored, refreshed) =
            if change.action == Action::NoOp { (None, None) } else { (object(start), object(prior)) };
        let is_late = match change.action {
            Action::Delete => {
                change.deposed.is_some() || refreshed.as_ref().is_some_and(|object| object.create_before_destroy)
            }
            action => action == Action::CreateThenDelete,
        };
        let configured = match refreshed {
            Some(object) => Some(object.dependencies.clone()),
            None => graph.find_resource(&block).map(|id| stored_dependencies.by_node[id].clone()),
        };
        let stored = stored.filter(|_| change.action != Action::Create).map(|object| object.dependencies.clone());
        Facts { block, stored: stored.unwrap_or_default(), configured: configured.unwrap_or_default(), is_late }
    }
}

/// An object that goes late needs what it depends on until then, even if no block says so any more.
fn spread_lateness(changes: &[Change], facts: &[Facts]) -> Vec<bool> {
    let mut seen = FxHashSet::default();
    let late = facts.iter().filter(|facts| facts.is_late && seen.insert(facts.stored.as_ptr()));
    let needed: FxHashSet<&ConfigResource> = late.flat_map(|facts| facts.stored.iter()).collect();
    changes
        .iter()
        .zip(facts)
        .map(|(change, facts)| facts.is_late || change.action.destroys() && needed.contains(&facts.block))
        .collect()
}

/// An edge that closes a cycle is dropped if it is weak enough.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    /// From a dependency that the block has gained since the object was written.
    Gained,
    /// A provider may be configured from the very resource that one of its objects depends on.
    AcrossProviders,
    Firm,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    Write,
    EarlyDestroy,
    LateDestroy,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Side {
    Before,
    After,
}

/// The operations of one role in one block: in one module instance, or in all.
type Crowd<'a> = (&'a ConfigResource, Option<&'a ModuleInstance>, Role);

struct Builder<'a> {
    nodes: Vec<Operation>,
    edges: Vec<(u32, u32, Strength)>,
    /// Edges to and from these stand for the configuration. They count for cycles, and the cells keep them.
    first_static: u32,
    crowds: FxHashMap<Crowd<'a>, (Vec<u32>, &'a ProviderConfig)>,
    barriers: FxHashMap<(Crowd<'a>, Side), u32>,
}

impl<'a> Builder<'a> {
    fn build(graph: &Graph, changes: &'a [Change], facts: &'a [Facts], late: &[bool]) -> Builder<'a> {
        let mut builder = Builder {
            nodes: Vec::new(),
            edges: Vec::new(),
            first_static: 0,
            crowds: FxHashMap::default(),
            barriers: FxHashMap::default(),
        };
        let operations = builder.add_operations(changes, facts, late);
        // Operations with the same dependencies have the same edges, so they share them.
        let mut groups: FxHashMap<_, (usize, Vec<u32>)> = FxHashMap::default();
        for &(node, index, role) in &operations {
            let change = &changes[index];
            let facts = &facts[index];
            let names_itself = facts.stored.binary_search(&facts.block).is_ok().then_some(&facts.block);
            let key = (
                &change.addr.module,
                &change.provider,
                facts.stored.as_ptr(),
                facts.configured.as_ptr(),
                role,
                names_itself,
            );
            if !facts.stored.is_empty() || !facts.configured.is_empty() {
                groups.entry(key).or_insert((index, Vec::new())).1.push(node);
            }
        }
        let mut groups: Vec<_> = groups.into_iter().map(|(key, (index, members))| (members, index, key.4)).collect();
        groups.sort_by_key(|(members, ..)| members[0]);
        for (members, index, role) in groups {
            builder.relate(&members, role, &changes[index], &facts[index]);
        }
        builder.add_configuration(graph, &operations, changes, facts);
        builder
    }

    fn add_operations(&mut self, changes: &'a [Change], facts: &'a [Facts], late: &[bool]) -> Vec<(u32, usize, Role)> {
        let mut operations = Vec::new();
        // Changes are sorted, so the write of an instance is met before its deposed objects.
        let mut last_write = None;
        for (index, change) in changes.iter().enumerate() {
            if change.action.writes() || change.action == Action::Read {
                let node = self.add(Operation::Write(index as u32));
                operations.push((node, index, Role::Write));
                last_write = Some((node, &change.addr));
            }
            if change.action.destroys() {
                let node = self.add(Operation::Destroy(index as u32));
                operations.push((node, index, if late[index] { Role::LateDestroy } else { Role::EarlyDestroy }));
                if let Some((write, _)) = last_write.filter(|(_, addr)| **addr == change.addr) {
                    self.edges.push(if late[index] {
                        (write, node, Strength::Firm)
                    } else {
                        (node, write, Strength::Firm)
                    });
                }
            }
        }
        for &(node, index, role) in &operations {
            let change = &changes[index];
            for module in [None, Some(&change.addr.module)] {
                self.crowds
                    .entry((&facts[index].block, module, role))
                    .or_insert((Vec::new(), &change.provider))
                    .0
                    .push(node);
            }
        }
        operations
    }

    /// Orders `members`, which are like `change`, against the operations on all that they depend on.
    fn relate(&mut self, members: &[u32], role: Role, change: &'a Change, facts: &'a Facts) {
        let rules: &[(Role, Side)] = match role {
            Role::Write => &[(Role::EarlyDestroy, Side::After), (Role::LateDestroy, Side::Before)],
            Role::EarlyDestroy => {
                &[(Role::EarlyDestroy, Side::Before), (Role::LateDestroy, Side::Before), (Role::Write, Side::Before)]
            }
            Role::LateDestroy => {
                &[(Role::EarlyDestroy, Side::Before), (Role::LateDestroy, Side::Before), (Role::Write, Side::After)]
            }
        };
        let gained = facts.configured.iter().filter(|block| facts.stored.binary_search(block).is_err());
        let new_strength = if change.action == Action::Create { Strength::Firm } else { Strength::Gained };
        let dependencies =
            facts.stored.iter().map(|block| (block, Strength::Firm)).chain(gained.map(|block| (block, new_strength)));
        let mut gates: FxHashMap<Side, u32> = FxHashMap::default();
        for (block, strength) in dependencies.filter(|(block, _)| **block != facts.block) {
            let module = (block.module == facts.block.module).then_some(&change.addr.module);
            for &(other, side) in rules {
                let Some((barrier, provider)) = self.barrier((block, module, other), side) else { continue };
                let is_across = role != Role::Write && side == Side::Before && *provider != change.provider;
                let strength = strength.min(if is_across { Strength::AcrossProviders } else { Strength::Firm });
                let opposite = if side == Side::Before { Side::After } else { Side::Before };
                let gate = *gates.entry(side).or_insert_with(|| self.join(members, opposite));
                self.edges.push(if side == Side::Before {
                    (gate, barrier, strength)
                } else {
                    (barrier, gate, strength)
                });
            }
        }
    }

    fn barrier(&mut self, crowd: Crowd<'a>, side: Side) -> Option<(u32, &'a ProviderConfig)> {
        let (members, provider) = self.crowds.get(&crowd)?;
        let provider = *provider;
        if let Some(barrier) = self.barriers.get(&(crowd, side)) {
            return Some((*barrier, provider));
        }
        let barrier = self.join(&members.clone(), side);
        self.barriers.insert((crowd, side), barrier);
        Some((barrier, provider))
    }

    /// A node that comes before, or after, all of `members`.
    fn join(&mut self, members: &[u32], side: Side) -> u32 {
        if let [only] = members {
            return *only;
        }
        let barrier = self.add(Operation::Barrier);
        let edge = |member: &u32| {
            if side == Side::Before { (barrier, *member, Strength::Firm) } else { (*member, barrier, Strength::Firm) }
        };
        self.edges.extend(members.iter().map(edge));
        barrier
    }

    fn add_configuration(
        &mut self,
        graph: &Graph,
        operations: &[(u32, usize, Role)],
        changes: &[Change],
        facts: &[Facts],
    ) {
        self.first_static = self.nodes.len() as u32;
        let first = self.first_static;
        let start = |id: usize| first + 2 * id as u32;
        let done = |id: usize| first + 2 * id as u32 + 1;
        for (id, node) in graph.nodes.iter().enumerate() {
            self.edges.push((start(id), done(id), Strength::Firm));
            self.edges.extend(node.needs.iter().map(|need| (done(need.node), start(id), Strength::Firm)));
        }
        for &(node, index, role) in operations {
            if role != Role::Write {
                self.edges
                    .extend(graph.providers.get(&changes[index].provider).map(|id| (done(*id), node, Strength::Firm)));
            } else if let Some(id) = graph.find_resource(&facts[index].block) {
                self.edges.extend([(start(id), node, Strength::Firm), (node, done(id), Strength::Firm)]);
            }
        }
    }

    fn add(&mut self, operation: Operation) -> u32 {
        self.nodes.push(operation);
        self.nodes.len() as u32 - 1
    }

    /// Drops the weak edges that lie on a cycle, the weakest first. Fails with the operations of a cycle that is left.
    fn settle(mut self, weakest_kept: Strength) -> Result<OperationGraph, Vec<Operation>> {
        for dropped in [Strength::Gained, Strength::AcrossProviders, Strength::Firm] {
            let components =
                kosaraju_scc(&DiGraph::<(), ()>::from_edges(self.edges.iter().map(|(from, to, _)| (*from, *to))));
            let cycles: Vec<_> = components.into_iter().filter(|members| members.len() > 1).collect();
            let Some(first) = cycles.first() else { break };
            if dropped >= weakest_kept {
                return Err(first.iter().filter_map(|node| self.nodes.get(node.index()).copied()).collect());
            }
            let cycle_of: FxHashMap<u32, usize> = cycles
                .iter()
                .enumerate()
                .flat_map(|(cycle, members)| members.iter().map(move |node| (node.index() as u32, cycle)))
                .collect();
            let is_on_cycle = |from, to| cycle_of.get(from).is_some_and(|cycle| cycle_of.get(to) == Some(cycle));
            self.edges = self
                .edges
                .iter()
                .filter(|(from, to, strength)| *strength > dropped || !is_on_cycle(from, to))
                .copied()
                .collect();
        }
        let kept = self.edges.iter().filter(|(from, to, _)| *from.max(to) < self.first_static);
        Ok(OperationGraph { edges: kept.map(|(from, to, _)| (*from, *to)).collect(), nodes: self.nodes })
    }
}

fn describe_cycle(changes: &[Change], members: &[Operation]) -> Diagnostic {
    const MOST_SHOWN: usize = 30;
    let mut steps: Vec<String> = members
        .iter()
        .filter_map(|operation| match operation {
            Operation::Write(index) => Some(format!("\n  writing {}", changes[*index as usize].addr)),
            Operation::Destroy(index) => Some(format!("\n  destroying {}", changes[*index as usize].addr)),
            Operation::Barrier => None,
        })
        .collect();
    steps.sort();
    steps.truncate(MOST_SHOWN);
    Diagnostic::error("Cycle", format!("These operations each have to wait for another of them:{}", steps.concat()))
        .hint("make the change in two applies, or use -target to make part of it first")
}
