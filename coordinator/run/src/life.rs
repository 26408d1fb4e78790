//! The life of a run, the same in one process and on a cluster: lock, read, plan, review, apply.
//!
//! [`perform`] decides the order of the steps. Its caller supplies a [`StateAccess`], an [`Evaluator`] and a
//! [`Reviewer`], which know where the state is, where the engine runs, and who says yes.

use std::sync::Arc;

use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{InstanceAddr, Listed, Plan, State};
use hectare_store::{Store, StoreError, commit};

use crate::applying::OpenApply;
use crate::journal::DeltaWriter;
use crate::shared::SharedStore;
use crate::{Applied, EarlierAttempts, Executed, JournalSink, Reached, Saved, Verdict};

/// What a run is asked to do.
#[derive(Clone)]
pub enum Operation {
    Plan,
    /// There is a review between the two.
    PlanAndApply,
    Apply(Arc<Plan>),
    /// Finishes an apply that was cut off with its leader or its runner.
    Resume(Arc<Plan>, EarlierAttempts),
    Import(InstanceAddr, String),
    Query,
}

/// How a run ended that was not halted. Each can hold errors.
pub enum Conclusion {
    /// The plan is there, marked as errored, even if the diagnostics hold errors.
    Planned(Arc<Plan>, Diagnostics),
    Applied(Applied),
    Imported(Diagnostics),
    Listed(Vec<(InstanceAddr, Vec<Listed>)>, Diagnostics),
}

/// Why a run cannot go on.
pub enum Halt {
    /// The diagnostics are empty if the user knows the cause already, as after a cancellation.
    Failed(Diagnostics),
    /// The imported object could not be stored. The diagnostics are the import's warnings.
    Unsaved(StoreError, Diagnostics),
}

/// The run's way to its state.
#[expect(async_fn_in_trait, reason = "each caller knows whether its own futures are Send")]
pub trait StateAccess {
    /// Takes the lock, if the operation needs one in this store.
    async fn lock(&mut self, operation: &Operation) -> Result<(), Halt>;

    /// Gives an empty state if none is stored.
    async fn read(&mut self) -> Result<State, Halt>;

    /// Gives the store for the run's writes. A run that ends before it asks for this leaves no trace.
    async fn open_for_writing(&mut self, writes: Writes<'_>) -> Result<Arc<dyn Store>, Halt>;

    /// Whether a new plan has gone stale before anyone has seen it, so that another can take its place.
    async fn must_plan_again(&mut self, _: &Plan) -> Result<bool, Halt> {
        Ok(false)
    }

    /// Whether a plan that changes nothing is to succeed without its apply, and so without storing what it has refreshed.
    fn leaves_unapplied(&self, _: &Plan) -> bool {
        false
    }

    /// The store for a plan with a footprint, once `open_for_writing` has reserved that. Without one, the lock counts.
    fn shared_store(&self) -> Option<Arc<dyn SharedStore>> {
        None
    }

    /// Comes just before an apply's last snapshot, after which only this can tell another leader how the apply went.
    async fn note_verdict(&mut self, _: &Verdict) {}

    /// Follows every `lock` that succeeded.
    async fn unlock(&mut self);
}

/// What a run is about to write.
pub enum Writes<'a> {
    Apply { plan: &'a Arc<Plan>, current: &'a State },
    RestOfApply,
    Import,
}

/// Does the engine's jobs, in this process or in a runner.
#[expect(async_fn_in_trait, reason = "each caller knows whether its own futures are Send")]
pub trait Evaluator {
    /// Comes before the state is read.
    async fn prepare(&mut self) -> Result<(), Halt> {
        Ok(())
    }

    async fn plan(&mut self, state: State) -> Result<(Arc<Plan>, Diagnostics), Halt>;

    async fn execute(
        &mut self,
        plan: Arc<Plan>,
        journal: Arc<dyn JournalSink>,
        reached: Option<Reached>,
    ) -> Result<Executed, Halt>;

    /// Waits while the state that `execute` has come to is stored.
    async fn await_saving(&self, saving: impl Future<Output = Applied> + Send) -> Applied {
        saving.await
    }

    /// Gives the state with the object in it.
    async fn import(
        &mut self,
        state: State,
        addr: InstanceAddr,
        id: String,
    ) -> Result<(Option<State>, Diagnostics), Halt>;

    async fn query(&mut self) -> Result<Conclusion, Halt>;
}

#[expect(async_fn_in_trait, reason = "each caller knows whether its own futures are Send")]
pub trait Reviewer {
    /// Shows the plan and its diagnostics. Succeeds if the plan is to be applied.
    async fn review(&mut self, plan: &Arc<Plan>, diagnostics: Diagnostics) -> Result<(), Halt>;
}

pub async fn perform<S>(operation: Operation, supplier: &mut S) -> Result<Conclusion, Halt>
where
    S: StateAccess + Evaluator + Reviewer,
{
    supplier.lock(&operation).await?;
    let conclusion = perform_locked(operation, supplier).await;
    supplier.unlock().await;
    conclusion
}

/// An interrupted plan may lack changes, so it must never be applied.
pub fn mark_interrupted(plan: &mut Plan, diagnostics: &mut Diagnostics) {
    if !diagnostics.has_errors() {
        diagnostics.push(Diagnostic::interrupted("Nothing was changed."));
        plan.errored = true;
    }
}

async fn perform_locked<S>(operation: Operation, supplier: &mut S) -> Result<Conclusion, Halt>
where
    S: StateAccess + Evaluator + Reviewer,
{
    supplier.prepare().await?;
    let mut state = if let Operation::Query = operation { State::default() } else { supplier.read().await? };
    match operation {
        Operation::Plan => {
            let (plan, diagnostics) = supplier.plan(state).await?;
            Ok(Conclusion::Planned(plan, diagnostics))
        }
        Operation::PlanAndApply => {
            let (plan, diagnostics) = loop {
                let (plan, diagnostics) = supplier.plan(state.clone()).await?;
                if plan.errored || !supplier.must_plan_again(&plan).await? {
                    break (plan, diagnostics);
                }
                state = supplier.read().await?;
            };
            supplier.review(&plan, diagnostics).await?;
            apply(supplier, plan, state, None).await
        }
        Operation::Apply(plan) => apply(supplier, plan, state, None).await,
        Operation::Resume(plan, earlier) => apply(supplier, plan, state, Some(earlier)).await,
        Operation::Import(addr, id) => import(supplier, state, addr, id).await,
        Operation::Query => supplier.query().await,
    }
}

async fn apply(
    supplier: &mut (impl StateAccess + Evaluator),
    plan: Arc<Plan>,
    current: State,
    earlier: Option<EarlierAttempts>,
) -> Result<Conclusion, Halt> {
    if earlier.is_none() && supplier.leaves_unapplied(&plan) {
        return Ok(Conclusion::Applied(Applied {
            state: Arc::new(current),
            saved: Saved::InSnapshot,
            tally: Default::default(),
            diagnostics: Diagnostics::default(),
            root_values: Default::default(),
        }));
    }
    let writes = if earlier.is_some() { Writes::RestOfApply } else { Writes::Apply { plan: &plan, current: &current } };
    let store = supplier.open_for_writing(writes).await?;
    let opened = match supplier.shared_store().zip(plan.footprint.clone()) {
        Some((store, footprint)) => {
            OpenApply::shared(DeltaWriter::new(store, plan.clone(), footprint, current), earlier).await
        }
        None => OpenApply::alone(&plan, current, store, earlier),
    };
    let OpenApply { journal, reached } = match opened {
        Ok(open) => open,
        Err(over) => return Ok(Conclusion::Applied(*over)),
    };
    let executed = supplier.execute(plan, journal.clone(), reached).await?;
    supplier.note_verdict(&executed.verdict).await;
    Ok(Conclusion::Applied(supplier.await_saving(executed.save(&journal)).await))
}

/// Stores the object, which settles a doubt about its address.
async fn import(
    supplier: &mut (impl StateAccess + Evaluator),
    state: State,
    addr: InstanceAddr,
    id: String,
) -> Result<Conclusion, Halt> {
    let (state, mut diagnostics) = supplier.import(state, addr, id).await?;
    let Some(state) = state.filter(|_| !diagnostics.has_errors()) else { return Err(Halt::Failed(diagnostics)) };
    let store = match supplier.open_for_writing(Writes::Import).await {
        Err(Halt::Failed(cause)) => {
            diagnostics.extend(cause);
            return Err(Halt::Failed(diagnostics));
        }
        opened => opened?,
    };
    match commit(&*store, state).await {
        Ok(_) => Ok(Conclusion::Imported(diagnostics)),
        Err(error) => Err(Halt::Unsaved(error, diagnostics)),
    }
}

impl Halt {
    pub fn error(summary: &str, detail: impl ToString) -> Halt {
        Halt::Failed(Diagnostic::error(summary, detail.to_string()).into())
    }

    /// The user knows the cause already.
    pub fn silently() -> Halt {
        Halt::Failed(Diagnostics::default())
    }
}
