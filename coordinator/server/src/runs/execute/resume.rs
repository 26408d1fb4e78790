//! Going on with a plan that the last leader was applying, or was keeping for approval.

use hectare_model::SideEffects;
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{Planned, Status};
use hectare_run::Reached;

use super::{Execution, Halt, Step};
use crate::runs::Work;
use crate::runs::takeover::{ResumeContext, cut_off};

impl Execution<'_> {
    pub(super) async fn resume(&mut self, resume_context: ResumeContext) -> Step {
        let obstacle = resume_context.obstacle;
        let gathered = self.gather(resume_context).await;
        self.runs.registry.previous_workers.release(&self.live.id);
        let side_effects = self.check("Cannot store the workers' results", gathered)?;
        if let Some(cause) = obstacle {
            self.is_abandoned = true;
            return self.absorb(cut_off(cause).into());
        }
        let Work::Apply(plan, file) = &self.job.work else { return Err(Halt) };
        self.live.publish(Kind::Planned(Planned { plan: file.clone(), ..Planned::default() }));
        let has_begun = self.live.info().status() == Status::Applying;
        if !has_begun {
            self.approval(plan).await?;
        }
        let (_turn, config, state) = (self.turn().await?, self.load()?, self.read_state().await?);
        if !has_begun {
            return self.apply(config, (plan.clone(), file.clone()), state).await;
        }
        self.is_settled = false;
        let (variables, reached) = (self.job.inputs.variables.clone(), Reached { state, side_effects });
        let applied = self.run.resume(config, plan.clone(), variables, reached, self.journal()).await;
        self.conclude(applied)
    }

    /// Waits for the last leader's workers, and stores what they did. Gives the side effects of all earlier attempts.
    async fn gather(&self, ResumeContext { mut progress, .. }: ResumeContext) -> anyhow::Result<SideEffects> {
        let mut handover_report = self.runs.registry.previous_workers.wait(&self.live.id).await;
        if self.live.info().status() != Status::Applying {
            handover_report.side_effects = SideEffects::default();
        }
        let mut side_effects = SideEffects::from(progress.side_effects.take().unwrap_or_default());
        self.files.inherit(progress, handover_report.changes)?;
        self.checkpoint.note(&handover_report.side_effects).await?;
        self.store.settle(&Vec::from_iter(handover_report.receipts.into_values()), &handover_report.idle).await?;
        side_effects.merge(handover_report.side_effects);
        Ok(side_effects)
    }
}
