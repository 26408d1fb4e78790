//! Approvals that a rule asks for, and the ways round them that must stay shut.

use std::io::Write;
use std::process::Stdio;

use hectare_proto::planfile;
use hectare_value::Value as Hcl;

use super::*;

const ONE: &str = "rule \"prod\" {\n states = [\"prod*\"]\n approvals = 1\n}\n";

#[test]
fn approvals_come_from_the_listed_others_count_once_and_outlast_a_leader() {
    let rule = r#"rule "prod" {
        states    = ["prod*"]
        approvals = 2
        approvers = ["lead-*"]
      }"#;
    let mut cluster = gated(rule, &["default"]);
    let author = user(&cluster, "lead-author", "apply");
    let [first, second, stranger] = ["lead-1", "lead-2", "stranger"].map(|name| user(&cluster, name, "approve"));
    let id = awaiting(&author, &APPLY);
    let approve = ["runs", "approve", &id];
    assert_says(&author.refused(&approve), "nobody approves a run that they have submitted");
    assert_says(&stranger.refused(&approve), "is not among the approvers");
    assert_says(&first.refused(&["runs", "approve", "-digest=0000000000", &id]), "which is another");
    for _ in 0..2 {
        assert_says(&first.ok(&approve), r#"waits for 1 more approval under the rule "prod""#);
    }
    restart(&mut cluster);
    assert_eq!((&author.run_info(&id)["status"], stored_value(&cluster)), (&json!("awaiting-approval"), Value::Null));
    let digest = format!("-digest={}", author.run_info(&id)["plan_digest"].as_str().unwrap());
    second.ok(&["runs", "approve", &digest, &id]);
    second.ok(&["runs", "logs", "-f", &id]);
    assert_eq!(
        (&author.run_info(&id)["approved_by"], stored_value(&cluster)),
        (&json!("lead-1, lead-2"), json!("first"))
    );
    cluster.folder("scratch", ONE_OBJECT).ok(&APPLY);
}

#[test]
fn a_yes_at_the_terminal_waits_for_someone_else_and_a_plan_without_changes_does_not() {
    let cluster = gated(ONE, &["default"]);
    let author = user(&cluster, "author", "apply");
    let mut asked = author.command(&["apply"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    asked.stdin.take().unwrap().write_all(b"yes\n").unwrap();
    let newest = || author.json(&["runs", "list", "-json"])[0].clone();
    eventually("it waits", || newest()["waiting_for"] == r#"1 approval under the rule "prod""#);
    user(&cluster, "reviewer", "approve").ok(&["runs", "approve", newest()["id"].as_str().unwrap()]);
    assert_says(&hectare_tests::Ran::from(asked.wait_with_output().unwrap()).succeeded(), "1 added");

    let history = || author.ok(&["state", "history", "-json"]);
    let before = history();
    // Even a change that a plan does not count must not reach the state.
    author.write("more.tf", "check \"it\" {\n assert {\n condition = var.v != \"\"\n error_message = \"no\"\n}\n}");
    assert_says(&author.ok(&APPLY), "0 added, 0 changed, 0 destroyed. Outputs: v = \"first\"");
    author.ok(&["refresh"]);
    assert_eq!(history(), before);
}

#[test]
fn a_saved_plan_waits_too_and_is_applied_from_the_clusters_own_copy() {
    for settings in ["", "state { exclusive = true }"] {
        let mut cluster = gated(ONE, &["default"]);
        let [planner, author, reviewer] = ["planner", "author", "reviewer"].map(|name| user(&cluster, name, "apply"));
        planner.write("hectare.hcl", settings);
        let path = author.path().join("saved.plan");
        planner.ok(&["plan", &format!("-out={}", path.display())]);
        let mut plan = planfile::read(&std::fs::read(&path).unwrap()).unwrap();
        let honest = plan.clone();
        plan.changes[0].after = plan.changes[0]
            .after
            .transform(&mut |it| if it.as_str() == Some("first") { Hcl::from("evil") } else { it });
        plan.inputs.variables.insert("v".into(), hectare_model::InputValue { value: "evil".into(), span: None });
        std::fs::write(&path, planfile::write(&plan).unwrap()).unwrap();
        let id = awaiting(&author, &["apply", "saved.plan"]);
        assert_says(&planner.refused(&["runs", "approve", &id]), "submitted or planned");
        restart(&mut cluster);
        reviewer.ok(&["runs", "approve", &id]);
        reviewer.ok(&["runs", "logs", "-f", &id]);
        assert_eq!(stored_value(&cluster), "first");

        std::fs::write(&path, planfile::write(&hectare_model::Plan { files: Default::default(), ..honest }).unwrap())
            .unwrap();
        assert_says(&author.refused(&["apply", "saved.plan"]), "only a plan that this cluster keeps");
    }
}

#[test]
fn a_rule_that_is_added_stops_a_run_that_was_approved_without_it() {
    let cluster = gated("", &["default"]);
    let author = user(&cluster, "author", "apply");
    author.write("hectare.hcl", "state { exclusive = true }");
    author.ok(&["plan", "-out=saved.plan"]);
    let holder = awaiting(&author, &["apply"]);
    let queued = [author.detach(&APPLY), author.detach(&["apply", "saved.plan"])];
    reload(&cluster, ONE);
    assert_says(&author.refused(&["runs", "approve", &holder]), "nobody approves");
    author.ok(&["runs", "cancel", &holder]);
    for id in queued {
        assert_says(&author.refused(&["runs", "logs", "-f", &id]), "the rules have changed while it waited");
    }
    assert_eq!(stored_value(&cluster), Value::Null);
}

#[test]
fn many_roots_need_the_approvals_of_each_root_that_they_change() {
    let mut cluster = gated(ONE, &["default"]);
    let author = user(&cluster, "author", "apply");
    let reviewer = user(&cluster, "reviewer", "approve");
    let write = |name: &str, value: &str| {
        let backend = format!("terraform {{\n backend \"etcd\" {{ name = {name:?} }}\n}}\n");
        author.write(&format!("{name}/main.tf"), &(backend + &ONE_OBJECT.replace("first", value)));
    };
    let recursive = ["apply", "-recursive", "-auto-approve"];
    for (value, command) in [("one", &recursive[..]), ("two", &["apply", "all.plan"])] {
        ["prod", "scratch"].into_iter().for_each(|name| write(name, value));
        author.ok(&["plan", "-recursive", "-out=all.plan"]);
        let id = awaiting(&author, command);
        assert_says(&author.refused(&["runs", "approve", &id]), "nobody approves");
        let root = author.run_info(&id)["roots"][0]["run"].as_str().unwrap().to_owned();
        assert_says(&reviewer.refused(&["runs", "approve", &root]), "one root of many");
        assert_says(&reviewer.ok(&["runs", "plan", "-markdown", &id]), "### Plan for 2 roots");
        restart(&mut cluster);
        assert_ne!(stored_value(&cluster), value);
        reviewer.ok(&["runs", "approve", &id]);
        reviewer.ok(&["runs", "logs", "-f", &id]);
        assert_eq!(
            (stored_value(&cluster), &author.run_info(&root)["approvals"][0]["by"]),
            (json!(value), &json!("reviewer"))
        );
    }
    write("scratch", "three");
    assert_says(&author.ok(&recursive), "1 changed");
}

#[test]
fn an_edit_without_a_plan_is_only_for_a_rules_editors() {
    let cluster = gated("", &["default"]);
    let [author, editor] = ["author", "editor"].map(|name| user(&cluster, name, "apply"));
    author.ok(&APPLY);
    author.ok(&["apply", "-auto-approve", "-var=v=second"]);
    author.ok(&["workspace", "new", "other"]);
    author.ok(&["workspace", "select", "default"]);
    author.ok(&["init"]);
    author.write("pulled.tfstate", &author.ok(&["state", "pull"]));
    author.write("more.tf", "resource \"terraform_data\" \"more\" {}");
    reload(&cluster, "rule \"prod\" {\n states = [\"prod\"]\n editors = [\"editor\"]\n}");
    let edits = [
        "import terraform_data.more id",
        "taint terraform_data.it",
        "state rm terraform_data.it",
        "state rm -lock=false terraform_data.it",
        "state mv terraform_data.it terraform_data.other",
        "state push -force pulled.tfstate",
        "state restore -auto-approve 1",
        "workspace delete -force other",
        "init -leave-cluster -force-copy",
        "init -rebind",
    ];
    let history = author.ok(&["state", "history"]);
    for edit in edits {
        assert_says(
            &author.refused(&Vec::from_iter(edit.split(' '))),
            r#"is not listed by the rule "prod" under editors"#,
        );
    }
    let mut renaming = author.command(&["init", "-migrate-state", "-force-copy"]);
    let renamed = hectare_tests::Ran::from(renaming.env("HECTARE_STATE", "scratch").output().unwrap());
    assert_says(&(renamed.stdout + &renamed.stderr), "under editors");
    assert_says(&cluster.folder("prod", ONE_OBJECT).refused(&["taint", "terraform_data.it"]), "under editors");
    assert_eq!(author.ok(&["state", "history"]), history);
    editor.ok(&["taint", "terraform_data.it"]);
}

#[test]
fn an_override_needs_its_right_and_a_reason_and_is_recorded() {
    let rule = r#"rule "prod" {
        states    = ["prod"]
        approvals = 1
        emergency = ["on-call"]
        check "never" {
          command = ["false"]
          pool    = "checks"
        }
      }"#;
    let cluster = gated(rule, &["default", "checks"]);
    let [author, on_call] = ["author", "on-call"].map(|name| user(&cluster, name, "apply"));
    let overriding = ["apply", "-auto-approve", "-override=the site is down"];
    assert_says(&author.refused(&overriding), "under emergency");
    assert_says(&on_call.refused(&["apply", "-auto-approve", "-override= "]), "An override needs a reason");
    assert_says(&on_call.refused(&APPLY), r#"The check "never" refuses the plan"#);
    assert_says(&on_call.ok(&overriding), r#"The check "never" advises against the plan"#);
    assert_eq!(on_call.json(&["runs", "list", "-json"])[0]["override"], "the site is down");
    assert_says(&cluster.log("coordinator"), r#"rules overridden by="on-call" state=prod reason="the site is down""#);
}
