//! Where the test provider's calls run, and how many at once.

use std::collections::{BTreeMap, BTreeSet};

use hectare_tests::cluster::Cluster;
use hectare_tests::eventually;
use hectare_tests::fake::{Cloud, lives, peak};

#[test]
fn each_configuration_writes_through_one_process_and_loses_no_update() {
    let cluster = Cluster::with_workers(4);
    let cloud = Cloud(cluster.path("cloud"));
    let account = |number| {
        format!(
            r#"provider "fake" {{
              alias    = "a{number}"
              account  = "a{number}"
              cloud    = {:?}
              write_ms = 10
            }}
            resource "fake_member" "a{number}" {{
              provider = fake.a{number}
              count    = 6
              group    = "a{number}"
              name     = "m${{count.index}}"
            }}
            "#,
            cloud.0
        )
    };
    let folder = cluster.folder("accounts", &(0..40).map(account).collect::<String>());
    folder.write("hectare.hcl", "provider \"fake\" { writes = 3 }\n");
    folder.apply();

    let mut by_account = BTreeMap::<_, Vec<_>>::new();
    cloud
        .calls_to("create")
        .into_iter()
        .for_each(|call| by_account.entry(call.account.clone()).or_default().push(call));
    assert_eq!(by_account.len(), 40);
    for (account, calls) in &by_account {
        assert!(calls.iter().all(|call| call.pid == calls[0].pid), "{account}");
        assert!(peak(calls) <= 3, "{account}");
        assert_eq!(cloud.members(account).len(), 6, "{account}");
    }
    assert_eq!(by_account.values().map(|calls| calls[0].parent).collect::<BTreeSet<_>>().len(), 4);
}

/// One object in each of so many configurations, whose processes take 40 MiB each.
fn accounts(cloud: &Cloud, count: usize) -> String {
    format!(
        r#"locals {{ accounts = toset([for n in range({count}) : tostring(n)]) }}
        provider "fake" {{
          alias      = "each"
          for_each   = local.accounts
          cloud      = {:?}
          ballast_mb = 40
        }}
        resource "fake_thing" "a" {{
          for_each = local.accounts
          provider = fake.each[each.key]
          name     = each.key
        }}"#,
        cloud.0
    )
}

#[test]
fn a_workers_memory_bounds_its_providers() {
    let mut cluster = Cluster::with_workers(0);
    cluster.start_worker("w1", &["--memory", "250M"]);
    let cloud = Cloud(cluster.path("cloud"));
    cluster.folder("crowded", &accounts(&cloud, 12)).apply();
    assert_eq!(cloud.objects().len(), 12);
    let alive = lives(cloud.calls());
    assert!(peak(&alive) * 40 <= 250, "{} at once", peak(&alive));
}

#[test]
fn configurations_go_where_there_is_memory_and_no_other_run() {
    let mut cluster = Cluster::only_etcd();
    cluster.start_coordinator(cluster.coordinator_command().env("HECTARE_LOG", "info,hectare_coordinator=trace"));
    cluster.start_worker("busy", &["--memory", "16G", "--slots", "64"]);
    let held = Cloud(cluster.path("held"));
    let cloud = Cloud(cluster.path("cloud"));
    let other = cluster.folder("other", &things(&held, "t", 60));
    held.hold();
    other.detach(&["apply", "-auto-approve", "-parallelism=60"]);
    eventually("the first worker is busy", || held.objects().len() == 60);
    cluster.start_worker("small", &["--memory", "128M", "--slots", "64"]);
    cluster.start_worker("free", &["--memory", "16G", "--slots", "64"]);
    for (worker, tasks) in [("busy", 60), ("small", 0), ("free", 0)] {
        let heard = format!("load heard worker={worker:?} tasks={tasks}");
        eventually(&heard, || cluster.log("coordinator").contains(&heard));
    }
    cluster.folder("balanced", &accounts(&cloud, 4)).apply();
    let parents: Vec<_> = cloud.calls_to("create").iter().map(|call| call.parent).collect();
    assert_eq!(parents, [cluster.workers[2].0.id(); 4]);
}

pub fn things(cloud: &Cloud, prefix: &str, count: usize) -> String {
    format!(
        r#"provider "fake" {{
          cloud    = {:?}
          read_ms  = 50
          write_ms = 20
        }}
        resource "fake_thing" "many" {{
          count = {count}
          name  = "{prefix}${{count.index}}"
        }}"#,
        cloud.0
    )
}

#[test]
fn the_reads_of_one_configuration_spill_over_to_every_worker() {
    let cluster = Cluster::with_workers(4);
    let cloud = Cloud(cluster.path("cloud"));
    let folder = cluster.folder("slow", &things(&cloud, "t", 120));
    folder.apply();
    folder.ok(&["plan"]);
    let mut by_worker = BTreeMap::<_, Vec<_>>::new();
    cloud.calls_to("read").into_iter().for_each(|call| by_worker.entry(call.parent).or_default().push(call));
    assert_eq!(by_worker.len(), 4);
    assert!(by_worker.values().all(|calls| peak(calls) <= 10));
}

#[test]
fn a_workers_slots_bound_all_runs_together() {
    let mut cluster = Cluster::with_workers(0);
    cluster.start_worker("w1", &["--slots", "2"]);
    let cloud = Cloud(cluster.path("cloud"));
    let folders = ["a", "b", "c"].map(|name| cluster.folder(name, &things(&cloud, name, 10)));
    std::thread::scope(|scope| folders.iter().for_each(|folder| drop(scope.spawn(|| folder.apply()))));
    assert_eq!(cloud.objects().len(), 30);
    assert!(peak(&cloud.calls_to("create")) <= 2);
}

#[test]
fn a_create_on_a_killed_worker_is_in_doubt_and_is_not_sent_again() {
    let mut cluster = Cluster::with_short_leases(1);
    let cloud = Cloud(cluster.path("cloud"));
    let folder = cluster.folder("doubtful", &things(&cloud, "t", 1));
    cloud.hold();
    let id = folder.detach(&["apply", "-auto-approve"]);
    eventually("the object is made", || cloud.objects().len() == 1);
    cluster.workers.clear();
    cloud.release();
    cluster.start_worker("w2", &[]);
    assert!(folder.refused(&["runs", "logs", "-f", &id]).contains("Worker lost"));

    folder.run(&["apply", "-auto-approve"]);
    assert_eq!(folder.json(&["recover", "-json"])[0]["address"], "fake_thing.many[0]");
    folder.ok(&["recover", "-import=t0-1", "fake_thing.many[0]"]);
    assert!(folder.apply().contains("0 added"));
    assert_eq!(cloud.objects(), ["t0-1"]);
}
