//! How much memory a worker's providers may use together. Past it, idle ones are ended and new ones wait.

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
        MemoryBudget::new(hectare_telemetry::machine_memory() / 2)
    }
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
