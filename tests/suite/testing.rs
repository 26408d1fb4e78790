//! `hectare test`: its reports, and the parts of a test file that only Terraform has.

use std::process::Command;

use hectare_tests::{Folder, Ran};
use serde_json::{Value, json};

const TEST: &str = r#"
variable "n" {
  type    = number
  default = "3"
}
variable "list" { type = list(string) }
variable "d" { default = "declared" }
mock_provider "random" {
  source = "./tests/mocks"
  mock_resource "random_pet" { defaults = { id = "inline" } }
}
override_module {
  target  = module.m[1]
  outputs = { o = "fake" }
}
override_data {
  target = data.terraform_remote_state.r
  values = { outputs = { k = "v" } }
}
run "passes" {
  assert {
    condition     = jsonencode([var.n, var.list, var.a, var.b, var.d, var.loose]) == jsonencode([3, ["x"], "root", "tests", "declared", [1]])
    error_message = "Variables."
  }
  assert {
    condition     = jsonencode(output.all) == jsonencode(["cafe", "inline", ["real", "fake"], ["p", null], { k = "v" }])
    error_message = "Overrides."
  }
}
run "fails" {
  command = plan
  variables { a = "x" }
  assert {
    condition     = var.a == "no"
    error_message = "It is <not> \u0007 so."
  }
}
run "errs" {
  variables { a = file("missing") }
}
run "skipped" {}
"#;

fn module_with_tests() -> Folder {
    let folder = Folder::with_main(
        r#"variable "a" {}
        variable "b" {}
        variable "d" { default = "module" }
        resource "random_id" "x" { byte_length = 2 }
        resource "random_pet" "x" {}
        resource "terraform_data" "y" { input = var.a }
        module "m" {
          source = "./m"
          count  = 2
        }
        data "terraform_remote_state" "r" {
          backend = "local"
          config  = { path = "missing.tfstate" }
        }
        output "all" {
          value = [random_id.x.hex, random_pet.x.id, module.m[*].o, module.m[*].p, data.terraform_remote_state.r.outputs]
        }"#,
    );
    let inner = r#"resource "terraform_data" "inner" { input = "real" }
        output "o" { value = terraform_data.inner.output }
        output "p" { value = "p" }"#;
    let mocks = r#"mock_resource "random_id" { defaults = { hex = "cafe" } }
        mock_resource "random_pet" { defaults = { id = "file" } }"#;
    folder.write("m/main.tf", inner);
    folder.write("terraform.tfvars", "a = \"root\"\nb = \"root\"");
    folder.write("tests/terraform.tfvars", "b = \"tests\"\nloose = [1]");
    folder.write("tests/mocks/random.tfmock.hcl", mocks);
    folder.write("tests/a.tftest.hcl", TEST);
    folder
}

const GIVEN: [&str; 3] = ["test", "-var=b=flag", "-var=list=[\"x\"]"];

/// Without the reports of progress and the warnings, in which the two differ.
fn results(stream: &str) -> Vec<Value> {
    let events = stream.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let essence = |event: Value| {
        let kind = event["type"].as_str().unwrap();
        let body = match kind {
            "test_abstract" | "test_file" | "test_summary" => event[kind].clone(),
            "test_run" if event[kind]["progress"] == "complete" => event[kind].clone(),
            "test_plan" | "test_state" => Value::Null,
            "diagnostic" if event["@level"] == "error" => event[kind]["range"]["start"]["line"].clone(),
            _ => return None,
        };
        Some(json!([kind, event["@testfile"], event["@testrun"], body]))
    };
    events.filter_map(essence).collect()
}

#[test]
fn the_event_stream_agrees_with_peer() {
    let folder = module_with_tests();
    let arguments = [&GIVEN[..], &["-json", "-verbose"]].concat();
    let terraform = |arguments: &[&str]| {
        Ran::from(Command::new("terraform").args(arguments).current_dir(folder.path()).output().unwrap())
    };
    terraform(&["init"]).succeeded();
    let theirs = terraform(&arguments);
    let ours = folder.run(&arguments);
    assert_eq!((ours.code, results(&ours.stdout)), (theirs.code, results(&theirs.stdout)));
}

#[test]
fn verbose_shows_states_and_plans_and_junit_has_each_run() {
    let folder = module_with_tests();
    let printed = folder.refused(&[&GIVEN[..], &["-verbose", "-junit-xml=report.xml"]].concat());
    for words in
        ["module.m[0].terraform_data.inner:", "terraform_data.y will be updated", "1 passed, 2 failed, 1 skipped"]
    {
        assert!(printed.contains(words), "no {words:?} in {printed}");
    }
    assert!(!printed.contains("module.m[1]"), "{printed}");

    let read = "import sys, xml.etree.ElementTree as xml
for suite in xml.parse(sys.argv[1]).getroot():
    print(*suite.attrib.values())
    for case in suite: print(case.get('name'), *(f'{it.tag} {\"<not>\" in (it.text or \"\")}' for it in case))";
    let parsed = Command::new("python3").args(["-c", read]).arg(folder.path().join("report.xml")).output().unwrap();
    assert_eq!(
        Ran::from(parsed).succeeded(),
        "tests/a.tftest.hcl 4 1 1 1\npasses\nfails failure True\nerrs error False\nskipped skipped False\n"
    );
}

#[test]
fn mistakes_around_a_test_file_are_refused_with_their_place() {
    let folder = module_with_tests();
    assert!(folder.refused(&["test"]).contains("cannot use var.list: it has no value"));
    assert!(folder.refused(&[&GIVEN[..], &["-var=n=many"]].concat()).contains("cannot use var.n"));
    folder.write("tests/mocks/broken.tfmock.hcl", "\nmock_thing {}");
    assert!(folder.refused(&GIVEN).contains("tests/mocks/broken.tfmock.hcl"));
    std::fs::remove_dir_all(folder.path().join("tests/mocks")).unwrap();
    assert!(folder.refused(&GIVEN).contains("The mock files in ./tests/mocks cannot be read"));
}
