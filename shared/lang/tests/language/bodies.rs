//! Bodies against a schema, in the nesting modes that no small provider has.

use std::sync::Arc;

use hectare_lang::schema::{Attribute, Block, NestedBlock, Nesting};
use hectare_lang::{BodyPlan, Diagnostics, Sources, load_file};
use hectare_value::{Marks, Path, PathStep, Type, Value};

use crate::World;

fn schema() -> Arc<Block> {
    let inner = || Block::new([("x".into(), Attribute { sensitive: true, ..Attribute::optional(Type::String) })], []);
    let nested = [("a".into(), Attribute::required(Type::Number)), ("b".into(), Attribute::optional(Type::Bool))];
    let attributes = [
        ("id".into(), Attribute::computed(Type::String)),
        ("legacy".into(), Attribute::optional(Type::list(inner().implied_type()))),
        ("nested".into(), Attribute { optional: true, ..Attribute::with_nested_type(Nesting::List, nested) }),
    ];
    let modes =
        [("single", Nesting::Single), ("group", Nesting::Group), ("list", Nesting::List), ("map", Nesting::Map)];
    Arc::new(Block::new(attributes, modes.map(|(name, nesting)| (name.into(), NestedBlock::new(nesting, inner())))))
}

fn compile(name: &str, text: &str) -> (Result<BodyPlan, Diagnostics>, Sources) {
    let mut sources = Sources::default();
    let (body, mistakes) = load_file(&mut sources, name, text.into());
    assert_eq!(mistakes, Diagnostics::default());
    let (plan, mistakes) = BodyPlan::compile(&body, &schema());
    (mistakes.into_result(plan), sources)
}

fn decode(name: &str, text: &str) -> Result<Value, Diagnostics> {
    compile(name, text).0?.evaluate(&World::default())
}

#[test]
fn both_syntaxes_give_a_value_of_the_implied_type() {
    let native = "nested = [{ a = \"1\" }]\nlegacy { x = 1 }\nmap \"k\" {}\ndynamic \"map\" {\nfor_each = [\"l\"]\n\
                  labels = [map.value]\ncontent { x = map.key }\n}\n";
    let json = r#"{"nested": [{"a": 1}], "legacy": [{"x": 1}], "map": {"k": {}, "l": {"x": "${0}"}}}"#;
    let value = decode("a.tf", native).unwrap();
    assert_eq!(decode("a.json", json), Ok(value.clone()));
    assert_eq!(value.ty(), schema().implied_type());
    let expected = r#"{"group":{"x":null},"id":null,"legacy":[{"x":"1"}],"list":[],"map":{"k":{"x":null},"l":{"x":"0"}},"nested":[{"a":1,"b":null}],"single":null}"#;
    assert_eq!(hectare_value::json::encode_plain(&value).unwrap(), expected);
    assert_eq!(decode("a.tf", ""), Ok(schema().empty_value()));
    assert_eq!(schema().coerce(&crate::run("{ list = [] }").unwrap()), Ok(schema().empty_value()));
    let paths: Vec<String> = schema().sensitive_paths(&value).iter().map(Path::to_string).collect();
    assert_eq!(paths, [".group.x", ".map[\"k\"].x", ".map[\"l\"].x"]);
}

#[test]
fn a_dynamic_block_passes_on_unknowns_and_marks() {
    let over = |collection: &str| {
        decode("a.tf", &format!("dynamic \"list\" {{\nfor_each = {collection}\ncontent {{ x = 1 }}\n}}\n")).unwrap()
    };
    assert!(!over("split(\",\", unknown)").get("list").unwrap().is_known());
    assert_eq!(over("sensitive([1])").marked_paths(Marks::SENSITIVE)[0].to_string(), ".list[0].x");
}

#[test]
fn the_content_of_a_dynamic_block_is_checked_only_if_it_may_be_generated() {
    let over =
        |collection| decode("a.tf", &format!("dynamic list {{\nfor_each = {collection}\ncontent {{ y = 1 }}\n}}"));
    assert_eq!(over("[]"), Ok(schema().empty_value()));
    for collection in ["[1, 2]", "split(\",\", unknown)"] {
        assert_eq!(
            over(collection).unwrap_err().iter().map(|found| &found.summary).collect::<Vec<_>>(),
            ["Unsupported argument"]
        );
    }
}

#[test]
fn mistakes_against_the_schema_are_named() {
    for (text, summary) in [
        ("nestd = 1", "Unsupported argument"),
        ("single = {}", "Unsupported argument"),
        ("nested {}", "Unsupported block type"),
        ("id = 1", "Value for unconfigurable attribute"),
        ("nested = [{}]", "Incorrect attribute value type"),
        ("single {}\nsingle {}", "Too many single blocks"),
        ("map {}", "Missing key for map"),
        ("map a {}\nmap a {}", "Duplicate map block"),
        ("dynamic list { for_each = [] }", "Missing dynamic content block"),
    ] {
        assert_eq!(decode("a.tf", text).unwrap_err()[0].summary, summary, "{text}");
    }
}

#[test]
fn a_path_leads_to_the_line_that_sets_it() {
    let (plan, sources) = compile("a.tf", "list {}\nlist {\n  x = 1\n}\n");
    let line = |index| {
        let path = Path(vec![PathStep::Attr("list".into()), PathStep::Index(index), PathStep::Attr("x".into())]);
        sources.line(plan.as_ref().unwrap().span_of(&path).unwrap())
    };
    assert_eq!([line(0), line(1)], [1, 3]);
}

#[test]
fn an_attribute_whose_dynamic_blocks_generate_none_is_not_set() {
    assert_eq!(decode("a.tf", "dynamic legacy {\nfor_each = []\ncontent {}\n}"), Ok(schema().empty_value()));
    assert!(!decode("a.tf", "legacy = []").unwrap().get("legacy").unwrap().is_null());
}
