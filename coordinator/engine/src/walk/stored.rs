//! The values of resources as a state has them, for the passes and the instances that ask no provider.

use hectare_model::{InstanceAddr, Key, ResourceAddr, State};
use hectare_value::Value;

use super::expansion::MOST_IN_A_BLOCK;
use super::{Expansion, Repeat, Shape, Site};
use crate::graph::ResourceNode;

/// Unknown if there is no such object, or if only its provider could read it.
pub fn stored_value(state: &State, resource: &ResourceNode, addr: &InstanceAddr) -> Value {
    let object = state.instance(addr).and_then(|instance| instance.current.as_ref());
    object.and_then(|object| object.data.decode(&resource.schema).ok()).unwrap_or_else(Value::dynamic)
}

/// The whole resource, with the instances that the state has, whatever `count` or `for_each` now say.
pub fn stored_resource(site: &Site, state: &State, resource: &ResourceNode) -> Value {
    let addr = ResourceAddr { module: site.frame.addr.clone(), resource: resource.block.name.clone() };
    let shape = Shape::of(&resource.block.repetition);
    let stored = state.resources.get(&addr).into_iter().flat_map(|resource| &resource.instances);
    let mut keys: Vec<Key> = stored
        .filter(|(key, instance)| shape.fits(key) && instance.current.is_some())
        .map(|(key, _)| key.clone())
        .collect();
    match keys.last() {
        None if shape == Shape::Single => return Value::dynamic(),
        // Gaps are filled, so that each instance keeps its index.
        Some(&Key::Int(last)) => keys = (0..=last.min(MOST_IN_A_BLOCK as i64)).map(Key::Int).collect(),
        _ => {}
    }
    let values = keys.iter().map(|key| stored_value(state, resource, &addr.instance(key.clone()))).collect();
    Expansion { shape, instances: keys.into_iter().map(|key| Repeat { key, value: None }).collect() }.assemble(values)
}
