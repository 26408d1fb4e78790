//! Where object stores and a cluster meet: its blobs, and states that are read across its boundary.

use hectare_tests::cluster::{Cluster, Process};

use super::s3::MOTO;
use super::*;

pub fn reader(backend: &str, config: &str) -> String {
    format!(
        "data \"terraform_remote_state\" \"r\" {{\nbackend = \"{backend}\"\nconfig = {config}\n}}\n\
         output \"n\" {{ value = data.terraform_remote_state.r.outputs.n }}"
    )
}

#[test]
fn blobs_are_kept_in_a_bucket_and_collected_there() {
    MOTO.bucket("blobs", "");
    let mut cluster = Cluster::only_etcd();
    let command = |place: &str| {
        let mut command = cluster.coordinator_command();
        command.envs(Runner::new(&MOTO, "", "").variables).env("AWS_REGION", "us-east-1");
        command.args(["--upkeep", "1", "--kept-runs", "1", "--blobs", place]);
        command
    };
    let refused = Ran::from(command("s3://absent").output().unwrap());
    assert!(refused.code == Some(1) && refused.stderr.contains("NoSuchBucket"), "{}", refused.stderr);
    cluster.start_coordinator(&mut command("s3://blobs/team/"));
    cluster.start_worker("w1", &[]);

    let main = "resource \"local_file\" \"copy\" {\nsource = \"text\"\nfilename = \"copy\"\n}";
    let folder = cluster.folder("remote", main);
    folder.write("text", "first");
    folder.ok(&["plan"]);
    folder.write("text", "second");
    folder.apply();
    assert_eq!((folder.read("copy").as_str(), cluster.keys("blobs/").len()), ("second", 0));
    assert!(MOTO.keys("blobs").iter().all(|key| key.starts_with("team/blobs/")));
    // The module, the lock file, the second text, and the page that lists them.
    let submitted = || MOTO.keys("blobs").iter().filter(|key| key.contains("/.repository/")).count();
    eventually("the first text and its page are collected", || submitted() == 4);
    let id = folder.json(&["runs", "list", "-json"])[0]["id"].as_str().unwrap().to_owned();
    assert_says(&folder.ok(&["runs", "logs", &id]), "Creation complete");
}

#[test]
fn a_worker_reads_a_remote_state_with_the_runs_credentials() {
    let server = Server::stand_in(&[]);
    let writer = Runner::new(&server, &stand_ins::gcs("b"), COUNTED);
    writer.ok(HECTARE, "apply -auto-approve -var=n=3");
    let mut cluster = Cluster::with_workers(0);
    let mut worker = cluster.worker_command("w1");
    worker.envs(writer.variables.clone()).env("GOOGLE_OAUTH_ACCESS_TOKEN", "wrong");
    cluster.workers.push(Process::start(&mut worker, cluster.path("w1.log")));

    let mut folder = cluster.folder("reader", &reader("gcs", "{ bucket = \"b\", prefix = \"team\" }"));
    assert_says(&folder.refused(&["plan"]), "Cannot read the remote state");
    folder
        .environment
        .extend([("HECTARE_FORWARD_ENV", "GOOGLE_OAUTH_*".into()), ("GOOGLE_OAUTH_ACCESS_TOKEN", SECRET.into())]);
    folder.apply();
    assert_eq!(folder.ok(&["output", "-raw", "n"]), "3");
    folder.write("main.tf", &reader("consul", "{}"));
    assert_says(&folder.refused(&["plan"]), "not from \"consul\"");
}

#[test]
fn an_embedded_run_reads_a_state_on_a_cluster() {
    let cluster = Cluster::with_workers(1);
    let writer = cluster.folder("shared", COUNTED);
    writer.ok(&["apply", "-auto-approve", "-var=n=2"]);
    let mut folder = Folder::with_main(&reader("etcd", "{ name = \"shared\" }"));
    assert_says(&folder.refused(&["plan"]), "HECTARE_REMOTE_STATE_COORDINATOR");
    let token = writer.ok(&["tokens", "create", "-role=read", "reader"]);
    folder.environment =
        vec![("HECTARE_REMOTE_STATE_COORDINATOR", cluster.settings[0].1.clone()), ("HECTARE_TOKEN", token)];
    folder.apply();
    assert_eq!(folder.ok(&["output", "-raw", "n"]), "2");
}
