//! When and where each step of a run ran, gathered from its events.

mod chart;
mod critical;

use std::time::Duration;

pub use chart::Chart;
use hectare_model::{Activity, Event, Headway, Step, TaskId};
use hectare_value::Str;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Timeline {
    /// In the order in which they ended.
    bars: Vec<Bar>,
    /// Those of all bars, end to end.
    addresses: String,
    workers: Vec<Str>,
    worker_positions: FxHashMap<Str, u32>,
    bar_positions: FxHashMap<TaskId, u32>,
    running: FxHashMap<TaskId, Step>,
    stages: Vec<Period>,
}

/// One stage. On the timeline each begins where the last ended, so a day's wait for approval takes no room.
struct Period {
    headway: Headway,
    start: u64,
    first_bar: usize,
}

/// A step that has ended. A million of them are kept, so times are microseconds on the timeline.
struct Bar {
    start: u64,
    end: u64,
    address_end: usize,
    action: &'static str,
    worker: u32,
    after: Option<u32>,
    succeeded: bool,
}

impl Timeline {
    pub fn absorb(&mut self, event: &Event) {
        match event {
            Event::Started(step) => {
                self.worker(&step.worker);
                self.running.insert(step.task, step.clone());
            }
            Event::Finished { step, elapsed, succeeded } => self.finish(step, *elapsed, *succeeded),
            Event::Progress(headway) => self.advance(*headway),
            Event::Output { .. } | Event::Notice(_) => {}
        }
    }

    pub fn running(&self, task: TaskId) -> Option<&Step> {
        self.running.get(&task)
    }

    fn finish(&mut self, step: &Step, elapsed: Duration, succeeded: bool) {
        self.running.remove(&step.task);
        crate::put!(self.addresses, "{}", step.addr);
        let start = self.place(step.started_at);
        let worker = self.worker(&step.worker);
        let after = step.after.and_then(|task| self.bar_positions.get(&task).copied());
        let end = start.saturating_add(micros(elapsed));
        let address_end = self.addresses.len();
        self.bar_positions.insert(step.task, self.bars.len() as u32);
        self.bars.push(Bar { start, end, address_end, action: action(&step.activity), worker, after, succeeded });
    }

    fn advance(&mut self, headway: Headway) {
        match self.stages.last_mut().filter(|last| last.headway.started_at == headway.started_at) {
            Some(last) => last.headway = headway,
            // Another round, or another coordinator, numbers its tasks anew.
            None => {
                self.bar_positions.clear();
                self.running.clear();
                let start = self.stages.last().map_or(0, Period::end).max(self.bars.last().map_or(0, |bar| bar.end));
                self.stages.push(Period { headway, start, first_bar: self.bars.len() });
            }
        }
    }

    /// Of a moment in the latest stage.
    fn place(&self, moment: Duration) -> u64 {
        let in_stage =
            |stage: &Period| micros(moment.saturating_sub(stage.headway.started_at)).saturating_add(stage.start);
        self.stages.last().map_or(0, in_stage)
    }

    fn worker(&mut self, name: &Str) -> u32 {
        *self.worker_positions.entry(name.clone()).or_insert_with(|| {
            self.workers.push(name.clone());
            self.workers.len() as u32 - 1
        })
    }

    fn address(&self, bar: usize) -> &str {
        let start = bar.checked_sub(1).map_or(0, |before| self.bars[before].address_end);
        &self.addresses[start..self.bars[bar].address_end]
    }
}

impl Period {
    fn end(&self) -> u64 {
        self.start.saturating_add(micros(self.headway.elapsed))
    }
}

fn action(activity: &Activity) -> &'static str {
    match activity {
        Activity::Refresh => "refresh",
        Activity::Import => "import",
        Activity::Read => "read",
        Activity::Create => "create",
        Activity::Update => "update",
        Activity::Destroy => "destroy",
        Activity::Open => "open",
        Activity::Provision(_) => "provision",
        Activity::Invoke => "invoke",
    }
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros() as u64
}
