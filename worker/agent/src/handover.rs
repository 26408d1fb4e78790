//! Winds up an incarnation whose link has ended: its tasks finish while a coordinator waits for them, their files are
//! uploaded, and its receipts are shown until they are settled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hectare_client::{Connection, Dialer, describe};
use hectare_link::Timing;
use hectare_proto::cluster::{Changes, Handover, HandoverAnswer};
use hectare_retry::jittered;
use hectare_tree::ChunkClient;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::copies::FileCopy;
use crate::receipts::Receipts;
use crate::session::OrphanedSession;

const PAUSE: Duration = Duration::from_millis(300);

/// What an incarnation, or an earlier process, has yet to show to a leader.
pub struct PendingHandover {
    /// Empty unless every create that it was sent has a receipt here, or is durable.
    incarnation: String,
    orphans: Vec<OrphanedSession>,
    /// Of the runs whose tasks have ended, but whose files are on their way.
    uploads: Vec<(Arc<Receipts>, JoinHandle<()>)>,
    /// Of the other runs.
    receipts: Vec<Arc<Receipts>>,
    /// What the leader that it served gave it. The next leader finds the same in its record.
    timing: Timing,
    /// When its lease began.
    last_heard: Instant,
}

impl PendingHandover {
    pub fn of_incarnation(
        incarnation: String,
        orphans: Vec<OrphanedSession>,
        timing: Timing,
        last_heard: Instant,
    ) -> PendingHandover {
        PendingHandover { incarnation, orphans, uploads: Vec::new(), receipts: Vec::new(), timing, last_heard }
    }

    pub fn of(receipts: Arc<Receipts>) -> PendingHandover {
        PendingHandover {
            receipts: vec![receipts],
            ..PendingHandover::of_incarnation(String::new(), Vec::new(), Timing::default(), Instant::now())
        }
    }

    pub async fn hand_over(mut self, dialer: Dialer) {
        let silence = self.timing.silence();
        // A leader allows three heartbeats for the worker to notice that its lease is over.
        let pause = PAUSE.min(self.timing.heartbeat());
        loop {
            self.note_ends(&dialer);
            let asked = Instant::now();
            let left = self.timing.lease().saturating_sub(self.last_heard.elapsed());
            if left.is_zero() {
                self.orphans.iter().for_each(OrphanedSession::stop);
            }
            let patience = if self.orphans.is_empty() { 10 * silence } else { left.clamp(pause, silence) };
            let mut is_awaited = self.is_busy();
            match timeout(patience, self.show(&dialer)).await {
                Ok(Ok(answer)) => self.heed(answer, asked),
                Ok(Err(error)) => {
                    tracing::debug!("cannot hand over: {error:#}");
                    is_awaited = true;
                }
                Err(_) => continue,
            }
            if !is_awaited && self.receipts.is_empty() {
                return;
            }
            sleep(jittered(if is_awaited { pause } else { 5 * PAUSE })).await;
        }
    }

    fn is_busy(&self) -> bool {
        !self.orphans.is_empty() || !self.uploads.is_empty()
    }

    fn note_ends(&mut self, dialer: &Dialer) {
        self.orphans.retain_mut(|orphan| {
            let receipts = orphan.receipts.clone();
            match orphan.try_end() {
                None => return true,
                Some(None) => self.receipts.push(receipts),
                Some(Some(files)) => {
                    self.uploads.push((receipts.clone(), tokio::spawn(upload(files, receipts, dialer.clone()))))
                }
            }
            false
        });
        self.receipts
            .extend(self.uploads.extract_if(.., |(_, upload)| upload.is_finished()).map(|(receipts, _)| receipts));
    }

    async fn show(&self, dialer: &Dialer) -> anyhow::Result<HandoverAnswer> {
        let busy = self.orphans.iter().map(|orphan| &orphan.receipts).chain(self.uploads.iter().map(|(it, _)| it));
        let handover = Handover {
            incarnation: self.incarnation.clone(),
            busy_runs: busy.map(|receipts| receipts.run().into()).collect(),
            bundles: self.receipts.iter().map(|receipts| receipts.bundle()).collect(),
        };
        Ok(dialer.connect().await?.dispatch().hand_over(handover).await.map_err(describe)?.into_inner())
    }

    fn heed(&mut self, answer: HandoverAnswer, asked: Instant) {
        if answer.may_go_on {
            self.last_heard = asked
        } else {
            self.orphans.iter().for_each(OrphanedSession::stop)
        }
        let is_among = |runs: &[String], receipts: &Receipts| runs.iter().any(|run| run == receipts.run());
        self.receipts.iter().filter(|it| is_among(&answer.gathered_runs, it)).for_each(|it| it.forget_changes());
        self.receipts.extract_if(.., |it| is_among(&answer.settled_runs, it)).for_each(|it| it.forget_all());
    }
}

/// Tries for as long as it is the connection that fails. A coordinator refuses files that no run is waiting for.
async fn upload(files: Arc<FileCopy>, receipts: Arc<Receipts>, dialer: Dialer) {
    let push = async |connection: Connection| {
        ChunkClient { connection, scope: receipts.run().into() }.push(&files.mirror).await
    };
    loop {
        if let Ok(connection) = dialer.connect().await {
            match push(connection.clone()).await {
                Ok(entries) => return receipts.note_changes(Changes { entries }),
                Err(error) if connection.answers().await => {
                    return tracing::info!(run = receipts.run(), "its files are not returned: {error:#}");
                }
                Err(_) => {}
            }
        }
        sleep(jittered(PAUSE)).await;
    }
}
