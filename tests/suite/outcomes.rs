//! What an embedded run says of its results is true, and it leaves no secret where others can read it.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use hectare_tests::cluster::Process;
use hectare_tests::fake::Cloud;
use hectare_tests::{Folder, binary, eventually};

#[test]
fn an_apply_that_leaves_part_of_its_plan_undone_fails() {
    let managed = "resource \"fake_thing\" \"t\" {\ncount = tonumber(file(\"n\"))\nname = \"t${count.index}\"\n}\n";
    let read = "resource \"terraform_data\" \"first\" {}\n\
                data \"fake_echo\" \"d\" {\ncount = tonumber(file(\"n\"))\ninput = terraform_data.first.id\n}\n";
    let action = "action \"fake_note\" \"n\" {\ncount = tonumber(file(\"n\"))\nconfig { message = \"m\" }\n}\n";
    let both = format!("{managed}{read}");
    for (main, option) in
        [(both.as_str(), "-refresh=true"), (read, "-refresh=true"), (action, "-invoke=action.fake_note.n")]
    {
        let folder = Folder::with_main(main);
        folder.write("n", "2");
        folder.ok(&["plan", "-out=saved", option]);
        folder.write("n", "1");
        assert!(folder.refused(&["apply", "saved"]).contains("The plan no longer fits"), "{main}");
    }
}

#[test]
fn a_hangup_stops_an_apply_with_nothing_in_doubt_unless_it_runs_under_nohup() {
    for (launcher, code, made) in [(["env", "--default-signal=HUP"], 1, 10), (["env", "nohup"], 0, 12)] {
        let folder = Folder::with_main("");
        let cloud = Cloud(folder.path().join("cloud"));
        folder.write("main.tf", &crate::cluster::things(&cloud, "t", 12));
        cloud.hold();
        let mut command = Command::new(launcher[0]);
        command.arg(launcher[1]).arg(binary("hectare")).args(["apply", "-auto-approve"]).current_dir(folder.path());
        command.envs(hectare_tests::fake::environment()).stdin(Stdio::null());
        let mut apply = Process::start(&mut command, folder.path().join("log"));
        eventually("the first objects are made", || cloud.objects().len() == 10);
        apply.signal("HUP");
        eventually("it has heard", || code == 0 || folder.read("log").contains("Interrupted"));
        cloud.release();
        assert_eq!(apply.exit_code(), Some(code), "{}", folder.read("log"));
        assert_eq!((folder.addresses().len(), cloud.objects().len()), (made, made));
    }
}

#[test]
fn a_plan_file_is_private_also_when_it_replaces_a_file() {
    let folder = Folder::with_main("resource \"terraform_data\" \"a\" {}");
    let path = folder.path().join("saved");
    folder.write("saved", "");
    std::fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
    folder.ok(&["plan", "-out=saved"]);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}
