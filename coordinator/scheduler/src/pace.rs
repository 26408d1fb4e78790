//! How fast the watch for drift may read.

use std::time::Duration;

use hectare_model::{PlanWork, Task, Work};

/// The part of its rate that a watch keeps while it yields.
const YIELDING_SHARE: f64 = 0.25;

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Pace {
    /// For each provider configuration.
    pub reads_per_second: f64,
    /// People's runs need the same cloud or the same workers, so it reads more slowly, and has one task at a time.
    pub is_yielding: bool,
}

impl Pace {
    /// How many reads a lane may start after `time` more. Nothing is saved up for a burst.
    pub(crate) fn allowance_after(self, allowance: f64, time: Duration) -> f64 {
        let share = if self.is_yielding { YIELDING_SHARE } else { 1.0 };
        let gained = self.reads_per_second * share * time.as_secs_f64();
        (allowance + gained).min(gained.ceil())
    }
}

pub(crate) fn reads_a_cloud(task: &Task) -> bool {
    let work = task.instance().map(|call| &call.work);
    matches!(work, Some(Work::Plan(PlanWork { refresh: true, .. }) | Work::Read { .. }))
        && !task.setup.release.provider.is_effect_free()
}
