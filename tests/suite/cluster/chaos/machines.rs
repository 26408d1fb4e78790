//! Three members of etcd, two coordinators and three workers, each on a host of its own, and what can befall them.

use std::fs::File;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use hectare_tests::cluster::{ADMIN_TOKEN, Process, SHORT_LEASES, STATE_KEY, WORKER_TOKEN};
use hectare_tests::network::{HUB, Host, Network};
use hectare_tests::{Ran, binary, eventually, fake};
use rand::Rng;
use rand::rngs::StdRng;
use tempfile::TempDir;

const ETCD: [usize; 3] = [0, 1, 2];
const COORDINATORS: [usize; 2] = [3, 4];
const WORKERS: [usize; 3] = [5, 6, 7];
const NAMES: [&str; 8] = ["etcd1", "etcd2", "etcd3", "coordinator1", "coordinator2", "w1", "w2", "w3"];

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillLeader,
    KillEtcdMember,
    CutLeaderFromEtcd,
    KillWorker,
    /// The pause lasts past the leader's lease.
    PauseLeader,
    CutOffWorker,
    KillProviders,
    CutOffEtcdMember,
    KillSubmitter,
    PauseWorker,
    KillEtcd,
    CutLeaderFromWorkers,
    KillLeaderAndWorker,
    CutOffLeader,
}

pub struct Machines {
    nodes: Vec<Node>,
    pub folder: TempDir,
}

struct Node {
    process: Option<Process>,
    command: Command,
    log: PathBuf,
    host: Host,
}

impl Fault {
    pub const ALL: [Fault; 14] = [
        Fault::KillLeader,
        Fault::KillEtcdMember,
        Fault::CutLeaderFromEtcd,
        Fault::KillWorker,
        Fault::PauseLeader,
        Fault::CutOffWorker,
        Fault::KillProviders,
        Fault::CutOffEtcdMember,
        Fault::KillSubmitter,
        Fault::PauseWorker,
        Fault::KillEtcd,
        Fault::CutLeaderFromWorkers,
        Fault::KillLeaderAndWorker,
        Fault::CutOffLeader,
    ];
}

impl Machines {
    pub fn start(mut network: Network) -> Machines {
        let folder = TempDir::with_prefix("chaos-").unwrap();
        let node = |name: &str| {
            let log = folder.path().join(format!("{name}.log"));
            Node { process: None, command: Command::new(name), log, host: network.add_host() }
        };
        let mut machines = Machines { nodes: NAMES.map(node).into(), folder };
        for at in 0..NAMES.len() {
            machines.nodes[at].command = machines.nodes[at].host.adopt(&machines.command(at));
            machines.nodes[at].restart();
        }
        eventually("the workers join", || WORKERS.iter().all(|at| machines.nodes[*at].logged().contains("joined")));
        machines
    }

    pub fn coordinators(&self) -> String {
        self.urls(&COORDINATORS, 7420)
    }

    /// The keys that start with `prefix`, which follows the coordinators' own. None if etcd does not answer.
    pub fn keys(&self, prefix: &str) -> Option<Vec<String>> {
        let mut command = Command::new("etcdctl");
        command.args(["--endpoints", &self.urls(&ETCD, 2379), "get", "--prefix", "--keys-only"]);
        let ran = Ran::from(command.arg(format!("/hectare/v1/{prefix}")).output().unwrap());
        (ran.code == Some(0)).then(|| ran.stdout.split_whitespace().map(String::from).collect())
    }

    /// When it returns, every process runs and the network is whole again.
    pub fn suffer(&mut self, fault: Fault, chance: &mut StdRng) {
        let member = ETCD[chance.gen_range(0..3)];
        let worker = WORKERS[chance.gen_range(0..3)];
        // A fault may end within a worker's lease, or last past its grace.
        let a_while = Duration::from_secs(SHORT_LEASES.worker).mul_f64(chance.gen_range(0.2..2.0));
        match fault {
            Fault::KillLeader => self.kill(&[self.leader()], Duration::from_secs(1)),
            Fault::KillWorker => self.kill(&[worker], Duration::ZERO),
            Fault::KillLeaderAndWorker => self.kill(&[self.leader(), worker], Duration::ZERO),
            Fault::KillEtcdMember => self.kill(&[member], a_while / 5),
            Fault::KillEtcd => self.kill(&ETCD, a_while / 2),
            Fault::KillProviders => kill_children(self.nodes[worker].process().0.id(), "terraform-provi"),
            Fault::KillSubmitter => kill_children(std::process::id(), "hectare"),
            Fault::PauseLeader => {
                let (leader, other) = self.leader_and_other();
                self.nodes[leader].process().signal("STOP");
                self.await_leading(other);
                self.nodes[leader].process().signal("CONT");
                eventually("the old leader steps down", || !self.is_listening(leader));
            }
            Fault::PauseWorker => {
                self.nodes[worker].process().signal("STOP");
                sleep(a_while);
                self.nodes[worker].process().signal("CONT");
            }
            Fault::CutLeaderFromEtcd | Fault::CutOffLeader => {
                let (leader, other) = self.leader_and_other();
                if matches!(fault, Fault::CutOffLeader) {
                    self.cut(leader, &WORKERS);
                    self.nodes[leader].host.cut_from(HUB);
                }
                self.cut(leader, &ETCD);
                self.await_leading(other);
            }
            Fault::CutLeaderFromWorkers => self.cut_for(self.leader(), &WORKERS, a_while),
            Fault::CutOffWorker => self.cut_for(worker, &COORDINATORS, a_while),
            Fault::CutOffEtcdMember => self.cut_for(member, &[&ETCD[..], &COORDINATORS].concat(), a_while / 2),
        }
        for (node, name) in self.nodes.iter_mut().zip(NAMES) {
            node.host.mend();
            assert_eq!(node.process.as_mut().unwrap().0.try_wait().unwrap(), None, "{name} has ended");
        }
    }

    fn kill(&mut self, nodes: &[usize], absence: Duration) {
        nodes.iter().for_each(|at| self.nodes[*at].process = None);
        sleep(absence);
        nodes.iter().for_each(|at| self.nodes[*at].restart());
    }

    fn cut(&self, one: usize, others: &[usize]) {
        for other in others.iter().filter(|other| **other != one) {
            self.nodes[one].host.cut_from(&self.nodes[*other].host.address);
            self.nodes[*other].host.cut_from(&self.nodes[one].host.address);
        }
    }

    fn cut_for(&self, one: usize, others: &[usize], length: Duration) {
        self.cut(one, others);
        sleep(length);
    }

    fn leader(&self) -> usize {
        self.leader_and_other().0
    }

    fn leader_and_other(&self) -> (usize, usize) {
        let [first, second] = COORDINATORS;
        let mut leads = [false; 2];
        eventually("one leads", || {
            leads = COORDINATORS.map(|at| self.is_listening(at));
            leads[0] != leads[1]
        });
        if leads[0] { (first, second) } else { (second, first) }
    }

    fn await_leading(&self, at: usize) {
        eventually("the other leads", || self.is_listening(at));
    }

    fn is_listening(&self, at: usize) -> bool {
        let address = format!("{}:7420", self.nodes[at].host.address).parse().unwrap();
        TcpStream::connect_timeout(&address, Duration::from_secs(1)).is_ok()
    }

    fn command(&self, at: usize) -> Command {
        let name = NAMES[at];
        let own = self.folder.path().join(name);
        let mut command;
        if ETCD.contains(&at) {
            let client = self.urls(&[at], 2379);
            let peer = self.urls(&[at], 2380);
            let members = ETCD.map(|at| format!("{}={}", NAMES[at], self.urls(&[at], 2380))).join(",");
            command = Command::new("etcd");
            command.args(["--name", name, "--initial-cluster", &members, "--data-dir"]).arg(own);
            command.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
            command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        } else if COORDINATORS.contains(&at) {
            command = Command::new(binary("hectare-coordinator"));
            command.args(["--listen", &format!("{}:7420", self.nodes[at].host.address), "--allow-plaintext"]);
            command.args(SHORT_LEASES.arguments());
            command.args(["--etcd", &self.urls(&ETCD, 2379), "--upkeep", "20"]).env("HECTARE_STATE_KEY", STATE_KEY);
            command.env("HECTARE_TOKEN", ADMIN_TOKEN).env("HECTARE_WORKER_TOKEN", WORKER_TOKEN);
        } else {
            command = Command::new(binary("hectare-worker"));
            command.args(["--name", name, "--work-dir"]).arg(own).envs(fake::environment());
            command.env("HECTARE_COORDINATOR", self.coordinators()).env("HECTARE_WORKER_TOKEN", WORKER_TOKEN);
        }
        command
    }

    fn urls(&self, nodes: &[usize], port: u16) -> String {
        nodes.iter().map(|at| format!("http://{}:{port}", self.nodes[*at].host.address)).collect::<Vec<_>>().join(",")
    }
}

impl Drop for Machines {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.folder.disable_cleanup(true);
            eprintln!("the logs are in {}", self.folder.path().display());
        }
    }
}

impl Node {
    fn restart(&mut self) {
        let log = File::options().create(true).append(true).open(&self.log).unwrap();
        self.command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        self.process = Some(Process(self.command.spawn().unwrap()));
    }

    fn process(&self) -> &Process {
        self.process.as_ref().unwrap()
    }

    fn logged(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }
}

/// `name` is as the kernel has it, cut to 15 bytes.
fn kill_children(parent: u32, name: &str) {
    for process in std::fs::read_dir("/proc").unwrap().flatten() {
        let status = std::fs::read_to_string(process.path().join("status")).unwrap_or_default();
        if status.starts_with(&format!("Name:\t{name}\n")) && status.contains(&format!("PPid:\t{parent}\n")) {
            Command::new("sh").args(["-c", "kill -s KILL $0"]).arg(process.file_name()).output().unwrap();
        }
    }
}
