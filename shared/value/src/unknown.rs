//! Values that are not known until apply, and what is known about them already.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use crate::{Number, Str, Type, Value};

/// A list of exactly this many unknowns or fewer is spelled out, as the peers do; a longer one stays unknown.
const LONGEST_SPELLED_OUT_LIST: usize = 1 << 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unknown {
    ty: Type,
    refinements: Option<Arc<Refinements>>,
}

/// Promises about an unknown's final value. The default promises nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Refinements {
    pub not_null: bool,
    /// Of a string. See [`crate::stable_prefix`].
    pub prefix: Str,
    /// Of a number.
    pub min: Option<Bound>,
    pub max: Option<Bound>,
    /// Of a list, set or map.
    pub min_length: usize,
    pub max_length: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bound {
    pub number: Number,
    pub inclusive: bool,
}

impl Unknown {
    pub fn ty(&self) -> &Type {
        &self.ty
    }

    pub fn refinements(&self) -> &Refinements {
        static NONE: LazyLock<Refinements> = LazyLock::new(Refinements::default);
        self.refinements.as_deref().unwrap_or(&NONE)
    }

    pub fn is_refined(&self) -> bool {
        self.refinements.is_some()
    }

    /// Whether this could turn out to be `known`, judging by its type and refinements.
    pub fn could_be(&self, known: &Value) -> bool {
        let known = known.unmark().0;
        let promised = self.refinements();
        match known {
            Value::Null(_) => !promised.not_null,
            _ if !known.type_ref().conforms_to(&self.ty) && !known.summary().has_unknown_type => false,
            Value::String(text) => text.starts_with(promised.prefix.as_str()),
            Value::Number(number) => {
                promised.min.as_ref().is_none_or(|min| *number > min.number || min.inclusive && *number == min.number)
                    && (promised.max.as_ref())
                        .is_none_or(|max| *number < max.number || max.inclusive && *number == max.number)
            }
            _ => {
                let (least, most) = known.length_bounds();
                most.is_none_or(|most| most >= promised.min_length)
                    && promised.max_length.is_none_or(|max| least <= max)
            }
        }
    }
}

impl Refinements {
    pub fn not_null() -> Refinements {
        Refinements { not_null: true, ..Refinements::default() }
    }

    /// Only those that make sense for `ty`.
    fn applicable_to(self, ty: &Type) -> Refinements {
        let nullness = Refinements { not_null: self.not_null, ..Refinements::default() };
        match ty {
            Type::Dynamic => Refinements::default(),
            Type::String => Refinements { prefix: self.prefix, ..nullness },
            Type::Number => {
                let finite = |bound: &Bound| !bound.number.is_infinite();
                Refinements { min: self.min.filter(finite), max: self.max.filter(finite), ..nullness }
            }
            Type::List(_) | Type::Set(_) | Type::Map(_) => {
                Refinements { min_length: self.min_length, max_length: self.max_length, ..nullness }
            }
            _ => nullness,
        }
    }

    /// The known value, if the promises leave only one.
    fn sole_value(&self, ty: &Type) -> Option<Value> {
        if !self.not_null {
            return None;
        }
        if let Some(min) = self.min.as_ref().filter(|min| min.inclusive && self.min == self.max) {
            return Some(Value::Number(min.number.clone()));
        }
        let length = self.max_length.filter(|max| *max == self.min_length)?;
        match (ty, length) {
            (Type::Map(element), 0) => Some(Value::map(Type::clone(element), [])),
            (Type::List(element), 0..=LONGEST_SPELLED_OUT_LIST) | (Type::Set(element), 0..=1) => {
                Some(Value::sequence(ty, vec![Value::unknown(Type::clone(element)); length]))
            }
            _ => None,
        }
    }
}

impl Value {
    pub fn unknown(ty: Type) -> Value {
        Value::Unknown(Unknown { ty, refinements: None })
    }

    /// An unknown whose type is unknown too.
    pub fn dynamic() -> Value {
        Value::unknown(Type::Dynamic)
    }

    pub fn unknown_not_null(ty: Type) -> Value {
        Value::refined(ty, Refinements::not_null())
    }

    /// An unknown with promises, or the known value if they leave only one. An untyped unknown takes none.
    pub fn refined(ty: Type, refinements: Refinements) -> Value {
        let refinements = refinements.applicable_to(&ty);
        if refinements == Refinements::default() {
            return Value::unknown(ty);
        }
        refinements
            .sole_value(&ty)
            .unwrap_or_else(|| Value::Unknown(Unknown { ty, refinements: Some(refinements.into()) }))
    }

    /// If unknown, promised not to be null. Anything else stays as it is.
    pub fn refine_not_null(&self) -> Value {
        match self.unmark() {
            (Value::Unknown(unknown), marks) if !unknown.refinements().not_null => {
                let refinements = Refinements { not_null: true, ..unknown.refinements().clone() };
                Value::refined(unknown.ty.clone(), refinements).with_marks(marks)
            }
            _ => self.clone(),
        }
    }

    pub fn is_definitely_not_null(&self) -> bool {
        match self.unmark().0 {
            Value::Unknown(unknown) => unknown.refinements().not_null,
            known => !known.is_null(),
        }
    }

    /// The tightest promises that hold for this value, be it known or not.
    pub fn range(&self) -> Refinements {
        let not_null = Refinements::not_null();
        match self.unmark().0 {
            Value::Unknown(unknown) => unknown.refinements().clone(),
            Value::Null(_) => Refinements::default(),
            Value::String(text) => Refinements { prefix: text.clone(), ..not_null },
            Value::Number(number) => {
                let bound = Some(Bound { number: number.clone(), inclusive: true });
                Refinements { min: bound.clone(), max: bound, ..not_null }
            }
            Value::Bool(_) => not_null,
            collection => {
                let (min_length, max_length) = collection.length_bounds();
                Refinements { min_length, max_length, ..not_null }
            }
        }
    }

    /// The fewest and the most elements that a collection can have. Unknown elements of a set may prove equal.
    pub fn length_bounds(&self) -> (usize, Option<usize>) {
        match self.unmark().0 {
            Value::Unknown(Unknown { ty: ty @ (Type::Tuple(_) | Type::Object(_)), .. }) => {
                (ty.children().len(), Some(ty.children().len()))
            }
            Value::Unknown(unknown) => (unknown.refinements().min_length, unknown.refinements().max_length),
            Value::Set(elements) if !self.is_wholly_known() => (1, Some(elements.len())),
            known => (known.children().len(), Some(known.children().len())),
        }
    }

    /// The number of elements of a collection, as a value: possibly unknown, and with the collection's own marks.
    pub fn length(&self) -> Value {
        let (least, most) = self.length_bounds();
        if most == Some(least) {
            return Value::Number(least.into()).with_marks(self.marks());
        }
        let bound = |length: usize| Bound { number: length.into(), inclusive: true };
        let most = most.unwrap_or(i64::MAX as usize);
        let promised = Refinements { min: Some(bound(least)), max: Some(bound(most)), ..Refinements::not_null() };
        Value::refined(Type::Number, promised).with_marks(self.marks())
    }
}
