//! Finishing the applies that the last leader left, and storing what the next one would need for that.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use hectare_model::{Record, State};
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{Entry, Finished, RunInfo, Status};
use hectare_proto::stored::{Holdings, Resumption};
use hectare_store::{LockRequest, Store, StoreError};

use super::{Job, LiveRun, RunFiles, Runs};
use crate::api::submission;
use crate::lock;
use crate::states::{EtcdStore, Place};
use crate::storage::Stored;
use crate::tokens::Tokens;

/// What a resumed run starts with.
pub(super) struct Heritage {
    /// Locked.
    pub store: Arc<EtcdStore>,
    pub changes: Vec<Entry>,
}

impl Runs {
    /// Returns once each of those applies holds its lock again.
    pub async fn take_over(self: &Arc<Self>, tokens: &Tokens) -> anyhow::Result<()> {
        for (info, resumption) in self.archive.interrupted() {
            let live = Arc::new(LiveRun::of(info.clone()));
            let store = self.states.store(Place::new(live.state.clone())?, &live.lock_id());
            let request =
                LockRequest { operation: "apply".into(), who: info.submitted_by.clone(), timeout: Duration::ZERO };
            // A record can be out of date, and its state be another run's by now. The newest comes first.
            let is_its = store.lock(&request).await.is_ok() && self.states.was_holding(&live.lock_id());
            self.crew.veterans.expect(&live.id);
            lock(&self.live).insert(live.id.clone(), live.clone());
            live.notice("Another coordinator has taken over, and waits for the tasks that were running.".into());
            match self.recall(&info, resumption.filter(|_| is_its), tokens).await {
                Ok((job, changes)) => self.spawn(job, &live, Some(Heritage { store, changes }))?,
                Err(cause) => {
                    live.notice(format!("It cannot finish the run: {cause:#}."));
                    tokio::spawn(self.clone().abandon(live, store));
                }
            }
        }
        Ok(())
    }

    /// Waits for the last leader's workers, and stores what they made.
    pub(super) async fn gather(&self, live: &LiveRun, store: &EtcdStore) -> Stored<()> {
        let (receipts, idle) = self.crew.veterans.wait(&live.id).await;
        store.settle(&receipts, &idle).await
    }

    async fn recall(
        &self,
        info: &RunInfo,
        resumption: Option<Resumption>,
        tokens: &Tokens,
    ) -> anyhow::Result<(Job, Vec<Entry>)> {
        use anyhow::Context;
        let resumption =
            resumption.context("it was cancelled, or needs ephemeral variables or a forwarded environment")?;
        let submitter = tokens.named(&resumption.token).context("its token has been revoked")?;
        let (submission, changes) = self.archive.recall(info, &resumption).await?;
        Ok((submission::job(submitter, submission).map_err(hectare_cluster::describe)?, changes))
    }

    async fn abandon(self: Arc<Self>, live: Arc<LiveRun>, store: Arc<EtcdStore>) {
        let gathered = self.gather(&live, &store).await.and(store.unlock().await);
        live.describe(|info| (info.status, info.finished_at) = (Status::Abandoned.into(), Some(crate::now())));
        let finished = Kind::Finished(Finished { status: Status::Abandoned.into(), ..Finished::default() });
        let log = live.log_ending_with(finished.clone());
        if let Err(error) = self.archive.finish(live.info(), log, Holdings::default(), None).await.and(gathered) {
            tracing::warn!(%error, run = live.id, "cannot close an abandoned run");
        }
        live.publish(finished);
        live.complete();
        lock(&self.live).remove(&live.id);
    }
}

/// A run's store. Before a result goes into the journal, the changes to files that came with it are stored.
pub(super) struct WithFiles {
    pub store: Arc<EtcdStore>,
    pub runs: Arc<Runs>,
    pub live: Arc<LiveRun>,
    pub files: Arc<RunFiles>,
    pub noted_changes: AtomicUsize,
}

#[async_trait]
impl Store for WithFiles {
    async fn read(&self) -> Stored<Option<State>> {
        self.store.read().await
    }

    async fn lock(&self, request: &LockRequest) -> Stored<()> {
        self.store.lock(request).await
    }

    async fn unlock(&self) -> Stored<()> {
        self.store.unlock().await
    }

    async fn append(&self, records: Vec<Record>) -> Stored<()> {
        let (changes, position) = self.files.changes_since(self.noted_changes.load(Ordering::Relaxed), None);
        if !changes.is_empty() {
            match self.runs.archive.note_changes(&self.live, position, changes).await {
                // With no room for blobs, the run gives up its failover rather than its journal.
                Err(StoreError::Refused(_)) => self.runs.archive.commit_to_apply(&self.live, None).await?,
                other => other?,
            }
            self.noted_changes.store(position, Ordering::Relaxed);
        }
        self.store.append(records).await
    }

    async fn write(&self, state: Arc<State>) -> Stored<()> {
        self.store.write(state).await
    }
}
