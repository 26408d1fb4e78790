//! One run in this process. The order of its steps is [`life::perform`]'s, and an [`Execution`] supplies what they need.

use std::sync::Arc;

use hectare_config::Config;
use hectare_lang::Diagnostics;
use hectare_model::{Inputs, Plan, PlanOptions, State, Variables};
use hectare_run::Run;
use hectare_run::life::{self, Halt, Operation, StateAccess, Workers, Writes};
use hectare_store::Store;

use super::runner::Runner;
use crate::backend::{self, Location};
use crate::context::Context;
use crate::executor::Reviewer;
use crate::failure::Failure;
use crate::install;
use crate::project::Project;

pub struct Execution<'a> {
    pub context: Context<'a>,
    pub location: &'a Location,
    pub store: Arc<dyn Store>,
    pub project: &'a Project,
    pub options: PlanOptions,
    pub runner: Runner,
    /// Without a reviewer, no new plan is applied.
    pub reviewer: Option<&'a dyn Reviewer>,
    pub has_locked: bool,
}

impl StateAccess for Execution<'_> {
    async fn lock(&mut self, operation: &Operation) -> Result<(), Halt> {
        let name = match operation {
            Operation::Plan => "plan",
            Operation::PlanAndApply | Operation::Apply(_) | Operation::Resume(..) => "apply",
            Operation::Import(..) => "import",
            Operation::Query => return Ok(()),
        };
        backend::lock(self.context, &*self.store, name).await?;
        self.has_locked = true;
        Ok(())
    }

    async fn read(&mut self) -> Result<State, Halt> {
        Ok(backend::read_to_change(&*self.store).await?.unwrap_or_default())
    }

    async fn open_for_writing(&mut self, _: Writes<'_>) -> Result<Arc<dyn Store>, Halt> {
        Ok(self.store.clone())
    }

    async fn unlock(&mut self) {
        if self.has_locked {
            backend::unlock(self.context, &*self.store).await;
        }
    }
}

impl Workers for Execution<'_> {
    fn run(&self) -> Run {
        Run::clone(&self.runner.run)
    }

    async fn load(&mut self) -> Result<Arc<Config>, Halt> {
        Ok(self.project.config.clone())
    }

    fn inputs(&mut self, state: &State) -> Result<Inputs, Halt> {
        let providers = install::for_run(self.context, &self.project.requirements(state))?;
        Ok(self.project.inputs(self.context.workdir, self.options.clone(), providers))
    }

    fn variables(&self) -> Variables {
        self.project.variables.clone()
    }

    async fn wait<T>(&self, job: impl Future<Output = T>) -> T {
        self.runner.wait(job).await
    }

    fn is_interrupted(&self) -> bool {
        self.context.ui.signals.have_come()
    }
}

impl life::Reviewer for Execution<'_> {
    fn annotate(&self, plan: &mut Plan) {
        plan.backend = self.location.describe();
    }

    async fn review(&mut self, plan: &Arc<Plan>, diagnostics: Diagnostics) -> Result<(), Halt> {
        match self.reviewer {
            Some(reviewer) => Ok(reviewer.review(plan, diagnostics).await?),
            None => Err(Halt::Failed(diagnostics)),
        }
    }
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Halt {
        Halt::Failed(failure.0)
    }
}

impl From<Halt> for Failure {
    fn from(halt: Halt) -> Failure {
        match halt {
            Halt::Failed(diagnostics) => Failure(diagnostics),
            Halt::Unsaved(error, mut warnings) => {
                warnings.extend(Failure::from(error).0);
                Failure(warnings)
            }
        }
    }
}
