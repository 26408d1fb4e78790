//! The order of a set's elements. It shows in every list made from a set, so it has to be the peers'.

use std::cmp::Ordering;
use std::fmt::Write;

use crate::text::push_quoted;
use crate::{Marks, Notation, Seq, Type, Value};

pub(crate) fn build(ty: Type, mut values: Vec<Value>) -> Value {
    let marks: Marks = values.iter().map(Value::deep_marks).collect();
    if !marks.is_empty() {
        values = values.iter().map(Value::unmark_deep).collect();
    }
    if values.len() > 1 && ty.element().is_some_and(Type::is_primitive) {
        values.sort_by(compare_primitives);
        values.dedup_by(|a, b| a.is_known() && a == b);
    } else if values.len() > 1 {
        values = sort_structures(values);
    }
    Value::Set(Seq::new(values, Some(ty))).with_marks(marks)
}

impl Seq {
    /// Whether these elements of a set include one that is certainly equal to the unmarked `value`.
    pub fn set_contains(&self, value: &Value) -> bool {
        if !value.is_wholly_known() {
            return false;
        }
        if self.element_type().is_primitive() {
            return self
                .binary_search_by(|element| compare_primitives(element, value))
                .is_ok_and(|at| self[at] == *value);
        }
        let key = sort_key(value);
        let start = self.partition_point(|element| sort_key(element) < key);
        self[start..].iter().take_while(|element| sort_key(element) == key).any(|element| element == value)
    }
}

/// Known values come first, then unknowns, then null.
fn rank(value: &Value) -> u8 {
    match value {
        Value::Null(_) => 2,
        Value::Unknown(_) => 1,
        _ => 0,
    }
}

fn compare_primitives(a: &Value, b: &Value) -> Ordering {
    match (a, b) {
        (Value::String(a), Value::String(b)) => a.cmp(b),
        (Value::Number(a), Value::Number(b)) => a.cmp(b),
        (Value::Bool(a), Value::Bool(b)) => a.cmp(b),
        _ => rank(a).cmp(&rank(b)),
    }
}

/// Different values can share a key, which keeps ten digits of a number; those stay in the order given.
fn sort_structures(values: Vec<Value>) -> Vec<Value> {
    let mut keyed: Vec<_> = values.into_iter().map(|value| (sort_key(&value), value)).collect();
    keyed.sort_by(|a, b| a.0.cmp(&b.0));
    let mut sorted: Vec<Value> = Vec::with_capacity(keyed.len());
    for run in keyed.chunk_by(|a, b| a.0 == b.0) {
        let start = sorted.len();
        for (_, value) in run {
            if !value.is_wholly_known() || !sorted[start..].contains(value) {
                sorted.push(value.clone());
            }
        }
    }
    sorted
}

fn sort_key(value: &Value) -> (u8, String) {
    let mut text = String::new();
    push_key(&mut text, value);
    (rank(value), text)
}

fn push_key(out: &mut String, value: &Value) {
    let (open, close) = match value {
        Value::Unknown(_) => return out.push('?'),
        Value::Null(_) => return out.push('~'),
        Value::Bool(truth) => return out.push(if *truth { 'T' } else { 'F' }),
        Value::Number(number) if number.to_i64().is_some_and(|whole| whole.unsigned_abs() < 10_000_000_000) => {
            _ = write!(out, "{number}");
            return;
        }
        Value::Number(number) => return out.push_str(&number.to_text(Notation::General, Some(10))),
        Value::String(text) => return push_quoted(out, text),
        Value::Marked(_, inner) => return push_key(out, inner),
        Value::Map(_) => ('{', '}'),
        Value::List(_) | Value::Set(_) => ('[', ']'),
        Value::Object(_) | Value::Tuple(_) => ('<', '>'),
    };
    out.push(open);
    for (index, child) in value.children().iter().enumerate() {
        if let Value::Map(entries) = value {
            push_quoted(out, &entries.keys()[index]);
            out.push(':');
        }
        push_key(out, child);
        out.push(';');
    }
    out.push(close);
}
