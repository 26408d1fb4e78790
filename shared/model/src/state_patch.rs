//! The difference between two states, for a process that has the first and needs the second.
//!
//! Making one costs a step for each resource, and one for each instance of the resources that the two do not share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hectare_value::Str;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{
    ApplyProgress, CheckResult, Dependencies, DeposedKey, InstanceAddr, InstanceState, Instances, Intent, Key, Object,
    ObjectData, OutputState, ProviderConfig, ResourceAddr, ResourceState, Revision, State, UnknownFields,
};

#[derive(Default, Serialize, Deserialize)]
pub struct StatePatch {
    removed: Vec<ResourceAddr>,
    changed: Vec<ResourcePatch>,
    /// Many objects share one set, which travels once.
    dependencies: Vec<Dependencies>,
    /// These two are left out if they are the same.
    outputs: Option<BTreeMap<Str, OutputState>>,
    checks: Option<Vec<CheckResult>>,
    revision: Revision,
    doubts: BTreeMap<InstanceAddr, Intent>,
    being_created: BTreeSet<InstanceAddr>,
    progress: ApplyProgress,
    unknown_fields: UnknownFields,
    unknown_nested_fields: BTreeMap<String, UnknownFields>,
}

#[derive(Serialize, Deserialize)]
struct ResourcePatch {
    addr: ResourceAddr,
    provider: ProviderConfig,
    unknown_fields: UnknownFields,
    removed: Vec<Key>,
    changed: Vec<InstancePatch>,
}

#[derive(Serialize, Deserialize)]
struct InstancePatch {
    key: Key,
    provider_key: Key,
    current: Option<PackedObject>,
    deposed: Vec<(DeposedKey, PackedObject)>,
}

#[derive(Serialize, Deserialize)]
struct PackedObject {
    data: ObjectData,
    tainted: bool,
    create_before_destroy: bool,
    /// A position in [`StatePatch::dependencies`].
    dependencies: usize,
    unknown_fields: UnknownFields,
}

#[derive(Default)]
struct Packer {
    dependencies: Vec<Dependencies>,
    /// By the address of a set in memory.
    positions: FxHashMap<usize, usize>,
}

impl StatePatch {
    pub fn between(old: &State, new: &State) -> StatePatch {
        let State {
            revision,
            resources,
            outputs,
            checks,
            doubts,
            being_created,
            progress,
            unknown_fields,
            unknown_nested_fields,
        } = new;
        let mut packer = Packer::default();
        let changed = resources.iter().filter_map(|(addr, new)| packer.resource(addr, old.resources.get(addr), new));
        StatePatch {
            changed: changed.collect(),
            removed: old.resources.keys().filter(|addr| !resources.contains_key(addr)).cloned().collect(),
            dependencies: packer.dependencies,
            outputs: (old.outputs != *outputs).then(|| outputs.clone()),
            checks: (old.checks != *checks).then(|| checks.clone()),
            revision: revision.clone(),
            doubts: doubts.clone(),
            being_created: being_created.clone(),
            progress: progress.clone(),
            unknown_fields: unknown_fields.clone(),
            unknown_nested_fields: unknown_nested_fields.clone(),
        }
    }

    /// What the patch leaves alone stays shared with the copies of `old`.
    pub fn apply_to(self, old: State) -> State {
        let mut resources = old.resources;
        self.removed.iter().for_each(|addr| drop(resources.remove(addr)));
        for ResourcePatch { addr, provider, unknown_fields, removed, changed } in self.changed {
            let mut instances = resources.remove(&addr).map(|resource| resource.instances).unwrap_or_default();
            removed.iter().for_each(|key| drop(instances.remove(key)));
            let changed = changed.into_iter().map(|instance| instance.unpack(&self.dependencies));
            if instances.is_empty() {
                instances = Instances::from(BTreeMap::from_iter(changed));
            } else {
                changed.for_each(|(key, instance)| drop(instances.insert(key, instance)));
            }
            resources.insert(addr, ResourceState { provider, instances, unknown_fields });
        }
        State {
            revision: self.revision,
            resources,
            outputs: self.outputs.unwrap_or(old.outputs),
            checks: self.checks.unwrap_or(old.checks),
            doubts: self.doubts,
            being_created: self.being_created,
            progress: self.progress,
            unknown_fields: self.unknown_fields,
            unknown_nested_fields: self.unknown_nested_fields,
        }
    }
}

impl Packer {
    /// A resource that is only equal is listed too, since equal providers may name different registries.
    fn resource(
        &mut self,
        addr: &ResourceAddr,
        old: Option<&ResourceState>,
        new: &ResourceState,
    ) -> Option<ResourcePatch> {
        if old.is_some_and(|old| old.instances.is_shared_with(&new.instances) && old == new) {
            return None;
        }
        let old_keys = old.iter().flat_map(|old| old.instances.keys());
        let differs =
            |(key, instance): &(&Key, &InstanceState)| old.and_then(|old| old.instances.get(key)) != Some(instance);
        Some(ResourcePatch {
            addr: addr.clone(),
            provider: new.provider.clone(),
            unknown_fields: new.unknown_fields.clone(),
            removed: old_keys.filter(|key| !new.instances.contains_key(key)).cloned().collect(),
            changed: new.instances.iter().filter(differs).map(|(key, instance)| self.instance(key, instance)).collect(),
        })
    }

    fn instance(&mut self, key: &Key, instance: &InstanceState) -> InstancePatch {
        InstancePatch {
            key: key.clone(),
            provider_key: instance.provider_key.clone(),
            current: instance.current.as_deref().map(|object| self.object(object)),
            deposed: instance.deposed.iter().map(|(key, object)| (key.clone(), self.object(object))).collect(),
        }
    }

    fn object(&mut self, object: &Object) -> PackedObject {
        let Object { data, tainted, create_before_destroy, dependencies, unknown_fields } = object.clone();
        let position = self.positions.entry(dependencies.as_ptr().addr()).or_insert_with(|| {
            // A journal gives each object a set of its own, which is mostly that of its neighbour.
            if self.dependencies.last() != Some(&dependencies) {
                self.dependencies.push(dependencies);
            }
            self.dependencies.len() - 1
        });
        PackedObject { data, tainted, create_before_destroy, dependencies: *position, unknown_fields }
    }
}

impl InstancePatch {
    fn unpack(self, sets: &[Dependencies]) -> (Key, InstanceState) {
        let unpack = |PackedObject { data, tainted, create_before_destroy, dependencies, unknown_fields }| {
            let dependencies = sets.get(dependencies).cloned().unwrap_or_default();
            Arc::new(Object { data, tainted, create_before_destroy, dependencies, unknown_fields })
        };
        let instance = InstanceState {
            current: self.current.map(unpack),
            deposed: self.deposed.into_iter().map(|(key, object)| (key, unpack(object))).collect(),
            provider_key: self.provider_key,
        };
        (self.key, instance)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{codec, statefile};

    /// Each resource has a name, a registry, and one letter for each instance's id.
    fn state_of(resources: &[(&str, &str, &str)], output: u32) -> State {
        let resource = |(name, registry, ids): &(&str, &str, &str)| {
            let instance = |(index, id)| {
                format!(r#"{{"index_key": {index}, "attributes": {{"id": "{id}"}}, "dependencies": ["a_b.{id}"]}}"#)
            };
            format!(
                r#"{{"mode": "managed", "type": "a_b", "name": "{name}", "provider": "provider[\"registry.{registry}/x/a\"]",
                    "instances": [{}]}}"#,
                Vec::from_iter(ids.chars().enumerate().map(instance)).join(",")
            )
        };
        let resources = Vec::from_iter(resources.iter().map(resource)).join(",");
        let outputs = format!(r#"{{"o": {{"value": {output}, "type": "number"}}}}"#);
        let file = format!(
            r#"{{"version": 4, "serial": {output}, "lineage": "l", "outputs": {outputs}, "resources": [{resources}]}}"#
        );
        statefile::read(file.as_bytes()).unwrap()
    }

    fn file_of(state: &State) -> String {
        let mut file = Vec::new();
        statefile::write(state, &mut file).unwrap();
        String::from_utf8(file).unwrap()
    }

    #[test]
    fn a_patch_turns_any_state_into_any_other() {
        let states = [
            State::default(),
            state_of(&[("one", "terraform.io", "abc"), ("two", "terraform.io", "d")], 1),
            state_of(&[("one", "opentofu.org", "abc"), ("two", "terraform.io", "d")], 1),
            state_of(&[("one", "terraform.io", "ax"), ("three", "terraform.io", "aaefg")], 2),
        ];
        for (old, new) in states.iter().flat_map(|old| states.iter().map(move |new| (old, new))) {
            let patch: StatePatch = codec::decode(&codec::encode(&StatePatch::between(old, new)).unwrap()).unwrap();
            let patched = patch.apply_to(old.clone());
            assert_eq!((&patched, file_of(&patched)), (new, file_of(new)));
        }
    }

    #[test]
    fn only_what_differs_travels_and_the_rest_stays_shared() {
        let old =
            state_of(&[("large", "terraform.io", &"a".repeat(500)), ("edited", "terraform.io", &"b".repeat(500))], 1);
        let mut new = old.clone();
        new.remove(&"a_b.edited[7]".parse().unwrap());
        let patch = StatePatch::between(&old, &new);
        assert!(codec::encode(&patch).unwrap().len() < 200);
        let patched = patch.apply_to(old.clone());
        let shares = |(one, other): (&ResourceState, &ResourceState)| one.instances.is_shared_with(&other.instances);
        assert_eq!(Vec::from_iter(patched.resources.values().zip(old.resources.values()).map(shares)), [false, true]);
    }
}
