//! A run's events on the wire.

use std::time::Duration;

use bytes::Bytes;
use hectare_model::{Activity, DeposedKey, Event, Headway, Stage, Step, TaskId};
use prost::Message;

use super::event::Kind;
use super::step::Activity as Doing;
use super::{self as wire, Malformed, malformed};

/// The schema's `Events`. Each stays encoded until it is wanted, since a leader only passes them on.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Events {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    events: Vec<Bytes>,
}

impl Events {
    /// Leaves out the kinds that a later release has added.
    pub fn into_events(self) -> impl Iterator<Item = Result<Event, Malformed>> {
        self.events.into_iter().filter_map(|encoded| match wire::Event::decode(encoded) {
            Ok(event) => event.kind.map(Kind::into_event),
            Err(error) => Some(Err(malformed(error))),
        })
    }
}

impl FromIterator<Event> for Events {
    fn from_iter<I: IntoIterator<Item = Event>>(events: I) -> Events {
        Events { events: events.into_iter().map(|event| wire::Event::from(event).encode_to_vec().into()).collect() }
    }
}

impl From<Event> for wire::Event {
    fn from(event: Event) -> wire::Event {
        let kind = match event {
            Event::Started(step) => Kind::Started(step_to_wire(step, Duration::ZERO)),
            Event::Finished { step, elapsed, succeeded: true } => Kind::Succeeded(step_to_wire(step, elapsed)),
            Event::Finished { step, elapsed, succeeded: false } => Kind::Failed(step_to_wire(step, elapsed)),
            Event::Output { task, line } => Kind::Output(wire::Output { task: task.0, line }),
            Event::Notice(text) => Kind::Notice(text),
            Event::Progress(headway) => Kind::Progress(headway_to_wire(headway)),
        };
        wire::Event { kind: Some(kind) }
    }
}

impl Kind {
    fn into_event(self) -> Result<Event, Malformed> {
        let succeeded = matches!(self, Kind::Succeeded(_));
        Ok(match self {
            Kind::Started(step) => Event::Started(step_from_wire(step)?),
            Kind::Succeeded(step) | Kind::Failed(step) => {
                let elapsed = Duration::from_micros(step.elapsed_microseconds);
                Event::Finished { step: step_from_wire(step)?, elapsed, succeeded }
            }
            Kind::Output(output) => Event::Output { task: TaskId(output.task), line: output.line },
            Kind::Notice(text) => Event::Notice(text),
            Kind::Progress(progress) => Event::Progress(headway_from_wire(progress)),
        })
    }
}

fn headway_to_wire(Headway { stage, started_at, elapsed, done, total, is_over }: Headway) -> wire::Progress {
    let stage = match stage {
        Stage::Plan => wire::progress::Stage::Plan,
        Stage::Apply => wire::progress::Stage::Apply,
    };
    let started_at_microseconds = started_at.as_micros() as u64;
    let elapsed_microseconds = elapsed.as_micros() as u64;
    wire::Progress { stage: stage.into(), started_at_microseconds, elapsed_microseconds, done, total, is_over }
}

fn headway_from_wire(progress: wire::Progress) -> Headway {
    Headway {
        stage: match progress.stage() {
            wire::progress::Stage::Plan => Stage::Plan,
            wire::progress::Stage::Apply => Stage::Apply,
        },
        started_at: Duration::from_micros(progress.started_at_microseconds),
        elapsed: Duration::from_micros(progress.elapsed_microseconds),
        done: progress.done,
        total: progress.total,
        is_over: progress.is_over,
    }
}

fn step_to_wire(step: Step, elapsed: Duration) -> wire::Step {
    let (activity, provisioner) = match &step.activity {
        Activity::Refresh => (Doing::Refresh, ""),
        Activity::Import => (Doing::Import, ""),
        Activity::Read => (Doing::Read, ""),
        Activity::Create => (Doing::Create, ""),
        Activity::Update => (Doing::Update, ""),
        Activity::Destroy => (Doing::Destroy, ""),
        Activity::Open => (Doing::Open, ""),
        Activity::Provision(provisioner) => (Doing::Provision, provisioner.as_str()),
        Activity::Invoke => (Doing::Invoke, ""),
    };
    let (label_name, label_value) = step.label.unzip();
    wire::Step {
        task: step.task.0,
        address: step.addr.to_string(),
        deposed: step.deposed.map(|key| key.to_string()),
        activity: activity.into(),
        provisioner: provisioner.into(),
        label_name: label_name.map(String::from),
        label_value: label_value.unwrap_or_default().into(),
        worker: step.worker.into(),
        elapsed_microseconds: elapsed.as_micros() as u64,
        started_at_microseconds: step.started_at.as_micros() as u64,
        after: step.after.map(|task| task.0),
    }
}

fn step_from_wire(step: wire::Step) -> Result<Step, Malformed> {
    let activity = match step.activity() {
        Doing::Refresh => Activity::Refresh,
        Doing::Import => Activity::Import,
        Doing::Read => Activity::Read,
        Doing::Create => Activity::Create,
        Doing::Update => Activity::Update,
        Doing::Destroy => Activity::Destroy,
        Doing::Open => Activity::Open,
        Doing::Provision => Activity::Provision(step.provisioner.into()),
        Doing::Invoke => Activity::Invoke,
    };
    Ok(Step {
        task: TaskId(step.task),
        addr: step.address.parse().map_err(malformed)?,
        deposed: step.deposed.map(DeposedKey::from),
        activity,
        label: step.label_name.map(|name| (name.into(), step.label_value.into())),
        worker: step.worker.into(),
        started_at: Duration::from_micros(step.started_at_microseconds),
        after: step.after.map(TaskId),
    })
}
