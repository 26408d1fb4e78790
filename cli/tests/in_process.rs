//! Commands as calls of the library. This is one test, since it counts the threads and descriptors of its process.

#![cfg(target_os = "linux")]

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use hectare::{Mode, Process};

const CONFIG: &str = r#"
variable "word" { default = "default" }
resource "terraform_data" "a" { input = var.word }
output "word" { value = terraform_data.a.output }
"#;

#[test]
fn a_call_leaves_nothing_behind_for_the_next() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("main.tf"), CONFIG).unwrap();
    fs::write(folder.path().join("a.tftest.hcl"), "run \"a\" {}\n").unwrap();
    let chdir = format!("-chdir={}", folder.path().display());
    let directory = env::current_dir().unwrap();
    let threads = count("/proc/self/task");

    let round = || {
        let (code, output) = call(&[&chdir, "apply"], &[("TF_VAR_word", "given")], "yes\n");
        assert_eq!(code, 0, "{output}");
        assert_eq!(call(&[&chdir, "output", "-raw", "word"], &[], ""), (0, "given".into()));
        assert_eq!(call(&[&chdir, "console"], &[], "var.word\n"), (0, "\"default\"\n".into()));
        assert_eq!(call(&[&chdir, "plan", "-detailed-exitcode"], &[], "").0, 2);
        assert_eq!(call(&[&chdir, "test"], &[], "").0, 0);
        assert_eq!(call(&[&chdir, "destroy", "-auto-approve"], &[], "").0, 0);
        let (code, output) = call(&["plna"], &[], "");
        assert!(code == 1 && output.contains("Unknown command"), "{output}");
        assert_eq!(env::current_dir().unwrap(), directory);
        wait_until("the threads have ended", || count("/proc/self/task") <= threads);
    };
    // Tokio opens one pair of sockets for the whole process.
    round();
    let descriptors = count("/proc/self/fd");
    round();
    assert_eq!(count("/proc/self/fd"), descriptors);
}

/// Gives the exit code, and stdout and stderr as one text.
fn call(arguments: &[&str], environment: &[(&str, &str)], stdin: &str) -> (u8, String) {
    let output = Arc::new(Mutex::new(Vec::new()));
    let code = hectare::run(Process {
        arguments: arguments.iter().map(Into::into).collect(),
        environment: environment.iter().map(|(name, value)| (name.into(), value.into())).collect(),
        mode: Mode::Call { stdin: stdin.into(), stdout: output.clone(), stderr: output.clone() },
    });
    (code, String::from_utf8(output.lock().unwrap().clone()).unwrap())
}

fn count(folder: &str) -> usize {
    fs::read_dir(folder).unwrap().count()
}

fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(30), "timed out before {what}");
        thread::sleep(Duration::from_millis(10));
    }
}
