//! Many roots on a cluster, as one parent run.

use std::io::Write;
use std::process::Stdio;

use hectare_tests::cluster::{Cluster, Process};
use hectare_tests::eventually;
use serde_json::json;

use super::order::logged;
use super::*;

/// An object whose provisioner notes its name, and then waits until that is opened.
fn gated(cluster: &Cluster, name: &str) -> String {
    let [log, open] = [name, &format!("{name}-open")].map(|file| cluster.path(file).display().to_string());
    let wait = format!("while [ -e {log} -a ! -e {open} ]; do sleep 0.05; done");
    format!(
        r#"resource "terraform_data" "gate" {{
             provisioner "local-exec" {{ command = "echo $WORKER $NOTE >> {log}; {wait}" }}
           }}
        "#
    )
}

fn await_gate(cluster: &Cluster, name: &str) -> String {
    let read = || std::fs::read_to_string(cluster.path(name)).unwrap_or_default();
    eventually("the gate is reached", || read().ends_with('\n'));
    read()
}

fn open_gate(cluster: &Cluster, name: &str) {
    std::fs::write(cluster.path(&format!("{name}-open")), "").unwrap();
}

fn stages(folder: &Folder, parent: &str) -> String {
    let run = folder.run_info(parent);
    let roots = run["roots"].as_array().unwrap().iter();
    Vec::from_iter(roots.map(|root| format!("{} {}", root["name"], root["stage"]))).join(", ").replace('"', "")
}

fn newest_parent(folder: &Folder) -> String {
    let runs = folder.json(&["runs", "list", "-json"]);
    runs.as_array().unwrap().iter().find(|run| run["root_count"].is_u64()).unwrap()["id"].as_str().unwrap().into()
}

#[test]
fn a_leader_that_is_killed_half_way_is_replaced_and_nothing_is_done_twice() {
    let mut cluster = Cluster::with_workers(2);
    let mut folder = chain_in(cluster.folder("estate", ""));
    folder.environment.extend([("HECTARE_FORWARD_ENV", "NOTE".into()), ("NOTE", "forwarded".into())]);
    write_root(&folder, "db", &["net"], &(object("local.net.id") + &gated(&cluster, "db")));
    write_root(&folder, "app", &["db"], &(object("local.db.value") + &gated(&cluster, "app")));
    open_gate(&cluster, "app");
    let mut submitter = Process::start(&mut folder.command(&APPLY), cluster.path("submitter.log"));
    await_gate(&cluster, "db");
    let parent = newest_parent(&folder);
    let half_way = "app ready, db applying, net succeeded, other succeeded";
    eventually(half_way, || stages(&folder, &parent) == half_way);
    cluster.restart_coordinator();
    open_gate(&cluster, "db");

    assert_eq!(submitter.exit_code(), Some(0), "{}", cluster.log("submitter"));
    assert_says(&cluster.log("submitter"), "Resources: 6 added");
    assert_eq!(output(&folder, "app", "value"), output(&folder, "net", "id"));
    for gate in ["db", "app"] {
        assert_eq!(await_gate(&cluster, gate).split_once(' ').unwrap().1, "forwarded\n");
    }
    assert_eq!(folder.run_info(&parent)["changes"]["added"], 6);
    folder.ok(&IS_SETTLED);
    assert_eq!(cluster.keys("locks/"), [""; 0]);
}

#[test]
fn a_detached_run_outlasts_a_leader_while_it_plans_and_another_while_it_awaits_its_one_approval() {
    let mut cluster = Cluster::with_workers(1);
    let folder = chain_in(cluster.folder("estate", ""));
    let [log, open] = ["plan", "plan-open"].map(|file| cluster.path(file).display().to_string());
    let wait = format!("echo >> {log}; while [ -e {log} -a ! -e {open} ]; do sleep 0.05; done; echo {{}}");
    folder.write("db/slow.tf", &format!(r#"data "external" "slow" {{ program = ["sh", "-c", "{wait}"] }}"#));
    folder.write("app/hectare.hcl", "state { exclusive = true }");
    let parent = folder.detach(&["apply", "-recursive"]);
    await_gate(&cluster, "plan");
    cluster.restart_coordinator();
    open_gate(&cluster, "plan");
    folder.await_status(&parent, "awaiting-approval");
    cluster.restart_coordinator();

    let planned = "app planned, db planned, net planned, other planned";
    eventually(planned, || stages(&folder, &parent) == planned);
    assert_eq!(cluster.keys("locks/"), [""; 0]);
    assert_says(&folder.ok(&["runs", "show", &parent]), "Root app");
    let run = folder.run_info(&parent);
    assert_eq!((&run["roots"][0]["after"], &run["planned"]["added"]), (&json!(["db"]), &json!(4)));
    let root = run["roots"][0]["run"].as_str().unwrap();
    assert_says(&folder.refused(&["runs", "approve", root]), &format!("approve the run {parent}"));
    folder.ok(&["runs", "approve", &parent]);
    assert_says(&folder.ok(&["runs", "logs", "-f", &parent]), "app: succeeded");
    assert_eq!(output(&folder, "app", "value"), json!(1));
    assert_eq!(folder.run_info(root)["approved_by"], "admin");
}

#[test]
fn roots_spread_over_the_pool_and_need_no_runner_while_they_wait() {
    let cluster = Cluster::with_arguments(&["--max-active-runs", "2"], 2);
    let folder = chain_in(cluster.folder("estate", ""));
    for name in ["one", "two"] {
        write_root(&folder, name, &["app"], &gated(&cluster, name));
    }
    // Among equal workers each run draws lots, so only many runs are sure to use both.
    (0..16).for_each(|number| write_root(&folder, &format!("more{number}"), &[], &gated(&cluster, "more")));
    open_gate(&cluster, "more");
    let parent = folder.detach(&APPLY);
    let workers = ["one", "two"].map(|name| await_gate(&cluster, name)).concat();
    ["one", "two"].into_iter().for_each(|name| open_gate(&cluster, name));
    folder.await_status(&parent, "succeeded");
    let workers = workers + &await_gate(&cluster, "more");
    assert!(workers.contains("w1") && workers.contains("w2"), "{workers}");
}

#[test]
fn a_token_must_cover_every_state() {
    let cluster = Cluster::with_workers(1);
    let mut folder = chain_in(cluster.folder("estate", ""));
    let parent = folder.detach(&["apply", "-recursive"]);
    folder.await_status(&parent, "awaiting-approval");
    let token = folder.ok(&["tokens", "create", "-role=apply", "-states=estate/[adn]*", "most"]);
    folder.environment.push(("HECTARE_TOKEN", token.trim().into()));
    let commands: [&[&str]; 5] = [
        &APPLY,
        &["runs", "show", &parent],
        &["runs", "logs", &parent],
        &["runs", "approve", &parent],
        &["runs", "cancel", &parent],
    ];
    for command in commands {
        assert_says(&folder.refused(command), r#"does not cover the state "estate/other""#);
    }
    let runs = folder.json(&["runs", "list", "-json"]);
    let mut states = Vec::from_iter(runs.as_array().unwrap().iter().map(|run| run["state"].as_str().unwrap()));
    states.sort();
    assert_eq!(states, ["estate/app", "estate/db", "estate/net"]);
}

#[test]
fn a_failure_stops_only_its_dependents_and_a_destroy_goes_in_reverse() {
    let cluster = Cluster::with_workers(1);
    let folder = cluster.folder("estate", "");
    let log = cluster.path("log");
    let noted = |name| logged(name).replace("../log", log.to_str().unwrap());
    write_root(&folder, "d", &[], &noted("d"));
    write_root(&folder, "c", &["d"], &noted("c"));
    write_root(&folder, "b", &["c"], &noted("b"));
    write_root(&folder, "a", &[], &noted("a"));
    write_root(&folder, "apart", &["d"], &object("local.d.name"));
    folder.write("hectare.hcl", r#"root "a" { depends_on = ["b"] }"#);
    folder.write("c/fail", "");
    assert_says(&folder.refused(&APPLY), "a: not started, because c failed b: not started, because c failed c: failed");
    assert_eq!(output(&folder, "apart", "value"), json!("d"));
    std::fs::remove_file(folder.path().join("c/fail")).unwrap();
    folder.ok(&APPLY);
    assert_says(&folder.ok(&["graph", "-recursive"]), r#""c" -> "d";"#);
    assert_says(&folder.ok(&["destroy", "-recursive", "-auto-approve"]), "5 destroyed");
    assert_eq!(std::fs::read_to_string(log).unwrap(), "+d\n+c\n+b\n+a\n-a\n-b\n-c\n-d\n");
}

#[test]
fn nothing_is_applied_if_a_root_cannot_be_planned_or_the_plans_are_declined() {
    let cluster = Cluster::with_workers(1);
    let folder = chain_in(cluster.folder("estate", ""));
    for (answer, status) in [("no\n", "cancelled"), ("yes\n", "succeeded")] {
        assert_eq!(cluster.keys("states/"), [""; 0]);
        let mut asked = folder.command(&["apply", "-recursive"]);
        let mut asked = asked.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        asked.stdin.take().unwrap().write_all(answer.as_bytes()).unwrap();
        asked.wait().unwrap();
        assert_eq!(folder.run_info(&newest_parent(&folder))["status"], status);
    }
    write_root(&folder, "other", &[], &object("2"));
    write_root(&folder, "db", &["net"], &object("local.net.misspelt"));
    let said = folder.refused(&APPLY);
    assert_says(&said, "misspelt");
    assert_says(&said, "Errors in 1 root");
    write_root(&folder, "db", &["app"], &object("1"));
    assert_says(&folder.refused(&APPLY), "form a cycle");
    assert_eq!(output(&folder, "other", "value"), json!(1));
}

#[test]
fn a_saved_plan_applies_once_and_is_refused_whole_if_a_root_has_gone_stale() {
    let cluster = Cluster::with_workers(1);
    let folder = chain_in(cluster.folder("estate", ""));
    folder.ok(&["plan", "-recursive", "-out=all.plan"]);
    assert_says(&folder.ok(&["apply", "all.plan"]), "4 added");
    assert_says(&folder.refused(&["apply", "all.plan"]), "no root has been applied");
    write_root(&folder, "net", &[], &object("2"));
    let plans = folder.plan(&["-recursive"]);
    assert_eq!(plans["roots"]["other"]["resource_changes"][0]["change"]["actions"], json!(["no-op"]));
    in_root(&folder, "app", &["taint", "terraform_data.it"]);
    assert_says(&folder.refused(&["apply", "test.plan"]), "no root has been applied");
    assert_eq!(output(&folder, "net", "value"), json!(1));
}

#[test]
fn a_root_is_refused_if_another_run_has_changed_an_output_that_it_was_planned_with() {
    let cluster = Cluster::with_workers(1);
    let folder = cluster.folder("estate", "");
    write_root(&folder, "net", &[], r#"output "range" { value = "mine" }"#);
    write_root(&folder, "slow", &["net"], &gated(&cluster, "slow"));
    write_root(&folder, "app", &["net", "slow"], &object("[local.net.range]"));
    let mut submitter = Process::start(&mut folder.command(&APPLY), cluster.path("submitter.log"));
    await_gate(&cluster, "slow");
    write_root(&folder, "net", &[], r#"output "range" { value = "theirs" }"#);
    in_root(&folder, "net", &["apply", "-auto-approve"]);
    open_gate(&cluster, "slow");
    assert_eq!(submitter.exit_code(), Some(1));
    assert_says(&cluster.log("submitter"), "which has turned out otherwise");
    assert_eq!(stages(&folder, &newest_parent(&folder)), "app failed, net succeeded, slow succeeded");
}

#[test]
fn an_interrupt_saves_what_is_running_and_starts_no_further_root() {
    let cluster = Cluster::with_workers(1);
    let folder = cluster.folder("estate", "");
    write_root(&folder, "net", &[], &gated(&cluster, "net"));
    write_root(&folder, "app", &["net"], &object("1"));
    let mut submitter = Process::start(&mut folder.command(&APPLY), cluster.path("submitter.log"));
    await_gate(&cluster, "net");
    let parent = newest_parent(&folder);
    submitter.signal("INT");
    eventually("the second root is skipped", || stages(&folder, &parent) == "app skipped, net applying");
    open_gate(&cluster, "net");
    assert_eq!(submitter.exit_code(), Some(1));
    assert_eq!(folder.run_info(&parent)["status"], "cancelled");
    assert_eq!(in_root(&folder, "net", &["state", "list"]), "terraform_data.gate\n");
}

#[test]
fn named_states_a_computed_location_and_a_further_round_work_together() {
    let cluster = Cluster::with_workers(1);
    let mut folder = cluster.folder("", "");
    folder.environment.pop();
    let root = |name: &str, body: &str| {
        let backend = format!("terraform {{\n backend \"etcd\" {{ name = \"named/{name}\" }}\n}}\n");
        folder.write(&format!("{name}/main.tf"), &(backend + body));
    };
    let read = |label: &str, name: &str| {
        format!(
            "data \"terraform_remote_state\" \"{label}\" {{\n backend = \"etcd\"\n config = {{ name = {name} }}\n}}\n"
        )
    };
    root("index", r#"output "net" { value = "named/zone" }"#);
    root("zone", &(read("last", r#""named/zz""#) + &object("data.terraform_remote_state.last.outputs.keys")));
    root("zz", r#"output "keys" { value = ["a", "b"] }"#);
    let app = read("index", r#""named/index""#) + &read("net", "data.terraform_remote_state.index.outputs.net");
    root(
        "app",
        &(app
            + r#"resource "terraform_data" "it" { for_each = toset(data.terraform_remote_state.net.outputs.value) }"#),
    );
    let said = folder.ok(&["apply", "-recursive", "-auto-approve", "-parallel-roots=1"]);
    assert_says(&said, "Starting round 2");
    assert_says(&folder.ok(&["-chdir=app", "state", "list"]), r#"terraform_data.it["b"]"#);
    folder.ok(&IS_SETTLED);
    folder.ok(&["-chdir=app", "plan", "-detailed-exitcode"]);
}

#[test]
fn local_states_are_adopted_together_and_keep_their_names() {
    let cluster = Cluster::with_workers(1);
    let mut folder = chain();
    folder.ok(&APPLY);
    folder.environment = cluster.folder("estate", "").environment;
    assert_says(&folder.refused(&APPLY), "The state is not on the cluster");
    folder.ok(&["init", "-recursive", "-migrate-state", "-force-copy"]);
    folder.environment.pop();
    folder.ok(&IS_SETTLED);
    write_root(&folder, "net", &[], &object("2"));
    folder.ok(&APPLY);
    let copy: Value = serde_json::from_str(&folder.read("app/terraform.tfstate")).unwrap();
    assert_eq!(copy["outputs"]["value"]["value"], json!(2));
}
