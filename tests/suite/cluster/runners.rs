//! Each run is evaluated in a process of its own, so that whatever becomes of it, no other run notices.

use hectare_client::Dialer;
use hectare_proto::cluster::{HostFrame, Operation, StateRef, Submission};
use hectare_tests::cluster::{ADMIN_TOKEN, Cluster, Process, STATE_KEY, WORKER_TOKEN, signal};
use hectare_tests::fake::Cloud;
use hectare_tests::{Folder, eventually};
use tonic::Code;

use super::placement::things;
use super::{await_gate, gate, open_gate};

const SMALL: &str = r#"resource "terraform_data" "a" {}"#;

/// It takes gigabytes, within every limit on evaluation.
const HUNGRY: &str = r#"length([for a in range(1000) : [for b in range(10) : format("%0900000d", a * 10 + b)]])"#;
/// It takes hours, and little memory.
const SLOW: &str =
    r#"length([for a in range(1000) : [for b in range(1000) : length(sha512(format("%0900000d", a * 1000 + b)))]])"#;

fn output(expression: &str) -> String {
    format!("output \"n\" {{ value = {expression} }}\n")
}

/// An expression that is evaluated only by the apply, once `terraform_data.late` has been made.
fn late(expression: &str) -> String {
    let expression = expression.replacen("range(1000)", "range(terraform_data.late.id == \"\" ? 0 : 1000)", 1);
    format!("resource \"terraform_data\" \"late\" {{ depends_on = [terraform_data.gate] }}\n{}", output(&expression))
}

fn leader(cluster: &Cluster) -> &Process {
    cluster.coordinator.as_ref().unwrap()
}

/// Starts an apply of another state that stays under way until the gate is opened.
fn bystander(cluster: &Cluster) -> (Folder, String) {
    let folder = cluster.folder("bystander", &gate(cluster));
    let id = folder.detach(&["apply", "-auto-approve"]);
    await_gate(cluster);
    (folder, id)
}

fn await_busy_runner(coordinator: &Process) -> u32 {
    let ticks = |runner: &u32| {
        let stat = std::fs::read_to_string(format!("/proc/{runner}/stat")).ok()?;
        stat.rsplit(')').next()?.split_whitespace().nth(11)?.parse::<u64>().ok()
    };
    let busy = || coordinator.children().into_iter().find(|runner| ticks(runner) > Some(100));
    eventually("a runner has used a second of CPU time", || busy().is_some());
    busy().unwrap()
}

#[test]
fn a_plan_past_a_budget_ends_with_its_cause_and_no_other_run_notices() {
    let cluster = Cluster::with_arguments(&["--runner-memory=200M", "--runner-cpu-time=4"], 1);
    let (other, id) = bystander(&cluster);
    let error = cluster.folder("hungry", &output(HUNGRY)).refused(&["plan"]);
    assert!(error.contains("more than 200 MiB") && error.contains("--runner-memory"), "{error}");
    let error = cluster.folder("slow", &output(SLOW)).refused(&["plan"]);
    assert!(error.contains("more than 4 s") && error.contains("--runner-cpu-time"), "{error}");

    open_gate(&cluster);
    other.await_status(&id, "succeeded");
    assert!(cluster.folder("hungry", SMALL).apply().contains("1 added"));
}

#[test]
fn a_plan_that_is_deep_in_one_expression_can_be_cancelled() {
    let cluster = Cluster::with_workers(1);
    let folder = cluster.folder("busy", &output(SLOW));
    folder.write("hectare.hcl", "state { exclusive = true }\n");
    let id = folder.detach(&["apply", "-auto-approve"]);
    let runner = await_busy_runner(leader(&cluster));
    folder.ok(&["runs", "cancel", &id]);
    folder.await_status(&id, "cancelled");
    assert!(!leader(&cluster).children().contains(&runner));
    folder.write("main.tf", SMALL);
    assert!(folder.ok(&["apply", "-auto-approve", "-lock-timeout=0s"]).contains("1 added"));
}

#[test]
fn an_apply_past_its_budget_stores_what_its_workers_were_making() {
    let cluster = Cluster::with_arguments(&["--runner-memory=200M"], 2);
    let cloud = Cloud(cluster.path("cloud"));
    let folder = cluster.folder("hungry", &format!("{}\n{}{}", things(&cloud, "t", 25), gate(&cluster), late(HUNGRY)));
    cloud.hold();
    let id = folder.detach(&["apply", "-auto-approve"]);
    eventually("the first objects are made", || cloud.objects().len() == 10);
    open_gate(&cluster);
    eventually("the runner is ended", || cluster.log("coordinator").contains("has lost its runner"));
    assert_eq!(folder.run_info(&id)["status"], "applying");
    cloud.release();
    folder.await_status(&id, "failed");

    let log = folder.run(&["runs", "logs", &id]);
    assert!(format!("{}{}", log.stdout, log.stderr).contains("--runner-memory"));
    assert_eq!(folder.addresses().iter().filter(|addr| addr.starts_with("fake_thing")).count(), 10);
    folder.write("main.tf", &things(&cloud, "t", 25));
    assert!(folder.apply().contains("15 added"));
    assert_eq!(cloud.objects().len(), 25);
}

#[test]
fn an_apply_whose_runner_crashes_makes_a_version_of_its_results_and_keeps_the_outputs() {
    for settings in ["", "state { exclusive = true }\n"] {
        let cluster = Cluster::with_workers(1);
        let cloud = Cloud(cluster.path("cloud"));
        let folder = cluster.folder("crashed", &output("1"));
        folder.write("hectare.hcl", settings);
        folder.apply();
        folder.write("main.tf", &(things(&cloud, "t", 12) + "\n" + &output("2")));
        cloud.hold();
        let mut submitter =
            Process::start(&mut folder.command(&["apply", "-auto-approve"]), cluster.path("submitter.log"));
        eventually("the first objects are made", || cloud.objects().len() == 10);
        leader(&cluster).children().into_iter().for_each(|runner| _ = signal(runner, "KILL"));
        eventually("the leader knows", || cluster.log("coordinator").contains("has lost its runner"));
        cloud.release();

        assert_eq!(submitter.exit_code(), Some(1));
        assert!(cluster.log("submitter").contains("runner process crashed"), "{}", cluster.log("submitter"));
        let newest = folder.json(&["state", "history", "-json"])[0]["serial"].clone();
        assert_eq!(folder.json(&["state", "pull"])["serial"], newest);
        assert!(newest.as_u64() > Some(1));
        assert_eq!((folder.addresses().len(), folder.ok(&["output", "-raw", "n"])), (10, "1".into()));
        assert!(folder.apply().contains("2 added"));
        assert_eq!(cloud.objects().len(), 12);
    }
}

#[test]
fn a_standby_adds_capacity_and_its_death_costs_an_apply_nothing() {
    let mut cluster = Cluster::with_standby_and(&["--max-active-runs=1"], 2);
    let (other, other_id) = bystander(&cluster);
    let cloud = Cloud(cluster.path("cloud"));
    let first = r#"resource "terraform_data" "first" {
          provisioner "local-exec" { command = "echo once >> note" }
        }
        "#;
    let many = things(&cloud, "t", 25).replace("count =", "depends_on = [terraform_data.first]\ncount =");
    let folder = cluster.folder("hosted", &(many + "\n" + first));
    cloud.hold();
    let mut submitter = Process::start(&mut folder.command(&["apply", "-auto-approve"]), cluster.path("submitter.log"));
    eventually("the first objects are made", || cloud.objects().len() == 10);
    assert!(!cluster.standby.as_ref().unwrap().children().is_empty());

    cluster.standby = None;
    cloud.release();
    eventually("it waits for the leader's one slot", || cluster.log("submitter").contains("at its limit"));
    open_gate(&cluster);
    assert_eq!(submitter.exit_code(), Some(0), "{}", cluster.log("submitter"));
    assert!(cluster.log("submitter").contains("26 added"), "{}", cluster.log("submitter"));
    assert_eq!((cloud.objects().len(), folder.read("note")), (25, "once\n".into()));
    assert_eq!(folder.run(&["plan", "-detailed-exitcode"]).code, Some(0));
    other.await_status(&other_id, "succeeded");
}

#[test]
fn a_run_that_is_under_way_whenever_a_leader_dies_is_given_up() {
    let mut cluster = Cluster::with_workers(1);
    let folder = cluster.folder("suspect", &output(SLOW));
    let id = folder.detach(&["plan"]);
    for _ in 0..5 {
        await_busy_runner(leader(&cluster));
        cluster.restart_coordinator();
    }
    folder.await_status(&id, "abandoned");
}

#[test]
fn a_queued_run_has_no_thread_process_or_descriptor() {
    let cluster = Cluster::with_workers(1);
    let folder = cluster.folder("queue", "variable \"v\" {}\nresource \"terraform_data\" \"a\" { input = var.v }\n");
    folder.write("hectare.hcl", "state { exclusive = true }\n");
    let first = folder.detach(&["apply", "-var=v=0"]);
    folder.await_status(&first, "awaiting-approval");
    let count = |kind| std::fs::read_dir(format!("/proc/{}/{kind}", leader(&cluster).0.id())).unwrap().count();
    let before = count("fd") + count("task");
    let queued = Vec::from_iter((1..=60).map(|v| folder.detach(&["apply", "-auto-approve", &format!("-var=v={v}")])));
    assert!(count("fd") + count("task") < before + 30, "{before}, and then {} and {}", count("fd"), count("task"));
    assert!(leader(&cluster).children().len() <= 2);

    folder.ok(&["runs", "approve", &first]);
    folder.await_status(&queued[59], "succeeded");
    assert_eq!(folder.run(&["plan", "-detailed-exitcode", "-var=v=60"]).code, Some(0));
}

#[test]
fn a_runner_gets_no_secret_of_the_cluster_and_ends_with_its_coordinator() {
    let mut cluster = Cluster::with_workers(1);
    cluster.folder("slow", &output(SLOW)).detach(&["plan"]);
    let runner = await_busy_runner(leader(&cluster));
    let environment = std::fs::read_to_string(format!("/proc/{runner}/environ")).unwrap();
    assert!([STATE_KEY, ADMIN_TOKEN, WORKER_TOKEN].iter().all(|secret| !environment.contains(secret)));
    cluster.kill_coordinator();
    let has_memory =
        || std::fs::read_to_string(format!("/proc/{runner}/status")).is_ok_and(|it| it.contains("RssAnon"));
    eventually("the runner has ended", || !has_memory());
}

#[tokio::test]
async fn no_token_of_a_user_or_a_worker_can_host_runners() {
    let cluster = Cluster::with_workers(0);
    for token in [ADMIN_TOKEN, WORKER_TOKEN, ""] {
        let connection = Dialer::new(&format!("http://{}", cluster.address), token).unwrap().connect().await.unwrap();
        let refusal = connection.hosting().host(tokio_stream::iter([HostFrame::default()])).await.unwrap_err();
        assert_eq!(refusal.code(), Code::Unauthenticated);
    }
}

#[tokio::test]
async fn a_small_submission_that_unpacks_to_gigabytes_is_refused() {
    let cluster = Cluster::with_arguments(&["--runner-memory=200M"], 1);
    let body = zstd::bulk::compress(&vec![1; 1 << 20], 1).unwrap().repeat(4096);
    let header =
        [&b"hectare plan\n\x02\0\0\0"[..], &(body.len() as u64).to_le_bytes(), &crc32fast::hash(&body).to_le_bytes()];
    let submission = Submission {
        state: Some(StateRef { name: "packed".into(), workspace: "default".into() }),
        operation: Operation::Plan.into(),
        request: [header.concat(), body].concat().into(),
        ..Submission::default()
    };
    let connection = Dialer::new(&format!("http://{}", cluster.address), ADMIN_TOKEN).unwrap().connect().await.unwrap();
    let refusal = connection.coordinator().submit(submission).await.unwrap_err();
    assert!(refusal.code() == Code::InvalidArgument && refusal.message().contains("--runner-memory"), "{refusal}");
    assert!(cluster.folder("packed", SMALL).apply().contains("1 added"));
}
