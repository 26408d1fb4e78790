//! What the operator's rules make of a new submission, before it becomes a run.

use std::sync::Arc;

use bytes::Bytes;
use hectare_model::Plan;
use hectare_proto::cluster::{self as wire, DEFAULT_POOL, PlanFiles, Submission};
use hectare_run::life::Operation;
use prost::Message;
use sha2::{Digest, Sha256};
use tonic::Status;

use super::{RunSpec, Runs};
use crate::caller::Caller;
use crate::policy::Phase;
use crate::status::invalid;

const LONGEST_REASON: usize = 500;

impl Runs {
    /// For a submission that comes from outside. One that a leader has stored needs only `check`.
    pub async fn check_new(self: &Arc<Self>, by: Arc<Caller>, mut submission: Submission) -> Result<RunSpec, Status> {
        let state = submission.state.clone().unwrap_or_default();
        let gate = self.policy.current().gate([state.name.as_str()]);
        // Where there is no rule there is nothing to override, and one that comes later must not find the run excused.
        submission.override_reason.take_if(|_| !gate.has_rules());
        let mut spec = self.check(by.clone(), submission.clone()).await?;
        let is_left_to_default =
            gate.pool(Phase::Plan).is_none() || gate.pool(Phase::Apply).is_none() && spec.may_write();
        match &submission.pool {
            Some(pool) => gate.restrictions().check_pool(pool).map_err(Status::permission_denied)?,
            None if is_left_to_default && self.policy.current().is_reserved(DEFAULT_POOL) => {
                return Err(Status::permission_denied(format!(
                    "a rule keeps the pool {DEFAULT_POOL:?} for its own applies or checks"
                )));
            }
            None => {}
        }
        if let Some(reason) = &submission.override_reason {
            check_reason(reason)?;
            gate.require_right_to_override(&by)?;
            tracing::warn!(target: "audit", by = by.name(), %state, reason, "rules overridden");
        }
        match spec.operation.clone() {
            Operation::Import(..) => return gate.require_editor(&by).map(|()| spec),
            Operation::Apply(given) if gate.has_rules() => {
                let (planning, saved_plan) = self.own_copy(&given, &state).await?;
                spec = self.check(by, Submission { saved_plan, ..submission.clone() }).await?;
                spec.planning = Some(planning);
            }
            _ => {}
        }
        spec.is_approved &= !gate.asks_for_approvals(submission.override_reason.as_deref());
        Ok(spec)
    }

    /// A submitted file only says which run has made the plan. Gives that run, and its own file.
    async fn own_copy(&self, given: &Plan, state: &wire::StateRef) -> Result<(wire::RunInfo, Bytes), Status> {
        let refuse = |why: &str| {
            Status::failed_precondition(format!(
                "under a rule, only a plan that this cluster keeps is applied, and {why}; plan again"
            ))
        };
        let id = PlanFiles::decode(given.files.clone()).unwrap_or_default().run;
        let planning = self
            .info(&id)
            .ok()
            .filter(|it| it.state.as_ref() == Some(state) && it.operation() == wire::Operation::Plan);
        let planning = planning.ok_or_else(|| refuse("it has no run that made this one for this state"))?;
        if planning.status() != wire::Status::Succeeded {
            return Err(refuse("the run that made this one did not succeed"));
        }
        let file = self.plan_file(&id).await?.filter(|file| digest_of(file) == planning.plan_digest);
        Ok((planning, file.ok_or_else(|| refuse("it has not kept this one"))?))
    }
}

pub(super) fn digest_of(plan_file: &[u8]) -> String {
    format!("{:x}", Sha256::digest(plan_file))
}

fn check_reason(reason: &str) -> Result<(), Status> {
    if reason.trim().is_empty() || reason.len() > LONGEST_REASON || reason.chars().any(char::is_control) {
        return Err(invalid(format!("an override needs a reason: one line of at most {LONGEST_REASON} bytes")));
    }
    Ok(())
}
