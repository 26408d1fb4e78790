//! `count`, `for_each` and `enabled`. Unknown or failed is never taken for empty: that would plan deletions.

use hectare_config::Repetition;
use hectare_lang::Diagnostic;
use hectare_model::Key;
use hectare_value::{Marks, Str, Type, Value, convert};

use super::{Site, UnknownKeys};
use crate::failure::Attempt;

pub const MOST_IN_A_BLOCK: usize = 2_000_000;
/// Over all resources and all blocks of all module instances.
const MOST_IN_A_RUN: usize = 10_000_000;

pub struct Expansion {
    pub shape: Shape,
    /// Sorted by key. If the keys are not known, one instance with an unknown key.
    pub instances: Vec<Repeat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Single,
    Enabled,
    Count,
    ForEach,
}

#[derive(Clone)]
pub struct Repeat {
    pub key: Key,
    /// `each.value`.
    pub value: Option<Value>,
}

impl Site<'_> {
    /// `weight` is how many cells each instance brings.
    pub async fn expand(&self, repetition: &Repetition, weight: usize) -> Attempt<Expansion> {
        let shape = Shape::of(repetition);
        let Some(expr) = repetition.expr() else { return Ok(Expansion { shape, instances: vec![Repeat::SINGLE] }) };
        let single = Repeat::SINGLE;
        let name = shape.argument();
        let scope = self.scope(&single);
        let refuse = |detail: String| Diagnostic::error(format!("Invalid {name} argument"), detail).at(expr.span());
        let instances = shape.instances(&scope.value(expr).await?).map_err(|detail| scope.fail(refuse(detail)))?;
        let instances = match instances {
            _ if self.walk.is_validating() => vec![Repeat::unknown()],
            Some(instances) => instances,
            None if self.walk.rules.unknown_keys == UnknownKeys::StandIn => vec![Repeat::unknown()],
            None => {
                let detail = format!("The {name:?} value depends on attributes that are known only after apply.");
                let hint =
                    "use -allow-deferral to plan the rest now and this in a later round, or -target what it depends on";
                return Err(scope.fail(refuse(detail).hint(hint)));
            }
        };
        if !self.count_instances(instances.len().saturating_mul(weight)) {
            return Err(scope
                .fail(refuse(format!("A run is limited to {MOST_IN_A_RUN} instances of all its blocks together."))));
        }
        Ok(Expansion { shape, instances })
    }

    /// Counts them, unless the run would pass its limit.
    pub fn count_instances(&self, count: usize) -> bool {
        let total = self.walk.instances.get().saturating_add(count);
        if total <= MOST_IN_A_RUN {
            self.walk.instances.set(total);
        }
        total <= MOST_IN_A_RUN
    }
}

impl Expansion {
    pub fn is_known(&self) -> bool {
        self.instances.first().is_none_or(|instance| instance.key != Key::Unknown)
    }

    pub fn position(&self, key: &Key) -> Option<usize> {
        self.instances.binary_search_by(|instance| instance.key.cmp(key)).ok()
    }

    /// The block's value, from those of its instances.
    pub fn assemble(&self, mut values: Vec<Value>) -> Value {
        let attribute = |(instance, value): (&Repeat, Value)| match &instance.key {
            Key::Str(key) => Some((key.clone(), value)),
            _ => None,
        };
        match self.shape {
            _ if !self.is_known() => Value::dynamic(),
            Shape::Single | Shape::Enabled => values.pop().unwrap_or_else(Value::null),
            Shape::Count => Value::tuple(values),
            Shape::ForEach => Value::object(self.instances.iter().zip(values).filter_map(attribute)),
        }
    }
}

impl Shape {
    pub fn of(repetition: &Repetition) -> Shape {
        match repetition {
            Repetition::Single => Shape::Single,
            Repetition::Enabled(_) => Shape::Enabled,
            Repetition::Count(_) => Shape::Count,
            Repetition::ForEach(_) => Shape::ForEach,
        }
    }

    pub fn fits(self, key: &Key) -> bool {
        matches!(
            (self, key),
            (Shape::Single | Shape::Enabled, Key::None) | (Shape::Count, Key::Int(_)) | (Shape::ForEach, Key::Str(_))
        )
    }

    fn argument(self) -> &'static str {
        match self {
            Shape::Single | Shape::Enabled => "enabled",
            Shape::Count => "count",
            Shape::ForEach => "for_each",
        }
    }

    /// None if the keys are not known.
    fn instances(self, value: &Value) -> Result<Option<Vec<Repeat>>, String> {
        let (value, marks) = value.unmark();
        let name = self.argument();
        if marks.contains(Marks::EPHEMERAL) {
            return Err(format!("The {name:?} value is ephemeral, so it could differ between plan and apply."));
        }
        if marks.contains(Marks::SENSITIVE) && self != Shape::Count {
            return Err(format!("The {name:?} value is sensitive, and would show in the addresses of the instances."));
        }
        if value.is_null() {
            return Err(format!("The {name:?} value is null."));
        }
        let typed = |ty| convert(value, ty).map_err(|error| format!("The {name:?} value is unsuitable: {error}."));
        match self {
            Shape::Single | Shape::Enabled => {
                Ok(typed(&Type::Bool)?.as_bool().map(|enabled| enabled.then_some(Repeat::SINGLE).into_iter().collect()))
            }
            Shape::Count => counted(&typed(&Type::Number)?),
            Shape::ForEach => keyed(value),
        }
    }
}

fn counted(count: &Value) -> Result<Option<Vec<Repeat>>, String> {
    let Some(count) = count.as_number() else { return Ok(None) };
    match count.to_i64() {
        Some(count) if count > MOST_IN_A_BLOCK as i64 => Err(too_many()),
        Some(count) if count >= 0 => {
            Ok(Some((0..count).map(|index| Repeat { key: Key::Int(index), value: None }).collect()))
        }
        _ => Err(format!("The \"count\" value must be a whole number from 0 to {MOST_IN_A_BLOCK}.")),
    }
}

fn keyed(value: &Value) -> Result<Option<Vec<Repeat>>, String> {
    let unsuitable = |what: &str| format!("The \"for_each\" value must be a map or a set of strings, not a {what}.");
    if value.children().len() > MOST_IN_A_BLOCK {
        return Err(too_many());
    }
    let repeat = |key: &Str, value: &Value| Repeat { key: Key::Str(key.clone()), value: Some(value.clone()) };
    match value {
        Value::Map(entries) | Value::Object(entries) => {
            Ok(Some(entries.iter().map(|(key, value)| repeat(key, value)).collect()))
        }
        Value::Set(_) if !value.is_wholly_known() => Ok(None),
        Value::Set(elements) => {
            let element = |element: &Value| match element {
                Value::String(key) => Ok(repeat(key, element)),
                _ if element.is_null() => Err(unsuitable("set that holds null")),
                _ => Err(unsuitable(&value.ty().friendly_name())),
            };
            elements.iter().map(element).collect::<Result<_, _>>().map(Some)
        }
        Value::Unknown(_) if matches!(value.ty(), Type::Dynamic | Type::Map(_) | Type::Object(_) | Type::Set(_)) => {
            Ok(None)
        }
        _ => Err(unsuitable(&value.ty().friendly_name())),
    }
}

fn too_many() -> String {
    format!("A block is limited to {MOST_IN_A_BLOCK} instances.")
}

impl Repeat {
    pub const SINGLE: Repeat = Repeat { key: Key::None, value: None };

    pub fn unknown() -> Repeat {
        Repeat { key: Key::Unknown, value: Some(Value::dynamic()) }
    }

    pub fn index(&self) -> Option<Value> {
        match self.key {
            Key::Int(index) => Some(Value::int(index)),
            Key::Unknown => Some(Value::unknown(Type::Number)),
            _ => None,
        }
    }

    pub fn each_key(&self) -> Option<Value> {
        match &self.key {
            Key::Str(key) => Some(Value::String(key.clone())),
            Key::Unknown => Some(Value::unknown(Type::String)),
            // An import may go over a list, or a set of anything.
            Key::Int(index) => Some(Value::int(*index)),
            Key::None => self.value.clone(),
        }
    }
}
