//! An etcd that is full, out of reach or guarded, and a worker's disk that is full.

use std::process::Command;

use hectare_tests::cluster::{Cluster, Process, SHORT_LEASES};
use hectare_tests::fake::Cloud;
use hectare_tests::network::{in_private_network, run};
use hectare_tests::{Folder, Ran, eventually};

use super::placement::things;
use super::security::certificates;

/// An apply of 25 objects, of which 10 are made and unanswered.
fn held_apply(cluster: &mut Cluster) -> (Folder, Cloud, Process) {
    cluster.restart_coordinator();
    cluster.start_worker("w1", &[]);
    let cloud = Cloud(cluster.path("cloud"));
    let folder = cluster.folder("stored", &things(&cloud, "t", 25));
    cloud.hold();
    let submitter = Process::start(&mut folder.command(&["apply", "-auto-approve"]), cluster.path("submitter.log"));
    eventually("the first objects are made", || cloud.objects().len() == 10);
    (folder, cloud, submitter)
}

fn small_etcd() -> Cluster {
    Cluster::only_etcd_with(&["--quota-backend-bytes", "2000000"])
}

fn fill(cluster: &Cluster) {
    let filler = "x".repeat(100_000);
    eventually("etcd is full", || cluster.etcdctl(&["put", "filler", &filler]).stderr.contains("space exceeded"));
}

/// Frees space in etcd by the steps of docs/recovery.md.
fn make_room(cluster: &Cluster) {
    let status: serde_json::Value =
        serde_json::from_str(&cluster.etcdctl(&["endpoint", "status", "-w", "json"]).stdout).unwrap();
    cluster.etcdctl(&["compact", "--physical", &status[0]["Status"]["header"]["revision"].to_string()]).succeeded();
    cluster.etcdctl(&["defrag"]).succeeded();
    cluster.etcdctl(&["alarm", "disarm"]).succeeded();
}

/// Lets ten held creates end, and watches for an eleventh. No event marks that nothing happens, so it watches for a
/// second; a slow machine can make it miss a fault, but never fail.
pub fn assert_nothing_new_starts(cloud: &Cloud) {
    cloud.release();
    eventually("the creates end", || cloud.calls_to("create").iter().all(|call| call.end.is_some()));
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(cloud.objects().len(), 10);
}

#[test]
fn an_apply_waits_while_etcd_is_full() {
    let mut cluster = small_etcd();
    let (folder, cloud, mut submitter) = held_apply(&mut cluster);
    fill(&cluster);
    assert_nothing_new_starts(&cloud);
    make_room(&cluster);
    assert_eq!(submitter.exit_code(), Some(0), "{}", cluster.log("submitter"));
    assert_eq!((cloud.objects().len(), folder.addresses().len()), (25, 25));
}

#[test]
#[ignore = "takes two minutes: see docs/testing.md"]
fn an_apply_that_gives_up_on_a_full_etcd_leaves_its_results_with_the_workers() {
    let mut cluster = small_etcd();
    let (folder, cloud, mut submitter) = held_apply(&mut cluster);
    fill(&cluster);
    cloud.release();
    // The apply tries for a minute to write its journal, and for another to write its state.
    eventually("the submitter is told", || cluster.log("submitter").contains("workers keep"));
    make_room(&cluster);
    assert_eq!(submitter.exit_code(), Some(1), "{}", cluster.log("submitter"));
    assert!(folder.read("errored.tfstate").contains("t9-1"));
    eventually("the worker delivers", || folder.addresses().len() == 10);
    cluster.restart_coordinator();
    assert!(folder.apply().contains("15 added"));
    assert_eq!(cloud.objects().len(), 25);
}

#[test]
fn an_apply_outlasts_an_etcd_that_is_gone_for_longer_than_the_lease() {
    let mut cluster = Cluster::only_etcd();
    cluster.leases = Some(SHORT_LEASES);
    let (folder, cloud, mut submitter) = held_apply(&mut cluster);
    cluster.etcd = None;
    assert_nothing_new_starts(&cloud);
    eventually("the coordinator steps down", || cluster.log("coordinator").contains("starting again"));
    cluster.restart_etcd();
    assert_eq!(submitter.exit_code(), Some(0), "{}", cluster.log("submitter"));
    assert_eq!((cloud.objects().len(), folder.addresses().len()), (25, 25));
}

#[test]
fn a_worker_with_a_full_disk_delivers_its_results_and_fails_what_needs_files() {
    in_private_network(|_| {
        let mut cluster = Cluster::only_etcd();
        std::fs::create_dir(cluster.path("w1")).unwrap();
        run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=1m", "none"]).arg(cluster.path("w1")));
        let (folder, cloud, mut submitter) = held_apply(&mut cluster);
        std::fs::write(cluster.path("w1/filler"), vec![1; 1 << 20]).unwrap_err();
        cloud.release();
        assert_eq!(submitter.exit_code(), Some(0), "{}", cluster.log("submitter"));
        assert!(cluster.log("w1").contains("cannot write receipts") && folder.addresses().len() == 25);
        folder.write("large", &"x".repeat(100_000));
        assert!(folder.refused(&["plan"]).contains("No space left"));
        cluster.workers.clear();
        run(Command::new("umount").arg("--lazy").arg(cluster.path("w1")));
    });
}

#[test]
fn etcd_can_have_tls_a_password_and_a_member_that_is_down() {
    let (_folder, [ca, cert, key]) = certificates();
    let mut cluster = Cluster::only_etcd();
    let [client, peer, down] = hectare_tests::cluster::free_addresses().map(|address| format!("https://{address}"));
    let mut etcd = Command::new("etcd");
    etcd.args([
        "--listen-client-urls",
        &client,
        "--advertise-client-urls",
        &client,
        "--cert-file",
        &cert,
        "--key-file",
        &key,
    ]);
    etcd.args(["--listen-peer-urls", &peer.replace("https", "http"), "--data-dir"]).arg(cluster.path("guarded"));
    cluster.etcd = Some(Process::start(&mut etcd, cluster.path("etcd.log")));
    let etcdctl = |arguments: &str| {
        let mut command = Command::new("etcdctl");
        command.args(["--endpoints", &client, "--cacert", &ca]).args(arguments.split(' '));
        command
    };
    eventually("etcd answers", || etcdctl("endpoint health").output().unwrap().status.success());
    for step in ["user add root:right", "role add root", "user grant-role root root", "auth enable"] {
        run(&mut etcdctl(step));
    }

    cluster.etcd_url = format!("{down},{client}");
    let mut coordinator = cluster.coordinator_command();
    coordinator.args(["--etcd-ca", &ca, "--etcd-user", "root"]);
    let refused = Ran::from(coordinator.env("HECTARE_ETCD_PASSWORD", "wrong").output().unwrap());
    assert!(refused.code == Some(1) && refused.stderr.contains("authentication failed"), "{}", refused.stderr);
    cluster.start_coordinator(coordinator.env("HECTARE_ETCD_PASSWORD", "right"));
    cluster.start_worker("w1", &[]);
    assert!(cluster.folder("guarded", "resource \"terraform_data\" \"a\" {}").apply().contains("1 added"));
}
