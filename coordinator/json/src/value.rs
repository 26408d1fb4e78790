//! Values in JSON, and the masks of the same shape that say which parts are unknown or sensitive.

use hectare_model::Key;
use hectare_value::{Marks, Path, PathStep, Type, Value};
use serde::ser::Error;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// A value without its marks. An unknown is left out of an object and is null anywhere else.
pub struct Plain(pub Value);

pub struct Unknowns(pub Value);

pub struct Secrets(pub Value);

pub struct Typed(pub Type);

pub fn key(key: &Key) -> Option<Plain> {
    matches!(key, Key::Int(_) | Key::Str(_)).then(|| Plain(key.to_value()))
}

pub fn path(path: &Path) -> Vec<Plain> {
    let step = |step: &PathStep| match step {
        PathStep::Attr(name) | PathStep::Key(name) => Value::String(name.clone()),
        PathStep::Index(index) => Value::int(*index),
        PathStep::Element(element) => element.clone(),
    };
    path.0.iter().map(step).map(Plain).collect()
}

impl Serialize for Plain {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0.unmark().0 {
            Value::Null(_) | Value::Unknown(_) | Value::Marked(..) => out.serialize_none(),
            Value::Bool(truth) => out.serialize_bool(*truth),
            Value::String(text) => out.serialize_str(text),
            Value::Number(number) => match number.to_i64() {
                Some(whole) => out.serialize_i64(whole),
                None if number.is_infinite() => out.collect_str(number),
                None => raw(number.to_string(), out),
            },
            collection => parts(collection, Value::is_known, Plain, out),
        }
    }
}

impl Serialize for Unknowns {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0.unmark().0 {
            value if is_collection(value) => {
                parts(value, |part| !part.is_known() || is_collection(part), Unknowns, out)
            }
            value => out.serialize_bool(!value.is_known()),
        }
    }
}

impl Serialize for Secrets {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let is_secret = |value: &Value| value.marks().contains(Marks::SENSITIVE);
        let has_parts = |value: &Value| {
            let ty = value.type_ref();
            !(value.is_null() || ty.is_primitive() || ty.is_dynamic())
        };
        let value = self.0.unmark().0;
        if is_secret(&self.0) || !has_parts(value) {
            return out.serialize_bool(is_secret(&self.0));
        }
        parts(value, |part| is_secret(part) || has_parts(part), Secrets, out)
    }
}

impl Serialize for Typed {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        raw(self.0.to_json(), out)
    }
}

/// An array holds every element, and an object only the entries that are `kept`.
fn parts<S: Serializer, T: Serialize>(
    value: &Value,
    kept: impl Fn(&Value) -> bool,
    form: fn(Value) -> T,
    out: S,
) -> Result<S::Ok, S::Error> {
    if !matches!(value.type_ref(), Type::Map(_) | Type::Object(_)) {
        return out.collect_seq(value.children().iter().cloned().map(form));
    }
    let entries = value.as_entries().into_iter().flatten();
    out.collect_map(entries.filter(|(_, part)| kept(part)).map(|(key, part)| (key, form(part.clone()))))
}

fn is_collection(value: &Value) -> bool {
    let value = value.unmark().0;
    value.as_seq().is_some() || value.as_entries().is_some()
}

fn raw<S: Serializer>(json: String, out: S) -> Result<S::Ok, S::Error> {
    RawValue::from_string(json).map_err(S::Error::custom)?.serialize(out)
}
