//! One estate is applied while coordinators, workers and etcd are killed and paused.
//!
//! `HECTARE_CHAOS=FAULTS,OBJECTS,SEED` makes the run longer, or repeats one.

use std::thread::sleep;
use std::time::Duration;

use hectare_tests::Folder;
use hectare_tests::cluster::{Cluster, Process};
use hectare_tests::fake::Cloud;

use super::placement::things;

#[test]
fn no_object_is_lost_or_made_twice() {
    let settings = std::env::var("HECTARE_CHAOS").unwrap_or("3,120,0".into());
    let [faults, objects, seed] = settings.split(',').map(|it| it.parse().unwrap()).collect::<Vec<usize>>()[..] else {
        panic!("HECTARE_CHAOS is FAULTS,OBJECTS,SEED");
    };
    let mut cluster = Cluster::with_standby(3);
    let cloud = Cloud(cluster.path("cloud"));
    let folder = cluster.folder("chaos", &things(&cloud, "t", objects).replace("write_ms = 20", "write_ms = 200"));
    let mut submitter = None;
    for fault in 0..faults {
        // Each fault comes a few objects into an apply.
        let goal = objects.min(cloud.objects().len() + 1 + (seed + 7 * fault) % (objects / faults).max(1));
        hectare_tests::eventually("the apply moves", || {
            keep_applying(&mut submitter, &cluster, &folder, &cloud);
            cloud.objects().len() >= goal
        });
        strike(&mut cluster, seed + fault);
    }
    hectare_tests::eventually("the estate is whole", || {
        keep_applying(&mut submitter, &cluster, &folder, &cloud)
            && folder.run(&["plan", "-detailed-exitcode"]).code == Some(0)
            && folder.ok(&["recover", "-json"]).trim() == "[]"
    });
    let mut expected: Vec<_> = (0..objects).map(|index| format!("t{index}-1")).collect();
    expected.sort();
    assert_eq!(cloud.objects(), expected, "HECTARE_CHAOS={settings}");
    assert_eq!(folder.addresses().len(), objects);
    hectare_tests::eventually("no lock is left", || {
        submitter.iter_mut().all(|it| it.0.try_wait().unwrap().is_some()) && cluster.keys("locks/").is_empty()
    });
}

fn strike(cluster: &mut Cluster, kind: usize) {
    eprintln!("fault {}", kind % 5);
    match kind % 5 {
        0 => cluster.kill_leader(),
        1 => cluster.restart_workers(),
        2 => cluster.restart_etcd(),
        3 => cluster.pause_leader(),
        _ => {
            cluster.workers.iter().for_each(|worker| worker.signal("STOP"));
            sleep(hectare_cluster::link::LEASE + Duration::from_secs(1));
            cluster.workers.iter().for_each(|worker| worker.signal("CONT"));
        }
    }
}

/// When an apply has ended, settles its doubts as a user would, by looking in the cloud, and starts the next.
fn keep_applying(submitter: &mut Option<Process>, cluster: &Cluster, folder: &Folder, cloud: &Cloud) -> bool {
    if submitter.as_mut().is_some_and(|running| running.0.try_wait().unwrap().is_none()) {
        return false;
    }
    let doubts: Vec<serde_json::Value> =
        serde_json::from_str(&folder.run(&["recover", "-json"]).stdout).unwrap_or_default();
    for address in doubts.iter().map(|doubt| doubt["address"].as_str().unwrap()) {
        let id = format!("t{}-1", address.trim_matches(|c: char| !c.is_ascii_digit()));
        let verdict = if cloud.objects().contains(&id) { format!("-import={id}") } else { "-absent".into() };
        folder.run(&["recover", &verdict, address]);
    }
    *submitter = Some(Process::start(&mut folder.command(&["apply", "-auto-approve"]), cluster.path("submitter.log")));
    true
}
