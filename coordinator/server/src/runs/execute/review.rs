//! Publishes a run's plan to its followers, and waits for someone to approve it.

use std::sync::Arc;

use hectare_lang::Diagnostics;
use hectare_model::Plan;
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{Planned, Status};
use hectare_run::life::{Halt, Operation, Reviewer};

use super::Execution;

impl Reviewer for Execution<'_> {
    async fn review(&mut self, plan: &Arc<Plan>, diagnostics: Diagnostics) -> Result<(), Halt> {
        self.publish_plan(plan, diagnostics).await?;
        if self.is_idle_under_rule(plan) {
            self.enrol(plan).await?;
        }
        self.wait_for_approval(plan).await
    }
}

impl Execution<'_> {
    /// Halts if the plan cannot be applied, or a check refuses it.
    pub(super) async fn publish_plan(&mut self, plan: &Plan, mut diagnostics: Diagnostics) -> Result<(), Halt> {
        self.note_counts(plan);
        let mut is_usable = !plan.errored && !diagnostics.has_errors();
        if is_usable {
            let verdicts = self.run_checks().await?;
            is_usable = !verdicts.has_errors();
            // Whoever applies a saved plan has seen it already, and reads only the run's end.
            let is_saved = matches!(self.spec.operation, Operation::Apply(_));
            if is_saved { &mut self.diagnostics } else { &mut diagnostics }.extend(verdicts);
        }
        let waits = self.live.parent.is_some() || !self.live.is_approved() && !self.is_idle_under_rule(plan);
        if is_usable && self.spec.may_write() && waits {
            // The status changes before the plan is out, so that an approval can never come too early.
            self.commit_to(Status::AwaitingApproval, Some(self.plan_file.clone())).await?;
        }
        let diagnostics = self.places.write(diagnostics);
        let files = self.new_changes();
        self.live.publish(Kind::Planned(Planned {
            plan: self.plan_file.clone(),
            diagnostics,
            files,
            is_masked: false,
        }));
        if is_usable { Ok(()) } else { Err(Halt::silently()) }
    }

    pub(super) fn publish_saved_plan(&self) {
        self.live.publish(Kind::Planned(Planned { plan: self.plan_file.clone(), ..Planned::default() }));
    }

    pub(super) async fn wait_for_approval(&self, plan: &Plan) -> Result<(), Halt> {
        let needs_none = self.spec.submission.detached && !plan.has_changes() && !self.gate().has_rules();
        // A root waits for its parent instead.
        if needs_none || self.is_idle_under_rule(plan) || self.live.parent.is_some() {
            return Ok(());
        }
        let approved = self.runs.wait_for_approval(self.live, plan.has_changes());
        self.unless_cancelled(approved).await?.map_err(|late| Halt::Failed(late.into()))
    }

    pub(super) fn note_counts(&self, plan: &Plan) {
        let counts = (!plan.errored).then(|| self.counts.totals.into());
        self.live.describe(|info| info.planned = counts);
    }
}
