//! Carries out `moved` blocks, and the moves that adding or removing `count` implies, before anything is planned.

use std::collections::BTreeSet;

use hectare_config::{Config, Moved, Repetition};
use hectare_lang::Diagnostic;
use hectare_model::{
    Address, InstanceAddr, Key, ModuleInstance, ModulePath, ModuleStep, Provider, ResourceAddr, ResourceState, State,
};
use hectare_value::Str;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::failure::{Attempt, Reports};
use crate::graph::{Filter, Graph};

/// Where each moved instance came from, by its new address.
#[derive(Default)]
pub struct Moves(FxHashMap<InstanceAddr, (InstanceAddr, Provider)>);

/// Leaves out the moves that a branch's `base` would make too, since one of those could undo someone else's.
pub fn apply(graph: &Graph, base: Option<&Config>, mut state: State, reports: &Reports) -> (State, Moves) {
    let statements = Statements::of(&graph.config, &state);
    let at_base = base.map(|config| Statements::of(config, &state));
    let mut moves = Moves::default();
    let mut moved = Vec::new();
    let addresses = state
        .resources
        .iter()
        .flat_map(|(addr, resource)| statements.candidates(&state, addr, resource))
        .chain(state.doubts.keys().filter(|addr| state.instance(addr).is_none()).cloned());
    let mut taken = FxHashSet::default();
    for from in addresses {
        let to = statements.destination(&state, &from, reports);
        if at_base.as_ref().is_some_and(|base| to != from && base.destination(&state, &from, &Reports::default()) == to)
        {
            continue;
        }
        if state.doubts.contains_key(&from) && to.resource.type_name != from.resource.type_name {
            let detail = format!("{from} may or may not exist, so its provider cannot be asked to make it a {to}.");
            reports
                .add(Diagnostic::error("Cannot move an object in doubt", detail).hint("`hectare recover` settles it"));
        } else if to != from && taken.insert(to.clone()) {
            moved.push((from, to));
        }
    }
    state.note_moves_in_doubts(&moved);
    // All are lifted before any is put down, so that none lands on one that has yet to leave.
    let lifted: Vec<_> = moved
        .into_iter()
        .map(|(from, to)| {
            let provider = state.resources.get(&from.resource_addr()).map(|resource| resource.provider.clone());
            (provider.zip(state.remove(&from)), state.doubts.remove(&from), from, to)
        })
        .collect();
    for (objects, doubt, from, to) in lifted {
        if state.being_created.remove(&from) {
            state.being_created.insert(to.clone());
        }
        state.doubts.extend(doubt.map(|intent| (to.clone(), intent)));
        if let Some((provider, instance)) = objects {
            state.insert(&to, &provider, instance);
            moves.0.insert(to, (from, provider.provider));
        }
    }
    (state, moves)
}

/// Gives the address that a configuration moves an instance to, where nothing is in the way.
pub fn destinations(config: &Config) -> impl Fn(InstanceAddr) -> InstanceAddr {
    let empty = State::default();
    let statements = Statements::of(config, &empty);
    move |addr| statements.destination(&empty, &addr, &Reports::default())
}

impl Moves {
    pub fn previous(&self, addr: &InstanceAddr) -> Option<&InstanceAddr> {
        self.0.get(addr).map(|(from, _)| from)
    }

    /// The provider and the type that an instance had, if a move changed its type.
    pub fn former_type(&self, addr: &InstanceAddr) -> Option<(&Provider, &Str)> {
        let (from, provider) = self.0.get(addr)?;
        (from.resource.type_name != addr.resource.type_name).then_some((provider, &from.resource.type_name))
    }

    /// A move is carried out whole or not at all, so a targeted plan must cover both of its ends.
    pub fn check_are_selected(&self, filter: &Filter, reports: &Reports) -> Attempt<()> {
        let ends = self.0.iter().flat_map(|(to, (from, _))| [from, to]);
        let left_out: BTreeSet<_> = ends.filter(|addr| !filter.admits(addr)).map(InstanceAddr::resource_addr).collect();
        if left_out.is_empty() {
            return Ok(());
        }
        let list: String = left_out.iter().map(|addr| format!("\n  {addr}")).collect();
        let detail = format!("Objects have moved to new addresses, and this plan leaves out:{list}");
        let mistake = Diagnostic::error("Moved resource instances excluded by targeting", detail);
        Err(reports.fail(mistake.hint("include these too, or first apply without -target and -exclude")))
    }
}

struct Statements<'a> {
    config: &'a Config,
    /// By the module that holds the statement, and its `from`.
    by_source: FxHashMap<(ModulePath, Address), &'a Moved>,
    /// The resources and calls that a statement names. No move is implied for those.
    named: FxHashSet<Address>,
    /// Each module instance that the state has anything in.
    occupied: FxHashSet<ModuleInstance>,
    /// The keys of instances that may move while the rest of their resource stays.
    single_keys: BTreeSet<Key>,
    /// The resources with an object in doubt.
    in_doubt: FxHashSet<ResourceAddr>,
}

impl<'a> Statements<'a> {
    fn of(config: &'a Config, state: &State) -> Statements<'a> {
        let all =
            || config.modules.iter().flat_map(|node| node.module.moves.iter().map(move |moved| (&node.path, moved)));
        let prefixes = |module: &'_ ModuleInstance| {
            (1..=module.0.len()).map(|depth| ModuleInstance(module.0[..depth].into())).collect::<Vec<_>>()
        };
        let modules: FxHashSet<&ModuleInstance> = state
            .resources
            .keys()
            .map(|addr| &addr.module)
            .chain(state.doubts.keys().map(|addr| &addr.module))
            .collect();
        Statements {
            config,
            by_source: all().map(|(path, moved)| ((path.clone(), moved.from.clone()), moved)).collect(),
            named: all()
                .flat_map(|(path, moved)| [&moved.from, &moved.to].map(|end| without_keys(path, end)))
                .collect(),
            single_keys: all().map(|(_, moved)| moved.from.key.clone()).chain([Key::None, Key::Int(0)]).collect(),
            in_doubt: state.doubts.keys().map(InstanceAddr::resource_addr).collect(),
            occupied: modules.into_iter().flat_map(prefixes).collect(),
        }
    }

    /// The instances of a resource that may move. Nothing names an unknown key, so it shows whether they all do.
    fn candidates(&self, state: &State, addr: &ResourceAddr, resource: &ResourceState) -> Vec<InstanceAddr> {
        let any = addr.instance(Key::Unknown);
        let is_each_a_candidate = resource.instances.len() <= self.single_keys.len()
            || self.next_move(state, &any, &[]).is_some()
            || self.implied(state, any.clone()) != any;
        let instance = |key: &Key| addr.instance(key.clone());
        match is_each_a_candidate {
            true => resource.instances.keys().map(instance).collect(),
            false => self.single_keys.iter().filter(|key| resource.instances.contains_key(key)).map(instance).collect(),
        }
    }

    fn destination(&self, state: &State, from: &InstanceAddr, reports: &Reports) -> InstanceAddr {
        let mut addr = from.clone();
        let mut used: Vec<*const Moved> = Vec::new();
        while let Some((moved, next, is_occupied)) = self.next_move(state, &addr, &used) {
            if is_occupied {
                let detail = format!("{addr} cannot move to {next}, since the state already has something there.");
                reports.add(
                    Diagnostic::warning("Unresolved resource instance address changes", detail)
                        .at(moved.span)
                        .address(from),
                );
                break;
            }
            used.push(moved);
            addr = next;
        }
        if used.is_empty() { self.implied(state, addr) } else { addr }
    }

    /// The most specific statement that applies: one for the instance or its resource, then the innermost module's.
    fn next_move(
        &self,
        state: &State,
        addr: &InstanceAddr,
        used: &[*const Moved],
    ) -> Option<(&'a Moved, InstanceAddr, bool)> {
        if self.by_source.is_empty() {
            return None;
        }
        let steps = &addr.module.0[..];
        let path = addr.module.path();
        let find = |base: usize, inner: Vec<ModuleStep>, resource, key| {
            let from = Address { module: ModuleInstance(inner.into()), resource, key };
            let moved = self.by_source.get(&(ModulePath(path.0[..base].into()), from)).copied();
            moved.filter(|moved| !used.contains(&std::ptr::from_ref(*moved)))
        };
        for base in (0..=steps.len()).rev() {
            for key in [addr.key.clone(), Key::None] {
                let Some(moved) = find(base, steps[base..].to_vec(), Some(addr.resource.clone()), key.clone()) else {
                    continue;
                };
                let is_whole = moved.from.key == Key::None && moved.to.key == Key::None;
                if !is_whole && key != addr.key {
                    continue;
                }
                let mut to = moved.to.within(&ModuleInstance(steps[..base].into())).to_instance()?;
                let is_occupied = if is_whole {
                    state.resources.contains_key(&to.resource_addr()) || self.in_doubt.contains(&to.resource_addr())
                } else {
                    is_taken(state, &to)
                };
                if is_whole {
                    to.key = addr.key.clone();
                }
                return Some((moved, to, is_occupied));
            }
        }
        for (base, end) in (1..=steps.len()).rev().flat_map(|end| (0..end).rev().map(move |base| (base, end))) {
            let own_key = &steps[end - 1].key;
            for key in [own_key.clone(), Key::None] {
                let mut inner = steps[base..end].to_vec();
                inner.last_mut()?.key = key.clone();
                let Some(moved) = find(base, inner, None, Key::None) else { continue };
                let mut target = [&steps[..base], &moved.to.module.0[..]].concat();
                let last = target.last_mut()?;
                match key == Key::None && last.key == Key::None {
                    true => last.key = own_key.clone(),
                    false if key != *own_key => continue,
                    false => {}
                }
                let is_occupied = self.occupied.contains(&ModuleInstance(target[..].into()));
                let module = ModuleInstance([&target[..], &steps[end..]].concat().into());
                return Some((moved, InstanceAddr { module, ..addr.clone() }, is_occupied));
            }
        }
        None
    }

    /// A block that gains `count` takes its object along to index 0, and one that loses it takes it back.
    fn implied(&self, state: &State, from: InstanceAddr) -> InstanceAddr {
        let mut to = from.clone();
        let mut node = self.config.root();
        for (depth, step) in from.module.0.iter().enumerate() {
            let Some((call, child)) = node.module.calls.get(&step.name).zip(node.children.get(&step.name)) else {
                return to;
            };
            node = &self.config.modules[*child];
            let Some(key) = implied_key(&call.repetition, &step.key) else { continue };
            let mut steps = to.module.0.to_vec();
            steps[depth].key = key;
            if !self.is_named(&node.path, None) && !self.occupied.contains(&ModuleInstance(steps[..=depth].into())) {
                to.module = ModuleInstance(steps.into());
            }
        }
        let key = node.module.resources.get(&from.resource).and_then(|block| implied_key(&block.repetition, &from.key));
        let is_free = |key: &Key| !is_taken(state, &InstanceAddr { key: key.clone(), ..from.clone() });
        match key.filter(|key| !self.is_named(&node.path, Some(&from)) && is_free(key)) {
            Some(key) => InstanceAddr { key, ..to },
            None => to,
        }
    }

    fn is_named(&self, module: &ModulePath, instance: Option<&InstanceAddr>) -> bool {
        let relative = Address {
            module: ModuleInstance::default(),
            resource: instance.map(|it| it.resource.clone()),
            key: Key::None,
        };
        self.named.contains(&without_keys(module, &relative))
    }
}

fn is_taken(state: &State, addr: &InstanceAddr) -> bool {
    state.instance(addr).is_some() || state.doubts.contains_key(addr)
}

fn implied_key(repetition: &Repetition, key: &Key) -> Option<Key> {
    match (repetition, key) {
        (Repetition::Count(_), Key::None) => Some(Key::Int(0)),
        (Repetition::Single | Repetition::Enabled(_), Key::Int(0)) => Some(Key::None),
        _ => None,
    }
}

/// The block or call that an address written in `holder` is about.
pub fn without_keys(holder: &ModulePath, address: &Address) -> Address {
    let names = holder.0.iter().chain(address.module.0.iter().map(|step| &step.name));
    let module = ModuleInstance(names.map(|name| ModuleStep { name: name.clone(), key: Key::None }).collect());
    Address { module, resource: address.resource.clone(), key: Key::None }
}
