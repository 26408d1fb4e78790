//! The critical path: the chain of steps, each waiting for the one before, that ends with a stage's last.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use hectare_model::{InstanceAddr, Stage};
use serde::Serialize;

use super::{Timeline, micros};
use crate::numbers::{Count, Lapse};
use crate::{BOLD, Colour, GREY, put};

const LEGS_IN_A_TERMINAL: usize = 5;

#[derive(Default)]
pub(super) struct CriticalPath {
    /// Positions of bars, the earliest first.
    pub bars: Vec<usize>,
    /// The longest first.
    pub legs: Vec<Leg>,
}

/// The part of the path that one action on one block takes up, in microseconds.
#[derive(Serialize)]
pub(super) struct Leg {
    block: String,
    action: &'static str,
    steps: u64,
    time: u64,
    /// Of that time, what passed before its steps started: for a slot, the journal or evaluation.
    waiting: u64,
}

impl Timeline {
    pub fn where_time_went(&self, colour: Colour) -> String {
        let time_of =
            |stage| self.stages.iter().map(|it| it.headway).filter(|it| it.stage == stage).map(|it| it.elapsed).sum();
        let (planning, applying): (Duration, Duration) = (time_of(Stage::Plan), time_of(Stage::Apply));
        let heading = colour.paint(BOLD, "Where the time went:");
        let planned = if planning.is_zero() { String::new() } else { format!("{} planning, ", Lapse(planning)) };
        let mut text = format!("\n{heading} {planned}{} applying. On the critical path:\n", Lapse(applying));
        let whole = micros(planning + applying).max(1);
        let lapse = |time| Lapse(Duration::from_micros(time));
        for Leg { block, action, steps, time, waiting } in self.critical_path().legs.iter().take(LEGS_IN_A_TERMINAL) {
            let mut remark = String::from(*action);
            if *steps > 1 {
                put!(remark, ", {} steps", Count(*steps));
            }
            if *waiting > time / 10 {
                put!(remark, ", {} of it waiting for a turn", lapse(*waiting));
            }
            let share = time * 100 / whole;
            let remark = colour.paint(GREY, remark);
            put!(text, "  {:>7} {share:>3}%  {block}  {remark}\n", lapse(*time));
        }
        text
    }

    pub(super) fn critical_path(&self) -> CriticalPath {
        let mut bars = Vec::new();
        let mut sums = BTreeMap::<_, [u64; 3]>::new();
        let ends = self.stages.iter().skip(1).map(|stage| stage.first_bar).chain([self.bars.len()]);
        for (stage, end) in self.stages.iter().zip(ends) {
            let mut reached = stage.start;
            for at in self.chain(stage.first_bar..end) {
                let bar = &self.bars[at];
                let [steps, time, waiting] = sums.entry((self.block(at), bar.action)).or_default();
                *steps += 1;
                *time += bar.end.saturating_sub(reached);
                *waiting += bar.start.saturating_sub(reached);
                reached = bar.end;
                bars.push(at);
            }
        }
        let leg =
            |((block, action), [steps, time, waiting]): (_, [u64; 3])| Leg { block, action, steps, time, waiting };
        let mut legs: Vec<Leg> = sums.into_iter().map(leg).collect();
        legs.sort_by_key(|leg| Reverse(leg.time));
        CriticalPath { bars, legs }
    }

    /// A step that waited for no other, and yet started late, waited for the slot of the one that ended just before.
    fn chain(&self, stage: Range<usize>) -> Vec<usize> {
        let before = |&at: &usize| {
            let bar = &self.bars[at];
            let ended = || self.bars[stage.start..at].partition_point(|other| other.end <= bar.start);
            bar.after.map(|after| after as usize).or_else(|| Some(stage.start + ended().checked_sub(1)?))
        };
        let mut chain: Vec<_> = std::iter::successors(stage.clone().next_back(), before).collect();
        chain.reverse();
        chain
    }

    fn block(&self, bar: usize) -> String {
        let address = self.address(bar);
        address.parse().map_or_else(|_| address.into(), |addr: InstanceAddr| addr.config().to_string())
    }
}

#[cfg(test)]
mod tests {
    use hectare_model::{Activity, Event, Headway, Step, TaskId};

    use super::*;

    /// Steps are an address, a start, an end, and the position of the step that it came after.
    fn applied(steps: &[(&str, u64, u64, Option<u64>)]) -> Timeline {
        let mut timeline = Timeline::default();
        let seconds = Duration::from_secs;
        let elapsed = seconds(steps.last().unwrap().2);
        let headway =
            Headway { stage: Stage::Apply, started_at: seconds(0), elapsed, done: 0, total: None, is_over: true };
        timeline.absorb(&Event::Progress(headway));
        for (task, &(address, start, end, after)) in (0..).zip(steps) {
            let step = Step {
                task: TaskId(task),
                addr: address.parse().unwrap(),
                deposed: None,
                activity: Activity::Create,
                label: None,
                worker: "w".into(),
                started_at: seconds(start),
                after: after.map(TaskId),
            };
            timeline.absorb(&Event::Finished { step, elapsed: seconds(end - start), succeeded: true });
        }
        timeline
    }

    #[test]
    fn the_path_follows_causes_and_not_whatever_ended_last() {
        let timeline = applied(&[
            ("a.db", 0, 60, None),
            ("a.bystander", 0, 61, None),
            ("module.m[0].a.app[0]", 62, 70, Some(0)),
            ("module.m[1].a.app[1]", 90, 100, Some(2)),
        ]);
        let expected = "\nWhere the time went: 1m40s applying. On the critical path:\n\
            \x20    1m0s  60%  a.db  create\n\
            \x20   40.0s  40%  module.m.a.app  create, 2 steps, 22.0s of it waiting for a turn\n";
        assert_eq!(timeline.where_time_went(Colour::Off), expected);
    }

    #[test]
    fn a_step_with_no_cause_waited_for_a_slot() {
        let timeline = applied(&[("a.a[0]", 0, 5, None), ("a.a[1]", 0, 7, None), ("a.a[2]", 5, 10, None)]);
        assert_eq!(timeline.critical_path().bars, [0, 2]);
    }
}
