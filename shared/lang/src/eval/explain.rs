//! Records errors, with the values involved.

use hectare_value::{Value, quote};

use super::Evaluator;
use crate::expr::Kind;
use crate::{Diagnostic, Expr, Scope, Traversal};

const MAX_VALUES: usize = 6;

/// The references in `expr` with their values, as [`Diagnostic::values`] holds them.
pub fn describe_values(expr: &Expr, scope: &dyn Scope) -> Vec<(String, String)> {
    Evaluator::new(Some(scope)).involved(expr)
}

impl Evaluator<'_> {
    /// Records an error at `expr`, and gives the value that stands for a failure.
    pub fn fail(&mut self, expr: &Expr, summary: &str, detail: impl Into<String>) -> Value {
        self.fail_with(expr, Diagnostic::error(summary, detail))
    }

    /// The same, for an error that may have a place of its own.
    pub fn fail_with(&mut self, expr: &Expr, error: Diagnostic) -> Value {
        let mut error = error.or_at(expr.span());
        if !self.speculating && !self.concealing {
            error.values = self.involved(expr);
        }
        self.errors.push(error);
        Value::dynamic()
    }

    /// Whether a message may quote `value`.
    pub(super) fn may_show(&self, value: &Value) -> bool {
        !self.concealing && !value.contains_marks()
    }

    fn involved(&mut self, expr: &Expr) -> Vec<(String, String)> {
        let mut traversals: Vec<Traversal> = Vec::new();
        expr.traversals(&mut |traversal| {
            let is_new = traversals.iter().all(|seen| (&seen.root, &seen.steps) != (&traversal.root, &traversal.steps));
            if traversals.len() < MAX_VALUES && is_new {
                traversals.push(traversal.clone());
            }
        });
        traversals.into_iter().filter_map(|traversal| self.longest_valid(traversal)).collect()
    }

    /// Describes as much of a reference as has a value.
    fn longest_valid(&mut self, mut traversal: Traversal) -> Option<(String, String)> {
        traversal.steps.truncate(16);
        loop {
            let reference = Expr::new(Kind::Reference(traversal.clone(), Box::default()), traversal.span);
            let outer = std::mem::replace(&mut self.remembering, true);
            let (value, errors) = self.attempt(&reference);
            self.remembering = outer;
            if errors.is_empty() {
                return Some((traversal.to_string(), describe(&value)));
            }
            traversal.steps.pop()?;
        }
    }
}

fn describe(value: &Value) -> String {
    const LONGEST: usize = 80;
    match value {
        Value::Marked(marks, _) if marks.contains(hectare_value::Marks::SENSITIVE) => "has a sensitive value".into(),
        Value::Marked(..) => "has an ephemeral value".into(),
        Value::Null(_) => "is null".into(),
        Value::Unknown(_) if value.type_ref().is_dynamic() => "will be known only after apply".into(),
        Value::Unknown(_) => format!("is a {}, known only after apply", value.type_ref().friendly_name()),
        Value::Bool(flag) => format!("is {flag}"),
        Value::Number(number) => format!("is {number}"),
        Value::String(text) if text.len() > LONGEST => {
            format!("is {}...", quote(&text[..text.floor_char_boundary(LONGEST)]))
        }
        Value::String(text) => format!("is {}", quote(text)),
        _ => {
            let count = value.children().len();
            let part = if matches!(value, Value::Object(_)) { "attribute" } else { "element" };
            format!("is {} with {count} {part}{}", value.type_ref().friendly_name(), if count == 1 { "" } else { "s" })
        }
    }
}
