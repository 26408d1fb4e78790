//! One job's way to its leader. A thread of its own encodes and writes, so that the engine's does neither.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufWriter, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::channel::oneshot;
use hectare_link::Packer;
use hectare_model::task_log::SideEffectTracker;
use hectare_model::{Event, Order, Outcome, codec};
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{Events, SideEffects, Update};
use hectare_run::WorkerId;
use prost::Message;
use serde::de::DeserializeOwned;

use crate::lock;
use crate::protocol::{Call, FromRunner, encode};

/// Calls are numbered across jobs, so that a late answer is never taken for another call's.
static CALLS: AtomicU64 = AtomicU64::new(0);

/// A follower gets each update as one message, so no update may grow without bound.
const MOST_EVENTS: usize = 4096;

pub struct Leader {
    outgoing: Sender<Outgoing>,
    calls: Mutex<HashMap<u64, OnAnswer>>,
    workers: Arc<Mutex<Workers>>,
}

type OnAnswer = Box<dyn FnOnce(Bytes) + Send>;

enum Outgoing {
    Order(WorkerId, Order),
    Events(Vec<Event>),
    Other(FromRunner),
}

#[derive(Default)]
struct Workers {
    trackers: HashMap<WorkerId, SideEffectTracker>,
    /// The tasks that the leader has not been told of.
    finished: BTreeMap<WorkerId, u64>,
}

struct Writer<'a> {
    output: BufWriter<&'a UnixStream>,
    edition: u64,
    packers: HashMap<WorkerId, Packer>,
    workers: Arc<Mutex<Workers>>,
    /// They wait for as long as there is more to write.
    events: Vec<Event>,
}

impl Leader {
    pub fn start(stream: Arc<UnixStream>, edition: u64) -> io::Result<Arc<Leader>> {
        let (outgoing, queued) = mpsc::channel();
        let leader = Arc::new(Leader { outgoing, calls: Mutex::default(), workers: Arc::default() });
        let workers = leader.workers.clone();
        // A broken stream shows on its reading side.
        crate::spawn("writer", move || {
            let output = BufWriter::with_capacity(256 << 10, &*stream);
            Writer { output, edition, packers: HashMap::new(), workers, events: Vec::new() }.write_until_done(queued)
        })?;
        Ok(leader)
    }

    /// Whatever comes after [`FromRunner::Done`] is dropped.
    pub fn send(&self, message: FromRunner) {
        let _ = self.outgoing.send(Outgoing::Other(message));
    }

    pub fn order(&self, worker: WorkerId, order: Order) {
        let _ = self.outgoing.send(Outgoing::Order(worker, order));
    }

    pub fn publish(&self, events: Vec<Event>) {
        let _ = self.outgoing.send(Outgoing::Events(events));
    }

    pub async fn call<T: DeserializeOwned>(&self, call: Call) -> T {
        let (give, answer) = oneshot::channel();
        self.ask(call, Box::new(|answer| drop(give.send(answer))));
        decode_answer(answer.await.ok())
    }

    /// For the engine, whose functions and scheduler cannot wait in any other way.
    pub fn call_blocking<T: DeserializeOwned>(&self, call: Call) -> T {
        let (give, answer) = mpsc::channel();
        self.ask(call, Box::new(move |answer| drop(give.send(answer))));
        decode_answer(answer.recv().ok())
    }

    pub fn hear_answer(&self, call: u64, answer: Bytes) {
        if let Some(on_answer) = lock(&self.calls).remove(&call) {
            on_answer(answer);
        }
    }

    pub fn note_outcomes(&self, worker: WorkerId, outcomes: &[Outcome]) {
        let mut workers = lock(&self.workers);
        *workers.finished.entry(worker).or_default() += outcomes.len() as u64;
        let tracker = workers.trackers.entry(worker).or_default();
        outcomes.iter().for_each(|outcome| tracker.end(outcome));
    }

    /// A lost worker can no longer show them to another leader.
    pub fn hand_in_side_effects(&self, worker: WorkerId) {
        let side_effects = lock(&self.workers).trackers.remove(&worker).unwrap_or_default().side_effects;
        self.send(FromRunner::SideEffects(worker, SideEffects::from(&side_effects).encode_to_vec().into()));
    }

    fn ask(&self, call: Call, on_answer: OnAnswer) {
        let number = CALLS.fetch_add(1, Ordering::Relaxed);
        lock(&self.calls).insert(number, on_answer);
        self.send(FromRunner::Call(number, call));
    }
}

fn decode_answer<T: DeserializeOwned>(answer: Option<Bytes>) -> T {
    let answer = answer.expect("a call stays listed until it is answered");
    codec::decode(&answer).expect("a leader of this version answers with the call's type")
}

impl Writer<'_> {
    fn write_until_done(mut self, queued: Receiver<Outgoing>) -> io::Result<()> {
        while let Ok(first) = queued.recv() {
            for outgoing in [first].into_iter().chain(queued.try_iter()) {
                let is_done = matches!(outgoing, Outgoing::Other(FromRunner::Done(_)));
                self.pass_on(outgoing)?;
                if is_done {
                    return self.output.flush();
                }
            }
            self.output.flush()?;
            self.write_events()?;
            self.output.flush()?;
        }
        Ok(())
    }

    fn pass_on(&mut self, outgoing: Outgoing) -> io::Result<()> {
        match outgoing {
            Outgoing::Order(worker, order) => {
                if let Order::Tasks(tasks) = &order {
                    let mut workers = lock(&self.workers);
                    let tracker = workers.trackers.entry(worker).or_default();
                    tasks.iter().for_each(|task| tracker.begin(task));
                }
                let packed = encode(&self.packers.entry(worker).or_default().pack(order));
                self.write(&FromRunner::Order(worker, packed))
            }
            Outgoing::Events(events) => {
                self.events.extend(events);
                if self.events.len() < MOST_EVENTS { Ok(()) } else { self.write_events() }
            }
            // Loads come a few times a second, which is often enough for the counts too.
            Outgoing::Other(message @ (FromRunner::Loads(_) | FromRunner::Done(_))) => {
                let finished = std::mem::take(&mut lock(&self.workers).finished);
                self.write_events()?;
                self.write(&FromRunner::Finished(finished))?;
                self.write(&message)
            }
            Outgoing::Other(message) => self.write(&message),
        }
    }

    fn write_events(&mut self) -> io::Result<()> {
        if self.events.is_empty() {
            return Ok(());
        }
        let headway =
            self.events.iter().rev().find_map(|it| if let Event::Progress(now) = it { Some(*now) } else { None });
        let events = Events::from_iter(self.events.drain(..));
        let update = Update { kind: Some(Kind::Events(events)), edition: self.edition };
        self.write(&FromRunner::Events(update.encode_length_delimited_to_vec().into(), headway))
    }

    fn write(&mut self, message: &FromRunner) -> io::Result<()> {
        let encoded = encode(message);
        self.output.write_all(&(encoded.len() as u64).to_le_bytes())?;
        self.output.write_all(&encoded)
    }
}
