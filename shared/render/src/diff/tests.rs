//! The forms that the recorded cases do not reach, because their providers have no such schemas.

use hectare_lang::schema::{Attribute, Block, NestedBlock, Nesting};
use hectare_value::{Marks, Path, PathStep, Type, Value, json};

use super::*;
use crate::Colour;

fn pair() -> [(hectare_value::Str, Attribute); 2] {
    [("a".into(), Attribute::optional(Type::Number)), ("long".into(), Attribute::optional(Type::String))]
}

fn with_attribute(attribute: Attribute) -> Block {
    Block::new([("x".into(), attribute)], [])
}

fn with_block(nesting: Nesting) -> Block {
    Block::new([], [("x".into(), NestedBlock::new(nesting, Block::new(pair(), [])))])
}

fn value(schema: &Block, x: &str) -> Value {
    json::decode(format!("{{\"x\": {x}}}").as_bytes(), &schema.implied_type()).unwrap()
}

fn printed(schema: &Block, before: &Value, after: &Value, colour: Colour) -> String {
    let mut printer = Printer::for_changes(colour);
    let replace = [Path(vec![PathStep::Attr("x".into())])];
    printer.changed_parts(&of_block(schema, before, after, &replace), 0);
    printer.text
}

/// `expected` is what stands between the resource's braces.
#[track_caller]
fn check(schema: &Block, before: &str, after: &str, expected: &str) {
    let found = printed(schema, &value(schema, before), &value(schema, after), Colour::Off);
    assert_eq!(found, format!("{{{expected}\n    }}"), "\n{found}");
}

#[test]
fn a_nested_object_says_what_becomes_null() {
    let expected = r#"
      ~ x = { # forces replacement
          - long = "s" -> null
            # (1 unchanged attribute hidden)
        }"#;
    let schema = with_attribute(Attribute::with_nested_type(Nesting::Single, pair()));
    check(&schema, r#"{"a": 1, "long": "s"}"#, r#"{"a": 1}"#, expected);
}

#[test]
fn a_nested_list_is_compared_by_position_and_shows_no_neighbours() {
    let expected = r#"
      ~ x = [ # forces replacement
          ~ {
              ~ a = 2 -> 3
            },
          - {
              - a = 3 -> null
            },
            # (1 unchanged element hidden)
        ]"#;
    let schema = with_attribute(Attribute::with_nested_type(Nesting::List, pair()));
    check(&schema, r#"[{"a": 1}, {"a": 2}, {"a": 3}]"#, r#"[{"a": 1}, {"a": 3}]"#, expected);
}

#[test]
fn nested_sets_and_maps_put_the_replacement_on_their_elements() {
    let expected = r#"
      ~ x = [
          + { # forces replacement
              + a = 2
            },
            # (1 unchanged element hidden)
        ]"#;
    let schema = with_attribute(Attribute::with_nested_type(Nesting::Set, pair()));
    check(&schema, r#"[{"a": 1}]"#, r#"[{"a": 1}, {"a": 2}]"#, expected);
    let expected = r#"
      ~ x = {
          - "k" = { # forces replacement
              - a = 2 -> null
            },
            # (1 unchanged element hidden)
        }"#;
    let schema = with_attribute(Attribute::with_nested_type(Nesting::Map, pair()));
    check(&schema, r#"{"j": {"a": 1}, "k": {"a": 2}}"#, r#"{"j": {"a": 1}}"#, expected);
}

#[test]
fn a_nested_object_becomes_unknown_attribute_by_attribute() {
    let schema = with_attribute(Attribute::with_nested_type(Nesting::Single, pair()));
    let after = Value::object([("x".into(), Value::unknown(schema.attributes["x"].ty.clone()))]);
    let expected = r#"{
      ~ x = {
          ~ a    = 1 -> (known after apply)
          + long = (known after apply)
        } -> (known after apply) # forces replacement
    }"#;
    assert_eq!(printed(&schema, &value(&schema, r#"{"a": 1}"#), &after, Colour::Off), expected);
}

#[test]
fn blocks_in_a_map_have_labels() {
    let expected = r#"
      + x "k" { # forces replacement
          + a = 2
        }

        # (1 unchanged block hidden)"#;
    check(&with_block(Nesting::Map), r#"{"j": {"a": 1}}"#, r#"{"j": {"a": 1}, "k": {"a": 2}}"#, expected);
}

#[test]
fn what_the_schema_calls_sensitive_is_hidden_though_unmarked() {
    let secret = Attribute { sensitive: true, ..Attribute::optional(Type::String) };
    let expected = r#"
      ~ x = { # forces replacement
          ~ s = (sensitive value)
        }"#;
    let schema = with_attribute(Attribute::with_nested_type(Nesting::Single, [("s".into(), secret)]));
    check(&schema, r#"{"s": "old"}"#, r#"{"s": "new"}"#, expected);
}

#[test]
fn a_value_that_becomes_unknown_keeps_its_secrets() {
    let schema = with_attribute(Attribute::optional(Type::map(Type::String)));
    let secret = Path(vec![PathStep::Attr("x".into()), PathStep::Key("k".into())]);
    let before = value(&schema, r#"{"k": "swordfish"}"#).mark_paths(&[secret], Marks::SENSITIVE);
    let after = Value::object([("x".into(), Value::unknown(Type::map(Type::String)))]);
    let expected = r#"{
      ~ x = {
          - "k" = (sensitive value)
        } -> (known after apply) # forces replacement
    }"#;
    assert_eq!(printed(&schema, &before, &after, Colour::Off), expected);
}

#[test]
fn a_write_only_attribute_is_named_when_its_object_is_made() {
    let schema = with_attribute(Attribute { write_only: true, ..Attribute::optional(Type::String) });
    let found = printed(&schema, &Value::null(), &value(&schema, "null"), Colour::Off);
    assert!(found.contains("+ x = (write-only attribute)"), "{found}");
}

#[test]
fn colours_mark_symbols_arrows_and_notes() {
    let schema = with_attribute(Attribute::optional(Type::Number));
    let found = printed(&schema, &value(&schema, "1"), &value(&schema, "2"), Colour::On);
    assert_eq!(found, "{\n      \x1b[33m~\x1b[0m x = 1 \x1b[33m->\x1b[0m 2 \x1b[31m# forces replacement\x1b[0m\n    }");
}

#[test]
fn lists_too_long_for_a_table_still_show_only_what_changed() {
    let before: Vec<u32> = (0..5000).collect();
    let after: Vec<u32> = (1..2000).chain([9999]).chain(2000..5000).collect();
    let changed: Vec<_> = align::in_order(&before, &after).into_iter().filter(|it| it.0.zip(it.1).is_none()).collect();
    assert_eq!(changed, [(Some(0), None), (None, Some(1999))]);
}

#[test]
fn drift_is_cut_down_to_the_relevant_paths() {
    let document = |text: &str| json::decode_implied(text.as_bytes()).unwrap();
    let before = r#"{"a": 1, "b": {"c": 1, "d": 1}}"#;
    let after = r#"{"a": 2, "b": {"c": 2, "d": 2}}"#;
    let path = [PathStep::Attr("b".into()), PathStep::Key("c".into())];
    let expected = document(r#"{"a": 1, "b": {"c": 2, "d": 1}}"#);
    assert_eq!(restrict(&document(before), &document(after), &[&path]), expected);
}
