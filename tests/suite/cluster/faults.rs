//! Workers and coordinators that leave, pause or die during an apply.

use hectare_tests::cluster::{Cluster, Process};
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
fn the_next_coordinator_finishes_the_apply_with_no_object_in_doubt() {
    let mut cluster = Cluster::with_workers(2);
    let cloud = Cloud(cluster.path("cloud"));
    let before = r#"
        resource "terraform_data" "first" {
          provisioner "local-exec" { command = "echo once >> note" }
        }
        resource "terraform_data" "last" {
          depends_on = [fake_thing.many]
          provisioner "local-exec" { command = "cp note copy" }
        }
        "#;
    let many = things(&cloud, "t", 25).replace("count =", "depends_on = [terraform_data.first]\ncount =");
    let folder = cluster.folder("resumed", &(many + before));
    cloud.hold();
    let mut submitter = Process::start(&mut folder.command(&["apply", "-auto-approve"]), cluster.path("submitter.log"));
    eventually("the first objects are made", || cloud.objects().len() == 10);
    cluster.coordinator = None;
    cluster.start_coordinator(&mut cluster.coordinator_command());
    assert!(folder.refused(&["state", "rm", "terraform_data.first"]).contains("locked"));
    cloud.release();

    assert_eq!(submitter.exit_code(), Some(0), "{}", cluster.log("submitter"));
    assert_eq!((cloud.objects().len(), folder.addresses().len()), (25, 27));
    assert_eq!(folder.read("copy"), "once\n");
    assert_eq!(folder.run(&["plan", "-detailed-exitcode"]).code, Some(0));
    assert_eq!(cluster.keys("changes/"), [""; 0]);
}

#[test]
fn an_apply_with_a_forwarded_environment_stops_cleanly_with_its_coordinator() {
    let mut cluster = Cluster::with_workers(1);
    let cloud = Cloud(cluster.path("cloud"));
    let mut folder = cluster.folder("abandoned", &things(&cloud, "t", 12));
    folder.environment.extend([("HECTARE_FORWARD_ENV", "SECRET".into()), ("SECRET", "1".into())]);
    cloud.hold();
    let id = folder.detach(&["apply", "-auto-approve"]);
    eventually("the first objects are made", || cloud.objects().len() == 10);
    cluster.coordinator = None;
    cloud.release();
    cluster.start_coordinator(&mut cluster.coordinator_command());
    folder.await_status(&id, "abandoned");
    assert!(folder.apply().contains("2 added"));
    assert_eq!(cloud.objects().len(), 12);
}

#[test]
fn a_receipt_on_disk_settles_a_doubt_after_worker_and_coordinator_have_died() {
    let mut cluster = Cluster::with_workers(1);
    let cloud = Cloud(cluster.path("cloud"));
    let folder = cluster.folder("late", &things(&cloud, "t", 1));
    cloud.hold();
    let id = folder.detach(&["apply", "-auto-approve"]);
    eventually("the object is made", || cloud.objects().len() == 1);
    cluster.coordinator = None;
    cloud.release();
    let home = cluster.path("w1/hectare-receipts").join(hectare_cluster::link::VERSION);
    let files =
        || home.read_dir().unwrap().flat_map(|run| run.unwrap().path().read_dir().into_iter().flatten().flatten());
    eventually("the receipt is written", || {
        files().filter(|file| file.metadata().is_ok_and(|it| it.len() > 0)).count() == 2
    });
    cluster.workers.clear();

    cluster.start_coordinator(&mut cluster.coordinator_command());
    cluster.start_worker("w1", &[]);
    folder.ok(&["runs", "logs", "-f", &id]);
    assert_eq!((folder.addresses().len(), cloud.objects().len()), (1, 1));
    eventually("the receipt is dropped", || files().count() == 0);
}
