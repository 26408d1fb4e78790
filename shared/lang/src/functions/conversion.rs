//! Functions that change a value's type or its marks.

use hectare_value::{Marks, Type, Value, convert};

use super::call::{Call, CallError, Function, FunctionResult, any};

pub(super) fn functions() -> Vec<Function> {
    let to = |name, ty| Function::new(name, [any("v").null().untyped().unknown().marked()], ty, to_type).nullable();
    let of_marks = |name, ty, body| Function::new(name, [any("value").null().untyped().unknown().marked()], ty, body);
    vec![
        to("tobool", Type::Bool),
        to("tonumber", Type::Number),
        to("tostring", Type::String),
        to("tolist", Type::list(Type::Dynamic)),
        to("toset", Type::set(Type::Dynamic)),
        to("tomap", Type::map(Type::Dynamic)),
        of_marks("sensitive", Type::Dynamic, |call| Ok(call.args[0].with_marks(Marks::SENSITIVE))).nullable(),
        of_marks("nonsensitive", Type::Dynamic, |call| Ok(without(&call.args[0], Marks::SENSITIVE))).nullable(),
        of_marks("issensitive", Type::Bool, issensitive).nullable(),
        of_marks("ephemeralasnull", Type::Dynamic, |call| Ok(ephemeral_as_null(&call.args[0]))).nullable(),
    ]
}

fn to_type(call: &Call<'_>) -> FunctionResult {
    let converted = convert(&call.args[0], &call.returns).map_err(|_| cannot_convert(call))?;
    // The peers forget what was known of an unknown here.
    Ok(if call.args[0].is_known() { converted } else { call.unknown().with_marks(call.args[0].marks()) })
}

fn cannot_convert(call: &Call<'_>) -> CallError {
    let wanted = call.returns.constraint_name();
    let message = match (call.bare(0), &call.returns) {
        (Value::String(text), Type::Bool) => {
            format!("cannot convert {} to bool; only the strings \"true\" or \"false\" are allowed", call.quote(text))
        }
        (Value::String(text), Type::Number) => {
            format!(
                "cannot convert {} to number; given string must be a decimal representation of a number",
                call.quote(text)
            )
        }
        (other, _) => format!("cannot convert {} to {wanted}", other.type_ref().friendly_name()),
    };
    CallError::at(0, message)
}

fn without(value: &Value, unwanted: Marks) -> Value {
    let (bare, marks) = value.unmark();
    bare.with_marks(marks.without(unwanted))
}

/// An unknown that is not sensitive yet may turn out to be.
fn issensitive(call: &Call<'_>) -> FunctionResult {
    let is_sensitive = call.args[0].marks().contains(Marks::SENSITIVE);
    Ok(if is_sensitive || call.args[0].is_known() { is_sensitive.into() } else { call.unknown() })
}

fn ephemeral_as_null(value: &Value) -> Value {
    let (bare, marks) = value.unmark();
    let kept = match bare {
        _ if !value.deep_marks().contains(Marks::EPHEMERAL) => return value.clone(),
        _ if !marks.contains(Marks::EPHEMERAL) => bare.map_children(ephemeral_as_null),
        Value::Unknown(_) => Value::unknown(bare.ty()),
        _ => Value::Null(bare.ty()),
    };
    kept.with_marks(marks.without(Marks::EPHEMERAL))
}
