use hectare_model::{State, statefile};
use hectare_proto::cluster::{Catalog, catalog};
use serde_json::{Value, json};

use crate::{Home, Index, Query, edits, merge_catalogs};

/// Each resource is its type, its name and its one instance.
fn state_of(resources: &[(&str, &str, Value)]) -> State {
    let resource = |(kind, name, instance): &(&str, &str, Value)| {
        let provider = if *kind == "terraform_data" { "terraform.io/builtin/terraform" } else { "example.com/x/a" };
        json!({"mode": "managed", "type": kind, "name": name, "provider": format!("provider[\"{provider}\"]"), "instances": [instance]})
    };
    let outputs = json!({"open": {"value": 1, "type": "number"}, "shut": {"value": "walrus", "type": "string", "sensitive": true}});
    let resources = Vec::from_iter(resources.iter().map(resource));
    let file = json!({"version": 4, "serial": 1, "lineage": "l", "outputs": outputs, "resources": resources});
    statefile::read(file.to_string().as_bytes()).unwrap()
}

fn type_with(name: &str, secrets: &[&str], dynamic: &[&str]) -> catalog::Type {
    let texts = |texts: &[&str]| texts.iter().map(ToString::to_string).collect();
    catalog::Type { name: name.into(), schema_version: 0, secrets: texts(secrets), dynamic: texts(dynamic) }
}

fn update(index: &mut Index, name: &str, state: &State, earlier: Option<&State>) {
    let types = vec![
        type_with("a_b", &["password", "rule.*.key"], &[]),
        type_with("terraform_data", &[], &["input", "output"]),
    ];
    let mut all = Vec::new();
    edits::of_state(state, earlier, None, &Catalog { types, providers: Vec::new() }, &mut |edit| all.push(edit));
    index.apply(&Home { state: name.into(), workspace: "default".into() }, &all).unwrap();
}

fn ask(index: &mut Index, sql: &str, scope: Option<&str>) -> Result<Value, String> {
    let query = Query { sql: sql.into(), parameters: Vec::new(), scope: scope.map(|name| vec![name.into()]) };
    index.answer(&query).map(|answer| serde_json::from_str(&answer.rows).unwrap())
}

/// The states `red` and `blue`, each with one object that has its name for an id.
fn ask_two(sql: &str, scope: Option<&str>) -> Result<Value, String> {
    let mut index = Index::of_cluster(1 << 30).unwrap();
    for name in ["red", "blue"] {
        let instance = json!({"attributes": {"id": name}, "dependencies": [format!("a_b.under_{name}")]});
        update(&mut index, name, &state_of(&[("a_b", "it", instance)]), None);
    }
    ask(&mut index, sql, scope)
}

fn attributes_of(kind: &str, instance: Value) -> Value {
    let mut index = Index::of_folders().unwrap();
    update(&mut index, "s", &state_of(&[(kind, "it", instance)]), None);
    serde_json::from_str(
        ask(&mut index, "select attributes from resources", None).unwrap()[0][0].as_str().unwrap_or("null"),
    )
    .unwrap()
}

fn path(steps: Value) -> Value {
    let step = |(position, step): (usize, &Value)| match step {
        _ if position == 0 => json!({"type": "get_attr", "value": step}),
        Value::Number(_) => json!({"type": "index", "value": {"value": step, "type": "number"}}),
        _ => json!({"type": "index", "value": {"value": step, "type": "string"}}),
    };
    steps.as_array().unwrap().iter().enumerate().map(step).collect()
}

#[test]
fn what_the_schema_or_the_state_calls_sensitive_becomes_null() {
    let attributes = json!({"id": "i", "password": "walrus", "rule": [{"key": "walrus", "port": 1}],
        "tags": {"a": "walrus", "b": "open"}, "list": ["open", "walrus"], "set": ["walrus", "z"],
        "any": {"k": {"value": {"inner": "walrus"}, "type": ["object", {"inner": "string"}]}}});
    let paths = [json!(["tags", "a"]), json!(["list", 1]), json!(["set", "walrus"]), json!(["any", "k", "inner"])];
    let masked = attributes_of("a_b", json!({"attributes": attributes, "sensitive_attributes": paths.map(path)}));
    let expected = json!({"id": "i", "password": null, "rule": [{"key": null, "port": 1}],
        "tags": {"a": null, "b": "open"}, "list": ["open", null], "set": null, "any": {"k": null}});
    assert_eq!(masked, expected);
    assert_eq!(ask_two("select name, value from outputs", Some("red")), Ok(json!([["open", "1"], ["shut", null]])));
}

#[test]
fn the_copy_that_terraform_data_makes_is_masked_too() {
    let input = json!({"value": {"pin": 7, "open": "yes"}, "type": ["object", {"pin": "number", "open": "string"}]});
    let instance = json!({"attributes": {"input": input, "output": input}, "sensitive_attributes": [path(json!(["input", "pin"]))]});
    let masked = json!({"pin": null, "open": "yes"});
    assert_eq!(attributes_of("terraform_data", instance), json!({"input": masked, "output": masked}));
}

#[test]
fn an_object_whose_schema_is_not_known_has_no_attributes() {
    assert_eq!(attributes_of("a_other", json!({"attributes": {"id": "i"}})), Value::Null);
    assert_eq!(attributes_of("a_b", json!({"schema_version": 3, "attributes": {"id": "i"}})), Value::Null);
}

#[test]
fn a_secret_stays_one_although_a_later_schema_does_not_say_so() {
    let catalog = |secrets: &[&str]| Catalog { types: vec![type_with("a_b", secrets, &[])], providers: Vec::new() };
    assert_eq!(merge_catalogs(catalog(&["old"]), catalog(&["new"]), true), catalog(&["new", "old"]));
}

#[test]
fn an_update_gives_the_rows_that_a_rebuild_does() {
    let object = |id: &str, under: &str| json!({"attributes": {"id": id}, "dependencies": [under]});
    let old = state_of(&[
        ("a_b", "kept", object("1", "a_b.x")),
        ("a_b", "edited", object("2", "a_b.x")),
        ("a_b", "gone", object("3", "a_b.y")),
    ]);
    let new = state_of(&[
        ("a_b", "kept", object("1", "a_b.x")),
        ("a_b", "edited", object("4", "a_b.z")),
        ("a_b", "new", object("5", "a_b.x")),
    ]);
    let mut index = Index::of_folders().unwrap();
    update(&mut index, "s", &old, None);
    update(&mut index, "s", &new, Some(&old));
    let rows = ask(
        &mut index,
        "select name, id, depends_on from resources left join dependencies using (address) order by id",
        None,
    );
    assert_eq!(rows, Ok(json!([["kept", "1", "a_b.x"], ["edited", "4", "a_b.z"], ["new", "5", "a_b.x"]])));
}

#[test]
fn no_condition_is_ever_tried_on_a_row_out_of_scope() {
    // abs() fails for this number, and so tells whether the condition was reached.
    let probe = |text: &str| format!("iif({text} like '%blue%', abs(-9223372036854775807 - (length({text}) > 0)), 1)");
    for sql in [
        format!("select count(*) from resources where {}", probe("attributes")),
        format!("select count(*) from resources where id > '' and {}", probe("id")),
        format!("select count(*) from resources a join resources b on a.type = b.type and {}", probe("b.id")),
        format!("select count(*) from dependencies where {}", probe("depends_on")),
    ] {
        assert!(ask_two(&sql, None).unwrap_err().contains("overflow"), "{sql}");
        assert_eq!(ask_two(&sql, Some("red")), Ok(json!([[1]])), "{sql}");
    }
}

#[test]
fn a_query_can_only_select() {
    let folder = std::env::temp_dir().join(format!("hectare-inventory-{}", std::process::id()));
    for sql in [
        "delete from resources".into(),
        "create temp table t (a)".into(),
        format!("attach '{}' as other", folder.display()),
        format!("vacuum into '{}'", folder.display()),
        "pragma query_only = 0".into(),
        "select load_extension('x')".into(),
        "select name from sqlite_master".into(),
        "select sql from sqlite_temp_master".into(),
        "with resources as (select name from main.sqlite_schema) select * from resources".into(),
        "select * from pragma_table_list".into(),
        "select name from dbstat".into(),
        "select * from main.resources".into(),
        "explain query plan select * from resources".into(),
        "select 1; select 2".into(),
        String::from(" -- nothing"),
    ] {
        assert!(ask_two(&sql, Some("red")).is_err(), "{sql}");
    }
    assert!(!folder.exists());
    let keys = ask_two("select key from resources, json_each(attributes); -- a comment", Some("red"));
    assert_eq!(keys, Ok(json!([["id"]])));
}

#[test]
fn a_query_ends_at_its_limits() {
    let numbers = "with recursive n(i) as (select 1 union all select i + 1 from n)";
    assert!(ask_two(&format!("{numbers} select i from n"), None).unwrap_err().contains("more than 100000 rows"));
}
