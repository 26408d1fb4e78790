//! A state as text, for `show` and `state show`.

use std::io::{self, Write};

use hectare_model::{
    Attributes, DeposedKey, Exposed, InstanceAddr, Object, ObjectData, Provider, ResourceSchema, Schemas, State,
};
use hectare_value::{Marks, Value, json};

use super::diff::{self, Printer};
use super::plan::opening;
use super::{Colour, put};

pub fn write(state: &State, schemas: &Schemas, colour: Colour, out: &mut dyn Write) -> io::Result<()> {
    if state.resources.is_empty() && state.outputs.is_empty() {
        return writeln!(out, "The state file is empty. No resources are represented.");
    }
    let exposed = Exposed::new(state.exposed_secrets());
    let mut separator = "";
    for (addr, resource, instance) in state.instances() {
        let provider = &resource.provider.provider;
        for (deposed, stored) in instance.objects() {
            write!(
                out,
                "{separator}{}",
                object(&Stored { addr: &addr, provider, deposed, object: stored }, schemas, &exposed, colour)
            )?;
            separator = "\n";
        }
    }
    if !state.outputs.is_empty() {
        write!(out, "{separator}{separator}Outputs:\n\n")?;
    }
    for (name, output) in &state.outputs {
        let [value] = exposed.hide([&output.marked()]);
        let mut printer = Printer::for_state(colour);
        printer.all_parts(&diff::of_untyped(Some(&value), Some(&value)), 0);
        writeln!(out, "{name} = {}", printer.text)?;
    }
    Ok(())
}

/// One object of a state.
pub struct Stored<'a> {
    pub addr: &'a InstanceAddr,
    pub provider: &'a Provider,
    pub deposed: Option<&'a DeposedKey>,
    pub object: &'a Object,
}

pub fn object(stored: &Stored, schemas: &Schemas, exposed: &Exposed, colour: Colour) -> String {
    let Stored { addr, provider, deposed, object } = *stored;
    let schema = schemas.resource(provider, &addr.resource).map(|schema| &**schema);
    let mut printer = Printer::for_state(colour);
    put!(printer.text, "# {addr}:");
    match deposed {
        Some(key) => put!(printer.text, " (deposed object {key})"),
        None if object.tainted => printer.text.push_str(" (tainted)"),
        None => {}
    }
    put!(printer.text, "\n{}", opening(&addr.resource));
    let [value] = exposed.hide_in_objects(provider, [&attributes(&object.data, schema)]);
    match schema {
        Some(schema) => printer.all_parts(&diff::of_block(&schema.block, &value, &value, &[]), 0),
        None => printer.all_parts(&diff::of_untyped(Some(&value), Some(&value)), 0),
    }
    printer.text + "\n"
}

/// An object that was stored under an older schema is shown as it was stored.
pub fn attributes(data: &ObjectData, schema: Option<&ResourceSchema>) -> Value {
    schema.and_then(|schema| data.decode(schema).ok()).unwrap_or_else(|| {
        let value = match &data.attributes {
            Attributes::Json(text) => json::decode_implied(text.as_bytes()).unwrap_or_else(|_| Value::null()),
            Attributes::Flat(flat) => Value::object(flat.iter().map(|(key, text)| (key.into(), Value::string(text)))),
        };
        value.mark_paths(&data.sensitive_paths, Marks::SENSITIVE)
    })
}
