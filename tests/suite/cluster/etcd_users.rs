//! An etcd with users, where the coordinator's may use only its own keys.

use axum::extract::Request;
use axum::response::IntoResponse;
use hectare_tests::cluster::{Process, free_addresses};
use hectare_tests::network::run;
use tokio_stream::wrappers::TcpListenerStream;
use tonic::Status;
use tonic::service::Routes;
use tonic::transport::{Channel, Server};
use tower::ServiceExt;

use super::*;

const MAIN: &str = "variable \"n\" {}\nresource \"terraform_data\" \"a\" { input = var.n }";

/// The user `hectare` gets the role that docs/cluster.md gives.
fn add_users(cluster: &Cluster) {
    for step in [
        "user add root:root",
        "role add root",
        "user grant-role root root",
        "user add hectare:right",
        "role add hectare",
        "role grant-permission hectare --prefix readwrite /hectare/",
        "user grant-role hectare hectare",
        "auth enable",
    ] {
        cluster.etcdctl(&step.split(' ').collect::<Vec<_>>()).succeeded();
    }
}

fn start_as_lesser_user(cluster: &mut Cluster, arguments: &[&str]) {
    let mut coordinator = cluster.coordinator_command();
    coordinator.arg("--etcd-user=hectare").args(arguments).env("HECTARE_ETCD_PASSWORD", "right");
    cluster.start_coordinator(&mut coordinator);
    cluster.start_worker("w1", &[]);
}

/// Passes calls on to `etcd`, but refuses those that its newer releases keep for root. Gives its own URL.
fn keeping_calls_for_root(runtime: &tokio::runtime::Runtime, etcd: String) -> String {
    let _entered = runtime.enter();
    let channel = Channel::from_shared(etcd.clone()).unwrap().connect_lazy();
    let pass_on = async move |request: Request| match request.uri().path() {
        "/etcdserverpb.Maintenance/Status" | "/etcdserverpb.KV/Compact" => {
            Status::permission_denied("etcdserver: permission denied").into_http()
        }
        "/metrics" => axum::response::Redirect::to(&format!("{etcd}/metrics")).into_response(),
        _ => channel.oneshot(request.map(tonic::body::Body::new)).await.unwrap().into_response(),
    };
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let server = Server::builder().accept_http1(true).add_routes(Routes::from(axum::Router::new().fallback(pass_on)));
    runtime.spawn(server.serve_with_incoming(TcpListenerStream::new(listener)));
    url
}

#[test]
fn the_coordinator_signs_in_again_when_a_change_of_users_ages_its_token() {
    let keys = tempfile::tempdir().unwrap();
    let [private, public] = ["private", "public"].map(|name| keys.path().join(name).display().to_string());
    run(std::process::Command::new("openssl")
        .args(["ecparam", "-name", "P-256", "-genkey", "-noout", "-out", &private]));
    run(std::process::Command::new("openssl").args(["pkey", "-pubout", "-in", &private, "-out", &public]));
    let tokens = format!("--auth-token=jwt,pub-key={public},priv-key={private},sign-method=ES256");
    outlive(&tokens, &["--user=root:root user add backup:other"]);
}

#[test]
fn the_coordinator_signs_in_again_when_etcd_has_forgotten_its_token() {
    outlive("--auth-token=simple", &["--user=root:root auth disable", "auth enable"]);
}

/// After `changes` by etcdctl, the leader still applies, and a standby that has waited since before them takes over.
fn outlive(kind_of_token: &str, changes: &[&str]) {
    let mut cluster = Cluster::only_etcd_with(&[kind_of_token, "--bcrypt-cost=4"]);
    add_users(&cluster);
    start_as_lesser_user(&mut cluster, &[]);
    let [address] = free_addresses();
    let mut standby = cluster.coordinator_command_at(&address.to_string());
    standby.arg("--etcd-user=hectare").env("HECTARE_ETCD_PASSWORD", "right");
    let _standby = Process::start(&mut standby, cluster.path("standby.log"));
    eventually("the standby waits", || cluster.log("standby").contains("waiting to lead"));
    let folder = cluster.folder("guarded", MAIN);
    folder.ok(&["apply", "-auto-approve", "-var=n=1"]);

    for change in changes {
        cluster.etcdctl(&change.split(' ').collect::<Vec<_>>()).succeeded();
    }
    assert!(folder.ok(&["apply", "-auto-approve", "-var=n=2"]).contains("1 changed"));
    cluster.coordinator.as_ref().unwrap().signal("TERM");
    eventually("the standby leads", || cluster.log("standby").contains("leading, and"));
}

#[test]
fn a_user_who_may_neither_compact_nor_ask_for_the_status_still_knows_the_room() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut cluster = Cluster::only_etcd_with(&["--bcrypt-cost=4"]);
    add_users(&cluster);
    cluster.etcd_url = keeping_calls_for_root(&runtime, cluster.etcd_url.clone());
    start_as_lesser_user(&mut cluster, &["--upkeep=1", "--etcd-quota=4000000"]);
    let folder = cluster.folder("guarded", MAIN);
    assert!(folder.ok(&["apply", "-auto-approve", "-var=n=1"]).contains("1 added"));
    eventually("the advice is logged", || cluster.log("coordinator").contains("--auto-compaction-retention"));
    assert!(!cluster.log("coordinator").contains("upkeep failed"));

    for number in 0..20 {
        cluster.etcdctl(&["--user=root:root", "put", &format!("/other/{number}"), &"x".repeat(120_000)]).succeeded();
    }
    eventually("a new file is refused", || {
        folder.write("file", &format!("{:?}", std::time::Instant::now()));
        folder.run(&["plan", "-var=n=1"]).stderr.contains("half full")
    });
}
