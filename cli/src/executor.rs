//! What the commands ask of whatever carries out their work: this process, or a cluster.

use std::sync::Arc;

use async_trait::async_trait;
use hectare_lang::Diagnostics;
use hectare_model::{InstanceAddr, Listed, Plan, PlanOptions};
use hectare_run::Applied;
use hectare_store::Backend;

use crate::failure::{Result, failed};
use crate::project::Project;

/// Each operation takes the state's lock, reads the state, installs what is missing, and ends by unlocking.
/// Progress goes to `Ui::events`, and signals reach the run through `Signals::relay`.
#[async_trait(?Send)]
pub trait Executor {
    /// The states, for the commands that read or edit one without a run.
    fn backend(&self) -> Arc<dyn Backend>;

    /// The plan is there, marked as errored, even if the diagnostics hold errors.
    async fn plan(
        &self,
        project: &Project,
        options: PlanOptions,
        plan_use: PlanUse,
    ) -> Result<(Arc<Plan>, Diagnostics)>;

    async fn apply(&self, project: &Project, plan: Arc<Plan>) -> Result<Applied>;

    /// Plans and applies under one lock. An error of the reviewer ends the run with nothing applied.
    async fn plan_and_apply(&self, project: &Project, options: PlanOptions, reviewer: &dyn Reviewer)
    -> Result<Applied>;

    /// Stores the object, which settles a doubt about that address.
    async fn import(&self, project: &Project, addr: InstanceAddr, id: String) -> Result<Diagnostics>;

    async fn query(&self, project: &Project) -> Result<(Vec<(InstanceAddr, Vec<Listed>)>, Diagnostics)>;

    /// `-detach`: starts the work, and says where to follow it.
    async fn detach(&self, _: &Project, _: RunRequest) -> Result {
        Err(failed("Invalid option", "-detach needs a cluster, and HECTARE_COORDINATOR is not set."))
    }
}

/// What a run is to do.
pub enum RunRequest {
    Plan(PlanOptions, PlanUse),
    PlanAndApply(PlanOptions),
    Apply(Arc<Plan>),
    Import(InstanceAddr, String),
    Query(PlanOptions),
}

/// What becomes of a plan, which decides how much of its unchanged objects a cluster must provide.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PlanUse {
    Shown,
    Saved,
    Evaluated,
}

#[async_trait(?Send)]
pub trait Reviewer {
    /// Shows the plan and its diagnostics; succeeds if it is to be applied.
    async fn review(&self, plan: &Arc<Plan>, diagnostics: Diagnostics) -> Result;
}
