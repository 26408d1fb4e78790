//! Edits of a state that need neither a provider nor a terminal.

mod doubts;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use hectare_model::*;

pub use crate::doubts::{DoubtClash, carry_doubts, doubts_matching};

/// Each instance's address before and after.
pub type Moves = Vec<(InstanceAddr, InstanceAddr)>;

/// Why instances cannot move. The text completes "Cannot move A to B: ".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MoveError {
    #[error("nothing in the state has that address")]
    NoSuchSource,
    #[error("a module can only move to a module")]
    ModuleToResource,
    #[error("that module is not empty")]
    ModuleNotEmpty,
    #[error("a module with count or for_each moves as a whole; name one instance of it")]
    ModuleToInstance,
    #[error("the resource types differ")]
    TypesDiffer,
    #[error("there is already an instance at that address")]
    InstanceExists,
    #[error("a resource with count or for_each moves as a whole; name one instance of it")]
    ResourceToInstance,
    #[error("there is already a resource at that address")]
    ResourceExists,
}

/// How a pushed state fails to descend from the present one.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PushError {
    #[error("It has the lineage {pushed:?}, and the present state has {present:?}.")]
    OtherLineage { pushed: String, present: String },
    #[error("It has the serial {pushed}, and the present state is newer, with {present}.")]
    Older { pushed: u64, present: u64 },
    #[error("It differs from the present state, yet has the same serial, {serial}.")]
    SameSerial { serial: u64 },
}

/// The instances that an address names, in order.
pub fn matching(state: &State, address: &Address) -> Vec<InstanceAddr> {
    let Some(resource) = address.to_instance().map(|instance| instance.resource_addr()) else {
        return state.instances().map(|(addr, ..)| addr).filter(|addr| address.contains(addr)).collect();
    };
    let Some(found) = state.resources.get(&resource) else { return Vec::new() };
    match &address.key {
        Key::None => found.instances.keys().map(|key| resource.instance(key.clone())).collect(),
        key => Vec::from_iter(found.instances.contains_key(key).then(|| resource.instance(key.clone()))),
    }
}

/// What `state mv` would do. `destination` may be `source` itself.
pub fn plan_moves(source: &State, from: &Address, destination: &State, to: &Address) -> Result<Moves, MoveError> {
    let sources = Vec::from_iter(occupied(source, from));
    if sources.is_empty() {
        return Err(MoveError::NoSuchSource);
    }
    let Some(resource) = &from.resource else {
        return match to.resource {
            Some(_) => Err(MoveError::ModuleToResource),
            None if !occupied(destination, to).is_empty() => Err(MoveError::ModuleNotEmpty),
            None => sources.into_iter().map(|addr| within_module(addr, from, to)).collect(),
        };
    };
    let target = to.resource.as_ref().unwrap_or(resource);
    if (target.mode, &target.type_name) != (resource.mode, &resource.type_name) {
        return Err(MoveError::TypesDiffer);
    }
    let target = ResourceAddr { module: to.module.clone(), resource: target.clone() };
    if let [only] = &sources[..]
        && only.key == from.key
    {
        let to = target.instance(if to.resource.is_some() { to.key.clone() } else { only.key.clone() });
        let is_taken = destination.instance(&to).is_some() || destination.doubts.contains_key(&to);
        return if is_taken { Err(MoveError::InstanceExists) } else { Ok(vec![(only.clone(), to)]) };
    }
    if to.key != Key::None {
        return Err(MoveError::ResourceToInstance);
    }
    if destination.resources.contains_key(&target)
        || destination.doubts.keys().any(|addr| addr.resource_addr() == target)
    {
        return Err(MoveError::ResourceExists);
    }
    Ok(sources.into_iter().map(|addr| (addr.clone(), target.instance(addr.key))).collect())
}

/// The instances at an address that have an object, or may have one.
fn occupied(state: &State, address: &Address) -> BTreeSet<InstanceAddr> {
    matching(state, address).into_iter().chain(doubts_matching(state, address)).collect()
}

fn within_module(addr: InstanceAddr, from: &Address, to: &Address) -> Result<(InstanceAddr, InstanceAddr), MoveError> {
    let (outer, inner) = addr.module.0.split_at(from.module.0.len());
    let mut steps = to.module.0.to_vec();
    if let (Some(named), Some(actual), Some(new)) = (from.module.0.last(), outer.last(), steps.last_mut())
        && named.key != actual.key
    {
        if new.key != Key::None {
            return Err(MoveError::ModuleToInstance);
        }
        new.key = actual.key.clone();
    }
    let module = ModuleInstance(steps.into_iter().chain(inner.iter().cloned()).collect());
    Ok((addr.clone(), InstanceAddr { module, ..addr }))
}

/// What is on its way, by its new address.
pub struct Taken {
    objects: Vec<(InstanceAddr, ResourceState)>,
    doubts: Vec<(InstanceAddr, Intent)>,
}

/// Takes out what moves, for [`put`] to store in this state or another.
pub fn take(state: &mut State, moves: &Moves) -> Taken {
    state.note_moves_in_doubts(moves);
    let doubts = moves.iter().filter_map(|(from, to)| Some((to.clone(), state.doubts.remove(from)?))).collect();
    let taken = moves.iter().filter_map(|(from, to)| {
        let resource = state.resources.get(&from.resource_addr())?;
        let provider = resource.provider.clone();
        let unknown_fields = resource.unknown_fields.clone();
        let instances = std::collections::BTreeMap::from([(to.key.clone(), state.remove(from)?)]).into();
        Some((to.clone(), ResourceState { provider, instances, unknown_fields }))
    });
    Taken { objects: taken.collect(), doubts }
}

pub fn put(state: &mut State, taken: Taken) {
    state.doubts.extend(taken.doubts);
    for (addr, mut resource) in taken.objects {
        let instances = std::mem::take(&mut *resource.instances);
        state.resources.entry(addr.resource_addr()).or_insert(resource).instances.extend(instances);
    }
}

/// As in the peers, an object that depended on a moved resource loses its dependencies until the next apply.
pub fn forget_dependencies_on(state: &mut State, moves: &Moves) {
    let moved: HashSet<_> = moves.iter().map(|(from, _)| from.config()).collect();
    let instances = state.resources.values_mut().flat_map(|resource| resource.instances.values_mut());
    for object in instances.filter_map(|instance| instance.current.as_mut()) {
        if object.dependencies.iter().any(|block| moved.contains(block)) {
            Arc::make_mut(object).dependencies = Dependencies::default();
        }
    }
}

pub fn current_object<'a>(state: &'a mut State, addr: &InstanceAddr) -> Option<&'a mut Object> {
    let instance = state.resources.get_mut(&addr.resource_addr())?.instances.get_mut(&addr.key)?;
    instance.current.as_mut().map(Arc::make_mut)
}

/// Returns the resources that changed. The two public registries are one here, so the host can be swapped.
pub fn replace_provider(state: &mut State, from: &Provider, to: &Provider) -> Vec<ResourceAddr> {
    let matching = state.resources.iter_mut().filter(|(_, resource)| resource.provider.provider == *from);
    let replace = |(addr, resource): (&ResourceAddr, &mut ResourceState)| {
        resource.provider.provider = to.clone();
        addr.clone()
    };
    let mut changed: BTreeSet<_> = matching.map(replace).collect();
    for (addr, intent) in state.doubts.iter_mut().filter(|(_, intent)| intent.provider.provider == *from) {
        intent.provider.provider = to.clone();
        changed.insert(addr.resource_addr());
    }
    changed.into_iter().collect()
}

/// Refuses to let `pushed` overwrite a state that it does not descend from.
pub fn check_push(present: &State, pushed: &State) -> Result<(), PushError> {
    let old = &present.revision;
    let new = &pushed.revision;
    if present.resources.is_empty() && present.outputs.is_empty() {
        Ok(())
    } else if old.lineage != new.lineage {
        Err(PushError::OtherLineage { pushed: new.lineage.clone(), present: old.lineage.clone() })
    } else if new.serial < old.serial {
        Err(PushError::Older { pushed: new.serial, present: old.serial })
    } else if new.serial == old.serial && !present.has_same_snapshot(pushed) {
        Err(PushError::SameSerial { serial: new.serial })
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state_of(addresses: &[&str]) -> State {
        let attributes = Attributes::Json("{}".into());
        let data = ObjectData {
            schema_version: 0,
            attributes,
            sensitive_paths: Default::default(),
            private: Default::default(),
            identity: None,
        };
        let instance = InstanceState { current: Some(Arc::new(Object::new(data))), ..InstanceState::default() };
        let mut state = State::default();
        for addr in addresses {
            state.insert(&addr.parse().unwrap(), &"provider[\"x/a\"]".parse().unwrap(), instance.clone());
        }
        state
    }

    fn moved(from: &str, to: &str) -> Result<Vec<String>, MoveError> {
        let state = state_of(&["a.one", "a.many[0]", "a.many[1]", "module.m[0].a.b", "module.m[1].module.n.a.b"]);
        let moves = plan_moves(&state, &from.parse().unwrap(), &state, &to.parse().unwrap());
        Ok(moves?.iter().map(|(_, to)| to.to_string()).collect())
    }

    #[test]
    fn keys_are_kept_unless_the_address_names_one() {
        assert_eq!(moved("a.one", "a.many[2]").unwrap(), ["a.many[2]"]);
        assert_eq!(moved("a.many[1]", "module.k").unwrap(), ["module.k.a.many[1]"]);
        assert_eq!(moved("a.many", "a.more").unwrap(), ["a.more[0]", "a.more[1]"]);
        assert_eq!(moved("module.m", "module.k").unwrap(), ["module.k[0].a.b", "module.k[1].module.n.a.b"]);
        assert_eq!(moved("module.m[1]", "module.k").unwrap(), ["module.k.module.n.a.b"]);
    }

    #[test]
    fn a_move_never_overwrites_or_merges() {
        for (from, to, cause) in [
            ("a.one", "a.many[1]", MoveError::InstanceExists),
            ("a.many", "a.one", MoveError::ResourceExists),
            ("a.many", "a.k[0]", MoveError::ResourceToInstance),
            ("module.m", "module.k[0]", MoveError::ModuleToInstance),
            ("module.m[0]", "module.m[1]", MoveError::ModuleNotEmpty),
            ("a.one", "data.a.one", MoveError::TypesDiffer),
        ] {
            assert_eq!(moved(from, to), Err(cause), "{from} to {to}");
        }
    }

    #[test]
    fn a_push_must_descend_from_the_present_state() {
        let revised = |addr, lineage: &str, serial| State {
            revision: Revision { lineage: lineage.into(), serial, journal_position: 0 },
            ..state_of(&[addr])
        };
        let accepts = |pushed| check_push(&revised("a.b", "l", 5), &pushed).is_ok();
        assert!(accepts(revised("a.c", "l", 6)) && accepts(revised("a.b", "l", 5)));
        assert!(
            !accepts(revised("a.c", "l", 5)) && !accepts(revised("a.b", "l", 4)) && !accepts(revised("a.b", "m", 6))
        );
    }
}
