//! One `run` block: plan, maybe apply, and judge by the assertions and the failures that it expects.

use std::sync::Arc;

use hectare_lang::{Diagnostic, DiagnosticKind, Diagnostics, Severity};
use hectare_model::{Action, Plan, PlanOptions, State};
use hectare_run::{Applied, Evaluation};
use hectare_value::{Marks, Type, Value, convert};

use super::{FileRun, TestState};
use crate::config::TestConfig;
use crate::file::{Expected, RunBlock};
use crate::host::Result;
use crate::report::{RunDetails, Verdict};

impl FileRun<'_> {
    /// Runs one block. `details` gets what a verbose report shows, even if the run then fails.
    pub(super) async fn run_one(
        &mut self,
        index: usize,
        outline: &RunBlock,
        details: &mut Option<RunDetails>,
    ) -> Result<(Verdict, Diagnostics)> {
        let (tested, run) =
            TestConfig::assemble(self.host, self.reporter.output, self.path, index, outline, &self.results)?;
        let state = self.state_for(&run)?;
        let (plan, mut diagnostics) = self.plan(&tested, &state, run.options.clone()).await?;
        let plan = Arc::new(plan);
        let mut applied = None;
        if run.applies {
            // The apply has the last word on checks. Any other failure, expected or not, leaves nothing to apply.
            diagnostics = diagnostics.into_iter().filter(|found| found.kind != DiagnosticKind::CheckFailed).collect();
            if diagnostics.has_errors() {
                return Err(diagnostics);
            }
            self.applied.retain(|(other, _)| other.key != state.key);
            self.applied.push((state.clone(), tested.clone()));
            let Applied { state, diagnostics: found, .. } = self.apply(&tested, &state, plan.clone()).await?;
            diagnostics.extend(found);
            applied = Some(state);
        }
        *details =
            Some(RunDetails { config: tested.module.config.clone(), plan: plan.clone(), applied: applied.clone() });
        let mut diagnostics = without_expected(diagnostics, &run.expected);
        if diagnostics.iter().any(|found| found.is_error() && found.kind != DiagnosticKind::CheckFailed) {
            return Err(diagnostics);
        }
        let outputs = outputs(&plan, applied.as_deref());
        self.results.insert(run.name.clone(), outputs.clone());
        let evaluation = Evaluation {
            exprs: run
                .assertions
                .iter()
                .flat_map(|assertion| [assertion.condition.clone(), assertion.error_message.clone()])
                .collect(),
            planned: applied.is_none().then(|| plan.clone()),
            names: [("output".into(), outputs), ("run".into(), Value::object(self.results.clone()))].into(),
            ..Evaluation::default()
        };
        let state = applied.map_or_else(|| plan.prior.clone(), Arc::unwrap_or_clone);
        diagnostics.extend(self.assert(&tested, &run, state, evaluation).await?);
        Ok((if diagnostics.has_errors() { Verdict::Fail } else { Verdict::Pass }, diagnostics))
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

    pub(super) async fn apply(&self, tested: &TestConfig, state: &TestState, plan: Arc<Plan>) -> Result<Applied> {
        self.runner.apply(&tested.module, plan, state.store.clone()).await
    }

    /// The assertions that do not hold. One that cannot be decided is an error.
    async fn assert(
        &self,
        tested: &TestConfig,
        run: &RunBlock,
        state: State,
        evaluation: Evaluation,
    ) -> Result<Diagnostics> {
        if run.assertions.is_empty() {
            return Ok(Diagnostics::default());
        }
        let (values, diagnostics) = self.runner.evaluate(&tested.module, state, evaluation).await?;
        // A failure that was expected may leave other parts of the module without a value.
        if values.is_empty() || run.expected.is_empty() {
            diagnostics.into_result(())?;
        }
        let mut failed = Diagnostics::default();
        for (assertion, results) in run.assertions.iter().zip(values.chunks_exact(2)) {
            let error = |summary: &str, detail: &str| Diagnostic::error(summary, detail).at(assertion.condition.span());
            match convert(results[0].clone()?.unmark().0, &Type::Bool) {
                Ok(Value::Bool(true)) => {}
                Ok(Value::Bool(false)) => {
                    let message = convert(&results[1].clone()?, &Type::String).unwrap_or_else(|_| Value::null());
                    failed.push(error(
                        "Test assertion failed",
                        message.as_str().unwrap_or("Its message is sensitive or not known."),
                    ));
                }
                Ok(Value::Unknown(_)) => {
                    let unknown =
                        error("Unknown condition value", "It depends on a value that is known only after apply.");
                    return Err(unknown.hint("use `command = apply`").into());
                }
                _ => {
                    return Err(error("Invalid condition result", "It must be true or false.").into());
                }
            }
        }
        Ok(failed)
    }
}

/// In a test a failed check is an error, and so is an expected failure that does not happen.
fn without_expected(diagnostics: Diagnostics, expected: &[Expected]) -> Diagnostics {
    let is_about = |found: &Diagnostic, expected: &Expected| {
        matches!(found.kind, DiagnosticKind::ConditionFailed | DiagnosticKind::CheckFailed)
            && found.context.as_ref() == Some(&expected.block)
            && !found.address.as_ref().is_some_and(|address| address.starts_with("module."))
    };
    let missing = expected.iter().filter(|expected| !diagnostics.iter().any(|found| is_about(found, expected)));
    let missing: Vec<_> = missing
        .map(|it| {
            Diagnostic::error("Missing expected failure", format!("No condition of {} failed.", it.block)).at(it.span)
        })
        .collect();
    let unexpected = diagnostics.into_iter().filter(|found| !expected.iter().any(|expected| is_about(found, expected)));
    let raised = |found: Diagnostic| {
        if found.kind == DiagnosticKind::CheckFailed {
            Diagnostic { severity: Severity::Error, ..found }
        } else {
            found
        }
    };
    unexpected.map(raised).chain(missing).collect()
}

fn outputs(plan: &Plan, applied: Option<&State>) -> Value {
    Value::object(plan.outputs.iter().filter(|change| change.action != Action::Delete).map(|change| {
        let value = match applied.map(|state| state.outputs.get(&change.name)) {
            None => change.after.clone(),
            Some(None) => Value::null(),
            Some(Some(output)) => {
                output.value.with_marks(if output.sensitive { Marks::SENSITIVE } else { Marks::NONE })
            }
        };
        (change.name.clone(), value)
    }))
}
