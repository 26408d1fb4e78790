//! A run's way to its state in etcd: when it takes the lock, and what must be stored before the first write.

use std::sync::Arc;

use bytes::Bytes;
use hectare_model::{Plan, SideEffects, State};
use hectare_proto::cluster::{Finished, RunInfo, Status};
use hectare_run::Verdict;
use hectare_run::life::{Halt, Operation, StateAccess, Writes};
use hectare_run::shared::SharedStore;
use hectare_store::Store;

use super::{Execution, halting};
use crate::runs::checkpoint::CheckpointingStore;
use crate::states::Claim;

impl StateAccess for Execution<'_> {
    /// Plans take no lock on a cluster, since a read always gives one whole version.
    async fn lock(&mut self, _: &Operation) -> Result<(), Halt> {
        if self.is_resumed || !self.spec.may_write() || self.live.parent.is_some() {
            return Ok(());
        }
        self.check_hold()?;
        if self.spec.shares_state() && !self.must_follow_earlier_runs() {
            Ok(())
        } else {
            self.reserve(Claim::Whole).await
        }
    }

    async fn read(&mut self) -> Result<State, Halt> {
        let (state, base) = self.store.read_as_base().await.map_err(halting("Cannot read the state"))?;
        // Checks and `runs plan` show the unchanged objects too.
        let is_wanted = self.spec.submission.keeps_base || self.spec.submission.detached || self.gate().has_rules();
        if is_wanted && !self.is_prepared && self.spec.inputs.options.shares_state {
            self.runs.archive.keep_base(&self.live.id, base);
        }
        Ok(state.unwrap_or_default())
    }

    async fn open_for_writing(&mut self, writes: Writes<'_>) -> Result<Arc<dyn Store>, Halt> {
        match writes {
            Writes::Import => return self.begin_to_write().await.map(|()| self.store.clone() as _),
            Writes::Apply { plan, current } => self.begin_to_apply(plan, current).await?,
            Writes::RestOfApply => {}
        }
        self.is_settled = false;
        Ok(self.checkpointing_store())
    }

    async fn must_plan_again(&mut self, plan: &Plan) -> Result<bool, Halt> {
        let must_replace = self.must_replace(plan).await?;
        if must_replace {
            self.prepare_to_plan().await?;
        }
        Ok(must_replace)
    }

    fn leaves_unapplied(&self, plan: &Plan) -> bool {
        self.is_idle_under_rule(plan)
    }

    fn shared_store(&self) -> Option<Arc<dyn SharedStore>> {
        Some(self.checkpointing_store())
    }

    /// If this fails, a leader that finds the last snapshot says that the verdict was lost.
    async fn note_verdict(&mut self, verdict: &Verdict) {
        let diagnostics = self.places.write(verdict.diagnostics.clone());
        let verdict = Finished { tally: Some(verdict.tally.into()), diagnostics, ..Finished::default() };
        if let Err(error) = self.checkpoint.note_verdict(&verdict).await {
            tracing::warn!(%error, run = self.live.id, "cannot store the apply's verdict");
        }
    }

    /// The lock stays until the run's end is on record, so that no other leader can resume a run that has lost it.
    async fn unlock(&mut self) {}
}

impl Execution<'_> {
    fn checkpointing_store(&self) -> Arc<CheckpointingStore> {
        Arc::new(CheckpointingStore { store: self.store.clone(), checkpoint: self.checkpoint.clone() })
    }

    async fn begin_to_apply(&mut self, plan: &Arc<Plan>, current: &State) -> Result<(), Halt> {
        if let Some(refusal) = self.reserve_and_validate(plan).await? {
            return Err(Halt::Failed(refusal.into()));
        }
        self.require_passed()?;
        let room = room_needed(plan, self.counts.changes, self.plan_file.len() as u64);
        self.runs.states.check_room(room).await.map_err(halting("Cannot start the apply"))?;
        self.note_counts(plan);
        self.begin_to_write().await?;
        // A stale plan is about to be refused, which resuming it would not do.
        if plan.footprint.is_none() && plan.prior.revision != current.revision {
            return Ok(());
        }
        self.enrol(plan).await?;
        let is_plan_stored =
            matches!(self.spec.operation, Operation::Apply(_)) || self.live.info().status() == Status::AwaitingApproval;
        self.commit_to(Status::Applying, (!is_plan_stored).then(|| self.plan_file.clone())).await
    }

    /// Stores what another leader needs to go on from here: the files so far, and the plan unless it has that.
    pub(super) async fn commit_to(&self, status: Status, plan_file: Option<Bytes>) -> Result<(), Halt> {
        let info = RunInfo { status: status.into(), ..self.live.info() };
        let stored = async {
            self.checkpoint.note(&SideEffects::default()).await?;
            self.runs.archive.advance(self.live, info, plan_file.map(|file| (self.spec, file))).await
        };
        stored.await.map_err(halting("Cannot start the apply"))?;
        self.set_status(status);
        Ok(())
    }
}

/// A plan's file holds its objects, compressed, and an apply may write two snapshots of them. What it changes also goes
/// into the journal, which is less compact.
fn room_needed(plan: &Plan, changes: u64, file_bytes: u64) -> u64 {
    let objects = changes.max(plan.prior.size() as u64).max(1);
    2 * file_bytes + 6 * file_bytes * changes / objects
}
