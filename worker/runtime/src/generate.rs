//! A configuration for an object that was imported or listed.

use std::fmt::Write;

use hectare_lang::schema::{Attribute, Block, Nesting};
use hectare_model::contract::{map_members, map_nested};
use hectare_value::{Value, json};

use crate::literal;

/// For a provider that cannot say itself: the state, less what only the provider can set.
pub(crate) fn guess(block: &Block, state: &Value) -> Value {
    // The old SDK calls every `id` optional, though none may be set.
    let has_false_id = block.attributes.get("id").is_some_and(|id| id.optional && id.computed);
    map_members(&settable(block, state), |name, member| match name.as_str() {
        "id" if has_false_id => Value::Null(member.ty()),
        _ => member.clone(),
    })
}

/// The body of a resource block, indented by two spaces, and the value that it has: secrets are left out of both.
pub(crate) fn write(block: &Block, config: &Value) -> (Value, String) {
    let config = without_secrets(block, config);
    let mut body = String::new();
    push_attributes(&mut body, block.attributes.iter(), &config);
    push_blocks(&mut body, block, &config);
    let whole = literal::formatted(format!("block {{\n{body}}}\n"));
    let inside = whole.strip_prefix("block {\n").and_then(|rest| rest.strip_suffix("}\n"));
    (config, inside.unwrap_or(&body).to_owned())
}

fn settable(block: &Block, state: &Value) -> Value {
    // The old SDK stores an empty string for one that was never set.
    fn is_blank(attribute: &Attribute, value: &Value) -> bool {
        attribute.optional && value.as_str() == Some("")
    }
    clear(block, state, |attribute, value| {
        !is_settable(attribute) || attribute.deprecated || is_blank(attribute, value)
    })
}

fn without_secrets(block: &Block, config: &Value) -> Value {
    clear(block, config, |attribute, _| attribute.sensitive || !is_settable(attribute))
}

fn clear(block: &Block, object: &Value, unwanted: fn(&Attribute, &Value) -> bool) -> Value {
    map_members(object, |name, member| match (block.attributes.get(name), block.nested(name)) {
        // As in Terraform, a secret object is emptied and not left out.
        (Some(attribute), Some((Nesting::Single, inner)))
            if attribute.sensitive && is_settable(attribute) && !member.is_null() =>
        {
            inner.empty_value()
        }
        (Some(attribute), _) if unwanted(attribute, member) => Value::Null(attribute.ty.clone()),
        (_, Some((nesting, inner))) => map_nested(nesting, member, |object| clear(inner, object, unwanted)),
        _ => member.clone(),
    })
}

fn is_settable(attribute: &Attribute) -> bool {
    attribute.required || attribute.optional
}

fn push_attributes<'a>(
    out: &mut String,
    attributes: impl Iterator<Item = (&'a hectare_value::Str, &'a Attribute)>,
    object: &Value,
) {
    for (name, attribute) in attributes.filter(|(_, attribute)| is_settable(attribute)) {
        let value = object.get(name).filter(|value| !value.is_null());
        if value.is_none() && (attribute.computed || attribute.deprecated) {
            continue;
        }
        _ = write!(out, "{name} = ");
        match (value, &attribute.nested) {
            (Some(_), _) if attribute.sensitive => out.push_str("{} # sensitive"),
            _ if attribute.sensitive => out.push_str("null # sensitive"),
            (None, _) => out.push_str("null"),
            (Some(value), Some(nested)) => push_nested(out, nested.nesting, &nested.block, value),
            (Some(value), None) => out.push_str(&as_jsonencode(value).unwrap_or_else(|| literal::expression(value))),
        }
        out.push('\n');
    }
}

fn push_nested(out: &mut String, nesting: Nesting, block: &Block, value: &Value) {
    let object = |value: &Value| {
        let mut text = String::from("{\n");
        push_attributes(&mut text, block.attributes.iter(), value);
        if value.is_null() { "null".to_owned() } else { text + "}" }
    };
    match nesting {
        Nesting::Single | Nesting::Group => out.push_str(&object(value)),
        Nesting::List | Nesting::Set => {
            let elements: String = value.children().iter().map(|element| object(element) + ",\n").collect();
            _ = write!(out, "[\n{elements}]");
        }
        Nesting::Map => {
            let entries = value.as_entries().into_iter().flatten();
            let entries: String =
                entries.map(|(key, each)| format!("{} = {}\n", literal::key(key), object(each))).collect();
            _ = write!(out, "{{\n{entries}}}");
        }
    }
}

fn push_blocks(out: &mut String, block: &Block, object: &Value) {
    for (name, nested) in &block.blocks {
        let Some(value) = object.get(name).filter(|value| !value.is_null()) else { continue };
        let is_single = matches!(nested.nesting, Nesting::Single | Nesting::Group);
        for (at, each) in if is_single { std::slice::from_ref(value) } else { value.children() }.iter().enumerate() {
            let label = value.as_entries().filter(|_| !is_single).map(|entries| literal::quoted(&entries.keys()[at]));
            _ = writeln!(out, "{name} {} {{", label.unwrap_or_default());
            push_attributes(out, nested.block.attributes.iter(), each);
            push_blocks(out, &nested.block, each);
            out.push_str("}\n");
        }
    }
}

/// A policy document reads better as a value than as a string.
fn as_jsonencode(value: &Value) -> Option<String> {
    let text = value.as_str().filter(|text| text.trim_start().starts_with(['{', '[']))?;
    Some(format!("jsonencode({})", literal::expression(&json::decode_implied(text.as_bytes()).ok()?)))
}

#[cfg(test)]
mod tests {
    use hectare_lang::schema::NestedBlock;
    use hectare_value::Type;

    use super::*;

    #[test]
    fn a_body_holds_what_can_be_set_and_no_secret() {
        let text = || Attribute::optional(Type::String);
        let attributes = [
            ("id".into(), Attribute { computed: true, ..text() }),
            ("arn".into(), Attribute::computed(Type::String)),
            ("blank".into(), text()),
            ("password".into(), Attribute { sensitive: true, ..text() }),
            ("policy".into(), text()),
        ];
        let rule = NestedBlock::new(Nesting::List, Block::new([("to".into(), text())], []));
        let block = Block::new(attributes, [("rule".into(), rule)]);
        let state = r#"{"id":"1","arn":"2","blank":"","password":"p","policy":"{\"a\":1}","rule":[{"to":"${x}"}]}"#;
        let (config, body) =
            write(&block, &guess(&block, &json::decode(state.as_bytes(), &block.implied_type()).unwrap()));
        let expected = "  blank    = null\n  password = null # sensitive\n  policy = jsonencode({\n    a = 1\n  })\n  \
                        rule {\n    to = \"$${x}\"\n  }\n";
        assert_eq!(body, expected);
        assert!(["id", "arn", "blank", "password"].iter().all(|name| config.get(name).unwrap().is_null()));
    }
}
