//! Backup and restore, by the steps of docs/operating.md.

use super::*;

#[test]
fn a_backup_restored_into_a_new_etcd_gives_an_empty_plan() {
    let old = Cluster::with_short_leases(1);
    let main = "resource \"random_id\" \"a\" {\ncount = 50\nbyte_length = 8\n}";
    let before = old.folder("estate", main);
    before.apply();
    let busy_main =
        format!("resource \"terraform_data\" \"late\" {{ depends_on = [terraform_data.gate] }}\n{}", gate(&old));
    let busy = old.folder("busy", &busy_main);
    let running = busy.detach(&["apply", "-auto-approve"]);
    await_gate(&old);
    let backup = before.path().join("snapshot.db");
    old.etcdctl(&["snapshot", "save", backup.to_str().unwrap()]).succeeded();
    open_gate(&old);
    busy.await_status(&running, "succeeded");
    let state = before.ok(&["state", "pull"]);
    drop(old);

    let mut new = Cluster::only_etcd();
    new.restore_etcd(&backup);
    new.start_coordinator(&mut new.coordinator_command());
    // The apply that the backup caught has since ended. If it went on, it would make its objects again.
    let busy = new.folder("busy", &busy_main);
    busy.ok(&["runs", "cancel", &running]);
    new.start_worker("w1", &[]);

    let after = new.folder("estate", main);
    assert_eq!(after.ok(&["state", "pull"]), state);
    assert_eq!(after.run(&["plan", "-detailed-exitcode"]).code, Some(0));
    busy.await_status(&running, "cancelled");
    assert_eq!(busy.addresses(), ["terraform_data.gate"]);
}
