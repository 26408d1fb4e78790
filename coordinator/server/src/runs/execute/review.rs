//! Publishes a run's plan to its followers, and waits for someone to approve it.

use std::sync::Arc;

use hectare_lang::Diagnostics;
use hectare_model::Plan;
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{Planned, Status};
use hectare_run::life::{Halt, Operation, Reviewer};

use super::Execution;
use crate::runs::live::LONGEST_WAIT_FOR_APPROVAL;

impl Reviewer for Execution<'_> {
    async fn review(&mut self, plan: &Arc<Plan>, diagnostics: Diagnostics) -> Result<(), Halt> {
        self.publish_plan(plan, diagnostics).await?;
        self.wait_for_approval(plan).await
    }
}

impl Execution<'_> {
    /// Halts if the plan cannot be applied.
    pub(super) async fn publish_plan(&mut self, plan: &Plan, diagnostics: Diagnostics) -> Result<(), Halt> {
        let is_usable = !plan.errored && !diagnostics.has_errors();
        self.note_counts(plan);
        if is_usable && matches!(self.spec.operation, Operation::PlanAndApply) && !self.live.is_approved() {
            // The status changes before the plan is out, so that an approval can never come too early.
            self.commit_to(Status::AwaitingApproval, Some(self.plan_file.clone())).await?;
        }
        let diagnostics = self.places.write(diagnostics);
        let files = self.new_changes();
        self.live.publish(Kind::Planned(Planned { plan: self.plan_file.clone(), diagnostics, files }));
        if is_usable { Ok(()) } else { Err(Halt::silently()) }
    }

    pub(super) fn publish_saved_plan(&self) {
        self.live.publish(Kind::Planned(Planned { plan: self.plan_file.clone(), ..Planned::default() }));
    }

    pub(super) async fn wait_for_approval(&self, plan: &Plan) -> Result<(), Halt> {
        // A root waits for its parent instead.
        if self.spec.submission.detached && !plan.has_changes() || self.live.parent.is_some() {
            return Ok(());
        }
        let approved = tokio::time::timeout(LONGEST_WAIT_FOR_APPROVAL, self.live.approved());
        let too_late = |_| Halt::error("Not approved", "Nobody approved the plan within a day.");
        self.unless_cancelled(approved).await?.map_err(too_late)
    }

    pub(super) fn note_counts(&self, plan: &Plan) {
        let counts = (!plan.errored).then(|| self.counts.totals.into());
        self.live.describe(|info| info.planned = counts);
    }
}
