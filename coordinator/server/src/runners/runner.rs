//! The leader's end of one runner: its messages, and what it has been given so far.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::StreamExt;
use hectare_model::{State, StatePatch, codec};
use hectare_proto::cluster::StateRef;
use hectare_run::{FingerprintPatch, FingerprintTable};
use hectare_runner::protocol::{FromRunner, Job, ToRunner, Work, encode};
use hectare_tree::Pages;
use prost::Message;
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter, ReadHalf};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{oneshot, watch};
use tokio::task::block_in_place;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use super::process::{Ending, Process, Stream};

/// A runner with a larger copy of its state is kept for plans, since another would take long to get as far.
const WORTH_KEEPING: usize = 20_000;
/// A larger message is decoded without holding up other runs.
const LARGE_MESSAGE: usize = 1 << 20;
const BUFFER: usize = 128 << 10;

pub struct Runner {
    pub outbox: Outbox,
    /// It serves this state alone.
    pub(super) state: StateRef,
    pub(super) host: u64,
    pub(super) last_used: Instant,
    pub(super) has_planned: bool,
    input: FramedRead<ReadHalf<Box<dyn Stream>>, LengthDelimitedCodec>,
    allowance: watch::Sender<Option<Duration>>,
    ending: oneshot::Receiver<Ending>,
    /// What the runner has copies of. The state shares its memory with the owner's.
    known_state: State,
    known_objects: usize,
    fingerprints: FingerprintTable,
    pages: HashSet<Bytes>,
    plan_file: Option<Bytes>,
}

#[derive(Clone)]
pub struct Outbox(UnboundedSender<Bytes>);

impl Runner {
    pub(super) fn new(process: Process, state: StateRef, host: u64) -> Runner {
        let (input, output) = tokio::io::split(process.stream);
        let (outbox, outgoing) = unbounded_channel();
        tokio::spawn(write(outgoing, output));
        // No message is larger than the memory budget of the runner that has made it.
        let mut framing = LengthDelimitedCodec::builder();
        let framing = framing.little_endian().length_field_type::<u64>().max_frame_length(usize::MAX).new_codec();
        Runner {
            outbox: Outbox(outbox),
            state,
            host,
            last_used: Instant::now(),
            has_planned: false,
            input: FramedRead::with_capacity(input, framing, BUFFER),
            allowance: process.allowance,
            ending: process.ending,
            known_state: State::default(),
            known_objects: 0,
            fingerprints: FingerprintTable::default(),
            pages: HashSet::new(),
            plan_file: None,
        }
    }

    /// How much more CPU time it may use. None lets its host take it for idle.
    pub fn allow(&self, time: Option<Duration>) {
        self.allowance.send_replace(time);
    }

    pub fn give_state(&mut self, state: &State) {
        block_in_place(|| {
            self.outbox.send(&ToRunner::State(Box::new(StatePatch::between(&self.known_state, state))));
            self.known_state = state.clone();
            self.known_objects = state.size();
        })
    }

    pub fn give_fingerprints(&mut self, table: FingerprintTable) {
        self.outbox.send(&ToRunner::Fingerprints(FingerprintPatch::between(&self.fingerprints, &table)));
        self.fingerprints = table;
    }

    /// Those that the runner lacks, for its opening. It then drops all that are not among `pages`.
    pub fn new_pages(&mut self, pages: &Pages) -> Vec<(Bytes, Bytes)> {
        let known = std::mem::replace(&mut self.pages, pages.keys().cloned().collect());
        let new = pages.iter().filter(|(hash, _)| !known.contains(*hash));
        new.map(|(hash, page)| (hash.clone(), page.encode_to_vec().into())).collect()
    }

    /// If `may_hold`, the caller says with `note_held` which plan the job has left in the runner.
    pub fn begin(&mut self, work: Work, file: &Bytes, secret_variables: Bytes, may_hold: bool) {
        let file = Some(file.clone()).filter(|file| !self.holds(file));
        self.plan_file = None;
        self.has_planned |= matches!(work, Work::Plan { .. });
        let holds_plan = may_hold && !self.is_worth_keeping();
        self.outbox.send(&ToRunner::Begin(Box::new(Job { file, secret_variables, holds_plan, work })));
    }

    pub fn note_held(&mut self, file: &Bytes) {
        self.plan_file = Some(file.clone()).filter(|_| !self.is_worth_keeping());
    }

    /// It can be cancelled without losing a message. It must not be called again after an error.
    pub async fn next(&mut self) -> Result<FromRunner, Ending> {
        let Some(Ok(encoded)) = self.input.next().await else {
            return Err((&mut self.ending).await.unwrap_or(Ending::HostLost));
        };
        let decode = || codec::decode(&encoded).map_err(|error| Ending::Crashed(format!("it made no sense: {error}")));
        if encoded.len() < LARGE_MESSAGE { decode() } else { block_in_place(decode) }
    }

    pub(super) fn holds(&self, file: &Bytes) -> bool {
        self.plan_file.as_ref() == Some(file)
    }

    pub(super) fn known_objects(&self) -> usize {
        self.known_objects
    }

    pub(super) fn is_worth_keeping(&self) -> bool {
        self.known_objects > WORTH_KEEPING
    }

    pub(super) fn is_alive(&mut self) -> bool {
        self.ending.try_recv() == Err(TryRecvError::Empty)
    }
}

impl Outbox {
    pub fn send(&self, message: &ToRunner) {
        // A runner that is gone shows on the reading side.
        let _ = self.0.send(encode(message));
    }
}

async fn write(mut outgoing: UnboundedReceiver<Bytes>, output: impl AsyncWrite + Unpin) -> std::io::Result<()> {
    let mut output = BufWriter::with_capacity(BUFFER, output);
    while let Some(message) = outgoing.recv().await {
        output.write_u64_le(message.len() as u64).await?;
        output.write_all(&message).await?;
        if outgoing.is_empty() {
            output.flush().await?;
        }
    }
    Ok(())
}
