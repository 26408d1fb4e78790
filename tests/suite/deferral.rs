//! `-allow-deferral`: planning what is known, and the rest in later rounds.

use hectare_tests::Folder;
use serde_json::{Value, json};

const CHAIN: &str = r#"
variable "names" {
  type    = list(string)
  default = ["a", "b"]
}
resource "terraform_data" "first" { input = var.names }
resource "terraform_data" "second" {
  for_each = toset(terraform_data.first.output)
  input    = "${each.key}2"
}
module "third" {
  source   = "./third"
  for_each = toset([for second in terraform_data.second : second.output])
}
resource "terraform_data" "last" { depends_on = [module.third] }
resource "terraform_data" "apart" {}
output "made" { value = keys(module.third) }
"#;

fn chain() -> Folder {
    let folder = Folder::with_main(CHAIN);
    folder.write("third/main.tf", r#"resource "terraform_data" "inner" { count = 1 }"#);
    folder
}

fn deferred(plan: &Value) -> Vec<(&str, &str)> {
    let changes = plan["deferred_changes"].as_array().unwrap().iter();
    changes.map(|it| (it["resource_change"]["address"].as_str().unwrap(), it["reason"].as_str().unwrap())).collect()
}

fn changed(plan: &Value) -> Vec<&str> {
    let changes = plan["resource_changes"].as_array().unwrap().iter();
    changes.filter(|it| it["change"]["actions"] != json!(["no-op"])).map(|it| it["address"].as_str().unwrap()).collect()
}

#[test]
fn without_the_flag_the_error_names_it() {
    assert!(chain().refused(&["plan"]).contains("-allow-deferral"));
}

#[test]
fn a_plan_lists_what_it_leaves_and_why() {
    let plan = chain().plan(&["-allow-deferral"]);
    assert_eq!(changed(&plan), ["terraform_data.apart", "terraform_data.first"]);
    assert_eq!(plan["complete"], false);
    let wanted = [
        ("terraform_data.last", "deferred_prereq"),
        ("terraform_data.second[*]", "instance_count_unknown"),
        ("module.third[*].terraform_data.inner[0]", "instance_count_unknown"),
    ];
    assert_eq!(deferred(&plan), wanted);
}

#[test]
fn a_chain_of_three_rounds_converges_in_one_apply() {
    let folder = chain();
    folder.ok(&["apply", "-allow-deferral", "-auto-approve"]);
    assert_eq!(folder.json(&["output", "-json", "made"]), json!(["a2", "b2"]));
    folder.ok(&["plan", "-detailed-exitcode"]);
}

#[test]
fn objects_behind_unknown_keys_are_not_taken_for_orphans() {
    let folder = chain();
    folder.ok(&["apply", "-allow-deferral", "-auto-approve"]);
    let kept = folder.json(&["state", "pull"])["resources"].clone();
    let id = |resources: &Value| {
        resources.as_array().unwrap().iter().find(|it| it["name"] == "second").unwrap()["instances"][0]["attributes"]["id"].clone()
    };
    let change = r#"-var=names=["a","c"]"#;
    assert_eq!(changed(&folder.plan(&["-allow-deferral", change])), ["terraform_data.first"]);
    folder.ok(&["apply", "-allow-deferral", "-auto-approve", change]);
    assert_eq!(id(&folder.json(&["state", "pull"])["resources"]), id(&kept));
    assert_eq!(folder.json(&["output", "-json", "made"]), json!(["a2", "c2"]));
}

#[test]
fn a_provider_configured_from_an_unknown_value_waits_a_round() {
    let folder = Folder::with_main(
        r#"resource "terraform_data" "settings" { input = false }
        provider "tls" {
          proxy { from_env = terraform_data.settings.output }
        }
        resource "tls_private_key" "k" { algorithm = "ED25519" }"#,
    );
    assert_eq!(deferred(&folder.plan(&["-allow-deferral"])), [("tls_private_key.k", "provider_config_unknown")]);
    folder.ok(&["apply", "-allow-deferral", "-auto-approve"]);
    assert_eq!(folder.addresses(), ["terraform_data.settings", "tls_private_key.k"]);
}

#[test]
fn a_round_that_makes_no_progress_fails() {
    let folder = Folder::with_main(r#"resource "terraform_data" "never" { for_each = toset([uuid()]) }"#);
    assert!(folder.refused(&["apply", "-allow-deferral", "-auto-approve"]).contains("progress"));
}
