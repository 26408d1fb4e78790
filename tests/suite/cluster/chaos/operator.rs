//! The user of the cluster: applies until the estate is whole, settles doubts by looking in the cloud, checks that the
//! state and the cloud agree, and then replaces every object.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use hectare_tests::Folder;
use hectare_tests::cluster::{ADMIN_TOKEN, Process};
use hectare_tests::fake::Cloud;
use serde_json::Value;

use super::machines::Machines;

const ACCOUNTS: usize = 3;
/// Far longer than any recovery takes. It only keeps a broken cluster from hanging the test.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Operator {
    folder: Folder,
    cloud: Cloud,
    logs: PathBuf,
    objects: usize,
    generation: usize,
    submitter: Option<Process>,
    applies: usize,
    pub failed_applies: usize,
    doubts: usize,
}

impl Operator {
    pub fn new(machines: &Machines, objects: usize) -> Operator {
        let mut folder = Folder::with_main("");
        let logs = machines.folder.path().to_owned();
        folder.environment = vec![
            ("HECTARE_COORDINATOR", machines.coordinators()),
            ("HECTARE_TOKEN", ADMIN_TOKEN.into()),
            ("HECTARE_STATE", "chaos".into()),
        ];
        let cloud = Cloud(logs.join("cloud"));
        let operator = Operator {
            folder,
            cloud,
            logs,
            objects,
            generation: Default::default(),
            submitter: Default::default(),
            applies: Default::default(),
            failed_applies: Default::default(),
            doubts: Default::default(),
        };
        operator.configure(700);
        operator
    }

    /// Until a write has taken effect that was not on its way already.
    pub fn await_progress(&mut self) {
        std::thread::sleep(Duration::from_millis(500));
        let before = self.cloud.objects();
        self.persevere("the apply moves", |operator| {
            if operator.keep_applying() {
                operator.generation += 1;
                operator.configure(700);
            }
            operator.cloud.objects() != before
        });
    }

    pub fn finish(&mut self) {
        self.configure(0);
        self.persevere("the estate is whole", Operator::keep_applying);
    }

    pub fn summary(&self) -> String {
        let Operator { applies, failed_applies, doubts, .. } = self;
        let creates = self.cloud.calls_to("create").len();
        format!(
            "{creates} creates, {applies} applies of which {failed_applies} failed, {doubts} doubts settled by hand"
        )
    }

    fn persevere(&mut self, what: &str, is_done: impl Fn(&mut Operator) -> bool) {
        let start = Instant::now();
        while !is_done(self) {
            assert!(start.elapsed() < PATIENCE, "never happened: {what}");
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    /// Each account has two blocks, of which the second depends on the first.
    fn configure(&self, write_ms: u32) {
        let mut text = String::new();
        for block in 0..2 * ACCOUNTS {
            let account = block % ACCOUNTS;
            let cloud = &self.cloud.0;
            let generation = self.generation;
            let count = self.count(block);
            let needs = block.checked_sub(ACCOUNTS).map(|it| format!("fake_thing.b{it}"));
            if needs.is_none() {
                text += &format!(
                    "provider \"fake\" {{\nalias = \"a{account}\"\ncloud = {cloud:?}\nwrite_ms = {write_ms}\n}}\n"
                );
            }
            text += &format!(
                "resource \"fake_thing\" \"b{block}\" {{\nprovider = fake.a{account}\ncount = {count}\n\
                 name = \"g{generation}b{block}n${{count.index}}\"\ndepends_on = [{}]\n}}\n",
                needs.unwrap_or_default()
            );
        }
        self.folder.write("main.tf", &text);
    }

    fn count(&self, block: usize) -> usize {
        (block..self.objects).step_by(2 * ACCOUNTS).count()
    }

    /// Whether this generation is whole. Any command may fail for want of a leader, and is then tried again later.
    fn keep_applying(&mut self) -> bool {
        if let Some(submitter) = &mut self.submitter {
            let Some(status) = submitter.0.try_wait().unwrap() else { return false };
            self.failed_applies += usize::from(status.code().is_some_and(|code| code != 0));
            self.submitter = None;
        }
        let is_over = |run: &Value| !run["finished_at"].is_null();
        if !self.ask(&["runs", "list", "-json"]).is_some_and(|runs| runs.as_array().unwrap().iter().all(is_over)) {
            return false;
        }
        let Some(Value::Array(doubts)) = self.ask(&["recover", "-json"]) else { return false };
        if !doubts.is_empty() {
            doubts.iter().for_each(|doubt| self.settle(doubt));
            return false;
        }
        if self.check() == Some(true) && self.folder.run(&["plan", "-detailed-exitcode"]).code == Some(0) {
            return true;
        }
        self.applies += 1;
        let log = self.logs.join(format!("apply{}.log", self.applies));
        self.submitter = Some(Process::start(&mut self.folder.command(&["apply", "-auto-approve"]), log));
        false
    }

    fn settle(&mut self, doubt: &Value) {
        let id = format!("{}-1", doubt["sent"]["name"].as_str().unwrap());
        let file = self.cloud.0.join("objects").join(&id);
        // A provider that was killed as it took the id has made nothing.
        if file.metadata().is_ok_and(|it| it.len() == 0) {
            std::fs::remove_file(&file).unwrap();
        }
        let verdict = if file.exists() { format!("-import={id}") } else { "-absent".into() };
        let settled = self.folder.run(&["recover", &verdict, doubt["address"].as_str().unwrap()]);
        self.doubts += usize::from(settled.code == Some(0));
    }

    /// With no run and no doubt, the state must name all that the cloud has. Gives whether that is the whole estate.
    fn check(&self) -> Option<bool> {
        let state = self.ask(&["state", "pull"])?;
        let instances = state["resources"].as_array()?.iter().flat_map(|it| it["instances"].as_array().unwrap());
        let stored: BTreeSet<_> = instances.map(|it| it["attributes"]["id"].as_str().unwrap()).collect();
        let made = self.cloud.objects();
        for id in &made {
            assert!(id.ends_with("-1"), "{id} was made twice");
            assert!(stored.contains(id.as_str()), "{id} is lost");
        }
        let current = made.iter().filter(|id| id.starts_with(&format!("g{}b", self.generation)));
        Some(current.count() == self.objects && stored.len() == self.objects)
    }

    fn ask(&self, arguments: &[&str]) -> Option<Value> {
        serde_json::from_str(&self.folder.run(arguments).stdout).ok()
    }
}
