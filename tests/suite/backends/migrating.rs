//! The steps of docs/migrating.md, from a remote backend onto a cluster and back.

use hectare_tests::cluster::{ADMIN_TOKEN, Cluster};

use super::*;

#[test]
fn an_estate_goes_onto_a_cluster_and_back_with_peer() {
    let server = Server::stand_in(&[]);
    let cluster = Cluster::with_workers(1);
    let checkout = || Runner::new(&server, &stand_ins::gcs("b"), COUNTED);
    let on_cluster = [("HECTARE_COORDINATOR", &*cluster.settings[0].1), ("HECTARE_TOKEN", ADMIN_TOKEN)];
    let theirs = checkout();
    theirs.ok("tofu", "init");
    theirs.ok("tofu", "apply -auto-approve");

    let moving_in = checkout().with(&on_cluster).with(&[("HECTARE_STATE", "estate")]);
    assert_says(&moving_in.refused(HECTARE, "plan"), "-migrate-state");
    moving_in.ok(HECTARE, "init -migrate-state -force-copy");
    moving_in.ok(HECTARE, "plan -detailed-exitcode");
    assert_says(&moving_in.ok(HECTARE, "apply -auto-approve -var=n=3"), "2 added");

    let moving_out = checkout().with(&on_cluster).with(&[("HECTARE_STATE", "estate")]);
    moving_out.ok(HECTARE, "init");
    moving_out.ok(HECTARE, "recover");
    moving_out.with(&[("HECTARE_STATE", "")]).ok(HECTARE, "init -migrate-state -force-copy");
    theirs.ok("tofu", "init");
    theirs.ok("tofu", "plan -detailed-exitcode -var=n=3");
}
