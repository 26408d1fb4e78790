//! One incarnation of a worker: the real task log, with a fake disk and a health that faults change.

use std::collections::BTreeMap;

use hectare_model::task_log::{SideEffectTracker, TaskLog};
use hectare_model::{InstanceAddr, Outcome, Receipt, Task, TaskId};

use crate::{JobId, RunId};

#[derive(Default)]
pub struct Worker {
    /// A simulated worker serves one job of one run.
    pub run: RunId,
    pub job: JobId,
    pub health: Health,
    pub task_log: TaskLog,
    /// The disk is all that is left of a dead worker.
    disk: BTreeMap<TaskId, Receipt>,
    /// What the worker's coordinator knows of its side effects.
    pub tracker: SideEffectTracker,
    /// That coordinator has stored those side effects, so the next does not wait for this worker.
    pub is_discharged: bool,
    /// The worker has begun to hand over, and hears no more from its coordinator.
    pub has_left: bool,
    /// The tasks that are running, and whether each changes anything.
    running: BTreeMap<TaskId, bool>,
    /// The writes that are running.
    pub writing: BTreeMap<TaskId, Write>,
}

/// What decides whether two writes may run at once.
pub struct Write {
    /// The label of the provider configuration.
    pub account: String,
    pub addr: InstanceAddr,
    /// The block that the written one refers to.
    pub dependency: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Well,
    CutOff,
    Dead,
}

impl Worker {
    pub fn new(run: RunId, job: JobId) -> Worker {
        Worker { run, job, ..Worker::default() }
    }

    pub fn hears_orders(&self) -> bool {
        self.health == Health::Well && !self.has_left
    }

    pub fn is_busy(&self) -> bool {
        self.health != Health::Dead && !self.running.is_empty()
    }

    pub fn is_changing_anything(&self) -> bool {
        self.health != Health::Dead && self.running.values().any(|changes| *changes)
    }

    pub fn begin(&mut self, task: &Task) {
        self.running.insert(task.id, task.is_write() || task.side_effect().is_some());
        self.task_log.begin(task);
    }

    pub fn end(&mut self, outcome: &Outcome) {
        self.running.remove(&outcome.id);
        self.writing.remove(&outcome.id);
        self.disk.extend(self.task_log.end(outcome).map(|receipt| (outcome.id, receipt.clone())));
    }

    pub fn forget(&mut self, tasks: Vec<TaskId>) {
        for task in tasks {
            if self.task_log.forget(task) {
                self.disk.remove(&task);
            }
        }
    }

    pub fn receipts(&self) -> Vec<Receipt> {
        match self.health {
            Health::Dead => TaskLog::recovered(self.disk.clone()).receipts().cloned().collect(),
            _ => self.task_log.receipts().cloned().collect(),
        }
    }
}
