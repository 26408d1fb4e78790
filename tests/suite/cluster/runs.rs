//! Queues, approval, and runs that outlive their submitters.

use std::thread;

use hectare_tests::cluster::{Cluster, Process};
use hectare_tests::eventually;

use super::{await_gate, gate, open_gate};

#[test]
fn applies_on_one_state_take_turns() {
    let cluster = Cluster::with_workers(2);
    let main = |state: usize, submitter: usize| {
        let busy = cluster.path(&format!("busy-{state}"));
        let command = format!("mkdir {0} && sleep 0.1 && rmdir {0}", busy.display());
        format!(
            "resource \"terraform_data\" \"a\" {{\ntriggers_replace = {submitter}\nprovisioner \"local-exec\" {{ command = \"{command}\" }}\n}}"
        )
    };
    let folders: Vec<_> =
        (0..50).map(|number| cluster.folder(&format!("s{}", number % 20), &main(number % 20, number))).collect();
    thread::scope(|scope| folders.iter().for_each(|folder| drop(scope.spawn(|| folder.apply()))));
    for (state, folder) in folders[..20].iter().enumerate() {
        assert_eq!(folder.addresses(), ["terraform_data.a"]);
        // One snapshot for each apply, after the empty one that the first began with.
        assert_eq!(
            folder.json(&["state", "history", "-json"]).as_array().unwrap().len(),
            1 + (state..50).step_by(20).count()
        );
    }
}

#[test]
fn an_apply_outlives_its_submitter_and_holds_up_no_plan() {
    let cluster = Cluster::with_workers(1);
    let main = gate(&cluster) + "resource \"terraform_data\" \"after\" { input = terraform_data.gate.id }";
    let folder = cluster.folder("long", &main);
    let submitter = Process::start(&mut folder.command(&["apply", "-auto-approve"]), cluster.path("submitter.log"));
    await_gate(&cluster);
    drop(submitter);

    let id = folder.json(&["runs", "list", "-json"])[0]["id"].as_str().unwrap().to_owned();
    assert!(folder.ok(&["plan", "-out=saved"]).contains("tainted"));
    thread::scope(|scope| {
        (0..20).for_each(|_| drop(scope.spawn(|| assert!(folder.ok(&["plan"]).contains("tainted")))))
    });
    let refusal = folder.refused(&["state", "rm", "terraform_data.gate"]);
    assert!(refusal.contains(&id) && refusal.contains("admin"), "{refusal}");

    open_gate(&cluster);
    assert!(folder.ok(&["runs", "logs", "-f", &id]).contains("terraform_data.after: Creation complete"));
    assert_eq!(folder.addresses().len(), 2);
    assert!(folder.refused(&["apply", "saved"]).contains("stale"));
}

#[test]
fn a_detached_apply_waits_for_approval() {
    let cluster = Cluster::with_workers(1);
    let folder = cluster.folder("reviewed", "resource \"terraform_data\" \"a\" {}");
    folder.write("hectare.hcl", "state { exclusive = true }");
    let first = folder.detach(&["apply"]);
    let second = folder.detach(&["apply"]);
    folder.await_status(&first, "awaiting-approval");
    assert!(folder.ok(&["runs", "show", &first]).contains("1 to add"));
    assert!(folder.refused(&["runs", "approve", &second]).contains("queued"));

    folder.ok(&["runs", "cancel", &first]);
    folder.await_status(&second, "awaiting-approval");
    assert_eq!(folder.ok(&["state", "pull"]), "");
    folder.ok(&["runs", "approve", &second]);
    folder.ok(&["runs", "logs", "-f", &second]);
    assert_eq!(folder.addresses(), ["terraform_data.a"]);
    assert!(folder.refused(&["runs", "logs", &first]).contains("cancelled"));
}

#[test]
fn an_apply_that_nobody_approves_frees_the_state() {
    let cluster = Cluster::with_workers(1);
    let folder = cluster.folder("declined", "resource \"terraform_data\" \"a\" {}");
    folder.refused(&["apply"]);
    assert_eq!(folder.json(&["runs", "list", "-json"])[0]["status"], "cancelled");
    assert_eq!(cluster.keys("locks/"), [""; 0]);
}

#[test]
fn an_interrupt_starts_nothing_new_and_saves_the_rest() {
    let cluster = Cluster::with_workers(1);
    let main = gate(&cluster) + "resource \"terraform_data\" \"after\" { input = terraform_data.gate.id }";
    let folder = cluster.folder("interrupted", &main);
    let mut submitter = Process::start(&mut folder.command(&["apply", "-auto-approve"]), cluster.path("submitter.log"));
    await_gate(&cluster);
    submitter.signal("INT");
    eventually("the run is cancelled", || folder.json(&["runs", "list", "-json"])[0]["cancelled_by"] == "admin");
    open_gate(&cluster);
    assert_eq!(submitter.exit_code(), Some(1));
    assert_eq!(folder.addresses(), ["terraform_data.gate"]);
}

#[test]
fn a_run_says_which_pool_it_waits_for() {
    let mut cluster = Cluster::with_workers(1);
    let folder = cluster.folder("pooled", "resource \"terraform_data\" \"a\" {}");
    let id = folder.detach(&["apply", "-auto-approve", "-pool=far"]);
    eventually("it names the pool", || folder.ok(&["runs", "logs", &id]).contains("far"));
    cluster.start_worker("w2", &["--pool", "far"]);
    folder.ok(&["runs", "logs", "-f", &id]);
    assert_eq!(folder.run_info(&id)["tasks"].as_object().unwrap().keys().collect::<Vec<_>>(), ["w2"]);
}

#[test]
fn a_provider_can_be_tied_to_the_default_pool_by_name() {
    let cluster = Cluster::with_workers(1);
    let folder = cluster.folder("tied", "resource \"fake_thing\" \"a\" { name = \"a\" }");
    folder.write("hectare.hcl", "provider \"fake\" { pool = \"default\" }\n");
    let id = folder.detach(&["apply", "-auto-approve"]);
    folder.await_status(&id, "succeeded");
}

#[test]
fn an_explicit_lock_timeout_ends_the_wait_in_the_queue() {
    let cluster = Cluster::with_workers(1);
    let folder = cluster.folder("busy", "resource \"terraform_data\" \"a\" {}");
    folder.write("hectare.hcl", "state { exclusive = true }");
    let first = folder.detach(&["apply"]);
    folder.await_status(&first, "awaiting-approval");
    for timeout in ["-lock-timeout=0s", "-lock-timeout=300ms"] {
        let refusal = folder.refused(&["apply", "-auto-approve", timeout]);
        assert!(refusal.contains("Error acquiring the state lock") && refusal.contains(&first), "{refusal}");
    }
    let patient = folder.detach(&["apply", "-auto-approve", "-lock-timeout=5m"]);
    folder.ok(&["runs", "cancel", &first]);
    folder.await_status(&patient, "succeeded");
    folder.ok(&["destroy", "-auto-approve", "-lock-timeout=5m"]);
    folder.ok(&["apply", "-auto-approve", "-lock-timeout=0s"]);
}

#[test]
fn runs_are_listed_by_filter_and_page_with_their_counts() {
    let cluster = Cluster::with_workers(1);
    let main = "resource \"null_resource\" \"a\" { count = 2 }";
    let folder = cluster.folder("team/a", main);
    let planned = folder.detach(&["plan"]);
    assert!(planned.chars().all(|c| c.is_ascii_hexdigit()), "{planned}");
    folder.await_status(&planned, "succeeded");
    let events = folder.ok(&["apply", "-detach", "-json"]);
    let event: serde_json::Value = serde_json::from_str(events.lines().last().unwrap()).unwrap();
    let waiting = event["id"].as_str().unwrap();
    folder.await_status(waiting, "awaiting-approval");
    let other = cluster.folder("other", main).detach(&["plan"]);

    let ids = |filters: &[&str]| -> Vec<String> {
        let listed = folder.json(&[&["runs", "list", "-json"], filters].concat());
        listed.as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap().into()).collect()
    };
    assert_eq!(ids(&["-state=team/*"]), [waiting, &planned]);
    assert_eq!(ids(&["-operation=plan"]), [other.as_str(), &planned]);
    assert_eq!(ids(&["-status=awaiting-approval,failed"]), [waiting]);
    assert_eq!(ids(&["-workspace=dev"]), [""; 0]);
    assert_eq!(ids(&["-limit=1", &format!("-before={other}")]), [waiting]);
    let page = folder.run(&["runs", "list", "-state=team/a", "-limit=1"]);
    assert!(page.stdout.contains("+2 ~0 -0") && page.stderr.contains(&format!("-before={waiting}")));
    assert_eq!(folder.run_info(&planned)["planned"]["added"], 2);
    assert!(folder.refused(&["runs", "list", "-status=done"]).contains("awaiting-approval"));
}
