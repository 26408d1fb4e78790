//! Many people on one state: which plans stay valid, which applies run at once, and what the store writes for them.

use std::collections::BTreeSet;

use hectare_tests::cluster::Cluster;
use hectare_tests::fake::{Cloud, peak};
use hectare_tests::{Folder, eventually};

use super::{await_gate, gate, open_gate};

fn data(name: &str, input: &str) -> String {
    format!("resource \"terraform_data\" \"{name}\" {{ input = {input} }}\n")
}

/// Saves a plan of `mine` over `base`, applies `theirs`, and gives the refusal of the saved plan, if there is one.
fn refusal_after(cluster: &Cluster, state: &str, [base, mine, theirs]: [&str; 3]) -> Option<String> {
    let folder = cluster.folder(state, base);
    folder.write(
        "app/main.tf",
        &format!("variable \"v\" {{}}\n{}{}", data("a", "var.v"), data("b", "terraform_data.a.input")),
    );
    folder.ok(&["init"]);
    folder.apply();
    folder.write("main.tf", mine);
    folder.ok(&["plan", "-out=saved"]);
    folder.write("main.tf", theirs);
    folder.apply();
    let colleague = last_run(&folder);
    let ran = folder.run(&["apply", "saved"]);
    let said = ran.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(ran.code == Some(0) || said.contains(&colleague) && said.contains("admin"), "{said}");
    (ran.code != Some(0)).then_some(said)
}

fn last_run(folder: &Folder) -> String {
    folder.json(&["runs", "list", "-json"])[0]["id"].as_str().unwrap().to_owned()
}

#[test]
fn a_saved_plan_is_stale_only_if_what_it_reads_or_writes_has_changed() {
    let cluster = Cluster::with_workers(1);
    let refusal =
        |state, configurations: [String; 3]| refusal_after(&cluster, state, configurations.each_ref().map(|it| &**it));
    let is_refused_for =
        |what: &str, said: Option<String>| assert!(said.as_ref().is_some_and(|it| it.contains(what)), "{said:?}");

    let pair = |a, b| data("a", a) + &data("b", b);
    is_refused_for("writes terraform_data.a", refusal("same", [pair("1", "1"), pair("2", "1"), pair("3", "1")]));
    let reading = "[terraform_data.a.id, 2]";
    is_refused_for("reads terraform_data.a", refusal("upstream", [pair("1", "1"), pair("1", reading), pair("2", "1")]));
    let created = |input| data("a", "1") + &data("new", input);
    is_refused_for("writes terraform_data.new", refusal("absent", [data("a", "1"), created("1"), created("2")]));

    let counted =
        |count, input| format!("resource \"terraform_data\" \"many\" {{ count = {count} }}\n{}", data("b", input));
    let whole = "length(terraform_data.many) + 7";
    is_refused_for("terraform_data.many[2]", refusal("keys", [counted(2, "1"), counted(2, whole), counted(3, "1")]));
    let one = "terraform_data.many[0].id";
    assert_eq!(refusal("one-key", [counted(2, "1"), counted(2, one), counted(3, "1")]), None);

    let depending = pair("1", "1") + &data("c", "terraform_data.a.id");
    is_refused_for(
        "terraform_data.c has come to depend",
        refusal("destroy", [pair("1", "1"), data("b", "1"), depending]),
    );
    let output = |value| format!("{}output \"o\" {{ value = {value} }}\n", data("a", "1"));
    is_refused_for("output.o", refusal("output", [output(1), output(2), output(3)]));

    let modules =
        |x, y| format!("module \"app\" {{\nsource = \"./app\"\nfor_each = {{ x = {x}, y = {y} }}\nv = each.value\n}}");
    assert_eq!(refusal("modules", [modules(1, 1), modules(2, 1), modules(1, 2)]), None);
    let moved = |from| {
        format!("moved {{\nfrom = terraform_data.{from}\nto = terraform_data.c\n}}\n")
            + &data("b", "1")
            + &data("c", "1")
    };
    is_refused_for("terraform_data.a", refusal("moved", [pair("1", "1"), moved("a"), pair("2", "1")]));
    assert_eq!(refusal("moved-apart", [pair("1", "1"), moved("a"), pair("1", "2")]), None);
}

#[test]
fn disjoint_plans_keep_each_others_outputs_and_none_applies_twice() {
    let cluster = Cluster::with_workers(1);
    let part = |name| {
        format!("variable \"{name}\" {{ default = 1 }}\noutput \"{name}\" {{ value = terraform_data.{name}.output }}\n")
            + &data(name, &format!("var.{name}"))
    };
    let folder = cluster.folder("apart", &(part("a") + &part("b")));
    folder.apply();
    let before = folder.json(&["state", "history", "-json"])[0]["serial"].to_string();
    folder.ok(&["plan", "-var=a=2", "-out=a.plan"]);
    folder.ok(&["plan", "-var=b=2", "-out=b.plan"]);
    folder.ok(&["apply", "a.plan"]);
    let first = last_run(&folder);
    folder.ok(&["apply", "b.plan"]);
    folder.ok(&["plan", "-detailed-exitcode", "-var=a=2", "-var=b=2"]);

    let plan = folder.ok(&["plan", "-var=b=3"]);
    assert_eq!(plan.matches("this undoes").count(), 1, "{plan}");
    assert!(plan.contains(&format!("this undoes the run {first}, submitted by admin")), "{plan}");

    folder.ok(&["state", "restore", &before]);
    assert!(folder.refused(&["apply", "a.plan"]).contains("applied already"));
}

#[test]
fn a_plan_is_stale_once_an_output_that_it_uses_of_another_state_has_changed() {
    let cluster = Cluster::with_workers(1);
    let outputs = |used, other| format!("output \"used\" {{ value = {used} }}\noutput \"other\" {{ value = {other} }}");
    let upstream = cluster.folder("upstream", &outputs(1, 1));
    upstream.apply();
    let reader = "data \"terraform_remote_state\" \"up\" {\nbackend = \"etcd\"\nconfig = { name = \"upstream\" }\n}\n";
    let folder = cluster.folder("downstream", &(data("a", "data.terraform_remote_state.up.outputs.used") + reader));
    folder.ok(&["plan", "-out=first"]);
    folder.ok(&["plan", "-out=second"]);

    upstream.write("main.tf", &outputs(2, 1));
    upstream.apply();
    let writer = last_run(&upstream);
    let refusal = folder.refused(&["apply", "first"]);
    assert!(refusal.contains("outputs.used") && refusal.contains(&writer), "{refusal}");
    upstream.write("main.tf", &outputs(1, 2));
    upstream.apply();
    folder.ok(&["apply", "second"]);
}

/// The gate and `a` are one team's, and `b` is another's. It returns with an apply of the first team at the gate.
fn with_one_apply_under_way(cluster: &Cluster, state: &str) -> (Folder, String) {
    let main = "variable \"a\" { default = 1 }\nvariable \"b\" { default = 1 }\n".to_owned() + &data("b", "var.b");
    let folder = cluster.folder(state, &main);
    folder.apply();
    folder.write("gate.tf", &(gate(cluster) + &data("a", "[var.a, terraform_data.gate.id]")));
    let slow = folder.detach(&["apply", "-auto-approve"]);
    await_gate(cluster);
    (folder, slow)
}

#[test]
fn a_disjoint_apply_passes_and_an_overlapping_one_waits_and_plans_again() {
    let cluster = Cluster::with_workers(1);
    let (folder, slow) = with_one_apply_under_way(&cluster, "busy");
    let only_b = ["apply", "-target=terraform_data.b"];
    let unapproved = folder.detach(&[&only_b[..], &["-var=b=3"]].concat());
    folder.await_status(&unapproved, "awaiting-approval");
    folder.ok(&[&only_b[..], &["-auto-approve", "-var=b=2"]].concat());

    let overlapping = folder.detach(&["apply", "-auto-approve", "-var=a=2", "-var=b=2"]);
    eventually("it says for whom it waits", || {
        folder.run_info(&overlapping)["waiting_for"].to_string().contains(&slow)
    });
    assert_eq!(folder.run_info(&slow)["holding"], "terraform_data.a and 1 more");
    assert!(folder.ok(&["runs", "list"]).contains("for terraform_data."));
    open_gate(&cluster);
    let log = folder.ok(&["runs", "logs", "-f", &overlapping]);
    assert!(log.contains("0 to add, 1 to change, 0 to destroy") && log.matches("Plan:").count() == 1, "{log}");

    folder.ok(&["runs", "approve", &unapproved]);
    assert!(folder.refused(&["runs", "logs", "-f", &unapproved]).contains("stale"));
    folder.ok(&["plan", "-detailed-exitcode", "-var=a=2", "-var=b=2"]);
    assert_eq!(cluster.keys("locks/"), [""; 0]);
}

#[test]
fn an_apply_that_takes_back_an_unfinished_one_waits_for_it() {
    let cluster = Cluster::with_workers(1);
    let (folder, slow) = with_one_apply_under_way(&cluster, "reverted");
    std::fs::remove_file(folder.path().join("gate.tf")).unwrap();
    // The gate is in the state already, and `a` is not.
    let revert = folder.detach(&["apply", "-auto-approve", "-exclude=terraform_data.gate"]);
    eventually("it waits", || folder.run_info(&revert)["waiting_for"].to_string().contains(&slow));
    open_gate(&cluster);
    folder.ok(&["runs", "logs", "-f", &revert]);
    assert_eq!(folder.addresses(), ["terraform_data.b", "terraform_data.gate"]);
}

#[test]
fn an_apply_of_a_later_commit_plans_after_that_of_its_ancestor() {
    let cluster = Cluster::with_workers(1);
    let folder = cluster.folder("trunk", &data("b", "1"));
    folder.git(&["init", "--quiet"]);
    folder.write(".gitignore", ".terraform*");
    folder.write("gate.tf", &(gate(&cluster) + &data("a", "terraform_data.gate.id")));
    folder.commit();
    let slow = folder.detach(&["apply", "-auto-approve"]);
    await_gate(&cluster);

    std::fs::remove_file(folder.path().join("gate.tf")).unwrap();
    folder.write("c.tf", &data("c", "1"));
    folder.commit();
    let later = folder.detach(&["apply", "-auto-approve"]);
    eventually("it waits", || folder.run_info(&later)["waiting_for"].to_string().contains(&slow));
    assert_eq!(folder.run_info(&later)["planned"], serde_json::Value::Null);
    open_gate(&cluster);
    let log = folder.ok(&["runs", "logs", "-f", &later]);
    assert!(!log.contains("Planning again"), "{log}");
    assert_eq!(folder.addresses(), ["terraform_data.b", "terraform_data.c"]);
}

#[test]
fn reservations_and_approvals_survive_a_change_of_leader() {
    let mut cluster = Cluster::with_workers(1);
    let (folder, slow) = with_one_apply_under_way(&cluster, "inherited");
    // This one's version folds the journal under the apply that is still running.
    folder.ok(&["apply", "-auto-approve", "-target=terraform_data.b", "-var=b=2"]);
    let unapproved = folder.detach(&["apply", "-target=terraform_data.b", "-var=b=3"]);
    folder.await_status(&unapproved, "awaiting-approval");
    let overlapping = folder.detach(&["apply", "-auto-approve", "-target=terraform_data.a", "-var=a=2"]);
    folder.await_status(&overlapping, "queued");

    cluster.restart_coordinator();
    eventually("it waits again", || folder.run_info(&overlapping)["waiting_for"].to_string().contains(&slow));
    open_gate(&cluster);
    folder.ok(&["runs", "approve", &unapproved]);
    [&slow, &overlapping, &unapproved].iter().for_each(|id| drop(folder.ok(&["runs", "logs", "-f", id])));
    folder.ok(&["plan", "-detailed-exitcode", "-var=a=2", "-var=b=3"]);
    assert_eq!(std::fs::read_to_string(cluster.path("reached")).unwrap().lines().count(), 1);
}

#[test]
fn a_doubt_fails_only_the_applies_that_need_its_object() {
    let cluster = Cluster::with_workers(1);
    let cloud = Cloud(cluster.path("cloud"));
    let provider = format!("provider \"fake\" {{ cloud = {:?} }}\n", cloud.0);
    let lost = "resource \"fake_thing\" \"lost\" {\nname = \"lost\"\nfault = \"create_crash_after\"\n}\n";
    let folder = cluster.folder("doubtful", &(provider + lost + &data("apart", "1")));
    folder.ok(&["plan", "-target=fake_thing.lost", "-out=again"]);
    folder.refused(&["apply", "-auto-approve", "-target=fake_thing.lost"]);

    assert!(folder.ok(&["apply", "-auto-approve", "-target=terraform_data.apart"]).contains("1 added"));
    assert!(folder.refused(&["apply", "again"]).contains("stale"));
    assert!(folder.refused(&["apply", "-auto-approve"]).contains("in doubt"));
    assert_eq!(folder.json(&["recover", "-json"])[0]["address"], "fake_thing.lost");
    assert_eq!(cloud.objects().len(), 1);
}

#[test]
fn an_exclusive_state_has_one_apply_at_a_time_and_any_change_makes_a_plan_stale() {
    let cluster = Cluster::with_workers(1);
    let folder = cluster.folder("exclusive", &(data("a", "1") + &data("b", "1")));
    folder.write("hectare.hcl", "state { exclusive = true }");
    folder.ok(&["plan", "-target=terraform_data.a", "-out=saved"]);
    let first = folder.detach(&["apply", "-target=terraform_data.b"]);
    folder.await_status(&first, "awaiting-approval");
    assert!(folder.refused(&["apply", "-lock-timeout=0s", "saved"]).contains(&first));
    folder.ok(&["runs", "approve", &first]);
    assert!(folder.refused(&["apply", "saved"]).contains("stale"));
}

#[test]
fn a_held_state_refuses_every_change_also_under_the_next_leader() {
    let mut cluster = Cluster::with_workers(1);
    let folder = cluster.folder("frozen", &data("a", "1"));
    folder.apply();
    folder.write("main.tf", &data("a", "2"));
    let waiting = folder.detach(&["apply"]);
    folder.await_status(&waiting, "awaiting-approval");
    assert!(folder.refused(&["state", "hold", " "]).contains("needs a reason"));
    folder.ok(&["state", "hold", "incident"]);
    cluster.restart_coordinator();

    folder.ok(&["runs", "approve", &waiting]);
    let changes: [&[&str]; 3] =
        [&["runs", "logs", "-f", &waiting], &["apply", "-auto-approve"], &["state", "rm", "terraform_data.a"]];
    changes.iter().for_each(|change| assert!(folder.refused(change).contains("incident")));
    assert!(folder.ok(&["plan"]).contains("1 to change"));
    assert!(folder.ok(&["state", "release"]).contains("has ended"));
    assert!(folder.apply().contains("1 changed"));
}

#[test]
fn two_runs_lose_no_update_through_one_provider_and_share_its_limit() {
    let cluster = Cluster::with_workers(2);
    let cloud = Cloud(cluster.path("cloud"));
    let team = |name| {
        format!(
            "resource \"fake_member\" \"{name}\" {{\ncount = 6\ngroup = \"all\"\nname = \"{name}${{count.index}}\"\n}}\n\
             resource \"fake_thing\" \"{name}\" {{\ncount = 6\nname = \"{name}${{count.index}}\"\n}}\n"
        )
    };
    let provider = format!("provider \"fake\" {{\ncloud = {:?}\nwrite_ms = 150\n}}\n", cloud.0);
    let folder = cluster.folder("members", &(provider + &team("a") + &team("b")));
    folder.write("hectare.hcl", "provider \"fake\" {\nwrites = 3\nspread = [\"fake_thing\"]\n}");
    for name in ["a", "b"] {
        folder.ok(&[
            "plan",
            &format!("-target=fake_member.{name}"),
            &format!("-target=fake_thing.{name}"),
            &format!("-out={name}"),
        ]);
    }
    cloud.hold();
    let runs = ["a", "b"].map(|plan| folder.ok(&["apply", "-detach", plan]).trim_end().to_owned());
    runs.iter().for_each(|id| folder.await_status(id, "applying"));
    cloud.release();
    runs.iter().for_each(|id| drop(folder.ok(&["runs", "logs", "-f", id])));
    assert_eq!(cloud.members("all").len(), 12);
    assert_eq!(peak(&cloud.calls_to("create")), 3);
}

#[test]
fn one_change_appends_one_object_and_is_a_version_of_its_own() {
    let mut cluster = Cluster::only_etcd();
    let restart = |cluster: &mut Cluster| cluster.start_coordinator(cluster.coordinator_command().arg("--history=3"));
    restart(&mut cluster);
    cluster.start_worker("w1", &[]);
    let many = "resource \"terraform_data\" \"many\" { count = 19 }\nvariable \"v\" {}\n";
    let folder = cluster.folder("appended", &(data("one", "var.v") + many));
    let apply = |value: usize| folder.ok(&["apply", "-auto-approve", &format!("-var=v=value{value}")]);
    apply(0);
    let chunks = cluster.keys("chunks/");
    (1..=3).for_each(|value| drop(apply(value)));
    assert!(cluster.keys("chunks/").iter().all(|chunk| chunks.contains(chunk)));

    // The sixth change folds the journal, and the ninth leaves no version that needs it.
    for (done, last) in [(3, 3), (3, 7), (7, 9)] {
        (done + 1..=last).for_each(|value| drop(apply(value)));
        cluster.kill_coordinator();
        restart(&mut cluster);
        let history = folder.json(&["state", "history", "-json"]);
        assert_eq!(history.as_array().unwrap().len(), 3);
        for (age, version) in history.as_array().unwrap().iter().enumerate() {
            let state = folder.ok(&["state", "pull", &version["serial"].to_string()]);
            assert!(state.contains(&format!("\"value{}\"", last - age)), "{last} {age}: {state}");
        }
        folder.ok(&["plan", "-detailed-exitcode", &format!("-var=v=value{last}")]);
    }
    let journals: BTreeSet<_> =
        cluster.keys("journal/").iter().map(|key| key.rsplit_once('/').unwrap().0.to_owned()).collect();
    assert_eq!(journals.len(), 1);
}
