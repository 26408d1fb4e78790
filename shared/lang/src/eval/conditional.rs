//! `condition ? yes : no`. Both results decide the type, and lend their marks, whichever is chosen.

use hectare_value::{Bound, Marks, Refinements, Type, Value, unify};

use super::Evaluator;
use crate::cache::is_large;
use crate::functions::Phase;
use crate::{Cache, Diagnostic, Expr};

impl Evaluator<'_> {
    pub(super) fn conditional(&mut self, condition: &Expr, yes: &Expr, no: &Expr) -> Value {
        let mut marks = Marks::NONE;
        let test = self.primitive(condition, &Type::Bool, "Invalid condition", &mut marks);
        let choice = test.as_ref().and_then(Value::as_bool);
        let first = if choice == Some(true) { self.value(yes) } else { self.unchosen(yes, choice) };
        let second = if choice == Some(false) { self.value(no) } else { self.unchosen(no, choice) };
        marks |= first.marks() | second.marks();
        let Some(ty) = result_type(&first, &second, self.cache()) else {
            return self.inconsistent(yes, no, &first, &second);
        };
        let (chosen, expr) = match choice {
            Some(true) => (first, yes),
            Some(false) => (second, no),
            None if test.is_none() => return Value::unknown(ty),
            None => return either(first.unmark().0, second.unmark().0, ty).with_marks(marks),
        };
        match self.cache().convert(&chosen, &ty) {
            Ok(converted) => converted.with_marks(marks),
            Err(problem) => {
                self.fail(
                    expr,
                    "Inconsistent conditional result types",
                    format!("This result is unsuitable: {problem}."),
                );
                Value::unknown(ty)
            }
        }
    }

    /// Its errors are ignored. But a withheld file fails a plan whose apply may yet choose this result.
    fn unchosen(&mut self, result: &Expr, choice: Option<bool>) -> Value {
        let (value, errors) = self.attempt(result);
        let is_planning = || self.scope.is_some_and(|scope| matches!(scope.host().phase(), Phase::Plan { .. }));
        if choice.is_none() && !errors.is_empty() && is_planning() {
            self.pass_on_withheld(&errors);
        }
        value
    }

    fn inconsistent(&mut self, yes: &Expr, no: &Expr, first: &Value, second: &Value) -> Value {
        let first_type = first.type_ref();
        let second_type = second.type_ref();
        let how = match self.may_show(first) && self.may_show(second) {
            true => difference(first_type, second_type),
            false => format!("they are {} and {}", first_type.kind_name(), second_type.kind_name()),
        };
        let detail = format!("The results for true and for false must have a type in common, but {how}.");
        self.report(Diagnostic::error("Inconsistent conditional result types", detail).at(yes.span().to(no.span())));
        Value::dynamic()
    }
}

fn result_type(first: &Value, second: &Value, cache: &Cache) -> Option<Type> {
    let is_bare_null = |value: &Value| matches!(value, Value::Null(Type::Dynamic));
    match (first.ty(), second.ty()) {
        (_, ty) if is_bare_null(first) => Some(ty),
        (ty, _) if is_bare_null(second) => Some(ty),
        (Type::Dynamic, _) | (_, Type::Dynamic) => Some(Type::Dynamic),
        (ty, other) if !is_large(first) && ty == other => Some(ty),
        _ => cache.unify(&[first.clone(), second.clone()]),
    }
}

/// What can be promised of a value that will be one of the two.
fn either(first: &Value, second: &Value, ty: Type) -> Value {
    if first.is_null() && second.is_null() {
        return Value::Null(ty);
    }
    let a = first.range();
    let b = second.range();
    let mut promises = Refinements { not_null: a.not_null && b.not_null, ..Refinements::default() };
    if first.type_ref() == second.type_ref() && !first.is_null() && !second.is_null() {
        promises.min = a.min.zip(b.min).map(|(a, b)| looser(a, b, std::cmp::Ordering::Less));
        promises.max = a.max.zip(b.max).map(|(a, b)| looser(a, b, std::cmp::Ordering::Greater));
        promises.min_length = a.min_length.min(b.min_length);
        promises.max_length = a.max_length.zip(b.max_length).map(|(a, b)| a.max(b));
    }
    Value::refined(ty, promises)
}

/// Of two bounds, the one that lies further `outward`.
fn looser(a: Bound, b: Bound, outward: std::cmp::Ordering) -> Bound {
    match a.number.cmp(&b.number) {
        std::cmp::Ordering::Equal => Bound { inclusive: a.inclusive || b.inclusive, ..a },
        order if order == outward => a,
        _ => b,
    }
}

/// Where two types that cannot be unified part ways.
fn difference(first: &Type, second: &Type) -> String {
    let clash = |a: &Type, b: &Type| unify(&[a.clone(), b.clone()]).is_none();
    match (first, second) {
        (Type::Object(a), Type::Object(b)) => {
            let lone = a.names().iter().chain(b.names()).find(|name| a.get(name).is_none() || b.get(name).is_none());
            if let Some(name) = lone {
                return format!("only one has the attribute {name:?}");
            }
            if let Some(((name, a), (_, b))) = a.iter().zip(b.iter()).find(|(a, b)| clash(a.1, b.1)) {
                return format!("in the attribute {name:?} {}", difference(a, b));
            }
        }
        (Type::Tuple(a), Type::Tuple(b)) if a.len() != b.len() => {
            return format!("they are tuples of {} and {} elements that make no list", a.len(), b.len());
        }
        (Type::Tuple(a), Type::Tuple(b)) => {
            if let Some(index) = a.iter().zip(b.iter()).position(|(a, b)| clash(a, b)) {
                return format!("at index {index} {}", difference(&a[index], &b[index]));
            }
        }
        _ => {}
    }
    format!("they are {} and {}", first.friendly_name(), second.friendly_name())
}
