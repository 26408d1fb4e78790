//! What the rules that match a state ask of a run. All of them hold at once.

use std::sync::Arc;

use globset::GlobSet;
use hectare_proto::cluster::{Approval, RunInfo};
use hectare_runner::restrictions::Restrictions;
use sha2::{Digest, Sha256};
use tonic::Status;

use super::{Check, Rule};
use crate::caller::Caller;

pub struct Gate {
    pub(super) rules: Vec<Arc<Rule>>,
    /// Those of all rules, also of other states.
    pub(super) reserved_pools: Vec<String>,
}

/// A run applies only once it has passed its gate. All else that it does counts as planning.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Plan,
    Apply,
}

impl Gate {
    pub fn has_rules(&self) -> bool {
        !self.rules.is_empty()
    }

    /// Whether the submitter's own consent is not enough.
    pub fn asks_for_approvals(&self, override_reason: Option<&str>) -> bool {
        override_reason.is_none() && self.rules.iter().any(|rule| rule.approvals > 0)
    }

    /// In words. Gives none if the run has all that it needs.
    pub fn missing_approvals(&self, run: &RunInfo) -> Option<String> {
        let counts = |rule: &Rule, approval: &Approval| {
            !run.plan_digest.is_empty()
                && approval.plan_digest == run.plan_digest
                && !run.authors.contains(&approval.by)
                && rule.takes_approval_of(&approval.names)
        };
        self.rules.iter().filter(|_| run.override_reason.is_none()).find_map(|rule| {
            let given = run.approvals.iter().filter(|approval| counts(rule, approval)).count();
            let missing = rule.approvals.checked_sub(given).filter(|missing| *missing > 0)?;
            let more = if given > 0 { "more " } else { "" };
            Some(format!(
                "{missing} {more}approval{} under the rule {:?}",
                if missing > 1 { "s" } else { "" },
                rule.name
            ))
        })
    }

    pub fn require_approver(&self, caller: &Caller) -> Result<(), Status> {
        match self.rules.iter().any(|rule| rule.approvals > 0 && rule.takes_approval_of(&caller.names())) {
            true => Ok(()),
            false => Err(caller.denial(format_args!("is not among the approvers of any rule for this run"))),
        }
    }

    /// For a change of a state that has no plan to review.
    pub fn require_editor(&self, caller: &Caller) -> Result<(), Status> {
        self.require_listed(caller, |rule| &rule.editors, "editors, so it cannot change this state without a plan")
    }

    pub fn is_editor(&self, caller: &Caller) -> bool {
        self.first_not_listing(caller, |rule| &rule.editors).is_none()
    }

    pub fn require_right_to_override(&self, caller: &Caller) -> Result<(), Status> {
        self.require_listed(caller, |rule| &rule.emergency, "emergency, so it cannot override the rule")
    }

    /// A variable such as `PATH` runs code that no plan shows.
    pub fn check_forwarded<'a>(&self, names: impl Iterator<Item = &'a String>) -> Result<(), Status> {
        for name in names {
            if let Some(rule) = self.rules.iter().find(|rule| !rule.forward_env.is_match(name)) {
                let refusal =
                    format!("the rule {:?} does not list {name} in forward_env, so it cannot be forwarded", rule.name);
                return Err(Status::permission_denied(refusal));
            }
        }
        Ok(())
    }

    /// Each with its rule's name.
    pub fn checks(&self) -> impl Iterator<Item = (&str, &Check)> {
        self.rules.iter().flat_map(|rule| rule.checks.iter().map(|check| (rule.name.as_str(), check)))
    }

    /// The first check that the run's plan has neither passed nor been let past.
    pub fn missing_verdict(&self, run: &RunInfo) -> Option<&str> {
        let has_verdict = |check: &Check| {
            let mut verdicts = run.verdicts.iter().filter(|it| it.has_passed || it.is_advisory);
            verdicts.any(|it| it.check_digest == check.digest() && it.plan_digest == run.plan_digest)
        };
        self.checks().map(|(_, check)| check).find(|check| !has_verdict(check)).map(|check| check.name.as_str())
    }

    /// The only pool for that phase, if a rule names one. The first in the file wins.
    pub fn pool(&self, phase: Phase) -> Option<&str> {
        self.rules
            .iter()
            .find_map(|rule| if phase == Phase::Apply { &rule.apply_pool } else { &rule.plan_pool }.as_deref())
    }

    /// `is_covered` says whether the submitter's token covers the pool, which counts only where no rule decides.
    pub fn opens_pool(&self, pool: &str, phase: Phase, is_covered: impl FnOnce() -> bool) -> bool {
        match self.pool(phase) {
            Some(named) => named == pool,
            None => !self.reserved_pools.iter().any(|reserved| reserved == pool) && is_covered(),
        }
    }

    pub fn restrictions(&self) -> Restrictions {
        let first = |holds: fn(&Rule) -> bool| self.rules.iter().find(|rule| holds(rule)).map(|rule| rule.name.clone());
        Restrictions {
            providers: self.rules.iter().filter_map(|it| Some((it.name.clone(), it.providers.clone()?))).collect(),
            forbids_provisioners: first(|rule| !rule.allows_provisioners),
            chooses_pools: first(|rule| rule.plan_pool.is_some() || rule.apply_pool.is_some()),
            reserved_pools: self.reserved_pools.clone(),
        }
    }

    fn require_listed(&self, caller: &Caller, list: fn(&Rule) -> &GlobSet, what: &str) -> Result<(), Status> {
        match self.first_not_listing(caller, list) {
            Some(rule) => Err(caller.denial(format_args!("is not listed by the rule {:?} under {what}", rule.name))),
            None => Ok(()),
        }
    }

    fn first_not_listing(&self, caller: &Caller, list: fn(&Rule) -> &GlobSet) -> Option<&Arc<Rule>> {
        let names = caller.names();
        self.rules.iter().find(|rule| !names.iter().any(|name| list(rule).is_match(name)))
    }
}

impl Phase {
    pub fn word(self) -> &'static str {
        if self == Phase::Apply { "apply" } else { "plan" }
    }
}

impl Rule {
    fn takes_approval_of(&self, names: &[String]) -> bool {
        self.approvers.as_ref().is_none_or(|approvers| names.iter().any(|name| approvers.is_match(name)))
    }
}

impl Check {
    pub fn digest(&self) -> String {
        let text = serde_json::json!([self.name, self.command, self.pool, self.is_advisory]).to_string();
        format!("{:x}", Sha256::digest(text))
    }
}
