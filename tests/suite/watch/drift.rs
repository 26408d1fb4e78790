//! What a watch reports, and what it must not.

use super::*;

#[test]
fn changes_and_deletions_are_reported_without_noise_or_secrets_until_they_are_undone() {
    let cluster = Cluster::with_workers(1);
    let main = thing("changed", &format!("value = \"right\"; secret = \"{SECRET}\""))
        + &thing("deleted", "")
        + &thing("noisy", "value = \"first\"; lifecycle { ignore_changes = [value] }")
        + &thing("reader", "value = fake_thing.changed.value");
    let estate = Estate::applied(&cluster, &main);
    assert_eq!(estate.after_a_round()["status"], "clean");
    estate.folder.ok(&["drift", "-detailed-exitcode"]);
    let stored = estate.folder.ok(&["state", "pull"]);
    let writes = || ["create", "update", "delete"].map(|verb| estate.cloud.calls_to(verb).len());
    let writes_before = writes();

    estate.tamper("changed", "secret", format!("other-{SECRET}").into());
    estate.tamper("changed", "value", "wrong\u{1b}[2J".into());
    estate.delete("deleted");
    estate.tamper("noisy", "value", "ignored".into());
    estate.tamper("noisy", "size", 77.into());
    let watch = estate.after_a_round();
    assert_eq!(texts(&watch["objects"], "address"), ["fake_thing.changed", "fake_thing.deleted"]);
    assert_eq!(texts(&watch["objects"], "kind"), ["changed", "deleted"]);
    let shown = estate.folder.run(&["drift", "-detailed-exitcode"]);
    assert_eq!(shown.code, Some(2));
    assert!(shown.stdout.contains("\"right\" -> \"wrong") && shown.stdout.contains("(sensitive value)"));
    assert!(!shown.stdout.contains(SECRET) && !shown.stdout.contains('\u{1b}'), "{}", shown.stdout);
    assert_eq!(texts(&estate.after_a_round()["objects"], "since"), texts(&watch["objects"], "since"));
    assert!(estate.folder.ok(&["states", "list"]).contains("2 drifted"));
    assert_eq!(estate.sql("select count(*) n from drift join resources using (state, address)")[0]["n"], 2);

    assert_eq!((estate.folder.ok(&["state", "pull"]), writes()), (stored, writes_before));
    assert_eq!(estate.folder.json(&["runs", "list", "-json"]).as_array().unwrap().len(), 1);
    assert!(!cluster.log("coordinator").contains(SECRET));

    estate.tamper("changed", "secret", SECRET.into());
    estate.tamper("changed", "value", "right".into());
    assert_eq!(estate.drifted(), ["fake_thing.deleted"]);
    estate.folder.apply();
    assert_eq!(estate.watch()["objects"], json!([]));
    assert_eq!(estate.drifted(), NOTHING);
}

#[test]
fn each_object_is_judged_by_the_branch_that_last_wrote_it() {
    let cluster = Cluster::with_workers(1);
    let estate = Estate::unapplied(&cluster, "");
    let folder = &estate.folder;
    ["a", "b"].iter().for_each(|name| folder.write(&format!("{name}.tf"), &thing(name, "value = 1")));
    folder.write(".gitignore", ".terraform*");
    folder.git(&["init", "--quiet", "--initial-branch=main"]);
    folder.commit();
    folder.apply();
    let ignoring = "value = 2; lifecycle { ignore_changes = [tags] }";
    for (name, text) in [("a", thing("a", ignoring) + &thing("new", "")), ("b", thing("b", "value = 3"))] {
        folder.git(&["checkout", "--quiet", "-b", name, "main"]);
        folder.write(&format!("{name}.tf"), &text);
        folder.commit();
        folder.ok(&["apply", "-auto-approve", "-since=main"]);
    }
    ["a", "b", "new"].iter().for_each(|name| estate.tamper(name, "tags", json!({"by": "hand"})));
    assert_eq!(estate.drifted(), ["fake_thing.b", "fake_thing.new"]);
}

#[test]
fn neither_a_plan_nor_a_change_that_is_not_applied_yet_nor_a_running_apply_is_drift() {
    let cluster = Cluster::with_workers(1);
    let main = |a: u32, b: u32| thing("a", &format!("value = {a}")) + &thing("b", &format!("value = {b}"));
    let estate = Estate::applied(&cluster, &main(1, 1));
    estate.folder.write("main.tf", &main(2, 2));
    estate.folder.ok(&["plan"]);
    estate.folder.ok(&["apply", "-auto-approve", "-target=fake_thing.a"]);
    assert_eq!(estate.drifted(), NOTHING);

    estate.cloud.hold();
    let id = estate.folder.detach(&["apply", "-auto-approve"]);
    eventually("the update takes effect", || estate.cloud.calls_to("update").len() == 2);
    // The watch goes on with the object that the run leaves alone.
    estate.tamper("a", "value", "wrong".into());
    assert_eq!(texts(&estate.await_status("drifted")["objects"], "address"), ["fake_thing.a"]);
    estate.cloud.release();
    estate.folder.await_status(&id, "succeeded");
    assert_eq!(estate.drifted(), ["fake_thing.a"]);
}

#[test]
fn drift_that_a_refresh_has_stored_is_still_reported() {
    let cluster = Cluster::with_workers(1);
    let estate = Estate::applied(&cluster, &thing("a", "value = 1"));
    estate.tamper("a", "value", "wrong".into());
    estate.folder.ok(&["apply", "-auto-approve", "-refresh-only"]);
    assert_eq!(estate.drifted(), ["fake_thing.a"]);
    estate.folder.write("main.tf", &thing("a", "value = \"wrong\""));
    estate.folder.apply();
    assert_eq!(estate.drifted(), NOTHING);
}

#[test]
fn a_fast_plan_reads_what_has_been_found_and_says_how_old_the_rest_is() {
    let cluster = Cluster::with_workers(1);
    let estate = Estate::applied(&cluster, &(thing("a", "value = 1") + &thing("b", "")));
    estate.folder.ok(&["plan"]);
    assert_eq!(estate.folder.plan(&["-refresh=changed"])["taken_on_trust"], 2);
    estate.tamper("a", "value", "wrong".into());
    let read_at = estate.after_a_round()["oldest_reading"].take();
    let plan = estate.folder.plan(&["-refresh=changed"]);
    assert_eq!(
        (&plan["taken_on_trust"], texts(&plan["resource_drift"], "address")),
        (&1.into(), vec!["fake_thing.a".into()])
    );
    assert!(plan["oldest_trusted_reading"].as_str() >= read_at.as_str(), "{plan}");
    let printed = estate.folder.ok(&["plan", "-refresh=changed"]).replace('\n', " ");
    assert!(printed.contains("The oldest reading that it trusted is at most"), "{printed}");
}

#[test]
fn reads_keep_to_the_rate_of_each_provider_configuration() {
    let cluster = Cluster::with_workers(2);
    let estate =
        Estate::unapplied(&cluster, "resource \"fake_thing\" \"a\" {\ncount = 16\nname = \"a${count.index}\"\n}");
    estate.folder.write("hectare.hcl", "drift {\nevery = \"1s\"\nreads_per_second = 4\n}");
    estate.folder.apply();
    eventually("all are read", || estate.cloud.calls_to("read").len() >= 16);
    let reads = estate.cloud.calls_to("read");
    let names = std::collections::BTreeSet::from_iter(reads[..16].iter().map(|call| &call.name));
    assert_eq!(names.len(), 16, "none is read twice before all have been");
    // A slow machine can only make this longer, but for the start of the provider, which holds up the first reads.
    assert!(reads[15].start - reads[7].start >= 1_500_000, "{:?}", (reads[7].start, reads[15].start));
}

#[test]
fn a_watch_that_cannot_read_says_why_and_recovers() {
    let mut cluster = Cluster::with_workers(1);
    let estate = Estate::applied(&cluster, &(thing("a", "") + &thing("b", "")));
    estate.tamper("a", "fault", "read_error".into());
    let problems = estate.await_status("failing")["problems"].take();
    assert_eq!(problems, json!([{"address": "fake_thing.a", "cause": "Cannot read it. The test provider says so."}]));
    assert!(estate.folder.ok(&["drift"]).contains("fake_thing.a cannot be checked"));
    estate.tamper("a", "fault", Value::Null);
    estate.await_status("clean");

    cluster.workers[0].signal("TERM");
    assert!(estate.await_status("failing")["problems"][0]["cause"].to_string().contains("no worker"));
    cluster.start_worker("w2", &[]);
    estate.await_status("clean");
}

#[test]
fn what_rests_on_an_ephemeral_variable_never_looks_clean() {
    let cluster = Cluster::with_workers(1);
    let variable = "variable \"token\" {\ntype = string\nephemeral = true\n}\n";
    let estate = Estate::unapplied(&cluster, &(thing("a", "") + variable));
    estate
        .folder
        .write("provider.tf", &format!("provider \"fake\" {{\ncloud = {:?}\ntoken = var.token\n}}", estate.cloud.0));
    estate.folder.ok(&["apply", "-auto-approve", &format!("-var=token={SECRET}")]);
    assert_ne!(estate.watch()["status"], "clean");
    assert!(estate.await_status("failing")["problems"][0]["cause"].to_string().contains("ephemeral variable"));
}

#[test]
fn credentials_that_only_the_apply_had_do_not_make_everything_look_deleted() {
    let cluster = Cluster::with_workers(1);
    let mut estate = Estate::unapplied(&cluster, &thing("a", ""));
    estate.folder.environment.extend([("HECTARE_FORWARD_ENV", "ACCOUNT".into()), ("ACCOUNT", "mine".into())]);
    estate.folder.apply();
    estate.delete("a");
    let watch = estate.await_status("failing");
    assert!(watch["problems"][0]["cause"].to_string().contains("another account") && watch["objects"] == json!([]));
}

#[test]
fn files_that_the_apply_wrote_or_read_are_there_for_the_watch() {
    let cluster = Cluster::with_workers(2);
    let file = "resource \"local_file\" \"f\" {\nfilename = \"out/f\"\ncontent = \"text\"\n}\n";
    let estate = Estate::unapplied(&cluster, &(thing("a", "value = file(\"input\")") + file));
    estate.folder.write("input", "right");
    estate.folder.apply();
    estate.tamper("a", "value", "wrong".into());
    assert_eq!(estate.drifted(), ["fake_thing.a"]);
}

#[test]
fn a_saved_plan_and_each_root_of_a_parent_run_begin_a_watch() {
    let cluster = Cluster::with_workers(1);
    let estate = Estate::unapplied(&cluster, &thing("a", ""));
    estate.folder.ok(&["plan", "-out=saved.plan"]);
    estate.folder.write("hectare.hcl", "");
    estate.folder.ok(&["apply", "saved.plan"]);
    estate.await_status("clean");

    let roots = cluster.folder("roots", "");
    std::fs::remove_file(roots.path().join("main.tf")).unwrap();
    roots.git(&["init", "--quiet"]);
    roots.write("hectare.hcl", &format!("{EVERY_SECOND}root \"*\" {{}}"));
    ["watched", "exempt"].iter().for_each(|root| roots.write(&format!("{root}/main.tf"), &thing(root, "")));
    roots.write("exempt/hectare.hcl", "drift { enabled = false }");
    roots.ok(&["apply", "-recursive", "-auto-approve"]);
    assert_eq!(texts(&roots.json(&["drift", "-json"]), "state"), ["prod", "roots/watched"]);
}

#[test]
fn only_a_whole_apply_without_the_block_ends_a_watch() {
    let cluster = Cluster::with_workers(1);
    let estate = Estate::applied(&cluster, &(thing("a", "") + &thing("b", "")));
    estate.delete("b");
    estate.await_status("drifted");
    estate.folder.write("hectare.hcl", "");
    estate.folder.ok(&["plan"]);
    estate.folder.ok(&["apply", "-auto-approve", "-target=fake_thing.a"]);
    assert_eq!(estate.drifted(), ["fake_thing.b"]);
    assert!(estate.folder.apply().contains("no longer watched"));
    assert_eq!(estate.folder.json(&["drift", "-json"]), json!([]));
    assert_eq!(estate.folder.run(&["drift", "-detailed-exitcode"]).code, Some(2));
    assert_eq!([cluster.keys("watch"), cluster.keys("findings")].concat(), NOTHING);
}

#[test]
fn under_a_rule_nobody_silences_a_watch_without_approval() {
    let cluster = with_config("rule \"prod\" {\nstates = [\"prod\"]\napprovals = 1\n}");
    let mut estate = Estate::unapplied(&cluster, &thing("a", "value = 1"));
    estate.folder.environment = user(&cluster, "author", &["-role=apply"]).environment;
    let id = estate.folder.detach(&["apply"]);
    estate.folder.await_status(&id, "awaiting-approval");
    assert_eq!(estate.watch(), Value::Null);
    cluster.folder("prod", "").ok(&["runs", "approve", &id]);
    estate.folder.await_status(&id, "succeeded");

    estate.folder.write("main.tf", &thing("a", "value = 1; lifecycle { ignore_changes = all }"));
    estate.folder.write("hectare.hcl", "");
    assert!(estate.folder.ok(&["apply"]).contains("cannot change or end the watch"));
    estate.tamper("a", "value", "wrong".into());
    estate.await_status("drifted");
}

#[test]
fn settings_that_make_no_sense_are_refused_and_without_a_cluster_the_block_is_not_silent() {
    let folder = Folder::with_main("resource \"terraform_data\" \"a\" {}");
    for (settings, said) in [
        ("drift {}", "every"),
        ("drift { every = \"soon\" }", "hectare.hcl"),
        ("drift { every = \"0s\" }", "hectare.hcl"),
        ("drift {\nevery = \"1h\"\nreads_per_second = 0\n}", "reads_per_second"),
    ] {
        folder.write("hectare.hcl", settings);
        assert!(folder.refused(&["plan"]).contains(said), "{settings}");
    }
    folder.write("hectare.hcl", EVERY_SECOND);
    let ran = folder.run(&["apply", "-auto-approve"]);
    assert!(ran.code == Some(0) && (ran.stdout + &ran.stderr).contains("drift"));
    assert!(folder.refused(&["drift"]).contains("cluster"));
}
