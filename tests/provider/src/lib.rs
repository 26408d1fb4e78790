//! Makes the test provider installable, and reads the cloud that it keeps on disk. See `../README.md`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

/// One call that a configured provider received.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// `configure`, `read`, `plan`, `create`, `update`, `delete`, `import`, `data`, `list`, `invoke`, `open`, `renew`,
    /// `close` or `stop`.
    pub verb: String,
    pub name: String,
    /// From the provider's configuration.
    pub account: String,
    pub pid: u32,
    /// The process that started the provider.
    pub parent: u32,
    /// The provider's working directory.
    pub directory: PathBuf,
    /// The provider's resident memory in bytes; zero where the system does not tell.
    pub memory: u64,
    /// Microseconds since 1970. No two calls of one process share it.
    pub start: u64,
    /// None while it runs, and for ever if the process died in it.
    pub end: Option<u64>,
}

/// The folder that a provider's `cloud` argument names.
pub struct Cloud(pub PathBuf);

/// Puts a build of the provider in a mirror of its own, as `hashicorp/fake` and `hashicorp/fake5`, and gives the
/// environment that points an engine at it.
pub fn environment_for(binary: &Path) -> Vec<(&'static str, OsString)> {
    let built = binary.metadata().and_then(|file| file.modified()).expect("a built provider");
    let stamp = built.duration_since(UNIX_EPOCH).expect("a time after 1970").as_nanos();
    let mirror = binary.with_file_name("fake-mirrors").join(stamp.to_string());
    let processor = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    let platform = format!("{}_{processor}", std::env::consts::OS.replace("macos", "darwin"));
    for host in ["registry.terraform.io", "registry.opentofu.org"] {
        for name in ["fake", "fake5"] {
            let package = mirror.join(format!("{host}/hashicorp/{name}/1.0.0/{platform}"));
            let link = package.join(format!("terraform-provider-{name}_v1.0.0"));
            let linked = fs::create_dir_all(&package).and_then(|()| fs::hard_link(binary, &link));
            assert!(link.exists(), "{linked:?}");
        }
    }
    vec![("TF_CLI_CONFIG_FILE", write_cli_configuration(&mirror).into()), ("TF_DISABLE_PLUGIN_TLS", "1".into())]
}

fn write_cli_configuration(mirror: &Path) -> PathBuf {
    let real = std::env::var_os("HECTARE_LAB").map(|lab| Path::new(&lab).join("mirror"));
    let mirrors: String = real
        .as_deref()
        .into_iter()
        .chain([mirror])
        .map(|path| format!("filesystem_mirror {{ path = {path:?} }}\n"))
        .collect();
    // Several tests may write it at once.
    let draft = NamedTempFile::new_in(mirror).expect("a writable mirror");
    let file = mirror.join("cli.tfrc");
    fs::write(&draft, format!("disable_checkpoint = true\nprovider_installation {{\n{mirrors}}}\n"))
        .expect("a writable mirror");
    draft.persist(&file).expect("a writable mirror");
    file
}

impl Cloud {
    /// In the order of their start.
    pub fn calls(&self) -> Vec<Call> {
        let log = fs::read_to_string(self.0.join("calls.jsonl")).unwrap_or_default();
        // Each call has a line at its start and one at its end, and the last line may be half written.
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Call>(line).ok());
        lines.map(|call| ((call.start, call.pid), call)).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    pub fn calls_to(&self, verb: &str) -> Vec<Call> {
        self.calls().into_iter().filter(|call| call.verb == verb).collect()
    }

    /// The ids of the objects that exist, sorted. A second object named `a` beside `a-1` is `a-2`.
    pub fn objects(&self) -> Vec<String> {
        let files = fs::read_dir(self.0.join("objects")).into_iter().flatten().flatten();
        // An empty file only reserves an id. A provider that is killed at that point has made nothing that can be imported.
        let files = files.filter(|file| !file.metadata().is_ok_and(|it| it.len() == 0));
        let mut ids: Vec<String> = files.map(|file| file.file_name().to_string_lossy().into_owned()).collect();
        ids.sort();
        ids
    }

    /// What `fake_member` resources have added to a group.
    pub fn members(&self, group: &str) -> Vec<String> {
        let text = fs::read_to_string(self.0.join("groups").join(group)).unwrap_or_default();
        text.lines().map(String::from).collect()
    }

    /// From now on, a write takes effect and then waits for `release` before it answers.
    pub fn hold(&self) {
        fs::create_dir_all(&self.0).and_then(|()| fs::write(self.0.join("hold"), "")).expect("a writable cloud");
    }

    pub fn release(&self) {
        fs::remove_file(self.0.join("hold")).expect("a cloud that is held");
    }
}

/// The most of these calls that ran at one moment.
pub fn peak(calls: &[Call]) -> usize {
    let mut edges: Vec<_> =
        calls.iter().flat_map(|call| [(call.start, 1), (call.end.unwrap_or(u64::MAX), -1)]).collect();
    edges.sort_unstable();
    let running = edges.into_iter().scan(0_isize, |running, (_, step)| {
        *running += step;
        Some(*running)
    });
    running.max().unwrap_or(0) as usize
}

/// For each process, one call from the start of its first to the end of its last.
pub fn lives(calls: Vec<Call>) -> Vec<Call> {
    let mut lives = BTreeMap::<u32, Call>::new();
    for call in calls {
        lives.entry(call.pid).and_modify(|life| life.end = life.end.max(call.end)).or_insert(call);
    }
    lives.into_values().collect()
}
