//! The life of a run, the same in one process and on a cluster: lock, read, plan, review, apply.
//!
//! [`perform`] decides the order of the steps. Its caller supplies a [`StateAccess`], [`Workers`] and a [`Reviewer`],
//! which know where the state is, who runs the tasks, and who says yes.

use std::sync::Arc;

use hectare_config::Config;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{Inputs, InstanceAddr, Listed, Plan, State, Variables};
use hectare_store::{Store, StoreError, commit};

use crate::shared::SharedStore;
use crate::{Applied, EarlierAttempts, Run, Verdict};

/// What a run is asked to do.
#[derive(Clone)]
pub enum Operation {
    Plan,
    /// There is a review between the two.
    PlanAndApply,
    Apply(Arc<Plan>),
    /// Finishes an apply that another coordinator began.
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
#[expect(async_fn_in_trait, reason = "a run stays on one thread")]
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

    /// The store for a plan with a footprint, once `open_for_writing` has reserved that. Without one, the lock counts.
    fn shared_store(&self) -> Option<Arc<dyn SharedStore>> {
        None
    }

    /// Marks the changes of a new plan that would undo a recent run.
    async fn mark_undoings(&mut self, _: &mut Plan) -> Result<(), Halt> {
        Ok(())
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

/// Who does the run's work, and with what.
#[expect(async_fn_in_trait, reason = "a run stays on one thread")]
pub trait Workers {
    /// The run that the workers have joined.
    fn run(&self) -> Run;

    /// Waits until the work may begin, and gives the configuration.
    async fn load(&mut self) -> Result<Arc<Config>, Halt>;

    /// Gives the inputs of a plan, an import or a query. They name the providers that the state needs too.
    fn inputs(&mut self, state: &State) -> Result<Inputs, Halt>;

    /// The values of the variables for an apply, since a plan does not keep the ephemeral ones.
    fn variables(&self) -> Variables;

    /// Waits for the engine, and passes the user's interrupts on to it meanwhile.
    async fn wait<T>(&self, job: impl Future<Output = T>) -> T {
        job.await
    }

    fn is_interrupted(&self) -> bool;
}

#[expect(async_fn_in_trait, reason = "a run stays on one thread")]
pub trait Reviewer {
    /// Adds to a new plan what its apply needs to know of the place where it was made.
    fn annotate(&self, plan: &mut Plan);

    /// Shows the plan and its diagnostics. Succeeds if the plan is to be applied.
    async fn review(&mut self, plan: &Arc<Plan>, diagnostics: Diagnostics) -> Result<(), Halt>;
}

pub async fn perform<S>(operation: Operation, supplier: &mut S) -> Result<Conclusion, Halt>
where
    S: StateAccess + Workers + Reviewer,
{
    supplier.lock(&operation).await?;
    let conclusion = perform_locked(operation, supplier).await;
    supplier.unlock().await;
    conclusion
}

async fn perform_locked<S>(operation: Operation, supplier: &mut S) -> Result<Conclusion, Halt>
where
    S: StateAccess + Workers + Reviewer,
{
    let config = supplier.load().await?;
    let mut state = if let Operation::Query = operation { State::default() } else { supplier.read().await? };
    match operation {
        Operation::Plan => {
            let (plan, diagnostics) = plan(supplier, config, state).await?;
            Ok(Conclusion::Planned(plan, diagnostics))
        }
        Operation::PlanAndApply => {
            let (plan, diagnostics) = loop {
                let (plan, diagnostics) = plan(supplier, config.clone(), state.clone()).await?;
                if plan.errored || !supplier.must_plan_again(&plan).await? {
                    break (plan, diagnostics);
                }
                state = supplier.read().await?;
            };
            supplier.review(&plan, diagnostics).await?;
            apply(supplier, config, plan, state, None).await
        }
        Operation::Apply(plan) => apply(supplier, config, plan, state, None).await,
        Operation::Resume(plan, earlier) => apply(supplier, config, plan, state, Some(earlier)).await,
        Operation::Import(addr, id) => import(supplier, config, state, addr, id).await,
        Operation::Query => {
            let inputs = supplier.inputs(&state)?;
            let (listed, diagnostics) = supplier.wait(supplier.run().query(config, inputs)).await;
            Ok(Conclusion::Listed(listed, diagnostics))
        }
    }
}

async fn plan(
    supplier: &mut (impl StateAccess + Workers + Reviewer),
    config: Arc<Config>,
    state: State,
) -> Result<(Arc<Plan>, Diagnostics), Halt> {
    let inputs = supplier.inputs(&state)?;
    let (mut plan, mut diagnostics) = supplier.wait(supplier.run().plan(config, inputs, state)).await;
    // An interrupted plan may lack changes, so it must never be applied.
    if supplier.is_interrupted() && !diagnostics.has_errors() {
        diagnostics.push(Diagnostic::interrupted("Nothing was changed."));
        plan.errored = true;
    }
    supplier.annotate(&mut plan);
    supplier.mark_undoings(&mut plan).await?;
    Ok((Arc::new(plan), diagnostics))
}

async fn apply(
    supplier: &mut (impl StateAccess + Workers),
    config: Arc<Config>,
    plan: Arc<Plan>,
    current: State,
    earlier: Option<EarlierAttempts>,
) -> Result<Conclusion, Halt> {
    let writes = if earlier.is_some() { Writes::RestOfApply } else { Writes::Apply { plan: &plan, current: &current } };
    let store = supplier.open_for_writing(writes).await?;
    let run = supplier.run();
    let variables = supplier.variables();
    let unsaved = match supplier.shared_store().zip(plan.footprint.clone()) {
        Some((store, footprint)) => {
            supplier.wait(run.carry_out_shared(config, (plan, footprint), variables, current, store, earlier)).await
        }
        None => supplier.wait(run.carry_out(config, plan, variables, current, store, earlier)).await,
    };
    supplier.note_verdict(&unsaved.verdict).await;
    Ok(Conclusion::Applied(supplier.wait(run.save(unsaved)).await))
}

/// Stores the object, which settles a doubt about its address.
async fn import(
    supplier: &mut (impl StateAccess + Workers),
    config: Arc<Config>,
    state: State,
    addr: InstanceAddr,
    id: String,
) -> Result<Conclusion, Halt> {
    let inputs = supplier.inputs(&state)?;
    let (state, mut diagnostics) = supplier.wait(supplier.run().import(config, inputs, state, addr, id)).await;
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
