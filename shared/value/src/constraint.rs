//! The type constraint of a variable, with the defaults of its `optional(type, default)` attributes.

use std::collections::BTreeMap;

use crate::{ConvertError, Str, Type, Value, convert, unify};

#[derive(Clone, Debug, PartialEq)]
pub struct Constraint {
    pub ty: Type,
    pub defaults: Defaults,
}

/// One attribute of an `object({...})` constraint.
#[derive(Clone, Debug)]
pub struct AttributeConstraint {
    pub name: Str,
    pub constraint: Constraint,
    pub optional: bool,
    /// Already converted to the attribute's type.
    pub default: Option<Value>,
}

/// A tree in the shape of the type, cut off where no default lies below.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Defaults {
    #[default]
    None,
    Elements(Box<Defaults>),
    Tuple(Vec<Defaults>),
    Object {
        values: BTreeMap<Str, Value>,
        children: BTreeMap<Str, Defaults>,
    },
}

impl Constraint {
    pub fn new(ty: Type) -> Constraint {
        Constraint { ty, defaults: Defaults::None }
    }

    pub fn list(element: Constraint) -> Constraint {
        Constraint { ty: Type::list(element.ty), defaults: element.defaults.for_each_element() }
    }

    pub fn set(element: Constraint) -> Constraint {
        Constraint { ty: Type::set(element.ty), defaults: element.defaults.for_each_element() }
    }

    pub fn map(element: Constraint) -> Constraint {
        Constraint { ty: Type::map(element.ty), defaults: element.defaults.for_each_element() }
    }

    pub fn tuple(elements: impl IntoIterator<Item = Constraint>) -> Constraint {
        let (types, defaults): (Vec<_>, Vec<_>) = elements.into_iter().map(|each| (each.ty, each.defaults)).unzip();
        let defaults = if defaults.iter().all(Defaults::is_none) { Defaults::None } else { Defaults::Tuple(defaults) };
        Constraint { ty: Type::tuple(types), defaults }
    }

    pub fn object(attributes: impl IntoIterator<Item = AttributeConstraint>) -> Constraint {
        let mut types = Vec::new();
        let mut optional = Vec::new();
        let mut values = BTreeMap::new();
        let mut children = BTreeMap::new();
        for attribute in attributes {
            let name = attribute.name;
            let Constraint { ty, defaults } = attribute.constraint;
            optional.extend(attribute.optional.then(|| name.clone()));
            values.extend(attribute.default.map(|default| (name.clone(), defaults.apply(&default))));
            children.extend((!defaults.is_none()).then(|| (name.clone(), defaults)));
            types.push((name, ty));
        }
        let has_defaults = !values.is_empty() || !children.is_empty();
        let defaults = if has_defaults { Defaults::Object { values, children } } else { Defaults::None };
        Constraint { ty: Type::object_with_optional(types, optional), defaults }
    }

    /// Fills in the attributes that are missing or null. The result still has to be converted.
    pub fn apply_defaults(&self, value: &Value) -> Value {
        self.defaults.apply(value)
    }

    /// Applies the defaults, then converts.
    pub fn convert(&self, value: &Value) -> Result<Value, ConvertError> {
        convert(&self.apply_defaults(value), &self.ty)
    }
}

impl From<Type> for Constraint {
    fn from(ty: Type) -> Constraint {
        Constraint::new(ty)
    }
}

impl Defaults {
    pub fn is_none(&self) -> bool {
        matches!(self, Defaults::None)
    }

    fn for_each_element(self) -> Defaults {
        if self.is_none() { self } else { Defaults::Elements(Box::new(self)) }
    }

    fn apply(&self, value: &Value) -> Value {
        let (bare, marks) = value.unmark();
        let filled = match (bare.as_seq(), bare.as_entries()) {
            _ if self.is_none() => return value.clone(),
            (Some(seq), _) => {
                Value::tuple(seq.iter().enumerate().map(|(index, each)| self.at_index(index).apply(each)).collect())
            }
            (_, Some(entries)) => {
                let mut all: BTreeMap<_, _> =
                    entries.iter().map(|(key, each)| (key.clone(), self.at_key(key).apply(each))).collect();
                self.fill(&mut all);
                Value::object(all)
            }
            _ => return value.clone(),
        };
        restore_collection(bare.type_ref(), filled).with_marks(marks)
    }

    fn fill(&self, attributes: &mut BTreeMap<Str, Value>) {
        let Defaults::Object { values, .. } = self else { return };
        for (name, default) in values {
            let value = attributes.entry(name.clone()).or_insert_with(Value::null);
            if value.is_null() {
                *value = default.clone();
            } else if !default.is_null() {
                *value = value.refine_not_null();
            }
        }
    }

    fn at_index(&self, index: usize) -> &Defaults {
        match self {
            Defaults::Elements(each) => each,
            Defaults::Tuple(all) => all.get(index).unwrap_or(&Defaults::None),
            _ => &Defaults::None,
        }
    }

    fn at_key(&self, key: &str) -> &Defaults {
        match self {
            Defaults::Elements(each) => each,
            Defaults::Object { children, .. } => children.get(key).unwrap_or(&Defaults::None),
            _ => &Defaults::None,
        }
    }
}

/// Makes a list, set or map of `filled` again, if it was one and its elements still have a type in common.
fn restore_collection(original: &Type, filled: Value) -> Value {
    let Some(element) = original.element() else { return filled };
    let types = filled.type_ref().children();
    let element = if types.is_empty() { Some(element.clone()) } else { unify(types) };
    element.and_then(|element| convert(&filled, &original.with_element(element)).ok()).unwrap_or(filled)
}
