//! The engine's jobs as the life of a run sees them. Each is done by a runner, and the leader gets only what it must store.

use std::sync::Arc;

use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{InstanceAddr, Plan, Record, Stage, State, StatePatch};
use hectare_proto::cluster::{SideEffects, Status};
use hectare_run::life::{Conclusion, Evaluator, Halt, Operation, Reviewer};
use hectare_run::{Executed, JournalSink, Reached, Verdict, span_of};
use hectare_runner::journalled::Journalled;
use hectare_runner::protocol::{Product, Work, encode};
use prost::Message;
use tokio::task::block_in_place;

use super::Execution;
use super::job::{Assignment, Failure, Subject};
use crate::runners::Need;
use crate::runs::changes;
use crate::runs::rules::digest_of;

impl Evaluator for Execution<'_> {
    async fn prepare(&mut self) -> Result<(), Halt> {
        if self.is_resumed || self.is_prepared {
            return Ok(());
        }
        self.check_origin().await?;
        let Operation::Apply(plan) = &self.spec.operation else { return self.prepare_to_plan().await };
        self.set_status(Status::Planning);
        // Only under a rule is a saved plan the cluster's own, with a digest.
        if self.live.info().plan_digest.is_empty() {
            self.publish_saved_plan();
            return self.restore_files(plan).await;
        }
        self.restore_files(plan).await?;
        self.review(plan, Diagnostics::default()).await
    }

    async fn plan(&mut self, state: State) -> Result<(Arc<Plan>, Diagnostics), Halt> {
        let _span = span_of(Stage::Plan);
        let is_for_another_run = matches!(self.spec.operation, Operation::Plan);
        let oldest_reading = self.runs.watches.get(&self.live.state).and_then(|watch| watch.oldest_reading_of_all());
        let work = Work::Plan { is_for_another_run, oldest_reading };
        let (product, diagnostics) = self.evaluate(work, Subject::State(&state)).await?;
        let Product::Planned { outline, file, outputs } = product else { return Err(Halt::Failed(diagnostics)) };
        self.planned_outputs = outputs;
        let digest = block_in_place(|| digest_of(&file));
        self.live.describe(|info| info.plan_digest = digest);
        self.plan_file = file;
        self.counts = outline.counts;
        Ok((Arc::new(block_in_place(|| outline.into_plan(state))), diagnostics))
    }

    async fn execute(
        &mut self,
        plan: Arc<Plan>,
        journal: Arc<dyn JournalSink>,
        reached: Option<Reached>,
    ) -> Result<Executed, Halt> {
        if let Some(cause) = self.cut_off.take().and_then(|cut_off| cut_off.final_cause) {
            self.note_object_changes(&plan, &[]).await;
            return self.end_where_it_stands(&plan, reached, cause).await;
        }
        let _span = span_of(Stage::Apply);
        let pack = |Reached { state, side_effects }| {
            let patch = block_in_place(|| encode(&StatePatch::between(&plan.prior, &state)));
            (patch, SideEffects::from(&side_effects).encode_to_vec().into())
        };
        let work = Work::Apply { reached: reached.map(pack) };
        let journal = Journalled::new(journal, plan.prior.clone());
        let failure =
            match self.attempt(Assignment { work, subject: Subject::Plan, journal: Some(journal.clone()) }).await {
                Ok((Product::Applied { state: Some(state), tally, unwritten }, diagnostics)) => {
                    self.note_object_changes(&plan, &unwritten).await;
                    let state = Some(block_in_place(|| state.apply_to(journal.take_state())));
                    return Ok(Executed {
                        state,
                        verdict: Verdict { tally, diagnostics },
                        unwritten,
                        ..Executed::default()
                    });
                }
                Ok((_, diagnostics)) => Failure::Final(diagnostics),
                Err(failure) => failure,
            };
        self.note_cut_off(plan, failure);
        Err(Halt::silently())
    }

    async fn import(
        &mut self,
        state: State,
        addr: InstanceAddr,
        id: String,
    ) -> Result<(Option<State>, Diagnostics), Halt> {
        let (product, diagnostics) = self.evaluate(Work::Import(addr, id), Subject::State(&state)).await?;
        Ok((if let Product::Imported(patch) = product { Some(patch.apply_to(state)) } else { None }, diagnostics))
    }

    async fn query(&mut self) -> Result<Conclusion, Halt> {
        match self.evaluate(Work::Query, Subject::Request).await? {
            (Product::Listed(listed), diagnostics) => Ok(Conclusion::Listed(listed, diagnostics)),
            (_, diagnostics) => Err(Halt::Failed(diagnostics)),
        }
    }
}

impl Execution<'_> {
    /// Comes before the state is read.
    pub(super) async fn prepare_to_plan(&mut self) -> Result<(), Halt> {
        self.lease = Some(self.take_runner(Need::State).await?);
        self.set_status(Status::Planning);
        Ok(())
    }

    /// Comes before the apply's end is stored, after which the journal no longer says what it has done.
    async fn note_object_changes(&mut self, plan: &Plan, unwritten: &[Record]) {
        let list = |progress: &_| block_in_place(|| changes::of_apply(Some(plan), progress, unwritten));
        self.object_changes = self.store.with_progress(list).await.unwrap_or_default();
    }

    /// The refusal of a plan whose changes rest on an output of another state that has changed since.
    pub(super) async fn check_other_states(&mut self) -> Result<Option<Diagnostic>, Halt> {
        Ok(self.evaluate(Work::CheckOtherStates, Subject::Plan).await?.1.into_iter().next())
    }

    /// For a job that changes nothing, and so can simply be done again.
    pub(super) async fn evaluate(&mut self, work: Work, subject: Subject<'_>) -> Result<(Product, Diagnostics), Halt> {
        loop {
            match self.attempt(Assignment { work: work.clone(), subject, journal: None }).await {
                Ok(done) => return Ok(done),
                Err(Failure::Final(diagnostics)) => return Err(Halt::Failed(diagnostics)),
                Err(Failure::Passing) => drop(self.recall_workers().await),
            }
        }
    }
}
