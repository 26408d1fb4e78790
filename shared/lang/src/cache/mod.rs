//! Remembers work on large values, so that doing it for each instance or in each round of a loop costs it only once.
//!
//! A result is found by its operation and all of its inputs, so it holds wherever they meet again: in another module
//! instance, block or loop. That sets this apart from a [`Memo`](crate::Memo), which goes by the expression alone.
//! Forgetting is always safe. Entries live in two generations, and one that is used moves to the young one.

mod input;
mod positions;

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use hectare_value::{Constraint, ConvertError, Type, Value, convert, unify};
use rustc_hash::FxHashMap;

use self::input::Input;
pub(crate) use self::input::is_large;
pub(crate) use self::positions::Positions;
use crate::{Expr, Span, Suggester};

/// A generation ends when its new entries hold this many values.
const GENERATION_WEIGHT: usize = 1 << 19;
/// No entry counts for more, so that a generation has room for several, however large they are.
const MAX_WEIGHT: usize = GENERATION_WEIGHT / 16;

/// It is valid for one configuration and one [`Host`](crate::functions::Host).
#[derive(Default)]
pub struct Cache {
    generations: RefCell<Generations>,
    pub(crate) suggester: Suggester,
}

#[derive(Default)]
struct Generations {
    young: FxHashMap<Key, Rc<dyn Any>>,
    old: FxHashMap<Key, Rc<dyn Any>>,
    weight: usize,
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Key(Operation, Vec<Input>);

#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Call(&'static str),
    /// The `for`, the splat or the type constraint at this place in an expression.
    Expression(SameExpr, Span),
    /// The conversion to the type constraint that is declared at this place.
    Constrain(Span),
    Convert,
    Unify,
    Unmark,
    Compare,
    Index,
}

/// Holding the expression keeps its address from being used again.
pub(crate) struct SameExpr(pub Expr);

impl Cache {
    /// The value with the defaults and the type of the constraint that is declared at `place`.
    pub fn constrain(&self, value: &Value, constraint: &Constraint, place: Span) -> Result<Value, ConvertError> {
        self.recall(Operation::Constrain(place), std::slice::from_ref(value), || constraint.convert(value))
    }

    pub(crate) fn convert(&self, value: &Value, ty: &Type) -> Result<Value, ConvertError> {
        if ty.is_dynamic() || !is_large(value) {
            return convert(value, ty);
        }
        self.recall(Operation::Convert, &[value.clone(), Value::Null(ty.clone())], || convert(value, ty))
    }

    /// The type that all of these values convert to, if there is one.
    pub(crate) fn unify(&self, values: &[Value]) -> Option<Type> {
        let compute = || unify(&values.iter().map(Value::ty).collect::<Vec<_>>());
        if !values.iter().any(is_large) {
            return compute();
        }
        let inputs: Vec<Value> = values.iter().map(|value| as_far_as_it_unifies(value, values)).collect();
        self.recall(Operation::Unify, &inputs, compute)
    }

    pub(crate) fn unmark_deep(&self, value: &Value) -> Value {
        match value.unmark().0 {
            bare if !bare.contains_marks() => bare.clone(),
            bare => self.recall(Operation::Unmark, std::slice::from_ref(bare), || bare.unmark_deep()),
        }
    }

    pub(crate) fn try_equals(&self, left: &Value, right: &Value) -> Option<bool> {
        if !is_large(left) || !is_large(right) {
            return left.try_equals(right);
        }
        self.recall(Operation::Compare, &[left.clone(), right.clone()], || left.try_equals(right))
    }

    /// An index of the elements of an unmarked list, set or tuple.
    pub(crate) fn positions(&self, sequence: &Value) -> Rc<Positions> {
        self.recall(Operation::Index, std::slice::from_ref(sequence), || Rc::new(Positions::of(sequence.children())))
    }

    /// `compute` must depend on nothing but the operation and the inputs. Work on small values is just done.
    pub(crate) fn recall<T: Clone + 'static>(
        &self,
        operation: Operation,
        inputs: &[Value],
        compute: impl FnOnce() -> T,
    ) -> T {
        if !inputs.iter().any(is_large) {
            return compute();
        }
        let key = Key::new(operation, inputs);
        self.get(&key).unwrap_or_else(|| {
            let result = compute();
            self.insert(key, result.clone());
            result
        })
    }

    pub(crate) fn get<T: Clone + 'static>(&self, key: &Key) -> Option<T> {
        let mut generations = self.generations.borrow_mut();
        if let Some((key, result)) = generations.old.remove_entry(key) {
            generations.young.insert(key, result);
        }
        generations.young.get(key)?.downcast_ref().cloned()
    }

    pub(crate) fn insert<T: 'static>(&self, key: Key, result: T) {
        let mut generations = self.generations.borrow_mut();
        if generations.weight >= GENERATION_WEIGHT {
            generations.old = std::mem::take(&mut generations.young);
            generations.weight = 0;
        }
        // Most results are about as large as their inputs, but one of a loop or a product may be far larger.
        let any: &dyn Any = &result;
        let value = any.downcast_ref::<Value>().or_else(|| any.downcast_ref::<FunctionResult>()?.as_ref().ok());
        let weight: usize = key.1.iter().map(|input| &input.0).chain(value).map(Value::size).sum();
        generations.weight += weight.min(MAX_WEIGHT);
        generations.young.insert(key, Rc::new(result));
    }
}

type FunctionResult = Result<Value, crate::CallError>;

impl Key {
    pub fn new(operation: Operation, inputs: &[Value]) -> Key {
        Key(operation, inputs.iter().cloned().map(Input).collect())
    }
}

impl PartialEq for SameExpr {
    fn eq(&self, other: &SameExpr) -> bool {
        self.0.identity() == other.0.identity()
    }
}

impl Eq for SameExpr {}

impl std::hash::Hash for SameExpr {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.identity().hash(state);
    }
}

/// Of a small value only the type matters. Objects of different sizes can only become maps, so not even their
/// attributes' names do.
fn as_far_as_it_unifies(value: &Value, all: &[Value]) -> Value {
    let width = |value: &Value| if let Value::Object(entries) = value.unmark().0 { Some(entries.len()) } else { None };
    let become_maps = || all.iter().all(|it| width(it).is_some()) && all.iter().any(|it| width(it) != width(value));
    match value {
        _ if is_large(value) => value.clone(),
        _ if become_maps() => Value::tuple(value.type_ref().children().iter().cloned().map(Value::Null).collect()),
        _ => Value::Null(value.ty()),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn what_is_in_use_stays_while_the_rest_is_forgotten() {
        let cache = Cache::default();
        let large = Value::tuple(vec![Value::int(0); MAX_WEIGHT]);
        let computed = Cell::new(0);
        for round in 0..100 {
            let count = || computed.set(computed.get() + 1);
            cache.recall(Operation::Call("same"), std::slice::from_ref(&large), count);
            cache.recall(Operation::Call("other"), &[large.clone(), Value::int(round)], || ());
        }
        let generations = cache.generations.borrow();
        assert_eq!(computed.get(), 1);
        assert!(generations.young.len() + generations.old.len() < 40);
    }
}
