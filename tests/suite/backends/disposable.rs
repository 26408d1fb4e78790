//! A journal that stays on a runner which is thrown away: the remote document alone must keep creates from being repeated.

use hectare_tests::cluster::Process;

use super::*;

fn backends(server: &Server) -> [(String, &'static str); 2] {
    [(stand_ins::http(server, "job"), ""), (stand_ins::gcs("b"), "local")]
}

fn unlocked(server: &Server, backend: &str, journal: &str, main: &str) -> Runner {
    let fresh = Runner::new(server, backend, main).with(&[("HECTARE_JOURNAL", journal)]);
    fresh.ok(HECTARE, &format!("force-unlock -force {}", fresh.lock_id()));
    fresh
}

#[test]
fn another_folder_makes_nothing_twice_after_a_kill() {
    let server = Server::stand_in(&[]);
    for (backend, journal) in backends(&server) {
        let place = Folder::with_main("");
        let cloud = Cloud(place.path().into());
        let main = crate::cluster::things(&cloud, "t", 150);
        let job = Runner::new(&server, &backend, &main).with(&[("HECTARE_JOURNAL", journal)]);
        let mut apply = job.command(HECTARE, "apply -auto-approve").stdout(Stdio::null()).spawn().unwrap();
        eventually("many objects are made", || cloud.objects().len() >= 80 || apply.try_wait().unwrap().is_some());
        cloud.hold();
        kill(apply);
        cloud.release();
        let doubts = |runner: &Runner| runner.ok(HECTARE, "recover -json").matches("\"address\"").count();
        // With its journal, the same folder knows which of the creates that were named ahead were really sent.
        assert!(doubts(&job) <= 20);

        let fresh = unlocked(&server, &backend, journal, &main);
        fresh.command(HECTARE, "apply -auto-approve").output().unwrap();
        assert!(cloud.objects().iter().all(|id| id.ends_with("-1")), "{:?}", cloud.objects());
        assert_eq!(fresh.ok(HECTARE, "state list").lines().count() + doubts(&fresh), 150);
    }
}

#[test]
fn the_first_signal_writes_what_is_finished() {
    let server = Server::stand_in(&[]);
    for (backend, journal) in backends(&server) {
        let place = Folder::with_main("");
        let slow = r#"
            resource "terraform_data" "slow" {
              depends_on = [fake_thing.many]
              provisioner "local-exec" { command = "touch started; while [ -e started ]; do sleep 0.05; done" }
            }"#;
        let main = crate::cluster::things(&Cloud(place.path().into()), "t", 50) + slow;
        let job = Runner::new(&server, &backend, &main).with(&[("HECTARE_JOURNAL", journal)]);
        let apply = Process::start(&mut job.command(HECTARE, "apply -auto-approve"), place.path().join("log"));
        eventually("the provisioner starts", || job.folder.path().join("started").exists());
        apply.signal("TERM");
        let onlooker = Runner::new(&server, &backend, &main).with(&[("HECTARE_JOURNAL", journal)]);
        eventually("the document has them", || onlooker.ok(HECTARE, "state list").lines().count() == 51);
        drop((apply, job));
        assert_eq!(unlocked(&server, &backend, journal, &main).ok(HECTARE, "recover -json").trim(), "[]");
    }
}
