//! What a watch stores, and what it outlives: a leader, its runner, and the run that began it.

use hectare_tests::{free_address, http};

use super::*;

#[test]
fn a_watch_writes_only_what_it_finds_and_goes_on_under_the_next_leader() {
    let mut cluster = Cluster::with_workers(1);
    let estate = Estate::applied(&cluster, &(thing("a", "") + &thing("b", "")));
    estate.delete("a");
    let found = estate.after_a_round()["objects"].take();
    let revision = |cluster: &Cluster| {
        let status: Value = serde_json::from_str(&cluster.etcdctl(&["get", "none", "-w", "json"]).succeeded()).unwrap();
        status["header"]["revision"].as_u64().unwrap()
    };
    let before = revision(&cluster);
    estate.after_a_round();
    assert_eq!(revision(&cluster), before);

    cluster.kill_coordinator();
    estate.delete("b");
    let port = free_address();
    cluster.start_coordinator(cluster.coordinator_command().args(["--metrics-listen", &port]));
    assert_eq!(estate.watch()["objects"][0], found[0]);
    assert_eq!(estate.drifted(), ["fake_thing.a", "fake_thing.b"]);
    let scraped = http().get(format!("http://{port}/metrics")).send().unwrap().text().unwrap();
    for series in ["drifted_objects 2\n", "watches{status=\"drifted\"} 1\n", "drift_oldest_reading_seconds "] {
        assert!(scraped.contains(&format!("\nhectare_{series}")), "{scraped}");
    }
}

#[test]
fn a_watch_keeps_its_files_when_their_run_has_left_the_history() {
    let mut cluster = Cluster::with_arguments(&["--upkeep=1", "--kept-runs=1"], 1);
    let estate = Estate::unapplied(&cluster, &(thing("a", "value = file(\"input\")") + &thing("b", "")));
    estate.folder.write("input", &"right\n".repeat(5000));
    estate.folder.apply();
    for value in ["second", "third"] {
        estate.folder.write("main.tf", &(thing("a", "") + &thing("b", &format!("value = \"{value}\""))));
        estate.folder.write("input", value);
        estate.folder.ok(&["apply", "-auto-approve", "-target=fake_thing.b"]);
    }
    let rounds = |cluster: &Cluster| cluster.log("coordinator").matches("upkeep has ended").count();
    let before = rounds(&cluster);
    eventually("the garbage is collected", || rounds(&cluster) > before + 14 && cluster.keys("watched/").len() == 2);
    assert_eq!(estate.folder.json(&["runs", "list", "-json"]).as_array().unwrap().len(), 1);

    cluster.restart_coordinator();
    assert_eq!(estate.drifted(), NOTHING);
    estate.tamper("a", "value", "wrong".into());
    assert_eq!(estate.drifted(), ["fake_thing.a"]);
}

#[test]
fn a_round_that_loses_its_runner_and_its_worker_is_made_up_for() {
    let mut cluster = Cluster::with_short_leases(1);
    let estate = Estate::applied(&cluster, &thing("a", "read_ms = 1500"));
    eventually("a read is under way", || estate.cloud.calls_to("read").iter().any(|call| call.end.is_none()));
    for runner in cluster.coordinator.as_ref().unwrap().children() {
        hectare_tests::cluster::signal(runner, "KILL");
    }
    cluster.workers.clear();
    cluster.start_worker("w2", &[]);
    estate.delete("a");
    estate.await_status("drifted");
}

#[test]
fn a_destroyed_state_and_a_deleted_workspace_leave_no_drift_behind() {
    let cluster = Cluster::with_workers(1);
    let estate = Estate::unapplied(&cluster, &(thing("a", "") + &thing("b", "")));
    estate.folder.ok(&["workspace", "new", "trial"]);
    estate.folder.apply();
    estate.delete("a");
    assert_eq!(estate.await_status("drifted")["workspace"], "trial");
    estate.folder.ok(&["state", "rm", "fake_thing.a"]);
    estate.await_status("clean");
    estate.folder.ok(&["destroy", "-auto-approve"]);
    assert_eq!(estate.await_status("clean")["objects"], json!([]));
    estate.folder.ok(&["workspace", "select", "default"]);
    estate.folder.ok(&["workspace", "delete", "trial"]);
    assert_eq!(estate.folder.json(&["drift", "-json"]), json!([]));
    assert_eq!([cluster.keys("watch"), cluster.keys("findings"), cluster.keys("catalogs")].concat(), NOTHING);
    assert_eq!(estate.sql("select * from states where workspace = 'trial'"), json!([]));
}
