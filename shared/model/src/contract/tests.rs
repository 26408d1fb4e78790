//! The contract on one schema that has every kind of member. Values are JSON, in which "?" is unknown.

use hectare_lang::schema::{Attribute, Block, NestedBlock, Nesting};
use hectare_value::{Marks, Path, PathStep, Type, Value, json};

use super::*;
use crate::IgnoreChanges;

fn schema() -> Block {
    let inner =
        || [("key".into(), Attribute::optional(Type::String)), ("id".into(), Attribute::computed(Type::String))];
    let nested = |nesting| NestedBlock::new(nesting, Block::new(inner(), []));
    let object = Attribute { optional: true, computed: true, ..Attribute::with_nested_type(Nesting::Single, inner()) };
    let others = [
        ("tags".into(), Attribute::optional(Type::map(Type::String))),
        ("secret".into(), Attribute { write_only: true, ..Attribute::optional(Type::String) }),
        ("object".into(), object),
    ];
    let blocks = [("one", Nesting::Single), ("list", Nesting::List), ("set", Nesting::Set), ("map", Nesting::Map)];
    Block::new(inner().into_iter().chain(others), blocks.map(|(name, nesting)| (name.into(), nested(nesting))))
}

fn value(text: &str) -> Value {
    let known = schema().coerce(&json::decode_implied(text.as_bytes()).unwrap()).unwrap();
    known.transform(&mut |value| if value.as_str() == Some("?") { Value::unknown(Type::String) } else { value })
}

fn attr(name: &str) -> Path {
    Path(vec![PathStep::Attr(name.into())])
}

fn places(breaches: Vec<Breach>) -> Vec<String> {
    breaches.iter().map(|breach| breach.path.to_string()).collect()
}

#[test]
fn computed_values_carry_over_in_every_nesting() {
    let prior = value(
        r#"{"id":"0","one":{"key":"a","id":"1"},"list":[{"key":"a","id":"2"}],"map":{"m":{"key":"a","id":"3"}},
            "set":[{"key":"a","id":"5"},{"key":"b","id":"4"}],"object":{"key":"a","id":"6"}}"#,
    );
    let config = value(
        r#"{"secret":"s","one":{"key":"b"},"list":[{"key":"b"},{"key":"c"}],"map":{"m":{},"n":{}},
            "set":[{"key":"b"},{"key":"c"}],"object":{"key":"b"}}"#,
    );
    let expected = value(
        r#"{"id":"0","one":{"key":"b","id":"1"},"list":[{"key":"b","id":"2"},{"key":"c"}],
            "map":{"m":{"id":"3"},"n":{}},"set":[{"key":"b","id":"4"},{"key":"c"}],"object":{"key":"b","id":"6"}}"#,
    );
    assert_eq!(proposed(&schema(), &prior, &config), expected);
}

#[test]
fn a_nested_attribute_that_was_configured_is_not_taken_for_computed() {
    let kept = value(r#"{"object":{"id":"1"}}"#);
    assert_eq!(proposed(&schema(), &kept, &value("{}")), kept);
    assert_eq!(proposed(&schema(), &value(r#"{"object":{"key":"a","id":"1"}}"#), &value("{}")), value("{}"));
}

#[test]
fn a_postponed_read_is_unknown_where_computed_and_keeps_marks() {
    let mark = |value: Value| value.mark_paths(&[attr("key")], Marks::SENSITIVE);
    let config = mark(value(r#"{"key":"a","list":[{}],"object":{}}"#));
    let expected = mark(value(r#"{"key":"a","id":"?","list":[{"id":"?"}],"object":{"id":"?"}}"#));
    assert_eq!(planned_data(&schema(), &config), expected);
}

#[test]
fn a_plan_must_follow_the_configuration() {
    let prior = value(r#"{"key":"A"}"#);
    let config = value(r#"{"key":"a","secret":"s","list":[{"key":"b"}]}"#);
    let check = |planned| places(check_plan(&schema(), &prior, &config, &value(planned)));
    assert_eq!(check(r#"{"key":"a","id":"?","list":[{"key":"b","id":"1"}]}"#), [""; 0]);
    assert_eq!(check(r#"{"key":"A","list":[{"key":"b"}]}"#), [""; 0]);
    assert_eq!(check(r#"{"key":"z","tags":{},"list":[{"key":"?"}]}"#), [".key", ".list[0].key", ".tags"]);
    assert_eq!(check(r#"{"key":"a","secret":"s","one":{}}"#), [".secret", ".list", ".one"]);
}

#[test]
fn a_result_may_only_fill_in_unknowns() {
    let planned = value(r#"{"key":"a","id":"?","tags":{"t":"1"},"set":[{"key":"a","id":"?"},{"key":"b","id":"?"}]}"#);
    let check = |actual| places(check_compatible(&schema(), &planned, &value(actual)));
    assert_eq!(check(r#"{"key":"a","tags":{"t":"1"},"set":[{"key":"a","id":"2"},{"key":"b","id":"1"}]}"#), [""; 0]);
    assert_eq!(check(r#"{"key":"?","tags":{"t":"2"},"set":[{"key":"a"}]}"#), [".key", ".set", ".tags[\"t\"]"]);
}

#[test]
fn only_changing_and_write_only_paths_force_replacement() {
    let prior = value(r#"{"key":"a","id":"1"}"#);
    let planned = value(r#"{"key":"a","id":"?"}"#);
    let filter = |paths| replace_paths(&schema(), &prior, &planned, paths);
    assert_eq!(filter(vec![attr("secret"), attr("key"), attr("id")]), Ok(vec![attr("id"), attr("secret")]));
    assert_eq!(filter(vec![attr("nowhere")]).unwrap_err().path, attr("nowhere"));
}

#[test]
fn ignored_parts_take_the_prior_value() {
    let prior = value(r#"{"key":"a","id":"1","tags":{"kept":"1"},"list":[{"key":"a"}]}"#);
    let config = value(r#"{"key":"b","tags":{"added":"2","other":"3"},"list":[{"key":"b"},{"key":"c"}]}"#);
    let key = |key: &str| attr("tags").join(PathStep::Key(key.into()));
    let element = |index| attr("list").join(PathStep::Index(index)).join(PathStep::Attr("key".into()));
    let paths = IgnoreChanges::Paths([key("kept"), key("added"), element(0), element(1)].into());
    let expected = value(r#"{"key":"b","tags":{"kept":"1","other":"3"},"list":[{"key":"a"},{"key":"c"}]}"#);
    assert_eq!(config_ignoring(&schema(), &prior, &config, &paths), expected);
    let all = value(r#"{"key":"a","tags":{"kept":"1"},"list":[{"key":"a"}]}"#);
    assert_eq!(config_ignoring(&schema(), &prior, &config, &IgnoreChanges::All), all);
}

#[test]
fn write_only_and_unknown_values_are_never_stored() {
    let result = value(r#"{"key":"a","secret":"s","list":[{"id":"?"}]}"#);
    assert_eq!(places(check_storable(&schema(), &result)), [".secret", ".list[0].id"]);
    assert_eq!(storable(&schema(), &result), value(r#"{"key":"a","list":[{}]}"#));
    let config = result.mark_paths(&[attr("key"), attr("secret")], Marks::EPHEMERAL);
    assert_eq!(misplaced_ephemerals(&schema(), &config), [attr("key")]);
}

#[test]
fn null_blocks_become_empty() {
    assert_eq!(normalized(&schema(), &value(r#"{"list":null,"set":null}"#)), value("{}"));
}

#[test]
fn a_computed_block_that_is_not_configured_is_the_providers_to_fill() {
    let mut rule = Block::new([("id".into(), Attribute::computed(Type::String))], []);
    rule.traits.computed = true;
    let block = Block::new([], [("rule".into(), NestedBlock::new(Nesting::List, rule))]);
    let config = block.empty_value();
    assert!(config.get("rule").unwrap().is_null());
    let filled = block.coerce(&json::decode_implied(br#"{"rule":[{"id":"1"}]}"#).unwrap()).unwrap();
    assert_eq!(proposed(&block, &filled, &config), filled);
    assert_eq!(places(check_plan(&block, &Value::null(), &config, &filled)), [""; 0]);
    assert!(!planned_data(&block, &config).get("rule").unwrap().is_known());
}

/// An object with a set of forty elements, which is more than are tried pair by pair.
fn with_large_set(element: impl Fn(usize) -> String) -> Value {
    value(&format!(r#"{{"set":[{}]}}"#, (0..40).map(element).collect::<Vec<_>>().join(",")))
}

#[test]
fn elements_of_a_large_set_find_their_partners_in_any_order() {
    let made = |n: usize| format!(r#"{{"key":"k{n}","id":"{}"}}"#, n * 17 % 40);
    let prior = with_large_set(made);
    let config = with_large_set(|n| format!(r#"{{"key":"k{}"}}"#, n + 1));
    let expected = with_large_set(|n| if n == 0 { r#"{"key":"k40"}"#.into() } else { made(n) });
    assert_eq!(proposed(&schema(), &prior, &config), expected);

    let planned = with_large_set(|n| format!(r#"{{"key":"k{n}","id":"?"}}"#));
    let problems = |planned: &Value, actual: &Value| -> Vec<_> {
        check_compatible(&schema(), planned, actual).iter().map(|breach| breach.problem).collect()
    };
    assert!(problems(&planned, &prior).is_empty());
    assert_eq!(problems(&planned, &with_large_set(|n| made(n + 1))), ["a planned element of the set has vanished"]);
    let doubled = with_large_set(|n| if n == 0 { r#"{"key":"k1","id":"?"}"#.into() } else { made(n) });
    assert_eq!(problems(&doubled, &prior), ["the set has an element that was not planned"]);
}
