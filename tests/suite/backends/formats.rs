//! Files that were written earlier must always open: hectare's own in `tests/formats`, and the peers' old states.

use std::process::Command;

use hectare_tests::{Ran, repository};
use serde_json::{Value, json};

use super::*;

/// Each version's folder of one format.
fn versions(format: &str) -> Vec<PathBuf> {
    let all = files(repository("tests/formats").join(format));
    assert!(!all.is_empty());
    all
}

fn files(folder: PathBuf) -> Vec<PathBuf> {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn copy_of(version: PathBuf) -> Folder {
    let folder = Folder::with_main("");
    Ran::from(Command::new("cp").arg("-R").arg(version.join(".")).arg(folder.path()).output().unwrap()).succeeded();
    folder
}

#[track_caller]
fn assert_replayed(state: &str, doubts: &str) {
    let state: Value = serde_json::from_str(state).unwrap();
    let ids: Vec<_> =
        state["resources"].as_array().unwrap().iter().map(|it| &it["instances"][0]["attributes"]["id"]).collect();
    assert_eq!(ids, ["a-1", "b-1"]);
    assert_eq!(state["resources"][1]["instances"][0]["dependencies"], json!(["fake_thing.a"]));
    assert_says(doubts, "fake_thing.c");
}

#[test]
fn every_local_journal_opens() {
    for folder in versions("local-journal").into_iter().map(copy_of) {
        assert_replayed(&folder.ok(&["state", "pull"]), &folder.ok(&["recover", "-json"]));
    }
}

#[test]
fn every_object_store_journal_opens() {
    for version in versions("object-journal") {
        let server = Server::stand_in(&[]);
        for file in [vec![version.join("default.tfstate")], files(version.join("default.tfstate.journal"))].concat() {
            let name = file.strip_prefix(&version).unwrap().display();
            server.put(&format!("b/team/{name}"), std::fs::read(&file).unwrap());
        }
        let runner = Runner::new(&server, &stand_ins::gcs("b"), "");
        assert_replayed(&runner.ok(HECTARE, "state pull"), &runner.ok(HECTARE, "recover -json"));
    }
}

#[test]
fn every_plan_file_opens_and_applies() {
    for folder in versions("plan").into_iter().map(copy_of) {
        let shown = folder.json(&["show", "-json", "saved.plan"]);
        let actions: Vec<_> =
            shown["resource_changes"].as_array().unwrap().iter().map(|it| &it["change"]["actions"]).collect();
        assert_eq!(json!(actions), json!([["delete"], ["update"], ["create"], ["delete", "create"]]));
        assert_says(&folder.ok(&["apply", "saved.plan"]), "2 added, 1 changed, 2 destroyed");
        assert_eq!(folder.ok(&["output", "-raw", "kept"]), "after");
    }
}

#[test]
fn the_saved_plans_of_many_roots_show_and_apply() {
    for folder in versions("roots-plan").into_iter().map(copy_of) {
        let shown = folder.json(&["show", "-json", "saved.plan"]);
        assert_eq!(shown["roots"]["app"]["resource_changes"][1]["change"]["actions"], json!(["update"]), "{shown}");
        assert_says(&folder.ok(&["apply", "saved.plan"]), "2 added, 1 changed, 2 destroyed");
        assert_eq!(folder.ok(&["-chdir=app", "output", "-raw", "database_url"]), "postgres://10.1.1.5/app");
    }
}

#[test]
fn a_state_of_terraform_0_13_loses_nothing_through_plan_and_apply() {
    let resource = json!({
        "mode": "managed", "type": "null_resource", "name": "old", "of_resource": [1, {"a": null}],
        "provider": "provider[\"registry.terraform.io/hashicorp/null\"]",
        "instances": [{
            "index_key": "k", "schema_version": 0, "attributes": {"id": "old", "triggers": {"a": "b"}},
            "private": "eyJrIjoiZXlKaElqb3hmUT09In0=", "create_before_destroy": true, "of_instance": {"big": 12345678901234567890u64},
        }],
    });
    let old = json!({
        "version": 4, "terraform_version": "0.13.7", "serial": 7, "lineage": "3b1f0a52-7a0e-4a51-9f0e-0d0c3f2f6a11",
        "of_state": {"kept": true}, "outputs": {"id": {"value": "old", "type": "string", "sensitive": true, "of_output": 1}},
        "check_results": [{
            "object_kind": "output", "config_addr": "output.id", "status": "pass", "of_result": 2,
            "objects": [{"object_addr": "output.id", "status": "pass", "of_object": 3}],
        }],
        "resources": [resource],
    });
    let folder = Folder::with_main(
        r#"resource "null_resource" "old" {
          for_each = toset(["k"])
          triggers = { a = "b" }
          lifecycle { create_before_destroy = true }
        }
        output "id" {
          value     = null_resource.old["k"].id
          sensitive = true
          precondition {
            condition     = null_resource.old["k"].id != ""
            error_message = "No id."
          }
        }"#,
    );
    folder.write("terraform.tfstate", &old.to_string());
    folder.ok(&["plan", "-detailed-exitcode"]);
    folder.write("more.tf", "resource \"terraform_data\" \"new\" {}");
    folder.ok(&["plan", "-out=saved.plan"]);
    assert_says(&folder.ok(&["apply", "saved.plan"]), "1 added, 0 changed, 0 destroyed");
    let mut new: Value = serde_json::from_str(&folder.read("terraform.tfstate")).unwrap();
    assert!(new["serial"].as_u64() > old["serial"].as_u64());
    (new["serial"], new["terraform_version"]) = (old["serial"].clone(), old["terraform_version"].clone());
    assert_holds(&new, &old, "");
}

fn assert_holds(new: &Value, old: &Value, path: &str) {
    match old {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, old)| assert_holds(&new[name], old, &format!("{path}.{name}")))
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, old)| assert_holds(&new[at], old, &format!("{path}[{at}]")))
        }
        _ => assert_eq!(new, old, "at {path}"),
    }
}

#[test]
fn every_encrypted_journal_and_plan_opens() {
    for folder in versions("encrypted").into_iter().map(copy_of) {
        assert_replayed(&folder.ok(&["state", "pull"]), &folder.ok(&["recover", "-json"]));
        assert_says(&folder.ok(&["show", "saved.plan"]), "3 to add");
    }
}
