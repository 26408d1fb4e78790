//! What a run does besides its usual steps if it is one root of a [parent](crate::runs::parent).
//!
//! It holds neither a runner nor any part of its state while it waits for another root, so two parents cannot block each
//! other. That is why it finds the roots that it reads before it plans, and why even an exclusive state is locked only
//! for the apply.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use hectare_model::Plan;
use hectare_proto::cluster::root::Stage;
use hectare_proto::cluster::{Approval, StateRef, Status};
use hectare_run::life::{self, Conclusion, Evaluator, Halt, Operation, StateAccess};
use hectare_run::roots::{is_left_out, stale_state};
use hectare_runner::protocol::{Answer, PlanOfRoot, Product, StateName, Work};

use super::job::Subject;
use super::{Execution, halting};
use crate::runs::parent::{Member, Step};
use crate::states::Claim;

impl Execution<'_> {
    /// Does all that comes before the root's apply, and gives that if there is to be one.
    pub(super) async fn prepare_root(&mut self, root: &Member, given: Operation) -> Result<Option<Operation>, Halt> {
        let plan = match given {
            Operation::Plan | Operation::PlanAndApply => self.plan_root(root).await?,
            Operation::Apply(plan) => self.prepare().await.map(|()| plan)?,
            resumed => {
                root.advance(Stage::Applying, self.live);
                return Ok(Some(resumed));
            }
        };
        self.is_prepared = true;
        self.note_counts(&plan);
        if plan.has_changes() || !plan.prior.doubts.is_empty() {
            root.note_changes();
        }
        root.advance(Stage::Planned, self.live);
        if !self.spec.may_write() {
            return Ok(None);
        }
        self.wait_for_turn(root, &plan).await?;
        if is_left_out(&plan) || self.is_idle_under_rule(&plan) {
            self.enrol(&plan).await?;
        }
        Ok((!is_left_out(&plan)).then_some(Operation::Apply(plan)))
    }

    /// What the root is to see of a state that its job reads.
    pub(super) async fn plan_of_root(&self, StateName { name, workspace }: StateName) -> Answer<PlanOfRoot> {
        let Some(root) = self.live.member().filter(|root| root.stage() == Stage::Planning) else {
            return Ok(PlanOfRoot::None);
        };
        // A root is destroyed while those that it reads are still there.
        let Some(other) = root.note_read(&StateRef { name, workspace })?.filter(|_| !root.is_destroy()) else {
            return Ok(PlanOfRoot::None);
        };
        if !(Stage::Planned..=Stage::Succeeded).contains(&other.stage()) {
            self.has_planned_too_early.store(true, Ordering::Relaxed);
            return Ok(PlanOfRoot::Pending);
        }
        let outputs = self.runs.archive.planned_outputs(&other.root().run).await;
        outputs.map(PlanOfRoot::Outputs).map_err(|error| error.to_string())
    }

    async fn plan_root(&mut self, root: &Member) -> Result<Arc<Plan>, Halt> {
        if self.spec.may_write() {
            self.check_hold()?;
        }
        if root.root().reads_other_states {
            self.find_other_roots(root).await?;
        }
        let (plan, diagnostics) = loop {
            if !root.is_destroy() {
                self.wait_for_roots(root.upstream(), Stage::Planned).await?;
            }
            let _slot = self.unless_cancelled(root.take_slot()).await?;
            root.advance(Stage::Planning, self.live);
            let planned = life::perform(Operation::Plan, self).await?;
            let Conclusion::Planned(plan, diagnostics) = planned else { return Err(Halt::silently()) };
            if !self.has_planned_too_early.swap(false, Ordering::Relaxed) {
                break (plan, diagnostics);
            }
            self.live.notice("Planning again after another root, whose state this one has turned out to read.".into());
        };
        let outputs = std::mem::take(&mut self.planned_outputs);
        let kept = self.runs.archive.keep_planned_root(self.live, outputs, root.upstream_positions()).await;
        kept.map_err(halting("Cannot store the planned outputs"))?;
        self.publish_plan(&plan, diagnostics).await.map(|()| plan)
    }

    /// A plan reports any error again, and finds any read that this misses. A destroy may do neither.
    async fn find_other_roots(&mut self, root: &Member) -> Result<(), Halt> {
        let _slot = self.unless_cancelled(root.take_slot()).await?;
        let state = self.store.read_as_base().await.map_err(halting("Cannot read the state"))?.0.unwrap_or_default();
        let (product, diagnostics) = self.evaluate(Work::FindOtherStates, Subject::State(&state)).await?;
        if root.is_destroy() && diagnostics.has_errors() {
            return Err(Halt::Failed(diagnostics));
        }
        let Product::OtherStates(states) = product else { return Ok(()) };
        for StateName { name, workspace } in states {
            root.note_read(&StateRef { name, workspace }).map_err(halting("Cycle between roots"))?;
        }
        root.advance(Stage::Waiting, self.live);
        Ok(())
    }

    async fn wait_for_turn(&mut self, root: &Member, plan: &Plan) -> Result<(), Halt> {
        let step = self.unless_cancelled(root.parent_reaches(Step::Checking)).await?;
        let (approved_by, approvals) = root.approvals();
        self.live.describe(|info| {
            // The parent's digest covers this plan's.
            let for_own_plan = |approval| Approval { plan_digest: info.plan_digest.clone(), ..approval };
            info.approvals = approvals.into_iter().map(for_own_plan).collect();
            info.approved_by = approved_by;
        });
        if step == Step::Checking && !is_left_out(plan) {
            let _slot = self.unless_cancelled(root.take_slot()).await?;
            self.check_state(plan).await?;
        }
        root.advance(Stage::Ready, self.live);
        self.unless_cancelled(root.parent_reaches(Step::Applying)).await?;
        self.wait_for_roots(root.applied_earlier(), Stage::Succeeded).await?;
        if is_left_out(plan) {
            return Ok(());
        }
        self.slot = self.unless_cancelled(root.take_slot()).await?;
        root.advance(Stage::Applying, self.live);
        self.reserve(plan.footprint.clone().map_or(Claim::Whole, Claim::Part)).await?;
        if root.is_destroy() || !root.root().reads_other_states {
            return Ok(());
        }
        let (_, refusal) = self.evaluate(Work::CheckOtherRoots, Subject::Plan).await?;
        if refusal.has_errors() { Err(Halt::Failed(refusal)) } else { Ok(()) }
    }

    /// The apply checks this again once it has its reservation. Here it keeps plans that cannot all be applied from being begun.
    async fn check_state(&mut self, plan: &Plan) -> Result<(), Halt> {
        self.check_hold()?;
        if self.is_idle_under_rule(plan) {
            return Ok(());
        }
        self.require_passed()?;
        let refusal = match &plan.footprint {
            Some(footprint) => self.store.refusal(plan, footprint).await.map_err(halting("Cannot read the state"))?,
            None => (self.read().await?.revision != plan.prior.revision).then(stale_state),
        };
        refusal.map_or(Ok(()), |refusal| Err(Halt::Failed(refusal.into())))
    }

    /// The run is cancelled if one of them ends without success.
    async fn wait_for_roots(&self, others: Vec<Member>, stage: Stage) -> Result<(), Halt> {
        let status = self.live.info().status();
        for other in others {
            let name = &other.root().name;
            self.live.describe(|info| {
                info.waiting_for = Some(format!("the root {name}"));
                info.set_status(Status::Queued);
            });
            let has_got_there = self.unless_cancelled(other.reaches(stage)).await;
            self.live.describe(|info| info.waiting_for = None);
            if !has_got_there? {
                self.live.cancel_gently(&format!("the coordinator, as the root {name} did not succeed"));
                return Err(Halt::silently());
            }
        }
        self.set_status(status);
        Ok(())
    }
}
