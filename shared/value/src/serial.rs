//! Lossless serde forms of values and types, for formats that do not describe themselves. Journals and snapshots hold
//! them, so variants are only ever added at the end.

use std::borrow::Cow;
use std::cell::Cell;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{MAX_DEPTH, Marks, Number, Str, Type, Unknown, Value};

#[derive(Serialize, Deserialize)]
enum StoredValue<'a> {
    Null(Cow<'a, Type>),
    Unknown(Cow<'a, Unknown>),
    Bool(bool),
    Number(Cow<'a, Number>),
    String(Cow<'a, Str>),
    /// The element type is left out where the elements give it.
    List(Option<Cow<'a, Type>>, Cow<'a, [Value]>),
    Set(Option<Cow<'a, Type>>, Cow<'a, [Value]>),
    Tuple(Cow<'a, [Value]>),
    Map(Option<Cow<'a, Type>>, Cow<'a, [Str]>, Cow<'a, [Value]>),
    Object(Cow<'a, [Str]>, Cow<'a, [Value]>),
    Marked(Marks, Box<Value>),
}

#[derive(Serialize, Deserialize)]
enum StoredType<'a> {
    Dynamic,
    Bool,
    Number,
    String,
    List(Cow<'a, Type>),
    Set(Cow<'a, Type>),
    Map(Cow<'a, Type>),
    Tuple(Cow<'a, [Type]>),
    Object { names: Cow<'a, [Str]>, types: Cow<'a, [Type]>, optional: Cow<'a, [Str]> },
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let values = Cow::Borrowed(self.children());
        let element =
            || self.type_ref().element().filter(|ty| self.children().first().map(Value::type_ref) != Some(ty));
        let element = || element().map(Cow::Borrowed);
        let stored = match self {
            Value::Null(ty) => StoredValue::Null(Cow::Borrowed(ty)),
            Value::Unknown(unknown) => StoredValue::Unknown(Cow::Borrowed(unknown)),
            Value::Bool(truth) => StoredValue::Bool(*truth),
            Value::Number(number) => StoredValue::Number(Cow::Borrowed(number)),
            Value::String(text) => StoredValue::String(Cow::Borrowed(text)),
            Value::List(_) => StoredValue::List(element(), values),
            Value::Set(_) => StoredValue::Set(element(), values),
            Value::Tuple(_) => StoredValue::Tuple(values),
            Value::Map(entries) => StoredValue::Map(element(), entries.keys().into(), values),
            Value::Object(entries) => StoredValue::Object(entries.keys().into(), values),
            Value::Marked(marks, inner) => StoredValue::Marked(*marks, Box::new(Value::clone(inner))),
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
        nested(|| StoredValue::deserialize(deserializer)).map(Value::from)
    }
}

impl From<StoredValue<'_>> for Value {
    fn from(stored: StoredValue<'_>) -> Value {
        let element = |stated: Option<Cow<'_, Type>>, values: &[Value]| {
            stated.map(Cow::into_owned).or_else(|| values.first().map(Value::ty)).unwrap_or(Type::Dynamic)
        };
        let pairs =
            |keys: Cow<'_, [Str]>, values: Cow<'_, [Value]>| keys.into_owned().into_iter().zip(values.into_owned());
        match stored {
            StoredValue::Null(ty) => Value::Null(ty.into_owned()),
            StoredValue::Unknown(unknown) => Value::Unknown(unknown.into_owned()),
            StoredValue::Bool(truth) => Value::Bool(truth),
            StoredValue::Number(number) => Value::Number(number.into_owned()),
            StoredValue::String(text) => Value::from(text.into_owned()),
            StoredValue::List(ty, values) => Value::list(element(ty, &values), values.into_owned()),
            StoredValue::Set(ty, values) => Value::set(element(ty, &values), values.into_owned()),
            StoredValue::Tuple(values) => Value::tuple(values.into_owned()),
            StoredValue::Map(ty, keys, values) => Value::map(element(ty, &values), pairs(keys, values)),
            StoredValue::Object(keys, values) => Value::object(pairs(keys, values)),
            StoredValue::Marked(marks, inner) => inner.with_marks(marks),
        }
    }
}

impl Serialize for Type {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let stored = match self {
            Type::Dynamic => StoredType::Dynamic,
            Type::Bool => StoredType::Bool,
            Type::Number => StoredType::Number,
            Type::String => StoredType::String,
            Type::List(element) => StoredType::List(Cow::Borrowed(element)),
            Type::Set(element) => StoredType::Set(Cow::Borrowed(element)),
            Type::Map(element) => StoredType::Map(Cow::Borrowed(element)),
            Type::Tuple(_) => StoredType::Tuple(self.children().into()),
            Type::Object(object) => StoredType::Object {
                names: object.names().into(),
                types: self.children().into(),
                optional: object.optional().into(),
            },
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Type {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Type, D::Error> {
        nested(|| StoredType::deserialize(deserializer)).map(Type::from)
    }
}

impl From<StoredType<'_>> for Type {
    fn from(stored: StoredType<'_>) -> Type {
        match stored {
            StoredType::Dynamic => Type::Dynamic,
            StoredType::Bool => Type::Bool,
            StoredType::Number => Type::Number,
            StoredType::String => Type::String,
            StoredType::List(element) => Type::list(element.into_owned()),
            StoredType::Set(element) => Type::set(element.into_owned()),
            StoredType::Map(element) => Type::map(element.into_owned()),
            StoredType::Tuple(elements) => Type::tuple(elements.into_owned()),
            StoredType::Object { names, types, optional } => Type::object_with_optional(
                names.into_owned().into_iter().zip(types.into_owned()),
                optional.into_owned(),
            ),
        }
    }
}

/// Runs `read` one level deeper. Serde has no place to pass the depth down, and bincode does not limit it.
fn nested<T, E: Error>(read: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });
    let depth = DEPTH.get();
    // A mark is a level here, and a null at the bottom has a type.
    if depth > 2 * MAX_DEPTH + 8 {
        return Err(E::custom(crate::ValueError::too_deep()));
    }
    DEPTH.set(depth + 1);
    let result = read();
    DEPTH.set(depth);
    result
}
