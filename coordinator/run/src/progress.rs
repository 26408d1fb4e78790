//! Turns tasks and outcomes into the events that a user sees.

use std::time::Instant;

use hectare_model::{Activity, Event, InstanceCall, Origin, Outcome, Reply, Step, Task, TaskId, Work};
use hectare_value::{Str, Value};
use rustc_hash::FxHashMap;

pub struct Progress {
    sink: Box<dyn FnMut(Vec<Event>) + Send>,
    events: Vec<Event>,
    running: FxHashMap<TaskId, (Step, Instant)>,
    waiting_for: Option<String>,
}

impl Progress {
    pub fn new(sink: Box<dyn FnMut(Vec<Event>) + Send>) -> Progress {
        Progress { sink, events: Vec::new(), running: FxHashMap::default(), waiting_for: None }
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
        };
        // Only the provider can tell the id of a stored object, so a refresh is announced with its outcome.
        if step.activity != Activity::Refresh {
            self.events.push(Event::Started(step.clone()));
        }
        self.running.insert(task.id, (step, Instant::now()));
    }

    pub fn finished(&mut self, task: &Task, outcome: &Outcome, worker: &str) {
        let Some((mut step, since)) = self.running.remove(&task.id) else { return };
        let value = match &outcome.reply {
            Reply::Applied(Some(object)) | Reply::Read(object) => Some(&object.value),
            Reply::Planned(planned) => {
                planned.drifted_from.as_ref().or(planned.refreshed.as_ref().map(|object| &object.value))
            }
            _ => None,
        };
        step.label = value.and_then(label).or(step.label.filter(|_| step.activity == Activity::Import));
        step.worker = worker.into();
        if step.activity == Activity::Refresh {
            self.events.push(Event::Started(step.clone()));
        }
        let succeeded =
            !outcome.has_errors() && !matches!(outcome.reply, Reply::Failed | Reply::Lost | Reply::NotStarted);
        self.events.push(Event::Finished { step, elapsed: since.elapsed(), succeeded });
    }

    pub fn unanswered(&mut self, task: TaskId) {
        if let Some((step, since)) = self.running.remove(&task).filter(|(step, _)| step.activity != Activity::Refresh) {
            self.events.push(Event::Finished { step, elapsed: since.elapsed(), succeeded: false });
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

    pub fn flush(&mut self) {
        if !self.events.is_empty() {
            (self.sink)(std::mem::take(&mut self.events));
        }
    }
}

/// None for work that is not worth a line.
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
