//! Writing a state file: compact JSON with a line for each object, so that two versions can be compared by line.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hectare_value::json;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::checks::{object_kind, place_of_object, place_of_result};
use super::fields::{place_of_output, stored_path};
use super::{FORMAT_VERSION, TERRAFORM_VERSION, doubts};
use crate::{
    Attributes, CheckResult, ConfigResource, Dependencies, DeposedKey, Key, Object, ObjectData, OutputState,
    ResourceAddr, ResourceState, State, UnknownFields,
};

/// This buffers by itself.
pub fn write(state: &State, out: impl Write) -> io::Result<()> {
    let mut writer = Writer { out: BufWriter::with_capacity(1 << 16, out), shared_sets: FxHashMap::default() };
    writer.state(state)?;
    writer.out.flush()
}

struct Writer<W: Write> {
    out: BufWriter<W>,
    /// The JSON of each dependency set that several objects share, by its address in memory.
    shared_sets: FxHashMap<*const ConfigResource, String>,
}

impl<W: Write> Writer<W> {
    fn state(&mut self, state: &State) -> io::Result<()> {
        write!(self.out, "{{\"version\":{FORMAT_VERSION}")?;
        self.field("terraform_version", TERRAFORM_VERSION)?;
        self.field("serial", &state.revision.serial)?;
        self.field("lineage", &state.revision.lineage)?;
        self.raw(",\n\"outputs\":{")?;
        for (at, (name, output)) in state.outputs.iter().enumerate() {
            self.next_line(at)?;
            self.value(name)?;
            self.output(output)?;
            self.close(state, || place_of_output(name))?;
        }
        self.raw("},\n\"resources\":[")?;
        for (at, (addr, resource)) in state.resources.iter().enumerate() {
            self.next_line(at)?;
            self.resource(addr, resource)?;
        }
        self.raw("],\n\"check_results\":")?;
        self.list_or_null(&state.checks, |writer, result| writer.check_result(result, state))?;
        if !state.doubts.is_empty() {
            self.field(doubts::FIELD, &doubts::to_stored(&state.doubts).map_err(io::Error::other)?)?;
        }
        self.unknown_fields(&state.unknown_fields)?;
        self.raw("}\n")
    }

    fn output(&mut self, output: &OutputState) -> io::Result<()> {
        let ty = output.value.ty();
        self.raw(":{\"value\":")?;
        self.raw(&json::encode(&output.value, &ty).map_err(io::Error::other)?)?;
        self.raw_field("type", &ty.to_json())?;
        self.raw(if output.sensitive { ",\"sensitive\":true" } else { "" })
    }

    fn check_result(&mut self, result: &CheckResult, state: &State) -> io::Result<()> {
        write!(self.out, "{{\"object_kind\":\"{}\"", object_kind(&result.subject))?;
        let address = result.address();
        self.field("config_addr", &address)?;
        self.field("status", result.status.as_str())?;
        self.raw(",\"objects\":")?;
        self.list_or_null(&result.objects, |writer, object| {
            let address = object.address(&result.subject);
            writer.raw("{\"object_addr\":")?;
            writer.value(&address)?;
            writer.field("status", object.status.as_str())?;
            if !object.failures.is_empty() {
                writer.field("failure_messages", &object.failures)?;
            }
            writer.close(state, || place_of_object(&address))
        })?;
        self.close(state, || place_of_result(&address))
    }

    fn list_or_null<T>(&mut self, items: &[T], write: impl Fn(&mut Self, &T) -> io::Result<()>) -> io::Result<()> {
        for (at, item) in items.iter().enumerate() {
            self.raw(if at == 0 { "[" } else { "," })?;
            write(self, item)?;
        }
        self.raw(if items.is_empty() { "null" } else { "]" })
    }

    /// Ends an output or a check result with the unknown fields that it was read with.
    fn close(&mut self, state: &State, place: impl FnOnce() -> String) -> io::Result<()> {
        let nested = &state.unknown_nested_fields;
        if let Some(fields) = (!nested.is_empty()).then(place).and_then(|place| nested.get(&place)) {
            self.unknown_fields(fields)?;
        }
        self.raw("}")
    }

    fn resource(&mut self, addr: &ResourceAddr, resource: &ResourceState) -> io::Result<()> {
        self.raw("{")?;
        if !addr.module.is_root() {
            self.raw("\"module\":")?;
            self.value(&format_args!("{}", addr.module))?;
            self.raw(",")?;
        }
        write!(self.out, "\"mode\":\"{}\"", addr.resource.mode.as_str())?;
        self.field("type", &addr.resource.type_name)?;
        self.field("name", &addr.resource.name)?;
        // OpenTofu names the provider either on the resource or, with its key, on every instance.
        let keyed = resource.instances.values().any(|instance| instance.provider_key != Key::None);
        if !keyed {
            self.field("provider", &format_args!("{}", resource.provider))?;
        }
        self.unknown_fields(&resource.unknown_fields)?;
        self.raw(",\"instances\":[")?;
        let objects = resource.instances.iter().flat_map(|(key, instance)| {
            instance.objects().map(move |(deposed, object)| (key, &instance.provider_key, deposed, object))
        });
        for (at, (key, provider_key, deposed, object)) in objects.enumerate() {
            self.next_line(at)?;
            self.open_instance(key, deposed, object)?;
            if keyed {
                self.field("provider", &format_args!("{}{provider_key}", resource.provider))?;
            }
            self.data(&object.data)?;
            self.dependencies(&object.dependencies)?;
            if object.create_before_destroy {
                self.raw_field("create_before_destroy", "true")?;
            }
            self.unknown_fields(&object.unknown_fields)?;
            self.raw("}")?;
        }
        self.raw("]}")
    }

    fn open_instance(&mut self, key: &Key, deposed: Option<&DeposedKey>, object: &Object) -> io::Result<()> {
        match key {
            Key::None => self.raw("{")?,
            Key::Int(index) => write!(self.out, "{{\"index_key\":{index},")?,
            Key::Str(text) => {
                self.raw("{\"index_key\":")?;
                self.value(text)?;
                self.raw(",")?;
            }
            Key::Unknown => return Err(io::Error::other("an instance whose key is unknown cannot be stored")),
        }
        write!(self.out, "\"schema_version\":{}", object.data.schema_version)?;
        if object.tainted {
            self.field("status", "tainted")?;
        }
        deposed.map_or(Ok(()), |key| self.field("deposed", key))
    }

    fn data(&mut self, data: &ObjectData) -> io::Result<()> {
        match &data.attributes {
            Attributes::Json(text) => self.raw_field("attributes", text)?,
            Attributes::Flat(flat) => self.field("attributes_flat", flat)?,
        }
        self.field("sensitive_attributes", &data.sensitive_paths.iter().map(stored_path).collect::<Vec<_>>())?;
        if let Some(identity) = &data.identity {
            self.field("identity_schema_version", &identity.schema_version)?;
            self.raw_field("identity", &identity.json)?;
        }
        if !data.private.is_empty() {
            self.field("private", &BASE64_STANDARD.encode(&data.private))?;
        }
        Ok(())
    }

    fn dependencies(&mut self, set: &Dependencies) -> io::Result<()> {
        if set.is_empty() {
            return Ok(());
        }
        self.raw(",\"dependencies\":")?;
        if Arc::strong_count(set) == 1 {
            return self.raw(&dependencies_json(set));
        }
        self.out.write_all(self.shared_sets.entry(set.as_ptr()).or_insert_with(|| dependencies_json(set)).as_bytes())
    }

    fn unknown_fields(&mut self, fields: &UnknownFields) -> io::Result<()> {
        for (name, json) in fields {
            self.raw(",")?;
            self.value(name)?;
            write!(self.out, ":{json}")?;
        }
        Ok(())
    }

    fn field(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> io::Result<()> {
        self.raw_field(name, "")?;
        self.value(value)
    }

    fn raw_field(&mut self, name: &str, json: &str) -> io::Result<()> {
        [",\"", name, "\":", json].into_iter().try_for_each(|part| self.raw(part))
    }

    fn value(&mut self, value: &(impl Serialize + ?Sized)) -> io::Result<()> {
        Ok(serde_json::to_writer(&mut self.out, value)?)
    }

    fn next_line(&mut self, position: usize) -> io::Result<()> {
        self.raw(if position == 0 { "\n" } else { ",\n" })
    }

    fn raw(&mut self, text: &str) -> io::Result<()> {
        self.out.write_all(text.as_bytes())
    }
}

/// Names are identifiers, which JSON need not escape.
fn dependencies_json(set: &[ConfigResource]) -> String {
    use std::fmt::Write;
    let mut json = String::from("[");
    for block in set {
        let _ = write!(json, "\"{block}\",");
    }
    json.pop();
    json + "]"
}
