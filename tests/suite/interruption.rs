//! An apply that is stopped or killed, or whose disk fills up.

use std::process::{Child, Command, Stdio};

use hectare_tests::cluster::Process;
use hectare_tests::fake::Cloud;
use hectare_tests::network::in_private_network;
use hectare_tests::{Folder, Ran, binary, eventually, script};

const SLOW: &str = r#"
resource "null_resource" "running" {
  provisioner "local-exec" { command = "touch started; while [ -e started ] && [ ! -e finish ]; do sleep 0.05; done" }
}
resource "null_resource" "later" { triggers = { after = null_resource.running.id } }
"#;

fn start_slow_apply(folder: &Folder) -> Child {
    let child =
        folder.command(&["apply", "-auto-approve"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    eventually("the provisioner starts", || folder.path().join("started").exists());
    child
}

#[test]
fn an_interrupt_waits_for_what_is_running_and_saves_it() {
    let folder = Folder::with_main(SLOW);
    let mut child = start_slow_apply(&folder);
    assert!(Command::new("kill").args(["-INT", &child.id().to_string()]).status().unwrap().success());
    let stdout = std::io::BufReader::new(child.stdout.take().unwrap());
    let mut lines = std::io::BufRead::lines(stdout).map(Result::unwrap);
    assert!(lines.any(|line| line.contains("Interrupt")));
    folder.write("finish", "");
    assert_eq!(child.wait().unwrap().code(), Some(1));
    let state = folder.json(&["state", "pull"]);
    assert_eq!(folder.addresses(), ["null_resource.running"]);
    assert_eq!(state["resources"][0]["instances"][0].get("status"), None);
}

#[test]
fn a_killed_apply_leaves_no_provider_and_taints_what_it_was_provisioning() {
    let folder = Folder::with_main(SLOW);
    let mut child = start_slow_apply(&folder);
    let providers = children(child.id(), "terraform-provider-null");
    assert_eq!(providers.len(), 1);
    child.kill().unwrap();
    child.wait().unwrap();
    eventually("the provider ends", || command_line(&providers[0]).is_empty());
    assert_eq!(folder.json(&["state", "pull"])["resources"][0]["instances"][0]["status"], "tainted");
}

#[test]
fn killed_applies_lose_nothing_and_make_nothing_twice() {
    Ran::from(script("crash").arg(binary("hectare")).args(["--kills", "3"]).output().unwrap()).succeeded();
}

#[test]
fn a_doubt_shows_arguments_that_the_plan_did_not_know_but_no_secret() {
    let folder = Folder::with_main(
        r#"resource "fake_thing" "a" { name = "a" }
           resource "fake_thing" "b" {
             name  = "after-${fake_thing.a.id}"
             value = sensitive(fake_thing.a.id)
             fault = "create_crash_after"
           }"#,
    );
    folder.refused(&["apply", "-auto-approve"]);
    let sent = &folder.json(&["recover", "-json"])[0]["sent"];
    assert_eq!((sent["name"].as_str(), sent["value"].as_str()), (Some("after-a-1"), None));
}

#[test]
fn an_apply_waits_while_its_disk_is_full() {
    in_private_network(|_| {
        let folder = Folder::with_main("");
        let disk = tempfile::TempDir::new().unwrap();
        let cloud = Cloud(folder.path().join("cloud"));
        hectare_tests::network::run(
            Command::new("mount").args(["-t", "tmpfs", "-o", "size=1m", "none"]).arg(disk.path()),
        );
        // Each result is longer than what may be left of the journal's last page.
        let things = crate::cluster::things(&cloud, "t", 25)
            .replace("count =", "value = join(\"\", [for n in range(200) : sha256(\"${count.index} ${n}\")])\ncount =");
        folder.write(
            "main.tf",
            &format!("terraform {{\nbackend \"local\" {{ path = {:?} }}\n}}\n{things}", disk.path().join("state")),
        );
        cloud.hold();
        let mut apply = Process::start(&mut folder.command(&["apply", "-auto-approve"]), folder.path().join("log"));
        eventually("the first objects are made", || cloud.objects().len() == 10);
        std::fs::write(disk.path().join("filler"), vec![1; 1 << 20]).unwrap_err();
        crate::cluster::assert_nothing_new_starts(&cloud);
        std::fs::remove_file(disk.path().join("filler")).unwrap();
        assert_eq!(apply.exit_code(), Some(0), "{}", folder.read("log"));
        assert_eq!((cloud.objects().len(), folder.addresses().len()), (25, 25));
    });
}

#[test]
#[ignore = "makes 260,000 objects: see docs/testing.md"]
fn an_apply_that_is_killed_after_its_journal_was_folded_loses_nothing() {
    let folder =
        Folder::with_main(&format!("resource \"terraform_data\" \"many\" {{ count = 260000 }}\n{SLOW}").replacen(
            "provisioner",
            "depends_on = [terraform_data.many]\nprovisioner",
            1,
        ));
    let mut apply = Process::start(&mut folder.command(&["apply", "-auto-approve"]), folder.path().join("log"));
    while !folder.path().join("started").exists() {
        assert_eq!(apply.0.try_wait().unwrap(), None);
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    drop(apply);
    let folded = folder.read("terraform.tfstate").matches("index_key").count();
    assert!((250_000..=260_000).contains(&folded), "{folded}");
    assert_eq!(folder.addresses().len(), 260_001);
}

fn children(parent: u32, named: &str) -> Vec<String> {
    let is_child = |pid: &String| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains(&format!("PPid:\t{parent}\n")) && command_line(pid).contains(named)
    };
    std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .filter(is_child)
        .collect()
}

/// Empty once the process has ended.
fn command_line(pid: &str) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default()
}
