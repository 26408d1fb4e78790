//! Writing values as JSON, byte for byte as the peers do.

use std::fmt::Write;

use crate::{Type, Value, ValueError, convert};

/// The value as one of type `ty`. Where `ty` is dynamic, the value is wrapped with its own type.
pub fn encode(value: &Value, ty: &Type) -> Result<String, ValueError> {
    let mut out = String::new();
    if value.type_ref().conforms_to(ty) {
        push_value(&mut out, value, Some(ty))?;
    } else {
        push_value(&mut out, &convert(value, ty)?, Some(ty))?;
    }
    Ok(out)
}

/// The value with nothing said of its type, as `jsonencode` writes it.
pub fn encode_plain(value: &Value) -> Result<String, ValueError> {
    let mut out = String::new();
    push_value(&mut out, value, None)?;
    Ok(out)
}

/// Appends a JSON string with Go's escapes, which keep it safe inside HTML.
pub fn push_string(out: &mut String, text: &str) {
    out.push('"');
    let mut written = 0;
    for (at, special) in
        text.match_indices(|c| matches!(c, '\0'..' ' | '"' | '\\' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}'))
    {
        out.push_str(&text[written..at]);
        written = at + special.len();
        match special {
            "\"" => out.push_str("\\\""),
            "\\" => out.push_str("\\\\"),
            "\n" => out.push_str("\\n"),
            "\r" => out.push_str("\\r"),
            "\t" => out.push_str("\\t"),
            "\x08" => out.push_str("\\b"),
            "\x0c" => out.push_str("\\f"),
            _ => special.chars().for_each(|c| _ = write!(out, "\\u{:04x}", c as u32)),
        }
    }
    out.push_str(&text[written..]);
    out.push('"');
}

fn push_value(out: &mut String, value: &Value, ty: Option<&Type>) -> Result<(), ValueError> {
    match value {
        Value::Marked(..) => return Err(ValueError::marked()),
        Value::Unknown(_) => return Err(ValueError::new("value is not known")),
        _ if ty.is_some_and(Type::is_dynamic) && !value.type_ref().is_dynamic() => {
            out.push_str("{\"value\":");
            push_value(out, value, None)?;
            out.push_str(",\"type\":");
            super::types::push_type(out, value.type_ref());
            out.push('}');
        }
        Value::Null(_) => out.push_str("null"),
        Value::Bool(truth) => _ = write!(out, "{truth}"),
        Value::Number(number) if number.is_infinite() => {
            return Err(ValueError::new("cannot serialize infinity as JSON"));
        }
        Value::Number(number) => _ = write!(out, "{number}"),
        Value::String(text) => push_string(out, text),
        _ => push_collection(out, value, ty)?,
    }
    Ok(())
}

fn push_collection(out: &mut String, value: &Value, ty: Option<&Type>) -> Result<(), ValueError> {
    let entries = value.as_entries();
    out.push(if entries.is_some() { '{' } else { '[' });
    for (index, child) in value.children().iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        if let Some(entries) = entries {
            push_string(out, &entries.keys()[index]);
            out.push(':');
        }
        let child_type = ty.and_then(|ty| ty.element().or_else(|| ty.children().get(index)));
        push_value(out, child, child_type).map_err(|error| error.within(value.step_to(index)))?;
    }
    out.push(if entries.is_some() { '}' } else { ']' });
    Ok(())
}
