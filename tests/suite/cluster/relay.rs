//! Coordinators behind one address, as a Kubernetes Service puts them.

use std::net::{TcpListener, TcpStream};

use hectare_tests::cluster::Process;

use super::*;

#[test]
fn a_standby_passes_connections_on_and_then_leads() {
    let mut cluster = Cluster::only_etcd();
    cluster.start_coordinator(cluster.coordinator_command().arg("--advertise=127.0.0.1"));
    let other = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut command = cluster.coordinator_command_at(&other);
    let _standby = Process::start(command.arg("--advertise=localhost"), cluster.path("standby.log"));
    eventually("the standby listens", || TcpStream::connect(&other).is_ok());

    cluster.settings = vec![("HECTARE_COORDINATOR", format!("http://{other}"))];
    cluster.start_worker("w1", &[]);
    let folder = cluster.folder("relayed", "resource \"terraform_data\" \"a\" {}");
    assert!(folder.apply().contains("1 added"));
    assert!(!cluster.log("standby").contains("leading, and"));

    cluster.coordinator.as_ref().unwrap().signal("TERM");
    eventually("the standby leads", || cluster.log("standby").contains("leading, and"));
    assert_eq!(folder.run(&["plan", "-detailed-exitcode"]).code, Some(0));
}

/// As the Helm chart starts them.
#[test]
fn coordinators_on_every_address_serve_and_relay_over_both_versions_of_ip() {
    hectare_tests::network::in_private_network(|_| {
        let mut cluster = Cluster::only_etcd();
        let on_every_address = |port: u16| {
            let mut command = cluster.coordinator_command_at(&format!("[::]:{port}"));
            command.args(["--advertise=::1", "--allow-plaintext"]);
            command
        };
        let [mut leader, mut standby] = [7420, 7430].map(on_every_address);
        cluster.start_coordinator(&mut leader);
        let _standby = Process::start(&mut standby, cluster.path("standby.log"));
        eventually("the standby listens", || TcpStream::connect("[::1]:7430").is_ok());
        for address in ["127.0.0.1:7420", "[::1]:7420", "127.0.0.1:7430", "[::1]:7430"] {
            cluster.settings = vec![("HECTARE_COORDINATOR", format!("http://{address}"))];
            assert_eq!(cluster.folder("s", "").json(&["runs", "list", "-json"]), serde_json::json!([]));
        }
    });
}
