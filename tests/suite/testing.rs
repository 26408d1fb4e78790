//! `hectare test`: its reports, and the parts of a test file that only Terraform has.

use std::process::Command;

use hectare_tests::fake::Cloud;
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

fn asserting(condition: &str) -> String {
    format!("assert {{\ncondition = {condition}\nerror_message = \"No.\"\n}}")
}

/// Only the second run shows that the first has missed the test folder's variables.
fn suite_for_folder_variables(fault: &str, expected: &str) -> (Folder, Cloud) {
    let folder = Folder::with_main(&format!(
        r#"provider "fake" {{ cloud = "cloud" }}
        variable "v" {{ default = "module" }}
        resource "fake_thing" "a" {{
          name  = var.v
          fault = {fault}
        }}
        output "name" {{ value = fake_thing.a.name }}"#
    ));
    folder.write("tests/terraform.tfvars", "v = \"tests\"");
    let assertion = asserting(&format!("run.first.name == {expected:?}"));
    folder.write("a.tftest.hcl", &format!("run \"first\" {{}}\nrun \"second\" {{\n{assertion}\n}}"));
    let cloud = Cloud(folder.path().join("cloud"));
    (folder, cloud)
}

#[test]
fn a_file_is_run_again_with_the_test_folders_variables_once_its_objects_are_gone() {
    let (folder, cloud) = suite_for_folder_variables("null", "tests");
    let printed = folder.ok(&["test"]);
    assert!(printed.contains("2 passed, 0 failed") && printed.matches("run \"first\"").count() == 1, "{printed}");
    assert_eq!((cloud.calls_to("create").len(), cloud.objects().len()), (2, 0));

    let (folder, cloud) = suite_for_folder_variables("null", "module");
    folder.ok(&["test"]);
    assert_eq!((cloud.calls_to("create").len(), cloud.objects().len()), (1, 0));

    let (folder, cloud) = suite_for_folder_variables("null", "neither");
    let printed = folder.refused(&["test"]);
    assert!(printed.contains("1 passed, 1 failed") && printed.contains("a.tftest.hcl line 4"), "{printed}");
    assert!(cloud.objects().is_empty());
}

#[test]
fn objects_that_either_round_leaves_behind_are_reported_and_kept() {
    for (undeletable, creates) in [("module", 1), ("tests", 2)] {
        let fault = format!("var.v == {undeletable:?} ? \"delete_error\" : null");
        let (folder, cloud) = suite_for_folder_variables(&fault, "tests");
        let printed = folder.refused(&["test"]);
        let kept = printed.split_whitespace().find(|word| word.contains("test-state-")).expect(&printed);
        assert!(folder.read(kept.trim_end_matches('.')).contains(&format!("{undeletable:?}")), "{printed}");
        assert_eq!((cloud.calls_to("create").len(), cloud.objects().len()), (creates, 1));
    }
}

#[test]
fn a_given_text_must_suit_a_variable_only_where_no_test_sets_another_value() {
    let mut folder = Folder::with_main("variable \"v\" { type = map(string) }");
    folder.write("helper/main.tf", "variable \"v\" { type = any }");
    let helper = "module { source = \"./helper\" }";
    let wraps = format!("variables {{ v = [var.v] }}\n{}", asserting("var.v[0] == \"a b\""));
    folder.write("a.tftest.hcl", &format!("run \"helper\" {{\n{helper}\n{wraps}\n}}"));
    folder.write("b.tftest.hcl", "variables { v = {} }\nrun \"root\" {}");
    assert!(folder.ok(&["test", "-var=v=a b"]).contains("2 passed, 0 failed"));

    folder.environment.push(("TF_VAR_v", "a b".into()));
    for command in ["init", "validate", "test"] {
        folder.ok(&[command]);
    }
    assert!(folder.refused(&["plan"]).contains("<value for var.v>"));
    folder.write("c.tftest.hcl", &format!("run \"unset\" {{\n{helper}\n}}"));
    let printed = folder.refused(&["test"]);
    assert!(printed.contains("2 passed, 1 failed") && printed.contains("<value for var.v>"), "{printed}");
}

#[test]
fn a_tofutest_file_always_counts_and_takes_the_place_of_its_namesake() {
    let folder = Folder::with_main(r#"output "o" { value = 1 }"#);
    let expecting = |value| format!("run \"r\" {{\n{}\n}}", asserting(&format!("output.o == {value}")));
    folder.write("x.tftest.hcl", &expecting(2));
    folder.write("x.tofutest.hcl", &expecting(1));
    assert!(folder.ok(&["test"]).contains("1 passed, 0 failed"));

    folder.write("x.tftest.hcl", &expecting(1));
    folder.write("x.tofutest.hcl", &expecting(2));
    assert!(folder.refused(&["test"]).contains("0 passed, 1 failed"));

    std::fs::rename(folder.path().join("x.tftest.hcl"), folder.path().join("y.tftest.hcl")).unwrap();
    assert!(folder.refused(&["test"]).contains("1 passed, 1 failed"));
}

#[test]
fn a_splat_overrides_every_instance_that_no_key_names() {
    let folder = Folder::with_main(r#"resource "random_pet" "p" { count = 3 }"#);
    let overriding =
        |key, id| format!("override_resource {{\ntarget = random_pet.p[{key}]\nvalues = {{ id = {id:?} }}\n}}");
    let test = format!(
        "mock_provider \"random\" {{\n{}\n}}\n{}\n{}\nrun \"r\" {{\ncommand = plan\n{}\n}}",
        overriding("0", "mock"),
        overriding("1", "key"),
        overriding("*", "all"),
        asserting(r#"random_pet.p[*].id == ["all", "key", "all"]"#),
    );
    folder.write("a.tftest.hcl", &test);
    assert!(folder.ok(&["test"]).contains("1 passed, 0 failed"));
}

#[test]
fn ephemeral_resources_are_mocked_and_overridden() {
    let folder = Folder::with_main(
        r#"ephemeral "random_password" "a" { length = 6 }
        ephemeral "random_password" "b" { length = 6 }
        output "both" {
          value     = [ephemeral.random_password.a.result, ephemeral.random_password.b.result]
          ephemeral = true
        }"#,
    );
    let mocks = r#"mock_provider "random" {
          mock_ephemeral "random_password" { defaults = { result = "mocked" } }
        }
        override_ephemeral {
          target = ephemeral.random_password.b
          values = { result = "overridden" }
        }"#;
    let assertion = asserting(r#"output.both == ["mocked", "overridden"]"#);
    let runs = format!("run \"plans\" {{\ncommand = plan\n{assertion}\n}}\nrun \"applies\" {{\n{assertion}\n}}");
    folder.write("a.tftest.hcl", &format!("{mocks}\n{runs}"));
    let printed = folder.ok(&["test", "-verbose"]);
    assert!(printed.contains("2 passed, 0 failed") && !printed.contains("overridden"), "{printed}");
}

#[test]
fn a_secret_that_one_run_passes_to_another_is_never_printed() {
    let folder = Folder::with_main(
        r#"variable "v" {}
        resource "terraform_data" "a" { triggers_replace = var.v }
        output "plain" { value = var.v }"#,
    );
    folder.write("setup/main.tf", "output \"secret\" {\nvalue = \"hunter2\"\nsensitive = true\n}");
    let test = r#"run "setup" {
          module { source = "./setup" }
        }
        run "use" {
          variables { v = run.setup.secret }
        }"#;
    folder.write("a.tftest.hcl", test);
    let printed = folder.ok(&["test", "-verbose"]);
    assert!(printed.contains("2 passed, 0 failed") && !printed.contains("hunter2"), "{printed}");
}

#[test]
fn experiments_are_refused_by_name() {
    let folder = Folder::with_main(r#"output "o" { value = 1 }"#);
    for (line, name) in [("skip_cleanup = true", "`skip_cleanup`"), ("backend \"local\" {}", "`backend`")] {
        folder.write("a.tftest.hcl", &format!("run \"r\" {{\n{line}\n}}"));
        let printed = folder.refused(&["test"]);
        assert!(printed.contains(name) && printed.contains("a.tftest.hcl line 2"), "{printed}");
    }
    assert!(folder.refused(&["test", "cleanup"]).contains("does not implement `test cleanup`"));
}

#[test]
fn a_filter_or_a_folder_that_names_nothing_warns() {
    let folder = Folder::with_main(r#"output "o" { value = 1 }"#);
    for (flag, warning) in [("-filter=none", "Unknown test file"), ("-test-directory=none", "There is no folder none")]
    {
        let ran = folder.run(&["test", flag]);
        assert!(format!("{}{}", ran.stdout, ran.stderr).contains(warning), "{}", ran.stderr);
        ran.succeeded();
    }
}

#[test]
fn init_keeps_the_lock_entries_that_only_tests_need() {
    let folder = Folder::with_main(r#"resource "tls_private_key" "k" { algorithm = "ED25519" }"#);
    folder.write("tests/setup/main.tf", r#"resource "random_pet" "p" {}"#);
    folder.write("tests/a.tftest.hcl", "provider \"tls\" {}\nrun \"s\" {\nmodule { source = \"./tests/setup\" }\n}");
    folder.ok(&["init"]);
    let locked = folder.read(".terraform.lock.hcl");
    assert!(locked.contains("hashicorp/random") && locked.contains("hashicorp/tls"), "{locked}");

    folder.write("main.tf", r#"output "o" { value = 1 }"#);
    folder.ok(&["init"]);
    assert_eq!(folder.read(".terraform.lock.hcl"), locked);

    folder.write("tests/a.tftest.hcl", "run \"s\" {}");
    folder.ok(&["init"]);
    assert!(!folder.read(".terraform.lock.hcl").contains("hashicorp/"));
}
