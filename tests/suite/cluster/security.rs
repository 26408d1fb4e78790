//! Tokens, TLS, and what etcd gets to see.

use hectare_client::{Connection, Dialer};
use hectare_proto::cluster::*;
use hectare_tests::cluster::{Cluster, WORKER_TOKEN};
use hectare_tests::{Folder, Ran};

async fn connect(cluster: &Cluster, token: &str) -> Connection {
    Dialer::new(&format!("http://{}", cluster.address), token).unwrap().connect().await.unwrap()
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
