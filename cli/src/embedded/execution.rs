//! One run in this process. The order of its steps is [`life::perform`]'s, and an [`Execution`] supplies what they need.

use std::sync::Arc;

use hectare_lang::Diagnostics;
use hectare_model::{Inputs, InstanceAddr, Plan, PlanOptions, State};
use hectare_run::life::{self, Conclusion, Evaluator, Halt, Operation, StateAccess, Writes};
use hectare_run::{Applied, Executed, JournalSink, Reached};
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

impl Evaluator for Execution<'_> {
    async fn plan(&mut self, state: State) -> Result<(Arc<Plan>, Diagnostics), Halt> {
        let planning = self.runner.run.plan(self.project.config.clone(), self.inputs(&state)?, state);
        let (mut plan, mut diagnostics) = self.runner.wait(planning).await;
        if self.context.ui.signals.have_come() {
            life::mark_interrupted(&mut plan, &mut diagnostics);
        }
        plan.backend = self.location.describe();
        Ok((Arc::new(plan), diagnostics))
    }

    async fn execute(
        &mut self,
        plan: Arc<Plan>,
        journal: Arc<dyn JournalSink>,
        reached: Option<Reached>,
    ) -> Result<Executed, Halt> {
        let Project { config, variables, .. } = self.project;
        Ok(self.runner.wait(self.runner.run.execute(config.clone(), plan, variables.clone(), journal, reached)).await)
    }

    async fn await_saving(&self, saving: impl Future<Output = Applied> + Send) -> Applied {
        let applied = self.runner.wait(saving).await;
        self.runner.wait(self.runner.run.save_fingerprints()).await;
        applied
    }

    async fn import(
        &mut self,
        state: State,
        addr: InstanceAddr,
        id: String,
    ) -> Result<(Option<State>, Diagnostics), Halt> {
        let importing = self.runner.run.import(self.project.config.clone(), self.inputs(&state)?, state, addr, id);
        Ok(self.runner.wait(importing).await)
    }

    async fn query(&mut self) -> Result<Conclusion, Halt> {
        let listing = self.runner.run.query(self.project.config.clone(), self.inputs(&State::default())?);
        let (listed, diagnostics) = self.runner.wait(listing).await;
        Ok(Conclusion::Listed(listed, diagnostics))
    }
}

impl Execution<'_> {
    /// They name the providers that the state needs too.
    fn inputs(&self, state: &State) -> Result<Inputs, Halt> {
        let providers = install::for_run(self.context, &self.project.requirements(state))?;
        Ok(self.project.inputs(self.context.workdir, self.options.clone(), providers))
    }
}

impl life::Reviewer for Execution<'_> {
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
