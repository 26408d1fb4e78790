//! Runs whose coordinator dies or leaves, and which the next one finishes.

use std::io::Write;
use std::process::Stdio;

use hectare_tests::cluster::{Cluster, Leases, Process, SHORT_LEASES};
use hectare_tests::fake::Cloud;
use hectare_tests::{Ran, eventually};

use super::placement::things;
use super::{await_gate, gate, open_gate};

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
    let epoch = |cluster: &Cluster| {
        let lock = cluster.etcdctl(&["get", "--prefix", "/hectare/v1/locks/", "--write-out=json"]).succeeded();
        serde_json::from_str::<serde_json::Value>(&lock).unwrap()["kvs"][0]["mod_revision"].as_i64().unwrap()
    };
    let first_epoch = epoch(&cluster);
    cluster.restart_coordinator();
    assert!(epoch(&cluster) > first_epoch);
    assert!(folder.refused(&["state", "rm", "terraform_data.first"]).contains("locked"));
    cloud.release();

    assert_eq!(submitter.exit_code(), Some(0), "{}", cluster.log("submitter"));
    assert_eq!((cloud.objects().len(), folder.addresses().len()), (25, 27));
    assert!(cluster.log("submitter").contains("27 added"));
    assert_eq!(folder.read("copy"), "once\n");
    assert_eq!(folder.run(&["plan", "-detailed-exitcode"]).code, Some(0));
    assert_eq!(cluster.keys("progress/"), [""; 0]);
}

#[test]
fn a_detached_apply_with_a_forwarded_environment_stops_cleanly_with_its_coordinator() {
    let mut cluster = Cluster::with_workers(1);
    let cloud = Cloud(cluster.path("cloud"));
    let mut folder = cluster.folder("abandoned", &things(&cloud, "t", 12));
    folder.environment.extend([("HECTARE_FORWARD_ENV", "SECRET".into()), ("SECRET", "1".into())]);
    cloud.hold();
    let id = folder.detach(&["apply", "-auto-approve"]);
    eventually("the first objects are made", || cloud.objects().len() == 10);
    cluster.kill_coordinator();
    cloud.release();
    cluster.start_coordinator(&mut cluster.coordinator_command());
    folder.await_status(&id, "abandoned");
    assert!(folder.apply().contains("2 added"));
    assert_eq!(cloud.objects().len(), 12);
}

#[test]
fn a_receipt_on_disk_settles_a_doubt_after_worker_and_coordinator_have_died() {
    let mut cluster = Cluster::with_short_leases(1);
    let cloud = Cloud(cluster.path("cloud"));
    let folder = cluster.folder("late", &things(&cloud, "t", 1));
    cloud.hold();
    let id = folder.detach(&["apply", "-auto-approve"]);
    eventually("the object is made", || cloud.objects().len() == 1);
    cluster.kill_coordinator();
    cloud.release();
    let home = cluster.path("w1/hectare-receipts").join("2");
    let files =
        || home.read_dir().unwrap().flat_map(|run| run.unwrap().path().read_dir().into_iter().flatten().flatten());
    eventually("the receipt is written", || {
        files().filter(|file| file.metadata().is_ok_and(|it| it.len() > 0)).count() == 2
    });
    cluster.workers.clear();
    // The first release named the folder by its version.
    let earlier = home.with_file_name("0.1.0");
    std::fs::rename(&home, &earlier).unwrap();

    cluster.start_coordinator(&mut cluster.coordinator_command());
    cluster.start_worker("w1", &[]);
    folder.ok(&["runs", "logs", "-f", &id]);
    assert_eq!((folder.addresses().len(), cloud.objects().len()), (1, 1));
    eventually("the receipt is dropped", || earlier.read_dir().unwrap().count() == 0);
}

#[test]
fn provisioners_and_their_files_outlast_two_leaders() {
    let mut cluster = Cluster::with_workers(0);
    cluster.start_worker("spare", &["--pool", "unused"]);
    let spare_record = cluster.keys("workers/").pop().expect("a worker is on record before it joins");
    cluster.start_worker("w1", &[]);
    cluster.start_worker("w2", &[]);
    let step = |command: &str| format!("provisioner \"local-exec\" {{ command = \"{command}\" }}\n");
    let wait = |mark: &str| {
        let reached = cluster.path(mark);
        let open = cluster.path(&format!("{mark}-open"));
        format!("touch {0}; while [ -e {0} -a ! -e {1} ]; do sleep 0.05; done", reached.display(), open.display())
    };
    let steps = [
        step("echo 1 >> steps; echo old > replaced"),
        step(&format!("{}; echo 2 >> steps; rm doomed; touch {}", wait("second"), cluster.path("done").display())),
        step(&format!("{}; echo 3 >> steps; echo new > replaced", wait("third"))),
        step("echo 4 >> steps"),
    ];
    let folder = cluster.folder("provisioned", &format!("resource \"terraform_data\" \"a\" {{\n{}}}", steps.concat()));
    folder.write("doomed", "text");
    let mut submitter = Process::start(&mut folder.command(&["apply", "-auto-approve"]), cluster.path("submitter.log"));

    // The second ends while there is no leader, and the third under a leader that did not start it.
    eventually("the second starts", || cluster.path("second").exists());
    cluster.kill_coordinator();
    std::fs::write(cluster.path("second-open"), "").unwrap();
    eventually("the second ends", || cluster.path("done").exists());
    cluster.restart_coordinator();
    eventually("the third starts", || cluster.path("third").exists());
    // The next leader would wait in vain for an incarnation that has ended, and then taint the object. This one takes
    // all that have nothing to show off the record at once, and the spare worker's is always among them.
    eventually("the spare worker is off the record", || !cluster.keys("workers/").contains(&spare_record));
    eventually("all workers join again", || {
        ["spare", "w1", "w2"].iter().all(|it| cluster.log(it).matches("joined the coordinator").count() >= 2)
    });
    cluster.restart_coordinator();
    std::fs::write(cluster.path("third-open"), "").unwrap();

    assert_eq!(submitter.exit_code(), Some(0), "{}", cluster.log("submitter"));
    assert_eq!((folder.read("steps").as_str(), folder.read("replaced").as_str()), ("1\n2\n3\n4\n", "new\n"));
    assert!(!folder.path().join("doomed").exists());
    assert_eq!(folder.run(&["plan", "-detailed-exitcode"]).code, Some(0));
}

#[test]
fn a_resumed_apply_makes_each_update_and_replacement_that_is_left() {
    let mut cluster = Cluster::with_workers(1);
    let cloud = Cloud(cluster.path("cloud"));
    let main = |value: &str| {
        let replaced =
            format!("resource \"fake_thing\" \"replaced\" {{\ncount = 12\nname = \"{value}${{count.index}}\"\n}}");
        let updated = format!("value = sensitive(\"<{value} é>\")\ncount =");
        things(&cloud, "t", 12).replace("count =", &updated) + "\n" + &replaced
    };
    let folder = cluster.folder("changed", &main("old"));
    folder.apply();
    folder.write("main.tf", &main("new"));
    cloud.hold();
    let mut submitter = Process::start(&mut folder.command(&["apply", "-auto-approve"]), cluster.path("submitter.log"));
    eventually("the first writes are sent", || cloud.calls_to("update").len() + cloud.calls_to("delete").len() == 10);
    cluster.restart_coordinator();
    cloud.release();
    assert_eq!(submitter.exit_code(), Some(0), "{}", cluster.log("submitter"));
    assert!(cluster.log("submitter").contains("12 added, 12 changed, 12 destroyed"), "{}", cluster.log("submitter"));
    assert_eq!((cloud.objects().len(), folder.run(&["plan", "-detailed-exitcode"]).code), (24, Some(0)));
}

#[test]
fn a_provisioner_that_fails_with_no_leader_fails_the_resumed_apply() {
    let mut cluster = Cluster::with_workers(1);
    let folder = cluster.folder("failing", &gate(&cluster).replace("done\"", "done; false\""));
    let id = folder.detach(&["apply", "-auto-approve"]);
    await_gate(&cluster);
    cluster.kill_coordinator();
    open_gate(&cluster);
    cluster.restart_coordinator();
    assert!(folder.refused(&["runs", "logs", "-f", &id]).contains("It was run, and failed"));
    assert!(folder.ok(&["plan"]).contains("tainted"));
    assert_eq!(std::fs::read_to_string(cluster.path("reached")).unwrap(), "w1\n");
}

#[test]
fn each_action_of_a_resumed_apply_runs_once() {
    let mut cluster = Cluster::with_workers(2);
    let cloud = Cloud(cluster.path("cloud"));
    let note = |name| format!("action \"fake_note\" \"{name}\" {{\nconfig {{ message = \"{name}\" }}\n}}\n");
    let trigger =
        |when| format!("action_trigger {{\nevents = [{when}_create]\nactions = [action.fake_note.{when}]\n}}\n");
    let lifecycle = format!("lifecycle {{\n{}{}}}\ncount =", trigger("before"), trigger("after"));
    let main = note("before") + &note("after") + &things(&cloud, "t", 1).replace("count =", &lifecycle);
    let folder = cluster.folder("acting", &main);
    cloud.hold();
    let id = folder.detach(&["apply", "-auto-approve"]);
    eventually("the first action starts", || !cloud.calls_to("invoke").is_empty());
    cluster.restart_coordinator();
    cloud.release();
    folder.ok(&["runs", "logs", "-f", &id]);
    assert_eq!(cloud.calls_to("invoke").into_iter().map(|call| call.name).collect::<Vec<_>>(), ["before", "after"]);
    assert_eq!(cloud.objects(), ["t0-1"]);
}

#[test]
fn the_submitter_gives_ephemeral_inputs_again() {
    let mut cluster = Cluster::with_workers(1);
    let after = r#"
        variable "secret" { ephemeral = true }
        resource "terraform_data" "after" {
          input = terraform_data.gate.id
          provisioner "local-exec" { command = "echo ${var.secret} $FORWARDED > seen" }
        }"#;
    let mut folder = cluster.folder("resupplied", &(gate(&cluster) + after));
    folder.environment.extend([("HECTARE_FORWARD_ENV", "FORWARDED".into()), ("FORWARDED", "two".into())]);
    let mut apply = folder.command(&["apply", "-auto-approve", "-var=secret=one"]);
    let mut submitter = Process::start(&mut apply, cluster.path("submitter.log"));
    await_gate(&cluster);
    cluster.restart_coordinator();
    open_gate(&cluster);
    assert_eq!(submitter.exit_code(), Some(0), "{}", cluster.log("submitter"));
    assert_eq!(folder.read("seen"), "one two\n");
}

#[test]
fn runs_that_wait_for_an_answer_a_lock_or_a_worker_go_on_under_the_next_leader() {
    let mut cluster = Cluster::with_workers(1);
    let main = "variable \"n\" {}\nresource \"terraform_data\" \"a\" { input = var.n }\noutput \"n\" { value = var.n }";
    let folder = cluster.folder("patient", main);
    folder.write("hectare.hcl", "state { exclusive = true }");
    let asking = folder.command(&["apply", "-var=n=1"]).stdin(Stdio::piped()).stdout(Stdio::null()).spawn();
    let mut asking = Process(asking.unwrap());
    eventually("it asks", || folder.json(&["runs", "list", "-json"])[0]["status"] == "awaiting-approval");
    let queued = ["-var=n=2", "-var=n=3"].map(|number| folder.detach(&["apply", "-auto-approve", number]));
    let planning = folder.detach(&["plan", "-var=n=4", "-pool=far"]);

    cluster.restart_coordinator();
    assert!(folder.refused(&["state", "rm", "terraform_data.a"]).contains("locked"));
    writeln!(asking.0.stdin.as_ref().unwrap(), "yes").unwrap();
    assert_eq!(asking.exit_code(), Some(0));
    queued.iter().for_each(|id| folder.await_status(id, "succeeded"));
    assert_eq!(folder.ok(&["output", "-raw", "n"]), "3");
    cluster.start_worker("w2", &["--pool", "far"]);
    folder.await_status(&planning, "succeeded");
}

#[test]
fn a_leader_whose_key_is_gone_stands_for_election_again() {
    let cluster = Cluster::with_workers(1);
    cluster.etcdctl(&["del", "--prefix", "/hectare/leader/"]).succeeded();
    eventually("it leads again", || cluster.log("coordinator").matches("listening").count() == 2);
    assert!(cluster.folder("again", "resource \"terraform_data\" \"a\" {}").apply().contains("1 added"));
}

#[test]
fn a_leader_that_is_told_to_stop_hands_its_apply_to_the_standby() {
    let mut cluster = Cluster::with_standby(2);
    let cloud = Cloud(cluster.path("cloud"));
    let folder = cluster.folder("handed", &things(&cloud, "t", 25));
    cloud.hold();
    let mut submitter = Process::start(&mut folder.command(&["apply", "-auto-approve"]), cluster.path("submitter.log"));
    eventually("the first objects are made", || cloud.objects().len() == 10);
    let mut leader = cluster.coordinator.take().unwrap();
    leader.signal("TERM");
    assert_eq!(leader.exit_code(), Some(0));
    cloud.release();
    assert_eq!(submitter.exit_code(), Some(0), "{}", cluster.log("submitter"));
    assert_eq!((cloud.objects().len(), folder.addresses().len()), (25, 25));
}

#[test]
fn a_leader_with_short_leases_waits_out_the_long_one_that_its_predecessor_gave() {
    let mut cluster = Cluster::only_etcd();
    cluster.leases = Some(Leases { leader: 10, worker: 600 });
    cluster.restart_coordinator();
    cluster.start_worker("w1", &[]);
    let on_record = cluster.keys("workers/");
    cluster.kill_coordinator();
    cluster.workers.clear();

    cluster.leases = Some(Leases { worker: SHORT_LEASES.leader + 1, ..SHORT_LEASES });
    cluster.restart_coordinator();
    // The lease of a worker that falls silent under this leader serves as the clock.
    cluster.start_worker("w2", &[]);
    cluster.workers[0].signal("STOP");
    eventually("the later worker is given up", || cluster.log("coordinator").contains("worker is gone"));
    eventually("only the earlier worker is on record", || cluster.keys("workers/") == on_record);
}

#[test]
fn a_workers_lease_must_outlast_the_leaders() {
    let mut cluster = Cluster::only_etcd();
    cluster.leases = Some(Leases { leader: SHORT_LEASES.worker, ..SHORT_LEASES });
    let refused = Ran::from(cluster.coordinator_command().output().unwrap());
    assert_eq!(refused.code, Some(1));
    assert!(refused.stderr.contains("--worker-lease (6) must be longer than --leader-lease (6)"), "{}", refused.stderr);
}
