//! What goes through a state file comes out the same, and what cannot be read is refused with its cause.

use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::*;

fn sample() -> Json {
    let path = json!([
        {"type": "get_attr", "value": "a"},
        {"type": "index", "value": {"value": 0, "type": "number"}},
        {"type": "index", "value": {"value": "k", "type": "string"}},
    ]);
    json!({
        "version": 4, "terraform_version": TERRAFORM_VERSION, "serial": 7, "lineage": "l", "later": {"a": [1]},
        "outputs": {"o": {"value": ["x"], "type": ["set", "string"], "sensitive": true, "later": [1]}},
        "resources": [
            {"mode": "managed", "type": "a_b", "name": "keyed", "instances": [
                {"index_key": "k \"q\"", "provider": "provider[\"example.test/x/a\"].zone[\"k\"]", "schema_version": 0,
                 "attributes_flat": {"id": "1", "list.#": "0"}, "sensitive_attributes": []},
            ]},
            {"module": "module.m[\"a.b\"]", "mode": "managed", "type": "a_b", "name": "c", "later": true,
             "provider": "module.m.provider[\"registry.terraform.io/x/a\"].west", "instances": [
                {"index_key": 0, "schema_version": 2, "status": "tainted", "attributes": {"a": "x \\\" y", "n": 1.5},
                 "sensitive_attributes": [path], "identity_schema_version": 1, "identity": {"id": "i"},
                 "private": "AAE=", "dependencies": ["data.a_b.d", "a_b.keyed"], "create_before_destroy": true},
                {"index_key": 0, "schema_version": 2, "deposed": "00ff00ff", "attributes": {}, "later": "x",
                 "sensitive_attributes": [], "dependencies": ["data.a_b.d", "a_b.keyed"]},
            ]},
        ],
        "check_results": [
            {"object_kind": "var", "config_addr": "module.m.var.v", "status": "fail", "later": 2, "objects": [
                {"object_addr": "module.m[\"a.b\"].var.v", "status": "fail", "failure_messages": ["No."], "later": 3},
            ]},
            {"object_kind": "resource", "config_addr": "a_b.keyed", "status": "unknown", "objects": null},
        ],
    })
}

fn rewritten(text: &str) -> Json {
    let mut out = Vec::new();
    write(&read(text.as_bytes()).unwrap(), &mut out).unwrap();
    serde_json::from_slice(&out).unwrap()
}

#[test]
fn every_field_survives_reading_and_writing() {
    assert_eq!(rewritten(&sample().to_string()), sample());
}

#[test]
fn layout_makes_no_difference() {
    let saved_on_windows = format!("\u{feff}{:#}", sample()).replace('\n', "\r\n");
    assert_eq!(read(saved_on_windows.as_bytes()), read(sample().to_string().as_bytes()));
}

#[test]
fn equal_dependency_sets_are_shared() {
    let state = read(sample().to_string().as_bytes()).unwrap();
    let (_, _, instance) = state.instances().last().unwrap();
    let sets: Vec<_> = instance.objects().map(|(_, object)| &object.dependencies).collect();
    assert!(Arc::ptr_eq(sets[0], sets[1]));
}

#[test]
fn a_provider_without_a_source_gets_the_legacy_namespace() {
    let mut old = sample();
    old["resources"][1]["provider"] = json!("module.m.provider.aws.west");
    old["resources"][1]["each"] = json!("list");
    let expected = "module.m.provider[\"registry.terraform.io/-/aws\"].west";
    assert_eq!(rewritten(&old.to_string())["resources"][1]["provider"], expected);
}

#[test]
fn other_files_are_refused_with_their_cause() {
    let refusal = |bytes: &[u8]| read(bytes).unwrap_err();
    assert_eq!(refusal(b" \n"), StateFileError::Empty);
    assert_eq!(refusal(b"\xff\xfe{\0}\0"), StateFileError::Utf16);
    assert_eq!(refusal(b"{\n\"caf\xe9\": 1}"), StateFileError::NotUtf8 { line: 2 });
    assert_eq!(refusal(br#"{"serial":1,"encrypted_data":"x"}"#), StateFileError::Encrypted);
    assert_eq!(refusal(br#"{"resources":{"a":1},"version":5}"#), StateFileError::Newer(5));
    assert_eq!(refusal(br#"{"version":3,"modules":[]}"#), StateFileError::Older(3));
    assert_eq!(refusal(br#"{"format_version":"1.0"}"#), StateFileError::Unversioned);
    assert_eq!(refusal(b"{\"version\":4,\n\"resources\":["), StateFileError::Truncated { line: 2 });
}

#[test]
fn damage_is_refused_with_its_place() {
    let refusal = |pointer: &str, value: Json| {
        let mut state = sample();
        *state.pointer_mut(pointer).unwrap() = value;
        read(format!("{state:#}").as_bytes()).unwrap_err().to_string()
    };
    for (pointer, value, cause) in [
        ("/resources/1/instances/1/deposed", json!(null), "an instance is listed twice at line"),
        ("/resources/1/instances/0/private", json!("?"), "\"private\" is not base64 at line"),
        ("/resources/1/instances/0/index_key", json!(true), "\"index_key\" is neither a whole number"),
        ("/resources/1/instances/0/attributes", json!(null), "missing field `attributes` at line"),
        ("/resources/1/name", json!("a b"), "\"a b\" cannot be a resource's type or name"),
        ("/resources/1/module", json!("m"), "\"m\" is not the address of a module"),
        ("/resources/0", sample()["resources"][1].clone(), "a_b.c is listed twice at line"),
        ("/outputs/o/value", json!("secret"), "the value of the output \"o\" does not have its type at line"),
        ("/check_results/0/status", json!(1), "\"status\" has the wrong type at line"),
    ] {
        let message = refusal(pointer, value);
        assert!(message.contains(cause), "{message}");
    }
}
