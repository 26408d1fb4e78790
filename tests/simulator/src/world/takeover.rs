//! A new leader's takeover of an apply: the real state machine, fed with the simulated workers' handovers.

use std::time::Duration;

use hectare_model::Made;
use hectare_run::takeover::{HandoverReport, Takeover};
use hectare_scheduler::WorkerId;
use rand::Rng;

use super::{Event, Faults, LEASE, RUN, World, name};
use crate::Verdict;
use crate::worker::{Health, Worker};

const STATE: &str = "state";

impl World {
    /// What a new leader does before it resumes: it fences the old one's appends, waits for its workers, and settles
    /// doubts by their receipts.
    pub(super) fn take_over(&mut self) -> Verdict {
        self.fence();
        let previous = Vec::from_iter((self.first_worker..self.workers.len()).map(|id| WorkerId(id as u32)));
        let on_record = previous.iter().filter(|id| !self.workers[id.0 as usize].is_discharged);
        let mut takeover = Takeover::<()>::new(on_record.map(|id| (name(*id), Duration::from_millis(LEASE))));
        takeover.expect(RUN, STATE);
        takeover.narrow(RUN, self.store.state().progress.sessions);
        takeover.begin(self.clock());
        previous.iter().for_each(|id| self.soon(Event::HandsOver(*id)));
        self.after(LEASE + 1, Event::Tick);
        let report = loop {
            if let Some(report) = takeover.report(RUN, self.clock()) {
                break report;
            }
            let event = self.next_event().ok_or("the takeover never ends")?;
            if let Some(Event::HandsOver(id)) = self.at_worker(event, Faults::None)? {
                self.hand_over(id, &mut takeover);
            }
        };
        if self.workers.iter().any(Worker::is_changing_anything) {
            return Err("the takeover ended while a change was running".into());
        }
        self.events.clear();
        self.store.replay(self.store.look(|durable| report.settle(durable)));

        let is_unknown = |token| report.receipts.get(&token).is_some_and(|it| matches!(it.made, Made::Unknown));
        let doubts = self.store.state().doubts;
        let mut tickets = doubts.values().map(|intent| &intent.ticket);
        if tickets.any(|ticket| report.idle.iter().any(|idle| ticket.worker == *idle) && !is_unknown(ticket.token)) {
            return Err("the death of a coordinator left an object in doubt".into());
        }
        self.side_effects.merge(report.side_effects);
        self.check_nothing_is_lost()
    }

    /// An append that was on its way is stored before the new leader has the lock, or never. So are the snapshots that go with it.
    fn fence(&mut self) {
        let appends = Vec::from_iter(self.events.extract_if(.., |_, event| matches!(event, Event::Written(_))));
        self.store.fence_after(Some(self.chance.gen_range(0..3)));
        for (_, event) in appends {
            if let Event::Written(records) = event {
                // Whether it was fenced out makes no difference to a coordinator that is dead.
                let _ = self.append(records);
            }
        }
        self.store.fence_after(None);
    }

    fn hand_over(&mut self, id: WorkerId, takeover: &mut Takeover<()>) {
        let now = self.clock();
        let worker = &mut self.workers[id.0 as usize];
        if worker.health != Health::Well {
            return;
        }
        worker.has_left = true;
        if worker.is_busy() {
            takeover.hear(&name(id), vec![RUN.into()], now);
            return self.soon(Event::HandsOver(id));
        }
        let shown = HandoverReport {
            receipts: worker.receipts().into_iter().map(|receipt| (receipt.token, receipt)).collect(),
            side_effects: worker.task_log.side_effects().clone(),
            ..HandoverReport::default()
        };
        takeover.offer(RUN, STATE, shown);
        takeover.hear(&name(id), Vec::new(), now);
    }
}
