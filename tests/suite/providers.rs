//! The provider contract, with the test provider: what the recordings in `tests/provider-cases` cannot show.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use hectare_tests::fake::Cloud;
use hectare_tests::{Folder, Ran, eventually};
use serde_json::{Value, json};

const PROVIDER: &str = "provider \"fake\" { cloud = \"cloud\" }\n";

#[test]
fn a_wrong_answer_is_blamed_on_the_provider_by_its_path() {
    for (kind, fault, blamed) in [
        ("thing", "plan_other_value", "a.value: the planned value is neither"),
        ("thing", "plan_empty_tags", "a.tags: it planned a value"),
        ("thing", "plan_write_only", "a.password: it returned a value for a write-only"),
        ("thing", "create_other_value", "a.value: the value differs"),
        ("thing", "create_unknown", "a.size: the value is still unknown"),
        ("thing", "create_write_only", "a.password: it returned a value for a write-only"),
        ("nest", "plan_alter_list", "a.list[0].note: "),
        ("nest", "plan_drop_named", "a.named: it planned other elements"),
        ("nest", "create_alter_named", "a.named[\"x\"].note: "),
        ("nest", "create_alter_set", "a.set: a planned element of the set has vanished"),
    ] {
        let body = if kind == "thing" {
            "value = sensitive(upper(\"hunter2\"))"
        } else {
            "list {}\nset {}\nnamed = { x = {} }"
        };
        let (folder, _) =
            with_cloud(&format!("resource \"fake_{kind}\" \"a\" {{\nname = \"a\"\nfault = {fault:?}\n{body}\n}}"));
        let said = folder.refused(&["apply", "-auto-approve"]);
        assert!(said.contains(blamed) && said.contains("a bug in the provider") && !said.contains("HUNTER2"), "{said}");
        assert!(!folder.read("terraform.tfstate").contains("kept"));
        assert_eq!(folder.read("terraform.tfstate").contains("\"tainted\""), fault.starts_with("create"), "{fault}");
    }
}

#[test]
fn a_crashed_provider_is_started_again_for_the_rest() {
    let (folder, cloud) = with_cloud(
        r#"resource "fake_thing" "a" {
             count = 3
             name  = "a${count.index}"
             fault = count.index == 0 ? "create_crash_after" : null
           }"#,
    );
    let said = folder.refused(&["apply", "-auto-approve", "-parallelism=1"]);
    assert!(said.contains("The provider fake crashed") && said.contains("panic: asked to crash in apply"), "{said}");
    assert_eq!(folder.addresses(), ["fake_thing.a[1]", "fake_thing.a[2]"]);
    let creates = cloud.calls_to("create");
    assert_eq!(creates.iter().map(|call| call.pid).collect::<BTreeSet<_>>().len(), 2);
    folder.refused(&["apply", "-auto-approve"]);
    assert_eq!(cloud.objects(), ["a0-1", "a1-1", "a2-1"], "a create in doubt is not repeated");
}

#[test]
fn a_result_that_cannot_be_read_leaves_the_create_in_doubt() {
    let (folder, cloud) = with_cloud("resource \"fake_thing\" \"a\" {\nname = \"a\"\nfault = \"create_garbage\"\n}");
    assert!(folder.refused(&["apply", "-auto-approve"]).contains("does not fit the provider's own schema"));
    folder.refused(&["apply", "-auto-approve"]);
    assert_eq!(cloud.objects(), ["a-1"]);
}

#[test]
fn a_second_interrupt_stops_the_provider_and_keeps_its_answer() {
    let (folder, cloud) = with_cloud(r#"resource "fake_thing" "a" { name = "a" }"#);
    let mut apply = start_held_apply(&folder, &cloud);
    let pid = apply.id().to_string();
    let interrupt = || assert!(Command::new("kill").args(["-INT", &pid]).status().unwrap().success());
    let mut lines = BufReader::new(apply.stdout.take().unwrap()).lines().map(Result::unwrap);
    interrupt();
    assert!(lines.any(|line| line.contains("Interrupt")));
    assert!(cloud.calls_to("stop").is_empty());
    interrupt();
    let ran = Ran::from(apply.wait_with_output().unwrap());
    assert!(ran.code == Some(1) && ran.stderr.contains("The call was stopped"), "{}", ran.stderr);
    let object = &folder.json(&["state", "pull"])["resources"][0]["instances"][0];
    assert_eq!((&object["status"], &object["attributes"]["id"]), (&json!("tainted"), &json!("a-1")));
}

#[test]
fn a_lease_is_renewed_while_it_is_used_and_closed_with_its_latest_private_bytes() {
    let (folder, cloud) = with_cloud(
        r#"ephemeral "fake_lease" "l" {
             name     = "l"
             renew_ms = 100
           }
           resource "fake_thing" "a" {
             name     = "a"
             password = ephemeral.fake_lease.l.token
           }"#,
    );
    let apply = start_held_apply(&folder, &cloud);
    let pid = cloud.calls_to("create")[0].pid;
    let calls = |verb| cloud.calls_to(verb).into_iter().filter(|call| call.pid == pid).collect::<Vec<_>>();
    eventually("three renewals", || calls("renew").iter().any(|call| call.name == "l 3"));
    cloud.release();
    Ran::from(apply.wait_with_output().unwrap()).succeeded();
    assert_eq!(calls("close").last().unwrap().name, calls("renew").last().unwrap().name);
    assert_eq!(cloud.calls_to("open").len(), cloud.calls_to("close").len());
    assert!(!folder.read("terraform.tfstate").contains("token-of"));
}

#[test]
fn a_provider_defers_until_what_it_needs_is_there() {
    let (folder, cloud) = with_cloud(
        r#"resource "fake_thing" "cluster" { name = "cluster" }
           provider "fake" {
             alias   = "inner"
             cloud   = "cloud"
             account = fake_thing.cluster.id
           }
           resource "fake_thing" "inside" {
             provider = fake.inner
             name     = "inside"
           }
           resource "fake_thing" "open" {
             name  = "open"
             needs = fake_thing.cluster.id
           }
           resource "fake_thing" "absent" {
             name  = "absent"
             needs = "inside-1"
           }
           data "fake_echo" "absent" {
             needs = "inside-1"
             input = "echoed"
           }
           resource "fake_thing" "reader" { name = data.fake_echo.absent.output }"#,
    );
    let plan = folder.plan(&["-allow-deferral"]);
    let reason = |it: &Value| format!("{} {}", it["resource_change"]["address"], it["reason"]).replace('"', "");
    let reasons: BTreeSet<String> = plan["deferred_changes"].as_array().unwrap().iter().map(reason).collect();
    let expected = [
        "data.fake_echo.absent absent_prereq",
        "fake_thing.absent absent_prereq",
        "fake_thing.inside provider_config_unknown",
        "fake_thing.open resource_config_unknown",
        "fake_thing.reader deferred_prereq",
    ];
    assert_eq!(Vec::from_iter(&reasons), expected);
    folder.ok(&["apply", "-allow-deferral", "-auto-approve"]);
    assert_eq!(cloud.objects(), ["absent-1", "cluster-1", "echoed-1", "inside-1", "open-1"]);
    folder.ok(&["plan", "-detailed-exitcode"]);
}

#[test]
fn a_deferred_refresh_keeps_the_object_and_a_round_without_progress_fails() {
    let (folder, cloud) = with_cloud("resource \"fake_thing\" \"a\" {\nname = \"a\"\nneeds = \"nothing\"\n}");
    folder.apply();
    for goal in [&["apply"][..], &["destroy"]] {
        let said = folder.refused(&[goal, &["-allow-deferral", "-auto-approve"]].concat());
        assert!(said.contains("progress"), "{said}");
        assert_eq!((folder.addresses(), cloud.objects()), (vec!["fake_thing.a".into()], vec!["a-1".into()]));
    }
}

/// Terraform 1.15 refuses these events, so no recording has them.
#[test]
fn actions_run_before_and_after_a_destroy() {
    let note = |name: &str| format!("action \"fake_note\" \"{name}\" {{\nconfig {{ message = \"{name}\" }}\n}}\n");
    let trigger =
        |name: &str| format!("action_trigger {{\nevents = [{name}_destroy]\nactions = [action.fake_note.{name}]\n}}\n");
    let lifecycle = format!("lifecycle {{\n{}{}}}", trigger("before"), trigger("after"));
    let thing = format!("resource \"fake_thing\" \"a\" {{\nname = \"a\"\n{lifecycle}\n}}");
    let (folder, _) = with_cloud(&(note("before") + &note("after") + &thing));
    folder.apply();
    folder.ok(&["apply", "-auto-approve", "-replace=fake_thing.a"]);
    folder.ok(&["destroy", "-auto-approve"]);
    assert_eq!(folder.read("cloud/trace"), "create a\nnote before\ndelete a\nnote after\n".repeat(2));
}

fn with_cloud(main: &str) -> (Folder, Cloud) {
    let folder = Folder::with_main(&format!("{PROVIDER}{main}\n"));
    let cloud = Cloud(folder.path().join("cloud"));
    (folder, cloud)
}

fn start_held_apply(folder: &Folder, cloud: &Cloud) -> Child {
    cloud.hold();
    let apply = folder.command(&["apply", "-auto-approve"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    eventually("the create starts", || !cloud.calls_to("create").is_empty());
    apply.unwrap()
}
