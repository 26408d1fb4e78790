//! Evaluates a run's outputs and assertions in the module, as its plan or its apply has left it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use hectare_config::Condition;
use hectare_lang::functions::Phase;
use hectare_lang::{Diagnostic, Diagnostics, Expr};
use hectare_model::{Action, Plan, State};
use hectare_run::Evaluation;
use hectare_value::{Marks, Str, Type, Value, convert};

use super::FileRun;
use crate::config::TestConfig;
use crate::host::Result;

pub(super) struct Results {
    pub plan: Arc<Plan>,
    /// None for a run that only plans.
    pub applied: Option<Arc<State>>,
    /// What expressions see in place of the module's own names, or beside them.
    pub names: BTreeMap<Str, Value>,
}

impl FileRun<'_> {
    pub(super) async fn outputs(&self, tested: &TestConfig, results: &Results) -> Result<Value> {
        let declared = tested.module.config.root().module.outputs.values();
        let (ephemeral, stored): (Vec<_>, Vec<_>) = declared.partition(|output| output.ephemeral);
        let planned = results.planned_outputs();
        let stored = stored.into_iter().map(|it| (it.name.clone(), results.stored_output(&it.name, &planned)));
        let mut outputs: BTreeMap<_, _> = stored.collect();
        // Neither a plan nor a state holds an ephemeral output, and its expression means the module's own `var`.
        let mut names = results.names.clone();
        names.remove("var");
        let exprs = ephemeral.iter().map(|output| output.value.clone()).collect();
        for (output, value) in ephemeral.iter().zip(self.evaluate(tested, exprs, results, names).await?) {
            let secrecy = if output.sensitive { Marks::SENSITIVE } else { Marks::NONE };
            let value = value.unwrap_or_else(|_| Value::dynamic());
            outputs.insert(output.name.clone(), value.with_marks(Marks::EPHEMERAL).with_marks(secrecy));
        }
        Ok(Value::object(outputs))
    }

    /// The assertions that do not hold. One that cannot be decided is an error.
    pub(super) async fn assert(
        &self,
        tested: &TestConfig,
        assertions: &[Condition],
        results: &Results,
    ) -> Result<Diagnostics> {
        let exprs = assertions.iter().flat_map(|it| [it.condition.clone(), it.error_message.clone()]).collect();
        let values = self.evaluate(tested, exprs, results, results.names.clone()).await?;
        let mut failed = Diagnostics::default();
        for (assertion, values) in assertions.iter().zip(values.chunks_exact(2)) {
            failed.extend(judge(assertion, &values[0].clone()?, &values[1].clone()?)?);
        }
        Ok(failed)
    }

    /// A target or an expected failure may leave parts of the module without a value. That is told only with an
    /// expression that fails.
    async fn evaluate(
        &self,
        tested: &TestConfig,
        exprs: Vec<Expr>,
        results: &Results,
        names: BTreeMap<Str, Value>,
    ) -> Result<Vec<Result<Value>>> {
        if exprs.is_empty() {
            return Ok(Vec::new());
        }
        let timestamp = UNIX_EPOCH + Duration::from_secs(results.plan.timestamp);
        let (state, planned, phase) = match &results.applied {
            Some(state) => (State::clone(state), None, Phase::Apply { timestamp }),
            None => (results.plan.prior.clone(), Some(results.plan.clone()), Phase::Plan { timestamp }),
        };
        // A provider that the run itself has left alone is not configured for an assertion's sake.
        let opens_ephemerals = results.plan.inputs.options.targets.is_empty() && !results.plan.errored;
        let evaluation =
            Evaluation { exprs, planned, phase: Some(phase), names, opens_ephemerals, ..Evaluation::default() };
        let (values, diagnostics) = self.runner.evaluate(&tested.module, state, evaluation).await?;
        let causes = || diagnostics.iter().filter(|found| found.is_error()).cloned();
        if values.is_empty() {
            return Err(causes().collect());
        }
        Ok(values.into_iter().map(|value| value.map_err(|own| own.into_iter().chain(causes()).collect())).collect())
    }
}

impl Results {
    fn planned_outputs(&self) -> BTreeMap<&Str, &Value> {
        let kept = self.plan.outputs.iter().filter(|change| change.action != Action::Delete);
        kept.map(|change| (&change.name, &change.after)).collect()
    }

    /// An output that the run has not come to is unknown after a plan, and null after an apply.
    fn stored_output(&self, name: &Str, planned: &BTreeMap<&Str, &Value>) -> Value {
        match self.applied.as_ref().map(|state| state.outputs.get(name)) {
            None => planned.get(name).map_or_else(Value::dynamic, |value| Value::clone(value)),
            Some(None) => Value::null(),
            Some(Some(output)) if output.sensitive => output.value.with_marks(Marks::SENSITIVE),
            Some(Some(output)) => output.value.clone(),
        }
    }
}

/// None if the assertion holds.
fn judge(assertion: &Condition, condition: &Value, message: &Value) -> Result<Option<Diagnostic>> {
    let error = |summary: &str, detail: &str| Diagnostic::error(summary, detail).at(assertion.condition.span());
    match convert(condition.unmark().0, &Type::Bool) {
        Ok(Value::Bool(true)) => Ok(None),
        Ok(Value::Bool(false)) => {
            let message = convert(message, &Type::String).unwrap_or_else(|_| Value::null());
            let message = message.as_str().unwrap_or("Its message is sensitive or not known.");
            Ok(Some(error("Test assertion failed", message)))
        }
        Ok(Value::Unknown(_)) => {
            let unknown = error("Unknown condition value", "It depends on a value that is known only after apply.");
            Err(unknown.hint("use `command = apply`, or `override_during = plan` for a mocked value").into())
        }
        _ => Err(error("Invalid condition result", "It must be true or false.").into()),
    }
}
