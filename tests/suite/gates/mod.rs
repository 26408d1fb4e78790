//! Who may change what on a cluster: roles, rules, checks, sign-in and the runs' own tokens.

mod approvals;
mod checks;
mod file;
mod identity;
mod issuer;
mod limits;
mod people;
mod pipelines;
mod roles;
mod sign_in;

use hectare_tests::cluster::Cluster;
use hectare_tests::{Folder, eventually};
use serde_json::{Value, json};

const APPLY: [&str; 2] = ["apply", "-auto-approve"];
const ONE_OBJECT: &str = r#"
    variable "v" { default = "first" }
    resource "terraform_data" "it" { input = var.v }
    output "v" { value = terraform_data.it.output }
"#;

/// A cluster with this file, and one worker for each pool, named after it.
fn gated(config: &str, pools: &[&str]) -> Cluster {
    let mut cluster = Cluster::only_etcd();
    start(&mut cluster, config, pools);
    cluster
}

fn start(cluster: &mut Cluster, config: &str, pools: &[&str]) {
    std::fs::write(cluster.path("coordinator.hcl"), config).unwrap();
    restart(cluster);
    pools.iter().for_each(|pool| cluster.start_worker(pool, &["--pool", pool]));
}

fn restart(cluster: &mut Cluster) {
    cluster.kill_coordinator();
    let mut command = cluster.coordinator_command();
    cluster.start_coordinator(command.arg("--config").arg(cluster.path("coordinator.hcl")));
}

/// Returns once the coordinator has taken the file, or refused it.
fn reload(cluster: &Cluster, config: &str) {
    let answers = || ["been reloaded", "stay in force"].map(|said| cluster.log("coordinator").matches(said).count());
    let before = answers();
    std::fs::write(cluster.path("coordinator.hcl"), config).unwrap();
    cluster.coordinator.as_ref().unwrap().signal("HUP");
    eventually("the file is read again", || answers() != before);
}

/// A folder for the state `prod`, of someone with a new token.
fn user(cluster: &Cluster, name: &str, role: &str) -> Folder {
    let token = cluster.folder("", "").ok(&["tokens", "create", &format!("-role={role}"), name]);
    with_token(cluster, token.trim())
}

fn with_token(cluster: &Cluster, token: &str) -> Folder {
    let mut folder = cluster.folder("prod", ONE_OBJECT);
    folder.environment.push(("HECTARE_TOKEN", token.into()));
    folder
}

/// Starts an apply, and gives its id once it waits.
fn awaiting(folder: &Folder, arguments: &[&str]) -> String {
    let id = folder.detach(arguments);
    folder.await_status(&id, "awaiting-approval");
    id
}

fn stored_value(cluster: &Cluster) -> Value {
    cluster.folder("prod", "").json(&["output", "-json"])["v"]["value"].clone()
}

#[track_caller]
fn assert_says(text: &str, wanted: &str) {
    let flat = |text: &str| Vec::from_iter(text.split_whitespace().filter(|word| *word != "│")).join(" ");
    assert!(flat(text).contains(&flat(wanted)), "no {wanted:?} in:\n{text}");
}
