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
