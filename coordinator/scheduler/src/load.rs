//! How much work there is for each pool, and whether more workers would help.

use crate::Scheduler;
use crate::lane::Reach;

/// The tasks of one lane.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Load {
    pub pool: String,
    /// Another worker could start these.
    pub waiting: usize,
    /// These wait for a limit, or for the one worker that may run them.
    pub throttled: usize,
    pub running: usize,
}

impl Scheduler {
    pub fn loads(&self) -> Vec<Load> {
        let loads = self.lanes.values().map(|lane| {
            let queued = lane.queue.len();
            let running = lane.running;
            let room = match self.parallelism {
                _ if matches!(lane.reach, Reach::Owner | Reach::Home) && self.pool.has_worker_for(lane) => 0,
                Some(limit) => limit.saturating_sub(self.placed.len()),
                None => lane.limit.map_or(usize::MAX, |limit| limit.saturating_sub(running)),
            };
            let waiting = queued.min(room);
            Load { pool: self.pool.pool_of(lane).to_owned(), waiting, throttled: queued - waiting, running }
        });
        loads.collect()
    }
}
