//! What the simulated workers do with their orders.

use hectare_model::{Finding, Outcome, Reply, Task};
use hectare_scheduler::WorkerId;
use rand::Rng;

use super::{Event, Faults, LEASE, World};
use crate::cloud::Fault;
use crate::worker::{Health, Write};
use crate::{RunId, Verdict};

impl World {
    /// Gives back an event that is not a worker's.
    pub(super) fn at_worker(&mut self, event: Event, faults: Faults) -> Verdict<Option<Event>> {
        let hears = |id: WorkerId| self.workers[id.0 as usize].hears_orders();
        let lives = |id: WorkerId| self.workers[id.0 as usize].health != Health::Dead;
        match event {
            Event::Arrives(id, task) if hears(id) => self.begin(id, task)?,
            Event::Acts(id, task) if lives(id) => {
                let outcome = self.act(self.workers[id.0 as usize].run, &task, faults)?;
                self.check_nothing_is_lost()?;
                self.soon(Event::Ends(id, outcome));
            }
            Event::Ends(id, outcome) if lives(id) => {
                let copies = if hears(id) { self.chance.gen_range(1..3) } else { 0 };
                self.workers[id.0 as usize].end(&outcome);
                (0..copies).for_each(|_| self.soon(Event::Reported(id, outcome.clone())));
            }
            Event::Forget(id, tasks) if hears(id) => self.workers[id.0 as usize].forget(tasks),
            Event::Release(id) if hears(id) => self.soon(Event::Released(id)),
            Event::Arrives(..) | Event::Acts(..) | Event::Ends(..) | Event::Forget(..) | Event::Release(_) => {}
            other => return Ok(Some(other)),
        }
        Ok(None)
    }

    /// The cloud takes a provider's call, and may fail it. The provider may crash before it answers.
    fn act(&mut self, run: RunId, task: &Task, faults: Faults) -> Verdict<Outcome> {
        let may_fail = faults == Faults::Some && (task.is_write() || task.side_effect().is_some());
        let fault = [Fault::Refused, Fault::HalfWay, Fault::AfterEffect][self.chance.gen_range(0..3)];
        let fault = (may_fail && self.chance.gen_bool(0.06)).then_some(fault);
        let mut reply = self.store.look(|durable| self.cloud.answer(run, task, durable, fault))?;
        let mut findings = Vec::from_iter(fault.map(|_| Finding::error("The cloud failed", "")));
        if may_fail && task.is_write() && fault.is_none() && self.chance.gen_bool(0.03) {
            reply = Reply::Lost;
            findings.push(Finding::error("The provider crashed", ""));
        }
        self.faults += findings.len() as u64;
        self.run(run).is_disturbed |= !findings.is_empty();
        if matches!(reply, Reply::Failed) && findings.is_empty() {
            findings.push(Finding::error("The object is gone", ""));
        }
        Ok(Outcome { id: task.id, reply, findings })
    }

    fn begin(&mut self, id: WorkerId, task: Task) -> Verdict {
        if let Some((configured, call)) =
            task.setup.configured.as_ref().zip(task.instance()).filter(|_| task.is_write())
        {
            let run = &self.runs[&self.workers[id.0 as usize].run];
            let dependency = run.dependencies.get(call.addr.resource.name.as_str()).cloned();
            let write = Write { account: configured.label.clone(), addr: call.addr.clone(), dependency };
            self.check_may_write(id, &write)?;
            self.workers[id.0 as usize].writing.insert(task.id, write);
        }
        self.workers[id.0 as usize].begin(&task);
        let delay = self.chance.gen_range(1..if task.is_write() { LEASE / 2 } else { 40 });
        self.after(delay, Event::Acts(id, task));
        Ok(())
    }

    /// A run writes for an account from one worker, and beside another run only if the two writes are unrelated.
    fn check_may_write(&self, id: WorkerId, write: &Write) -> Verdict {
        let run = self.workers[id.0 as usize].run;
        let others = self.workers.iter().enumerate().filter(|(index, _)| *index != id.0 as usize);
        for (_, worker) in others.filter(|(_, worker)| worker.health != Health::Dead) {
            for other in worker.writing.values().filter(|other| other.account == write.account) {
                if worker.run == run {
                    return Err(format!("two workers write for {} at once", write.account));
                }
                let has_common_dependency = write.dependency.is_some() && write.dependency == other.dependency;
                if write.addr.resource.type_name == other.addr.resource.type_name || has_common_dependency {
                    return Err(format!(
                        "two runs write {} and {}, which are related, at once",
                        write.addr, other.addr
                    ));
                }
            }
        }
        Ok(())
    }
}
