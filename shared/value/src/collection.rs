//! The shared, immutable storage of collections, with what is cached about their contents.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use crate::text::normalize_shared;
use crate::{Marks, Str, Type, Value};

/// The elements of a list, set or tuple.
#[derive(Clone)]
pub struct Seq(pub(crate) Arc<Contents<()>>);

/// The entries of a map or an object, sorted by key.
#[derive(Clone)]
pub struct Entries(pub(crate) Arc<Contents<Arc<[Str]>>>);

pub(crate) struct Contents<Keys> {
    pub keys: Keys,
    pub values: Box<[Value]>,
    /// Always set for lists, sets and maps; worked out on demand for tuples and objects.
    pub ty: OnceLock<Type>,
    pub summary: Summary,
}

/// What a value holds at any depth.
#[derive(Clone, Copy, Default)]
pub(crate) struct Summary {
    pub depth: u16,
    pub marks: Marks,
    pub has_unknown: bool,
    /// Holds an unknown whose type is not wholly known either.
    pub has_unknown_type: bool,
    /// How many values there are when shared ones are counted each time, saturating.
    pub size: u32,
}

impl<Keys> Contents<Keys> {
    fn new(keys: Keys, values: Vec<Value>, ty: Option<Type>) -> Arc<Self> {
        let mut summary = Summary { depth: 1, size: 1, ..Summary::default() };
        for inner in values.iter().map(Value::summary) {
            summary.depth = summary.depth.max(inner.depth.saturating_add(1));
            summary.marks |= inner.marks;
            summary.has_unknown |= inner.has_unknown;
            summary.has_unknown_type |= inner.has_unknown_type;
            summary.size = summary.size.saturating_add(inner.size);
        }
        Arc::new(Contents { keys, values: values.into(), ty: ty.map(OnceLock::from).unwrap_or_default(), summary })
    }
}

impl Seq {
    pub(crate) fn new(values: Vec<Value>, ty: Option<Type>) -> Seq {
        Seq(Contents::new((), values, ty))
    }

    pub(crate) fn ty(&self) -> &Type {
        self.0.ty.get_or_init(|| Type::tuple(self.iter().map(Value::ty)))
    }

    /// The element type of a list or set; dynamic for a tuple.
    pub fn element_type(&self) -> &Type {
        self.0.ty.get().and_then(Type::element).unwrap_or(&Type::Dynamic)
    }
}

impl Deref for Seq {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.0.values
    }
}

impl<'a> IntoIterator for &'a Seq {
    type Item = &'a Value;
    type IntoIter = std::slice::Iter<'a, Value>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

type EntriesIter<'a> = std::iter::Zip<std::slice::Iter<'a, Str>, std::slice::Iter<'a, Value>>;

impl Entries {
    /// `keys` are sorted, distinct, and as many as `values`.
    pub(crate) fn new(keys: Arc<[Str]>, values: Vec<Value>, ty: Option<Type>) -> Entries {
        Entries(Contents::new(keys, values, ty))
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.position(key).map(|index| &self.0.values[index])
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.position(key).is_some()
    }

    pub fn iter(&self) -> EntriesIter<'_> {
        self.keys().iter().zip(self.values())
    }

    pub fn keys(&self) -> &[Str] {
        &self.0.keys
    }

    pub fn values(&self) -> &[Value] {
        &self.0.values
    }

    pub fn len(&self) -> usize {
        self.0.values.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.values.is_empty()
    }

    /// The element type of a map; dynamic for an object.
    pub fn element_type(&self) -> &Type {
        self.0.ty.get().and_then(Type::element).unwrap_or(&Type::Dynamic)
    }

    pub(crate) fn position(&self, key: &str) -> Option<usize> {
        self.keys().binary_search_by(|other| other.as_str().cmp(key)).ok()
    }

    pub(crate) fn ty(&self) -> &Type {
        self.0.ty.get_or_init(|| {
            Type::from_columns(self.0.keys.clone(), self.values().iter().map(Value::ty).collect(), Box::default())
        })
    }
}

impl<'a> IntoIterator for &'a Entries {
    type Item = (&'a Str, &'a Value);
    type IntoIter = EntriesIter<'a>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl std::fmt::Debug for Seq {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self).finish()
    }
}

impl std::fmt::Debug for Entries {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self).finish()
    }
}

/// Normalised keys in order, and their values. Of entries with one key, the last wins.
pub(crate) fn sorted_columns<T>(entries: impl IntoIterator<Item = (Str, T)>) -> (Arc<[Str]>, Vec<T>) {
    let mut entries: Vec<_> = entries.into_iter().map(|(key, value)| (normalize_shared(key), value)).collect();
    if !entries.is_sorted_by(|a, b| a.0 < b.0) {
        entries.reverse();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|a, b| a.0 == b.0);
    }
    let keys = entries.iter_mut().map(|(key, _)| std::mem::take(key)).collect();
    (keys, entries.into_iter().map(|(_, value)| value).collect())
}
