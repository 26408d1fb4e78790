//! Hosts with addresses and mounts of their own, on a private network that can be cut. It needs no privileges.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use crate::cluster::Process;
use crate::{Ran, eventually};

const IS_INSIDE: &str = "HECTARE_TEST_IN_NAMESPACES";

/// The test's own address.
pub const HUB: &str = "10.9.0.1";

pub struct Network {
    hosts: u8,
}

pub struct Host {
    pub address: String,
    /// Keeps its namespaces alive.
    keeper: Process,
}

/// Starts the calling test again in new namespaces, and runs `test` there. No process outlives it.
pub fn in_private_network(test: impl FnOnce(Network)) {
    if std::env::var_os(IS_INSIDE).is_some() {
        let setup =
            "ip link set lo up && ip link add hub type bridge && ip addr add $0/24 dev hub && ip link set hub up";
        run(Command::new("sh").args(["-c", setup, HUB]));
        return test(Network { hosts: 0 });
    }
    let mut again = Command::new("unshare");
    again.args(["--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]).env(IS_INSIDE, "1");
    // A shell is the first process, since that one has to collect the orphans of those that are killed.
    again.args(["sh", "-c", "\"$@\"; exit $?", "-"]).arg(std::env::current_exe().expect("a test knows its own path"));
    again.args(["--exact", "--include-ignored", std::thread::current().name().expect("a test's thread has its name")]);
    let is_watched = std::env::args().any(|argument| argument == "--nocapture");
    if is_watched {
        assert!(again.arg("--nocapture").status().expect("unshare starts").success());
    } else {
        assert!(run(&mut again).contains("1 passed"));
    }
}

impl Network {
    pub fn add_host(&mut self) -> Host {
        self.hosts += 1;
        let keeper =
            Process(Command::new("unshare").args(["--net", "--mount", "sleep", "infinity"]).spawn().expect("unshare"));
        let pid = keeper.0.id().to_string();
        let address = format!("10.9.0.{}", self.hosts + 1);
        eventually("the host exists", || std::fs::read(format!("/proc/{pid}/comm")).is_ok_and(|it| it == b"sleep\n"));
        let plug = "ip link add v$0 type veth peer name eth0 netns $0 && ip link set v$0 master hub up";
        run(Command::new("sh").args(["-c", plug, &pid]));
        let host = Host { address, keeper };
        let setup = "ip link set lo up && ip addr add $0/24 dev eth0 && ip link set eth0 up";
        run(host.command("sh").args(["-c", setup, &host.address]));
        host
    }
}

impl Host {
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--mount", "--target", &self.keeper.0.id().to_string()]).arg(program);
        command
    }

    /// The same program, arguments and environment, on this host.
    pub fn adopt(&self, command: &Command) -> Command {
        let mut adopted = self.command(command.get_program());
        adopted.args(command.get_args()).envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        adopted
    }

    /// Here, the folder becomes an empty disk of this size, such as `64m`.
    pub fn mount_own(&self, folder: &Path, size: &str) {
        run(self.command("mount").args(["-t", "tmpfs", "-o", &format!("size={size}"), "none"]).arg(folder));
    }

    /// Nothing that it sends reaches that address, until `mend`.
    pub fn cut_from(&self, address: &str) {
        run(self.command("ip").args(["route", "replace", "blackhole", address]));
    }

    pub fn mend(&self) {
        run(self.command("ip").args(["route", "flush", "type", "blackhole"]));
    }
}

#[track_caller]
pub fn run(command: &mut Command) -> String {
    Ran::from(command.output().expect("the program starts")).succeeded()
}
