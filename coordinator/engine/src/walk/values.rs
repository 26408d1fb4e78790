//! The cells of variables, locals and outputs.

use hectare_config::{Local, Output, Variable};
use hectare_lang::{Diagnostic, Span};
use hectare_model::Key;
use hectare_value::{Marks, Type, Value};

use super::{Conditions, Detail, Repeat, Rule, Sealed, Site};
use crate::failure::Attempt;

pub async fn variable(site: &Site<'_>, variable: &Variable) -> Attempt<Sealed> {
    let given = argument(site, variable).await?;
    let span = given.as_ref().and_then(|(_, span)| *span).unwrap_or(variable.span);
    let refuse = |summary: &str, detail: String| site.fail(&Key::None, Diagnostic::error(summary, detail).at(span));
    let name = &variable.name;
    let value = match (given.map(|(value, _)| value), &variable.default) {
        (Some(value), _) if value.deep_marks().contains(Marks::EPHEMERAL) && !variable.ephemeral => {
            let detail =
                format!("The variable {name:?} is not declared ephemeral, so it cannot be given an ephemeral value.");
            return Err(refuse("Ephemeral value not allowed", detail));
        }
        (Some(value), _) if !value.is_null() || variable.nullable => {
            warn_if_deprecated(site, variable, &value, span);
            converted(site, variable, value).map_err(|detail| refuse("Invalid value for input variable", detail))?
        }
        (_, Some(default)) => default.clone(),
        (Some(_), None) => {
            return Err(refuse("Required variable not set", format!("The variable {name:?} may not be null.")));
        }
        (None, None) if site.walk.is_validating() => Value::dynamic(),
        (None, None) => {
            let missing =
                Diagnostic::error("No value for required variable", format!("The variable {name:?} has no default."));
            return Err(
                site.fail(&Key::None, missing.hint(format!("set it with -var={name}=…, -var-file or TF_VAR_{name}")))
            );
        }
    };
    let marks = declared_marks(variable.sensitive, variable.ephemeral);
    if !site.walk.is_validating() {
        return Ok(Sealed::of(value.with_marks(marks)));
    }
    // Validation holds for any value that a variable could have.
    let detail = if site.frame.addr.is_root() { Detail::None } else { Detail::Argument(value.with_marks(marks)) };
    Ok(Sealed { detail, ..Sealed::of(Value::unknown(declared_type(variable)).with_marks(marks)) })
}

async fn argument(site: &Site<'_>, variable: &Variable) -> Attempt<Option<(Value, Option<Span>)>> {
    let Some((_, call)) = site.graph().call_of(site.frame.module) else {
        let given = site.walk.job.inputs.variables.get(&variable.name).filter(|_| !site.walk.is_validating());
        return Ok(given.map(|given| (given.value.clone(), given.span)));
    };
    let Some(argument) = call.arguments.get(&variable.name) else { return Ok(None) };
    Ok(Some((site.call_scope(&site.frame)?.value(&argument.value).await?, Some(argument.value.span()))))
}

fn converted(site: &Site<'_>, variable: &Variable, value: Value) -> Result<Value, String> {
    let (Some(constraint), Some(id)) = (&variable.constraint, site.id()) else { return Ok(value) };
    let mut conversions = site.frame.siblings.conversions.borrow_mut();
    if let Some((_, converted)) = conversions.get(&id).filter(|(last, _)| last.is_same(&value)) {
        return Ok(converted.clone());
    }

    let converted = site.frame.siblings.cache.constrain(&value, constraint, variable.span).map_err(|error| {
        // The path may hold the keys of a secret map.
        let is_secret = variable.sensitive || variable.ephemeral || value.contains_marks();
        let reason =
            if is_secret { format!("{} required", constraint.ty.constraint_name()) } else { error.with_path() };
        format!("The given value is not suitable for var.{}: {reason}.", variable.name)
    })?;
    conversions.insert(id, (value, converted.clone()));
    Ok(converted)
}

fn warn_if_deprecated(site: &Site<'_>, variable: &Variable, value: &Value, span: Span) {
    if let Some(reason) = variable.deprecated.as_ref().filter(|_| !value.is_null()) {
        let warning = Diagnostic::warning(format!("The variable {:?} is deprecated", variable.name), reason);
        site.walk.job.reports.add(warning.at(span).of_kind(site.graph().deprecation_in(site.frame.module)));
    }
}

fn declared_type(variable: &Variable) -> Type {
    variable.constraint.as_ref().map_or(Type::Dynamic, |constraint| constraint.ty.without_optional())
}

fn declared_marks(sensitive: bool, ephemeral: bool) -> Marks {
    [(sensitive, Marks::SENSITIVE), (ephemeral, Marks::EPHEMERAL)]
        .into_iter()
        .filter(|(is, _)| *is)
        .map(|(_, mark)| mark)
        .collect()
}

pub async fn validation(site: &Site<'_>, variable: &Variable) -> Attempt<Sealed> {
    let given_at = match site.graph().call_of(site.frame.module) {
        Some((_, call)) => call.arguments.get(&variable.name).map(|argument| argument.value.span()),
        None => site.walk.job.inputs.variables.get(&variable.name).and_then(|given| given.span),
    };
    let single = Repeat::SINGLE;
    site.expect_checks([&Key::None]);
    site.scope(&single).check(&variable.validations, Rule::Validation(given_at.unwrap_or(variable.span))).await?;
    Ok(Sealed::empty())
}

pub async fn local(site: &Site<'_>, local: &Local) -> Attempt<Sealed> {
    let single = Repeat::SINGLE;
    site.scope(&single).value(&local.value).await.map(Sealed::of)
}

pub async fn output(site: &Site<'_>, output: &Output, planned: Option<Value>) -> Attempt<Sealed> {
    let single = Repeat::SINGLE;
    let scope = site.scope(&single);
    site.expect_checks([&Key::None]);
    scope.check(&output.preconditions, Rule::OutputPrecondition).await?;
    if let Some(planned) = planned {
        return Ok(Sealed::of(planned));
    }
    let mut value = match scope.try_value(&output.value).await {
        // In a destroy, objects may be missing that the expression takes for granted.
        Err(_) if site.walk.rules.conditions == Conditions::Skip => Value::dynamic(),
        result => scope.keep(result)?,
    };
    if let Some(constraint) = &output.constraint {
        value = site.frame.siblings.cache.constrain(&value, constraint, output.span).map_err(|error| {
            let detail = format!("The value does not match the output's type: {error}.");
            scope.fail(Diagnostic::error("Invalid output value", detail).at(output.value.span()))
        })?;
    }
    refuse_undeclared_marks(site, output, value.deep_marks())?;
    Ok(Sealed::of(value.with_marks(declared_marks(output.sensitive, output.ephemeral))))
}

fn refuse_undeclared_marks(site: &Site<'_>, output: &Output, marks: Marks) -> Attempt<()> {
    if marks.contains(Marks::EPHEMERAL) && !output.ephemeral {
        let detail = "This output is not declared ephemeral, so it cannot hold an ephemeral value.";
        return Err(
            site.fail(&Key::None, Diagnostic::error("Ephemeral value not allowed", detail).at(output.value.span()))
        );
    }
    let is_exported = site.frame.addr.is_root() && !output.ephemeral;
    if marks.contains(Marks::SENSITIVE) && !output.sensitive && is_exported {
        let detail = "A root output that holds a sensitive value must say so, so that none is exported by accident.";
        let mistake = Diagnostic::error("Output refers to sensitive values", detail);
        return Err(site.fail(&Key::None, mistake.hint("add `sensitive = true` to the output")));
    }
    Ok(())
}
