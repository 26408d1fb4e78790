//! Going on with a plan that the last leader was applying, or was keeping for approval.

use hectare_model::Deeds;
use hectare_proto::cluster::update::Kind;
use hectare_proto::cluster::{Planned, Status};
use hectare_run::Reached;

use super::{Execution, Halt, Step};
use crate::runs::Work;
use crate::runs::takeover::{Heritage, cut_off};

impl Execution<'_> {
    pub(super) async fn resume(&mut self, heritage: Heritage) -> Step {
        let obstacle = heritage.obstacle;
        let gathered = self.gather(heritage).await;
        self.runs.crew.veterans.release(&self.live.id);
        let deeds = self.check("Cannot store the workers' results", gathered)?;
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
        let (variables, reached) = (self.job.inputs.variables.clone(), Reached { state, deeds });
        let applied = self.run.resume(config, plan.clone(), variables, reached, self.journal()).await;
        self.conclude(applied)
    }

    /// Waits for the last leader's workers, and stores what they did. Gives the deeds of all earlier attempts.
    async fn gather(&self, Heritage { mut progress, .. }: Heritage) -> anyhow::Result<Deeds> {
        let mut legacy = self.runs.crew.veterans.wait(&self.live.id).await;
        if self.live.info().status() != Status::Applying {
            legacy.deeds = Deeds::default();
        }
        let mut deeds = Deeds::from(progress.deeds.take().unwrap_or_default());
        self.files.inherit(progress, legacy.changes)?;
        self.trail.note(&legacy.deeds).await?;
        self.store.settle(&Vec::from_iter(legacy.receipts.into_values()), &legacy.idle).await?;
        deeds.merge(legacy.deeds);
        Ok(deeds)
    }
}
