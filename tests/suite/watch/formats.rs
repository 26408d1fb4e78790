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

#[test]
fn a_state_of_the_first_release_has_no_attributes_until_its_next_plan_and_a_query_says_so() {
    let mut cluster = Cluster::only_etcd();
    load(&cluster, &hectare_tests::repository("tests/formats/etcd/1"));
    cluster.restart_coordinator();
    cluster.start_worker("w1", &[]);
    let folder = cluster.folder("doubtful", &thing("a", ""));
    let query = ["sql", "-csv", "select address, id from resources where state = 'doubtful'"];
    let before = folder.run(&query);
    assert_eq!(before.stdout, "address,id\nfake_thing.a,\n");
    assert!(before.stderr.contains("may be incomplete") && before.stderr.contains("doubtful"), "{}", before.stderr);
    folder.ok(&["plan"]);
    let after = folder.run(&query);
    assert!(after.stdout.contains("fake_thing.a,a-") && !after.stderr.contains("doubtful"), "{}", after.stderr);
}
