//! The worker's end of the link: passes frames to and from its runs, keeps the lease, and drains on a signal.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use hectare_client::{Connection, Dialer};
use hectare_link::{LinkEnd, Timing};
use hectare_proto::cluster::frame::Body;
use hectare_proto::cluster::{Empty, Hello};
use hectare_runtime::PendingLine;
use hectare_telemetry::termination_signals;
use hectare_tree::ChunkClient;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::{Interval, MissedTickBehavior, timeout};

use crate::handover::PendingHandover;
use crate::run_environment::WorkerResources;
use crate::session::{Busy, Message, SessionHandle};
use crate::stream::{self, StreamEvent};
use crate::{check, monitor, origin_copy};

/// Past this many unacknowledged frames, lines of output are dropped.
const BACKLOG: usize = 10_000;

/// One incarnation. It ends when its lease does, or when the coordinator has forgotten it.
struct Agent<'a> {
    dialer: Dialer,
    resources: Arc<WorkerResources>,
    link_end: LinkEnd,
    /// For each unacknowledged frame of a run, the line of output in it, if it has one.
    unacknowledged: VecDeque<Option<PendingLine>>,
    connection: Option<Connection>,
    /// What the coordinator has said in its welcome.
    timing: Timing,
    heartbeat: Interval,
    last_heard: Instant,
    sessions: HashMap<String, SessionHandle>,
    closing: JoinSet<()>,
    /// The copies of states and the checks that are under way. Each gives the id of its order, and its report.
    requests: JoinSet<(String, Body)>,
    messages: UnboundedSender<Message>,
    busy: &'a Busy,
    /// While draining: for how many heartbeats nothing has been going on.
    quiet_beats: Option<u32>,
}

enum Ending {
    StartAfresh,
    Leave,
}

type Next = anyhow::Result<Option<Ending>>;

pub async fn serve(dialer: Dialer, hello: Hello, resources: Arc<WorkerResources>) -> anyhow::Result<()> {
    let mut signals = termination_signals()?;
    let busy = Busy::default();
    loop {
        let incarnation = format!("{:032x}", rand::random::<u128>());
        let (tell, mut stream_events) = unbounded_channel();
        let (messages, mut outbox) = unbounded_channel();
        let hello = Hello { incarnation: incarnation.clone(), ..hello.clone() };
        let stream = tokio::spawn(stream::keep(dialer.clone(), hello, tell));
        let mut agent = Agent::new(dialer.clone(), resources.clone(), messages, &busy);
        let ending = agent.run(&mut stream_events, &mut outbox, &mut signals).await;
        monitor::set_ready(false);
        if agent.quiet_beats.is_some() || !matches!(ending, Ok(Ending::StartAfresh)) {
            agent.close_all().await;
            agent.take_leave(&mut stream_events, &mut outbox).await;
            return ending.map(drop);
        }
        stream.abort();
        agent.retire(incarnation);
    }
}

impl<'a> Agent<'a> {
    fn new(
        dialer: Dialer,
        resources: Arc<WorkerResources>,
        messages: UnboundedSender<Message>,
        busy: &'a Busy,
    ) -> Agent<'a> {
        let last_heard = Instant::now();
        Agent {
            dialer,
            resources,
            link_end: Default::default(),
            unacknowledged: VecDeque::new(),
            connection: Default::default(),
            timing: Timing::default(),
            heartbeat: heartbeat(Timing::default()),
            last_heard,
            sessions: Default::default(),
            closing: Default::default(),
            requests: JoinSet::new(),
            messages,
            busy,
            quiet_beats: Default::default(),
        }
    }

    fn retire(mut self, incarnation: String) {
        self.closing.detach_all();
        let orphans = self.sessions.into_values().map(SessionHandle::orphan).collect();
        let handover = PendingHandover::of_incarnation(incarnation, orphans, self.timing, self.last_heard);
        tokio::spawn(handover.hand_over(self.dialer));
    }

    async fn run(
        &mut self,
        stream_events: &mut UnboundedReceiver<StreamEvent>,
        outbox: &mut UnboundedReceiver<Message>,
        signals: &mut UnboundedReceiver<()>,
    ) -> anyhow::Result<Ending> {
        loop {
            monitor::set_ready(self.link_end.is_attached() && self.quiet_beats.is_none());
            let next = tokio::select! {
                // After a pause of the process, old frames are waiting, and must not pass for a sign of life.
                Some(event) = stream_events.recv() => self.check_lease().map_or_else(|| self.hear(event), |end| Ok(Some(end)))?,
                Some(message) = outbox.recv() => {
                    self.pass_on(message);
                    None
                }
                Some(Ok((id, report))) = self.requests.join_next() => {
                    self.link_end.send(&id, report);
                    None
                }
                Some(()) = signals.recv() => self.drain(),
                _ = self.heartbeat.tick() => self.check_lease().or_else(|| self.beat()),
            };
            if let Some(ending) = next {
                return Ok(ending);
            }
        }
    }

    fn check_lease(&self) -> Option<Ending> {
        let has_lapsed = self.connection.is_some() && self.last_heard.elapsed() > self.timing.lease();
        has_lapsed.then(|| tracing::warn!("the lease is over; stopping all work")).map(|()| Ending::StartAfresh)
    }

    fn hear(&mut self, event: StreamEvent) -> Next {
        match event {
            StreamEvent::Forgotten => return Ok(Some(Ending::StartAfresh)),
            StreamEvent::Joined { connection, outgoing, timing } => {
                tracing::info!("joined the coordinator");
                self.link_end.attach(outgoing);
                self.link_end.beat(Some(self.resources.load()));
                self.connection = Some(connection);
                self.last_heard = Instant::now();
                if std::mem::replace(&mut self.timing, timing) != timing {
                    self.heartbeat = heartbeat(timing);
                }
            }
            StreamEvent::Frame(frame) => {
                self.last_heard = Instant::now();
                if let Some((run, body)) = self.link_end.accept(*frame) {
                    self.obey(run, body)?;
                }
                self.unacknowledged.drain(..self.unacknowledged.len().saturating_sub(self.link_end.backlog()));
            }
            StreamEvent::Broken => {
                self.link_end.detach();
                return Ok(self.quiet_beats.filter(|_| self.sessions.is_empty()).map(|_| Ending::Leave));
            }
            StreamEvent::Refused(error) => return Err(error.context("the coordinator refused this worker")),
        }
        Ok(None)
    }

    fn obey(&mut self, run: String, body: Body) -> anyhow::Result<()> {
        self.quiet_beats = self.quiet_beats.map(|_| 0);
        match body {
            Body::Open(opening) => {
                let chunk_client =
                    ChunkClient { connection: self.connection.clone().context("not joined")?, scope: run.clone() };
                let grace = self.timing.grace();
                let session =
                    SessionHandle::start(*opening, chunk_client, self.resources.clone(), self.messages.clone(), grace);
                self.sessions.insert(run, session.context("cannot start a thread")?);
            }
            Body::Close(closing) => {
                let Some(session) = self.sessions.remove(&run) else { return Ok(()) };
                let closed = session.close();
                let dialer = self.dialer.clone();
                self.closing.spawn(async move {
                    match closed.await {
                        receipts if closing.saved || receipts.is_empty() => receipts.forget_all(),
                        receipts => drop(tokio::spawn(PendingHandover::of(receipts).hand_over(dialer))),
                    }
                });
            }
            Body::CopyOrder(order) => {
                self.requests.spawn(async { (run, Body::CopyReport(origin_copy::carry_out(*order).await)) });
            }
            Body::CheckOrder(order) => {
                self.requests.spawn(async { (run, Body::CheckReport(check::carry_out(*order).await)) });
            }
            other => self
                .sessions
                .get(&run)
                .context("the coordinator spoke of a run that it never opened")?
                .deliver(other, self.busy),
        }
        Ok(())
    }

    fn pass_on(&mut self, Message { run, body, line, .. }: Message) {
        if line.is_none() || self.link_end.backlog() < BACKLOG {
            self.link_end.send(&run, body);
            self.unacknowledged.push_back(line);
        }
    }

    fn drain(&mut self) -> Option<Ending> {
        if self.quiet_beats.replace(0).is_some() || !self.link_end.is_attached() && self.sessions.is_empty() {
            return Some(Ending::Leave);
        }
        tracing::info!("draining");
        self.link_end.send("", Body::Draining(Empty {}));
        None
    }

    /// Tasks may be on their way until a while after the coordinator has heard of the drain.
    fn beat(&mut self) -> Option<Ending> {
        self.link_end.beat(Some(self.resources.load()));
        while self.closing.try_join_next().is_some() {}
        let is_quiet = self.busy.is_alone() && self.requests.is_empty() && self.link_end.backlog() == 0;
        self.quiet_beats = self.quiet_beats.map(|beats| if is_quiet { beats + 1 } else { 0 });
        self.quiet_beats.filter(|beats| *beats >= 2).map(|_| Ending::Leave)
    }

    async fn close_all(&mut self) {
        self.requests.shutdown().await;
        for closed in self.sessions.drain().map(|(_, session)| session.close()) {
            self.closing.spawn(async { drop(closed.await) });
        }
        while self.closing.join_next().await.is_some() {}
    }

    /// No provider is left, so the coordinator need not wait for the lease to end.
    async fn take_leave(
        &mut self,
        stream_events: &mut UnboundedReceiver<StreamEvent>,
        outbox: &mut UnboundedReceiver<Message>,
    ) {
        if !self.link_end.is_attached() {
            return;
        }
        while let Ok(message) = outbox.try_recv() {
            self.pass_on(message);
        }
        self.link_end.send("", Body::Leaving(Empty {}));
        let hung_up = async { while let Some(StreamEvent::Frame(_)) = stream_events.recv().await {} };
        let _ = timeout(Duration::from_secs(2), hung_up).await;
    }
}

fn heartbeat(timing: Timing) -> Interval {
    let mut heartbeat = tokio::time::interval(timing.heartbeat());
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    heartbeat
}
