//! A run's turn to write its state: the whole of it before planning, or the part that its plan touches afterwards.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hectare_lang::Diagnostic;
use hectare_model::{Footprint, Inputs, Plan, PlanMode, Record, SideEffects, State};
use hectare_proto::cluster::{RunInfo, Status};
use hectare_run::life::{Halt, Operation, StateAccess};
use hectare_run::shared::{SharedStore, Start};
use hectare_store::{Store, StoreError};

use super::{Execution, halting};
use crate::runs::checkpoint::CheckpointingStore;
use crate::states::{Blocker, Claim};

const LOCKED: &str = "Error acquiring the state lock";
/// A run whose plan has gone stale this often reserves the whole state before it plans again.
const STALE_PLANS_BEFORE_LOCKING: u32 = 2;
/// Then only other states can make it stale, and they could do that for ever.
const MOST_STALE_PLANS: u32 = 5;

impl Execution<'_> {
    /// Waits until the run may write what it claims.
    pub(super) async fn reserve(&mut self, claim: Claim) -> Result<(), Halt> {
        let live = self.live;
        let ticket =
            live.ticket(|| self.store.join_queue(&self.spec.submission.operation().word(), &self.spec.signature));
        let status = live.info().status();
        let is_under_way = status == Status::Applying;
        let timeout = self.spec.submission.lock_timeout_milliseconds.filter(|_| !is_under_way);
        let holding = describe(&claim);
        self.has_had_whole_state |= matches!(claim, Claim::Whole);
        let note_wait = |blocker: &Blocker| {
            live.notice(format!("Waiting for the state {}, which is locked by {blocker}.", live.state));
            let over = blocker.overlap.iter().map(|overlap| format!(", for {overlap}")).collect::<String>();
            live.describe(|info| {
                info.waiting_for = Some(format!("{} by {}{over}", blocker.record.id, blocker.record.who));
                info.set_status(if is_under_way { status } else { Status::Queued });
            });
        };
        let claimed = ticket.claim(claim, timeout.map_or(Duration::MAX, Duration::from_millis), note_wait);
        let claimed = self.unless_cancelled(claimed).await;
        live.describe(|info| info.waiting_for = None);
        self.set_status(status);
        claimed?.map_err(halting(LOCKED))?;
        if !is_under_way {
            self.check_hold()?;
        }
        self.store.take_key(ticket, self.spec.shares_state()).await.map_err(halting(LOCKED))?;
        live.describe(|info| info.holding = Some(holding));
        Ok(())
    }

    pub(super) fn check_hold(&self) -> Result<(), Halt> {
        self.runs.states.holds.check(&self.live.state).map_err(halting("The state is on hold"))
    }

    /// Reserves the plan's footprint. Gives the reason if the plan has gone stale by then.
    pub(super) async fn reserve_and_validate(&mut self, plan: &Plan) -> Result<Option<Diagnostic>, Halt> {
        let Some(footprint) = &plan.footprint else { return Ok(None) };
        if self.validated_plan == Some(footprint.plan_id) {
            return Ok(None);
        }
        self.reserve(Claim::Part(footprint.clone())).await?;
        // The state may have left the cluster while this run held nothing.
        self.runs.states.origins.check_current(&self.live.state).map_err(halting("Cannot use this state"))?;
        let refusal = match self.store.refusal(plan, footprint).await.map_err(halting("Cannot read the state"))? {
            None if !footprint.other_states.is_empty() => self.check_other_states().await?,
            refusal => refusal,
        };
        self.validated_plan = refusal.is_none().then_some(footprint.plan_id);
        Ok(refusal)
    }

    /// Whether the run speaks for the whole state and is meant to come after those before it: it destroys all, or its
    /// commit has that of an unfinished apply among its ancestors. Its plan could miss a change that it takes back.
    pub(super) fn must_follow_earlier_runs(&self) -> bool {
        let Inputs { options, since, .. } = &self.spec.inputs;
        let is_whole = options.targets.is_empty() && options.excludes.is_empty() && since.is_none();
        let ancestors = self.spec.submission.commits.get(1..).unwrap_or_default();
        let is_ancestor = |run: &RunInfo| {
            run.state.as_ref() == Some(&self.live.state)
                && run.approved_by.is_some()
                && run.commit.as_ref().is_some_and(|commit| ancestors.contains(commit))
        };
        matches!(self.spec.operation, Operation::PlanAndApply)
            && self.spec.is_approved
            && is_whole
            && (options.mode == PlanMode::Destroy || self.runs.unfinished().iter().any(is_ancestor))
    }

    /// A run that finds nothing to do says that the state is as configured, and an earlier one may be about to make
    /// that untrue. So it waits for all of those, and tells whether they have changed the state.
    async fn may_miss_earlier_runs(&mut self, plan: &Plan) -> Result<bool, Halt> {
        if plan.footprint.is_none() || plan.has_changes() || plan.since.is_some() || self.has_had_whole_state {
            return Ok(false);
        }
        self.reserve(Claim::Whole).await?;
        Ok(self.read().await?.revision != plan.prior.revision)
    }

    /// Nobody has seen the plan of a run that was approved in advance, so a stale one can be replaced.
    pub(super) async fn must_replace(&mut self, plan: &Plan) -> Result<bool, Halt> {
        if !self.spec.is_approved {
            return Ok(false);
        }
        if self.may_miss_earlier_runs(plan).await? {
            self.live.notice("Planning again, since an earlier run has changed the state.".into());
            return Ok(true);
        }
        let Some(refusal) = self.reserve_and_validate(plan).await? else { return Ok(false) };
        self.stale_plans += 1;
        if self.stale_plans == MOST_STALE_PLANS {
            return Err(Halt::Failed(refusal.into()));
        }
        self.live.notice(format!("Planning again. {}", refusal.detail));
        if self.stale_plans >= STALE_PLANS_BEFORE_LOCKING {
            self.reserve(Claim::Whole).await?;
        }
        Ok(true)
    }
}

#[async_trait]
impl SharedStore for CheckpointingStore {
    async fn open(&self, plan: &Plan, footprint: &Footprint) -> Result<Start, StoreError> {
        self.store.open_apply(plan, footprint).await
    }

    async fn append(&self, records: Vec<Record>) -> Result<(), StoreError> {
        Store::append(self, records).await
    }

    async fn commit(&self, plan: &Plan, footprint: &Footprint, ended: &Arc<State>) -> Result<State, StoreError> {
        self.checkpoint.note(&SideEffects::default()).await?;
        self.store.commit_apply(plan, footprint, ended).await
    }
}

fn describe(claim: &Claim) -> String {
    let Claim::Part(footprint) = claim else { return "the whole state".into() };
    let outputs = footprint.outputs.keys().map(|name| format!("output.{name}"));
    let first = footprint.written().map(ToString::to_string).chain(outputs).next();
    match (first, footprint.written().count() + footprint.outputs.len()) {
        (None, _) => "nothing".into(),
        (Some(first), 1) => first,
        (Some(first), count) => format!("{first} and {} more", count - 1),
    }
}
