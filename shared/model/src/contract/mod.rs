//! The provider contract: what a provider is given to plan from, and what its answers must satisfy.
//!
//! Values here have no marks unless a function says so.

mod compatible;
mod ignore;
mod likeness;
mod propose;
mod stored;
#[cfg(test)]
mod tests;
mod valid;

pub use compatible::check_compatible;
use hectare_lang::schema::Nesting;
use hectare_value::{Path, PathStep, Str, Value};
pub use ignore::{config_ignoring, plan_ignoring};
pub use propose::{planned_data, proposed};
pub use stored::{check_storable, check_write_only, marked, misplaced_ephemerals, normalized, storable};
pub use valid::{check_plan, replace_paths};

/// One way in which an answer breaks the contract. It names no value, since that might be a secret.
#[derive(Clone, Debug, PartialEq)]
pub struct Breach {
    pub path: Path,
    pub problem: &'static str,
}

/// Collects breaches while walking a value.
#[derive(Default)]
struct Audit {
    here: Path,
    breaches: Vec<Breach>,
}

impl Audit {
    fn report(&mut self, problem: &'static str) {
        self.breaches.push(Breach { path: self.here.clone(), problem });
    }

    fn at(&mut self, step: PathStep, check: impl FnOnce(&mut Audit)) {
        self.here.0.push(step);
        check(self);
        self.here.0.pop();
    }

    fn passes(check: impl FnOnce(&mut Audit)) -> bool {
        Audit::of(check).is_empty()
    }

    fn of(check: impl FnOnce(&mut Audit)) -> Vec<Breach> {
        let mut audit = Audit::default();
        check(&mut audit);
        audit.breaches
    }
}

/// The object with each member changed. Anything else stays as it is.
pub fn map_members(object: &Value, mut change: impl FnMut(&Str, &Value) -> Value) -> Value {
    match object.as_entries() {
        Some(entries) => object.with_children(entries.iter().map(|(name, member)| change(name, member)).collect()),
        None => object.clone(),
    }
}

/// The value of a nested block or nested attribute, with each object in it changed.
pub fn map_nested(nesting: Nesting, value: &Value, change: impl Fn(&Value) -> Value) -> Value {
    if is_single(nesting) { change(value) } else { value.map_children(change) }
}

fn is_single(nesting: Nesting) -> bool {
    matches!(nesting, Nesting::Single | Nesting::Group)
}

/// What `step` leads to in `parent`. Where there is nothing, it is a null like `model`, or unknown if the parent is.
fn counterpart(parent: &Value, step: &PathStep, model: &Value) -> Value {
    match parent.position_of(step) {
        Some(position) => parent.children()[position].clone(),
        None if parent.is_known() => Value::Null(model.ty()),
        None => Value::unknown(model.ty()),
    }
}

/// Whether two collections have the same keys or the same length.
fn have_same_shape(a: &Value, b: &Value) -> bool {
    a.children().len() == b.children().len()
        && a.as_entries().map(|entries| entries.keys()) == b.as_entries().map(|entries| entries.keys())
}
