//! Workers and coordinators that leave, pause or die during an apply.

use hectare_tests::cluster::Cluster;
use hectare_tests::eventually;

use super::{await_gate, gate, open_gate};

const AFTER: &str = r#"
    resource "terraform_data" "after" {
      input = terraform_data.gate.id
      provisioner "local-exec" { command = "true" }
    }"#;

#[test]
fn a_drained_worker_finishes_its_task_and_another_takes_the_rest() {
    let mut cluster = Cluster::with_workers(2);
    let folder = cluster.folder("drained", &(gate(&cluster) + AFTER));
    let id = folder.detach(&["apply", "-auto-approve"]);
    let home = await_gate(&cluster);
    cluster.workers[home].signal("TERM");
    eventually("it drains", || folder.ok(&["workers"]).contains("draining"));
    open_gate(&cluster);
    folder.ok(&["runs", "logs", "-f", &id]);
    assert_eq!(cluster.workers[home].exit_code(), Some(0));
    assert_eq!(folder.json(&["workers", "-json"]).as_array().unwrap().len(), 1);
    assert_eq!(folder.run(&["plan", "-detailed-exitcode"]).code, Some(0));
}

#[test]
fn a_worker_that_comes_back_in_time_delivers_its_result() {
    let cluster = Cluster::with_workers(1);
    let folder = cluster.folder("paused", &(gate(&cluster) + AFTER));
    let id = folder.detach(&["apply", "-auto-approve"]);
    await_gate(&cluster);
    cluster.workers[0].signal("STOP");
    eventually("its stream is dropped", || cluster.log("coordinator").contains("unreachable"));
    open_gate(&cluster);
    cluster.workers[0].signal("CONT");
    folder.ok(&["runs", "logs", "-f", &id]);
    assert_eq!(std::fs::read_to_string(cluster.path("reached")).unwrap(), "w1\n");
    assert_eq!(folder.run(&["plan", "-detailed-exitcode"]).code, Some(0));
}

#[test]
fn a_killed_worker_leaves_its_object_tainted_and_its_provisioner_unrepeated() {
    let mut cluster = Cluster::with_workers(2);
    let folder = cluster.folder("bereaved", &(gate(&cluster) + AFTER));
    let id = folder.detach(&["apply", "-auto-approve"]);
    let home = await_gate(&cluster);
    drop(cluster.workers.remove(home));
    assert!(folder.refused(&["runs", "logs", "-f", &id]).contains("Worker lost"));
    assert!(folder.ok(&["plan"]).contains("tainted"));
    assert_eq!(std::fs::read_to_string(cluster.path("reached")).unwrap().lines().count(), 1);
}

#[test]
fn the_next_coordinator_has_the_journal_and_frees_the_lock() {
    let mut cluster = Cluster::with_workers(1);
    let folder = cluster.folder("orphaned", &(gate(&cluster) + AFTER));
    let id = folder.detach(&["apply", "-auto-approve"]);
    await_gate(&cluster);
    cluster.coordinator = None;
    cluster.start_coordinator(&mut cluster.coordinator_command());
    assert_eq!(folder.run_info(&id)["status"], "abandoned");
    assert_eq!(folder.addresses(), ["terraform_data.gate"]);
    open_gate(&cluster);
    assert!(folder.apply().contains("2 added, 0 changed, 1 destroyed"));
    assert_eq!(cluster.keys("locks/"), [""; 0]);
}
