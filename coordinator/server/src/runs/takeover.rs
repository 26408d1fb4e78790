//! Taking up the runs that the previous leader left. One that had a plan to apply goes on with it; any other starts again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hectare_lang::{Diagnostic, Sources};
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{Finished, RunInfo, Status, Submission, diagnostics_to_wire};
use hectare_proto::stored::{Holdings, Progress, Resumption};
use hectare_store::Store;

use super::{LiveRun, OpenTree, RunSpec, Runs, changes};
use crate::caller::Caller;
use crate::lock;
use crate::states::{Claim, EtcdStore, Place};
use crate::tokens::Tokens;

const NO_SECRETS: &str =
    "it needs ephemeral variables or a forwarded environment, and its submitter is not there to give them";

/// What a run with a plan is resumed with.
pub(super) struct ResumeContext {
    /// The store has its lock again, if the run had one.
    pub store: Arc<EtcdStore>,
    pub progress: Progress,
    pub entries: u64,
    /// The first release began the apply, so its journal has no ends of operations.
    pub lacks_ends: bool,
    /// Why the run can only collect what was done, and end.
    pub obstacle: Option<&'static str>,
}

struct StoredRun {
    submitter: Arc<Caller>,
    submission: Submission,
    tree: OpenTree,
    needs_secrets: bool,
    lacks_ends: bool,
    retries: u32,
    progress: Progress,
    entries: u64,
}

impl Runs {
    /// Returns once each run that had a plan holds its lock again.
    pub async fn take_over(self: &Arc<Self>, tokens: &Tokens) -> anyhow::Result<()> {
        let mut taken = Vec::new();
        let (parents, runs): (Vec<_>, _) = self.archive.interrupted().into_iter().partition(|it| it.0.graph.is_some());
        for (info, resumption) in runs {
            let live = Arc::new(LiveRun::of(info.clone()));
            let had_plan = matches!(info.status(), Status::AwaitingApproval | Status::Applying);
            let store = if had_plan { self.lock_again(&live).await? } else { None };
            if let Some(store) = store.as_ref().filter(|_| resumption.iter().any(|it| it.journal_format != 0)) {
                // A journal that cannot be read names no session, and then the run waits for every worker.
                if let Ok(sessions) = store.sessions().await {
                    self.registry.previous_workers.takeover().narrow(&live.id, sessions);
                }
            }
            live.notice("Another coordinator has taken the run over.".into());
            lock(&self.live).insert(live.id.clone(), live.clone());
            let recalled = self.recall(&info, resumption.filter(|_| store.is_some() == had_plan), tokens).await;
            taken.push((live, store, recalled));
        }
        // Those that were writing have come first.
        for (live, ..) in &taken {
            self.line_up(live, &Place::new(live.state.clone())?);
        }
        parents.into_iter().try_for_each(|(info, _)| self.take_over_parent(info))?;
        self.states.clear_inherited_locks().await?;
        self.registry.previous_workers.begin();
        for (live, store, recalled) in taken {
            tokio::spawn(self.clone().take_up(live, store, recalled));
        }
        Ok(())
    }

    /// Gives no store if the lock was no longer the run's.
    async fn lock_again(&self, live: &LiveRun) -> anyhow::Result<Option<Arc<EtcdStore>>> {
        let info = live.info();
        let store = self.states.store(Place::new(live.state.clone())?, live.holder());
        // A run that shares its state, or is one root of many, has nothing reserved until it applies.
        if !info.shares_state && info.parent.is_none() || info.status() == Status::Applying {
            if !self.states.was_holding(&live.holder()) {
                return Ok(None);
            }
            let ticket = live.ticket(|| store.join_queue("apply", &info.submitted_by));
            let claim = if info.shares_state { Claim::Inherited } else { Claim::Whole };
            ticket.claim(claim, Duration::ZERO, |_| {}).await?;
            store.take_key(ticket, info.shares_state).await?;
            live.describe(|info| info.holding = Some("the whole state".into()));
        }
        self.registry.previous_workers.takeover().expect(&live.id, &live.state.name);
        Ok(Some(store))
    }

    async fn recall(
        &self,
        info: &RunInfo,
        resumption: Option<Resumption>,
        tokens: &Tokens,
    ) -> anyhow::Result<StoredRun> {
        let resumption = resumption.context("it was being cancelled, or there was no room to keep its files")?;
        let submitter = match resumption.principal.clone() {
            Some(principal) => Arc::new(Caller::of_principal(principal).map_err(anyhow::Error::msg)?),
            None => tokens.named(&resumption.token).context("its token has been revoked")?,
        };
        let (submission, progress, entries) = self.archive.recall(info, &resumption).await?;
        let tree = self.repository.reopen(&submitter, &submission.tree.clone().unwrap_or_default()).await;
        let tree = tree.map_err(hectare_client::describe)?;
        Ok(StoredRun {
            submitter,
            submission,
            tree,
            needs_secrets: resumption.needs_secrets,
            lacks_ends: resumption.journal_format == 0,
            retries: resumption.retries,
            progress,
            entries,
        })
    }

    async fn take_up(
        self: Arc<Self>,
        live: Arc<LiveRun>,
        store: Option<Arc<EtcdStore>>,
        recalled: anyhow::Result<StoredRun>,
    ) {
        let spawned = async { self.start_again(&live, store.clone(), recalled?).await };
        if let Err(cause) = spawned.await {
            self.abandon(&live, store, &format!("{cause:#}")).await;
        }
    }

    async fn start_again(
        self: &Arc<Self>,
        live: &Arc<LiveRun>,
        store: Option<Arc<EtcdStore>>,
        recalled: StoredRun,
    ) -> anyhow::Result<()> {
        let StoredRun { submitter, mut submission, tree, needs_secrets, lacks_ends, retries, progress, entries } =
            recalled;
        anyhow::ensure!(live.parent.is_none() || live.member().is_some(), "not all of its parent's roots were stored");
        if needs_secrets && !submission.detached {
            submission.secrets = live.resupplied(self.submitter_absence).await;
        }
        let obstacle = (needs_secrets && submission.secrets.is_none()).then_some(NO_SECRETS);
        if store.is_none() {
            anyhow::ensure!(obstacle.is_none(), NO_SECRETS);
            self.archive.forget_progress(&live.id).await?;
        }
        let spec = self.check(submitter, submission).await.map_err(hectare_client::describe)?;
        let resume_context = store.map(|store| ResumeContext { store, progress, entries, lacks_ends, obstacle });
        self.spawn(RunSpec { retries: Some(retries), ..spec }, tree, live, resume_context);
        Ok(())
    }

    async fn abandon(&self, live: &LiveRun, store: Option<Arc<EtcdStore>>, cause: &str) {
        let mut changes = Default::default();
        if let Some(store) = &store {
            let handover_report = self.registry.previous_workers.wait(&live.id).await;
            // Failing this, the workers show their receipts again.
            let _ = store.settle(|state| handover_report.settle(state)).await;
            changes = store.with_progress(|progress| changes::of_apply(None, progress, &[])).await.unwrap_or_default();
            self.registry.previous_workers.takeover().release(&live.id);
        }
        let status = if live.is_cancelled() { Status::Cancelled } else { Status::Abandoned }.into();
        let info = RunInfo { status, finished_at: Some(crate::now()), holding: None, ..live.info() };
        let diagnostics = diagnostics_to_wire(cut_off(cause).into(), &Sources::default());
        let finished = Kind::Finished(Finished { status, diagnostics, ..Finished::default() });
        self.record_end(&info, live.log_ending_with(finished.clone()), &Holdings::default(), changes).await;
        if let Some(store) = store {
            let _ = store.unlock().await;
        }
        self.note_released(&info);
        live.end(info, finished);
        lock(&self.live).remove(&live.id);
    }
}

pub(super) fn cut_off(cause: &str) -> Diagnostic {
    let detail =
        format!("Its coordinator ended, and the next cannot finish it: {cause}. What it had done is in the state.");
    Diagnostic::error("The run was cut off", detail).hint("run it again; `hectare recover` lists any object in doubt")
}
