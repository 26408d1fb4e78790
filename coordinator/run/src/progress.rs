//! Turns tasks and outcomes into the events that a user sees.

use std::time::Duration;

use hectare_model::{
    Action, Activity, Change, Event, Headway, InstanceCall, Mode, Origin, Outcome, Plan, Reply, Stage, Step, Task,
    TaskId, Work,
};
use hectare_value::{Str, Value};
use rustc_hash::FxHashMap;

/// A refresh is announced only if it takes this long: most are over at once, and only its outcome has the object's id.
const SLOW_REFRESH: Duration = Duration::from_secs(1);

/// Gives the time since 1970.
pub type Clock = Box<dyn Fn() -> Duration>;

pub struct EventLog {
    clock: Clock,
    events: Vec<Event>,
    running: FxHashMap<TaskId, Step>,
    waiting_for: Option<String>,
    /// For each task that is ready or running, the step that it waited for last.
    causes: FxHashMap<TaskId, TaskId>,
    headway: Option<Headway>,
    told_done: u64,
    /// The refreshes that started before this have been announced.
    told_until: Duration,
}

impl EventLog {
    pub fn new(clock: Clock) -> EventLog {
        EventLog {
            clock,
            events: Vec::new(),
            running: FxHashMap::default(),
            waiting_for: None,
            causes: FxHashMap::default(),
            headway: None,
            told_done: 0,
            told_until: Duration::ZERO,
        }
    }

    pub fn begin(&mut self, stage: Stage, total: u64) {
        let started_at = self.now();
        let elapsed = Duration::ZERO;
        self.headway = Some(Headway { stage, started_at, elapsed, done: 0, total: Some(total), is_over: false });
        self.tell_headway();
    }

    pub fn tick(&mut self) {
        let newly_slow = self.told_until..self.now().saturating_sub(SLOW_REFRESH);
        let is_due = |step: &&Step| step.activity == Activity::Refresh && newly_slow.contains(&step.started_at);
        self.events.extend(self.running.values().filter(is_due).cloned().map(Event::Started));
        self.told_until = newly_slow.end;
        if self.headway.is_some_and(|headway| headway.done != self.told_done) {
            self.tell_headway();
        }
    }

    pub fn end(&mut self) {
        self.headway.iter_mut().for_each(|headway| headway.is_over = true);
        self.tell_headway();
        self.headway = None;
        self.causes.clear();
    }

    pub fn ready(&mut self, task: TaskId, cause: Option<TaskId>) {
        self.causes.extend(cause.map(|cause| (task, cause)));
    }

    pub fn started(&mut self, task: &Task, worker: &str) {
        let Some((call, (activity, label))) = task.instance().and_then(|call| Some((call, describe(call)?))) else {
            return;
        };
        let step = Step {
            task: task.id,
            addr: call.addr.clone(),
            deposed: call.deposed.clone(),
            activity,
            label,
            worker: worker.into(),
            started_at: self.now(),
            after: self.causes.get(&task.id).copied(),
        };
        if step.activity != Activity::Refresh {
            self.events.push(Event::Started(step.clone()));
        }
        self.running.insert(task.id, step);
    }

    /// Gives the cause of whatever the outcome makes ready: this task, or if it is no step, its own cause.
    pub fn finished(&mut self, task: &Task, outcome: &Outcome, worker: &str) -> Option<TaskId> {
        if let Some((headway, call)) = self.headway.as_mut().zip(task.instance()) {
            headway.done += u64::from(counts(&call.work));
        }
        let cause = self.causes.remove(&task.id);
        let Some(mut step) = self.running.remove(&task.id) else { return cause };
        let value = match &outcome.reply {
            Reply::Applied(Some(object)) | Reply::Read(object) => Some(&object.value),
            Reply::Planned(planned) => {
                planned.drifted_from.as_ref().or(planned.refreshed.as_ref().map(|object| &object.value))
            }
            _ => None,
        };
        step.label = value.and_then(label).or(step.label.filter(|_| step.activity == Activity::Import));
        step.worker = worker.into();
        let succeeded =
            !outcome.has_errors() && !matches!(outcome.reply, Reply::Failed | Reply::Lost | Reply::NotStarted);
        self.events.push(Event::Finished { elapsed: self.now() - step.started_at, step, succeeded });
        Some(task.id)
    }

    pub fn unanswered(&mut self, task: TaskId) {
        let was_announced = |step: &Step| step.activity != Activity::Refresh || step.started_at < self.told_until;
        if let Some(step) = self.running.remove(&task).filter(was_announced) {
            self.events.push(Event::Finished { elapsed: self.now() - step.started_at, step, succeeded: false });
        }
    }

    pub fn output(&mut self, task: TaskId, line: String) {
        self.events.push(Event::Output { task, line });
    }

    /// Says each reason once.
    pub fn waiting_for(&mut self, reason: Option<String>) {
        if self.waiting_for != reason {
            self.events.extend(reason.clone().map(Event::Notice));
            self.waiting_for = reason;
        }
    }

    /// Gives the events since the last call.
    pub fn take(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    fn tell_headway(&mut self) {
        let Some(headway) = self.headway else { return };
        let elapsed = self.now() - headway.started_at;
        let total = headway.total.filter(|total| *total >= headway.done);
        self.told_done = headway.done;
        self.events.push(Event::Progress(Headway { elapsed, total, ..headway }));
    }

    fn now(&self) -> Duration {
        (self.clock)()
    }
}

/// How far `done` comes when all of the plan is applied.
pub fn total_of(plan: &Plan) -> u64 {
    let tasks = |change: &Change| match change.addr.resource.mode {
        Mode::Managed => u64::from(change.action.writes()) + u64::from(change.action.destroys()),
        _ => u64::from(change.action == Action::Read),
    };
    plan.changes.iter().map(tasks).sum()
}

fn counts(work: &Work) -> bool {
    matches!(work, Work::Plan(_) | Work::Write(_) | Work::Destroy { .. } | Work::Read { .. })
}

/// Gives nothing for work that is not worth a line.
fn describe(call: &InstanceCall) -> Option<(Activity, Option<(Str, Str)>)> {
    Some(match &call.work {
        Work::Plan(work) => match &work.origin {
            Origin::Import(hectare_model::ImportSource::Id(id)) => (Activity::Import, Some(("id".into(), id.into()))),
            Origin::Import(_) => (Activity::Import, None),
            Origin::Stored(_) | Origin::Moved { .. } if work.refresh => (Activity::Refresh, None),
            _ => return None,
        },
        Work::Write(work) => {
            work.prior.as_ref().map_or((Activity::Create, None), |prior| (Activity::Update, label(&prior.value)))
        }
        Work::Destroy { prior, .. } => (Activity::Destroy, label(&prior.value)),
        Work::Read { .. } => (Activity::Read, None),
        Work::Open { .. } => (Activity::Open, None),
        Work::Provision { provisioner, .. } => (Activity::Provision(provisioner.clone()), None),
        Work::Invoke { .. } => (Activity::Invoke, None),
        Work::PlanAction { .. } | Work::List { .. } => return None,
    })
}

/// A marked attribute is no string here, so nothing sensitive can become a label.
fn label(object: &Value) -> Option<(Str, Str)> {
    ["id", "name"].into_iter().find_map(|name| match object.get(name)? {
        Value::String(text) => Some((Str::new_static(name), text.clone())),
        _ => None,
    })
}
