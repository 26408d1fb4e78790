//! String templates: inline, and through `templatefile` and `templatestring`.

use hectare_value::{Marks, Refinements, Str, Type, Value, convert, stable_prefix};

use super::{Evaluator, Scope};
use crate::expr::Call;
use crate::functions::{self, CallError, Host};
use crate::{Cache, Diagnostic, Diagnostics, Expr, Sources, Span, Traversal, is_identifier, parse_template};

const MAX_STRING_BYTES: usize = 256 << 20;

/// A string being put together. Once a part is unknown, the text so far is all that is known of it.
#[derive(Default)]
struct Text {
    known: String,
    complete: bool,
    marks: Marks,
}

impl Evaluator<'_> {
    pub(super) fn template(&mut self, parts: &[Expr]) -> Value {
        let mut text = Text { complete: true, ..Text::default() };
        for part in parts {
            let value = self.value(part);
            self.append(&mut text, &value, part);
        }
        text.into_value()
    }

    pub(super) fn join(&mut self, pieces: &Expr) -> Value {
        let value = self.value(pieces);
        let mut text = Text { complete: value.is_known(), marks: value.marks(), ..Text::default() };
        value.unmark().0.children().iter().for_each(|piece| self.append(&mut text, piece, pieces));
        if text.complete { text.into_value() } else { Value::unknown(Type::String).with_marks(text.marks) }
    }

    pub(super) fn json_string(&mut self, text: &Str, template: Option<&Result<Expr, Diagnostics>>) -> Value {
        match template.filter(|_| self.scope.is_some()) {
            None => Value::from(text.clone()),
            Some(Ok(template)) => self.value(template),
            Some(Err(mistakes)) => {
                self.errors.extend_from_slice(mistakes);
                Value::dynamic()
            }
        }
    }

    fn append(&mut self, text: &mut Text, value: &Value, part: &Expr) {
        let (bare, marks) = value.unmark();
        text.marks |= marks;
        let problem = match convert(bare, &Type::String) {
            _ if !bare.is_known() => {
                return match self.scope.and_then(Scope::stand_in_for_unknown_text) {
                    Some(stand_in) => text.known.push(stand_in),
                    None => text.complete = false,
                };
            }
            Ok(Value::String(piece)) if text.known.len() + piece.len() > MAX_STRING_BYTES => {
                self.exceed(part.span(), format!("The string would be longer than {} MiB.", MAX_STRING_BYTES >> 20));
                return;
            }
            Ok(Value::String(piece)) => return text.known.push_str(if text.complete { &piece } else { "" }),
            _ if bare.is_null() => "null",
            _ => bare.type_ref().kind_name(),
        };
        text.complete = false;
        let detail = format!("A string template can hold strings, numbers and bools, but this value is {problem}.");
        self.fail(part, "Invalid template interpolation value", detail);
    }

    /// `templatefile(path, vars)` or `templatestring(text, vars)`.
    pub(super) fn render(&mut self, call: &Call, args: &[Value], scope: &dyn Scope) -> Result<Value, CallError> {
        let [source, vars] = args else { return Err(CallError::new("exactly two arguments are required")) };
        if let Some(at) = args.iter().position(Value::is_null) {
            return Err(CallError::at(at, "argument must not be null"));
        }
        let source = convert(source, &Type::String).map_err(|problem| CallError::at(0, problem.to_string()))?;
        if !matches!(vars.type_ref(), Type::Map(_) | Type::Object(_) | Type::Dynamic) {
            return Err(CallError::at(1, "a map or an object is required"));
        }
        // As in the peers, a file's result is marked by every variable, used or not.
        let marks = source.marks() | if call.name == "templatefile" { vars.deep_marks() } else { vars.marks() };
        if !source.is_known() || !vars.is_known() {
            return Ok(Value::dynamic().with_marks(marks | vars.deep_marks()));
        }
        if vars.unmark().0.as_entries().is_some_and(|vars| !vars.keys().iter().all(|name| is_identifier(name))) {
            return Err(CallError::at(1, "every key must be a name that a template could use"));
        }
        let mut sources = Sources::default();
        let (name, text) = match (call.name.as_str(), functions::lookup("file")) {
            ("templatefile", Some(file)) => (source.as_str(), file.call(vec![source.clone()], scope.host())?),
            _ => (None, source.clone()),
        };
        let file = sources.add(name.unwrap_or("the template"), text.unmark().0.as_str().unwrap_or_default());
        let inner = TemplateScope { vars: vars.unmark().0, outer: scope };
        let explain = |errors: Diagnostics| match source.marks().is_empty() {
            true => errors.iter().map(|error| located(error, &sources)).collect::<Vec<_>>().join("\n"),
            false => errors[0].summary.clone(),
        };
        let template = parse_template(sources.text(file), file).map_err(|errors| CallError::new(explain(errors)))?;
        let mut missing = Diagnostics::default();
        template.traversals(&mut |used| drop(missing.keep(inner.resolve(used))));
        missing.into_result(()).map_err(|errors| CallError::at(1, explain(errors)))?;
        let rendered = self.run(&template, &inner, marks, call.name_span);
        let failed = |errors: Diagnostics| CallError {
            is_withheld: errors.iter().any(|error| error.is_withheld()),
            ..CallError::new(explain(errors))
        };
        rendered.map(|value| value.with_marks(marks)).map_err(failed)
    }

    fn run(&mut self, template: &Expr, scope: &TemplateScope, marks: Marks, call: Span) -> Result<Value, Diagnostics> {
        // A template takes as much of the stack as several levels of an expression.
        const LEVELS: usize = 4;

        let mut inner = Evaluator::new(Some(scope));
        (inner.speculating, inner.concealing) = (self.speculating, self.concealing || !marks.is_empty());
        inner.budget = std::mem::take(&mut self.budget);
        inner.budget.depth += LEVELS;
        let value = inner.value(template);
        self.budget = std::mem::take(&mut inner.budget);
        self.budget.depth -= LEVELS;
        self.budget.exceeded = self.budget.exceeded.take().map(|limit| limit.at(call));
        inner.finish(value)
    }
}

impl Text {
    fn into_value(self) -> Value {
        // Providers get the prefix too, so the peers keep it short.
        const LONGEST_PREFIX: usize = 128;
        if self.complete {
            return Value::from(self.known).with_marks(self.marks);
        }
        let prefix = stable_prefix(&self.known[..self.known.floor_char_boundary(LONGEST_PREFIX)]);
        Value::refined(Type::String, Refinements { prefix, ..Refinements::not_null() }).with_marks(self.marks)
    }
}

/// A template sees its own variables and nothing else, but every function.
struct TemplateScope<'a> {
    vars: &'a Value,
    outer: &'a dyn Scope,
}

impl Scope for TemplateScope<'_> {
    fn resolve(&self, used: &Traversal) -> Result<(Value, usize), Diagnostic> {
        let found = self.vars.get(&used.root).map(|value| (value.clone(), 0));
        let detail = || format!("The vars argument has no key {:?}.", used.root);
        found.ok_or_else(|| Diagnostic::error("Unknown template variable", detail()).at(used.span))
    }

    fn host(&self) -> &dyn Host {
        self.outer.host()
    }

    fn cache(&self) -> Option<&Cache> {
        self.outer.cache()
    }

    fn call_provider(&self, provider: &str, function: &str, args: Vec<Value>) -> Result<Value, CallError> {
        self.outer.call_provider(provider, function, args)
    }
}

fn located(error: &Diagnostic, sources: &Sources) -> String {
    error.span.map_or_else(|| error.to_string(), |span| format!("{}: {error}", sources.place(span)))
}
