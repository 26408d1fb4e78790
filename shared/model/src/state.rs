//! The state in memory: every object that hectare knows of. Objects are shared, so a copy of a state is cheap.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use hectare_value::json::{self};
use hectare_value::{Marks, Path, Str, Value};
use serde::{Deserialize, Serialize};

use crate::{
    ApplyProgress, CheckResult, ConfigResource, DeposedKey, InstanceAddr, Instances, Intent, Key, ProviderConfig,
    ResourceAddr, ResourceSchema,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub revision: Revision,
    pub resources: BTreeMap<ResourceAddr, ResourceState>,
    pub outputs: BTreeMap<Str, OutputState>,
    pub checks: Vec<CheckResult>,
    /// Creates that were sent and never answered.
    pub doubts: BTreeMap<InstanceAddr, Intent>,
    /// Those of `doubts` that the run which holds the lock is still waiting for. This is never stored.
    pub being_created: BTreeSet<InstanceAddr>,
    pub progress: ApplyProgress,
    pub unknown_fields: UnknownFields,
    /// Those of outputs and check results, by their place in the file. They are kept apart because an apply makes
    /// both anew, and are written back wherever the place still exists.
    pub unknown_nested_fields: BTreeMap<String, UnknownFields>,
}

/// Which version of which state this is. A plan made from another revision is stale.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// Empty until the state is first stored.
    pub lineage: String,
    pub serial: u64,
    /// How many journal records were replayed over the snapshot.
    pub journal_position: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResourceState {
    pub provider: ProviderConfig,
    /// Empty only after an apply that failed before it came to ask for the first object, as in the peers' states.
    pub instances: Instances,
    pub unknown_fields: UnknownFields,
}

/// Holds at least one object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InstanceState {
    pub current: Option<Arc<Object>>,
    pub deposed: BTreeMap<DeposedKey, Arc<Object>>,
    /// Which instance of a provider configuration with `for_each` manages these objects.
    pub provider_key: Key,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub data: ObjectData,
    pub tainted: bool,
    pub create_before_destroy: bool,
    pub dependencies: Dependencies,
    pub unknown_fields: UnknownFields,
}

/// All blocks that an object depends on, however indirectly, sorted. Objects with the same set share it.
pub type Dependencies = Arc<[ConfigResource]>;

/// Fields of a state file that have no member here, each with its JSON text. They are written back.
pub type UnknownFields = Vec<(String, String)>;

/// It stays among an object's unknown fields, which is where the journals and plans of every release have it.
const SKIP_DESTROY: &str = "skip_destroy";
/// OpenTofu's list of an object's exact dependencies, which hectare cannot bring up to date.
const EXACT_DEPENDENCIES: &str = "depends_on";

/// The part of an object that comes from its provider. It can be stored and moved without a schema.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ObjectData {
    pub schema_version: u64,
    pub attributes: Attributes,
    pub sensitive_paths: Vec<Path>,
    pub private: Bytes,
    pub identity: Option<Identity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Attributes {
    /// Compact JSON, so that equal attributes are equal text.
    Json(Arc<str>),
    /// The form of Terraform 0.11, kept until the provider upgrades it.
    Flat(Arc<BTreeMap<String, String>>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub schema_version: u64,
    pub json: Arc<str>,
}

/// An object both as a value, with its sensitive parts marked, and as it is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decoded {
    pub value: Value,
    pub data: ObjectData,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputState {
    /// Without marks.
    pub value: Value,
    pub sensitive: bool,
}

impl State {
    /// What `terraform_remote_state` reads of it. The sensitive outputs are marked.
    pub fn into_outputs(self) -> Value {
        Value::object(self.outputs.into_iter().map(|(name, output)| (name, output.marked())))
    }

    pub fn instance(&self, addr: &InstanceAddr) -> Option<&InstanceState> {
        self.resources.get(&addr.resource_addr())?.instances.get(&addr.key)
    }

    pub fn instances(&self) -> impl Iterator<Item = (InstanceAddr, &ResourceState, &InstanceState)> {
        self.resources.iter().flat_map(|(addr, resource)| {
            resource.instances.iter().map(move |(key, instance)| (addr.instance(key.clone()), resource, instance))
        })
    }

    /// How many instances it has.
    pub fn size(&self) -> usize {
        self.resources.values().map(|resource| resource.instances.len()).sum()
    }

    /// Stores the objects of an instance, in place of any that it had.
    pub fn insert(&mut self, addr: &InstanceAddr, provider: &ProviderConfig, instance: InstanceState) {
        if instance.is_empty() {
            self.remove(addr);
            return;
        }
        let resource = self.declare(addr.resource_addr(), provider);
        // An equal address may name the other public registry, and a state keeps the host that it came with.
        if resource.provider != *provider {
            resource.provider = provider.clone();
        }
        if resource.instances.get(&addr.key) != Some(&instance) {
            resource.instances.insert(addr.key.clone(), instance);
        }
    }

    /// The entry of a resource, made if there is none.
    pub fn declare(&mut self, addr: ResourceAddr, provider: &ProviderConfig) -> &mut ResourceState {
        let empty = || ResourceState {
            provider: provider.clone(),
            instances: Instances::default(),
            unknown_fields: Vec::new(),
        };
        self.resources.entry(addr).or_insert_with(empty)
    }

    pub fn remove(&mut self, addr: &InstanceAddr) -> Option<InstanceState> {
        let resource_addr = addr.resource_addr();
        let resource = self.resources.get_mut(&resource_addr)?;
        let instance = resource.instances.remove(&addr.key);
        if resource.instances.is_empty() {
            self.resources.remove(&resource_addr);
        }
        instance
    }

    /// Whether the two would be the same state file, but for lineage and serial.
    pub fn has_same_snapshot(&self, other: &State) -> bool {
        self.resources == other.resources && self.outputs == other.outputs && self.checks == other.checks
    }
}

impl OutputState {
    pub fn marked(&self) -> Value {
        self.value.with_marks(if self.sensitive { Marks::SENSITIVE } else { Marks::NONE })
    }
}

impl InstanceState {
    pub fn is_empty(&self) -> bool {
        self.current.is_none() && self.deposed.is_empty()
    }

    pub fn object(&self, deposed: Option<&DeposedKey>) -> Option<&Arc<Object>> {
        deposed.map_or(self.current.as_ref(), |key| self.deposed.get(key))
    }

    pub fn set_object(&mut self, deposed: Option<&DeposedKey>, object: Option<Arc<Object>>) {
        match (deposed, object) {
            (None, object) => self.current = object,
            (Some(key), Some(object)) => drop(self.deposed.insert(key.clone(), object)),
            (Some(key), None) => drop(self.deposed.remove(key)),
        }
    }

    /// Makes `object` current. The one that was is deposed, under a key made from `seed`, which is returned.
    pub fn supersede(&mut self, object: Object, seed: u32) -> Option<DeposedKey> {
        let old = self.current.replace(Arc::new(object))?;
        let mut keys = (0..).map(|step| DeposedKey::from(format!("{:08x}", seed.wrapping_add(step))));
        let key = keys.find(|key| !self.deposed.contains_key(key)).unwrap_or_default();
        self.deposed.insert(key.clone(), old);
        Some(key)
    }

    /// The current object first, then the deposed ones.
    pub fn objects(&self) -> impl Iterator<Item = (Option<&DeposedKey>, &Arc<Object>)> {
        let deposed = self.deposed.iter().map(|(key, object)| (Some(key), object));
        self.current.iter().map(|object| (None, object)).chain(deposed)
    }
}

impl Object {
    pub fn new(data: ObjectData) -> Object {
        Object {
            data,
            tainted: false,
            create_before_destroy: false,
            dependencies: Dependencies::default(),
            unknown_fields: Vec::new(),
        }
    }

    /// Whether its block had `lifecycle { destroy = false }` when it was last planned.
    pub fn skips_destroy(&self) -> bool {
        self.unknown_fields.iter().any(|(name, json)| name == SKIP_DESTROY && json == "true")
    }

    pub fn set_skip_destroy(&mut self, skip_destroy: bool) {
        if self.skips_destroy() != skip_destroy {
            self.unknown_fields.retain(|(name, _)| name != SKIP_DESTROY);
            self.unknown_fields.extend(skip_destroy.then(|| (SKIP_DESTROY.into(), "true".into())));
        }
    }

    pub fn set_dependencies(&mut self, dependencies: Dependencies) {
        if !self.unknown_fields.is_empty() && self.dependencies != dependencies {
            self.unknown_fields.retain(|(name, _)| name != EXACT_DEPENDENCIES);
        }
        self.dependencies = dependencies;
    }
}

impl Decoded {
    /// Of a value that no provider gave. What is unknown in it is stored as null.
    pub fn from_value(value: Value, schema: &ResourceSchema) -> Result<Decoded, String> {
        let text = json::encode(&value.unmark_deep().unknown_as_null(), &schema.block.implied_type());
        let data = ObjectData {
            schema_version: schema.version,
            attributes: Attributes::Json(text.map_err(|error| error.to_string())?.into()),
            sensitive_paths: value.marked_paths(Marks::SENSITIVE),
            private: Bytes::new(),
            identity: None,
        };
        Ok(Decoded { value, data })
    }
}

impl ObjectData {
    /// Whether both stand for one remote object: by their ids, or if they have none, by all their attributes.
    pub fn is_same_object(&self, other: &ObjectData) -> bool {
        let id = |data: &ObjectData| data.untyped()?.get("id").filter(|id| !id.is_null()).cloned();
        id(self).zip(id(other)).map_or_else(|| self.attributes == other.attributes, |(one, other)| one == other)
    }

    /// The attributes with the types that their JSON implies, and without marks.
    pub fn untyped(&self) -> Option<Value> {
        match &self.attributes {
            Attributes::Json(text) => json::decode_implied(text.as_bytes()).ok(),
            Attributes::Flat(flat) => {
                Some(Value::object(flat.iter().map(|(name, text)| (name.into(), Value::string(text)))))
            }
        }
    }

    /// The attributes as a value, marked as the state and the schema say. No provider is asked to upgrade them.
    pub fn decode(&self, schema: &ResourceSchema) -> Result<Value, String> {
        let Attributes::Json(text) = &self.attributes else {
            return Err("its attributes are in the flat form that only the provider can read".into());
        };
        let value = json::decode(text.as_bytes(), &schema.block.implied_type()).map_err(|error| error.to_string())?;
        let by_schema = schema.block.sensitive_paths(&value);
        Ok(value.mark_paths(&by_schema, Marks::SENSITIVE).mark_paths(&self.sensitive_paths, Marks::SENSITIVE))
    }

    pub fn decode_identity(&self, schema: &ResourceSchema) -> Result<Option<Value>, String> {
        let Some((stored, schema)) = self.identity.as_ref().zip(schema.identity.as_ref()) else { return Ok(None) };
        json::decode(stored.json.as_bytes(), &schema.block.implied_type()).map(Some).map_err(|error| error.to_string())
    }
}
