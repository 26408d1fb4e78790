//! Which records are durable, and which are worth an append now. Commits are grouped: one is under way at a time.

use hectare_model::{Record, TaskId};

use crate::WorkerId;

/// Records of providers with no outside effect wait for this many to join them, or for the next tick.
const WORTH_AN_APPEND: usize = 8192;
/// With more than this not yet durable, no new task starts.
const MOST_WAITING: usize = 200_000;

#[derive(Default)]
pub struct Journal {
    waiting: Vec<Record>,
    has_effect: bool,
    in_flight: u64,
    durable: u64,
    /// Creates whose results are among the waiting records, among those in flight, and durable.
    answered: [Vec<(WorkerId, TaskId)>; 3],
}

impl Journal {
    pub fn push(&mut self, record: Record) {
        self.has_effect |= record.provider().is_none_or(|config| !config.provider.is_effect_free());
        self.waiting.push(record);
    }

    /// The engine records the result before the next batch is taken.
    pub fn answered(&mut self, worker: WorkerId, task: TaskId) {
        self.answered[0].push((worker, task));
    }

    /// The creates whose receipts are no longer needed.
    pub fn take_settled(&mut self) -> Vec<(WorkerId, TaskId)> {
        std::mem::take(&mut self.answered[2])
    }

    /// Just past the last record.
    pub fn position(&self) -> u64 {
        self.durable + self.in_flight + self.waiting.len() as u64
    }

    pub fn is_durable(&self, position: u64) -> bool {
        position <= self.durable
    }

    pub fn is_urgent(&self) -> bool {
        self.has_effect || self.waiting.len() >= WORTH_AN_APPEND
    }

    pub fn is_backed_up(&self) -> bool {
        self.waiting.len() > MOST_WAITING
    }

    pub fn take(&mut self) -> Option<Vec<Record>> {
        if self.in_flight > 0 || self.waiting.is_empty() {
            return None;
        }
        self.in_flight = self.waiting.len() as u64;
        self.has_effect = false;
        self.answered[1] = std::mem::take(&mut self.answered[0]);
        Some(std::mem::take(&mut self.waiting))
    }

    pub fn appended(&mut self) {
        self.durable += std::mem::take(&mut self.in_flight);
        let [_, in_flight, durable] = &mut self.answered;
        durable.append(in_flight);
    }
}
