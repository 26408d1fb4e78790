//! A worker's health and metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hectare_telemetry::Monitored;
use hectare_telemetry::metrics::{PROVIDER_CALLS, Scrape};
use tokio::sync::Semaphore;

static IS_READY: AtomicBool = AtomicBool::new(false);

pub struct Monitor {
    pub slots: u16,
    pub free_slots: Arc<Semaphore>,
}

/// A worker is ready while it has joined, and is not draining.
pub fn set_ready(is_ready: bool) {
    IS_READY.store(is_ready, Ordering::Relaxed);
}

impl Monitored for Monitor {
    fn check(&self, name: &str) -> Option<bool> {
        (name == "ready").then(|| IS_READY.load(Ordering::Relaxed))
    }

    async fn measure(&self, scrape: &mut Scrape) {
        let busy = u64::from(self.slots).saturating_sub(self.free_slots.available_permits() as u64);
        scrape.gauge("worker_ready", "1 if it has joined and is not draining", IS_READY.load(Ordering::Relaxed).into());
        scrape.gauge("worker_busy_slots", "The tasks that it is running", busy);
        scrape.durations(&PROVIDER_CALLS);
    }
}
