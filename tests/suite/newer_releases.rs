//! What Terraform 1.16 and 1.17 and OpenTofu 1.12 and 1.13 add. No recordings of them exist, so these tests follow
//! their documentation.

use hectare_tests::Folder;
use hectare_tests::fake::Cloud;
use serde_json::{Value, json};

const KEPT: &str = "lifecycle { destroy = false }";

fn with_cloud(main: &str) -> (Folder, Cloud) {
    let folder = Folder::with_main(main);
    let cloud = Cloud(folder.path().join("cloud"));
    folder.write("provider.tf", &format!("provider \"fake\" {{ cloud = {:?} }}", cloud.0));
    (folder, cloud)
}

fn thing(body: &str) -> String {
    format!("resource \"fake_thing\" \"a\" {{\n{}\n}}\n", body.replace("; ", "\n"))
}

fn actions(plan: &Value) -> Value {
    plan["resource_changes"].as_array().unwrap().iter().map(|it| it["change"]["actions"].clone()).collect()
}

/// The value of an expression, or the error. `local.later` is unknown.
fn planned(expression: &str) -> Result<Value, String> {
    let folder = Folder::with_main(&format!(
        "terraform {{ required_version = \">= 1.16\" }}\nresource \"terraform_data\" \"a\" {{}}\n\
         locals {{ later = terraform_data.a.id }}\noutput \"o\" {{ value = {expression} }}"
    ));
    let ran = folder.run(&["plan", "-out=p"]);
    if ran.code != Some(0) {
        return Err(ran.stderr);
    }
    Ok(folder.json(&["show", "-json", "p"])["output_changes"]["o"]["after"].take())
}

#[test]
fn an_object_that_the_state_says_to_keep_is_forgotten_and_not_destroyed() {
    let (folder, cloud) = with_cloud(&thing(&format!("name = \"a\"; {KEPT}")));
    folder.apply();
    assert_eq!(folder.json(&["state", "pull"])["resources"][0]["instances"][0]["skip_destroy"], true);
    folder.write("main.tf", "");
    let plan = folder.plan(&[]);
    assert_eq!(actions(&plan), json!([["forget"]]));
    assert_eq!(plan["resource_changes"][0]["action_reason"], "forgot_because_lifecycle_destroy_in_state");
    folder.write("main.tf", "removed {\nfrom = fake_thing.a\nlifecycle { destroy = true }\n}");
    assert_eq!(actions(&folder.plan(&[])), json!([["delete"]]));
    folder.write("main.tf", &thing("name = \"a\""));
    assert!(folder.refused(&["destroy", "-auto-approve"]).contains("Not everything was destroyed"));
    assert_eq!((folder.addresses().len(), cloud.objects()), (0, vec!["a-1".to_owned()]));
}

#[test]
fn an_apply_without_changes_sets_and_clears_the_mark() {
    let (folder, cloud) = with_cloud("");
    for lifecycle in ["", KEPT, ""] {
        folder.write("main.tf", &thing(&format!("name = \"a\"; {lifecycle}")));
        folder.apply();
        assert_eq!(folder.read("terraform.tfstate").contains("skip_destroy"), lifecycle == KEPT);
    }
    folder.ok(&["destroy", "-auto-approve"]);
    assert_eq!(cloud.objects(), [""; 0]);
}

#[test]
fn every_replacement_of_a_kept_object_forgets_it_once_the_new_one_exists() {
    for creates_first in [false, true] {
        let lifecycle = format!(
            "lifecycle {{; destroy = false; prevent_destroy = true; create_before_destroy = {creates_first}; }}"
        );
        let user = "resource \"terraform_data\" \"user\" { input = fake_thing.a.id }";
        let main = |body| thing(&format!("{body}; {lifecycle}")) + user;
        let (folder, cloud) = with_cloud(&main("name = \"a\""));
        folder.apply();
        let replaces = |arguments: &[&str]| {
            assert_eq!(actions(&folder.plan(arguments))[0], json!(["forget", "create"]));
            assert!(folder.ok(&["apply", "test.plan"]).contains("1 added, 1 changed, 0 destroyed, 1 forgotten"));
            folder.ok(&["plan", "-detailed-exitcode"]);
        };
        replaces(&["-replace=fake_thing.a"]);
        folder.ok(&["taint", "fake_thing.a"]);
        replaces(&[]);
        folder.write("main.tf", &main("name = \"b\"; fault = \"create_error\""));
        folder.refused(&["apply", "-auto-approve"]);
        assert!(folder.ok(&["state", "show", "fake_thing.a"]).contains("a-3"));
        folder.write("main.tf", &main("name = \"b\""));
        replaces(&[]);
        folder.ok(&["destroy", "-auto-approve", "-suppress-forget-errors"]);
        assert_eq!(cloud.objects(), ["a-1", "a-2", "a-3", "b-1"]);
    }
}

#[test]
fn prevent_destroy_may_be_an_expression() {
    let body = "name = \"a\"; count = var.n; lifecycle { prevent_destroy = local.is_prod }";
    let rest = "variable \"stage\" { default = \"prod\" }\nvariable \"n\" { default = 1 }\nlocals { is_prod = var.stage == \"prod\" }";
    let (folder, _) = with_cloud(&(thing(body) + rest));
    folder.apply();
    for arguments in [&["-destroy"][..], &["-destroy", "-refresh=false"], &["-var=n=0"], &["-replace=fake_thing.a[0]"]]
    {
        assert!(folder.refused(&[&["plan"], arguments].concat()).contains("Instance cannot be destroyed"));
        folder.ok(&[&["plan", "-var=stage=test"], arguments].concat());
    }
    folder.write("main.tf", &thing("name = \"a\"; count = 1; lifecycle { prevent_destroy = count.index == 0 }"));
    folder.refused(&["validate"]);
}

#[test]
fn versions_and_editions_are_checked_and_experiments_refused() {
    let says = |main: &str| Folder::with_main(main).run(&["validate"]).stderr;
    let compatible =
        |text| format!("language {{\nedition = tofu2024\ncompatible_with {{\nopentofu = \"{text}\"\nother = 1\n}}\n}}");
    assert_eq!(says("terraform { required_version = \"~> 1.17.0\" }"), "");
    assert_eq!(says(&compatible(">= 1.12")), "");
    let too_new = says(&(compatible(">= 1.16") + "\nfuture {}"));
    assert!(too_new.contains("Unsupported language version") && !too_new.contains("future"), "{too_new}");
    assert!(says("language { experiments = [symbol_libraries] }").contains("Unknown experiment"));
    assert!(says("symbols \"lib\" { source = \"./lib\" }").contains("does not implement"));
}

#[test]
fn a_module_imports_for_each_instance_unless_its_caller_does() {
    let folder = Folder::with_main(
        "module \"m\" {\nsource = \"./m\"\ncount = 2\nid = \"inner${count.index}\"\n}\n\
         import {\nto = module.m[1].terraform_data.a\nid = \"outer\"\n}",
    );
    folder.write(
        "m/main.tf",
        "variable \"id\" {}\nresource \"terraform_data\" \"a\" {}\nimport {\nto = terraform_data.a\nid = var.id\n}",
    );
    assert!(folder.apply().contains("2 imported, 0 added"));
    assert_eq!(folder.ok(&["state", "list", "-id=inner0"]), "module.m[0].terraform_data.a\n");
    assert_eq!(folder.ok(&["state", "list", "-id=outer"]), "module.m[1].terraform_data.a\n");
}

#[test]
fn terraform_data_stores_an_ephemeral_value_until_its_version_changes() {
    let folder = Folder::with_main(
        r#"variable "seed" { ephemeral = true }
        variable "v" { default = null }
        resource "terraform_data" "a" {
          store {
            input     = var.seed
            sensitive = true
            version   = var.v
          }
        }
        output "o" { value = nonsensitive(terraform_data.a.store.sensitive_output) }"#,
    );
    for (seed, version, stored) in
        [("a", None, "a"), ("b", None, "b"), ("c", Some(1), "c"), ("d", Some(1), "c"), ("e", Some(2), "e")]
    {
        let given = [format!("-var=seed={seed}")].into_iter().chain(version.map(|it| format!("-var=v={it}")));
        let given: Vec<_> = given.collect();
        folder.ok(&[vec!["apply", "-auto-approve"], given.iter().map(String::as_str).collect()].concat());
        assert_eq!(folder.json(&["output", "-json", "o"]), stored);
    }
    assert!(folder.ok(&["state", "show", "terraform_data.a"]).contains("sensitive_output = (sensitive value)"));
    folder.write("main.tf", "resource \"terraform_data\" \"a\" {}");
    assert!(folder.apply().contains("1 changed"));
}

#[test]
fn a_provider_requirement_may_use_const_variables() {
    let main = |constant| {
        format!(
            "variable \"space\" {{\ndefault = \"hashicorp\"\nconst = {constant}\n}}\n\
             terraform {{\nrequired_providers {{\nfake = {{ source = \"${{var.space}}/fake\" }}\n}}\n}}\n{}",
            thing("name = \"a\"")
        )
    };
    let folder = Folder::with_main(&main(true));
    assert_eq!(actions(&folder.plan(&[])), json!([["create"]]));
    assert!(folder.ok(&["providers", "-var=space=other"]).contains("/other/fake]"));
    folder.write("main.tf", &main(false));
    assert!(folder.refused(&["plan"]).contains("const = true"));
}

#[test]
fn assumptions_decide_what_is_unknown_and_are_checked_when_known() {
    let list = "assumelistlength(assumenotnull(split(\",\", local.later)), 2, 2)";
    let claims = format!(
        "[startswith(assumestringprefix(local.later, \"id-\"), \"id\"), length({list}), assumeequal(local.later, \"x\"), \
          assumenotnull(upper(local.later)) != null]"
    );
    assert_eq!(planned(&claims), Ok(json!([true, 2, "x", true])));
    for broken in [
        "assumenotnull(tostring(null))",
        "assumeequal(1, 2)",
        "assumesetlengthmax([1, 2], 1)",
        "assumestringprefix(\"a\", \"b\")",
    ] {
        assert!(planned(broken).unwrap_err().contains("the assumption does not hold"), "{broken}");
    }
}

#[test]
fn functions_take_what_the_newer_releases_take() {
    let values = r#"[contains(["a", null], null), contains(["a"], tostring(null)), cidrsubnets("fd00::/16", 48),
        yamldecode("<<: [{x: 1}, {x: 2, z: 3}]"), issensitive({ a = sensitive(1) } == null)]"#;
    assert_eq!(planned(values), Ok(json!([true, false, ["fd00::/64"], {"x": 1, "z": 3}, false])));
}

#[test]
fn other_bytes_for_the_same_compressed_text_are_no_change() {
    // "hello" in one stored block, which no release of base64gzip makes.
    let stored = "H4sIAAAAAAAA/wEFAPr/aGVsbG+GphA2BQAAAA==";
    let (folder, _) = with_cloud(&thing(&format!("name = \"a\"; value = {stored:?}")));
    folder.apply();
    folder.write("main.tf", &thing("name = \"a\"; value = base64gzip(\"hello\")"));
    folder.ok(&["plan", "-detailed-exitcode"]);
    folder.write("main.tf", &thing("name = \"a\"; value = base64gzip(\"bye\")"));
    assert_eq!(actions(&folder.plan(&[])), json!([["update"]]));
}

#[test]
fn a_minimal_refresh_reads_only_what_would_change() {
    let main =
        |value| thing(&format!("count = 3; name = \"n${{count.index}}\"; value = count.index == 1 ? {value:?} : \"\""));
    let (folder, cloud) = with_cloud(&main("old"));
    folder.apply();
    folder.write("main.tf", &main("new"));
    assert_eq!(actions(&folder.plan(&["-minimal-refresh"])), json!([["no-op"], ["update"], ["no-op"]]));
    assert_eq!(Vec::from_iter(cloud.calls_to("read").into_iter().map(|call| call.name)), ["n1"]);
    assert!(folder.refused(&["plan", "-minimal-refresh", "-refresh=false"]).contains("Incompatible options"));
}

fn triggering(on_failure: &str, fault: &str) -> String {
    let trigger = format!("events = [after_create]; actions = [action.fake_note.n]; on_failure = {on_failure}");
    thing(&format!("count = 2; name = \"n${{count.index}}\"; lifecycle {{; action_trigger {{; {trigger}; }}; }}"))
        + &format!("action \"fake_note\" \"n\" {{\nconfig {{\nmessage = caller.id\nfault = {fault:?}\n}}\n}}")
}

#[test]
fn an_action_knows_its_caller_also_when_it_is_invoked() {
    let (folder, cloud) = with_cloud(&triggering("halt", ""));
    folder.apply();
    folder.ok(&["apply", "-auto-approve", "-invoke=action.fake_note.n", "-target=fake_thing.a[1]"]);
    let mut messages = Vec::from_iter(cloud.calls_to("invoke").into_iter().map(|call| call.name));
    messages.sort();
    assert_eq!(messages, ["n0-1", "n1-1", "n1-1"]);
    folder.write("main.tf", "action \"fake_note\" \"n\" {\nconfig { message = caller.id }\n}");
    assert!(folder.refused(&["validate"]).contains("has no caller"));
}

#[test]
fn a_failed_action_halts_goes_on_or_taints() {
    for (on_failure, code, is_tainted) in [("halt", 1, false), ("continue", 0, false), ("taint", 1, true)] {
        let (folder, _) = with_cloud(&triggering(on_failure, "error"));
        assert_eq!(folder.run(&["apply", "-auto-approve"]).code, Some(code), "{on_failure}");
        assert_eq!(folder.read("terraform.tfstate").contains("tainted"), is_tainted, "{on_failure}");
    }
}
