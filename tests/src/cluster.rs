//! A cluster on loopback: a real etcd, a coordinator and workers, each with a folder of its own.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Folder, Ran, binary, eventually};

pub const ADMIN_TOKEN: &str = "the-token-of-the-first-admin";
pub const WORKER_TOKEN: &str = "the-token-of-the-first-worker";
pub const STATE_KEY: &str = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";

/// The leases of the tests that wait for one to run out. A process on a busy machine must still be able to keep them, so
/// all other tests have the defaults, which they never wait for.
pub const SHORT_LEASES: Leases = Leases { leader: 3, worker: 6 };

/// The coordinator's `--leader-lease` and `--worker-lease`, in seconds.
#[derive(Clone, Copy)]
pub struct Leases {
    pub leader: u64,
    pub worker: u64,
}

pub struct Cluster {
    pub workers: Vec<Process>,
    pub coordinator: Option<Process>,
    /// What clients get in their environment, beside a token.
    pub settings: Vec<(&'static str, String)>,
    pub address: String,
    pub etcd_url: String,
    pub etcd: Option<Process>,
    pub standby: Option<Process>,
    /// What coordinators are started with from now on, if not with the defaults.
    pub leases: Option<Leases>,
    etcd_command: Command,
    folder: TempDir,
}

/// A process that is killed when this is dropped.
pub struct Process(pub Child);

impl Leases {
    pub fn arguments(self) -> [String; 2] {
        [format!("--leader-lease={}", self.leader), format!("--worker-lease={}", self.worker)]
    }
}

impl Cluster {
    pub fn with_workers(count: usize) -> Cluster {
        Cluster::start(None, count)
    }

    pub fn with_short_leases(workers: usize) -> Cluster {
        Cluster::with_leases(SHORT_LEASES, workers)
    }

    pub fn with_leases(leases: Leases, workers: usize) -> Cluster {
        Cluster::start(Some(leases), workers)
    }

    fn start(leases: Option<Leases>, count: usize) -> Cluster {
        let mut cluster = Cluster::only_etcd();
        cluster.leases = leases;
        cluster.start_coordinator(&mut cluster.coordinator_command());
        (1..=count).for_each(|number| cluster.start_worker(&format!("w{number}"), &[]));
        cluster
    }

    pub fn only_etcd() -> Cluster {
        Cluster::only_etcd_with(&[])
    }

    /// Starts etcd with more arguments, and nothing else.
    pub fn only_etcd_with(arguments: &[&str]) -> Cluster {
        let folder = TempDir::new().expect("a temporary folder");
        let [client, peer, address] = free_addresses();
        let etcd_url = format!("http://{client}");
        let mut etcd_command = Command::new("etcd");
        etcd_command
            .arg("--data-dir")
            .arg(folder.path().join("etcd"))
            .args(["--listen-peer-urls", &format!("http://{peer}")]);
        etcd_command.args(["--listen-client-urls", &etcd_url, "--advertise-client-urls", &etcd_url]).args(arguments);
        // A lone member elects itself after a random part of this time.
        etcd_command.args(["--heartbeat-interval=20", "--election-timeout=100"]);
        let settings = vec![("HECTARE_COORDINATOR", format!("http://{address}"))];
        let mut cluster = Cluster {
            workers: Vec::new(),
            coordinator: None,
            settings,
            address,
            etcd_url,
            etcd: None,
            standby: None,
            leases: None,
            etcd_command,
            folder,
        };
        cluster.restart_etcd();
        cluster
    }

    pub fn with_standby(workers: usize) -> Cluster {
        Cluster::with_standby_and(&[], workers)
    }

    /// The coordinator is started with more arguments.
    pub fn with_arguments(arguments: &[&str], workers: usize) -> Cluster {
        let mut cluster = Cluster::only_etcd();
        cluster.start_coordinator(cluster.coordinator_command().args(arguments));
        (1..=workers).for_each(|number| cluster.start_worker(&format!("w{number}"), &[]));
        cluster
    }

    /// The leader is started with more arguments. The standby hosts runners for it.
    pub fn with_standby_and(arguments: &[&str], workers: usize) -> Cluster {
        let mut cluster = Cluster::with_arguments(arguments, 0);
        let [other] = free_addresses();
        cluster.settings[0].1 += &format!(",http://{other}");
        let mut standby = cluster.coordinator_command_at(&other);
        cluster.standby = Some(Process::start(standby.envs(cluster.settings.clone()), cluster.path("standby.log")));
        let candidates = || cluster.etcdctl(&["get", "--prefix", "--keys-only", "/hectare/leader/"]).succeeded();
        eventually("the second stands by", || candidates().split_whitespace().count() == 2);
        eventually("it hosts runners", || cluster.log("coordinator").contains("a standby hosts runners"));
        (1..=workers).for_each(|number| cluster.start_worker(&format!("w{number}"), &[]));
        cluster
    }

    /// Starts etcd, after killing it if it runs.
    pub fn restart_etcd(&mut self) {
        self.etcd = None;
        let log = self.path("etcd.log");
        self.etcd = Some(Process::start(&mut self.etcd_command, log));
        eventually("etcd answers", || self.etcdctl(&["endpoint", "health"]).code == Some(0));
    }

    /// Replaces all that etcd holds by a backup.
    pub fn restore_etcd(&mut self, backup: &std::path::Path) {
        self.etcd = None;
        std::fs::remove_dir_all(self.path("etcd")).expect("etcd's folder");
        let [backup, folder] = [backup.into(), self.path("etcd")].map(|path| path.display().to_string());
        self.etcdctl(&["snapshot", "restore", &backup, "--data-dir", &folder]).succeeded();
        self.restart_etcd();
    }

    /// Kills the only coordinator. Its lease is revoked too, so that the next need not wait for that to run out.
    pub fn kill_coordinator(&mut self) {
        self.coordinator = None;
        for lease in self.etcdctl(&["lease", "list"]).succeeded().lines().skip(1) {
            self.etcdctl(&["lease", "revoke", lease]);
        }
    }

    pub fn restart_coordinator(&mut self) {
        self.kill_coordinator();
        self.start_coordinator(&mut self.coordinator_command());
    }

    pub fn coordinator_command(&self) -> Command {
        self.coordinator_command_at(&self.address)
    }

    pub fn coordinator_command_at(&self, address: &str) -> Command {
        let mut command = Command::new(binary("hectare-coordinator"));
        command.args(["--listen", address, "--etcd", &self.etcd_url]).env("HECTARE_STATE_KEY", STATE_KEY);
        command.env("HECTARE_TOKEN", ADMIN_TOKEN).env("HECTARE_WORKER_TOKEN", WORKER_TOKEN);
        command.args(self.leases.into_iter().flat_map(Leases::arguments));
        command
    }

    pub fn start_coordinator(&mut self, command: &mut Command) {
        self.coordinator = Some(Process::start(command, self.path("coordinator.log")));
        eventually("the coordinator leads", || self.log("coordinator").contains("listening"));
    }

    pub fn worker_command(&self, name: &str) -> Command {
        let mut command = Command::new(binary("hectare-worker"));
        command.args(["--name", name, "--work-dir"]).arg(self.path(name)).envs(self.settings.clone());
        command.env("HECTARE_WORKER_TOKEN", WORKER_TOKEN).env("WORKER", name).envs(crate::fake::environment());
        command
    }

    /// The worker's provisioners find its name in `WORKER`.
    pub fn start_worker(&mut self, name: &str, arguments: &[&str]) {
        let log = self.path(&format!("{name}.log"));
        self.workers.push(Process::start(self.worker_command(name).args(arguments), log));
        eventually("the worker joins", || self.log(name).contains("joined"));
    }

    /// A root module whose commands run on this cluster, as its admin.
    pub fn folder(&self, state: &str, main: &str) -> Folder {
        let mut folder = Folder::with_main(main);
        folder.environment = self.settings.clone();
        folder.environment.extend([("HECTARE_TOKEN", ADMIN_TOKEN.into()), ("HECTARE_STATE", state.into())]);
        folder
    }

    pub fn etcdctl(&self, arguments: &[&str]) -> Ran {
        let mut command = Command::new("etcdctl");
        command.env("ETCDCTL_API", "3").args(["--endpoints", &self.etcd_url]).args(arguments);
        command.output().expect("etcdctl starts").into()
    }

    /// The keys in etcd that start with `prefix`, which follows the coordinator's own.
    pub fn keys(&self, prefix: &str) -> Vec<String> {
        let listed = self.etcdctl(&["get", "--prefix", "--keys-only", &format!("/hectare/v1/{prefix}")]).succeeded();
        listed.split_whitespace().map(String::from).collect()
    }

    /// A place that the test and all processes of the cluster can reach.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn log(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(&format!("{name}.log"))).unwrap_or_default()
    }
}

/// Says whether the process was there.
pub fn signal(process: u32, name: &str) -> bool {
    let script = ["-c", "kill -s \"$0\" \"$1\"", name, &process.to_string()];
    Command::new("sh").args(script).status().expect("a shell").success()
}

pub fn free_addresses<const N: usize>() -> [String; N] {
    [(); N].map(|()| crate::free_address())
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            ["coordinator", "w1", "w2"].iter().for_each(|name| eprintln!("--- {name}\n{}", self.log(name)));
        }
    }
}

impl Process {
    pub fn start(command: &mut Command, log: PathBuf) -> Process {
        let log = File::create(log).expect("a writable folder");
        command.stdin(Stdio::null()).stdout(log.try_clone().expect("a second handle")).stderr(log);
        Process(command.spawn().expect("the program starts"))
    }

    /// `name` is as `kill` takes it: `TERM`, `STOP`.
    pub fn signal(&self, name: &str) {
        assert!(signal(self.0.id(), name));
    }

    /// The ids of its children, which for a coordinator are its runners.
    pub fn children(&self) -> Vec<u32> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.0.id())).expect("a running process").flatten();
        let lists = Vec::from_iter(threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("children"))));
        lists.iter().flat_map(|list| list.split_whitespace().flat_map(str::parse)).collect()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the process ends", || self.0.try_wait().expect("a child").is_some());
        self.0.wait().expect("a child").code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Folder {
    /// Starts a command with `-detach`, and gives its run's id.
    pub fn detach(&self, arguments: &[&str]) -> String {
        self.ok(&[&arguments[..1], &["-detach"], &arguments[1..]].concat()).trim_end().into()
    }

    pub fn run_info(&self, id: &str) -> Value {
        self.json(&["runs", "show", "-json", id])
    }

    pub fn await_status(&self, id: &str, status: &str) {
        eventually(status, || self.run_info(id)["status"] == status);
    }
}
