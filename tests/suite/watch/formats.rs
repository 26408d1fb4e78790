//! What an earlier coordinator stored for watches must always open. `tests/formats/README.md` says what it holds.

use super::webhooks::Receiver;
use super::*;
use crate::cluster::formats::load;

#[test]
fn stored_watches_go_on_and_their_findings_history_and_messages_are_there() {
    let mut cluster = Cluster::only_etcd();
    load(&cluster, &hectare_tests::repository("tests/formats/watches/2"));
    let receiver = Receiver::start();
    std::fs::write(cluster.path("coordinator.hcl"), receiver.block("down", "events = [\"drift\"]")).unwrap();
    start_with_config(&mut cluster);
    cluster.start_worker("w1", &[]);
    assert_eq!(receiver.last_of(1, "drift")["state"], "drifted");

    let folder = cluster.folder("", "");
    eventually("it is read again", || folder.json(&["drift", "-json", "-state=watched"])[0]["status"] == "clean");
    let rows = |query: &str| folder.ok(&["sql", "-csv", query]);
    assert!(rows("select address, kind, since from drift").ends_with("\nfake_thing.a,deleted,2026-12-31T10:26:14Z\n"));
    assert!(rows("select action, approved_by from changes where state = 'watched'").ends_with("\ncreate,admin\n"));
    let attributes = rows("select attributes from resources where id = 'a-1'");
    assert!(attributes.contains("receipt") && !attributes.contains("hidden"), "{attributes}");
}
