//! `show -json` of a state, and the tree of values and the check results that a plan's JSON shares with it.

use std::collections::BTreeMap;

use hectare_model::statefile::TERRAFORM_VERSION;
use hectare_model::*;
use hectare_render as render;
use hectare_value::{Str, Value, json};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::value::{self, Plain, Secrets, Typed};
use crate::{Shown, Streamed, is_false};

pub fn document<'a>(state: &'a State, schemas: &'a Schemas) -> impl Serialize + 'a {
    #[derive(Serialize)]
    struct Document<V, C> {
        format_version: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        terraform_version: Option<&'static str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        values: Option<V>,
        #[serde(skip_serializing_if = "Option::is_none")]
        checks: Option<C>,
    }
    let values = (!is_empty(state)).then(|| Values { outputs: outputs(state), root_module: modules(state, schemas) });
    let checks = checks(&state.checks).filter(|_| values.is_some());
    Document { format_version: "1.0", terraform_version: values.as_ref().map(|_| TERRAFORM_VERSION), values, checks }
}

pub fn is_empty(state: &State) -> bool {
    state.resources.is_empty() && state.outputs.is_empty()
}

pub fn outputs(state: &State) -> BTreeMap<&Str, Output> {
    let output = |output: &OutputState| Output::new(&output.value, output.sensitive);
    state.outputs.iter().map(|(name, state)| (name, output(state))).collect()
}

#[derive(Serialize)]
pub struct Values<'a, T> {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub outputs: BTreeMap<&'a Str, Output>,
    pub root_module: Module<T>,
}

#[derive(Serialize)]
pub struct Output {
    pub sensitive: bool,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    ty: Option<Typed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Plain>,
}

impl Output {
    pub fn new(value: &Value, sensitive: bool) -> Output {
        let known = value.is_wholly_known().then_some(value);
        Output { sensitive, ty: known.map(|value| Typed(value.ty())), value: known.cloned().map(Plain) }
    }
}

/// A module instance with its resources, and those below it.
pub struct Module<T> {
    address: ModuleInstance,
    resources: Vec<T>,
    children: BTreeMap<ModuleStep, Module<T>>,
}

impl<T> Module<T> {
    pub fn root() -> Module<T> {
        Module { address: ModuleInstance::default(), resources: Vec::new(), children: BTreeMap::new() }
    }

    pub fn add(&mut self, address: &ModuleInstance, resource: T) {
        let module = address.0.iter().fold(self, |module, step| {
            let address = &module.address;
            let child = || Module { address: address.child(step.name.clone(), step.key.clone()), ..Module::root() };
            module.children.entry(step.clone()).or_insert_with(child)
        });
        module.resources.push(resource);
    }
}

impl<T: Serialize> Serialize for Module<T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(None)?;
        if !self.resources.is_empty() {
            map.serialize_entry("resources", &self.resources)?;
        }
        if !self.address.is_root() {
            map.serialize_entry("address", &Shown(&self.address))?;
        }
        if !self.children.is_empty() {
            map.serialize_entry("child_modules", &Streamed(|| self.children.values()))?;
        }
        map.end()
    }
}

/// The fields that name an instance.
#[derive(Serialize)]
pub struct Naming<'a> {
    address: Shown<&'a InstanceAddr>,
    mode: &'static str,
    #[serde(rename = "type")]
    type_name: &'a Str,
    name: &'a Str,
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<Plain>,
    #[serde(skip_serializing_if = "is_false")]
    index_unknown: bool,
    provider_name: Shown<&'a Provider>,
}

impl<'a> Naming<'a> {
    pub fn new(addr: &'a InstanceAddr, provider: &'a Provider) -> Naming<'a> {
        Naming {
            address: Shown(addr),
            mode: addr.resource.mode.as_str(),
            type_name: &addr.resource.type_name,
            name: &addr.resource.name,
            index: value::key(&addr.key),
            index_unknown: addr.key == Key::Unknown,
            provider_name: Shown(provider),
        }
    }
}

/// An object, as it is stored or as it is planned.
#[derive(Serialize)]
pub struct Resource<'a> {
    #[serde(flatten)]
    naming: Naming<'a>,
    schema_version: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    values: Option<Plain>,
    sensitive_values: Secrets,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    depends_on: Vec<Shown<&'a ConfigResource>>,
    #[serde(skip_serializing_if = "is_false")]
    tainted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    deposed_key: Option<&'a DeposedKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity_schema_version: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<Plain>,
}

impl<'a> Resource<'a> {
    pub fn new(naming: Naming<'a>, schema_version: u64, value: Value) -> Resource<'a> {
        Resource {
            naming,
            schema_version,
            values: value.unmark().0.children().iter().any(Value::is_known).then(|| Plain(value.clone())),
            sensitive_values: Secrets(value),
            depends_on: Vec::new(),
            tainted: false,
            deposed_key: None,
            identity_schema_version: None,
            identity: None,
        }
    }
}

/// An object of a state, whose attributes are decoded only while it is written.
struct Stored<'a> {
    addr: InstanceAddr,
    provider: &'a Provider,
    deposed: Option<&'a DeposedKey>,
    object: &'a Object,
    schemas: &'a Schemas,
}

impl Serialize for Stored<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Object { data, tainted, dependencies, .. } = self.object;
        let schema = self.schemas.resource(self.provider, &self.addr.resource);
        let value = render::state::attributes(data, schema.map(|schema| &**schema));
        let identity = data.identity.as_ref();
        // The peers give no version for a deposed object.
        let version = if self.deposed.is_some() { 0 } else { data.schema_version };
        let resource = Resource {
            depends_on: dependencies.iter().map(Shown).collect(),
            tainted: *tainted,
            deposed_key: self.deposed,
            identity_schema_version: identity.map(|identity| identity.schema_version),
            identity: identity.and_then(|identity| json::decode_implied(identity.json.as_bytes()).ok()).map(Plain),
            ..Resource::new(Naming::new(&self.addr, self.provider), version, value)
        };
        resource.serialize(out)
    }
}

/// `state show -json`.
pub fn instance<'a>(stored: &render::state::Stored<'a>, schemas: &'a Schemas) -> impl Serialize + use<'a> {
    #[derive(Serialize)]
    struct Document<'a> {
        format_version: &'static str,
        resource: Stored<'a>,
        diagnostics: [(); 0],
    }
    let render::state::Stored { addr, provider, deposed, object } = *stored;
    let resource = Stored { addr: addr.clone(), provider, deposed, object, schemas };
    Document { format_version: "1.0", resource, diagnostics: [] }
}

fn modules<'a>(state: &'a State, schemas: &'a Schemas) -> Module<Stored<'a>> {
    let mut root = Module::root();
    for (addr, resource, instance) in state.instances() {
        for (deposed, object) in instance.objects() {
            let provider = &resource.provider.provider;
            root.add(&addr.module, Stored { addr: addr.clone(), provider, deposed, object, schemas });
        }
    }
    root
}

/// The results of checks, or none if the list is empty.
pub fn checks(results: &[CheckResult]) -> Option<impl Serialize> {
    (!results.is_empty()).then_some(Streamed(move || results.iter().map(check)))
}

fn check(result: &CheckResult) -> serde_json::Value {
    use serde_json::json;
    let mut address = match &result.subject {
        CheckSubject::Resource(ResourceName { mode, type_name, name }) => {
            json!({"kind": "resource", "mode": mode.as_str(), "type": type_name, "name": name})
        }
        CheckSubject::Output(name) => json!({"kind": "output_value", "name": name}),
        CheckSubject::Check(name) => json!({"kind": "check", "name": name}),
        CheckSubject::Variable(name) => json!({"kind": "var", "name": name}),
    };
    address["to_display"] = json!(result.address());
    if !result.module.is_root() {
        address["module"] = json!(Shown(&result.module));
    }
    let mut check = json!({"address": address, "status": result.status.as_str()});
    if !result.objects.is_empty() {
        check["instances"] = result.objects.iter().map(|object| checked_object(object, &result.subject)).collect();
    }
    check
}

fn checked_object(object: &ObjectCheck, subject: &CheckSubject) -> serde_json::Value {
    use serde_json::json;
    let mut instance = json!({"address": {"to_display": object.address(subject)}, "status": object.status.as_str()});
    if !object.module.is_root() {
        instance["address"]["module"] = json!(Shown(&object.module));
    }
    if let Some(key) = value::key(&object.key) {
        instance["address"]["instance_key"] = json!(key);
    }
    if !object.failures.is_empty() {
        instance["problems"] = object.failures.iter().map(|message| json!({"message": message})).collect();
    }
    instance
}
