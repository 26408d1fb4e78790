//! Runners on a standby. It dials the leader, and one stream carries the bytes of all its runners, unread.
//!
//! If either end falls silent, the other drops the stream and with it those runners. A runner can reach nothing but its
//! stream, so one that is cut off can do no harm.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::{Bytes, BytesMut};
use hectare_client::{Dialer, describe};
use hectare_link::Timing;
use hectare_model::codec;
use hectare_proto::cluster::HostFrame;
use hectare_retry::jittered;
use hectare_runner::protocol::{encode, version};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::process::{Ending, Process, Stream};
use super::{Runners, Supervisor};

/// Pieces of a large message take turns with those of other runners.
const PIECE: usize = 256 << 10;
const QUEUED_FRAMES: usize = 16;

#[derive(Serialize, Deserialize)]
enum Message {
    /// A standby's first, with its slots.
    Hello(u16),
    Start(u64),
    About(u64, News),
}

#[derive(Serialize, Deserialize)]
enum News {
    Data(Bytes),
    Allow(Option<Duration>),
    /// From the leader, it means that the runner is to be killed.
    Ended(Ending),
}

/// One end of the stream.
struct Link {
    incoming: Streaming<HostFrame>,
    outgoing: mpsc::Sender<HostFrame>,
    timing: Timing,
    runners: HashMap<u64, UnboundedSender<News>>,
    /// They end with the link.
    tasks: JoinSet<()>,
}

/// One runner's part of the stream.
struct Channel {
    runner: u64,
    outgoing: mpsc::Sender<HostFrame>,
}

/// The leader's side of a [`Process`] on a standby.
struct Proxy {
    stream: DuplexStream,
    allowance: watch::Receiver<Option<Duration>>,
    ending: oneshot::Sender<Ending>,
}

/// What a standby offers, and to whom.
pub struct Offer {
    pub supervisor: Arc<Supervisor>,
    pub slots: u16,
    pub token: String,
    pub timing: Timing,
}

/// In the leader: takes a standby's offer, and gives the frames for it.
pub async fn accept(
    runners: Arc<Runners>,
    mut incoming: Streaming<HostFrame>,
    timing: Timing,
) -> Result<ReceiverStream<HostFrame>, Status> {
    let first =
        timeout(timing.silence(), incoming.message()).await.map_err(|_| Status::unavailable("no hello came"))??;
    let first = first.unwrap_or_default();
    let (Ok(Message::Hello(slots)), true) = (codec::decode(&first.encoded), first.version == version()) else {
        let message = format!("the standby has version {:?} and the leader {:?}", first.version, version());
        return Err(Status::failed_precondition(message));
    };
    let (outgoing, frames) = mpsc::channel(QUEUED_FRAMES);
    let (start, started) = unbounded_channel();
    let spawn = move || {
        let (near, far) = tokio::io::duplex(PIECE);
        let (allowance, allowed) = watch::channel(None);
        let (tell_ending, ending) = oneshot::channel();
        // If the link has just ended, the process shows that by its ending.
        let _ = start.send(Proxy { stream: far, allowance: allowed, ending: tell_ending });
        Ok(Process { stream: Box::new(near), allowance, ending })
    };
    let membership = runners.add_host(Arc::new(spawn), slots.into());
    tracing::info!(slots, "a standby hosts runners");
    tokio::spawn(async move {
        let mut link = Link::new(incoming, outgoing, timing);
        let Err(error) = link.lead(started).await;
        // The host goes first, so that no run which loses its runner is given another there.
        drop(membership);
        tracing::info!("a standby hosts no more runners: {error:#}");
    });
    Ok(ReceiverStream::new(frames))
}

impl Offer {
    /// In a standby: hosts runners for whichever coordinator leads. `urls` says where that may be.
    pub async fn keep_up(&self, urls: impl AsyncFn() -> Vec<String>) -> Infallible {
        let mut last_refusal = None;
        loop {
            for url in urls().await {
                let refusal = match timeout(self.timing.silence(), self.dial(&url)).await {
                    Ok(Ok(mut link)) => {
                        tracing::info!("hosting runners for the leader");
                        let Err(error) = link.host(&self.supervisor).await;
                        tracing::info!("hosting no more runners: {error:#}");
                        continue;
                    }
                    Ok(Err(error)) => format!("{error:#}"),
                    Err(_) => "no answer".into(),
                };
                // Among several URLs, all but one lead nowhere.
                if last_refusal.replace(refusal.clone()).is_none() {
                    tracing::info!("not hosting runners yet: {refusal}");
                }
            }
            sleep(jittered(self.timing.heartbeat())).await;
        }
    }

    async fn dial(&self, url: &str) -> anyhow::Result<Link> {
        let (outgoing, frames) = mpsc::channel(QUEUED_FRAMES);
        outgoing.send(HostFrame { version: version(), encoded: encode(&Message::Hello(self.slots)) }).await?;
        let connection = Dialer::new(url, &self.token)?.connect().await?;
        let incoming = connection.hosting().host(ReceiverStream::new(frames)).await.map_err(describe)?;
        Ok(Link::new(incoming.into_inner(), outgoing, self.timing))
    }
}

impl Link {
    fn new(incoming: Streaming<HostFrame>, outgoing: mpsc::Sender<HostFrame>, timing: Timing) -> Link {
        let mut tasks = JoinSet::new();
        let beats = outgoing.clone();
        tasks.spawn(async move {
            while beats.send(HostFrame::default()).await.is_ok() {
                sleep(timing.heartbeat()).await;
            }
        });
        Link { incoming, outgoing, timing, runners: HashMap::new(), tasks }
    }

    async fn lead(&mut self, mut started: UnboundedReceiver<Proxy>) -> anyhow::Result<Infallible> {
        let mut runner = 0;
        loop {
            tokio::select! {
                heard = self.hear() => heard.map(drop)?,
                Some(proxy) = started.recv() => {
                    runner += 1;
                    let (channel, news) = self.open(runner);
                    self.tasks.spawn(proxy.serve(channel, news));
                }
            }
        }
    }

    async fn host(&mut self, supervisor: &Arc<Supervisor>) -> anyhow::Result<Infallible> {
        loop {
            if let Some(runner) = self.hear().await? {
                let (channel, news) = self.open(runner);
                self.tasks.spawn(serve_process(supervisor.spawn(), channel, news));
            }
        }
    }

    /// Takes one frame. Gives the runner to start, if that is what it asks.
    async fn hear(&mut self) -> anyhow::Result<Option<u64>> {
        let frame = timeout(self.timing.silence(), self.incoming.message()).await.context("it has fallen silent")?;
        let Some(frame) = frame.map_err(describe)? else { bail!("it has hung up") };
        if frame.encoded.is_empty() {
            while self.tasks.try_join_next().is_some() {}
            self.runners.retain(|_, news| !news.is_closed());
            return Ok(None);
        }
        match codec::decode(&frame.encoded)? {
            Message::Start(runner) => return Ok(Some(runner)),
            Message::About(runner, news) => drop(self.runners.get(&runner).map(|channel| channel.send(news))),
            Message::Hello(_) => bail!("it has said hello twice"),
        }
        Ok(None)
    }

    fn open(&mut self, runner: u64) -> (Channel, UnboundedReceiver<News>) {
        let (tell, news) = unbounded_channel();
        self.runners.insert(runner, tell);
        (Channel { runner, outgoing: self.outgoing.clone() }, news)
    }
}

impl Channel {
    async fn send(&self, message: Message) {
        let _ = self.outgoing.send(HostFrame { encoded: encode(&message), ..HostFrame::default() }).await;
    }

    async fn tell(&self, news: News) {
        self.send(Message::About(self.runner, news)).await
    }

    /// Passes bytes both ways. Gives the ending if the other side says one, and none if `stream` ends.
    async fn carry(
        &self,
        stream: impl Stream,
        mut news: UnboundedReceiver<News>,
        allow: impl Fn(Option<Duration>),
    ) -> Option<Ending> {
        let (mut input, mut output) = tokio::io::split(stream);
        let outward = async {
            let mut piece = BytesMut::with_capacity(PIECE);
            while input.read_buf(&mut piece).await.is_ok_and(|length| length > 0) {
                self.tell(News::Data(Bytes::copy_from_slice(&piece))).await;
                piece.clear();
            }
        };
        let (write, mut pieces) = unbounded_channel::<Bytes>();
        // A frozen runner reads nothing, and must still be told its ending.
        let writing = async {
            while let Some(piece) = pieces.recv().await {
                let _ = output.write_all(&piece).await;
            }
        };
        let inward = async {
            loop {
                match news.recv().await {
                    Some(News::Data(piece)) => drop(write.send(piece)),
                    Some(News::Allow(time)) => allow(time),
                    Some(News::Ended(ending)) => return ending,
                    None => return Ending::HostLost,
                }
            }
        };
        tokio::select! {
            () = outward => None,
            () = writing => None,
            ending = inward => Some(ending),
        }
    }
}

impl Proxy {
    async fn serve(mut self, channel: Channel, news: UnboundedReceiver<News>) {
        channel.send(Message::Start(channel.runner)).await;
        let allowances = async {
            while self.allowance.changed().await.is_ok() {
                let time = *self.allowance.borrow_and_update();
                channel.tell(News::Allow(time)).await;
            }
        };
        let ending = tokio::select! {
            ending = channel.carry(self.stream, news, drop) => ending,
            () = allowances => None,
        };
        match ending {
            Some(ending) => drop(self.ending.send(ending)),
            None => channel.tell(News::Ended(Ending::HostLost)).await,
        }
    }
}

async fn serve_process(process: std::io::Result<Process>, channel: Channel, news: UnboundedReceiver<News>) {
    let ending = match process {
        Ok(Process { stream, allowance, ending }) => {
            if channel.carry(stream, news, |time| _ = allowance.send_replace(time)).await.is_some() {
                return;
            }
            ending.await.unwrap_or(Ending::HostLost)
        }
        Err(error) => Ending::Crashed(format!("it could not be started: {error}")),
    };
    channel.tell(News::Ended(ending)).await;
}
