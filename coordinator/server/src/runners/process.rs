//! Starts this machine's runner processes, and ends those that pass a budget.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::{oneshot, watch};

use crate::lock;

/// The only argument of a coordinator's program that is to be a runner.
pub const ARGUMENT: &str = "--runner";

const PERIOD: Duration = Duration::from_millis(100);
/// A runner gets no other variable, since the coordinator's hold the cluster's secrets.
const PASSED_ON: [&str; 2] = ["LD_LIBRARY_PATH", "RUST_BACKTRACE"];

/// A runner on this machine or on a standby's. Dropping it kills the process.
pub struct Process {
    pub stream: Box<dyn Stream>,
    /// How much more CPU time it may use, counted from each change. It has none while it is idle.
    pub allowance: watch::Sender<Option<Duration>>,
    /// The sender is dropped if the process's host is lost.
    pub ending: oneshot::Receiver<Ending>,
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

/// Why a runner is gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    /// It has passed this many bytes.
    OutOfMemory(u64),
    OutOfTime,
    Crashed(String),
    /// It was within its budget, but its machine had no memory left.
    Crowded,
    HostLost,
}

pub struct Supervisor {
    /// The running program. An upgrade may replace the file at its path, and runners must have their leader's version.
    program: File,
    /// For each runner, and for all of them together with the coordinator.
    budget: u64,
    total_budget: u64,
    by_pid: Mutex<HashMap<u32, Watched>>,
}

struct Watched {
    allowance: watch::Receiver<Option<Duration>>,
    /// The CPU time at which it is ended.
    deadline: Option<Duration>,
    end: oneshot::Sender<Ending>,
}

impl Supervisor {
    /// Without a budget, each runner may have half of the machine's memory.
    pub fn start(budget: Option<u64>) -> io::Result<Arc<Supervisor>> {
        let machine = hectare_telemetry::machine_memory();
        let supervisor = Arc::new(Supervisor {
            program: File::open("/proc/self/exe")?,
            budget: budget.unwrap_or(machine / 2),
            // Past all of it, Kubernetes would kill the whole container.
            total_budget: machine / 8 * 7,
            by_pid: Mutex::default(),
        });
        tokio::spawn(keep_watch(Arc::downgrade(&supervisor)));
        Ok(supervisor)
    }

    pub fn spawn(self: &Arc<Self>) -> io::Result<Process> {
        let (near, far) = std::os::unix::net::UnixStream::pair()?;
        near.set_nonblocking(true)?;
        let stream = Box::new(UnixStream::from_std(near)?);
        let child =
            self.own_program("hectare-runner", ARGUMENT).stdin(OwnedFd::from(far)).stdout(Stdio::null()).spawn()?;
        let (allowance, allowed) = watch::channel(None);
        let (tell_ending, ending) = oneshot::channel();
        let supervising = self.clone().supervise(child, allowed);
        tokio::spawn(async move { tell_ending.send(supervising.await) });
        Ok(Process { stream, allowance, ending })
    }

    /// The coordinator's program in another part, under `name` and without the coordinator's secrets.
    pub fn own_program(&self, name: &str, argument: &str) -> Command {
        let mut command = Command::new(format!("/proc/{}/fd/{}", std::process::id(), self.program.as_raw_fd()));
        command.arg0(name).arg(argument).env_clear();
        command.envs(PASSED_ON.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command
    }

    /// For a coordinator that is about to replace its process, which could then not wait for them.
    pub fn kill_all(&self) {
        for pid in lock(&self.by_pid).keys().map(|pid| *pid as libc::pid_t) {
            // SAFETY: neither call takes any memory.
            unsafe {
                libc::kill(pid, libc::SIGKILL);
                libc::waitpid(pid, std::ptr::null_mut(), 0);
            }
        }
    }

    fn supervise(
        self: Arc<Self>,
        mut child: Child,
        mut allowance: watch::Receiver<Option<Duration>>,
    ) -> impl Future<Output = Ending> {
        let pid = child.id().unwrap_or_default();
        let (end, ended) = oneshot::channel();
        lock(&self.by_pid).insert(pid, Watched { allowance: allowance.clone(), deadline: None, end });
        async move {
            let dropped = async { while allowance.changed().await.is_ok() {} };
            let ending = tokio::select! {
                Ok(ending) = ended => ending,
                () = dropped => Ending::HostLost,
                status = child.wait() => Ending::Crashed(status.map_or_else(|error| error.to_string(), describe)),
            };
            lock(&self.by_pid).remove(&pid);
            let _ = child.kill().await;
            ending
        }
    }

    fn check_budgets(&self) {
        let mut by_pid = lock(&self.by_pid);
        if by_pid.values().all(|watched| watched.allowance.borrow().is_none()) {
            return;
        }
        let mut verdicts = Vec::new();
        let mut others = Vec::new();
        for (pid, watched) in by_pid.iter_mut() {
            let bytes = memory_of(*pid).unwrap_or(0);
            match watched.is_out_of_time(*pid) {
                Some(_) if bytes > self.budget => verdicts.push((*pid, Ending::OutOfMemory(self.budget))),
                Some(true) => verdicts.push((*pid, Ending::OutOfTime)),
                time => others.push((time.is_none(), bytes, *pid)),
            }
        }
        // Idle runners go first, and then the largest.
        others.sort();
        let mut total = memory_of(std::process::id()).unwrap_or(0) + others.iter().map(|it| it.1).sum::<u64>();
        while let Some((_, bytes, pid)) = others.pop_if(|_| total > self.total_budget) {
            total -= bytes;
            verdicts.push((pid, Ending::Crowded));
        }
        for (pid, ending) in verdicts {
            by_pid.remove(&pid).map(|watched| watched.end.send(ending));
        }
    }
}

impl Ending {
    /// Whether the run itself may not be the cause.
    pub fn is_worth_a_retry(&self) -> bool {
        matches!(self, Ending::Crowded | Ending::HostLost)
    }

    /// The end of a sentence about a run.
    pub fn explain(&self, cpu_time: Duration) -> String {
        match self {
            Ending::OutOfMemory(budget) => {
                format!("it needs more than {} MiB of memory, which is the coordinator's --runner-memory", budget >> 20)
            }
            Ending::OutOfTime => {
                format!(
                    "it needs more than {} s of CPU time, which is the coordinator's --runner-cpu-time",
                    cpu_time.as_secs()
                )
            }
            Ending::Crashed(how) => format!("its runner process crashed: {how}"),
            Ending::Crowded => "its coordinator's machine ran out of memory".into(),
            Ending::HostLost => "the standby coordinator that hosted it was lost".into(),
        }
    }
}

impl Watched {
    /// Gives none for an idle runner.
    fn is_out_of_time(&mut self, pid: u32) -> Option<bool> {
        let used = cpu_time_of(pid)?;
        if self.allowance.has_changed().ok()? {
            self.deadline = self.allowance.borrow_and_update().map(|allowance| used.saturating_add(allowance));
        }
        Some(used > self.deadline?)
    }
}

/// Turns this process into a runner, for the coordinator at the other end of its standard input.
pub fn become_runner() -> ! {
    become_helper("hectare-runner");
    let serve = || hectare_runner::serve(io::stdin().as_fd().try_clone_to_owned()?.into());
    let outcome = serve().inspect_err(|error| eprintln!("error: a runner cannot go on: {error:#}"));
    std::process::exit(outcome.is_err().into())
}

/// For a process that a coordinator has started, and that ends when the coordinator hangs up.
pub fn become_helper(name: &str) {
    // A terminal and systemd send these to all processes, and the coordinator needs its runners to wind down.
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: ignoring a signal runs no code.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    // The name is for `ps`. The score has the kernel kill this process rather than the coordinator.
    let _ = std::fs::write("/proc/self/comm", name);
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
}

async fn keep_watch(supervisor: Weak<Supervisor>) {
    while supervisor.upgrade().inspect(|supervisor| supervisor.check_budgets()).is_some() {
        tokio::time::sleep(PERIOD).await;
    }
}

fn describe(status: ExitStatus) -> String {
    match status.signal() {
        Some(libc::SIGKILL) => "it was killed, perhaps by the system for lack of memory".into(),
        _ => format!("it ended with {status}"),
    }
}

/// Without the program's own file, which all runners share.
fn memory_of(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

fn cpu_time_of(pid: u32) -> Option<Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let user_and_system = stat.rsplit(')').next()?.split_whitespace().skip(11).take(2);
    let ticks: u64 = user_and_system.map(|field| field.parse::<u64>().ok()).sum::<Option<_>>()?;
    // SAFETY: sysconf only reads a setting of the system.
    let ticks_in_a_second = u32::try_from(unsafe { libc::sysconf(libc::_SC_CLK_TCK) }).ok()?;
    Duration::from_secs(ticks).checked_div(ticks_in_a_second)
}
