//! What a run needs before the cluster's workers can begin: a turn, its configuration and its files.

use std::sync::Arc;

use hectare_config::{Config, LoadOptions, Purpose, SnapshotReader, VariableSource};
use hectare_lang::functions::Phase;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{Inputs, State, Variables};
use hectare_proto::cluster::Status;
use hectare_run::life::{Halt, Operation, Workers};
use hectare_run::{EarlyHost, Run};

use super::Execution;

impl Workers for Execution<'_> {
    fn run(&self) -> Run {
        self.run.clone()
    }

    async fn load(&mut self) -> Result<Arc<Config>, Halt> {
        if self.is_resumed {
            self.wait_for_turn().await?;
            return self.load_config();
        }
        self.check_origin().await?;
        self.wait_for_turn().await?;
        self.set_status(Status::Planning);
        let config = self.load_config()?;
        if let Operation::Apply(plan) = &self.spec.operation {
            self.publish_saved_plan();
            self.restore_files(plan).await?;
        }
        Ok(config)
    }

    /// The submitter has chosen the providers, from a summary of the state.
    fn inputs(&mut self, _: &State) -> Result<Inputs, Halt> {
        Ok(self.spec.inputs.clone())
    }

    fn variables(&self) -> Variables {
        self.spec.inputs.variables.clone()
    }

    fn is_interrupted(&self) -> bool {
        self.live.is_cancelled()
    }
}

impl Execution<'_> {
    pub(super) async fn wait_for_turn(&mut self) -> Result<(), Halt> {
        let active = &self.runs.active;
        if active.available_permits() == 0 {
            self.live.notice("Waiting for other runs to finish: the coordinator is at its limit.".into());
        }
        self.turn = Some(self.unless_cancelled(active.acquire()).await?.map_err(|_| Halt::silently())?);
        Ok(())
    }

    /// Warnings are left out, since the submitter has shown them already.
    fn load_config(&mut self) -> Result<Arc<Config>, Halt> {
        let (snapshot, inputs) = match &self.spec.operation {
            Operation::Apply(plan) => (&plan.config, &plan.inputs),
            _ => (&self.spec.config, &self.spec.inputs),
        };
        let options = LoadOptions {
            purpose: if matches!(self.spec.operation, Operation::Query) { Purpose::Query } else { Purpose::Run },
            workspace: &inputs.workspace,
            original_directory: &inputs.original_directory,
            host: &EarlyHost {
                files: self.files.clone(),
                root: &inputs.root_directory,
                home: inputs.home_directory.as_deref(),
                phase: Phase::Validate,
            },
        };
        let variables = vec![VariableSource::Values(inputs.variables.clone())];
        let (config, _, diagnostics) = hectare_config::load(&mut SnapshotReader(snapshot), variables, options);
        self.sources = config.sources.clone();
        let errors: Diagnostics = diagnostics.into_iter().filter(Diagnostic::is_error).collect();
        if errors.has_errors() { Err(Halt::Failed(errors)) } else { Ok(Arc::new(config)) }
    }
}
