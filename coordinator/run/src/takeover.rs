//! What a new leader waits for before it resumes an apply, as a state machine. `docs/failover.md` has the protocol.
//!
//! An apply can go on once none of its tasks can still be running: each worker that it used has either said
//! so in a handover, or has lost its lease. Nothing here does I/O or reads a clock. Every `now` is the time since one
//! moment of the caller's choice.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hectare_model::{Receipt, Record, SideEffects, State};
use hectare_value::Str;

/// `Files` is what one worker has changed of a run's files, which is only passed on.
pub struct Takeover<Files> {
    workers: BTreeMap<String, PreviousWorker>,
    runs: BTreeMap<String, WaitingRun<Files>>,
}

/// What the workers have kept of one run, and have shown in their handovers.
#[derive(Default)]
pub struct HandoverReport<Files> {
    /// The receipts of creates, by the token of each one's intent.
    pub receipts: BTreeMap<u64, Receipt>,
    pub side_effects: SideEffects,
    /// The changes to files, by session.
    pub changes: BTreeMap<String, Files>,
    /// The sessions that have no task running, and have shown all of their receipts.
    pub idle: Vec<String>,
}

struct WaitingRun<Files> {
    state: String,
    /// The sessions that were given tasks which change anything. If they are not known, every worker counts.
    sessions: Option<BTreeSet<Str>>,
    shown: HandoverReport<Files>,
}

struct PreviousWorker {
    /// After a silence this long, the worker has killed its providers.
    longest_silence: Duration,
    heard: Duration,
    /// The runs that still have a task on the worker. They are not known until it has been heard from.
    busy_runs: Option<Vec<String>>,
    has_more_to_show: bool,
    is_on_record: bool,
}

impl<Files: Default> Takeover<Files> {
    /// Takes each incarnation that the previous leaders left on record, with its longest silence.
    pub fn new(recorded: impl IntoIterator<Item = (String, Duration)>) -> Takeover<Files> {
        let worker = |longest_silence| PreviousWorker {
            longest_silence,
            heard: Duration::ZERO,
            busy_runs: None,
            has_more_to_show: true,
            is_on_record: true,
        };
        let workers = recorded.into_iter().map(|(incarnation, silence)| (incarnation, worker(silence))).collect();
        Takeover { workers, runs: BTreeMap::new() }
    }

    /// From now on and until `release`, what is shown of the run is kept for `report`.
    pub fn expect(&mut self, run: &str, state: &str) {
        self.runs
            .insert(run.into(), WaitingRun { state: state.into(), sessions: None, shown: HandoverReport::default() });
    }

    /// The run need wait only for the sessions that its journal names.
    pub fn narrow(&mut self, run: &str, sessions: BTreeSet<Str>) {
        if let Some(waiting) = self.runs.get_mut(run) {
            waiting.sessions = Some(sessions);
        }
    }

    /// Workers can be heard from now on, so their leases count from here. Every `expect` comes before this.
    pub fn begin(&mut self, now: Duration) {
        self.workers.values_mut().for_each(|worker| worker.heard = now);
    }

    /// The name of a run's state, if the run is waiting for handovers.
    pub fn state_of(&self, run: &str) -> Option<&str> {
        self.runs.get(run).map(|waiting| waiting.state.as_str())
    }

    /// Keeps a report for its run, or gives it back if that run is not waiting on that state. Call this before `hear`,
    /// which may end the wait.
    pub fn offer(&mut self, run: &str, state: &str, shown: HandoverReport<Files>) -> Option<HandoverReport<Files>> {
        let Some(waiting) = self.runs.get_mut(run).filter(|waiting| waiting.state == state) else { return Some(shown) };
        waiting.shown.receipts.extend(shown.receipts);
        waiting.shown.side_effects.merge(shown.side_effects);
        waiting.shown.changes.extend(shown.changes);
        None
    }

    /// Notes a handover, and says whether its worker still has its lease.
    pub fn hear(&mut self, incarnation: &str, busy_runs: Vec<String>, now: Duration) -> bool {
        let Some(worker) = self.workers.get_mut(incarnation).filter(|worker| !worker.has_lapsed(now)) else {
            return false;
        };
        worker.heard = now;
        worker.busy_runs = Some(busy_runs);
        true
    }

    /// The worker will not be heard from again, so no later leader should wait for it.
    pub fn note_handover_done(&mut self, incarnation: &str) {
        if let Some(worker) = self.workers.get_mut(incarnation) {
            worker.has_more_to_show = false;
        }
    }

    /// Gives all that was shown of the run, once none of its tasks can be running.
    pub fn report(&mut self, run: &str, now: Duration) -> Option<HandoverReport<Files>> {
        let sessions = self.runs.get(run).and_then(|waiting| waiting.sessions.as_ref());
        let all = self.workers.iter().map(|(incarnation, worker)| (session_id(incarnation, run), worker));
        let used = all.filter(|(session, _)| sessions.is_none_or(|used| used.contains(session.as_str())));
        let (idle, silent): (Vec<_>, Vec<_>) = used.partition(|(_, worker)| worker.is_done_with(run));
        if !silent.iter().all(|(_, worker)| worker.has_lapsed(now)) {
            return None;
        }
        let mut report = self.runs.get_mut(run).map(|waiting| std::mem::take(&mut waiting.shown)).unwrap_or_default();
        report.idle = idle.into_iter().map(|(session, _)| session).collect();
        report.side_effects.may_lack_some |= !silent.is_empty();
        Some(report)
    }

    /// What `report` gave is durable, or will never be.
    pub fn release(&mut self, run: &str) {
        self.runs.remove(run);
    }

    /// Gives, once each, the incarnations that no later leader needs to wait for. There are none while a run is
    /// waiting: were this leader to die, the next must learn as much as this one would have.
    pub fn records_to_remove(&mut self, now: Duration) -> Vec<String> {
        let mut removed = Vec::new();
        for (incarnation, worker) in self.workers.iter_mut().filter(|_| self.runs.is_empty()) {
            if (worker.has_lapsed(now) || !worker.has_more_to_show) && std::mem::take(&mut worker.is_on_record) {
                removed.push(incarnation.clone());
            }
        }
        removed
    }

    pub fn is_over(&self) -> bool {
        self.workers.values().all(|worker| !worker.is_on_record)
    }
}

impl<Files> HandoverReport<Files> {
    /// The records that settle the doubts which the receipts answer, and those about creates that never reached an
    /// idle session.
    pub fn settle(&self, state: &State) -> Vec<Record> {
        let receipts = Vec::from_iter(self.receipts.values().cloned());
        let answered = receipts.iter().filter_map(|receipt| state.settle(receipt));
        let unsent = self.idle.iter().flat_map(|session| state.settle_unsent(session, &receipts));
        answered.chain(unsent).collect()
    }
}

impl PreviousWorker {
    fn has_lapsed(&self, now: Duration) -> bool {
        now.saturating_sub(self.heard) > self.longest_silence
    }

    fn is_done_with(&self, run: &str) -> bool {
        self.busy_runs.as_ref().is_some_and(|busy| !busy.iter().any(|other| other == run))
    }
}

/// A session is one incarnation's work for one run, and is how an intent names its worker. Receipts are complete for
/// one run, and not for all that an incarnation ever served.
pub fn session_id(incarnation: &str, run: &str) -> String {
    format!("{incarnation}/{run}")
}

pub fn is_session_of(session: &str, run: &str) -> bool {
    session.rsplit_once('/').is_some_and(|(_, own)| own == run)
}

#[cfg(test)]
mod tests {
    use hectare_model::Made;

    use super::*;

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    /// The run `r` waits for the workers `a` and `b`, whose leases count from second 100 and last 20 seconds.
    fn waiting() -> Takeover<()> {
        let mut takeover = Takeover::new([("a".into(), at(20)), ("b".into(), at(20))]);
        takeover.expect("r", "prod");
        takeover.begin(at(100));
        takeover
    }

    fn showing(token: u64) -> HandoverReport<()> {
        let receipt = Receipt { addr: "a_b.c".parse().unwrap(), token, made: Made::Nothing };
        HandoverReport { receipts: [(token, receipt)].into(), ..HandoverReport::default() }
    }

    #[test]
    fn a_run_goes_on_once_every_worker_is_done_with_it() {
        let mut takeover = waiting();
        assert!(takeover.offer("r", "prod", showing(7)).is_none());
        assert!(takeover.hear("a", vec!["other".into()], at(101)));
        assert!(takeover.hear("b", vec!["r".into()], at(101)));
        assert!(takeover.report("r", at(102)).is_none());

        assert!(takeover.hear("b", Vec::new(), at(103)));
        let report = takeover.report("r", at(103)).unwrap();
        assert_eq!(Vec::from_iter(report.receipts.into_keys()), [7]);
        assert_eq!(report.idle, ["a/r", "b/r"]);
        assert!(!report.side_effects.may_lack_some);
    }

    #[test]
    fn a_silent_worker_is_waited_out_and_cannot_come_back() {
        let mut takeover = waiting();
        takeover.hear("a", Vec::new(), at(101));
        assert!(takeover.report("r", at(120)).is_none());

        let report = takeover.report("r", at(121)).unwrap();
        assert_eq!(report.idle, ["a/r"]);
        assert!(report.side_effects.may_lack_some);
        assert!(!takeover.hear("b", Vec::new(), at(121)));
    }

    #[test]
    fn a_worker_that_the_run_never_used_is_not_waited_for() {
        let mut takeover = waiting();
        takeover.narrow("r", ["a/r".into(), "b/other".into()].into());
        assert!(takeover.report("r", at(101)).is_none());
        takeover.hear("a", Vec::new(), at(101));
        assert!(!takeover.report("r", at(101)).unwrap().side_effects.may_lack_some);
    }

    #[test]
    fn each_handover_of_a_busy_worker_renews_its_lease() {
        let mut takeover = waiting();
        takeover.hear("a", vec!["r".into()], at(115));
        assert!(takeover.report("r", at(135)).is_none());
        assert!(takeover.report("r", at(136)).is_some());
    }

    #[test]
    fn receipts_for_another_state_are_given_back() {
        assert!(waiting().offer("r", "staging", showing(7)).is_some());
    }

    #[test]
    fn no_record_goes_while_a_run_waits() {
        let mut takeover = waiting();
        takeover.note_handover_done("a");
        assert!(takeover.records_to_remove(at(101)).is_empty());

        takeover.release("r");
        assert_eq!(takeover.records_to_remove(at(101)), ["a"]);
        assert!(!takeover.is_over());
        assert_eq!(takeover.records_to_remove(at(121)), ["b"]);
        assert!(takeover.is_over());
    }
}
