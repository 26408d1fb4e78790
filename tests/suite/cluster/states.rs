//! States in etcd: history, migration, keys and quota.

use hectare_tests::Ran;
use hectare_tests::cluster::{Cluster, STATE_KEY};

const MAIN: &str = r#"
    variable "text" { default = "" }
    resource "terraform_data" "a" { input = var.text }
    output "text" { value = terraform_data.a.output }"#;

#[test]
fn old_snapshots_can_be_restored_until_they_are_collected() {
    let mut cluster = Cluster::only_etcd();
    cluster.start_coordinator(cluster.coordinator_command().args(["--history", "3"]));
    cluster.start_worker("w1", &[]);
    let folder = cluster.folder("kept", MAIN);
    for text in 1..=5 {
        folder.ok(&["apply", "-auto-approve", &format!("-var=text=v{text}")]);
    }
    let history = folder.json(&["state", "history", "-json"]);
    // Each version has one chunk for its snapshot, and one for its outputs.
    assert_eq!((history.as_array().unwrap().len(), cluster.keys("chunks/").len()), (3, 6));
    assert!(folder.refused(&["state", "restore", "1"]).contains("No such snapshot"));
    assert_eq!(history[0]["run"], folder.json(&["runs", "list", "-json"])[0]["id"]);
    let serial = history[2]["serial"].to_string();
    assert_eq!(folder.json(&["state", "pull", &serial])["outputs"]["text"]["value"], "v3");
    let shown = folder.ok(&["state", "restore", "-dry-run", &serial]);
    assert!(shown.contains("~ terraform_data.a") && shown.contains("~ output.text"), "{shown}");
    assert_eq!(folder.ok(&["output", "-raw", "text"]), "v5");
    folder.ok(&["state", "restore", &serial]);
    assert_eq!(folder.ok(&["output", "-raw", "text"]), "v3");
    assert!(folder.json(&["state", "pull"])["serial"].as_u64() > history[0]["serial"].as_u64());
}

#[test]
fn a_state_moves_onto_a_cluster_and_off_it() {
    let cluster = Cluster::with_workers(1);
    let mut folder = cluster.folder("moved", MAIN);
    let on_cluster = std::mem::take(&mut folder.environment);
    folder.ok(&["apply", "-auto-approve", "-var=text=local"]);

    folder.environment = on_cluster;
    assert!(folder.refused(&["plan"]).contains("-migrate-state"));
    folder.ok(&["init", "-force-copy"]);
    assert!(folder.ok(&["apply", "-auto-approve", "-var=text=remote"]).contains("0 added, 1 changed"));

    let reader = r#"
        terraform {
          backend "etcd" { name = "reader" }
        }
        data "terraform_remote_state" "other" {
          backend = "etcd"
          config  = { name = "moved" }
        }
        output "text" { value = data.terraform_remote_state.other.outputs.text }"#;
    assert!(cluster.folder("", reader).apply().contains("remote"));
    assert_eq!(cluster.keys("states/reader/").len(), 1);

    folder.environment.retain(|(name, _)| *name != "HECTARE_STATE");
    folder.ok(&["init", "-force-copy"]);
    folder.environment.clear();
    assert_eq!(folder.ok(&["output", "-raw", "text"]), "remote");
}

#[test]
fn a_key_can_be_replaced_and_a_wrong_one_is_refused() {
    const NEW_KEY: &str = "Hx4dHBsaGRgXFhUUExIREA8ODQwLCgkIBwYFBAMCAQA=";
    let mut cluster = Cluster::with_workers(1);
    let folder = cluster.folder("sealed", MAIN);
    folder.ok(&["apply", "-auto-approve", "-var=text=kept"]);
    let stop = |cluster: &mut Cluster| {
        let mut coordinator = cluster.coordinator.take().unwrap();
        coordinator.signal("TERM");
        assert_eq!(coordinator.exit_code(), Some(0));
    };
    stop(&mut cluster);
    let refused = Ran::from(cluster.coordinator_command().env("HECTARE_STATE_KEY", NEW_KEY).output().unwrap());
    assert!(refused.code == Some(1) && refused.stderr.contains("another key"), "{}", refused.stderr);

    let both = [("HECTARE_STATE_KEY", NEW_KEY), ("HECTARE_OLD_STATE_KEYS", STATE_KEY)];
    cluster.start_coordinator(cluster.coordinator_command().envs(both));
    stop(&mut cluster);
    cluster.start_coordinator(cluster.coordinator_command().env("HECTARE_STATE_KEY", NEW_KEY));
    assert_eq!(folder.ok(&["output", "-raw", "text"]), "kept");
    let id = folder.json(&["runs", "list", "-json"])[0]["id"].as_str().unwrap().to_owned();
    assert!(folder.ok(&["runs", "logs", &id]).contains("Creation complete"));
}

#[test]
fn an_apply_is_refused_when_etcd_is_nearly_full() {
    let mut cluster = Cluster::only_etcd();
    let mut coordinator = cluster.coordinator_command();
    cluster.start_coordinator(coordinator.args(["--etcd-quota", "10000", "--blobs"]).arg(cluster.path("shared")));
    cluster.start_worker("w1", &[]);
    let folder = cluster.folder("full", MAIN);
    assert!(folder.refused(&["apply", "-auto-approve"]).contains("too little room"));
    assert_eq!(folder.ok(&["state", "pull"]), "");
}

#[test]
#[ignore = "needs 10 GiB of memory: see docs/testing.md"]
fn a_state_of_a_gigabyte_fits_under_the_default_limits() {
    // Like real objects, each is mostly what its neighbours hold, with about a tenth that does not compress.
    let main = r#"
        variable "first" { default = "old" }
        locals { policy = join(",", formatlist("arn:aws:s3:::BUCKET/reports/folder-%d/*", range(100))) }
        resource "terraform_data" "many" {
          count            = 100000
          input            = replace(local.policy, "BUCKET", "bucket-${count.index}")
          triggers_replace = [for n in range(8) : sha512("${count.index == 0 ? var.first : count.index}-${n}")]
        }"#;
    let cluster = Cluster::with_workers(1);
    let folder = cluster.folder("huge", main);
    let apply = |first: &str| folder.ok(&["runs", "logs", "-f", &folder.detach(&["apply", "-auto-approve", first])]);
    assert!(apply("-var=first=old").contains("100000 to add"));
    let chunks = cluster.keys("chunks/").len();
    assert!(apply("-var=first=new").contains("1 to add, 0 to change, 1 to destroy"));
    assert!(cluster.keys("chunks/").len() < chunks + 10);
    assert!(folder.ok(&["state", "pull"]).len() > 1_000_000_000);
}
