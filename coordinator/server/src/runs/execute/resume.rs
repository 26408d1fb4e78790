//! Going on with a plan that the previous leader was applying, or was keeping for approval.

use hectare_model::{Action, Cause, Change, End, EndOf, Plan, Record, SideEffectStatus, SideEffects, State};
use hectare_proto::cluster::{Finished, Status, diagnostics_from_wire};
use hectare_proto::stored::Progress;
use hectare_run::life::{Halt, Operation};
use hectare_run::{EarlierAttempts, Verdict};
use prost::Message;

use super::{Execution, halting};
use crate::runs::takeover::{ResumeContext, cut_off};
use crate::states::Claim;

impl Execution<'_> {
    /// Gives what is left to do.
    pub(super) async fn prepare_to_resume(&mut self, resume_context: ResumeContext) -> Result<Operation, Halt> {
        let verdict = verdict_in(&resume_context.progress);
        let gathered = self.gather(resume_context.progress).await;
        self.runs.registry.previous_workers.takeover().release(&self.live.id);
        let side_effects = gathered.map_err(halting("Cannot store the workers' results"))?;
        if let Some(cause) = resume_context.obstacle {
            self.is_abandoned = true;
            return Err(Halt::Failed(cut_off(cause).into()));
        }
        let spec = self.spec;
        let Operation::Apply(plan) = &spec.operation else { return Err(Halt::silently()) };
        self.publish_saved_plan();
        if self.live.info().status() == Status::Applying {
            if let Some(footprint) = &plan.footprint {
                self.reserve(Claim::Part(footprint.clone())).await?;
            }
            if resume_context.lacks_ends {
                self.add_ends_of_first_format(plan, &side_effects).await?;
            }
            return Ok(Operation::Resume(plan.clone(), EarlierAttempts { side_effects, verdict }));
        }
        self.wait_for_approval(plan).await?;
        Ok(Operation::Apply(plan.clone()))
    }

    /// In a journal of the first format, a failed update or destroy looks like one that is done. Only creates can be told.
    async fn add_ends_of_first_format(&mut self, plan: &Plan, side_effects: &SideEffects) -> Result<(), Halt> {
        if plan.changes.iter().any(|change| change.action == Action::Update || change.action.destroys()) {
            self.is_abandoned = true;
            let cause = "an earlier release began it, whose journal does not say which updates and destroys failed";
            return Err(Halt::Failed(cut_off(cause).into()));
        }
        let ends = |state: &State| match state.revision == plan.prior.revision {
            true => Vec::new(),
            false => [Record::Begun].into_iter().chain(ends_of_creates(plan, state, side_effects)).collect(),
        };
        self.store.settle(ends).await.map_err(halting("Cannot store the workers' results"))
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

fn verdict_in(progress: &Progress) -> Option<Verdict> {
    let stored = Finished::decode(progress.verdict.clone()).ok()?;
    Some(Verdict { tally: stored.tally?.into(), diagnostics: diagnostics_from_wire(stored.diagnostics) })
}

/// A tainted object was made whole only if the first format's side effects say so; its provisioners may still be due.
fn ends_of_creates(plan: &Plan, state: &State, side_effects: &SideEffects) -> Vec<Record> {
    let creates =
        plan.changes.iter().filter(|it| it.action == Action::Create && state.progress.ends_of(&it.addr).is_empty());
    let end = |change: &Change| {
        let object = state.instance(&change.addr)?.current.as_ref()?;
        let status = side_effects.statuses.get(format!("create {}", change.addr).as_str());
        let has_failed = object.tainted && status != Some(&SideEffectStatus::Succeeded);
        let error =
            has_failed.then(|| Cause::new("Creation was cut off", "It was made with an error, so it is tainted."));
        let end = End { operation: EndOf::Create { deposed: None }, error };
        Some(Record::Ended { addr: change.addr.clone(), end, objects: None })
    };
    creates.filter_map(end).collect()
}
