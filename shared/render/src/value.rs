//! A value as an expression that would give it, for `output` and `console`.

use hectare_model::{Exposed, OutputState, State};
use hectare_value::{Marks, Type, Value, quote};

use super::put;

pub fn expression(value: &Value) -> String {
    let mut text = String::new();
    write(value, 0, &mut text);
    text
}

/// A line for each output, with the sensitive ones hidden.
pub fn outputs(state: &State) -> String {
    let exposed = Exposed::new(state.exposed_secrets());
    let line = |(name, output): (_, &OutputState)| match output.sensitive {
        true => format!("{name} = <sensitive>\n"),
        false => format!("{name} = {}\n", expression(&exposed.hide([&output.value])[0])),
    };
    state.outputs.iter().map(line).collect()
}

/// `list(string)`; an object or a tuple has a line for each part.
pub fn type_expression(ty: &Type, indent: usize) -> String {
    let lines = |parts: Vec<String>| match parts.is_empty() {
        true => String::new(),
        false => {
            parts.iter().map(|part| format!("\n{:1$}{part},", "", indent + 4)).collect::<String>()
                + "\n"
                + &" ".repeat(indent)
        }
    };
    match ty {
        Type::Object(object) => {
            let parts = object.iter().map(|(name, ty)| format!("{name}: {}", type_expression(ty, indent + 4)));
            format!("object({{{}}})", lines(parts.collect()))
        }
        Type::Tuple(types) => {
            format!("tuple([{}])", lines(types.iter().map(|ty| type_expression(ty, indent + 4)).collect()))
        }
        Type::List(element) | Type::Set(element) | Type::Map(element) => {
            format!("{}({})", ty.kind_name(), type_expression(element, indent))
        }
        _ => ty.friendly_name(),
    }
}

fn write(value: &Value, indent: usize, text: &mut String) {
    let conversion = match value.type_ref() {
        Type::List(_) => "tolist(",
        Type::Set(_) => "toset(",
        Type::Map(_) => "tomap(",
        _ => "",
    };
    match value {
        Value::Marked(marks, _) if marks.contains(Marks::SENSITIVE) => text.push_str("(sensitive value)"),
        Value::Marked(..) => text.push_str("(ephemeral value)"),
        Value::Unknown(_) => text.push_str("(known after apply)"),
        Value::Null(Type::Dynamic) => text.push_str("null"),
        Value::Null(ty) if ty.is_primitive() => put!(text, "to{}(null)", ty.friendly_name()),
        Value::Null(ty) => match ty.element() {
            Some(element) => put!(text, "{conversion}null) /* of {} */", element.friendly_name()),
            None => put!(text, "null /* {} */", ty.friendly_name()),
        },
        Value::Bool(truth) => put!(text, "{truth}"),
        Value::Number(number) => put!(text, "{number}"),
        Value::String(string) if string.contains('\n') => heredoc(string, indent, text),
        Value::String(string) => text.push_str(&quote(string)),
        _ => {
            text.push_str(conversion);
            collection(value, indent, text);
            text.push_str(if conversion.is_empty() { "" } else { ")" });
        }
    }
}

fn collection(value: &Value, indent: usize, text: &mut String) {
    let entries = value.as_entries();
    text.push(if entries.is_some() { '{' } else { '[' });
    for (at, child) in value.children().iter().enumerate() {
        put!(text, "\n{:1$}", "", indent + 2);
        if let Some(entries) = entries {
            put!(text, "{} = ", quote(&entries.keys()[at]));
        }
        write(child, indent + 2, text);
        text.push_str(if entries.is_some() { "" } else { "," });
    }
    if !value.children().is_empty() {
        put!(text, "\n{:indent$}", "");
    }
    text.push(if entries.is_some() { '}' } else { ']' });
}

fn heredoc(string: &str, indent: usize, text: &mut String) {
    let mut delimiter = String::from("EOT");
    while string.split('\n').any(|line| line.trim() == delimiter) {
        delimiter.push('_');
    }
    put!(text, "<<{}{delimiter}", if indent > 0 { "-" } else { "" });
    for line in string.split('\n').chain([delimiter.as_str()]) {
        put!(text, "\n{:indent$}{line}", "");
    }
}
