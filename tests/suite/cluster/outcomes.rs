//! A cluster's run reports what really happened, also across a change of leader, and can always be ended.

use std::process::Command;

use hectare_client::Dialer;
use hectare_proto::cluster::Cancellation;
use hectare_tests::cluster::{ADMIN_TOKEN, Cluster, Process};
use hectare_tests::eventually;
use hectare_tests::fake::Cloud;

use super::{await_gate, gate, open_gate, things};

#[test]
fn a_failure_before_a_change_of_leader_still_fails_the_apply() {
    let mut cluster = Cluster::with_workers(1);
    let cloud = Cloud(cluster.path("cloud"));
    let main = |value: &str, [update, delete, create]: [&str; 3]| {
        format!(
            r#"provider "fake" {{ cloud = {:?} }}
            resource "fake_thing" "updated" {{
              name  = "updated"
              value = "{value}"
              fault = "{update}"
            }}
            resource "fake_thing" "replaced" {{
              name  = "replaced-{value}"
              fault = "{delete}"
            }}
            resource "fake_thing" "created" {{
              count = {}
              name  = "created"
              fault = "{create}"
            }}
            resource "fake_thing" "dependent" {{
              name       = "dependent"
              value      = "{value}"
              depends_on = [fake_thing.updated]
            }}
            "#,
            cloud.0,
            create.len().min(1)
        )
    };
    let folder = cluster.folder("failing", &main("old", ["", "delete_partial", ""]));
    folder.apply();
    folder.write("main.tf", &(main("new", ["update_partial", "", "create_error"]) + &gate(&cluster)));
    let id = folder.detach(&["apply", "-auto-approve"]);
    await_gate(&cluster);
    eventually("all three fail", || {
        let state = folder.json(&["state", "pull"]);
        let is_updated = state.to_string().contains("update_partial");
        is_updated
            && !cloud.calls_to("delete").is_empty()
            && cloud.calls_to("create").len() == 4
            && state.get("hectare_doubts").is_none()
    });
    cluster.restart_coordinator();
    open_gate(&cluster);

    let log = folder.refused(&["runs", "logs", "-f", &id]);
    assert!(
        ["updated", "replaced", "created"].iter().all(|name| log.contains(&format!("with fake_thing.{name}"))),
        "{log}"
    );
    assert_eq!(Vec::from_iter(cloud.calls_to("update").into_iter().map(|call| call.name)), ["updated"]);
    assert_eq!(cloud.calls_to("create").len(), 4);
}

#[test]
fn a_resumed_run_waits_for_no_worker_that_it_did_not_use() {
    let mut cluster = Cluster::with_workers(1);
    let cloud = Cloud(cluster.path("cloud"));
    let trigger =
        "lifecycle {\naction_trigger {\nevents = [after_create]\nactions = [action.fake_note.n]\n}\n}\ncount =";
    let action = "action \"fake_note\" \"n\" {\nconfig { message = \"done\" }\n}\n";
    let folder = cluster.folder("unaided", &(action.to_owned() + &things(&cloud, "t", 1).replace("count =", trigger)));
    cloud.hold();
    let id = folder.detach(&["apply", "-auto-approve"]);
    eventually("the object is made", || cloud.objects().len() == 1);

    let beside = folder.run(&["plan", "-detailed-exitcode"]);
    assert!(beside.stdout.contains("another run is creating it") && beside.code == Some(2), "{}", beside.stdout);
    assert!(!(beside.stdout + &beside.stderr).contains("doubt"));
    assert_eq!(folder.ok(&["recover", "-json"]).trim(), "[]");

    cluster.start_worker("idle", &[]);
    cluster.kill_coordinator();
    cluster.workers.pop();
    cloud.release();
    cluster.restart_coordinator();
    folder.ok(&["runs", "logs", "-f", &id]);
    assert_eq!(cloud.calls_to("invoke").len(), 1);
}

#[test]
fn a_third_interrupt_ends_a_run_whose_provider_is_frozen() {
    let cluster = Cluster::with_short_leases(1);
    let cloud = Cloud(cluster.path("cloud"));
    let folder = cluster.folder("frozen", &things(&cloud, "t", 1));
    cloud.hold();
    let mut submitter = Process::start(&mut folder.command(&["apply", "-auto-approve"]), cluster.path("submitter.log"));
    eventually("the object is made", || cloud.objects().len() == 1);
    let provider = cloud.calls_to("create")[0].pid.to_string();
    assert!(Command::new("kill").args(["-STOP", &provider]).status().unwrap().success());
    for heard in ["Interrupted", "Asking providers", "Leaving"] {
        submitter.signal("INT");
        eventually("the submitter has heard", || cluster.log("submitter").contains(heard));
    }
    assert_eq!(submitter.exit_code(), Some(1));

    folder.await_status(folder.json(&["runs", "list", "-json"])[0]["id"].as_str().unwrap(), "cancelled");
    eventually("the provider is gone", || {
        std::fs::read(format!("/proc/{provider}/cmdline")).unwrap_or_default().is_empty()
    });
    cloud.release();
    folder.ok(&["recover", "-import=t0-1", "fake_thing.many[0]"]);
    assert_eq!(folder.run(&["plan", "-detailed-exitcode"]).code, Some(0));
}

#[test]
fn a_cancellation_that_is_sent_again_counts_once() {
    let cluster = Cluster::with_workers(1);
    let cloud = Cloud(cluster.path("cloud"));
    let folder = cluster.folder("repeated", &things(&cloud, "t", 1));
    cloud.hold();
    let id = folder.detach(&["apply", "-auto-approve"]);
    eventually("the object is made", || cloud.objects().len() == 1);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let connection = Dialer::new(&cluster.settings[0].1, ADMIN_TOKEN).unwrap().connect().await.unwrap();
        for _ in 0..3 {
            let cancellation = Cancellation { id: id.clone(), requests: vec!["only".into()] };
            connection.coordinator().cancel(cancellation).await.unwrap();
        }
    });
    cloud.release();
    folder.await_status(&id, "cancelled");
    let log = folder.run(&["runs", "logs", &id]).stdout;
    assert!(log.contains("Creation complete") && !log.contains("Killing"), "{log}");
}
