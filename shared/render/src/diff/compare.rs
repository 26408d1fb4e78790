//! Finding the difference between two values, guided by their schema where there is one.

use std::collections::HashMap;

use hectare_lang::schema::{Attribute, Block, NestedBlock, Nesting};
use hectare_value::{Marks, Path, PathStep, Str, Type, Value, json};

use super::align::{self, Link};
use super::{Diff, Edit, Keyed, Listed, Nested, Secrecy, Shape};
use crate::put;

/// A resource, or the configuration of an action.
pub fn of_block<'a>(schema: &'a Block, before: &'a Value, after: &'a Value, replace_paths: &'a [Path]) -> Diff<'a> {
    let replace = replace_paths.iter().map(|path| path.0.as_slice()).filter(|steps| !steps.is_empty()).collect();
    block(Pair { before: Side::of(Some(before)), after: Side::of(Some(after)), replace }.without_nulls(), schema)
}

/// An output, or a JSON document.
pub fn of_untyped<'a>(before: Option<&'a Value>, after: Option<&'a Value>) -> Diff<'a> {
    value(Pair { before: Side::of(before), after: Side::of(after), replace: Vec::new() }, &Type::Dynamic)
}

/// `before` with only those differences from `after` that lie on one of `paths`.
pub fn restrict(before: &Value, after: &Value, paths: &[&[PathStep]]) -> Value {
    let (old, old_marks) = before.unmark();
    let new = after.unmark().0;
    let same_keys = new.is_null() || old.as_entries().map(|old| old.keys()) == new.as_entries().map(|new| new.keys());
    let same_size = new.is_null() || old.children().len() == new.children().len();
    let below = |wanted: &dyn Fn(&PathStep) -> bool| -> Vec<&[PathStep]> {
        paths.iter().filter_map(|path| path.split_first().filter(|(step, _)| wanted(step))).map(|it| it.1).collect()
    };
    let mut position = 0;
    let part = |child: &Value| {
        let paths = match old.as_entries() {
            Some(entries) => below(&|step| names(step, &entries.keys()[position])),
            None => below(&|step| *step == PathStep::Index(position as i64)),
        };
        let gone = Value::Null(child.ty()).with_marks(child.marks());
        position += 1;
        restrict(child, new.children().get(position - 1).unwrap_or(&gone), &paths)
    };
    match old {
        _ if paths.is_empty() => before.clone(),
        _ if paths.iter().any(|path| path.is_empty()) || !same_keys || !same_size => after.clone(),
        Value::Object(_) | Value::Map(_) | Value::List(_) | Value::Tuple(_) => {
            old.map_children(part).with_marks(old_marks | after.marks())
        }
        _ => after.clone(),
    }
}

/// The two versions of one value, and what remains of the paths that force a replacement.
#[derive(Clone)]
struct Pair<'a> {
    before: Side<'a>,
    after: Side<'a>,
    replace: Vec<&'a [PathStep]>,
}

#[derive(Clone, Copy, Default)]
struct Side<'a> {
    /// Without its own marks. None where there is no such key or element.
    value: Option<&'a Value>,
    sensitive: bool,
}

fn block<'a>(pair: Pair<'a>, schema: &'a Block) -> Diff<'a> {
    if let Some(secrecy) = pair.secrecy() {
        return pair.hidden(secrecy, Shape::SensitiveBlock);
    }
    if pair.after.is_unknown() {
        return pair.diff(pair.edit_by_presence().unwrap_or(Edit::Change), Shape::UnknownBlocks);
    }
    let attributes = attributes(&pair, schema, Pair::without_empty_strings);
    let mut blocks = Vec::new();
    for (kind, nested) in &schema.blocks {
        nested_blocks(pair.entry(kind).without_nulls(), kind, nested, &mut blocks);
    }
    let parts = attributes.iter().map(|(_, diff)| diff).chain(blocks.iter().map(|nested| &nested.diff));
    pair.diff(pair.edit_of_whole(parts), Shape::Block { attributes, blocks })
}

fn attributes<'a>(pair: &Pair<'a>, schema: &'a Block, tidy: impl Fn(Pair<'a>) -> Pair<'a>) -> Vec<(&'a str, Diff<'a>)> {
    let shown = schema.attributes.iter().filter_map(|(name, schema)| {
        let child = tidy(pair.entry(name).without_nulls());
        let diff = if schema.write_only {
            let shape = Shape::WriteOnly { sensitive: schema.sensitive && child.after.value.is_some() };
            child.diff(pair.edit_by_presence().unwrap_or(Edit::Keep), shape)
        } else {
            child.before.value.or(child.after.value)?;
            attribute(child, schema)
        };
        Some((name.as_str(), diff))
    });
    shown.collect()
}

fn nested_blocks<'a>(mut pair: Pair<'a>, kind: &'a str, schema: &'a NestedBlock, found: &mut Vec<Nested<'a>>) {
    if pair.before.value.or(pair.after.value).is_none() {
        return;
    }
    let forces_replacement = pair.forces_replacement();
    let mut add = |label, mut diff: Diff<'a>| {
        diff.forces_replacement |= forces_replacement;
        found.push(Nested { kind, label, diff });
    };
    if pair.after.is_unknown() {
        add(None, pair.diff(pair.edit_by_presence().unwrap_or(Edit::Change), Shape::UnknownBlocks));
        pair.after = Side::default();
    }
    let mut one = |label, child: Pair<'a>| {
        let child = child.without_nulls();
        if child.before.value.or(child.after.value).is_some() {
            add(label, block(child, &schema.block));
        }
    };
    match schema.nesting {
        Nesting::Single | Nesting::Group => one(None, pair),
        Nesting::List => pair.by_position().into_iter().for_each(|link| one(None, pair.element(link))),
        Nesting::Set => pair.as_sets().into_iter().for_each(|link| one(None, pair.element(link))),
        Nesting::Map => pair.keys().into_iter().for_each(|key| one(Some(key), pair.entry(key))),
    }
}

fn attribute<'a>(mut pair: Pair<'a>, schema: &'a Attribute) -> Diff<'a> {
    pair.before.sensitive |= schema.sensitive;
    pair.after.sensitive |= schema.sensitive;
    let Some(nested) = &schema.nested else { return value(pair, &schema.ty) };
    let object = |pair: Pair<'a>| {
        unless_opaque(pair, &|pair| {
            let entries = attributes(&pair, &nested.block, |child| child);
            pair.of_entries(Keyed::NestedObject, entries)
        })
    };
    let elements = |pair: &Pair<'a>, kind, links: Vec<Link>| {
        pair.of_elements(kind, links.into_iter().map(|link| object(pair.element(link))).collect())
    };
    match nested.nesting {
        // An object that becomes unknown is shown with each of its attributes doing so.
        Nesting::Single | Nesting::Group
            if pair.after.is_unknown() && pair.before.value.is_some() && pair.secrecy().is_none() =>
        {
            let entries = attributes(&Pair { replace: Vec::new(), ..pair.clone() }, &nested.block, |child| child);
            let old = pair.removal().of_entries(Keyed::NestedObject, entries);
            pair.diff(Edit::Change, Shape::Unknown(Some(Box::new(old))))
        }
        Nesting::Single | Nesting::Group => object(pair),
        Nesting::List => unless_opaque(pair, &|pair| elements(&pair, Listed::NestedList, pair.by_position())),
        Nesting::Set => unless_opaque(pair, &|pair| elements(&pair, Listed::NestedSet, pair.as_sets())),
        Nesting::Map => unless_opaque(pair, &|pair| {
            let entries = pair.keys().into_iter().map(|key| (key, object(pair.entry(key))));
            pair.of_entries(Keyed::NestedMap, entries.collect())
        }),
    }
}

/// Deals with what cannot be looked into: sensitive values, unknowns and nulls.
fn unless_opaque<'a>(pair: Pair<'a>, look_into: &dyn Fn(Pair<'a>) -> Diff<'a>) -> Diff<'a> {
    if let Some(secrecy) = pair.secrecy() {
        return pair.hidden(secrecy, Shape::Sensitive);
    }
    if pair.after.is_unknown() {
        let old = pair.before.content().map(|_| Box::new(unless_opaque(pair.removal(), look_into)));
        return pair.diff(if old.is_some() { Edit::Change } else { Edit::Add }, Shape::Unknown(old));
    }
    if pair.before.content().or(pair.after.content()).is_none() { pair.leaf() } else { look_into(pair) }
}

/// Where the type is dynamic the peers see only JSON, in which a set is a list and a map is an object, and
/// nothing is said to force a replacement.
fn value<'a>(pair: Pair<'a>, ty: &Type) -> Diff<'a> {
    unless_opaque(pair, &|mut pair| {
        if ty.is_dynamic() {
            pair.replace.clear();
        }
        let kinds = [pair.before, pair.after].map(|side| side.value.map(kind));
        if let [Some(old), Some(new)] = kinds
            && old != new
            && (ty.is_dynamic() || old != Kind::Null && new != Kind::Null)
        {
            let halves = [value(pair.removal(), ty), value(pair.addition(), ty)];
            return pair.diff(Edit::Change, Shape::Swap(Box::new(halves)));
        }
        match pair.before.content().or(pair.after.content()).map(kind) {
            Some(Kind::Entries) => entries(&pair, ty),
            Some(Kind::Elements) => elements(&pair, ty),
            _ => pair.leaf(),
        }
    })
}

fn entries<'a>(pair: &Pair<'a>, ty: &Type) -> Diff<'a> {
    let entries = pair.keys().into_iter().filter_map(|key| match ty.attribute(key) {
        Some(ty) => {
            let child = pair.entry(key).without_nulls();
            child.before.value.or(child.after.value).map(|_| (key, value(child, ty)))
        }
        None => Some((key, value(pair.entry(key), ty.element().unwrap_or(&Type::Dynamic)))),
    });
    pair.of_entries(if matches!(ty, Type::Map(_)) { Keyed::Map } else { Keyed::Object }, entries.collect())
}

fn elements<'a>(pair: &Pair<'a>, ty: &Type) -> Diff<'a> {
    let (kind, links) = match ty {
        Type::Set(_) => (Listed::Set, pair.as_sets()),
        Type::Tuple(_) => (Listed::List, pair.by_position()),
        _ => (Listed::List, pair.as_lists()),
    };
    let elements = links
        .into_iter()
        .enumerate()
        .map(|(at, link)| value(pair.element(link), ty.element().or(ty.children().get(at)).unwrap_or(&Type::Dynamic)));
    pair.of_elements(kind, elements.collect())
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Null,
    Bool,
    Number,
    String,
    Elements,
    Entries,
}

fn kind(value: &Value) -> Kind {
    match value.unmark().0 {
        Value::Bool(_) => Kind::Bool,
        Value::Number(_) => Kind::Number,
        Value::String(_) => Kind::String,
        Value::List(_) | Value::Set(_) | Value::Tuple(_) => Kind::Elements,
        Value::Map(_) | Value::Object(_) => Kind::Entries,
        Value::Null(_) | Value::Unknown(_) | Value::Marked(..) => Kind::Null,
    }
}

impl<'a> Side<'a> {
    fn of(value: Option<&'a Value>) -> Side<'a> {
        let sensitive = value.is_some_and(|value| value.marks().intersects(Marks::ALL));
        Side { value: value.map(|value| value.unmark().0), sensitive }
    }

    fn content(self) -> Option<&'a Value> {
        self.value.filter(|value| !value.is_null())
    }

    fn is_unknown(self) -> bool {
        self.value.is_some_and(|value| !value.is_known())
    }

    fn children(self) -> &'a [Value] {
        self.value.map_or(&[], Value::children)
    }

    fn child(self, child: Option<&'a Value>) -> Side<'a> {
        let side = Side::of(child);
        Side { sensitive: side.sensitive || self.sensitive && child.is_some(), ..side }
    }
}

impl<'a> Pair<'a> {
    fn entry(&self, key: &str) -> Pair<'a> {
        let part = |value: &'a Value| if value.is_known() { value.get(key) } else { Some(value) };
        let child = |side: Side<'a>| side.child(side.value.and_then(part));
        Pair { before: child(self.before), after: child(self.after), replace: self.below(|step| names(step, key)) }
    }

    fn element(&self, (old, new): Link) -> Pair<'a> {
        let child = |side: Side<'a>, at: Option<usize>| side.child(at.map(|at| &side.children()[at]));
        let replace = self.below(|step| old.or(new).is_some_and(|at| *step == PathStep::Index(at as i64)));
        Pair { before: child(self.before, old), after: child(self.after, new), replace }
    }

    fn below(&self, wanted: impl Fn(&PathStep) -> bool) -> Vec<&'a [PathStep]> {
        let split = self.replace.iter().filter_map(|steps| steps.split_first());
        split.filter(|(step, _)| wanted(step)).map(|(_, rest)| rest).collect()
    }

    fn keys(&self) -> Vec<&'a str> {
        let of = |side: Side<'a>| side.value.and_then(Value::as_entries).map_or(&[][..], |entries| entries.keys());
        let mut keys: Vec<_> = of(self.before).iter().chain(of(self.after)).map(Str::as_str).collect();
        keys.sort();
        keys.dedup();
        keys
    }

    fn by_position(&self) -> Vec<Link> {
        align::by_position(self.before.children().len(), self.after.children().len())
    }

    fn as_sets(&self) -> Vec<Link> {
        if self.before.children().is_empty() || self.after.children().is_empty() {
            return self.by_position();
        }
        let [before, after] = self.identities();
        align::in_any_order(&before, &after)
    }

    fn as_lists(&self) -> Vec<Link> {
        let old = self.before.children();
        let new = self.after.children();
        if old.is_empty() || new.is_empty() || old == new {
            return self.by_position();
        }
        let [before, after] = self.identities();
        join_objects(align::as_lists(&before, &after), old, new)
    }

    /// A number for each element, which equal elements share.
    fn identities(&self) -> [Vec<usize>; 2] {
        let mut known = HashMap::new();
        [self.before, self.after].map(|side| {
            let number = |element| {
                let mut text = String::new();
                let next = known.len();
                describe(element, &mut text);
                *known.entry(text).or_insert(next)
            };
            side.children().iter().map(number).collect()
        })
    }

    fn without_nulls(mut self) -> Pair<'a> {
        self.before.value = self.before.content();
        self.after.value = self.after.content();
        self
    }

    /// Providers built on the old SDK cannot tell an empty string from none.
    fn without_empty_strings(mut self) -> Pair<'a> {
        for side in [&mut self.before, &mut self.after] {
            side.value = side.value.filter(|value| value.as_str() != Some(""));
        }
        self
    }

    fn removal(&self) -> Pair<'a> {
        Pair { before: self.before, after: Side::default(), replace: Vec::new() }
    }

    fn addition(&self) -> Pair<'a> {
        Pair { before: Side::default(), after: self.after, replace: Vec::new() }
    }

    fn secrecy(&self) -> Option<Secrecy> {
        let before = self.before.sensitive;
        let after = self.after.sensitive;
        (before || after).then(|| {
            let text = |side: Side| side.value.map(described);
            let same_value =
                self.after.value.is_none_or(Value::is_wholly_known) && text(self.before) == text(self.after);
            Secrecy { before, after, same_value }
        })
    }

    fn hidden(&self, secrecy: Secrecy, shape: fn(Secrecy) -> Shape<'a>) -> Diff<'a> {
        let kept = secrecy.same_value && secrecy.before == secrecy.after;
        self.diff(self.edit_by_presence().unwrap_or(if kept { Edit::Keep } else { Edit::Change }), shape(secrecy))
    }

    fn leaf(&self) -> Diff<'a> {
        let same = self.before.content() == self.after.content();
        let edit = self.edit_by_presence().unwrap_or(if same { Edit::Keep } else { Edit::Change });
        self.diff(edit, Shape::Leaf { before: self.before.value, after: self.after.value })
    }

    fn of_entries(&self, kind: Keyed, entries: Vec<(&'a str, Diff<'a>)>) -> Diff<'a> {
        self.diff(self.edit_of_whole(entries.iter().map(|(_, diff)| diff)), Shape::Entries(kind, entries))
    }

    fn of_elements(&self, kind: Listed, elements: Vec<Diff<'a>>) -> Diff<'a> {
        self.diff(self.edit_of_whole(elements.iter()), Shape::Elements(kind, elements))
    }

    fn edit_of_whole<'p>(&self, mut parts: impl Iterator<Item = &'p Diff<'p>>) -> Edit {
        self.edit_by_presence().unwrap_or_else(|| {
            let both_or_neither = self.before.content().is_some() == self.after.content().is_some();
            if both_or_neither && parts.all(|part| part.edit == Edit::Keep) { Edit::Keep } else { Edit::Change }
        })
    }

    fn edit_by_presence(&self) -> Option<Edit> {
        match (self.before.value, self.after.value) {
            (None, Some(_)) => Some(Edit::Add),
            (Some(_), None) => Some(Edit::Remove),
            _ => None,
        }
    }

    fn forces_replacement(&self) -> bool {
        self.replace.iter().any(|steps| steps.is_empty())
    }

    fn diff(&self, edit: Edit, shape: Shape<'a>) -> Diff<'a> {
        Diff { edit, forces_replacement: self.forces_replacement(), shape }
    }
}

/// Within a gap between kept elements, an object that goes and one that comes are shown as one that changes.
fn join_objects(links: Vec<Link>, old: &[Value], new: &[Value]) -> Vec<Link> {
    let is_object = |value: &Value| kind(value) == Kind::Entries;
    let is_gap = |link: &Link| link.0.is_none() || link.1.is_none();
    let mut joined = Vec::with_capacity(links.len());
    for run in links.chunk_by(|a, b| is_gap(a) && is_gap(b)) {
        let mut coming = run.iter().filter_map(|&(old, new)| new.filter(|_| old.is_none())).peekable();
        for &(going, kept) in run {
            if let Some(going) = going {
                let partner = || coming.next_if(|&at| is_object(&old[going]) && is_object(&new[at]));
                joined.push((Some(going), kept.or_else(partner)));
            }
        }
        joined.extend(coming.map(|at| (None, Some(at))));
    }
    joined
}

fn names(step: &PathStep, key: &str) -> bool {
    matches!(step, PathStep::Attr(name) | PathStep::Key(name) if name == key)
}

fn described(value: &Value) -> String {
    let mut text = String::new();
    describe(value, &mut text);
    text
}

/// Text that is equal for values whose JSON in a plan is equal: that is what the peers line elements up by.
fn describe(value: &Value, text: &mut String) {
    match value.unmark().0 {
        Value::Null(_) | Value::Unknown(_) | Value::Marked(..) => text.push_str("null"),
        Value::Bool(truth) => put!(text, "{truth}"),
        Value::Number(number) => put!(text, "{number}"),
        Value::String(string) => json::push_string(text, string),
        Value::Map(entries) | Value::Object(entries) => {
            text.push('{');
            for (key, child) in entries.iter().filter(|(_, child)| child.is_known()) {
                json::push_string(text, key);
                describe(child, text);
            }
            text.push('}');
        }
        Value::List(elements) | Value::Set(elements) | Value::Tuple(elements) => {
            text.push('[');
            for child in elements {
                describe(child, text);
                text.push(',');
            }
            text.push(']');
        }
    }
}
