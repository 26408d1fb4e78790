//! What a worker remembers of one run's tasks, for a coordinator that never got their outcomes. It does no I/O.

use std::collections::BTreeMap;

use hectare_value::Str;
use rustc_hash::FxHashMap;

use crate::{Made, Outcome, Receipt, Reply, SideEffectStatus, SideEffects, Task, TaskId};

/// Every create that was begun has a receipt here until its result is durable.
#[derive(Default)]
pub struct TaskLog {
    creating: FxHashMap<TaskId, Task>,
    receipts: BTreeMap<TaskId, Receipt>,
    tracker: SideEffectTracker,
}

/// Follows the side effects among tasks.
#[derive(Default)]
pub struct SideEffectTracker {
    running: FxHashMap<TaskId, Str>,
    pub side_effects: SideEffects,
}

impl TaskLog {
    /// From the receipts that an earlier process saved. They need not be all that it had.
    pub fn recovered(receipts: impl IntoIterator<Item = (TaskId, Receipt)>) -> TaskLog {
        TaskLog { receipts: receipts.into_iter().collect(), ..TaskLog::default() }
    }

    /// Before the task starts. Until its outcome comes, a create may or may not have happened.
    pub fn begin(&mut self, task: &Task) {
        self.tracker.begin(task);
        if let Some(receipt) = Receipt::of(task, &Outcome { id: task.id, reply: Reply::Lost, findings: Vec::new() }) {
            self.receipts.insert(task.id, receipt);
            self.creating.insert(task.id, task.clone());
        }
    }

    /// Gives the receipt to save before the outcome is sent, if the task was a create.
    pub fn end(&mut self, outcome: &Outcome) -> Option<&Receipt> {
        self.tracker.end(outcome);
        let receipt = Receipt::of(&self.creating.remove(&outcome.id)?, outcome)?;
        Some(self.receipts.entry(outcome.id).insert_entry(receipt).into_mut())
    }

    /// Whether the receipt is gone. That of an unanswered create stays, or it would seem never to have been sent.
    pub fn forget(&mut self, task: TaskId) -> bool {
        let is_answered = self.receipts.get(&task).is_some_and(|receipt| !matches!(receipt.made, Made::Unknown));
        is_answered && self.receipts.remove(&task).is_some()
    }

    pub fn receipts(&self) -> impl Iterator<Item = &Receipt> {
        self.receipts.values()
    }

    pub fn side_effects(&self) -> &SideEffects {
        &self.tracker.side_effects
    }
}

impl SideEffectTracker {
    pub fn begin(&mut self, task: &Task) {
        if let Some(side_effect) = task.side_effect() {
            self.side_effects.statuses.insert(side_effect.clone(), SideEffectStatus::Unanswered);
            self.running.insert(task.id, side_effect.clone());
        }
    }

    pub fn end(&mut self, outcome: &Outcome) {
        let Some(side_effect) = self.running.remove(&outcome.id) else { return };
        match SideEffectStatus::of(outcome) {
            Some(status) => self.side_effects.statuses.insert(side_effect, status),
            None => self.side_effects.statuses.remove(&side_effect),
        };
    }
}
