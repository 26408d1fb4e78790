//! What a root's plan sees of another's, and what is shown, approved and saved.

use serde_json::json;

use super::*;

fn change<'a>(plans: &'a Value, root: &str, address: &str) -> &'a Value {
    let mut changes = plans["roots"][root]["resource_changes"].as_array().unwrap().iter();
    &changes.find(|it| it["address"] == address).unwrap()["change"]
}

#[test]
fn a_plan_has_the_known_and_unknown_outputs_of_a_root_that_is_not_there_yet() {
    let folder = estate();
    write_root(&folder, "net", &[], &(object("1") + r#"output "known" { value = "east" }"#));
    write_root(&folder, "app", &["net"], &object("{ known = local.net.known, id = local.net.id }"));
    let plans = folder.plan(&["-recursive"]);
    let planned = change(&plans, "app", "terraform_data.it");
    assert_eq!(planned["after"]["input"], json!({"known": "east"}));
    assert_eq!(planned["after_unknown"]["input"], json!({"id": true}));
    folder.ok(&["apply", "test.plan"]);
    assert_eq!(output(&folder, "app", "value")["id"], output(&folder, "net", "id"));
    folder.ok(&IS_SETTLED);
}

#[test]
fn a_sensitive_output_stays_hidden_downstream() {
    let folder = estate();
    let secret = |value: &str| format!("output \"password\" {{\n value = {value}\n sensitive = true\n}}");
    write_root(&folder, "app", &["db"], r#"resource "terraform_data" "it" { input = local.db.password }"#);
    for word in ["first-secret", "second-secret"] {
        write_root(&folder, "db", &[], &secret(&format!("{word:?}")));
        let ran = folder.run(&APPLY);
        let said = ran.stderr.clone() + &ran.succeeded();
        assert!(!said.contains("-secret"), "{said}");
        assert!(folder.read("app/terraform.tfstate").contains(word));
    }
}

#[test]
fn the_summary_puts_destroys_first_and_nothing_is_applied_without_approval() {
    let folder = chain();
    assert_eq!(folder.run(&IS_SETTLED).code, Some(2));
    folder.ok(&APPLY);
    write_root(&folder, "added", &[], &object("1"));
    write_root(&folder, "other", &[], "");
    let summary = "Changes in 2 of 5 roots:
        other 0 to add, 0 to change, 1 to destroy.
        added 1 to add, 0 to change, 0 to destroy.
        In all: 1 to add, 0 to change, 1 to destroy.";
    assert_says(&folder.refused(&["apply", "-recursive"]), summary);
    assert_eq!(output(&folder, "other", "value"), json!(1));
    assert_eq!(folder.read("added/terraform.tfstate"), "");
}

#[test]
fn keys_that_another_root_computes_take_a_further_round() {
    let folder = estate();
    write_root(&folder, "net", &[], &object(r#"["a", "b"]"#));
    let subnets = r#"resource "terraform_data" "subnet" { for_each = toset(local.net.value) }
        output "names" { value = keys(terraform_data.subnet) }"#;
    write_root(&folder, "subnets", &["net"], subnets);
    write_root(&folder, "app", &["subnets"], &object("local.subnets.names"));
    let plans = folder.plan(&["-recursive"]);
    assert_eq!(
        plans["roots"]["subnets"]["deferred_changes"][0]["resource_change"]["address"],
        "terraform_data.subnet[*]"
    );
    assert_says(&folder.ok(&["apply", "test.plan"]), "Plan again");
    assert!(!folder.read("subnets/terraform.tfstate").contains("terraform_data"));
    write_root(&folder, "net", &[], &object(r#"["a", "c"]"#));
    assert_says(&folder.ok(&APPLY), "Starting round 2");
    assert_eq!(output(&folder, "app", "value"), json!(["a", "c"]));
    folder.ok(&IS_SETTLED);
}

#[test]
fn a_saved_plan_is_refused_whole_once_a_state_has_changed() {
    let folder = chain();
    folder.ok(&APPLY);
    write_root(&folder, "net", &[], &object("2"));
    folder.ok(&["plan", "-recursive", "-out=all.plan"]);
    folder.ok(&["-chdir=app", "taint", "terraform_data.it"]);
    assert_says(&folder.refused(&["apply", "all.plan"]), "no root has been applied");
    assert_eq!(output(&folder, "net", "value"), json!(1));
}

#[test]
fn a_saved_plan_is_refused_if_an_output_that_it_read_has_turned_out_otherwise() {
    let folder = estate();
    folder.write("outside/main.tf", &object("1"));
    folder.ok(&["-chdir=outside", "apply", "-auto-approve"]);
    write_root(&folder, "inside/app", &[], &object("data.terraform_remote_state.it.outputs.value"));
    let read = "data \"terraform_remote_state\" \"it\" {\n backend = \"local\"\n config = { path = \"../../outside/terraform.tfstate\" }\n}";
    folder.write("inside/app/read.tf", read);
    folder.ok(&["-chdir=inside", "plan", "-recursive", "-out=all.plan"]);
    folder.write("outside/main.tf", &object("2"));
    folder.ok(&["-chdir=outside", "apply", "-auto-approve"]);
    assert_says(&folder.refused(&["-chdir=inside", "apply", "all.plan"]), "which has turned out otherwise");
    assert_eq!(folder.read("inside/app/terraform.tfstate"), "");
}

#[test]
fn a_saved_plan_applies_once_and_a_damaged_one_never() {
    let folder = chain();
    folder.ok(&["plan", "-recursive", "-out=all.plan"]);
    let file = std::fs::read(folder.path().join("all.plan")).unwrap();
    std::fs::write(folder.path().join("cut.plan"), &file[..file.len() / 2]).unwrap();
    assert_says(&folder.refused(&["apply", "cut.plan"]), "cut short");
    assert_says(&folder.ok(&["show", "all.plan"]), "Changes in 4 of 4 roots");
    assert_says(&folder.ok(&["apply", "all.plan"]), "4 added");
    assert_says(&folder.refused(&["apply", "all.plan"]), "Saved plan is stale");
}

#[test]
fn events_name_their_root() {
    let all = events(&chain().ok(&["apply", "-recursive", "-auto-approve", "-json"]));
    for kind in ["planned_change", "apply_start", "apply_complete"] {
        let of_kind = all.iter().filter(|event| event["type"] == kind);
        let mut roots = Vec::from_iter(of_kind.map(|event| event["root"].as_str().unwrap()));
        roots.sort();
        roots.dedup();
        assert_eq!(roots, ["app", "db", "net", "other"], "{kind}");
    }
    let total = all.iter().rfind(|event| event["type"] == "change_summary").unwrap();
    assert_eq!((&total["root"], &total["changes"]["add"]), (&Value::Null, &json!(4)));
}
