//! Evaluates expressions. A failed part yields an unknown beside its error, so that independent mistakes are all found
//! and a conditional can still take the type of a branch whose error it ignores.

mod access;
mod call;
mod collections;
mod conditional;
mod explain;
mod loops;
mod memo;
mod operators;
mod template;

pub(crate) use collections::entries_of;
pub use explain::describe_values;
use hectare_value::{MAX_DEPTH, Str, Value};
pub use memo::Memo;

use crate::expr::Kind;
use crate::functions::{CallError, Host};
use crate::{Cache, Diagnostic, Diagnostics, Expr, Span, Traversal};

/// How many expressions may be under evaluation inside one another, through every template that calls another.
const MAX_RECURSION: usize = 600;
/// How often the bodies of `for` and `dynamic` may run for one expression or block.
const MAX_ITERATIONS: usize = 30_000_000;
/// How many values a result may hold, counting shared ones each time.
const MAX_SIZE: usize = 100_000_000;

/// What names and functions mean where an expression stands.
pub trait Scope {
    /// A value, and how many of the traversal's steps it consumed; the evaluator applies the rest.
    fn resolve(&self, traversal: &Traversal) -> Result<(Value, usize), Diagnostic>;

    fn host(&self) -> &dyn Host;

    /// The arguments are as written: unconverted, and maybe unknown or marked.
    fn call_provider(&self, provider: &str, function: &str, _args: Vec<Value>) -> Result<Value, CallError> {
        Err(CallError::new(format!("provider::{provider}::{function} cannot be called here")))
    }

    /// What a template puts in place of an unknown part, for a reader of its known parts. Without one, the whole
    /// template is unknown.
    fn stand_in_for_unknown_text(&self) -> Option<char> {
        None
    }

    /// The wrong references in the content of the `dynamic` block with this header. They are errors only if it makes a
    /// block.
    fn wrong_references_in(&self, _dynamic: Span) -> &[Diagnostic] {
        &[]
    }

    /// Shared by the scopes that differ only in `count`, `each` and `self`.
    fn memo(&self) -> Option<&Memo> {
        None
    }

    /// Shared by all scopes of a configuration that have the same host, and no stand-in for unknown text.
    fn cache(&self) -> Option<&Cache> {
        None
    }
}

pub fn evaluate(expr: &Expr, scope: &dyn Scope) -> Result<Value, Diagnostics> {
    let mut evaluator = Evaluator::new(Some(scope));
    let value = evaluator.value(expr);
    evaluator.finish(value)
}

/// Evaluates with no names and no functions. JSON strings are plain text here, not templates.
pub fn evaluate_constant(expr: &Expr) -> Result<Value, Diagnostics> {
    let mut evaluator = Evaluator::new(None);
    let value = evaluator.value(expr);
    evaluator.finish(value)
}

pub(crate) struct Evaluator<'a> {
    scope: Option<&'a dyn Scope>,
    /// The iterators in force, innermost last.
    bindings: Vec<(Str, Value)>,
    errors: Vec<Diagnostic>,
    /// Serves loops when the scope has no memo.
    own_memo: Memo,
    own_cache: Cache,
    /// An enclosing expression will be remembered, so its parts need not be.
    remembering: bool,
    /// Errors will be dropped, so they get no hints or values.
    speculating: bool,
    /// Iterators hold parts of a marked collection without its marks, so no value may be shown.
    concealing: bool,
    budget: Budget,
}

/// Passes into templates and back.
#[derive(Default)]
struct Budget {
    depth: usize,
    iterations: usize,
    impure_calls: usize,
    /// A passed limit ends the evaluation; `try` does not catch it.
    exceeded: Option<Diagnostic>,
}

impl<'a> Evaluator<'a> {
    pub fn new(scope: Option<&'a dyn Scope>) -> Self {
        Evaluator {
            scope,
            bindings: Default::default(),
            errors: Default::default(),
            own_memo: Default::default(),
            own_cache: Default::default(),
            remembering: Default::default(),
            speculating: Default::default(),
            concealing: Default::default(),
            budget: Default::default(),
        }
    }

    pub fn finish(self, value: Value) -> Result<Value, Diagnostics> {
        match self.budget.exceeded {
            Some(limit) => Err(limit.into()),
            None if self.errors.is_empty() => Ok(value),
            None => Err(self.errors.into()),
        }
    }

    pub fn value(&mut self, expr: &Expr) -> Value {
        if self.budget.depth >= MAX_RECURSION {
            self.exceed(expr.span(), format!("Expressions and templates nest more than {MAX_RECURSION} levels deep."));
        }
        if self.budget.exceeded.is_some() {
            return Value::dynamic();
        }
        self.budget.depth += 1;
        let value = if self.is_worth_remembering(expr) { self.remembered(expr) } else { self.compute(expr) };
        self.budget.depth -= 1;
        value
    }

    /// The value, unless evaluating it added an error.
    pub fn checked(&mut self, expr: &Expr) -> Option<Value> {
        self.succeeding(|this| this.value(expr))
    }

    pub fn succeeding(&mut self, evaluate: impl FnOnce(&mut Self) -> Value) -> Option<Value> {
        let known = self.errors.len();
        let value = evaluate(self);
        (self.errors.len() == known && self.budget.exceeded.is_none()).then_some(value)
    }

    pub fn report(&mut self, error: Diagnostic) {
        self.errors.push(error);
    }

    pub fn wrong_references_in(&self, dynamic: Span) -> &'a [Diagnostic] {
        self.scope.map_or(&[], |scope| scope.wrong_references_in(dynamic))
    }

    fn cache(&self) -> &Cache {
        self.scope.and_then(Scope::cache).unwrap_or(&self.own_cache)
    }

    fn compute(&mut self, expr: &Expr) -> Value {
        match expr.kind() {
            Kind::Literal(value) => value.clone(),
            Kind::Reference(traversal, places) => self.reference(traversal, places, expr),
            Kind::Name(name) => Value::from(name.clone()),
            Kind::Group(inner) => self.value(inner),
            Kind::Tuple(items) => self.tuple(items, expr),
            Kind::Object(pairs) => self.object(pairs, expr),
            Kind::Template(parts) => self.template(parts),
            Kind::Join(inner) => self.join(inner),
            Kind::Not(operand) => self.not(operand),
            Kind::Negate(operand) => self.negate(operand),
            Kind::Operations(first, rest) => self.operations(first, rest, expr),
            Kind::Conditional(condition, yes, no) => self.conditional(condition, yes, no),
            Kind::Access(source, accesses) => self.accesses(source, accesses, expr),
            Kind::For(each) => self.for_expression(each, expr),
            Kind::Call(call) => self.call(call, expr),
            Kind::JsonString(text, template) => self.json_string(text, template.as_ref()),
        }
    }

    /// Evaluates what may fail without harm, and hands back its errors.
    fn attempt(&mut self, expr: &Expr) -> (Value, Vec<Diagnostic>) {
        let known = self.errors.len();
        let outer = std::mem::replace(&mut self.speculating, true);
        let value = self.value(expr);
        self.speculating = outer;
        (value, self.errors.split_off(known))
    }

    /// Runs one round of a loop, with its iterators bound. `collection` is what they come from.
    pub fn iteration<T>(
        &mut self,
        (collection, span): (&Value, Span),
        iterators: impl IntoIterator<Item = (Str, Value)>,
        body: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.budget.iterations += 1;
        if self.budget.iterations > MAX_ITERATIONS {
            self.exceed(span, format!("Loops run more than {MAX_ITERATIONS} times for one expression or block."));
        }
        let outer = (self.bindings.len(), self.remembering, self.concealing);
        self.bindings.extend(iterators);
        self.remembering = false;
        self.concealing |= !collection.marks().is_empty();
        let result = body(self);
        self.bindings.truncate(outer.0);
        (self.remembering, self.concealing) = (outer.1, outer.2);
        result
    }

    fn within_limits(&mut self, value: Value, expr: &Expr) -> Value {
        if value.depth() > MAX_DEPTH {
            return self.exceed(expr.span(), format!("The result nests more than {MAX_DEPTH} levels deep."));
        }
        if value.size() > MAX_SIZE {
            return self.exceed(expr.span(), format!("The result holds more than {MAX_SIZE} values."));
        }
        value
    }

    fn exceed(&mut self, span: Span, detail: String) -> Value {
        self.budget.exceeded.get_or_insert_with(|| Diagnostic::error("Limit exceeded", detail).at(span));
        Value::dynamic()
    }
}
