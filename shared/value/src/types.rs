//! Types, and the constraints written with them.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::Str;
use crate::collection::sorted_columns;

#[derive(Clone)]
pub enum Type {
    /// In a constraint, any type. Of a null or unknown value, a type that is not known.
    Dynamic,
    Bool,
    Number,
    String,
    List(Arc<Type>),
    Set(Arc<Type>),
    Map(Arc<Type>),
    Tuple(Arc<[Type]>),
    Object(Arc<ObjectType>),
}

/// The attributes of an object, sorted by name. Values of this type share its names.
#[derive(PartialEq, Eq, Hash)]
pub struct ObjectType {
    pub(crate) names: Arc<[Str]>,
    pub(crate) types: Box<[Type]>,
    optional: Box<[Str]>,
    has_dynamic: bool,
    has_optional: bool,
}

impl Type {
    pub fn list(element: Type) -> Type {
        Type::List(Arc::new(element))
    }

    pub fn set(element: Type) -> Type {
        Type::Set(Arc::new(element))
    }

    pub fn map(element: Type) -> Type {
        Type::Map(Arc::new(element))
    }

    pub fn tuple(elements: impl IntoIterator<Item = Type>) -> Type {
        Type::Tuple(elements.into_iter().collect())
    }

    pub fn object(attributes: impl IntoIterator<Item = (Str, Type)>) -> Type {
        Type::object_with_optional(attributes, [])
    }

    /// An object constraint whose `optional` attributes a conversion fills with null.
    pub fn object_with_optional(
        attributes: impl IntoIterator<Item = (Str, Type)>,
        optional: impl IntoIterator<Item = Str>,
    ) -> Type {
        let (names, types) = sorted_columns(attributes);
        let (optional, _) = sorted_columns(optional.into_iter().map(|name| (name, ())));
        let optional = optional.iter().filter(|name| names.binary_search(name).is_ok()).cloned().collect();
        Type::from_columns(names, types.into(), optional)
    }

    pub(crate) fn from_columns(names: Arc<[Str]>, types: Box<[Type]>, optional: Box<[Str]>) -> Type {
        let has_dynamic = types.iter().any(Type::has_dynamic);
        let has_optional = !optional.is_empty() || types.iter().any(Type::has_optional);
        Type::Object(Arc::new(ObjectType { names, types, optional, has_dynamic, has_optional }))
    }

    /// The element type of a list, set or map.
    pub fn element(&self) -> Option<&Type> {
        match self {
            Type::List(element) | Type::Set(element) | Type::Map(element) => Some(element),
            _ => None,
        }
    }

    pub fn as_object(&self) -> Option<&ObjectType> {
        if let Type::Object(object) = self { Some(object) } else { None }
    }

    pub fn attribute(&self, name: &str) -> Option<&Type> {
        self.as_object()?.get(name)
    }

    pub fn is_dynamic(&self) -> bool {
        matches!(self, Type::Dynamic)
    }

    pub fn is_primitive(&self) -> bool {
        matches!(self, Type::Bool | Type::Number | Type::String)
    }

    /// Whether this is a list, set or map.
    pub fn is_collection(&self) -> bool {
        self.element().is_some()
    }

    pub fn has_dynamic(&self) -> bool {
        match self {
            Type::Dynamic => true,
            Type::Object(object) => object.has_dynamic,
            _ => self.children().iter().any(Type::has_dynamic),
        }
    }

    pub fn has_optional(&self) -> bool {
        match self {
            Type::Object(object) => object.has_optional,
            _ => self.children().iter().any(Type::has_optional),
        }
    }

    /// The type of the values that meet this constraint: no attribute is optional, at any depth.
    pub fn without_optional(&self) -> Type {
        if !self.has_optional() {
            return self.clone();
        }
        match self {
            Type::Tuple(elements) => Type::tuple(elements.iter().map(Type::without_optional)),
            Type::Object(object) => object.with_types(object.types.iter().map(Type::without_optional).collect()),
            _ => self.with_element(self.element().map_or(Type::Dynamic, Type::without_optional)),
        }
    }

    /// Whether a value of this type meets `constraint` as it is, with no conversion.
    pub fn conforms_to(&self, constraint: &Type) -> bool {
        constraint.is_dynamic()
            || self.is_same(constraint)
            || self.has_shape_of(constraint)
                && self.children().iter().zip(constraint.children()).all(|(given, wanted)| given.conforms_to(wanted))
    }

    /// The name used in messages, such as `list of string`.
    pub fn friendly_name(&self) -> String {
        match self.element() {
            Some(element) => format!("{} of {}", self.kind_name(), element.friendly_name()),
            None => self.kind_name().to_owned(),
        }
    }

    /// Like [`Type::friendly_name`], for a type that is wanted: `list of any single type`.
    pub fn constraint_name(&self) -> String {
        match self.element() {
            Some(Type::Dynamic) => format!("{} of any single type", self.kind_name()),
            Some(element) => format!("{} of {}", self.kind_name(), element.constraint_name()),
            None if self.is_dynamic() => "any type".to_owned(),
            None => self.kind_name().to_owned(),
        }
    }

    /// The outermost word of the type's name.
    pub fn kind_name(&self) -> &'static str {
        match self {
            Type::Dynamic => "dynamic",
            Type::Bool => "bool",
            Type::Number => "number",
            Type::String => "string",
            Type::List(_) => "list",
            Type::Set(_) => "set",
            Type::Map(_) => "map",
            Type::Tuple(_) => "tuple",
            Type::Object(_) => "object",
        }
    }

    /// The types directly inside this one.
    pub fn children(&self) -> &[Type] {
        match self {
            Type::Tuple(elements) => elements,
            Type::Object(object) => &object.types,
            _ => self.element().map_or(&[], std::slice::from_ref),
        }
    }

    /// The same kind of collection with another element type. Other types stay as they are.
    pub fn with_element(&self, element: Type) -> Type {
        match self {
            Type::List(_) => Type::list(element),
            Type::Set(_) => Type::set(element),
            Type::Map(_) => Type::map(element),
            _ => self.clone(),
        }
    }

    /// Whether both are of one kind, with the same length or attribute names.
    pub(crate) fn has_shape_of(&self, other: &Type) -> bool {
        match (self, other) {
            (Type::Tuple(a), Type::Tuple(b)) => a.len() == b.len(),
            (Type::Object(a), Type::Object(b)) => Arc::ptr_eq(&a.names, &b.names) || a.names == b.names,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }

    pub(crate) fn is_same(&self, other: &Type) -> bool {
        match (self, other) {
            (Type::List(a), Type::List(b)) | (Type::Set(a), Type::Set(b)) | (Type::Map(a), Type::Map(b)) => {
                Arc::ptr_eq(a, b)
            }
            (Type::Tuple(a), Type::Tuple(b)) => Arc::ptr_eq(a, b),
            (Type::Object(a), Type::Object(b)) => Arc::ptr_eq(a, b),
            _ => self.is_primitive() && self.has_shape_of(other),
        }
    }

    fn optional_names(&self) -> &[Str] {
        self.as_object().map_or(&[], |object| &object.optional)
    }
}

impl ObjectType {
    pub fn get(&self, name: &str) -> Option<&Type> {
        self.position(name).map(|index| &self.types[index])
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Str, &Type)> + DoubleEndedIterator + Clone {
        self.names.iter().zip(&self.types)
    }

    pub fn names(&self) -> &[Str] {
        &self.names
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub fn is_optional(&self, name: &str) -> bool {
        self.optional.binary_search_by(|other| other.as_str().cmp(name)).is_ok()
    }

    pub fn optional(&self) -> &[Str] {
        &self.optional
    }

    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.names.binary_search_by(|other| other.as_str().cmp(name)).ok()
    }

    pub(crate) fn with_types(&self, types: Box<[Type]>) -> Type {
        Type::from_columns(self.names.clone(), types, Box::default())
    }
}

impl PartialEq for Type {
    fn eq(&self, other: &Type) -> bool {
        self.is_same(other)
            || self.has_shape_of(other)
                && self.optional_names() == other.optional_names()
                && self.children() == other.children()
    }
}

impl Eq for Type {}

impl Hash for Type {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self).hash(state);
        self.as_object().map(ObjectType::names).hash(state);
        self.children().hash(state);
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_json())
    }
}

impl fmt::Debug for ObjectType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
