//! Values: how they are built, looked into and rebuilt.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;

use crate::collection::{Summary, sorted_columns};
use crate::text::normalize_shared;
use crate::{Entries, Marks, Number, Seq, Str, Type, Unknown, ValueError, normalize};

/// An immutable value; cloning one takes constant time.
///
/// The `as_` accessors and [`Value::get`] do not see through marks, so that a mark cannot be dropped by accident:
/// call [`Value::unmark`] first.
#[derive(Clone)]
pub enum Value {
    Null(Type),
    Unknown(Unknown),
    Bool(bool),
    Number(Number),
    /// In normal form C: build it with [`Value::string`].
    String(Str),
    List(Seq),
    Set(Seq),
    Tuple(Seq),
    Map(Entries),
    Object(Entries),
    /// Holds at least one mark, and never another `Marked` directly: build it with [`Value::with_marks`].
    Marked(Marks, Arc<Value>),
}

impl Value {
    pub fn string(text: impl AsRef<str>) -> Value {
        Value::String(Str::new(normalize(text.as_ref())))
    }

    pub fn int(number: i64) -> Value {
        Value::Number(number.into())
    }

    /// The `null` of the language, which has no type.
    pub fn null() -> Value {
        Value::Null(Type::Dynamic)
    }

    /// Every element must have the type `element`.
    pub fn list(element: Type, values: Vec<Value>) -> Value {
        Value::List(Seq::new(values, Some(Type::list(element))))
    }

    /// Sorts the elements, drops repeated ones and lifts their marks to the set.
    pub fn set(element: Type, values: Vec<Value>) -> Value {
        crate::set::build(Type::set(element), values)
    }

    pub fn tuple(values: Vec<Value>) -> Value {
        Value::Tuple(Seq::new(values, None))
    }

    /// Of entries with one key, the last wins.
    pub fn map(element: Type, entries: impl IntoIterator<Item = (Str, Value)>) -> Value {
        let (keys, values) = sorted_columns(entries);
        Value::Map(Entries::new(keys, values, Some(Type::map(element))))
    }

    /// Of attributes with one name, the last wins.
    pub fn object(attributes: impl IntoIterator<Item = (Str, Value)>) -> Value {
        let (keys, values) = sorted_columns(attributes);
        Value::Object(Entries::new(keys, values, None))
    }

    pub fn ty(&self) -> Type {
        self.type_ref().clone()
    }

    pub fn type_ref(&self) -> &Type {
        match self {
            Value::Null(ty) => ty,
            Value::Unknown(unknown) => unknown.ty(),
            Value::Bool(_) => &Type::Bool,
            Value::Number(_) => &Type::Number,
            Value::String(_) => &Type::String,
            Value::List(seq) | Value::Set(seq) | Value::Tuple(seq) => seq.ty(),
            Value::Map(entries) | Value::Object(entries) => entries.ty(),
            Value::Marked(_, inner) => inner.type_ref(),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.unmark().0, Value::Null(_))
    }

    /// Whether the value itself is known; a known collection may still hold unknowns.
    pub fn is_known(&self) -> bool {
        !matches!(self.unmark().0, Value::Unknown(_))
    }

    pub fn is_wholly_known(&self) -> bool {
        !self.summary().has_unknown
    }

    /// How many collections lie inside one another here: 0 for a string, 1 for a list of strings.
    pub fn depth(&self) -> usize {
        self.summary().depth.into()
    }

    /// How many values a walk would visit, this one included. Stops counting at `u32::MAX`.
    pub fn size(&self) -> usize {
        self.summary().size as usize
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Value::String(text) = self { Some(text) } else { None }
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Value::Bool(truth) = self { Some(*truth) } else { None }
    }

    pub fn as_number(&self) -> Option<&Number> {
        if let Value::Number(number) = self { Some(number) } else { None }
    }

    pub fn as_seq(&self) -> Option<&Seq> {
        if let Value::List(seq) | Value::Set(seq) | Value::Tuple(seq) = self { Some(seq) } else { None }
    }

    pub fn as_entries(&self) -> Option<&Entries> {
        if let Value::Map(entries) | Value::Object(entries) = self { Some(entries) } else { None }
    }

    /// An attribute of an object or an element of a map.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.as_entries()?.get(key)
    }

    /// The values directly inside a collection, in order; none for anything else.
    pub fn children(&self) -> &[Value] {
        match self {
            Value::List(seq) | Value::Set(seq) | Value::Tuple(seq) => seq,
            Value::Map(entries) | Value::Object(entries) => entries.values(),
            _ => &[],
        }
    }

    /// Whether both are one value in memory, or the same scalar. Never looks into a collection.
    pub fn is_same(&self, other: &Value) -> bool {
        match (self, other) {
            (Value::List(a), Value::List(b)) | (Value::Set(a), Value::Set(b)) | (Value::Tuple(a), Value::Tuple(b)) => {
                Arc::ptr_eq(&a.0, &b.0)
            }
            (Value::Map(a), Value::Map(b)) | (Value::Object(a), Value::Object(b)) => Arc::ptr_eq(&a.0, &b.0),
            (Value::Marked(a_marks, a), Value::Marked(b_marks, b)) => a_marks == b_marks && a.is_same(b),
            (Value::Null(a), Value::Null(b)) => a == b,
            (Value::Unknown(a), Value::Unknown(b)) => a == b,
            (Value::Bool(a), Value::Bool(b)) => a == b,
            (Value::Number(a), Value::Number(b)) => a.is_identical(b),
            (Value::String(a), Value::String(b)) => a == b,
            _ => false,
        }
    }

    /// The value with every unknown in it replaced by a null of the same type.
    pub fn unknown_as_null(&self) -> Value {
        match self {
            _ if self.is_wholly_known() => self.clone(),
            Value::Unknown(unknown) => Value::Null(unknown.ty().clone()),
            Value::Marked(marks, inner) => inner.unknown_as_null().with_marks(*marks),
            _ => self.map_children(Value::unknown_as_null),
        }
    }

    /// Rebuilds the value from the leaves up. `change` sees each value, with its marks, after its children.
    pub fn transform(&self, change: &mut impl FnMut(Value) -> Value) -> Value {
        let Ok(value) = self.try_transform(&mut |value| Ok::<_, Infallible>(change(value)));
        value
    }

    pub fn try_transform<E>(&self, change: &mut impl FnMut(Value) -> Result<Value, E>) -> Result<Value, E> {
        let (bare, marks) = self.unmark();
        let children = bare.children().iter().map(|child| child.try_transform(change)).collect::<Result<_, E>>()?;
        change(bare.with_children(children).with_marks(marks))
    }

    /// The same collection with `change` applied to each value directly inside it.
    pub fn map_children(&self, change: impl FnMut(&Value) -> Value) -> Value {
        self.with_children(self.children().iter().map(change).collect())
    }

    /// The same kind of collection, with the same keys, around other values: one for each present one.
    pub fn with_children(&self, values: Vec<Value>) -> Value {
        if self.children().iter().zip(&values).all(|(old, new)| old.is_same(new)) {
            return self.clone();
        }
        match self {
            Value::Tuple(_) => Value::tuple(values),
            Value::Object(entries) => Value::Object(Entries::new(entries.0.keys.clone(), values, None)),
            Value::Map(entries) => Value::keyed_map(entries.ty(), entries.0.keys.clone(), values),
            _ => Value::sequence(self.type_ref(), values),
        }
    }

    /// A list, set or tuple, as `ty` says. Where `ty` is open, the elements settle it.
    pub(crate) fn sequence(ty: &Type, mut values: Vec<Value>) -> Value {
        match ty {
            Type::List(_) => {
                let ty = settle(ty, &mut values);
                Value::List(Seq::new(values, Some(ty)))
            }
            Type::Set(_) => crate::set::build(settle(ty, &mut values), values),
            _ => Value::tuple(values),
        }
    }

    pub(crate) fn keyed_map(ty: &Type, keys: Arc<[Str]>, mut values: Vec<Value>) -> Value {
        let ty = settle(ty, &mut values);
        Value::Map(Entries::new(keys, values, Some(ty)))
    }

    /// A list, set or tuple of elements that were each decoded on their own.
    pub(crate) fn decoded_sequence(ty: &Type, values: Vec<Value>) -> Result<Value, ValueError> {
        match ty {
            Type::Tuple(types) if types.len() != values.len() => Err(ValueError::new("not enough tuple elements")),
            Type::Tuple(_) => Ok(Value::tuple(values)),
            _ => check_uniform(ty, &values).map(|()| Value::sequence(ty, values)),
        }
    }

    pub(crate) fn decoded_map(ty: &Type, entries: Vec<(Str, Value)>) -> Result<Value, ValueError> {
        let (keys, values) = sorted_columns(entries);
        check_uniform(ty, &values).map(|()| Value::keyed_map(ty, keys, values))
    }

    /// An object whose `values` meet the attribute types of `ty`, in order. It shares the type where it can.
    pub(crate) fn typed_object(ty: &Type, values: Vec<Value>) -> Value {
        let names = ty.as_object().map(|object| object.names.clone()).unwrap_or_default();
        let exact = !ty.has_dynamic() && !ty.has_optional();
        Value::Object(Entries::new(names, values, exact.then(|| ty.clone())))
    }

    pub(crate) fn summary(&self) -> Summary {
        let leaf = Summary { size: 1, ..Summary::default() };
        match self {
            Value::List(seq) | Value::Set(seq) | Value::Tuple(seq) => seq.0.summary,
            Value::Map(entries) | Value::Object(entries) => entries.0.summary,
            Value::Unknown(unknown) => {
                Summary { has_unknown: true, has_unknown_type: unknown.ty().has_dynamic(), ..leaf }
            }
            Value::Marked(marks, inner) => {
                let summary = inner.summary();
                Summary { marks: summary.marks | *marks, ..summary }
            }
            _ => leaf,
        }
    }
}

/// The type of a collection like `ty` that holds `values`. Untyped nulls and unknowns take their neighbours' type.
fn settle(ty: &Type, values: &mut [Value]) -> Type {
    let Some(element) = values.iter().map(Value::type_ref).find(|ty| !ty.is_dynamic()).cloned() else {
        return if values.is_empty() { ty.clone() } else { ty.with_element(Type::Dynamic) };
    };
    for value in values.iter_mut().filter(|value| value.type_ref().is_dynamic()) {
        let typed = if value.is_null() { Value::Null(element.clone()) } else { Value::unknown(element.clone()) };
        *value = typed.with_marks(value.marks());
    }
    if ty.element() == Some(&element) { ty.clone() } else { ty.with_element(element) }
}

fn check_uniform(ty: &Type, values: &[Value]) -> Result<(), ValueError> {
    if !ty.has_dynamic() || crate::convert::is_uniform(values) {
        return Ok(());
    }
    Err(ValueError::new(format!("all {} elements must have the same type", ty.kind_name())))
}

impl From<bool> for Value {
    fn from(truth: bool) -> Value {
        Value::Bool(truth)
    }
}

impl From<Number> for Value {
    fn from(number: Number) -> Value {
        Value::Number(number)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Value {
        Value::string(text)
    }
}

impl From<String> for Value {
    fn from(text: String) -> Value {
        Value::string(text)
    }
}

impl From<Str> for Value {
    fn from(text: Str) -> Value {
        Value::String(normalize_shared(text))
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Null(ty) => write!(f, "null({ty:?})"),
            Value::Unknown(unknown) => unknown.fmt(f),
            Value::Bool(truth) => truth.fmt(f),
            Value::Number(number) => number.fmt(f),
            Value::String(text) => text.fmt(f),
            Value::List(seq) => write!(f, "list{seq:?}"),
            Value::Set(seq) => write!(f, "set{seq:?}"),
            Value::Tuple(seq) => seq.fmt(f),
            Value::Map(entries) => write!(f, "map{entries:?}"),
            Value::Object(entries) => entries.fmt(f),
            Value::Marked(marks, _) => write!(f, "({marks:?} value)"),
        }
    }
}
