//! Stopping and killing an apply.

use std::process::{Child, Command, Stdio};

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
