//! Tuple and object constructors, and `for` expressions.

use std::collections::hash_map::Entry;

use hectare_value::{Marks, Str, Type, Value, convert, quote};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Evaluator;
use super::loops::Loop;
use crate::expr::{For, Kind};
use crate::{Diagnostic, Expr};

/// What the rounds of a `for` have produced so far.
#[derive(Default)]
struct Harvest {
    items: Vec<Value>,
    /// In an object, each key with its values; more than one only when grouping.
    groups: FxHashMap<Str, Vec<Value>>,
    /// Of the conditions and keys, which decide the result's shape.
    marks: Marks,
    shape_unknown: bool,
}

impl Evaluator<'_> {
    pub(super) fn tuple(&mut self, items: &[Expr], whole: &Expr) -> Value {
        let tuple = Value::tuple(items.iter().map(|item| self.value(item)).collect());
        self.within_limits(tuple, whole)
    }

    pub(super) fn object(&mut self, pairs: &[(Expr, Expr)], whole: &Expr) -> Value {
        let mut marks = Marks::NONE;
        let mut entries = Vec::with_capacity(pairs.len());
        for (key, value) in pairs {
            let name = self.constructor_key(key, &mut marks);
            let value = self.value(value);
            entries.extend(name.map(|name| (name, value)));
        }
        if entries.len() < pairs.len() {
            return Value::dynamic();
        }
        if pairs.first().is_some_and(|(key, _)| key.is_json_string()) {
            let mut seen = FxHashSet::default();
            if let Some(at) = entries.iter().position(|(name, _)| !seen.insert(name)) {
                return self.fail(&pairs[at].0, "Duplicate object attribute", "In JSON, an object has each key once.");
            }
        }
        self.within_limits(Value::object(entries), whole).with_marks(marks)
    }

    fn constructor_key(&mut self, key: &Expr, marks: &mut Marks) -> Option<Str> {
        if let Kind::Reference(..) = key.kind() {
            let error = Diagnostic::error("Ambiguous attribute key", "This could be a reference or a name with dots.");
            self.report(error.at(key.span()).hint("put a reference in parentheses, and a name in quotes"));
            return None;
        }
        self.key(key, marks)
    }

    /// None if it is unknown or wrong.
    fn key(&mut self, key: &Expr, marks: &mut Marks) -> Option<Str> {
        match self.primitive(key, &Type::String, "Invalid object key", marks)? {
            Value::String(name) => Some(name),
            _ => None,
        }
    }

    /// The value of `expr` as a `ty` that is not null, without its marks, which join `marks`. None after an error.
    pub(super) fn primitive(&mut self, expr: &Expr, ty: &Type, summary: &str, marks: &mut Marks) -> Option<Value> {
        let value = self.checked(expr)?;
        *marks |= value.marks();
        let detail = match convert(value.unmark().0, ty) {
            _ if value.is_null() => format!("A {} is required, but this value is null.", ty.kind_name()),
            Ok(converted) => return Some(converted),
            Err(problem) => format!("This value is unsuitable: {problem}."),
        };
        self.fail(expr, summary, detail);
        None
    }

    pub(super) fn for_expression(&mut self, each: &For, whole: &Expr) -> Value {
        let Some(collection) = self.iterable(&each.collection, "Invalid 'for' collection") else {
            return Value::dynamic();
        };
        self.shared_loop(Loop::For(each), whole, &collection, |this| this.rounds(each, &collection, whole))
    }

    fn rounds(&mut self, each: &For, collection: &Value, whole: &Expr) -> Value {
        let known = self.errors.len();
        let mut harvest =
            Harvest { marks: collection.marks(), shape_unknown: !collection.is_known(), ..Harvest::default() };
        let source = (collection, whole.span());
        // A condition that could never be right is a mistake even when there are no elements.
        if let Some(condition) = each.condition.as_ref().filter(|_| !collection.type_ref().is_dynamic()) {
            let unknowns = iterators(each, Value::dynamic(), Value::dynamic());
            self.iteration(source, unknowns, |this| this.admits(condition, &mut Marks::default()));
        }
        for (key, value) in entries_of(collection) {
            if self.errors.len() > known || self.budget.exceeded.is_some() {
                break;
            }
            self.iteration(source, iterators(each, key, value.clone()), |this| this.round(each, &mut harvest));
        }
        let marks = harvest.marks;
        let result = if self.errors.len() > known { Value::dynamic() } else { harvest.into_value(each) };
        self.within_limits(result, whole).with_marks(marks)
    }

    /// A collection, or an unknown that may be one. None after an error.
    pub fn iterable(&mut self, expr: &Expr, summary: &str) -> Option<Value> {
        let value = self.checked(expr)?;
        let what = match value.type_ref() {
            _ if value.is_null() => "null value",
            ty if ty.is_primitive() => ty.kind_name(),
            _ => return Some(value),
        };
        self.fail(expr, summary, format!("A list, set, tuple, map or object is required, not a {what}."));
        None
    }

    fn round(&mut self, each: &For, harvest: &mut Harvest) {
        match each.condition.as_ref().map_or(Some(true), |condition| self.admits(condition, &mut harvest.marks)) {
            Some(true) => {}
            Some(false) => return,
            None => return harvest.shape_unknown = true,
        }
        let Some(key) = &each.key else { return harvest.items.push(self.value(&each.value)) };
        let Some(name) = self.key(key, &mut harvest.marks) else { return harvest.shape_unknown = true };
        let value = self.value(&each.value);
        match harvest.groups.entry(name) {
            Entry::Occupied(taken) if !each.grouped => {
                let shown =
                    if self.concealing || !harvest.marks.is_empty() { "(hidden)".into() } else { quote(taken.key()) };
                let error = Diagnostic::error("Duplicate object key", format!("Two items produced the key {shown}."));
                self.fail_with(key, error.hint("to group the values by key, write `...` after the value"));
            }
            entry => entry.or_insert_with(|| Vec::with_capacity(1)).push(value),
        }
    }

    fn admits(&mut self, condition: &Expr, marks: &mut Marks) -> Option<bool> {
        self.primitive(condition, &Type::Bool, "Invalid 'for' condition", marks)?.as_bool()
    }
}

impl Harvest {
    fn into_value(self, each: &For) -> Value {
        let groups = self.groups.into_iter();
        match each.key {
            _ if self.shape_unknown => Value::dynamic(),
            None => Value::tuple(self.items),
            Some(_) if each.grouped => Value::object(groups.map(|(name, values)| (name, Value::tuple(values)))),
            Some(_) => Value::object(groups.filter_map(|(name, mut values)| Some((name, values.pop()?)))),
        }
    }
}

fn iterators(each: &For, key: Value, value: Value) -> impl Iterator<Item = (Str, Value)> {
    each.key_name.clone().map(|name| (name, key)).into_iter().chain([(each.value_name.clone(), value)])
}

/// The keys and elements of a collection, without the collection's own marks. In a set, an element is its own key.
pub(crate) fn entries_of(collection: &Value) -> impl Iterator<Item = (Value, &Value)> {
    let bare = collection.unmark().0;
    bare.children().iter().enumerate().map(move |(index, element)| match bare {
        Value::Map(entries) | Value::Object(entries) => (Value::String(entries.keys()[index].clone()), element),
        Value::Set(_) => (element.clone(), element),
        _ => (Value::int(index as i64), element),
    })
}
