//! Going on with a plan that the previous leader was applying, or was keeping for approval.

use hectare_model::SideEffects;
use hectare_proto::cluster::Status;
use hectare_proto::stored::Progress;
use hectare_run::life::{Halt, Operation};

use super::{Execution, halting};
use crate::runs::takeover::{ResumeContext, cut_off};

impl Execution<'_> {
    /// Gives what is left to do.
    pub(super) async fn prepare_to_resume(&mut self, resume_context: ResumeContext) -> Result<Operation, Halt> {
        let gathered = self.gather(resume_context.progress).await;
        self.runs.registry.previous_workers.takeover().release(&self.live.id);
        let side_effects = gathered.map_err(halting("Cannot store the workers' results"))?;
        if let Some(cause) = resume_context.obstacle {
            self.is_abandoned = true;
            return Err(Halt::Failed(cut_off(cause).into()));
        }
        let Operation::Apply(plan) = &self.spec.operation else { return Err(Halt::silently()) };
        self.publish_saved_plan();
        if self.live.info().status() == Status::Applying {
            return Ok(Operation::Resume(plan.clone(), side_effects));
        }
        self.wait_for_approval(plan).await?;
        Ok(Operation::Apply(plan.clone()))
    }

    /// Waits for the previous leader's workers, and stores what they did. Gives the side effects of all earlier attempts.
    async fn gather(&self, mut progress: Progress) -> anyhow::Result<SideEffects> {
        let mut report = self.runs.registry.previous_workers.wait(&self.live.id).await;
        if self.live.info().status() != Status::Applying {
            report.side_effects = SideEffects::default();
        }
        let mut side_effects = SideEffects::from(progress.side_effects.take().unwrap_or_default());
        self.files.inherit(progress, std::mem::take(&mut report.changes))?;
        self.checkpoint.note(&report.side_effects).await?;
        self.store.settle(|state| report.settle(state)).await?;
        side_effects.merge(report.side_effects);
        Ok(side_effects)
    }
}
