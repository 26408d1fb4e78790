//! What earlier coordinators left in etcd must always open. `tests/formats/README.md` says what it holds.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use hectare_client::Dialer;
use hectare_proto::cluster::Submission;
use hectare_tests::cluster::{ADMIN_TOKEN, Cluster};
use hectare_tests::network::run;
use hectare_tests::repository;

#[test]
fn every_etcd_opens_and_its_runs_go_on() {
    let versions: Vec<_> =
        fs::read_dir(repository("tests/formats/etcd")).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!versions.is_empty());
    for version in versions {
        let mut cluster = Cluster::only_etcd();
        load(&cluster, &version);
        cluster.restart_coordinator();
        cluster.start_worker("w1", &[]);
        check_finished(&cluster, fs::read_to_string(version.join("reader-token")).unwrap());
        check_doubtful(&cluster);
        check_interrupted(&cluster);
        if !version.ends_with("1") {
            check_planned(&cluster, version.join("saved.plan").to_str().unwrap());
        }
    }
}

pub fn load(cluster: &Cluster, fixture: &Path) {
    let keys: BTreeMap<String, String> = serde_json::from_slice(&fs::read(fixture.join("keys.json")).unwrap()).unwrap();
    for (key, value) in keys {
        fs::write(cluster.path("value"), BASE64_STANDARD.decode(value).unwrap()).unwrap();
        let value = File::open(cluster.path("value")).unwrap();
        run(Command::new("etcdctl").args(["--endpoints", &cluster.etcd_url, "put", &key]).stdin(value));
    }
}

fn check_finished(cluster: &Cluster, token: String) {
    let mut folder = cluster.folder("team/finished", "");
    assert!(folder.ok(&["workspace", "list"]).contains("staging"));
    assert_eq!(folder.ok(&["output", "-raw", "text"]), "second");
    folder.ok(&["state", "restore", &folder.json(&["state", "history", "-json"])[1]["serial"].to_string()]);

    folder.environment.push(("HECTARE_TOKEN", token));
    assert_eq!(folder.ok(&["output", "-raw", "text"]), "first");
    let runs = folder.json(&["runs", "list", "-json"]);
    assert_eq!((runs.as_array().unwrap().len(), &runs[0]["changes"]["changed"]), (2, &1.into()));
    assert!(folder.ok(&["runs", "logs", runs[0]["id"].as_str().unwrap()]).contains("\"first\" -> \"second\""));
}

fn check_doubtful(cluster: &Cluster) {
    let folder = cluster.folder("doubtful", "");
    assert_eq!(folder.addresses(), ["fake_thing.a"]);
    let doubt = &folder.json(&["recover", "-json"])[0];
    assert_eq!((&doubt["address"], &doubt["sent"]["name"]), (&"fake_thing.b".into(), &"b".into()));
}

fn check_interrupted(cluster: &Cluster) {
    let folder = cluster.folder("interrupted", "");
    let runs = folder.json(&["runs", "list", "-json"]);
    let [queued, applying] = [0, 1].map(|at| runs[at]["id"].as_str().unwrap());
    [applying, queued].iter().for_each(|id| drop(folder.ok(&["runs", "logs", "-f", id])));
    folder.ok(&["runs", "pull", applying]);
    assert_eq!((folder.read("steps"), folder.ok(&["output", "-raw", "text"])), ("one\ntwo\n".into(), "queued".into()));
}

fn check_planned(cluster: &Cluster, plan: &str) {
    let folder = cluster.folder("planned", "");
    folder.write("text", "edited");
    assert!(folder.refused(&["apply", plan]).contains("has changed"));
    folder.write("text", "planned");
    folder.ok(&["apply", plan]);
    assert_eq!(folder.ok(&["output", "-raw", "text"]), "planned");
}

#[test]
fn a_plan_that_was_saved_on_an_earlier_cluster_shows_and_applies() {
    for (version, is_held) in [("1", false), ("2", true)] {
        let fixture = repository("tests/formats/cluster-plan").join(version);
        let mut cluster = Cluster::only_etcd();
        load(&cluster, &fixture);
        cluster.restart_coordinator();
        cluster.start_worker("w1", &[]);
        let folder = cluster.folder("saved", "");
        let history = folder.json(&["state", "history", "-json"]);
        for (age, value) in ["third", "second", "first"].into_iter().enumerate() {
            let state = folder.json(&["state", "pull", &history[age]["serial"].to_string()]);
            assert_eq!(state["outputs"]["v"]["value"], value);
        }
        let plan = fixture.join("saved.plan");
        let plan = plan.to_str().unwrap();
        assert_eq!(folder.json(&["show", "-json", plan])["resource_changes"].as_array().unwrap().len(), 40);
        if is_held {
            assert!(folder.refused(&["apply", plan]).contains("frozen for the fixture"));
            folder.ok(&["state", "release"]);
        }
        assert!(folder.ok(&["apply", plan]).contains("1 changed"));
        assert_eq!((folder.ok(&["output", "-raw", "v"]), folder.addresses().len()), ("planned".into(), 40));
        assert!(folder.refused(&["apply", plan]).contains("stale"));
    }
}

#[test]
fn a_parent_run_that_an_earlier_leader_left_is_approved_and_applied() {
    let mut cluster = Cluster::only_etcd();
    load(&cluster, &repository("tests/formats/parent-run/2"));
    cluster.restart_coordinator();
    cluster.start_worker("w1", &[]);
    let folder = cluster.folder("estate/app", "");
    let runs = folder.json(&["runs", "list", "-json"]);
    let parent = runs[0]["parent"].as_str().unwrap();
    folder.ok(&["runs", "approve", parent]);
    folder.ok(&["runs", "logs", "-f", parent]);
    let run = folder.run_info(parent);
    assert_eq!((&run["changes"]["added"], &run["roots"][0]["after"][0]), (&3.into(), &"database".into()));
}

#[test]
fn a_submitter_of_the_first_release_is_refused_before_its_run_starts() {
    let cluster = Cluster::with_workers(0);
    let request = fs::read(repository("tests/formats/plan/1/saved.plan")).unwrap().into();
    let refusal = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let connection = Dialer::new(&cluster.settings[0].1, ADMIN_TOKEN).unwrap().connect().await.unwrap();
        connection.coordinator().submit(Submission { request, ..Submission::default() }).await.unwrap_err()
    });
    assert!(refusal.message().contains("upgrade it"), "{refusal}");
}
