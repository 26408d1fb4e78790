//! A timeline as the JSON that `page/timeline.js` draws. Times are microseconds.

use std::time::Duration;

use hectare_model::Stage;
use hectare_value::Str;
use serde::Serialize;

use super::critical::Leg;
use super::{Timeline, action};

const MOST_LEGS: usize = 20;

#[derive(Serialize)]
pub struct Chart<'a> {
    /// Each is a name, a start and an end.
    stages: Vec<(&'static str, u64, u64)>,
    workers: &'a [Str],
    steps: Vec<Row<&'a str>>,
    /// There are more steps to ask for, and until then the fields below are empty.
    more: bool,
    running: Vec<Row<String>>,
    /// Positions among all steps.
    critical: Vec<usize>,
    legs: Vec<Leg>,
}

/// Address, action, the worker's position, start, end, and whether it failed.
type Row<Address> = (Address, &'static str, u32, u64, u64, bool);

impl Timeline {
    /// With at most `limit` of the steps that follow the first `skip`. `now` is given while the run goes on.
    pub fn chart(&self, skip: usize, limit: usize, now: Option<Duration>) -> Chart<'_> {
        let now =
            now.filter(|_| self.stages.last().is_some_and(|last| !last.headway.is_over)).map(|now| self.place(now));
        let stages = self.stages.iter().map(|stage| {
            let end = now.filter(|_| !stage.headway.is_over).unwrap_or(stage.end());
            (if stage.headway.stage == Stage::Plan { "plan" } else { "apply" }, stage.start, end)
        });
        let steps = self.bars.iter().enumerate().skip(skip).take(limit);
        let steps =
            steps.map(|(at, bar)| (self.address(at), bar.action, bar.worker, bar.start, bar.end, !bar.succeeded));
        let more = skip.saturating_add(limit) < self.bars.len();
        let running = self.running.values().filter(|_| !more).filter_map(|step| {
            let worker = *self.worker_positions.get(&step.worker)?;
            let start = self.place(step.started_at);
            Some((step.addr.to_string(), action(&step.activity), worker, start, now?.max(start), false))
        });
        let mut path = if more { Default::default() } else { self.critical_path() };
        path.legs.truncate(MOST_LEGS);
        let stages = stages.collect();
        let steps = steps.collect();
        let running = running.collect();
        Chart { stages, workers: &self.workers, steps, more, running, critical: path.bars, legs: path.legs }
    }
}
