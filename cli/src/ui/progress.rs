//! Prints a run's events on a thread of its own, with a reminder every ten seconds for each step that goes on.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use hectare_model::{Activity, Event, Step, TaskId};

use super::{EventSink, Format};
use crate::json;
use crate::render::Colour;
use crate::render::progress::{self, Moment};

const REMINDER: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_secs(1);
const QUEUED_BATCHES: usize = 1024;

pub struct Progress(SyncSender<Message>);

enum Message {
    Events(Vec<Event>),
    /// Dropped once all that came before it is printed.
    CatchUp(SyncSender<()>),
}

impl Progress {
    pub fn start(format: Format, colour: Colour) -> Progress {
        let (sender, messages) = mpsc::sync_channel(QUEUED_BATCHES);
        let reporter = Reporter { format, colour, running: BTreeMap::new(), pending: Vec::new() };
        thread::spawn(move || reporter.serve(&messages));
        Progress(sender)
    }

    pub fn sink(&self) -> EventSink {
        let sender = self.0.clone();
        Box::new(move |events| drop(sender.send(Message::Events(events))))
    }

    pub fn catch_up(&self) {
        let (done, wait) = mpsc::sync_channel(0);
        if self.0.send(Message::CatchUp(done)).is_ok() {
            let _ = wait.recv();
        }
    }
}

struct Reporter {
    format: Format,
    colour: Colour,
    running: BTreeMap<TaskId, Running>,
    pending: Vec<u8>,
}

struct Running {
    step: Step,
    since: Instant,
    next_reminder: Duration,
}

impl Reporter {
    fn serve(mut self, messages: &Receiver<Message>) {
        let mut last_tick = Instant::now();
        loop {
            let first = match messages.recv_timeout(TICK) {
                Err(RecvTimeoutError::Disconnected) => return,
                received => received.ok(),
            };
            let mut waiting = Vec::new();
            for message in first.into_iter().chain(messages.try_iter().take(QUEUED_BATCHES)) {
                match message {
                    Message::Events(events) => events.into_iter().for_each(|event| self.absorb(event, Instant::now())),
                    Message::CatchUp(done) => waiting.push(done),
                }
            }
            if last_tick.elapsed() >= TICK {
                last_tick = Instant::now();
                self.remind(last_tick);
            }
            self.flush();
            drop(waiting);
        }
    }

    fn absorb(&mut self, event: Event, now: Instant) {
        let mut show = |step: &Step, moment| show(self.format, self.colour, step, moment, &mut self.pending);
        match event {
            Event::Started(step) => {
                show(&step, Moment::Started);
                self.running.insert(step.task, Running { step, since: now, next_reminder: REMINDER });
            }
            Event::Finished { step, elapsed, succeeded } => {
                show(&step, if succeeded { Moment::Completed(elapsed) } else { Moment::Failed(elapsed) });
                self.running.remove(&step.task);
            }
            Event::Output { task, line } => {
                self.running.get(&task).inspect(|running| show(&running.step, Moment::Said(&line)));
            }
            Event::Progress(_) => {}
            Event::Notice(text) if self.format == Format::Events => drop(json::events::log(&text, &mut self.pending)),
            Event::Notice(text) => drop(writeln!(self.pending, "{text}")),
        }
    }

    fn remind(&mut self, now: Instant) {
        for Running { step, since, next_reminder } in self.running.values_mut() {
            if now - *since >= *next_reminder && !matches!(step.activity, Activity::Refresh | Activity::Import) {
                show(self.format, self.colour, step, Moment::Continuing(*next_reminder), &mut self.pending);
                *next_reminder += REMINDER;
            }
        }
    }

    /// A run goes on, and saves its state, though nobody reads its progress.
    fn flush(&mut self) {
        let _ = match self.format {
            _ if self.pending.is_empty() => Ok(()),
            Format::Data => io::stderr().write_all(&self.pending),
            Format::Text | Format::Events => io::stdout().write_all(&self.pending),
        };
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
        let (format, colour, start) = (Format::Text, Colour::Off, Instant::now());
        let mut reporter = Reporter { format, colour, running: BTreeMap::new(), pending: Vec::new() };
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
