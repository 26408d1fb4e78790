//! Workers that leave, pause or die during an apply.

use hectare_tests::cluster::{Cluster, Leases, SHORT_LEASES};
use hectare_tests::eventually;
use hectare_tests::fake::Cloud;

use super::placement::things;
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
    let cluster = Cluster::with_short_leases(1);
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
    let mut cluster = Cluster::with_short_leases(2);
    let folder = cluster.folder("bereaved", &(gate(&cluster) + AFTER));
    let id = folder.detach(&["apply", "-auto-approve"]);
    let home = await_gate(&cluster);
    drop(cluster.workers.remove(home));
    assert!(folder.refused(&["runs", "logs", "-f", &id]).contains("Worker lost"));
    assert!(folder.ok(&["plan"]).contains("tainted"));
    assert_eq!(std::fs::read_to_string(cluster.path("reached")).unwrap().lines().count(), 1);
}

#[test]
fn the_reads_of_a_silent_worker_move_before_its_lease_is_over() {
    // The read must be made again between two fifths of the lease and four thirds of it, also on a busy machine.
    let cluster = Cluster::with_leases(Leases { worker: 12, ..SHORT_LEASES }, 2);
    let cloud = Cloud(cluster.path("cloud"));
    let main = things(&cloud, "t", 0).replace("read_ms  = 50", "read_ms = 1500") + "\ndata \"fake_echo\" \"slow\" {}";
    let folder = cluster.folder("moved", &main);
    let id = folder.detach(&["plan"]);
    eventually("the read starts", || !cloud.calls_to("data").is_empty());
    let reader = cloud.calls_to("data")[0].parent;
    cluster.workers.iter().find(|worker| worker.0.id() == reader).unwrap().signal("STOP");
    folder.ok(&["runs", "logs", "-f", &id]);
    let log = cluster.log("coordinator");
    assert!(!log[..log.find("run ended").unwrap()].contains("worker is gone"), "{log}");
}
