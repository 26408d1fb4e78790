//! The `assume…` functions. Each checks a claim about a known value, and attaches it to an unknown one.

use hectare_value::{Refinements, Type, Value, convert, stable_prefix};

use super::call::{Call, CallError, Function, FunctionResult, Param, any, number, param, string};

pub(super) fn functions() -> Vec<Function> {
    let mut functions = vec![
        Function::new("assumeequal", [open(any("actual")), open(any("expected"))], Type::Dynamic, equal).nullable(),
        Function::new("assumenotnull", [open(any("value"))], Type::Dynamic, not_null),
        Function::new("assumestringprefix", [open(string("string")), string("prefix")], Type::String, prefix)
            .nullable(),
    ];
    let families = [
        (Type::list(Type::Dynamic), ["assumelistlength", "assumelistlengthmin", "assumelistlengthmax"]),
        (Type::set(Type::Dynamic), ["assumesetlength", "assumesetlengthmin", "assumesetlengthmax"]),
        (Type::map(Type::Dynamic), ["assumemaplength", "assumemaplengthmin", "assumemaplengthmax"]),
    ];
    for (ty, [both, least, most]) in families {
        let function = |name, bounds: &[&'static str], body| {
            let params = [open(param("collection", ty.clone()))].into_iter().chain(bounds.iter().map(|it| number(it)));
            Function::new(name, params.collect::<Vec<_>>(), ty.clone(), body).nullable()
        };
        functions.extend([
            function(both, &["min_length", "max_length"], |call| length(call, bound(call, 1)?, Some(bound(call, 2)?))),
            function(least, &["min_length"], |call| length(call, bound(call, 1)?, None)),
            function(most, &["max_length"], |call| length(call, 0, Some(bound(call, 1)?))),
        ]);
    }
    functions
}

/// The body sees the argument as it is.
fn open(param: Param) -> Param {
    param.null().untyped().unknown().marked()
}

fn equal(call: &Call<'_>) -> FunctionResult {
    let expected = &call.args[1];
    let actual = convert(&call.args[0].unmark_deep(), expected.type_ref())
        .map_err(|_| broken(format!("it is no {}", expected.type_ref().friendly_name())))?;
    match actual.try_equals(&expected.unmark_deep()) {
        Some(false) => Err(broken("it differs from the expected value")),
        _ => Ok(expected.clone()),
    }
}

fn not_null(call: &Call<'_>) -> FunctionResult {
    match &call.args[0] {
        value if value.is_null() => Err(broken("it is null")),
        value if value.type_ref().is_dynamic() && call.host.phase() != super::Phase::Validate => {
            Err(CallError::at(0, "its type must be known; give it one with the convert function"))
        }
        value => Ok(value.refine_not_null()),
    }
}

fn prefix(call: &Call<'_>) -> FunctionResult {
    let value = &call.args[0];
    let claimed = call.str(1)?;
    let known = value.range();
    if value.is_null() || known.prefix.starts_with(claimed) {
        Ok(value.clone())
    } else if !value.is_known() && claimed.starts_with(known.prefix.as_str()) {
        let prefix = stable_prefix(claimed).max(known.prefix.clone());
        Ok(refined(value, Refinements { prefix, ..known }))
    } else {
        Err(broken(format!("it does not start with {}", call.quote(claimed))))
    }
}

fn length(call: &Call<'_>, least: usize, most: Option<usize>) -> FunctionResult {
    if most.is_some_and(|most| most < least) {
        return Err(CallError::at(2, "the greatest length must not be below the least"));
    }
    let value = &call.args[0];
    let known = value.range();
    let min_length = least.max(known.min_length);
    let max_length = most.into_iter().chain(known.max_length).min();
    match max_length {
        Some(max_length) if max_length < min_length => Err(broken("its length is outside the bounds")),
        _ if value.is_known() => Ok(value.clone()),
        _ => Ok(refined(value, Refinements { min_length, max_length, ..known })),
    }
}

fn bound(call: &Call<'_>, index: usize) -> Result<usize, CallError> {
    call.int(index)?.try_into().map_err(|_| CallError::at(index, "a length must not be negative"))
}

fn refined(unknown: &Value, refinements: Refinements) -> Value {
    Value::refined(unknown.ty(), refinements).with_marks(unknown.marks())
}

fn broken(reason: impl std::fmt::Display) -> CallError {
    CallError::at(0, format!("the assumption does not hold: {reason}"))
}
