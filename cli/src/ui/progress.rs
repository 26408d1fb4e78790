//! Prints a run's events on a thread of its own: a line for each, with a reminder every ten seconds for a step that goes
//! on, or for a large run on a terminal, a bar.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use hectare_model::{Activity, Event, Headway, Stage, Step, TaskId};

use super::bar::{self, Bar};
use super::{EventSink, Format};
use crate::json;
use crate::process::Output;
use crate::render::Colour;
use crate::render::progress::{self, Moment};
use crate::render::timeline::Timeline;

const REMINDER: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(200);
/// A batch may hold a provisioner's line of 64 KiB.
const QUEUED_BATCHES: usize = 256;

pub struct Progress(SyncSender<Message>);

enum Message {
    Events(Vec<Event>),
    /// The sender is dropped once all earlier messages are printed.
    CatchUp(SyncSender<()>),
    TakeTimeline(SyncSender<Timeline>),
}

#[derive(Clone, Copy, Default)]
pub struct Extras {
    pub bar: bool,
    /// No step is shown.
    pub is_concise: bool,
    pub timeline: bool,
}

impl Progress {
    pub fn start(format: Format, colour: Colour, extras: Extras, output: Output) -> Progress {
        let (sender, messages) = mpsc::sync_channel(QUEUED_BATCHES);
        let reporter = Reporter::new(format, colour, extras);
        thread::spawn(move || reporter.serve(&messages, &output));
        Progress(sender)
    }

    pub fn sink(&self) -> EventSink {
        let sender = self.0.clone();
        Box::new(move |events| drop(sender.send(Message::Events(events))))
    }

    /// Waits until all events so far are printed, and takes the bar away until the next tick.
    pub fn catch_up(&self) {
        self.ask(Message::CatchUp);
    }

    pub fn take_timeline(&self) -> Timeline {
        self.ask(Message::TakeTimeline).unwrap_or_default()
    }

    fn ask<T>(&self, question: fn(SyncSender<T>) -> Message) -> Option<T> {
        let (answer, answered) = mpsc::sync_channel(1);
        self.0.send(question(answer)).ok()?;
        answered.recv().ok()
    }
}

struct Reporter {
    format: Format,
    colour: Colour,
    running: BTreeMap<TaskId, Running>,
    pending: Vec<u8>,
    bar: Option<Bar>,
    timeline: Option<Timeline>,
}

struct Running {
    step: Step,
    since: Instant,
    next_reminder: Duration,
}

impl Reporter {
    fn new(format: Format, colour: Colour, extras: Extras) -> Reporter {
        let format = if extras.is_concise { Format::Data } else { format };
        let bar = extras.bar.then(|| Bar::new(colour));
        let timeline = (extras.bar || extras.timeline).then(Timeline::default);
        Reporter { format, colour, running: BTreeMap::new(), pending: Vec::new(), bar, timeline }
    }

    fn serve(mut self, messages: &Receiver<Message>, output: &Output) {
        let mut last_tick = Instant::now();
        loop {
            let first = match messages.recv_timeout(TICK) {
                Err(RecvTimeoutError::Disconnected) => return,
                received => received.ok(),
            };
            let mut waiting = Vec::new();
            for message in first.into_iter().chain(messages.try_iter().take(QUEUED_BATCHES)) {
                match message {
                    Message::Events(events) => {
                        let now = Instant::now();
                        events.into_iter().for_each(|event| self.absorb(event, now));
                    }
                    Message::TakeTimeline(answer) => drop(answer.send(self.timeline.take().unwrap_or_default())),
                    Message::CatchUp(done) => waiting.push(done),
                }
            }
            let is_tick = last_tick.elapsed() >= TICK;
            if is_tick || !waiting.is_empty() {
                last_tick = Instant::now();
                self.remind(last_tick);
            }
            if is_tick || !waiting.is_empty() || !self.pending.is_empty() {
                self.erase_bar();
                if waiting.is_empty() {
                    self.draw_bar(Instant::now());
                }
            }
            self.flush(output);
            drop(waiting);
        }
    }

    fn absorb(&mut self, event: Event, now: Instant) {
        self.timeline.iter_mut().for_each(|timeline| timeline.absorb(&event));
        let has_bar = self.has_bar();
        let mut show = |step: &Step, moment| {
            if !has_bar || matches!(moment, Moment::Said(_)) {
                show(self.format, self.colour, step, moment, &mut self.pending);
            }
        };
        match event {
            Event::Started(step) => {
                if step.activity != Activity::Refresh {
                    show(&step, Moment::Started);
                }
                self.running.insert(step.task, Running { step, since: now, next_reminder: REMINDER });
            }
            Event::Finished { step, elapsed, succeeded } => {
                // The line for a refresh has the object's id, which only its outcome tells.
                if step.activity == Activity::Refresh {
                    show(&step, Moment::Started);
                }
                show(&step, if succeeded { Moment::Completed(elapsed) } else { Moment::Failed(elapsed) });
                self.running.remove(&step.task);
            }
            Event::Output { task, line } => {
                self.running.get(&task).inspect(|running| show(&running.step, Moment::Said(&line)));
            }
            Event::Progress(headway) => self.advance(headway, now),
            Event::Notice(text) if self.format == Format::Events => drop(json::events::log(&text, &mut self.pending)),
            Event::Notice(text) => drop(writeln!(self.pending, "{text}")),
        }
    }

    fn advance(&mut self, headway: Headway, now: Instant) {
        let Some((bar, timeline)) = self.bar.as_mut().zip(self.timeline.as_ref()) else { return };
        bar.advance(headway, now);
        if headway.is_over && bar::is_large(&headway) {
            self.pending.extend(bar::stage_summary(headway).bytes());
            if headway.stage == Stage::Apply {
                self.pending.extend(timeline.where_time_went(self.colour).bytes());
            }
        }
    }

    fn has_bar(&self) -> bool {
        self.bar.as_ref().is_some_and(Bar::is_shown)
    }

    /// Erases the bar ahead of the pending lines, which take its place.
    fn erase_bar(&mut self) {
        if let Some(bar) = &mut self.bar {
            self.pending.splice(0..0, bar.erase().bytes());
        }
    }

    fn draw_bar(&mut self, now: Instant) {
        if let Some(bar) = &mut self.bar {
            let running = self.running.values().map(|running| (now - running.since, &running.step));
            bar.draw(running, now, &mut self.pending);
        }
    }

    fn remind(&mut self, now: Instant) {
        if self.has_bar() {
            return;
        }
        for Running { step, since, next_reminder } in self.running.values_mut() {
            if now - *since >= *next_reminder && !matches!(step.activity, Activity::Refresh | Activity::Import) {
                show(self.format, self.colour, step, Moment::Continuing(*next_reminder), &mut self.pending);
                *next_reminder += REMINDER;
            }
        }
    }

    /// A run goes on, and saves its state, though nobody reads its progress.
    fn flush(&mut self, output: &Output) {
        if !self.pending.is_empty() {
            let _ = output.lock().write_all(&self.pending);
        }
        self.pending.clear();
    }
}

fn show(format: Format, colour: Colour, step: &Step, moment: Moment, pending: &mut Vec<u8>) {
    let _ = match format {
        Format::Events => json::events::hook(step, moment, pending),
        Format::Text => progress::write(step, moment, colour, pending),
        Format::Data => Ok(()),
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_recalled_every_ten_seconds_until_it_ends() {
        let addr = "a_b.c[0]".parse().unwrap();
        let label = Some(("id".into(), "x".into()));
        let step = Step {
            task: TaskId(1),
            addr,
            deposed: None,
            activity: Activity::Update,
            label,
            worker: "w".into(),
            started_at: Duration::ZERO,
            after: None,
        };
        let format = Format::Text;
        let colour = Colour::Off;
        let start = Instant::now();
        let mut reporter = Reporter::new(format, colour, Extras::default());
        reporter.absorb(Event::Started(step.clone()), start);
        [9, 10, 11, 21].into_iter().for_each(|seconds| reporter.remind(start + Duration::from_secs(seconds)));
        reporter.absorb(Event::Finished { step, elapsed: Duration::from_secs(65), succeeded: true }, start);
        reporter.remind(start + Duration::from_secs(70));
        let expected = "a_b.c[0]: Modifying... [id=x]\n\
            a_b.c[0]: Still modifying... [id=x, 10s elapsed]\n\
            a_b.c[0]: Still modifying... [id=x, 20s elapsed]\n\
            a_b.c[0]: Modifications complete after 1m5s [id=x]\n";
        assert_eq!(String::from_utf8(reporter.pending).unwrap(), expected);
    }
}
