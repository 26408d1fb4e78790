//! Values and diagnostics in the protocol's messages, and short ways to look into values.

use hectare_lang::schema::Block;
use hectare_proto::provider::{self as proto, path_step::Selector};
use hectare_value::{PathStep, Value, json, msgpack};

pub fn decode(value: &Option<proto::DynamicValue>, block: &Block) -> Value {
    let ty = block.implied_type();
    match value {
        Some(value) if !value.msgpack.is_empty() => msgpack::decode(&value.msgpack, &ty),
        Some(value) if !value.json.is_empty() => json::decode(&value.json, &ty),
        _ => Ok(Value::Null(ty)),
    }
    .expect("a value that fits the schema")
}

pub fn encode(value: &Value, block: &Block) -> Option<proto::DynamicValue> {
    let msgpack = msgpack::encode(value, &block.implied_type()).expect("a value that fits the schema");
    Some(proto::DynamicValue { msgpack: msgpack.into(), ..Default::default() })
}

/// Empty if it is absent, null or unknown.
pub fn text<'a>(object: &'a Value, name: &str) -> &'a str {
    object.get(name).and_then(Value::as_str).unwrap_or_default()
}

pub fn number(object: &Value, name: &str) -> Option<u64> {
    Some(object.get(name)?.as_number()?.to_usize()? as u64)
}

pub fn flag(object: &Value, name: &str) -> bool {
    object.get(name).and_then(Value::as_bool) == Some(true)
}

/// The object with that attribute changed, if it has one.
pub fn with(object: &Value, name: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    map_members(object, |key, old| if key == name { value.clone() } else { old.clone() })
}

pub fn map_members(object: &Value, mut change: impl FnMut(&str, &Value) -> Value) -> Value {
    match object.as_entries() {
        Some(entries) => object.with_children(entries.iter().map(|(name, member)| change(name, member)).collect()),
        None => object.clone(),
    }
}

pub fn error(summary: &str, attribute: &str) -> proto::Diagnostic {
    let attribute = Some(attribute).filter(|name| !name.is_empty()).map(|name| path(&[PathStep::Attr(name.into())]));
    proto::Diagnostic { severity: 1, summary: summary.into(), detail: "The test provider says so.".into(), attribute }
}

pub fn warning(summary: &str, attribute: &str) -> proto::Diagnostic {
    proto::Diagnostic { severity: 2, ..error(summary, attribute) }
}

pub fn path(steps: &[PathStep]) -> proto::AttributePath {
    let selectors = steps.iter().map_while(|step| match step {
        PathStep::Attr(name) => Some(Selector::AttributeName(name.to_string())),
        PathStep::Key(key) => Some(Selector::ElementKeyString(key.to_string())),
        PathStep::Index(index) => Some(Selector::ElementKeyInt(*index)),
        PathStep::Element(_) => None,
    });
    proto::AttributePath { steps: selectors.map(|selector| proto::PathStep { selector: Some(selector) }).collect() }
}
