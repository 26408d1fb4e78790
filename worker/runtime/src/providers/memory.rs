//! How much memory a worker's providers may use together. Past it, idle ones are ended and new ones wait.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

/// After this a provider starts all the same: those that hold the memory may be waiting for it.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct MemoryBudget {
    limit: u64,
    used: AtomicU64,
    waiting: AtomicUsize,
}

/// What one process counts for.
pub(super) struct Share {
    budget: Arc<MemoryBudget>,
    bytes: u64,
}

impl MemoryBudget {
    pub fn new(bytes: u64) -> MemoryBudget {
        MemoryBudget { limit: bytes, used: AtomicU64::new(0), waiting: AtomicUsize::new(0) }
    }

    pub(super) async fn admit(self: &Arc<Self>, estimate: u64) -> Share {
        let deadline = Instant::now() + LONGEST_WAIT;
        let take = |used: u64| {
            (used == 0 || used + estimate <= self.limit || Instant::now() > deadline).then_some(used + estimate)
        };
        while self.used.fetch_update(Relaxed, Relaxed, take).is_err() {
            self.waiting.fetch_add(1, Relaxed);
            tokio::time::sleep(Duration::from_millis(50)).await;
            self.waiting.fetch_sub(1, Relaxed);
        }
        Share { budget: self.clone(), bytes: estimate }
    }
}

/// Half of what the machine or the container has.
impl Default for MemoryBudget {
    fn default() -> MemoryBudget {
        // SAFETY: sysconf only reads a setting of the system.
        let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
        let machine = u64::try_from(pages).map_or(u64::MAX, |pages| pages * rustix::param::page_size() as u64);
        let container =
            std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|max| max.trim().parse().ok());
        MemoryBudget::new(machine.min(container.unwrap_or(u64::MAX)) / 2)
    }
}

impl Share {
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
