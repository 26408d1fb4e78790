//! Shares the result of a long `for` or splat among all places where it goes over the same collection, and where the
//! names in its body have the same values.

use hectare_value::Value;

use super::Evaluator;
use crate::cache::{Key, Operation, SameExpr};
use crate::expr::For;
use crate::{Expr, Span, Traversal};

/// A shorter loop costs about as much as looking up the names in its body.
const LEAST_ROUNDS: usize = 16;

/// A loop, and what its body may refer to.
pub(super) enum Loop<'e> {
    For(&'e For),
    /// With the place of its `[*]`.
    Splat(Span),
}

impl Evaluator<'_> {
    pub(super) fn shared_loop(
        &mut self,
        kind: Loop,
        whole: &Expr,
        collection: &Value,
        run: impl FnOnce(&mut Self) -> Value,
    ) -> Value {
        if collection.unmark().0.children().len() < LEAST_ROUNDS {
            return run(self);
        }
        let key = self.key_of(kind, whole, collection);
        if let Some(result) = self.cache().get(&key) {
            return result;
        }
        let impure_calls = self.budget.impure_calls;
        let known = self.errors.len();
        let result = run(self);
        if self.budget.impure_calls == impure_calls && self.errors.len() == known && self.budget.exceeded.is_none() {
            self.cache().insert(key, result.clone());
        }
        result
    }

    fn key_of(&mut self, kind: Loop, whole: &Expr, collection: &Value) -> Key {
        let mut inputs = vec![collection.clone()];
        let outer = std::mem::replace(&mut self.speculating, true);
        let mut visit = |traversal: &Traversal| {
            // Equal values mean the same only if as many steps have led to them.
            let reached = self.as_far_as_valid(traversal);
            inputs.extend(
                reached.map_or([Value::null(), Value::null()], |(value, steps)| [value, Value::int(steps as i64)]),
            );
        };
        let place = match kind {
            Loop::For(each) => {
                let mut bound = each.key_name.iter().chain([&each.value_name]).cloned().collect();
                let body = each.key.iter().chain([&each.value]).chain(&each.condition);
                body.for_each(|part| part.free_traversals(&mut bound, &mut visit));
                whole.span()
            }
            Loop::Splat(place) => {
                whole.traversals(&mut visit);
                place
            }
        };
        self.speculating = outer;
        Key::new(Operation::Expression(SameExpr(whole.clone()), place), &inputs)
    }
}
