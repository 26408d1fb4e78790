//! Remembers the parts of expressions that are the same for every instance of a block and every round of a loop.

use std::cell::RefCell;

use hectare_value::Value;
use rustc_hash::FxHashMap;

use super::Evaluator;
use crate::{Diagnostic, Expr};

/// Valid for as long as every name but `count`, `each` and `self` keeps its value.
#[derive(Default)]
pub struct Memo(RefCell<FxHashMap<usize, Entry>>);

struct Entry {
    /// Keeps the address that is this entry's key from being used again.
    _expr: Expr,
    value: Value,
    errors: Vec<Diagnostic>,
}

impl Evaluator<'_> {
    pub(super) fn is_worth_remembering(&self, expr: &Expr) -> bool {
        !self.remembering
            && expr.is_steady()
            && match self.bindings.as_slice() {
                [] => self.scope.is_some_and(|scope| scope.memo().is_some()),
                bindings => !bindings.iter().any(|(name, _)| expr.root_names().contains(name)),
            }
    }

    pub(super) fn remembered(&mut self, expr: &Expr) -> Value {
        let shared = self.scope.and_then(|scope| scope.memo());
        if let Some(entry) = shared.unwrap_or(&self.own_memo).0.borrow().get(&expr.identity()) {
            self.errors.extend_from_slice(&entry.errors);
            return entry.value.clone();
        }
        let known = self.errors.len();
        let impure_calls = self.budget.impure_calls;
        self.remembering = true;
        let value = self.compute(expr);
        self.remembering = false;
        // Only now is it known whether a template called an impure function.
        if self.budget.impure_calls == impure_calls && self.budget.exceeded.is_none() {
            let entry = Entry { _expr: expr.clone(), value: value.clone(), errors: self.errors[known..].to_vec() };
            shared.unwrap_or(&self.own_memo).0.borrow_mut().insert(expr.identity(), entry);
        }
        value
    }
}
