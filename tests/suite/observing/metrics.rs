//! Metrics, health checks and JSON logs.

use std::fs::File;
use std::process::Command;

use hectare_tests::cluster::{Cluster, Process};
use hectare_tests::fake::Cloud;
use hectare_tests::{Ran, eventually};
use serde_json::Value;

use super::{free_address, http, provider};

/// A port for scrapes and probes.
struct Port(String);

impl Port {
    fn flags(&self) -> [&str; 3] {
        ["--metrics-listen", &self.0, "--log-format=json"]
    }

    /// None while nothing listens.
    fn health(&self, check: &str) -> Option<u16> {
        Some(http().get(format!("http://{}/health/{check}", self.0)).send().ok()?.status().as_u16())
    }

    fn scrape(&self) -> String {
        http().get(format!("http://{}/metrics", self.0)).send().unwrap().text().unwrap()
    }

    fn value(&self, series: &str) -> Option<u64> {
        self.scrape().lines().find_map(|line| line.strip_prefix("hectare_")?.strip_prefix(series)?.trim().parse().ok())
    }

    fn await_value(&self, series: &str, value: u64) {
        eventually(&format!("{series} is {value}"), || self.value(series) == Some(value));
    }

    fn check_with_promtool(&self, cluster: &Cluster) {
        std::fs::write(cluster.path("scrape"), self.scrape()).unwrap();
        let mut promtool = Command::new("promtool");
        promtool.args(["check", "metrics"]).stdin(File::open(cluster.path("scrape")).unwrap());
        Ran::from(promtool.output().expect("promtool: use tests/run")).succeeded();
    }
}

#[test]
fn metrics_follow_a_run_from_an_empty_pool_to_an_object_in_doubt() {
    let mut cluster = Cluster::only_etcd();
    let leader = Port(free_address());
    let worker = Port(free_address());
    cluster.start_coordinator(cluster.coordinator_command().args(leader.flags()));
    let cloud = Cloud(cluster.path("cloud"));
    let things = r#"
        resource "fake_thing" "a" {
          count = 25
          name  = "a${count.index}"
          fault = count.index == 24 ? "create_garbage" : null
        }"#;
    let folder = cluster.folder("measured", &(provider(&cloud) + things));
    let (pool, label) = (r#"a"b\c"#, r#"{pool="a\"b\\c"}"#);
    cloud.hold();
    let id = folder.detach(&["apply", "-auto-approve", &format!("-pool={pool}")]);
    eventually("tasks wait for a pool with no worker", || leader.value(&format!("tasks_waiting{label}")) > Some(0));

    cluster.start_worker("w1", &[&["--pool", pool][..], &worker.flags()].concat());
    eventually("ten creates are under way", || cloud.objects().len() == 10);
    // One process writes for a configuration, so more workers would not help.
    for (name, value) in [("tasks_throttled", 15), ("tasks_running", 10), ("tasks_waiting", 0), ("slots", 256)] {
        leader.await_value(&format!("{name}{label}"), value);
    }
    assert_eq!(worker.value("worker_busy_slots"), Some(10));
    assert_eq!(leader.value("runs{status=\"applying\"}"), Some(1));
    assert_eq!(leader.value("objects_in_doubt"), Some(0), "creates under way are not in doubt");

    cloud.release();
    folder.await_status(&id, "failed");
    leader.await_value("objects_in_doubt", 1);
    leader.await_value("run_seconds_count{operation=\"apply\",status=\"failed\"}", 1);
    assert_eq!(leader.value(&format!("tasks_running{label}")), Some(0));
    assert!(leader.value("journal_append_seconds_count{}").or(leader.value("journal_append_seconds_count")) > Some(0));
    assert!(leader.value("etcd_used_bytes") > Some(0) && leader.value("etcd_quota_bytes") == Some(2 << 30));
    let creates = worker
        .scrape()
        .lines()
        .find(|it| it.contains("_count") && it.contains("\"ApplyResourceChange\""))
        .map(String::from);
    assert!(creates.is_some_and(|line| line.contains("fake") && line.ends_with(" 25")), "{}", worker.scrape());
    assert!(!leader.scrape().contains("measured"));
    [&leader, &worker].iter().for_each(|port| port.check_with_promtool(&cluster));

    folder.ok(&["recover", "-absent", "fake_thing.a[24]"]);
    leader.await_value("objects_in_doubt", 0);
    let lines = cluster.log("coordinator") + &cluster.log("w1");
    let lines: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let submitted = lines.iter().find(|line| line["message"] == "run submitted").unwrap();
    assert_eq!((&submitted["run"], &submitted["target"]), (&id.into(), &"audit".into()));
}

#[test]
fn health_tells_a_leader_from_a_standby_and_a_joined_worker_from_a_lost_one() {
    let mut cluster = Cluster::only_etcd();
    let [leader, standby, worker] = [(); 3].map(|()| Port(free_address()));
    let _worker = Process::start(cluster.worker_command("w1").args(worker.flags()), cluster.path("w1.log"));
    eventually("the worker lives", || worker.health("live") == Some(200));
    assert_eq!((worker.health("ready"), worker.health("leading")), (Some(503), Some(404)));

    cluster.start_coordinator(cluster.coordinator_command().args(leader.flags()));
    cluster.address = free_address();
    let _standby = Process::start(cluster.coordinator_command().args(standby.flags()), cluster.path("standby.log"));
    eventually("all are ready", || [&leader, &standby, &worker].iter().all(|port| port.health("ready") == Some(200)));
    assert_eq!((leader.health("leading"), standby.health("leading")), (Some(200), Some(503)));
    assert_eq!((leader.value("leader"), standby.value("leader")), (Some(1), Some(0)));
    standby.check_with_promtool(&cluster);

    // The worker knows only the first.
    cluster.coordinator.as_ref().unwrap().signal("TERM");
    eventually("the standby leads", || standby.health("leading") == Some(200));
    eventually("the worker is not ready", || worker.health("ready") == Some(503));
}

#[test]
fn a_port_that_is_taken_ends_a_worker_with_a_line_of_json() {
    let cluster = Cluster::only_etcd();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = Port(taken.local_addr().unwrap().to_string());
    let ran = Ran::from(cluster.worker_command("w1").args(port.flags()).output().unwrap());
    let line: Value = serde_json::from_str(&ran.stderr).unwrap();
    assert!(ran.code == Some(1) && line["message"].as_str().unwrap().contains("cannot listen"), "{line}");
}
