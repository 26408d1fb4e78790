//! Runs hectare's commands in this process, in a temporary folder.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs, process, thread};

use anyhow::Context;
use hectare::{Mode, Process};
use tempfile::TempDir;

use crate::json::Json;

/// This only keeps a broken engine from hanging the tests.
const LONGEST_COMMAND: Duration = Duration::from_secs(120);

/// What a step sets beside the process's own environment.
pub type Variables = Vec<(OsString, OsString)>;

pub struct Folder {
    pub path: PathBuf,
    _directory: TempDir,
}

pub struct Ran {
    pub code: u8,
    pub stdout: String,
    pub stderr: String,
    command: String,
}

impl Folder {
    pub fn new() -> anyhow::Result<Folder> {
        let directory = TempDir::new()?;
        Ok(Folder { path: directory.path().canonicalize()?, _directory: directory })
    }

    pub fn write(&self, name: &str, text: &str) -> anyhow::Result<()> {
        let path = self.path.join(name);
        fs::create_dir_all(path.parent().context("a file needs a name")?)?;
        Ok(fs::write(path, text)?)
    }

    pub fn run(&self, arguments: &[&str], variables: &Variables) -> Ran {
        env::set_current_dir(&self.path).expect("the case's folder exists");
        let stdout = Arc::new(Mutex::new(Vec::new()));
        let stderr = Arc::new(Mutex::new(Vec::new()));
        let environment: BTreeMap<_, _> = env::vars_os().chain(variables.iter().cloned()).collect();
        let process = Process {
            arguments: arguments.iter().map(OsString::from).collect(),
            environment: environment.into_iter().collect(),
            mode: Mode::Call { stdin: Vec::new(), stdout: stdout.clone(), stderr: stderr.clone() },
        };
        let command = arguments.join(" ");
        let code = in_time(&command, || hectare::run(process));
        let text = |bytes: &Mutex<Vec<u8>>| String::from_utf8_lossy(&bytes.lock().unwrap()).into_owned();
        Ran { code, stdout: text(&stdout), stderr: text(&stderr), command }
    }
}

impl Ran {
    pub fn printed(&self) -> String {
        self.stdout.clone() + &self.stderr
    }

    pub fn document(&self) -> anyhow::Result<Json> {
        Json::parse(&self.stdout).with_context(|| format!("no JSON from `{}`: {}", self.command, self.stderr))
    }

    /// The `file:line` of each error in a stream of `-json` events.
    pub fn error_places(&self) -> anyhow::Result<BTreeSet<String>> {
        let mut places = BTreeSet::new();
        for line in self.stdout.lines().filter(|line| line.starts_with("{\"")) {
            let event = Json::parse(line)?;
            let diagnostic = &event["diagnostic"];
            let range = &diagnostic["range"];
            if diagnostic["severity"].is_text("error") && !range.is_empty() {
                let file = range["filename"].text().context("a range without a file")?;
                places.insert(format!("{file}:{}", range.required("start")?.required("line")?));
            }
        }
        Ok(places)
    }
}

/// Ends the process if the command does not return, since nothing else can stop it.
fn in_time(command: &str, run: impl FnOnce() -> u8) -> u8 {
    let (running, ended) = channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            if ended.recv_timeout(LONGEST_COMMAND) == Err(RecvTimeoutError::Timeout) {
                eprintln!("no answer in {LONGEST_COMMAND:?}: {command}");
                process::exit(1);
            }
        });
        let _running = running;
        run()
    })
}
