//! What the operator's rules ask of a run on its way: checks of its plan, and a last look before its first change.

use futures::future::join_all;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::Plan;
use hectare_proto::cluster::{CheckOrder, CheckReport, RunInfo, Verdict};
use hectare_run::life::Halt;
use hectare_runner::showing::Format;

use super::Execution;
use crate::policy::{Check, Gate};
use crate::runs::rules::digest_of;

/// A run's record is one value in etcd, and all records are in memory.
const WORDS_IN_RECORD: usize = 1000;

impl Execution<'_> {
    pub(super) fn gate(&self) -> Gate {
        self.runs.policy.current().gate([self.live.state.name.as_str()])
    }

    /// Such a plan needs no approval, so it must neither write the state nor run code where applies do.
    pub(super) fn is_idle_under_rule(&self, plan: &Plan) -> bool {
        !plan.has_changes() && plan.prior.doubts.is_empty() && self.gate().has_rules()
    }

    /// Gives an error for each check that refuses the plan.
    pub(super) async fn run_checks(&self) -> Result<Diagnostics, Halt> {
        let gate = self.gate();
        if gate.checks().next().is_none() {
            return Ok(Diagnostics::default());
        }
        let run = self.live.info();
        let plan = self.unless_cancelled(self.runs.show(&run, &self.plan_file, Format::WholeJson)).await?;
        let plan = plan.map_err(|status| Halt::error("Cannot check the plan", status.message()))?;
        let checks = gate.checks().map(|(rule, check)| {
            self.live.notice(format!("Running the check {:?} of the rule {rule:?}.", check.name));
            let order = CheckOrder {
                command: check.command.clone(),
                environment: facts(&run, rule).map(|(name, value)| (name.into(), value)).into(),
                plan: plan.clone(),
                timeout_milliseconds: check.timeout.as_millis() as u64,
            };
            self.runs.registry.check(&check.pool, &self.live.state.name, order)
        });
        let reports = self.unless_cancelled(join_all(checks)).await?;
        let (verdicts, diagnostics): (_, Vec<_>) =
            gate.checks().zip(reports).map(|((rule, check), report)| self.judge(&run, rule, check, report)).unzip();
        self.live.describe(|info| info.verdicts = verdicts);
        Ok(diagnostics.into_iter().flatten().collect())
    }

    /// Every way to a first change leads through here. The rules may have changed since the run was admitted.
    pub(super) fn require_passed(&self) -> Result<(), Halt> {
        let gate = self.gate();
        let run = self.live.info();
        let lacking = match () {
            () if !gate.has_rules() => None,
            () if run.plan_digest != digest_of(&self.plan_file) => Some("a plan that this cluster has made".into()),
            () => gate.missing_approvals(&run).or_else(|| Some(format!("the check {:?}", gate.missing_verdict(&run)?))),
        };
        let Some(lacking) = lacking else { return Ok(()) };
        let detail =
            format!("The run lacks {lacking}, since the rules have changed while it waited. Nothing was changed.");
        Err(Halt::Failed(Diagnostic::error("A rule refuses the plan", detail).hint("submit it again").into()))
    }

    fn judge(&self, run: &RunInfo, rule: &str, check: &Check, report: CheckReport) -> (Verdict, Option<Diagnostic>) {
        // A check may quote the plan, whose text must not steer a terminal.
        let words: String = report.words.chars().filter(|c| !c.is_control() || matches!(c, '\n' | '\t')).collect();
        let words = words.trim();
        let verdict = Verdict {
            rule: rule.into(),
            check: check.name.clone(),
            check_digest: check.digest(),
            plan_digest: run.plan_digest.clone(),
            has_passed: report.failure.is_none(),
            is_advisory: check.is_advisory || run.override_reason.is_some(),
            words: words[..words.floor_char_boundary(WORDS_IN_RECORD)].into(),
        };
        tracing::info!(target: "audit", run = run.id, rule, check = check.name, passed = verdict.has_passed, "plan checked");
        let Some(failure) = report.failure else {
            self.live.notice(format!("The check {:?} has passed.\n{words}", check.name).trim_end().into());
            return (verdict, None);
        };
        let detail = format!("It belongs to the rule {rule:?}, and {failure}.\n\n{words}").trim_end().to_owned();
        let diagnostic = match verdict.is_advisory {
            true => Diagnostic::warning(format!("The check {:?} advises against the plan", check.name), detail),
            false => Diagnostic::error(format!("The check {:?} refuses the plan", check.name), detail),
        };
        (verdict, Some(diagnostic))
    }
}

fn facts(run: &RunInfo, rule: &str) -> [(&'static str, String); 10] {
    let state = run.state.clone().unwrap_or_default();
    let provenance = run.provenance.clone().unwrap_or_default();
    [
        ("HECTARE_RUN", run.id.clone()),
        ("HECTARE_OPERATION", run.operation().word()),
        ("HECTARE_STATE", state.name),
        ("HECTARE_WORKSPACE", state.workspace),
        ("HECTARE_SUBMITTER", run.authors.first().cloned().unwrap_or_default()),
        ("HECTARE_RULE", rule.into()),
        ("HECTARE_PLAN_DIGEST", run.plan_digest.clone()),
        ("HECTARE_COMMIT", provenance.commit),
        ("HECTARE_BRANCH", provenance.branch),
        ("HECTARE_LINK", provenance.link),
    ]
}
