//! Runs through a real coordinator, etcd and workers.

mod backup;
mod chaos;
mod deltas;
mod etcd_users;
mod failover;
mod faults;
mod files;
pub mod formats;
mod incremental;
mod origins;
mod outcomes;
mod placement;
mod relay;
mod repository;
mod runners;
mod runs;
pub mod security;
mod states;
mod storage;
mod teams;

use hectare_tests::cluster::Cluster;
use hectare_tests::{Ran, binary, eventually};

pub use placement::things;
pub use storage::assert_nothing_new_starts;

/// A resource whose provisioner notes its worker and waits until `open` is called. Others may depend on it.
fn gate(cluster: &Cluster) -> String {
    let reached = cluster.path("reached");
    let open = cluster.path("open");
    // It gives up by itself, since a killed worker leaves it running.
    let command = format!(
        "echo $WORKER >> {}; for i in $(seq 2400); do [ -e {} -o ! -e {0} ] && break; sleep 0.05; done",
        reached.display(),
        open.display()
    );
    format!("resource \"terraform_data\" \"gate\" {{\n  provisioner \"local-exec\" {{ command = \"{command}\" }}\n}}\n")
}

/// Gives the position of the worker that waits there.
fn await_gate(cluster: &Cluster) -> usize {
    let read = || std::fs::read_to_string(cluster.path("reached")).unwrap_or_default();
    eventually("the gate is reached", || read().ends_with('\n'));
    read().trim().trim_start_matches('w').parse::<usize>().unwrap() - 1
}

fn open_gate(cluster: &Cluster) {
    std::fs::write(cluster.path("open"), "").unwrap();
}

#[test]
fn all_three_workers_run_tasks_of_one_apply() {
    let cluster = Cluster::with_workers(3);
    let main = r#"
        resource "null_resource" "n" { count = 60 }
        output "made" { value = length(toset(null_resource.n[*].id)) }"#;
    let folder = cluster.folder("wide", main);
    folder.ok(&["plan", "-out=saved"]);
    assert!(folder.ok(&["apply", "saved"]).contains("60 added"));

    let apply = &folder.json(&["runs", "list", "-json"])[0];
    assert_eq!((apply["operation"].as_str(), apply["status"].as_str()), (Some("apply"), Some("succeeded")));
    // More than the few tasks that set a provider up.
    assert!(["w1", "w2", "w3"].iter().all(|worker| apply["tasks"][worker].as_u64() > Some(4)), "{apply}");
    assert_eq!(folder.ok(&["output", "-raw", "made"]), "60");
    assert_eq!(folder.run(&["plan", "-detailed-exitcode"]).code, Some(0));
    assert_eq!(folder.read("terraform.tfstate"), "");
    assert_eq!(cluster.keys("locks/"), [""; 0]);
}

#[test]
fn a_provisioner_that_prints_more_than_a_worker_holds_waits_and_loses_nothing() {
    let cluster = Cluster::with_workers(1);
    let main = r#"resource "terraform_data" "a" {
          provisioner "local-exec" { command = "for n in $(seq 100); do printf '%060000d end\\n' $n; done" }
        }"#;
    let printed = cluster.folder("chatty", main).apply();
    assert_eq!(printed.lines().filter(|line| line.len() > 60_000 && line.ends_with(" end")).count(), 100);
}

#[test]
fn recorded_cases_pass_through_a_cluster() {
    let mut conform = hectare_tests::script("conform");
    let cluster = Cluster::with_workers(3);
    let engine = cluster.path("engine");
    let wrapper =
        format!("#!/bin/sh\nHECTARE_STATE=$(pwd | cksum | tr -d ' ') exec '{}' \"$@\"\n", binary("hectare").display());
    std::fs::write(&engine, wrapper).unwrap();
    std::fs::set_permissions(&engine, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    conform.arg(engine).args(["--full", "basics/"]).envs(cluster.folder("", "").environment);
    Ran::from(conform.output().unwrap()).succeeded();
}
