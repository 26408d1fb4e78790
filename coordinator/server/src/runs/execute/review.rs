//! Publishes a run's plan to its followers, and waits for someone to approve it.

use std::sync::Arc;
use std::time::Duration;

use hectare_lang::Diagnostics;
use hectare_model::Plan;
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{Planned, Status, diagnostics_to_wire};
use hectare_proto::planfile;
use hectare_run::life::{Halt, Operation, Reviewer};
use prost::Message;

use super::{Execution, halting};

const LONGEST_WAIT_FOR_APPROVAL: Duration = Duration::from_secs(24 * 3600);

impl Reviewer for Execution<'_> {
    /// A plan that another run will apply names the files that it needs.
    fn annotate(&self, plan: &mut Plan) {
        if matches!(self.spec.operation, Operation::Plan) {
            plan.files = self.files.for_plan(&self.live.id).encode_to_vec().into();
        }
    }

    async fn review(&mut self, plan: &Arc<Plan>, diagnostics: Diagnostics) -> Result<(), Halt> {
        self.publish_plan(plan, diagnostics).await?;
        self.turn = None;
        self.wait_for_approval(plan).await?;
        self.wait_for_turn().await
    }
}

impl Execution<'_> {
    /// Halts if the plan cannot be applied.
    pub(super) async fn publish_plan(&mut self, plan: &Plan, diagnostics: Diagnostics) -> Result<(), Halt> {
        self.plan_file = planfile::write(plan).map_err(halting("Cannot encode the plan"))?.into();
        let is_usable = !plan.errored && !diagnostics.has_errors();
        self.note_counts(plan);
        if is_usable && matches!(self.spec.operation, Operation::PlanAndApply) && !self.live.is_approved() {
            // The status changes before the plan is out, so that an approval can never come too early.
            self.commit_to(Status::AwaitingApproval, Some(self.plan_file.clone())).await?;
        }
        let diagnostics = diagnostics_to_wire(diagnostics, &self.sources);
        let files = self.new_changes();
        self.live.publish(Kind::Planned(Planned { plan: self.plan_file.clone(), diagnostics, files }));
        if is_usable { Ok(()) } else { Err(Halt::silently()) }
    }

    pub(super) fn publish_saved_plan(&self) {
        self.live.publish(Kind::Planned(Planned { plan: self.plan_file.clone(), ..Planned::default() }));
    }

    pub(super) async fn wait_for_approval(&self, plan: &Plan) -> Result<(), Halt> {
        if self.spec.submission.detached && !plan.has_changes() {
            return Ok(());
        }
        let approved = tokio::time::timeout(LONGEST_WAIT_FOR_APPROVAL, self.live.approved());
        let too_late = |_| Halt::error("Not approved", "Nobody approved the plan within a day.");
        self.unless_cancelled(approved).await?.map_err(too_late)
    }

    pub(super) fn note_counts(&self, plan: &Plan) {
        let counts = (!plan.errored).then(|| hectare_render::plan::totals(plan).into());
        self.live.describe(|info| info.planned = counts);
    }
}
