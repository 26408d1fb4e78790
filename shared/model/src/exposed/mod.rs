//! Secrets that the built-in provider hands on without their mark.
//!
//! `terraform_data` copies a sensitive `input` to its `output`, and `terraform_remote_state` gives another state's
//! sensitive outputs as plain values. Marking those would fail configurations that the peers accept, such as an output
//! that does not say `sensitive`. So the texts are collected here, and hidden wherever they are printed.

mod search;

use std::collections::{BTreeMap, BTreeSet};

use hectare_value::{Path, PathStep, Str, Value};

pub use self::search::Exposed;
use crate::{InstanceAddr, ObjectData, State};

/// This field of a state names the sensitive outputs that each `terraform_remote_state` has read, by its address.
const FIELD: &str = "hectare_sensitive_outputs";

type SensitiveOutputs = BTreeMap<String, Vec<Str>>;

impl State {
    pub fn exposed_secrets(&self) -> BTreeSet<Str> {
        let mut texts = BTreeSet::new();
        for (addr, resource) in self.resources.iter().filter(|(_, resource)| resource.provider.provider.is_builtin()) {
            if addr.resource.type_name == "terraform_data" && resource.instances.has_sensitive_paths() {
                let objects = resource.instances.values().flat_map(|instance| instance.objects());
                texts.extend(objects.flat_map(|(_, object)| object.data.exposed_secrets()));
            }
        }
        for (addr, names) in self.sensitive_outputs() {
            let object = addr.parse().ok().and_then(|addr| self.instance(&addr)?.current.as_ref());
            let read = object.and_then(|object| dynamic_member(&object.data.untyped()?, "outputs"));
            names.iter().filter_map(|name| read.as_ref()?.get(name)).for_each(|value| add_texts(value, &mut texts));
        }
        texts
    }

    /// Takes the names of the sensitive outputs of each `terraform_remote_state` that a run has read.
    pub fn note_sensitive_outputs(&mut self, read: BTreeMap<InstanceAddr, Vec<Str>>) {
        let mut all = self.sensitive_outputs();
        all.extend(read.into_iter().map(|(addr, names)| (addr.to_string(), names)));
        all.retain(|addr, names| !names.is_empty() && addr.parse().is_ok_and(|addr| self.instance(&addr).is_some()));
        self.unknown_fields.retain(|(name, _)| name != FIELD);
        if !all.is_empty() {
            self.unknown_fields.push((FIELD.into(), serde_json::json!(all).to_string()));
        }
    }

    pub fn sensitive_outputs(&self) -> SensitiveOutputs {
        let field = self.unknown_fields.iter().find(|(name, _)| name == FIELD);
        field.and_then(|(_, json)| serde_json::from_str(json).ok()).unwrap_or_default()
    }
}

impl ObjectData {
    /// The object must be a `terraform_data`.
    pub fn exposed_secrets(&self) -> BTreeSet<Str> {
        let mut texts = BTreeSet::new();
        copied_secrets(self).iter().for_each(|value| add_texts(value, &mut texts));
        texts
    }
}

/// The sensitive parts of the inputs of one `terraform_data`.
fn copied_secrets(data: &ObjectData) -> Vec<Value> {
    let Some(object) = (!data.sensitive_paths.is_empty()).then(|| data.untyped()).flatten() else { return Vec::new() };
    let secret = |path: &Path| match &path.0[..] {
        [PathStep::Attr(name), rest @ ..] if name == "input" => {
            dynamic_member(&object, "output")?.at(&Path(rest.to_vec()))
        }
        [PathStep::Attr(block), PathStep::Attr(name), ..] if block == "store" && name == "input" => {
            dynamic_member(object.get("store")?, "output")
        }
        _ => None,
    };
    data.sensitive_paths.iter().filter_map(secret).collect()
}

/// A member that may have any type is stored beside its type.
fn dynamic_member(object: &Value, name: &str) -> Option<Value> {
    object.get(name)?.get("value").cloned()
}

fn add_texts(value: &Value, texts: &mut BTreeSet<Str>) {
    match value {
        Value::String(text) if !text.is_empty() => drop(texts.insert(text.clone())),
        Value::Number(number) => drop(texts.insert(number.to_string().into())),
        other => other.children().iter().for_each(|child| add_texts(child, texts)),
    }
}
