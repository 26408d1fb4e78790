//! The leader's end of the process that holds the index.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hectare_inventory::{Query, TIME_LIMIT};
use hectare_model::codec;
use hectare_runner::protocol::encode;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixDatagram;
use tokio::process::{Child, ChildStdin};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::process::{ARGUMENT, LARGEST_PIECE, LONGEST_LIFE, Reply, Request};
use crate::lock;
use crate::runners::Supervisor;

/// A query may have to wait this long for the edits before it.
const SLACK: Duration = Duration::from_secs(3);

/// Dropping it ends the process.
pub(super) struct Link {
    child: Child,
    input: ChildStdin,
    queries: u64,
    awaited: Arc<Awaited>,
    _receiving: AbortOnDropHandle<()>,
}

/// By the query's number: what has come of its answer, and who waits for that.
type Awaited = Mutex<HashMap<u64, (Vec<u8>, oneshot::Sender<Vec<u8>>)>>;

impl Link {
    pub async fn start(supervisor: &Supervisor, most_bytes: u64) -> io::Result<Link> {
        let (near, far) = std::os::unix::net::UnixDatagram::pair()?;
        near.set_nonblocking(true)?;
        let mut command = supervisor.own_program("hectare-index", ARGUMENT);
        let mut child = command.stdin(Stdio::piped()).stdout(OwnedFd::from(far)).kill_on_drop(true).spawn()?;
        let input = child.stdin.take().ok_or_else(|| io::Error::other("it has no input"))?;
        let awaited = Arc::<Awaited>::default();
        let receiving = AbortOnDropHandle::new(tokio::spawn(receive(UnixDatagram::from_std(near)?, awaited.clone())));
        let mut link = Link { child, input, queries: 0, awaited, _receiving: receiving };
        link.send(&Request::Open(most_bytes)).await.map(|()| link)
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub async fn send(&mut self, request: &Request) -> io::Result<()> {
        let encoded = encode(request);
        self.input.write_all(&[&(encoded.len() as u64).to_le_bytes(), &encoded[..]].concat()).await
    }

    /// The reply can be awaited without the link.
    pub async fn ask(&mut self, query: Query) -> io::Result<impl Future<Output = Reply> + use<>> {
        self.queries += 1;
        let (number, awaited) = (self.queries, self.awaited.clone());
        let (give, answer) = oneshot::channel();
        lock(&awaited).insert(number, (Vec::new(), give));
        self.send(&Request::Query(number, query)).await?;
        Ok(async move {
            let answer = tokio::time::timeout(Duration::from_secs(LONGEST_LIFE.into()) + SLACK, answer).await;
            lock(&awaited).remove(&number);
            let reply = answer.ok().and_then(|answer| codec::decode(&answer.ok()?).ok());
            reply.unwrap_or_else(|| Reply::Refused(format!("it has taken more than {} s", TIME_LIMIT.as_secs())))
        })
    }
}

async fn receive(socket: UnixDatagram, awaited: Arc<Awaited>) {
    let mut buffer = vec![0; 8 + LARGEST_PIECE];
    while let Ok(length) = socket.recv(&mut buffer).await {
        let Some((number, piece)) = buffer[..length].split_first_chunk() else { return };
        let number = u64::from_le_bytes(*number);
        let mut awaited = lock(&awaited);
        if piece.is_empty() {
            awaited.remove(&number).map(|(answer, give)| give.send(answer));
        } else if let Some((answer, _)) = awaited.get_mut(&number) {
            answer.extend_from_slice(piece);
        }
    }
}
