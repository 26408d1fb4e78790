//! The fake cloud: one file for each object, and a record of every call. Without a folder it keeps nothing.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hectare_test_provider::Call;
use hectare_value::Value;

use crate::STOPPED;
use crate::wire::{number, text};

const POLL: Duration = Duration::from_millis(5);

pub struct Cloud {
    pub config: Value,
    folder: Option<PathBuf>,
    /// What real providers use against their API's lost updates. It is no guard against another process.
    groups: Mutex<()>,
}

/// Records the call's end when it is dropped.
pub struct Running<'a>(&'a Cloud, Call);

impl Cloud {
    pub fn new(config: Value) -> Cloud {
        let folder = Some(text(&config, "cloud")).filter(|path| !path.is_empty()).map(PathBuf::from);
        for part in folder.iter().flat_map(|folder| [folder.join("objects"), folder.join("groups")]) {
            fs::create_dir_all(part).expect("a writable cloud");
        }
        leak(number(&config, "ballast_mb").unwrap_or(0) << 20);
        Cloud { config, folder, groups: Mutex::new(()) }
    }

    pub fn call(&self, verb: &str, name: &str) -> Running<'_> {
        leak(number(&self.config, "leak_kb").unwrap_or(0) << 10);
        let call = Call {
            verb: verb.into(),
            name: name.into(),
            account: text(&self.config, "account").into(),
            pid: std::process::id(),
            parent: std::os::unix::process::parent_id(),
            directory: std::env::current_dir().unwrap_or_default(),
            memory: resident_memory().unwrap_or(0),
            start: unique_time(),
            end: None,
        };
        self.record(&call);
        Running(self, call)
    }

    /// A line without times or process ids, so that a recorded case can hold it.
    pub fn trace(&self, line: &str) {
        self.append("trace", line);
    }

    /// Takes the first free id, so a create that was repeated shows.
    pub fn reserve(&self, name: &str) -> String {
        let is_free = |id: &String| match self.object(id).map(File::create_new) {
            Some(Err(error)) if error.kind() == ErrorKind::AlreadyExists => false,
            created => created.transpose().map(|_| true).expect("a writable cloud"),
        };
        (1..).map(|serial| format!("{name}-{serial}")).find(is_free).expect("a free id")
    }

    pub fn store(&self, id: &str, json: &str) {
        let Some((folder, file)) = self.folder.as_ref().zip(self.object(id)) else { return };
        let draft = folder.join(format!("draft-{}-{id}", std::process::id()));
        fs::write(&draft, json).and_then(|()| fs::rename(draft, file)).expect("a writable cloud");
    }

    pub fn load(&self, id: &str) -> Option<String> {
        fs::read_to_string(self.object(id)?).ok().filter(|json| !json.is_empty())
    }

    pub fn remove(&self, id: &str) {
        drop(self.object(id).map(fs::remove_file));
    }

    pub fn ids(&self) -> Vec<String> {
        self.folder.iter().flat_map(|folder| hectare_test_provider::Cloud(folder.clone()).objects()).collect()
    }

    pub fn is_real(&self) -> bool {
        self.folder.is_some()
    }

    /// Reads the whole group, takes its time, and writes the whole group back.
    pub fn edit_group(&self, group: &str, edit: impl FnOnce(&mut Vec<String>)) {
        let Some(folder) = &self.folder else { return };
        let _alone = self.groups.lock();
        let mut members = hectare_test_provider::Cloud(folder.clone()).members(group);
        edit(&mut members);
        sleep(Duration::from_millis(2));
        fs::write(folder.join("groups").join(group), members.join("\n")).expect("a writable cloud");
    }

    /// Sleeps for as long as the subject says, or else the provider. False if Stop cut that short.
    pub fn delay(&self, setting: &str, subject: &Value) -> bool {
        let length = Duration::from_millis(number(subject, setting).or(number(&self.config, setting)).unwrap_or(0));
        let until = std::time::Instant::now() + length;
        while let Some(left) = until.checked_duration_since(std::time::Instant::now()) {
            if STOPPED.load(Relaxed) {
                return false;
            }
            sleep(left.min(10 * POLL));
        }
        true
    }

    /// False if Stop came first.
    pub fn wait_for_release(&self) -> bool {
        while self.folder.as_ref().is_some_and(|folder| folder.join("hold").exists()) {
            if STOPPED.load(Relaxed) {
                return false;
            }
            sleep(POLL);
        }
        true
    }

    fn object(&self, id: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join("objects").join(id))
    }

    fn record(&self, call: &Call) {
        self.append("calls.jsonl", &serde_json::to_string(call).expect("a directory in UTF-8"));
    }

    /// In one write, so that the lines of several processes do not mix.
    fn append(&self, name: &str, line: &str) {
        let Some(folder) = &self.folder else { return };
        let file = File::options().create(true).append(true).open(folder.join(name));
        file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes())).expect("a writable cloud");
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.1.end = Some(unique_time());
        self.0.record(&self.1);
    }
}

fn leak(bytes: u64) {
    std::hint::black_box(vec![1_u8; bytes as usize].leak());
}

fn resident_memory() -> Option<u64> {
    let pages: u64 = fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

fn unique_time() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
    let next = |last: u64| now.max(last + 1);
    LAST.fetch_update(Relaxed, Relaxed, |last| Some(next(last))).map_or(now, next)
}
