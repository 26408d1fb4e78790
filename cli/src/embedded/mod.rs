//! The executor that runs in this process, on a state that this process locks.

mod fingerprint_store;
mod remote_states;
mod runner;

use std::sync::Arc;

use async_trait::async_trait;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{InstanceAddr, Listed, Plan, PlanOptions, State};
use hectare_run::Applied;
use hectare_store::{Backend, Store, commit};

pub use self::runner::Runner;
use crate::backend::{Location, locked};
use crate::context::Context;
use crate::executor::{Executor, Reviewer};
use crate::failure::{Failure, Result};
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

    async fn plan(&self, project: &Project, options: PlanOptions) -> Result<(Arc<Plan>, Diagnostics)> {
        let runner = Runner::start(self.context)?;
        let plan =
            async |state: Option<State>| self.make_plan(&runner, project, options, state.unwrap_or_default()).await;
        locked(self.context, &*self.store()?, "plan", plan).await
    }

    async fn apply(&self, project: &Project, plan: Arc<Plan>) -> Result<Applied> {
        install::planned_providers(self.context, &plan.inputs.providers)?;
        let runner = Runner::start(self.context)?;
        let store = self.store()?;
        let apply =
            async |state: Option<State>| Ok(apply(&runner, project, plan, state.unwrap_or_default(), &store).await);
        locked(self.context, &*store, "apply", apply).await
    }

    async fn plan_and_apply(
        &self,
        project: &Project,
        options: PlanOptions,
        reviewer: &dyn Reviewer,
    ) -> Result<Applied> {
        let runner = Runner::start(self.context)?;
        let store = self.store()?;
        let both = async |state: Option<State>| {
            let state = state.unwrap_or_default();
            let (plan, diagnostics) = self.make_plan(&runner, project, options, state.clone()).await?;
            reviewer.review(&plan, diagnostics).await?;
            Ok(apply(&runner, project, plan, state, &store).await)
        };
        locked(self.context, &*store, "apply", both).await
    }

    async fn import(&self, project: &Project, addr: InstanceAddr, id: String) -> Result<Diagnostics> {
        let runner = Runner::start(self.context)?;
        let store = self.store()?;
        let import = async |state: Option<State>| {
            let mut state = state.unwrap_or_default();
            let providers = install::providers(self.context, Some(&project.config), &state)?;
            let inputs = project.inputs(self.context.workdir, PlanOptions::default(), providers);
            state.doubts.remove(&addr);
            match runner.wait(runner.run.import(project.config.clone(), inputs, state, addr, id)).await {
                (Some(state), diagnostics) => commit(&*store, state).await.map(|_| diagnostics).map_err(Failure::from),
                (None, diagnostics) => Err(diagnostics.into()),
            }
        };
        locked(self.context, &*store, "import", import).await
    }

    async fn query(&self, project: &Project) -> Result<(Vec<(InstanceAddr, Vec<Listed>)>, Diagnostics)> {
        let providers = install::providers(self.context, Some(&project.config), &State::default())?;
        let options = PlanOptions {
            generate_config: self.context.args.value(flags::QUERY_CONFIG_OUT).is_some(),
            ..PlanOptions::default()
        };
        let runner = Runner::start(self.context)?;
        let inputs = project.inputs(self.context.workdir, options, providers);
        Ok(runner.wait(runner.run.query(project.config.clone(), inputs)).await)
    }
}

impl<'a> Embedded<'a> {
    pub fn new(context: Context<'a>, location: Location) -> Embedded<'a> {
        Embedded { context, location }
    }

    fn store(&self) -> Result<Arc<dyn Store>> {
        Ok(self.backend().store(&self.context.workdir.workspace)?)
    }

    async fn make_plan(
        &self,
        runner: &Runner,
        project: &Project,
        options: PlanOptions,
        state: State,
    ) -> Result<(Arc<Plan>, Diagnostics)> {
        let providers = install::providers(self.context, Some(&project.config), &state)?;
        let inputs = project.inputs(self.context.workdir, options, providers);
        let (mut plan, mut diagnostics) = runner.wait(runner.run.plan(project.config.clone(), inputs, state)).await;
        if self.context.ui.signals.have_come() && !diagnostics.has_errors() {
            diagnostics.push(Diagnostic::error("Interrupted", "Nothing was changed."));
            plan.errored = true;
        }
        plan.backend = self.location.describe();
        Ok((Arc::new(plan), diagnostics))
    }
}

async fn apply(runner: &Runner, project: &Project, plan: Arc<Plan>, state: State, store: &Arc<dyn Store>) -> Applied {
    runner.wait(runner.run.apply(project.config.clone(), plan, project.variables.clone(), state, store.clone())).await
}
