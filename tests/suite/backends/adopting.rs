//! A state in a remote backend moves onto a cluster, keeps its address and its copy there, and is handed back.

use hectare_tests::cluster::{ADMIN_TOKEN, Cluster, Process};
use serde_json::Value;

use super::s3::MOTO;
use super::*;

pub const MIGRATE: &str = "init -migrate-state -force-copy";

/// Its one worker has the variables of `Runner`, and then these.
pub fn cluster_beside(server: &Server, variables: &[(&str, &str)]) -> Cluster {
    let mut cluster = Cluster::with_workers(0);
    start_worker(&mut cluster, server, variables);
    cluster
}

fn start_worker(cluster: &mut Cluster, server: &Server, variables: &[(&str, &str)]) {
    let name = format!("w{}", cluster.workers.len() + 1);
    let mut worker = cluster.worker_command(&name);
    worker.envs(Runner::new(server, "", "").with(variables).variables).env("HOME", cluster.path("home"));
    cluster.workers.push(Process::start(&mut worker, cluster.path(&format!("{name}.log"))));
    eventually("the worker joins", || cluster.log(&name).contains("joined"));
}

/// A checkout with only the coordinator and a token set.
pub fn submitter(cluster: &Cluster, server: &Server, backend: &str, main: &str) -> Runner {
    Runner::new(server, backend, main)
        .with(&[("HECTARE_COORDINATOR", &cluster.settings[0].1), ("HECTARE_TOKEN", ADMIN_TOKEN)])
}

fn last_run(runner: &Runner) -> Value {
    serde_json::from_str::<Value>(&runner.ok(HECTARE, "runs list -json -limit=1")).unwrap()[0].clone()
}

/// A peer's state moves onto the cluster, where the peer can read it and, if it has a lock that lasts, not change it; and back.
pub fn move_there_and_back(cluster: &Cluster, server: &Server, backend: &str, peer: &str, name: &str) {
    let theirs = Runner::new(server, backend, COUNTED);
    let remote = submitter(cluster, server, backend, COUNTED);
    theirs.ok(peer, "init");
    theirs.ok(peer, "apply -auto-approve");
    remote.ok(HECTARE, "init");
    assert_says(&remote.refused(HECTARE, "plan"), "The state is not on the cluster");
    let migrated = remote.ok(HECTARE, MIGRATE);
    let applied = remote.ok(HECTARE, "apply -auto-approve -var=n=3");
    assert!(!migrated.contains("up to date") && !applied.contains("Warning"), "{migrated}{applied}");
    assert_eq!(last_run(&remote)["state"], name);
    assert_eq!(theirs.ok(peer, "output -raw n"), "3");
    assert_says(&theirs.refused(HECTARE, "plan"), &format!("under the name {name}"));
    if !migrated.contains("cannot be kept out") {
        assert_says(&theirs.refused(peer, "plan"), "Error acquiring the state lock");
    }
    remote.ok(HECTARE, "init -leave-cluster");
    assert_says(&theirs.ok(peer, "apply -auto-approve -var=n=4"), "1 added");
}

#[test]
fn each_backend_is_adopted_kept_up_to_date_and_handed_back() {
    let server = Server::stand_in(&[]);
    let cluster = cluster_beside(&server, &[]);
    let host = server.url.trim_start_matches("http://");
    let unlocked = format!("backend \"http\" {{ address = \"{}/http/open\" }}", server.url);
    for (backend, name) in [
        (stand_ins::gcs("b"), "gcs/b/team".to_owned()),
        (stand_ins::azurerm("c"), "azurerm/account/c/a%20b.tfstate".to_owned()),
        (stand_ins::http(&server, "main"), format!("http/{host}/http/main")),
        (unlocked.clone(), format!("http/{host}/http/open")),
    ] {
        let embedded = Runner::new(&server, &backend, COUNTED);
        let remote = submitter(&cluster, &server, &backend, COUNTED);
        embedded.ok(HECTARE, "apply -auto-approve");
        assert_says(&remote.refused(HECTARE, "plan"), "The state is not on the cluster");
        assert_says(&remote.refused(HECTARE, "state rm terraform_data.a"), "The state is not on the cluster");
        assert_eq!(remote.ok(HECTARE, "output -raw n"), "1");
        assert_says(&remote.refused(HECTARE, "init -migrate-state"), "declined");
        embedded.ok(HECTARE, "plan -detailed-exitcode");

        assert_eq!(remote.ok(HECTARE, MIGRATE).contains("cannot be kept out"), backend == unlocked);
        assert_says(&remote.ok(HECTARE, "apply -auto-approve -var=n=3"), "2 added");
        assert_eq!(last_run(&remote)["state"], name);
        assert_eq!(embedded.ok(HECTARE, "output -raw n"), "3");
        for command in ["plan -lock-timeout=5m", "apply -auto-approve -lock=false", "state rm terraform_data.a"] {
            assert_says(&embedded.refused(HECTARE, command), &format!("under the name {name}"));
        }
        remote.ok(HECTARE, "state rm terraform_data.a[2]");
        assert_eq!(embedded.ok(HECTARE, "state list").lines().count(), 2);

        remote.ok(HECTARE, "init -leave-cluster");
        assert_says(&remote.refused(HECTARE, "plan"), "handed back");
        assert_says(&embedded.ok(HECTARE, "apply -auto-approve -var=n=4"), "2 added");
        assert_says(&remote.ok(HECTARE, "init -leave-cluster"), "already");
        remote.ok(HECTARE, MIGRATE);
        remote.ok(HECTARE, "plan -detailed-exitcode -var=n=4");
    }
}

#[test]
fn workspaces_and_backend_config_move_too_with_peers() {
    MOTO.bucket("adopted", "");
    let cluster = cluster_beside(&MOTO, &[]);
    let block = "backend \"s3\" {\nregion = \"us-east-1\"\nuse_path_style = true\nuse_lockfile = true\n}";
    let settings = "-backend-config=prod.tfbackend -backend-config=key=app";
    let peer = Runner::new(&MOTO, block, COUNTED);
    let remote = submitter(&cluster, &MOTO, block, COUNTED);
    for runner in [&peer, &remote] {
        runner.folder.write("prod.tfbackend", "bucket = \"adopted\"\ndynamodb_table = \"adopted\"");
    }
    peer.ok("tofu", &format!("init {settings}"));
    peer.ok("tofu", "workspace new dev");
    peer.ok("tofu", "apply -auto-approve -var=n=2");
    assert_says(&remote.refused(HECTARE, "plan"), "-backend-config");
    remote.ok(HECTARE, &format!("init {settings}"));
    assert_says(&remote.refused(HECTARE, "workspace delete -force dev"), "not on the cluster");

    // In the peer's own checkout, which must need no new `init` afterwards.
    let mut migrate = peer.command(HECTARE, &format!("{MIGRATE} {settings}"));
    Ran::from(migrate.envs(cluster.folder("", "").environment).output().unwrap()).succeeded();
    remote.ok(HECTARE, "workspace select dev");
    assert_says(&remote.ok(HECTARE, "apply -auto-approve -var=n=3"), "1 added");
    assert_eq!(last_run(&remote)["state"], "s3/adopted/app");
    assert_eq!(peer.ok("tofu", "output -raw n"), "3");
    assert_says(&peer.refused("tofu", "plan"), "under the name s3/adopted/app");

    remote.ok(HECTARE, "workspace new short");
    remote.ok(HECTARE, "apply -auto-approve");
    assert!(MOTO.keys("adopted").contains(&"env:/short/app.tflock".into()));
    remote.ok(HECTARE, "workspace select dev");
    remote.ok(HECTARE, "workspace delete -force short");
    remote.ok(HECTARE, "init -leave-cluster");
    assert_eq!(MOTO.keys("adopted"), ["env:/dev/app"]);
    peer.ok("tofu", "plan -detailed-exitcode -var=n=3");
}

#[test]
fn a_copy_that_fails_is_shown_and_written_later_by_another_leader() {
    let server = Server::stand_in(&[]);
    let mut cluster = cluster_beside(&server, &[("GOOGLE_OAUTH_ACCESS_TOKEN", "wrong")]);
    let embedded = Runner::new(&server, &stand_ins::gcs("b"), COUNTED);
    let remote = submitter(&cluster, &server, &stand_ins::gcs("b"), COUNTED);
    embedded.ok(HECTARE, "apply -auto-approve");
    assert_says(&remote.ok(HECTARE, MIGRATE), "cannot keep the copy up to date");
    let forwarding =
        submitter(&cluster, &server, &stand_ins::gcs("b"), COUNTED).with(&[("HECTARE_FORWARD_ENV", "GOOGLE_*")]);
    assert!(!forwarding.ok(HECTARE, "apply -auto-approve -var=n=2").contains("Warning"));
    assert_says(&remote.ok(HECTARE, "apply -auto-approve -var=n=3"), "not up to date");
    assert_says(&remote.ok(HECTARE, "plan -detailed-exitcode -var=n=3"), "not up to date");
    assert_eq!(embedded.ok(HECTARE, "output -raw n"), "2");

    let reading = super::cluster::reader("gcs", "{ bucket = \"b\", prefix = \"team\" }");
    let reader = cluster.folder("reader", &reading);
    reader.apply();
    assert_eq!(reader.ok(&["output", "-raw", "n"]), "3");

    cluster.workers.clear();
    cluster.restart_coordinator();
    start_worker(&mut cluster, &server, &[]);
    eventually("the copy is written", || embedded.ok(HECTARE, "output -raw n") == "3");
}

#[test]
fn what_someone_else_wrote_is_never_overwritten() {
    let server = Server::stand_in(&[]);
    let cluster = cluster_beside(&server, &[]);
    let embedded = Runner::new(&server, &stand_ins::gcs("b"), COUNTED);
    let remote = submitter(&cluster, &server, &stand_ins::gcs("b"), COUNTED);
    let take_and_apply = |n: &str| {
        embedded.ok(HECTARE, &format!("force-unlock -force {}", embedded.lock_id()));
        embedded.ok(HECTARE, &format!("apply -auto-approve -var=n={n}"));
    };
    // A new root needs no migration.
    remote.ok(HECTARE, "apply -auto-approve");
    take_and_apply("2");
    assert_says(&remote.ok(HECTARE, "taint terraform_data.a[0]"), "Someone else has written");
    for command in ["plan", "apply -auto-approve", "untaint terraform_data.a[0]", MIGRATE, "init -leave-cluster"] {
        assert_says(&remote.refused(HECTARE, command), "Someone else has written");
    }
    embedded.ok(HECTARE, "plan -detailed-exitcode -var=n=2");
    remote.ok(HECTARE, "init -keep=backend");
    remote.ok(HECTARE, "plan -detailed-exitcode -var=n=2");

    take_and_apply("5");
    assert_says(&remote.refused(HECTARE, "apply -auto-approve"), "Someone else has written");
    let said = remote.ok(HECTARE, "init -keep=cluster");
    let saved = said.split(" held as ").nth(1).unwrap().split(".\n").next().unwrap();
    assert_says(&remote.folder.read(saved), "\"index_key\":4");
    assert_eq!(embedded.ok(HECTARE, "output -raw n"), "2");
}

#[test]
fn a_name_and_a_backend_belong_to_each_other() {
    let server = Server::stand_in(&[]);
    let cluster = cluster_beside(&server, &[]);
    let named =
        |bucket, name| submitter(&cluster, &server, &stand_ins::gcs(bucket), COUNTED).with(&[("HECTARE_STATE", name)]);
    let embedded = Runner::new(&server, &stand_ins::gcs("a"), COUNTED);
    embedded.ok(HECTARE, "apply -auto-approve");
    let first = named("a", "one");
    first.ok(HECTARE, MIGRATE);
    first.ok(HECTARE, "apply -auto-approve -var=n=2");
    for command in ["init -reconfigure", MIGRATE, "plan", "output", "init -leave-cluster"] {
        assert_says(&named("b", "one").refused(HECTARE, command), "belongs to the root with the backend gcs/a/team");
    }
    for command in [MIGRATE, "plan"] {
        assert_says(&named("a", "two").refused(HECTARE, command), "adopted by the state one");
    }
    assert_says(&named("b", "three").refused(HECTARE, MIGRATE), "no state to migrate");
    named("a", "").ok(HECTARE, "plan -detailed-exitcode -var=n=2");

    let renamed = first.with(&[("HECTARE_STATE", "two")]);
    renamed.ok(HECTARE, MIGRATE);
    renamed.ok(HECTARE, "apply -auto-approve -var=n=3");
    assert_says(&named("a", "one").refused(HECTARE, "plan"), "handed back");

    // The name goes with the state to another backend, and taking the name away hands the state back.
    renamed.set_backend(&stand_ins::gcs("moved"));
    assert_says(&renamed.refused(HECTARE, "plan"), "has changed since the last `init`");
    renamed.ok(HECTARE, MIGRATE);
    renamed.ok(HECTARE, "apply -auto-approve -var=n=4");
    renamed.with(&[("HECTARE_STATE", "")]).ok(HECTARE, MIGRATE);
    Runner::new(&server, &stand_ins::gcs("moved"), COUNTED).ok(HECTARE, "plan -detailed-exitcode -var=n=4");
}

#[test]
fn a_backends_secrets_reach_the_copy_and_are_stored_nowhere() {
    let server = Server::stand_in(&[]);
    let cluster = cluster_beside(&server, &[("GOOGLE_OAUTH_ACCESS_TOKEN", "wrong")]);
    let remote = submitter(&cluster, &server, &stand_ins::gcs("b"), COUNTED);
    remote.ok(HECTARE, &format!("init -backend-config=access_token={SECRET}"));
    remote.ok(HECTARE, "plan -out=saved");
    assert!(!remote.ok(HECTARE, "apply saved").contains("Warning"));
    assert_eq!(Runner::new(&server, &stand_ins::gcs("b"), COUNTED).ok(HECTARE, "output -raw n"), "1");
    let copies = server.objects().into_iter().map(|name| String::from_utf8(server.get(&name)).unwrap());
    assert!(copies.chain([cluster.log("coordinator"), cluster.log("w1")]).all(|text| !text.contains(SECRET)));

    // Once the state is on the cluster, its submitters need no credentials.
    let stranger =
        submitter(&cluster, &server, &stand_ins::gcs("b"), COUNTED).with(&[("GOOGLE_OAUTH_ACCESS_TOKEN", "wrong")]);
    stranger.ok(HECTARE, "plan -detailed-exitcode");
    stranger.set_backend(&stand_ins::gcs("unread"));
    assert_says(&stranger.refused(HECTARE, "init -reconfigure"), "only after reading it");
}

#[test]
fn a_new_state_respects_its_origins_lock_and_guards_it_even_if_no_worker_can() {
    let server = Server::stand_in(&[]);
    let cluster = cluster_beside(&server, &[("GOOGLE_OAUTH_ACCESS_TOKEN", "wrong")]);
    let busy = stand_ins::http(&server, "busy");
    let holder = Runner::new(&server, &busy, COUNTED);
    let apply = holder.hold_lock(HECTARE);
    let remote = submitter(&cluster, &server, &busy, COUNTED);
    assert_says(&remote.refused(HECTARE, "apply -auto-approve"), "is locked by");
    apply.wait_with_output().unwrap();
    assert_says(&remote.ok(HECTARE, "apply -auto-approve"), "1 added");

    let remote = submitter(&cluster, &server, &stand_ins::gcs("b"), COUNTED);
    assert_says(&remote.ok(HECTARE, "apply -auto-approve"), "not up to date");
    assert_says(&Runner::new(&server, &stand_ins::gcs("b"), COUNTED).refused(HECTARE, "plan"), "has moved");
}

/// A state from before origins were kept is made here by pushing it from a folder with no configuration.
#[test]
fn a_state_without_an_origin_goes_on_and_its_old_copy_is_never_adopted() {
    let server = Server::stand_in(&[]);
    let cluster = cluster_beside(&server, &[]);
    let older = |bucket: &str| {
        let embedded = Runner::new(&server, &stand_ins::gcs(bucket), COUNTED);
        embedded.ok(HECTARE, "apply -auto-approve");
        let bare = cluster.folder(bucket, "");
        bare.write("pulled", &embedded.ok(HECTARE, "state pull"));
        bare.ok(&["state", "push", "pulled"]);
        let named = submitter(&cluster, &server, &stand_ins::gcs(bucket), COUNTED).with(&[("HECTARE_STATE", bucket)]);
        (embedded, named)
    };
    let (embedded, named) = older("a");
    let (astray, other) = older("b");
    let unnamed = submitter(&cluster, &server, &stand_ins::gcs("a"), COUNTED);
    assert_says(&unnamed.refused(HECTARE, MIGRATE), "may therefore be an old copy");
    let mistaken = submitter(&cluster, &server, &stand_ins::gcs("b"), COUNTED).with(&[("HECTARE_STATE", "a")]);
    assert_says(&mistaken.refused(HECTARE, "plan"), "another lineage");
    assert_says(&named.ok(HECTARE, "apply -auto-approve -var=n=2"), "1 added");
    assert_says(&unnamed.refused(HECTARE, MIGRATE), "on the cluster as \"a\"");
    assert_eq!(embedded.ok(HECTARE, "output -raw n"), "1");
    named.ok(HECTARE, MIGRATE);
    assert_eq!(embedded.ok(HECTARE, "output -raw n"), "2");
    unnamed.ok(HECTARE, "plan -detailed-exitcode -var=n=2");

    other.ok(HECTARE, "apply -auto-approve -var=n=2");
    for n in [3, 4] {
        astray.ok(HECTARE, &format!("apply -auto-approve -var=n={n}"));
        assert_says(&other.refused(HECTARE, MIGRATE), "-keep=");
    }
}

#[test]
fn many_roots_read_each_other_through_their_backends_before_and_after_the_cluster_has_them() {
    let server = Server::stand_in(&[]);
    let cluster = cluster_beside(&server, &[]);
    let remote = submitter(&cluster, &server, "", "");
    let write = |root: &str, body: &str| {
        let backend = format!("terraform {{\n{}\n}}\n", stand_ins::gcs(root));
        remote.folder.write(&format!("{root}/main.tf"), &(backend + body));
    };
    let read = |bucket: &str| super::cluster::reader("gcs", &format!("{{ bucket = {bucket:?}, prefix = \"team\" }}"));
    write("net", COUNTED);
    write("db", &read("net"));
    write("app", &read("db"));
    remote.folder.write("app/main.tf", &remote.folder.read("app/main.tf").replace("bucket = \"app\"", ""));
    remote.folder.write("hectare.hcl", r#"root "app" { backend_config = ["bucket=app"] }"#);
    for n in ["2", "3"] {
        remote.ok(HECTARE, &format!("apply -recursive -auto-approve -var=n={n}"));
        assert_eq!(Runner::new(&server, &stand_ins::gcs("app"), "").ok(HECTARE, "output -raw n"), n);
    }
    remote.ok(HECTARE, "-chdir=app plan -detailed-exitcode");
}
