//! The seam between the commands and whatever carries out their work: this process, or a cluster.

mod embedded;
mod fingerprint_store;
mod runner;

use std::sync::Arc;

use async_trait::async_trait;
use hectare_lang::Diagnostics;
use hectare_model::{InstanceAddr, Listed, Plan, PlanOptions, State};
use hectare_run::Applied;
use hectare_store::{Backend, LockRequest, Store};

use self::embedded::Embedded;
pub use self::runner::{MockProvider, Runner};
use crate::backend::{Location, refuse_copy};
use crate::cluster::{self, Cluster};
use crate::commands::Context;
use crate::failure::{Outcome, failed};
use crate::project::Project;

/// Each operation takes the state's lock, reads the state, installs what is missing, and ends by unlocking.
/// Progress goes to `Ui::events`, and signals reach the run through `Signals::relay`.
#[async_trait(?Send)]
pub trait Engine {
    /// For the commands that read or edit a state without a run.
    fn backend(&self) -> Arc<dyn Backend>;

    /// The plan is there, marked as errored, even if the diagnostics hold errors.
    async fn plan(&self, project: &Project, options: PlanOptions) -> Outcome<(Arc<Plan>, Diagnostics)>;

    async fn apply(&self, project: &Project, plan: Arc<Plan>) -> Outcome<Applied>;

    /// Under one lock. An error of the reviewer ends it with nothing applied.
    async fn plan_and_apply(
        &self,
        project: &Project,
        options: PlanOptions,
        reviewer: &dyn Reviewer,
    ) -> Outcome<Applied>;

    /// Stores the object, which settles a doubt about that address.
    async fn import(&self, project: &Project, addr: InstanceAddr, id: String) -> Outcome<Diagnostics>;

    async fn query(&self, project: &Project) -> Outcome<(Vec<(InstanceAddr, Vec<Listed>)>, Diagnostics)>;

    /// `-detach`: starts the work, and says where to follow it.
    async fn detach(&self, _: &Project, _: Work) -> Outcome {
        Err(failed("Invalid option", "-detach needs a cluster, and HECTARE_COORDINATOR is not set."))
    }
}

pub enum Work {
    Plan(PlanOptions),
    PlanAndApply(PlanOptions),
    Apply(Arc<Plan>),
    Import(InstanceAddr, String),
    Query(PlanOptions),
}

#[async_trait(?Send)]
pub trait Reviewer {
    /// Shows the plan and its diagnostics; succeeds if it is to be applied.
    async fn review(&self, plan: &Arc<Plan>, diagnostics: Diagnostics) -> Outcome;
}

/// The engine for the state that the configuration names.
pub async fn open<'a>(context: Context<'a>, project: &Project) -> Outcome<Box<dyn Engine + 'a>> {
    if let Some(cluster) = Cluster::of_project(context, project).await? {
        return Ok(Box::new(cluster));
    }
    Ok(Box::new(Embedded::new(context, Location::of_project(context, project)?)))
}

/// The engine for the state that a saved plan was made from.
pub async fn open_for_plan<'a>(context: Context<'a>, plan: &Plan) -> Outcome<Box<dyn Engine + 'a>> {
    if let Some(cluster) = Cluster::of_plan(context, plan).await? {
        return Ok(Box::new(cluster));
    }
    Ok(Box::new(Embedded::new(context, Location::of_plan(context, plan)?)))
}

/// Settles where the states live, for `init`.
pub async fn initialise(context: Context<'_>, project: &Project) -> Outcome<Arc<dyn Backend>> {
    if cluster::is_chosen(context.environment) {
        return cluster::initialise(context, project).await;
    }
    cluster::refuse_flags_of_init(context.args)?;
    crate::backend::initialise(context, project).await?;
    Ok(open(context, project).await?.backend())
}

/// For commands that need no more of the configuration than where its states are.
pub async fn backend(context: Context<'_>) -> Outcome<Arc<dyn Backend>> {
    Ok(open(context, &Project::load_root(context)?).await?.backend())
}

/// The selected workspace's state.
pub async fn store(context: Context<'_>) -> Outcome<Arc<dyn Store>> {
    Ok(backend(context).await?.store(&context.workdir.workspace)?)
}

/// Does `work` under the lock, unless `-lock=false` says otherwise, with the state as it is then.
pub async fn locked<T>(
    context: Context<'_>,
    store: &dyn Store,
    operation: &str,
    work: impl AsyncFnOnce(Option<State>) -> Outcome<T>,
) -> Outcome<T> {
    let request = lock_request(context, operation)?;
    if context.args.is_off("lock") {
        return work(refuse_copy(store.read().await?)?).await;
    }
    crate::backend::acquire(context, store, &request).await?;
    let outcome = async { work(refuse_copy(store.read().await?)?).await }.await;
    // The outcome matters more.
    if let Err(error) = store.unlock().await {
        context.ui.report(hectare_lang::Diagnostic::warning("Cannot release the state lock", error.to_string()).into());
    }
    outcome
}

pub fn lock_request(context: Context, operation: &str) -> Outcome<LockRequest> {
    let user = context.environment.text("USER").map(String::from);
    let user = user.unwrap_or_else(|| rustix::process::getuid().as_raw().to_string());
    let host = rustix::system::uname();
    let who = format!("{user}@{}", host.nodename().to_string_lossy());
    Ok(LockRequest { operation: operation.into(), who, timeout: context.args.duration("lock-timeout")? })
}
