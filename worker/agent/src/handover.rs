//! Winds up an incarnation whose link has ended: its tasks finish while a coordinator waits for them, and its receipts
//! are shown until they are settled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hectare_cluster::link::{LEASE, SILENCE};
use hectare_cluster::{Dialer, describe};
use hectare_proto::cluster::{Handover, HandoverAnswer};
use tokio::time::{sleep, timeout};

use crate::posting::Orphan;
use crate::receipts::Receipts;

const PAUSE: Duration = Duration::from_millis(300);

pub struct Estate {
    /// Empty unless every create that it was sent has a receipt here, or is durable.
    pub incarnation: String,
    pub orphans: Vec<Orphan>,
    /// Of the runs that have no task running.
    pub receipts: Vec<Arc<Receipts>>,
    /// When its lease began.
    pub last_heard: Instant,
}

impl Estate {
    pub fn of(receipts: Arc<Receipts>) -> Estate {
        Estate { incarnation: String::new(), orphans: Vec::new(), receipts: vec![receipts], last_heard: Instant::now() }
    }

    pub async fn hand_over(mut self, dialer: Dialer) {
        loop {
            self.receipts.extend(self.orphans.extract_if(.., Orphan::has_ended).map(|orphan| orphan.receipts));
            let (asked, left) = (Instant::now(), LEASE.saturating_sub(self.last_heard.elapsed()));
            if left.is_zero() {
                self.orphans.iter().for_each(Orphan::stop);
            }
            let patience = if self.orphans.is_empty() { 10 * SILENCE } else { left.clamp(PAUSE, SILENCE) };
            match timeout(patience, self.show(&dialer)).await {
                Ok(Ok(answer)) => {
                    if answer.may_go_on {
                        self.last_heard = asked
                    } else {
                        self.orphans.iter().for_each(Orphan::stop)
                    }
                    let is_settled =
                        |receipts: &mut Arc<Receipts>| answer.settled_runs.iter().any(|run| run == receipts.run());
                    self.receipts.extract_if(.., is_settled).for_each(|receipts| receipts.forget_all());
                    if self.orphans.is_empty() && self.receipts.is_empty() {
                        return;
                    }
                }
                Ok(Err(error)) => tracing::debug!("cannot hand over: {error:#}"),
                Err(_) => {}
            }
            sleep(if self.orphans.is_empty() { 5 * PAUSE } else { PAUSE }).await;
        }
    }

    async fn show(&self, dialer: &Dialer) -> anyhow::Result<HandoverAnswer> {
        let handover = Handover {
            incarnation: self.incarnation.clone(),
            busy_runs: self.orphans.iter().map(|orphan| orphan.receipts.run().into()).collect(),
            bundles: self.receipts.iter().map(|receipts| receipts.bundle()).collect(),
        };
        Ok(dialer.connect().await?.dispatch().hand_over(handover).await.map_err(describe)?.into_inner())
    }
}
