//! Going on with a plan whose apply has lost its runner, or that the previous leader was applying or keeping for approval.

use std::sync::Arc;

use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{Action, Cause, Change, End, EndOf, Plan, Record, SideEffectStatus, SideEffects, State};
use hectare_proto::cluster::{Finished, Status};
use hectare_proto::stored::Progress;
use hectare_run::life::{Halt, Operation};
use hectare_run::{EarlierAttempts, Executed, Reached, Verdict};
use hectare_store::Store;
use prost::Message;

use super::job::Failure;
use super::{Execution, halting};
use crate::registry::HandoverReport;
use crate::runs::takeover::{ResumeContext, cut_off};
use crate::states::Claim;

/// An apply that has lost its runner.
pub(super) struct CutOff {
    /// It is taken once the workers have been recalled.
    plan: Option<Arc<Plan>>,
    /// With this, the apply stores what it has done and ends. Without it, another runner goes on.
    pub final_cause: Option<Diagnostics>,
}

impl Execution<'_> {
    pub(super) fn note_cut_off(&mut self, plan: Arc<Plan>, failure: Failure) {
        let final_cause = if let Failure::Final(cause) = failure { Some(cause) } else { None };
        self.cut_off = Some(CutOff { plan: Some(plan), final_cause });
    }

    /// If the apply has just lost its runner, stores what the workers have done for it, and gives what is left to do.
    pub(super) async fn rest_of_apply(&mut self) -> Result<Option<Operation>, Halt> {
        let Some(plan) = self.cut_off.as_mut().and_then(|cut_off| cut_off.plan.take()) else { return Ok(None) };
        let report = self.recall_workers().await;
        let stored = async {
            self.checkpoint.note(&report.side_effects).await?;
            self.store.settle(|state| report.settle(state)).await
        };
        if let Err(error) = stored.await {
            self.diagnostics.extend(self.cut_off.take().and_then(|cut_off| cut_off.final_cause).unwrap_or_default());
            return Err(Halt::error("Cannot store the workers' results", error));
        }
        self.side_effects.merge(report.side_effects);
        self.is_resumed = true;
        Ok(Some(Operation::Resume(plan, EarlierAttempts { side_effects: self.side_effects.clone(), verdict: None })))
    }

    /// The workers finish the tasks of the lost runner, unless the run is cancelled twice.
    pub(super) async fn recall_workers(&mut self) -> HandoverReport {
        let stop = async {
            self.live.cancelled(2).await;
            self.sessions.stop();
            std::future::pending().await
        };
        let report = tokio::select! {
            report = self.sessions.recall() => report,
            never = stop => never,
        };
        self.gate_seat = None;
        report
    }

    /// Gives the apply's objects as its journal has them, so that they make a version. No output is changed.
    pub(super) async fn end_where_it_stands(
        &self,
        plan: &Plan,
        reached: Option<Reached>,
        mut cause: Diagnostics,
    ) -> Result<Executed, Halt> {
        if cause.has_errors() {
            let detail = "Every object that it made is in the state. The next refresh finds what became of the updates \
                          and destroys that were under way.";
            cause.push(Diagnostic::warning("The apply is incomplete", detail));
        } else {
            cause.push(Diagnostic::interrupted("The state has all that was done until then."));
        }
        let State { outputs, checks, .. } =
            self.store.read().await.map_err(halting("Cannot read the state"))?.unwrap_or_default();
        let objects = reached.map_or_else(|| plan.prior.clone(), |reached| reached.state);
        let state = State { outputs, checks, progress: Default::default(), ..objects };
        let verdict = Verdict { diagnostics: cause, ..Verdict::default() };
        Ok(Executed { state: Some(state), verdict, ..Executed::default() })
    }

    /// Gives what is left to do.
    pub(super) async fn prepare_to_resume(&mut self, resume_context: ResumeContext) -> Result<Operation, Halt> {
        let verdict = self.verdict_in(&resume_context.progress);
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
            self.side_effects = side_effects.clone();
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

    fn verdict_in(&mut self, progress: &Progress) -> Option<Verdict> {
        let stored = Finished::decode(progress.verdict.clone()).ok()?;
        Some(Verdict { tally: stored.tally?.into(), diagnostics: self.places.read(stored.diagnostics) })
    }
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
