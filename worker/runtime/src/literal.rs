//! Values as source text.

use std::fmt::Write;

use hectare_lang::{Sources, is_identifier};
use hectare_value::Value;

/// An expression for a known value without marks. Its lines are not yet indented or aligned.
pub(crate) fn expression(value: &Value) -> String {
    let mut text = String::new();
    push_expression(&mut text, value);
    text
}

/// The text of a body, indented and aligned as `fmt` would.
pub(crate) fn formatted(body: String) -> String {
    let file = Sources::default().add("generated.tf", "");
    hectare_lang::format(&body, file).unwrap_or(body)
}

pub(crate) fn quoted(text: &str) -> String {
    let mut out = String::from('"');
    for (at, c) in text.char_indices() {
        match c {
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            '"' | '\\' => out.extend(['\\', c]),
            '$' | '%' if text[at + 1..].starts_with('{') => out.extend([c, c]),
            _ if c.is_control() || c.is_whitespace() && c != ' ' => _ = write!(out, "\\u{:04x}", c as u32),
            _ => out.push(c),
        }
    }
    out + "\""
}

/// An object's key. A bare `for` would start a loop.
pub(crate) fn key(name: &str) -> String {
    if is_identifier(name) && name != "for" { name.to_owned() } else { quoted(name) }
}

fn push_expression(out: &mut String, value: &Value) {
    match value {
        Value::Bool(truth) => _ = write!(out, "{truth}"),
        Value::Number(number) => _ = write!(out, "{number}"),
        Value::String(text) => out.push_str(&quoted(text)),
        Value::List(elements) | Value::Set(elements) | Value::Tuple(elements) => {
            out.push('[');
            for (at, element) in elements.iter().enumerate() {
                out.push_str(if at == 0 { "" } else { ", " });
                push_expression(out, element);
            }
            out.push(']');
        }
        Value::Map(entries) | Value::Object(entries) => {
            out.push_str(if entries.is_empty() { "{" } else { "{\n" });
            for (name, member) in entries {
                _ = write!(out, "{} = ", key(name));
                push_expression(out, member);
                out.push('\n');
            }
            out.push('}');
        }
        Value::Null(_) | Value::Unknown(_) | Value::Marked(..) => out.push_str("null"),
    }
}
