//! How much memory a worker's providers may use together. Past it, idle ones are ended and new ones wait.

use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// If none could start for this long, one starts all the same: those that hold the memory may be waiting for it.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct MemoryBudget {
    limit: u64,
    used: AtomicU64,
    waiting: AtomicUsize,
    last_admission: Mutex<Instant>,
}

/// What one process counts for.
pub(super) struct Share {
    budget: Arc<MemoryBudget>,
    bytes: u64,
}

impl MemoryBudget {
    pub fn new(bytes: u64) -> MemoryBudget {
        let last_admission = Mutex::new(Instant::now());
        MemoryBudget { limit: bytes, used: AtomicU64::new(0), waiting: AtomicUsize::new(0), last_admission }
    }

    /// The bytes in use, and the limit.
    pub fn usage(&self) -> (u64, u64) {
        (self.used.load(Relaxed), self.limit)
    }

    /// The estimate may change during the wait.
    pub(super) async fn admit(self: &Arc<Self>, estimate: impl Fn() -> u64) -> Share {
        let arrival = Instant::now();
        loop {
            if let Some(share) = self.try_admit(estimate(), arrival) {
                return share;
            }
            self.waiting.fetch_add(1, Relaxed);
            tokio::time::sleep(Duration::from_millis(50)).await;
            self.waiting.fetch_sub(1, Relaxed);
        }
    }

    fn try_admit(self: &Arc<Self>, estimate: u64, arrival: Instant) -> Option<Share> {
        let mut last = self.last_admission.lock().unwrap_or_else(PoisonError::into_inner);
        let used = self.used.load(Relaxed);
        (used == 0 || used + estimate <= self.limit || arrival.max(*last).elapsed() > LONGEST_WAIT).then(|| {
            *last = Instant::now();
            self.used.fetch_add(estimate, Relaxed);
            Share { budget: self.clone(), bytes: estimate }
        })
    }
}

/// Half of what the machine or the container has.
impl Default for MemoryBudget {
    fn default() -> MemoryBudget {
        // SAFETY: sysconf only reads a setting of the system.
        let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
        let machine = u64::try_from(pages).map_or(u64::MAX, |pages| pages * rustix::param::page_size() as u64);
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let container = cgroup_limit(Path::new("/sys/fs/cgroup"), &memberships);
        MemoryBudget::new(machine.min(container.unwrap_or(u64::MAX)) / 2)
    }
}

/// The lowest limit on this process's cgroup and those above it, in version 1 or 2. In a container the mount may show
/// only its own cgroup, as the root, while `memberships` gives the host's path to it.
fn cgroup_limit(mount: &Path, memberships: &str) -> Option<u64> {
    let lowest = |membership: &str| {
        let (controllers, path) = membership.split_once(':')?.1.split_once(':')?;
        let file = match controllers {
            "" => "memory.max",
            _ if controllers.split(',').any(|controller| controller == "memory") => "memory.limit_in_bytes",
            _ => return None,
        };
        let limit =
            |cgroup| fs::read_to_string(mount.join(controllers).join(cgroup).join(file)).ok()?.trim().parse().ok();
        Path::new(path.trim_start_matches('/')).ancestors().filter_map(limit).min()
    };
    memberships.lines().filter_map(lowest).min()
}

impl Share {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn set(&mut self, bytes: u64) {
        self.budget.used.fetch_add(bytes, Relaxed);
        self.budget.used.fetch_sub(std::mem::replace(&mut self.bytes, bytes), Relaxed);
    }

    pub fn is_wanted_back(&self) -> bool {
        self.budget.waiting.load(Relaxed) > 0 || self.budget.used.load(Relaxed) > self.budget.limit
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// In bytes, from a text such as `8G`.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.to_uppercase();
    let power = ["", "K", "M", "G", "T"].iter().position(|known| *known == unit.trim_end_matches(['B', 'I']));
    let size = number.parse::<u64>().ok().zip(power).and_then(|(number, power)| number.checked_mul(1 << (10 * power)));
    size.ok_or("a size is a whole number and K, M, G or T")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_limit_is_found_in_either_version_of_cgroups_and_at_any_level() {
        let limit = |memberships, files: &[(&str, &str)]| {
            let mount = tempfile::tempdir().unwrap();
            for (name, content) in files {
                std::fs::create_dir_all(mount.path().join(name).parent().unwrap()).unwrap();
                std::fs::write(mount.path().join(name), content).unwrap();
            }
            super::cgroup_limit(mount.path(), memberships)
        };
        assert_eq!(limit("0::/\n", &[("memory.max", "512\n")]), Some(512));
        assert_eq!(limit("0::/\n", &[("memory.max", "max\n")]), None);
        assert_eq!(limit("0::/a/b\n", &[("a/memory.max", "256\n"), ("a/b/memory.max", "512\n")]), Some(256));
        let version_1 = "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n0::/\n";
        assert_eq!(limit(version_1, &[("memory/memory.limit_in_bytes", "128\n")]), Some(128));
        assert_eq!(limit(version_1, &[("memory/docker/1/memory.limit_in_bytes", "64\n")]), Some(64));
    }

    #[test]
    fn sizes_have_binary_units() {
        assert_eq!(["512", "8G", "2MiB"].map(super::parse_size), [Ok(512), Ok(8 << 30), Ok(2 << 20)]);
        assert!(["", "1.5G", "G", "99999999999T"].iter().all(|text| super::parse_size(text).is_err()));
    }
}
