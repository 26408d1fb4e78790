//! The executor that runs in this process, on a state that this process locks.

mod execution;
mod fingerprint_store;
mod remote_states;
mod runner;

use std::sync::Arc;

use async_trait::async_trait;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{InstanceAddr, Listed, Plan, PlanOptions};
use hectare_run::Applied;
use hectare_run::life::{self, Conclusion, Operation};
use hectare_store::Backend;

use self::execution::Execution;
pub use self::remote_states::OtherStates;
pub use self::runner::{Runner, memory_budget};
use crate::backend::Location;
use crate::context::Context;
use crate::executor::{Executor, PlanUse, Reviewer};
use crate::failure::{Failure, Result, failed};
use crate::flags;
use crate::install;
use crate::project::Project;

pub struct Embedded<'a> {
    context: Context<'a>,
    location: Location,
}

#[async_trait(?Send)]
impl Executor for Embedded<'_> {
    fn backend(&self) -> Arc<dyn Backend> {
        self.location.open()
    }

    async fn plan(&self, project: &Project, options: PlanOptions, _: PlanUse) -> Result<(Arc<Plan>, Diagnostics)> {
        match self.perform(Operation::Plan, project, options, None).await? {
            Conclusion::Planned(plan, diagnostics) => Ok((plan, diagnostics)),
            _ => Err(wrong_conclusion()),
        }
    }

    async fn apply(&self, project: &Project, plan: Arc<Plan>) -> Result<Applied> {
        install::planned_providers(self.context, &plan.inputs.providers)?;
        applied(self.perform(Operation::Apply(plan), project, PlanOptions::default(), None).await?)
    }

    async fn plan_and_apply(
        &self,
        project: &Project,
        options: PlanOptions,
        reviewer: &dyn Reviewer,
    ) -> Result<Applied> {
        applied(self.perform(Operation::PlanAndApply, project, options, Some(reviewer)).await?)
    }

    async fn import(&self, project: &Project, addr: InstanceAddr, id: String) -> Result<Diagnostics> {
        match self.perform(Operation::Import(addr, id), project, PlanOptions::default(), None).await? {
            Conclusion::Imported(diagnostics) => Ok(diagnostics),
            _ => Err(wrong_conclusion()),
        }
    }

    async fn query(&self, project: &Project) -> Result<(Vec<(InstanceAddr, Vec<Listed>)>, Diagnostics)> {
        let generate_config = self.context.args.value(flags::QUERY_CONFIG_OUT).is_some();
        let options = PlanOptions { generate_config, ..PlanOptions::default() };
        match self.perform(Operation::Query, project, options, None).await? {
            Conclusion::Listed(listed, diagnostics) => Ok((listed, diagnostics)),
            _ => Err(wrong_conclusion()),
        }
    }
}

impl<'a> Embedded<'a> {
    pub fn new(context: Context<'a>, location: Location) -> Embedded<'a> {
        Embedded { context, location }
    }

    async fn perform(
        &self,
        operation: Operation,
        project: &Project,
        options: PlanOptions,
        reviewer: Option<&dyn Reviewer>,
    ) -> Result<Conclusion> {
        if project.config.settings.watch().is_some()
            && matches!(operation, Operation::Apply(_) | Operation::PlanAndApply)
        {
            let detail =
                "hectare.hcl has a drift block, and only a cluster can watch a state. HECTARE_COORDINATOR is not set.";
            self.context.ui.report(Diagnostic::warning("The state is not watched for drift", detail).into());
        }
        self.location.prepare_run(self.context, &operation).await?;
        let mut execution = Execution {
            context: self.context,
            location: &self.location,
            runner: Runner::for_project(self.context, project)?,
            store: self.backend().store(&self.context.workdir.workspace)?,
            project,
            options,
            reviewer,
            has_locked: false,
        };
        Ok(life::perform(operation, &mut execution).await?)
    }
}

fn applied(conclusion: Conclusion) -> Result<Applied> {
    match conclusion {
        Conclusion::Applied(applied) => Ok(applied),
        _ => Err(wrong_conclusion()),
    }
}

fn wrong_conclusion() -> Failure {
    failed("Internal error", "The run ended with the result of another operation. This is a bug in hectare.")
}
