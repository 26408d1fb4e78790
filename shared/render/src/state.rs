//! A state as text, for `show` and `state show`.

use std::io::{self, Write};

use hectare_model::{Attributes, DeposedKey, InstanceAddr, Object, ObjectData, ResourceSchema, Schemas, State};
use hectare_value::{Marks, Value, json};

use super::diff::{self, Printer};
use super::plan::opening;
use super::{Colour, put};

pub fn write(state: &State, schemas: &Schemas, colour: Colour, out: &mut dyn Write) -> io::Result<()> {
    if state.resources.is_empty() && state.outputs.is_empty() {
        return writeln!(out, "The state file is empty. No resources are represented.");
    }
    let mut separator = "";
    for (addr, resource, instance) in state.instances() {
        let schema = schemas.resource(&resource.provider.provider, &addr.resource).map(|schema| &**schema);
        for (deposed, stored) in instance.objects() {
            write!(out, "{separator}{}", object(&addr, deposed, stored, schema, colour))?;
            separator = "\n";
        }
    }
    if !state.outputs.is_empty() {
        write!(out, "{separator}{separator}Outputs:\n\n")?;
    }
    for (name, output) in &state.outputs {
        let value = output.value.with_marks(if output.sensitive { Marks::SENSITIVE } else { Marks::NONE });
        let mut printer = Printer::for_state(colour);
        printer.all_parts(&diff::of_untyped(Some(&value), Some(&value)), 0);
        writeln!(out, "{name} = {}", printer.text)?;
    }
    Ok(())
}

pub fn object(
    addr: &InstanceAddr,
    deposed: Option<&DeposedKey>,
    object: &Object,
    schema: Option<&ResourceSchema>,
    colour: Colour,
) -> String {
    let mut printer = Printer::for_state(colour);
    put!(printer.text, "# {addr}:");
    match deposed {
        Some(key) => put!(printer.text, " (deposed object {key})"),
        None if object.tainted => printer.text.push_str(" (tainted)"),
        None => {}
    }
    put!(printer.text, "\n{}", opening(&addr.resource));
    let value = attributes(&object.data, schema);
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
