//! Tokens, TLS, and what etcd gets to see.

use hectare_client::{Connection, Dialer};
use hectare_proto::cluster::coordinator_client::CoordinatorClient;
use hectare_proto::cluster::dispatch_client::DispatchClient;
use hectare_proto::cluster::files_client::FilesClient;
use hectare_proto::cluster::repository_client::RepositoryClient;
use hectare_proto::cluster::*;
use hectare_tests::cluster::{Cluster, WORKER_TOKEN};
use hectare_tests::{Folder, Ran};
use tonic::Code;

/// Makes every call about the state `mine` and its run, and gives each one's name, least role and outcome.
macro_rules! every_call {
    ($api:expr, $files:expr, $repository:expr, $dispatch:expr, $run:expr) => {{
        let state = || StateRef { name: "mine".into(), workspace: "default".into() };
        let run = || RunRef { id: $run.clone() };
        let held = || LockRef { state: Some(state()), id: "none".into() };
        let submission = |operation: Operation| Submission {
            state: Some(state()),
            operation: operation.into(),
            ..Default::default()
        };
        let roots = |operation: Operation| hectare_proto::cluster::RootsSubmission {
            graph: Some(hectare_proto::cluster::RootGraph { roots: vec![Default::default()], ..Default::default() }),
            submissions: vec![submission(operation)],
        };
        let names = || ChunkNames { scope: "mine".into(), hashes: Vec::new() };
        let hello = Frame { body: Some(frame::Body::Hello(Hello::default())), ..Frame::default() };
        let follow = FollowRequest { id: $run.clone(), ..Default::default() };
        [
            ("plan", Role::Plan, code($api.submit(submission(Operation::Plan)).await)),
            ("query", Role::Plan, code($api.submit(submission(Operation::Query)).await)),
            ("apply", Role::Apply, code($api.submit(submission(Operation::Apply)).await)),
            ("import", Role::Apply, code($api.submit(submission(Operation::Import)).await)),
            ("plan roots", Role::Plan, code($api.submit_roots(roots(Operation::Plan)).await)),
            ("apply roots", Role::Apply, code($api.submit_roots(roots(Operation::Apply)).await)),
            ("follow", Role::Read, code($api.follow(follow).await)),
            ("approve", Role::Apply, code($api.approve(run()).await)),
            (
                "cancel",
                Role::Apply,
                code($api.cancel(hectare_proto::cluster::Cancellation { id: run().id, requests: Vec::new() }).await),
            ),
            ("resupply", Role::Apply, code($api.resupply(Resupplying { id: $run.clone(), secrets: None }).await)),
            ("get run", Role::Read, code($api.get_run(run()).await)),
            ("workspaces", Role::Read, code($api.list_workspaces(state()).await)),
            ("new workspace", Role::Apply, code($api.create_workspace(state()).await)),
            ("delete workspace", Role::Apply, code($api.delete_workspace(state()).await)),
            ("read", Role::Read, code($api.read_state(ReadStateRequest { state: Some(state()), serial: None }).await)),
            ("summarize", Role::Read, code($api.summarize_state(state()).await)),
            ("write", Role::Apply, code($api.write_state(WriteStateRequest { lock: Some(held()), state: None }).await)),
            (
                "lock",
                Role::Apply,
                code($api.lock_state(LockRequest { state: Some(state()), ..Default::default() }).await),
            ),
            ("unlock", Role::Apply, code($api.unlock_state(held()).await)),
            ("versions", Role::Read, code($api.list_versions(state()).await)),
            (
                "locate",
                Role::Read,
                code($api.locate(LocateRequest { state: Some(state()), ..Default::default() }).await),
            ),
            ("bind", Role::Apply, code($api.bind(BindRequest { state: Some(state()), ..Default::default() }).await)),
            (
                "update copy",
                Role::Apply,
                code($api.update_copy(UpdateCopyRequest { state: Some(state()), secrets: None }).await),
            ),
            ("missing chunks", Role::Plan, code($files.find_missing(names()).await)),
            ("put chunks", Role::Plan, code($files.put(Chunks { scope: "mine".into(), chunks: Vec::new() }).await)),
            ("get chunks", Role::Read, code($files.get(names()).await)),
            ("missing pages", Role::Plan, code($repository.find_missing_pages(names()).await)),
            ("missing contents", Role::Plan, code($repository.find_missing_chunks(names()).await)),
            (
                "put contents",
                Role::Plan,
                code($repository.put_chunks(Chunks { scope: "mine".into(), chunks: Vec::new() }).await),
            ),
            (
                "put pages",
                Role::Plan,
                code($repository.put_pages(Chunks { scope: "mine".into(), chunks: Vec::new() }).await),
            ),
            ("all runs", Role::Read, code($api.list_runs(RunQuery::default()).await)),
            ("all workers", Role::Read, code($api.list_workers(Empty {}).await)),
            ("new token", Role::Admin, code($api.create_token(Grant::default()).await)),
            ("tokens", Role::Admin, code($api.list_tokens(Empty {}).await)),
            ("revoke", Role::Admin, code($api.revoke_token(TokenRef::default()).await)),
            ("hand over", Role::Worker, code($dispatch.hand_over(Handover::default()).await)),
            ("join", Role::Worker, code($dispatch.join(tokio_stream::iter([hello])).await)),
        ]
    }};
}

fn code<T>(answer: Result<T, tonic::Status>) -> Code {
    answer.map_or_else(|status| status.code(), |_| Code::Ok)
}

async fn connect(cluster: &Cluster, token: &str) -> Connection {
    Dialer::new(&format!("http://{}", cluster.address), token).unwrap().connect().await.unwrap()
}

#[tokio::test]
async fn every_call_needs_a_token_with_its_role_and_scope() {
    let cluster = Cluster::with_workers(1);
    let folder = cluster.folder("mine", "resource \"terraform_data\" \"a\" {}");
    let run = folder.detach(&["apply", "-auto-approve"]);
    folder.await_status(&run, "succeeded");
    let token = |name: &str, role: Role, states: &str| {
        folder.ok(&["tokens", "create", &format!("-role={}", role.word()), states, name])
    };
    let calls = async |token: &str| {
        let connection = connect(&cluster, token).await;
        every_call!(connection.coordinator(), connection.files(), connection.repository(), connection.dispatch(), run)
    };

    let bare = tonic::transport::Endpoint::from_shared(format!("http://{}", cluster.address)).unwrap().connect_lazy();
    let with_none = every_call!(
        CoordinatorClient::new(bare.clone()),
        FilesClient::new(bare.clone()),
        RepositoryClient::new(bare.clone()),
        DispatchClient::new(bare.clone()),
        run
    );
    let revoked = token("revoked", Role::Admin, "-no-color");
    folder.ok(&["tokens", "revoke", "revoked"]);
    for (call, _, code) in [with_none, calls("wrong").await, calls(&revoked).await].concat() {
        assert_eq!(code, Code::Unauthenticated, "{call}");
    }
    for role in [Role::Read, Role::Plan, Role::Apply, Role::Admin, Role::Worker] {
        let scope = if role == Role::Admin { "-no-color" } else { "-states=m*" };
        for (call, least, code) in calls(&token(&format!("as-{}", role.word()), role, scope)).await {
            let is_allowed = least == role || least < role && role != Role::Worker;
            assert_eq!(code != Code::PermissionDenied, is_allowed, "{call} as {role:?}: {code:?}");
        }
    }
    let stranger = token("stranger", Role::Admin, "-states=other");
    for (call, _, code) in calls(&stranger).await {
        assert_eq!(code == Code::PermissionDenied, !call.starts_with("all "), "{call}");
    }
    assert_eq!(
        connect(&cluster, &stranger)
            .await
            .coordinator()
            .list_runs(RunQuery::default())
            .await
            .unwrap()
            .into_inner()
            .runs,
        []
    );
}

#[tokio::test]
async fn a_worker_of_another_version_is_refused_by_name() {
    let cluster = Cluster::with_workers(0);
    let hello = Hello { version: "0.0.1".into(), name: "old".into(), pool: "default".into(), ..Hello::default() };
    let frames = tokio_stream::iter([Frame { body: Some(frame::Body::Hello(hello)), ..Frame::default() }]);
    let refusal = connect(&cluster, WORKER_TOKEN).await.dispatch().join(frames).await.unwrap_err();
    assert!(refusal.message().contains("0.0.1") && refusal.message().contains(hectare_link::VERSION));
}

#[test]
fn a_scope_also_binds_pools_and_remote_states() {
    let cluster = Cluster::with_workers(1);
    let main = "data \"terraform_remote_state\" \"r\" {\nbackend = \"etcd\"\nconfig = { name = \"theirs\" }\n}";
    let mut folder = cluster.folder("mine", main);
    let worker = folder.ok(&["tokens", "create", "-role=worker", "-pools=test", "tester"]);
    let joined = Ran::from(cluster.worker_command("w2").env("HECTARE_WORKER_TOKEN", worker).output().unwrap());
    assert!(joined.code == Some(1) && joined.stderr.contains("does not cover the pool"), "{}", joined.stderr);

    let token = folder.ok(&["tokens", "create", "-role=plan", "-states=mine", "-pools=default", "planner"]);
    folder.environment.push(("HECTARE_TOKEN", token));
    assert!(folder.refused(&["plan", "-pool=prod"]).contains("does not cover the pool"));
    assert!(folder.refused(&["plan"]).contains("does not cover the state"));
}

#[test]
fn etcd_holds_no_secret_in_the_clear() {
    let cluster = Cluster::with_workers(1);
    let main = r#"
        variable "secret" {}
        resource "local_file" "written" {
          filename = "written"
          content  = "${var.secret} ${file("given")}"
        }"#;
    let folder = cluster.folder("prod", main);
    folder.write("given", "swordfish in a file");
    folder.ok(&["apply", "-auto-approve", "-var=secret=swordfish"]);
    let token = folder.ok(&["tokens", "create", "-role=read", "reader"]);
    assert!(folder.ok(&["state", "pull"]).contains("swordfish"));

    // The whole database, with every value that was ever replaced.
    cluster.etcdctl(&["snapshot", "save", cluster.path("dump").to_str().unwrap()]).succeeded();
    let dump = String::from_utf8_lossy(&std::fs::read(cluster.path("dump")).unwrap()).into_owned()
        + &cluster.log("coordinator");
    assert!(dump.contains("/hectare/v1/journal/prod"));
    assert!(["swordfish", "local_file", token.trim()].iter().all(|secret| !dump.contains(secret)));
}

pub const CERTIFICATES: &str = r#"
    resource "tls_private_key" "key" {
      for_each    = toset(["ca", "leaf"])
      algorithm   = "ECDSA"
      ecdsa_curve = "P256"
    }
    resource "tls_self_signed_cert" "ca" {
      private_key_pem       = tls_private_key.key["ca"].private_key_pem
      is_ca_certificate     = true
      validity_period_hours = 1
      allowed_uses          = ["cert_signing"]
      subject { common_name = "authority" }
    }
    resource "tls_cert_request" "leaf" {
      private_key_pem = tls_private_key.key["leaf"].private_key_pem
      ip_addresses    = ["127.0.0.1"]
    }
    resource "tls_locally_signed_cert" "leaf" {
      cert_request_pem      = tls_cert_request.leaf.cert_request_pem
      ca_private_key_pem    = tls_private_key.key["ca"].private_key_pem
      ca_cert_pem           = tls_self_signed_cert.ca.cert_pem
      validity_period_hours = 1
      allowed_uses          = ["digital_signature", "server_auth", "client_auth"]
    }
    resource "local_sensitive_file" "pem" {
      for_each = toset(["ca", "cert", "key"])
      filename = each.key
      content = {
        ca   = tls_self_signed_cert.ca.cert_pem
        cert = tls_locally_signed_cert.leaf.cert_pem
        key  = tls_private_key.key["leaf"].private_key_pem
      }[each.key]
    }"#;

/// The files of an authority, of a certificate for loopback and of its key, in a folder that must be kept.
pub fn certificates() -> (Folder, [String; 3]) {
    let folder = Folder::with_main(CERTIFICATES);
    folder.apply();
    let files = ["ca", "cert", "key"].map(|name| folder.path().join(name).to_str().unwrap().to_owned());
    (folder, files)
}

#[test]
fn mutual_tls_admits_only_clients_with_a_certificate() {
    let (_folder, [ca, cert, key]) = certificates();
    let mut cluster = Cluster::only_etcd();
    cluster.start_coordinator(cluster.coordinator_command().args([
        "--tls-cert",
        &cert,
        "--tls-key",
        &key,
        "--tls-client-ca",
        &ca,
    ]));
    cluster.folder("tls", "").refused(&["workers"]);
    cluster.settings = vec![("HECTARE_COORDINATOR", format!("https://{}", cluster.address)), ("HECTARE_CA_CERT", ca)];
    cluster.folder("tls", "").refused(&["workers"]);
    cluster.settings.extend([("HECTARE_CLIENT_CERT", cert), ("HECTARE_CLIENT_KEY", key)]);
    cluster.start_worker("w1", &[]);
    assert!(cluster.folder("tls", "resource \"terraform_data\" \"a\" {}").apply().contains("1 added"));
}

#[test]
fn off_loopback_it_does_not_start_without_tls() {
    let mut cluster = Cluster::only_etcd();
    cluster.address = cluster.address.replace("127.0.0.1", "0.0.0.0");
    let ran = Ran::from(cluster.coordinator_command().output().unwrap());
    assert!(ran.code == Some(1) && ran.stderr.contains("--allow-plaintext"), "{}", ran.stderr);
}
