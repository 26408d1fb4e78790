//! A leader's death, and the next one's takeover: the real state machine, fed with the simulated workers' handovers.

use std::time::Duration;

use hectare_model::{Made, Record};
use hectare_run::takeover::{HandoverReport, Takeover};
use hectare_scheduler::WorkerId;
use rand::Rng;

use super::{Event, LEASE, World, name, run_name};
use crate::worker::Health;
use crate::{RunId, Verdict};

const STATE: &str = "state";

impl World {
    /// An order that was on its way may or may not arrive. An append that was on its way is stored before the new
    /// leader has the lock, or never. So are the snapshots that go with it.
    pub fn kill_leader(&mut self) {
        self.faults += 1;
        self.events.retain(|_, event| !matches!(event, Event::Arrives(..) | Event::Forget(..)) || self.chance.r#gen());
        let appends = Vec::from_iter(self.events.extract_if(.., |_, event| matches!(event, Event::Written(..))));
        self.store.fence_after(Some(self.chance.gen_range(0..3)));
        for (_, event) in appends {
            if let Event::Written(job, records) = event {
                // Whether it was fenced out makes no difference to a coordinator that is dead.
                let _ = self.append(job, records);
            }
        }
        self.store.fence_after(None);
        for coordinator in std::mem::take(&mut self.coordinators).into_values() {
            self.run(coordinator.run).is_disturbed = true;
        }
    }

    /// The new leader begins to wait for the workers of the runs that were applying.
    pub fn begin_takeover(&mut self, runs: &[RunId]) -> Takeover<()> {
        let previous = Vec::from_iter(runs.iter().flat_map(|run| self.runs[run].workers.clone()));
        let on_record = previous.iter().filter(|id| !self.workers[id.0 as usize].is_discharged);
        let mut takeover = Takeover::new(on_record.map(|id| (name(*id), Duration::from_millis(LEASE))));
        for run in runs.iter().copied().map(run_name) {
            let sessions = self.store.with_shared(|shared| {
                shared.applies.get(run.as_str()).unwrap_or(&shared.state.progress).sessions.clone()
            });
            takeover.expect(&run, STATE);
            takeover.narrow(&run, sessions);
        }
        takeover.begin(self.clock());
        previous.iter().for_each(|id| self.soon(Event::HandsOver(*id)));
        self.after(LEASE + 1, Event::LeasesLapse);
        takeover
    }

    /// Once none of the run's tasks can be running, settles its doubts by the workers' receipts and gives true.
    pub fn finish_takeover(&mut self, run: RunId, takeover: &mut Takeover<()>) -> Verdict<bool> {
        let id = run_name(run);
        let Some(report) = takeover.report(&id, self.clock()) else { return Ok(false) };
        takeover.release(&id);
        if self.workers.iter().any(|worker| worker.run == run && worker.is_changing_anything()) {
            return Err("the takeover ended while a change was running".into());
        }
        self.store.with_shared(|shared| {
            let by = shared.authorship.number_of(&id).map(|_| Record::By(id.as_str().into()));
            shared.replay(by.into_iter().chain(report.settle(&shared.state)).collect());
        });

        let is_unknown = |token| report.receipts.get(&token).is_some_and(|it| matches!(it.made, Made::Unknown));
        let doubts = self.store.state().doubts;
        let mut tickets = doubts.values().map(|intent| &intent.ticket);
        if tickets.any(|ticket| report.idle.iter().any(|idle| ticket.worker == *idle) && !is_unknown(ticket.token)) {
            return Err("the death of a coordinator left an object in doubt".into());
        }
        self.run(run).side_effects.merge(report.side_effects);
        self.check_nothing_is_lost().map(|()| true)
    }

    pub fn hand_over(&mut self, id: WorkerId, takeover: &mut Takeover<()>) {
        let now = self.clock();
        let worker = &mut self.workers[id.0 as usize];
        let run = run_name(worker.run);
        if worker.health != Health::Well || !self.runs[&worker.run].workers.contains(&id) {
            return;
        }
        worker.has_left = true;
        if worker.is_busy() {
            takeover.hear(&name(id), vec![run], now);
            return self.soon(Event::HandsOver(id));
        }
        let shown = HandoverReport {
            receipts: worker.receipts().into_iter().map(|receipt| (receipt.token, receipt)).collect(),
            side_effects: worker.task_log.side_effects().clone(),
            ..HandoverReport::default()
        };
        takeover.offer(&run, STATE, shown);
        takeover.hear(&name(id), Vec::new(), now);
    }
}
