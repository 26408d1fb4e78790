//! One run's session on this worker, on a thread of its own.
//!
//! The run's files are brought up to date before a task that may read them (`orders`), and sent back before the outcome
//! of one that may have written them (`reports`). This file has the handle by which the agent holds a session.

mod file_use;
mod orders;
mod reports;

use std::sync::Arc;
use std::time::Duration;

use hectare_proto::cluster::frame::Body;
use hectare_proto::cluster::{Bundle, Opening};
use hectare_runtime::PendingLine;
use hectare_telemetry::trace::{KeyValue, Span};
use hectare_tree::ChunkClient;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use self::orders::{Channels, serve};
use crate::copies::FileCopy;
use crate::receipts::Receipts;
use crate::run_environment::WorkerResources;

/// Values nest, and are walked by recursion.
const STACK_BYTES: usize = 64 << 20;

pub struct SessionHandle {
    inbox: UnboundedSender<(Body, Busy)>,
    orphan: OrphanedSession,
}

/// A session that gets no more orders. It starts nothing new, and ends when its tasks have.
pub struct OrphanedSession {
    pub receipts: Arc<Receipts>,
    stop: CancellationToken,
    /// The thread answers this when it ends.
    ended: oneshot::Receiver<Option<Arc<FileCopy>>>,
}

/// A frame on its way to the coordinator.
pub struct Message {
    pub run: String,
    pub body: Body,
    /// A line of output is the only frame that may be dropped. It holds back its provisioner until it is gone.
    pub line: Option<PendingLine>,
    _busy: Vec<Busy>,
}

/// A worker that drains stays for as long as a clone of its own exists.
#[derive(Clone, Default)]
pub struct Busy(Arc<()>);

impl SessionHandle {
    pub fn start(
        opening: Opening,
        chunk_client: ChunkClient,
        resources: Arc<WorkerResources>,
        messages: UnboundedSender<Message>,
        grace: Duration,
    ) -> std::io::Result<SessionHandle> {
        let (inbox, bodies) = unbounded_channel();
        let (alive, ended) = oneshot::channel();
        let thread = std::thread::Builder::new().name(chunk_client.scope.clone()).stack_size(STACK_BYTES);
        let header = Bundle { run: chunk_client.scope.clone(), state: opening.state.clone(), ..Bundle::default() };
        let receipts = Arc::new(Receipts::new(&resources.receipts, header));
        let stop = CancellationToken::new();
        let channels = Channels { bodies, messages, receipts: receipts.clone(), stop: stop.clone(), grace };
        thread.spawn(move || {
            let describe = || ("work".into(), vec![KeyValue::new("hectare.run", chunk_client.scope.clone())]);
            let span = Span::continuing(&opening.trace_context, describe);
            let _inside = span.enter();
            let system = actix::System::new();
            let files = system.block_on(serve(opening, chunk_client, resources, channels));
            drop(span);
            // Dropping the system kills what is left. It may then wait long for a download, which nobody needs.
            let _ = alive.send(files);
        })?;
        Ok(SessionHandle { inbox, orphan: OrphanedSession { receipts, stop, ended } })
    }

    pub fn deliver(&self, body: Body, busy: &Busy) {
        let _ = self.inbox.send((body, busy.clone()));
    }

    pub fn orphan(self) -> OrphanedSession {
        self.orphan
    }

    /// Stops what still runs. Ready when its providers are gone, or about to be killed after the grace period.
    pub fn close(self) -> impl Future<Output = Arc<Receipts>> {
        let orphan = self.orphan();
        orphan.stop();
        async {
            let _ = orphan.ended.await;
            orphan.receipts
        }
    }
}

impl OrphanedSession {
    /// Asks its providers to stop, and kills them after the grace period.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// Once its tasks have ended, gives its files, if they may have changed.
    pub fn try_end(&mut self) -> Option<Option<Arc<FileCopy>>> {
        match self.ended.try_recv() {
            Err(oneshot::error::TryRecvError::Empty) => None,
            ended => Some(ended.ok().flatten()),
        }
    }
}

impl Busy {
    pub fn is_alone(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}
