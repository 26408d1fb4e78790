//! One `run` block: plan, maybe apply, and judge by the assertions and the failures that it expects.
//!
//! A run is tried in Terraform's dialect first. If it does not pass, and OpenTofu's would have given it other values,
//! it is tried again in that. So a suite passes here if it passes in either peer.

use std::sync::Arc;

use hectare_lang::{DiagnosticKind, Diagnostics};
use hectare_model::{Plan, PlanOptions, State};
use hectare_run::Applied;
use hectare_value::Value;

use super::assertions::Results;
use super::failures::{missing, unexpected, unknown_checks};
use super::{AppliedState, FileRun, TestState, is_interruption};
use crate::config::{Assembled, Request, TestConfig, assemble, misses_folder_variables, root_providers};
use crate::file::{Dialect, RunBlock, TestFile};
use crate::host::Result;
use crate::mocks::Divergence;
use crate::report::{RunDetails, Verdict};

/// A run in one dialect.
pub(super) struct Attempt {
    pub verdict: Verdict,
    pub diagnostics: Diagnostics,
    /// What a verbose report shows, even if the run has then failed.
    pub details: Option<RunDetails>,
    pub outputs: Option<Value>,
    dialect: Dialect,
    has_applied: bool,
    divergence: Divergence,
}

impl FileRun<'_> {
    pub(super) async fn run_one(
        &mut self,
        index: usize,
        outline: &RunBlock,
        file: &TestFile,
        dialect: Option<Dialect>,
    ) -> Attempt {
        if outline.module.is_some() && !file.providers.is_empty() && self.root_providers.is_none() {
            match root_providers(self.host) {
                Ok(providers) => self.root_providers = Some(providers),
                Err(diagnostics) => return Attempt { diagnostics, ..Attempt::new(Verdict::Error) },
            }
        }
        let mut first = self.attempt(index, outline, dialect.unwrap_or_default()).await;
        if dialect.is_some() || !first.may_pass_in_opentofu() {
            return first;
        }
        let second = self.attempt(index, outline, Dialect::OpenTofu).await;
        if second.verdict == Verdict::Pass || second.has_applied || second.is_interrupted() {
            return second;
        }
        if first.verdict == Verdict::Error && second.verdict == Verdict::Fail {
            let hint = "this is the result with mocked values that are known in the plan, as they are in OpenTofu";
            first.diagnostics.extend(second.diagnostics.into_iter().filter(|it| it.is_error()).map(|it| it.hint(hint)));
        }
        first
    }

    async fn attempt(&mut self, index: usize, outline: &RunBlock, dialect: Dialect) -> Attempt {
        let mut attempt = Attempt { dialect, ..Attempt::new(Verdict::Error) };
        match self.perform(index, outline, dialect, &mut attempt).await {
            Ok(()) if attempt.diagnostics.has_errors() => attempt.verdict = Verdict::Fail,
            Ok(()) => attempt.verdict = Verdict::Pass,
            Err(errors) => attempt.diagnostics.extend(errors),
        }
        Attempt { divergence: attempt.divergence.max(self.mocks.take_divergence()), ..attempt }
    }

    /// What fails the run goes into the attempt's diagnostics. An error also ends the file.
    async fn perform(&mut self, index: usize, outline: &RunBlock, dialect: Dialect, attempt: &mut Attempt) -> Result {
        let (state, stored) = self.state_for(outline)?;
        let root_providers = self.root_providers.clone().unwrap_or_default();
        let request = Request { path: self.path, index, outline, dialect, stored, root_providers };
        if misses_folder_variables(self.host, self.path)? {
            attempt.divergence = Divergence::InPlan;
        }
        let Assembled { tested, run, names, passes_secret, warnings } =
            assemble(self.host, self.reporter.output, &request, &mut self.earlier)?;
        attempt.diagnostics = warnings;
        if passes_secret {
            attempt.divergence = Divergence::InPlan;
        }

        let config = &tested.module.config;
        let (plan, mut diagnostics) = self.plan(&tested, &state, run.options.clone()).await?;
        let mut results = Results { plan: Arc::new(plan), applied: None, names };
        if run.applies {
            // The apply has the last word on checks. Any other failure, expected or not, leaves nothing to apply.
            diagnostics.0.retain(|found| found.kind != DiagnosticKind::CheckFailed);
            diagnostics.clone().into_result(())?;
            attempt.has_applied = true;
            let applied = self.apply_and_keep(&tested, state, results.plan.clone()).await?;
            diagnostics.extend(applied.diagnostics);
            results.names.extend(applied.root_values);
            results.applied = Some(applied.state);
        } else {
            diagnostics.extend(unknown_checks(config, &results.plan));
        }
        attempt.details =
            Some(RunDetails { config: config.clone(), plan: results.plan.clone(), applied: results.applied.clone() });

        let missing = missing(config, &diagnostics, &run.expected);
        let unexpected = unexpected(config, diagnostics, &run.expected);
        // After an apply that went well the state is sound, so later runs can go on.
        let is_error = unexpected.has_errors() || missing.has_errors() && !run.applies;
        attempt.diagnostics.extend(unexpected.into_iter().chain(missing));
        if is_error {
            return Err(Diagnostics::default());
        }
        let outputs = self.outputs(&tested, &results).await?;
        attempt.outputs = Some(outputs.clone());
        results.names.insert("output".into(), outputs);
        attempt.diagnostics.extend(self.assert(&tested, &run.assertions, &results).await?);
        Ok(())
    }

    pub(super) async fn plan(
        &self,
        tested: &TestConfig,
        state: &TestState,
        options: PlanOptions,
    ) -> Result<(Plan, Diagnostics)> {
        self.mocks.set(tested.mocked.clone());
        self.runner.plan(&tested.module, options, &*state.store).await
    }

    /// Applies, and notes the state for the teardown.
    async fn apply_and_keep(&mut self, tested: &TestConfig, state: TestState, plan: Arc<Plan>) -> Result<Applied> {
        let applied = self.runner.apply(&tested.module, plan, state.store.clone()).await?;
        let objects: Arc<State> = applied.state.clone();
        self.applied.retain(|other| other.state.key != state.key);
        self.applied.push(AppliedState { state, tested: tested.clone(), objects });
        Ok(applied)
    }
}

impl Attempt {
    pub fn new(verdict: Verdict) -> Attempt {
        Attempt {
            verdict,
            diagnostics: Diagnostics::default(),
            details: None,
            outputs: None,
            dialect: Dialect::default(),
            has_applied: false,
            divergence: Divergence::None,
        }
    }

    pub fn is_interrupted(&self) -> bool {
        is_interruption(&self.diagnostics)
    }

    pub fn hands_on_terraforms_values(&self) -> bool {
        self.dialect == Dialect::Terraform && (self.has_applied || self.outputs.is_some())
    }

    fn may_pass_in_opentofu(&self) -> bool {
        let least = if self.has_applied { Divergence::InState } else { Divergence::InPlan };
        self.verdict != Verdict::Pass && self.divergence >= least && !self.is_interrupted()
    }
}
