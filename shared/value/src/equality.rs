//! The language's `==`, whose answer may be unknown, and plain structural equality.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::{Entries, Seq, Type, Value};

impl Value {
    /// The language's `==`. The answer carries every mark found in either operand.
    pub fn equals(&self, other: &Value) -> Value {
        let answer = self.try_equals(other).map_or_else(|| Value::unknown_not_null(Type::Bool), Value::Bool);
        answer.with_marks(self.deep_marks() | other.deep_marks())
    }

    /// The language's `==` with marks ignored: `None` if it depends on something unknown.
    pub fn try_equals(&self, other: &Value) -> Option<bool> {
        let a = self.unmark().0;
        let b = other.unmark().0;
        match (a, b) {
            (Value::Unknown(_), Value::Unknown(_)) => None,
            (Value::Unknown(unknown), known) | (known, Value::Unknown(unknown)) => {
                (!unknown.could_be(known)).then_some(false)
            }
            (Value::Null(_), _) | (_, Value::Null(_)) => Some(a.is_null() && b.is_null()),
            _ if a.is_wholly_known() && b.is_wholly_known() => Some(a.unmark_deep() == b.unmark_deep()),
            _ if a.summary().has_unknown_type || b.summary().has_unknown_type => {
                let a = a.type_ref();
                let b = b.type_ref();
                (!a.conforms_to(b) && !b.conforms_to(a)).then_some(false)
            }
            _ if a.type_ref() != b.type_ref() => Some(false),
            (Value::Set(_), _) => None,
            (Value::Map(a), Value::Map(b)) if a.keys() != b.keys() => Some(false),
            _ if a.children().len() != b.children().len() => Some(false),
            _ => {
                let mut answers = a.children().iter().zip(b.children()).map(|(a, b)| a.try_equals(b));
                answers.find(|answer| *answer != Some(true)).unwrap_or(Some(true))
            }
        }
    }
}

/// The same types, marks, unknowns and contents.
impl PartialEq for Value {
    fn eq(&self, other: &Value) -> bool {
        match (self, other) {
            (Value::Number(a), Value::Number(b)) => a == b,
            (Value::Marked(a_marks, a), Value::Marked(b_marks, b)) => a_marks == b_marks && a == b,
            (Value::List(a), Value::List(b)) | (Value::Set(a), Value::Set(b)) | (Value::Tuple(a), Value::Tuple(b)) => {
                a == b
            }
            (Value::Map(a), Value::Map(b)) | (Value::Object(a), Value::Object(b)) => a == b,
            _ => self.is_same(other),
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Value::Bool(truth) => truth.hash(state),
            Value::Number(number) => number.hash(state),
            Value::String(text) => text.hash(state),
            Value::Marked(_, inner) => inner.hash(state),
            _ => (self.as_entries().map(Entries::keys), self.children()).hash(state),
        }
    }
}

impl PartialEq for Seq {
    fn eq(&self, other: &Seq) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.element_type() == other.element_type() && **self == **other
    }
}

impl PartialEq for Entries {
    fn eq(&self, other: &Entries) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (Arc::ptr_eq(&self.0.keys, &other.0.keys) || self.keys() == other.keys())
                && self.element_type() == other.element_type()
                && self.values() == other.values()
    }
}
