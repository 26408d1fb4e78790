//! Function calls, and the functions whose arguments are expressions: `try`, `can` and `convert`.

use hectare_value::{Type, Value};

use super::operators::truth;
use super::{Evaluator, Scope};
use crate::cache::{Operation, SameExpr};
use crate::constraint::constraint;
use crate::expr::Call;
use crate::functions::{self, CallError, Withheld};
use crate::{Diagnostic, Expr};

const EVALUATOR_FUNCTIONS: [&str; 5] = ["try", "can", "convert", "templatefile", "templatestring"];

impl Evaluator<'_> {
    pub(super) fn call(&mut self, call: &Call, whole: &Expr) -> Value {
        let Some(scope) = self.scope else {
            self.report(
                Diagnostic::error("Function calls not allowed", "A constant is required here.").at(whole.span()),
            );
            return Value::dynamic();
        };
        self.budget.impure_calls += usize::from(call.is_impure());
        let result = match (&call.provider, call.name.as_str()) {
            (None, "try") if call.expands => self.try_expanded(call),
            (None, "try") => self.try_each(call),
            (None, "can") => self.can(call),
            (None, "convert") => self.convert(call),
            _ => self.call_with_values(call, scope),
        };
        match result {
            Ok(value) => self.within_limits(value, whole),
            Err(error) => self.call_failed(call, whole, error),
        }
    }

    fn call_with_values(&mut self, call: &Call, scope: &dyn Scope) -> Result<Value, CallError> {
        let function = functions::lookup(&call.name);
        if call.provider.is_none() && function.is_none() && !EVALUATOR_FUNCTIONS.contains(&call.name.as_str()) {
            return Ok(self.unknown_function(call));
        }
        let Some(args) = self.arguments(call)? else { return Ok(Value::dynamic()) };
        match (&call.provider, function) {
            (Some(provider), _) => scope.call_provider(provider, &call.name, args),
            (None, Some(function)) => function.call_cached(args, scope.host(), self.cache()),
            (None, None) => self.render(call, &args, scope),
        }
    }

    /// None if one has failed, or if their number is unknown.
    fn arguments(&mut self, call: &Call) -> Result<Option<Vec<Value>>, CallError> {
        let known = self.errors.len();
        let mut args: Vec<Value> = call.args.iter().map(|arg| self.value(arg)).collect();
        if self.errors.len() > known || self.budget.exceeded.is_some() {
            return Ok(None);
        }
        if let Some(last) = args.pop_if(|_| call.expands) {
            let (bare, marks) = last.unmark();
            match (bare, bare.type_ref()) {
                (Value::List(items) | Value::Set(items) | Value::Tuple(items), _) => {
                    args.extend(items.iter().map(|item| item.with_marks(marks)));
                }
                (Value::Unknown(_), Type::Dynamic | Type::List(_) | Type::Set(_) | Type::Tuple(_)) => return Ok(None),
                _ => return Err(CallError::at(args.len(), "only a list, set or tuple can be expanded with `...`")),
            }
        }
        Ok(Some(args))
    }

    fn try_each(&mut self, call: &Call) -> Result<Value, CallError> {
        let mut failures = String::from("no expression succeeded");
        for arg in &call.args {
            match self.attempt(arg) {
                // What is unknown now may still fail later, and another argument may have another type.
                (value, errors) if errors.is_empty() && !value.is_wholly_known() => return Ok(Value::dynamic()),
                (value, errors) if errors.is_empty() => return Ok(value),
                (_, errors) if self.pass_on_withheld(&errors) => return Ok(Value::dynamic()),
                (_, errors) => failures.extend(errors.iter().map(|error| format!("\n- {error}"))),
            }
        }
        Err(CallError::new(failures))
    }

    /// Expanded arguments are values already, so the first cannot fail.
    fn try_expanded(&mut self, call: &Call) -> Result<Value, CallError> {
        let Some(args) = self.arguments(call)? else { return Ok(Value::dynamic()) };
        let first = args.into_iter().next().ok_or_else(|| CallError::new("at least one argument is required"))?;
        Ok(if first.is_wholly_known() { first } else { Value::dynamic() })
    }

    fn can(&mut self, call: &Call) -> Result<Value, CallError> {
        let [arg] = expressions(call)? else { return Err(CallError::new("exactly one argument is required")) };
        Ok(match self.attempt(arg) {
            (_, errors) if self.pass_on_withheld(&errors) => Value::unknown(Type::Bool),
            (_, errors) if !errors.is_empty() => truth(Some(false)),
            (value, _) if value.is_wholly_known() => truth(Some(true)),
            _ => Value::unknown(Type::Bool),
        })
    }

    /// Reports those of an attempt's errors that may not be caught, and says whether there are any.
    pub(super) fn pass_on_withheld(&mut self, errors: &[Diagnostic]) -> bool {
        let known = self.errors.len();
        self.errors.extend(errors.iter().filter(|error| error.is_withheld()).cloned());
        self.errors.len() > known
    }

    fn convert(&mut self, call: &Call) -> Result<Value, CallError> {
        let [value, ty] = expressions(call)? else { return Err(CallError::new("a value and a type are required")) };
        let constraint = constraint(ty).map_err(|mistake| CallError::at(1, mistake.detail))?;
        let Some(value) = self.checked(value) else { return Ok(Value::dynamic()) };
        let cache = self.cache();
        let bare = cache.unmark_deep(&value);
        match cache.recall(Operation::Expression(SameExpr(ty.clone()), ty.span()), std::slice::from_ref(&bare), || {
            constraint.convert(&bare)
        }) {
            Ok(converted) => Ok(converted.with_marks(value.deep_marks())),
            Err(_) if value.contains_marks() => Err(CallError::at(0, "the value does not suit the type")),
            Err(problem) => Err(CallError::at(0, problem.to_string())),
        }
    }

    fn unknown_function(&mut self, call: &Call) -> Value {
        let detail = format!("There is no function named {:?}.", call.name);
        let error = Diagnostic::error("Call to unknown function", detail).at(call.name_span);
        let names = functions::all().iter().map(|function| function.name).chain(EVALUATOR_FUNCTIONS);
        self.report(if self.speculating { error } else { error.suggest(&call.name, names) });
        Value::dynamic()
    }

    fn call_failed(&mut self, call: &Call, whole: &Expr, error: CallError) -> Value {
        let name = &call.name;
        let message = match self.concealing {
            true => "the reason is hidden, as it could show a sensitive value",
            false => error.message.trim_end_matches('.'),
        };
        if error.is_withheld {
            let detail = format!("Call to function {name:?} failed: {message}.");
            return self.fail_with(
                whole,
                Diagnostic::error(Withheld::SUMMARY, detail).of_kind(crate::DiagnosticKind::Withheld),
            );
        }
        let Some((index, arg)) = error.argument.and_then(|at| Some((at, call.args.get(at).or(call.args.last())?)))
        else {
            return self.fail(whole, "Error in function call", format!("Call to function {name:?} failed: {message}."));
        };
        let function = functions::lookup(name).filter(|_| call.provider.is_none());
        let detail = match function.and_then(|function| function.param(index)) {
            Some(param) => format!("Invalid value for {:?} parameter of {name}: {message}.", param.name),
            None => format!("Invalid value for argument {} of {name}: {message}.", index + 1),
        };
        self.fail(arg, "Invalid function argument", detail)
    }
}

fn expressions(call: &Call) -> Result<&[Expr], CallError> {
    if call.expands { Err(CallError::new("its arguments cannot be expanded with `...`")) } else { Ok(&call.args) }
}
