//! Checks a submission, and makes a job of it.

use hectare_model::Plan;
use std::sync::Arc;

use hectare_proto::cluster::{Operation, Role, Secrets, Submission};
use hectare_proto::planfile;
use tonic::Status;

use super::{invalid, place};
use crate::runs::{Job, Work};
use crate::tokens::Caller;

/// What it takes to submit or to cancel.
pub(super) fn role_for(operation: Operation) -> Role {
    if matches!(operation, Operation::Plan | Operation::Query) { Role::Plan } else { Role::Apply }
}

/// An earlier submitter could not read the run's plan, and does not say which files it has withheld.
pub(super) fn check_release(submission: &Submission) -> Result<(), Status> {
    match planfile::is_of_earlier_release(&submission.request)
        || planfile::is_of_earlier_release(&submission.saved_plan)
    {
        true => {
            Err(Status::failed_precondition("this hectare is older than the coordinator; upgrade it to submit runs"))
        }
        false => Ok(()),
    }
}

pub fn job(submitter: Arc<Caller>, mut submission: Submission) -> Result<Job, Status> {
    let place = place(&submitter, role_for(submission.operation()), submission.state.clone())?;
    submission.pool.iter().try_for_each(|pool| submitter.require_pool(pool))?;
    submission.origin.iter().try_for_each(super::origins::check_size)?;
    let (work, mut secrets) = (work(&submission)?, submission.secrets.take().unwrap_or_default());
    // Only the copy needs these, so a run can be resumed without them.
    let origin_settings = std::mem::take(&mut secrets.origin_settings);
    let mut request = if let Work::Apply(..) = work { Plan::default() } else { read_plan(&submission.request)? };
    let inputs = if let Work::Apply(plan, _) = &work { &plan.inputs } else { &request.inputs };
    if inputs.workspace != place.state.workspace {
        return Err(invalid(format!("the plan is for the workspace {:?}", inputs.workspace)));
    }
    if !secrets.variables.is_empty() {
        request.inputs.variables.extend(read_plan(&secrets.variables)?.inputs.variables);
    }
    let tree = submission.tree.take().unwrap_or_default();
    Ok(Job {
        place,
        is_approved: matches!(work, Work::Apply(..) | Work::Import(..))
            || submission.approved && matches!(work, Work::PlanAndApply),
        work,
        config: request.config,
        inputs: request.inputs,
        tree,
        has_secrets: secrets != Secrets::default(),
        environment: secrets.environment,
        origin_settings,
        signature: submitter.signature(&submission.user),
        submitter,
        submission,
    })
}

fn work(submission: &Submission) -> Result<Work, Status> {
    Ok(match submission.operation() {
        Operation::Plan => Work::Plan,
        Operation::Query => Work::Query,
        Operation::Apply if submission.saved_plan.is_empty() => Work::PlanAndApply,
        Operation::Apply => Work::Apply(Arc::new(read_plan(&submission.saved_plan)?), submission.saved_plan.clone()),
        Operation::Import => {
            Work::Import(submission.import_address.parse().map_err(invalid)?, submission.import_id.clone())
        }
        Operation::Unspecified => return Err(invalid("this coordinator does not know the operation")),
    })
}

fn read_plan(file: &[u8]) -> Result<Plan, Status> {
    planfile::read(file).map_err(|error| invalid(format!("the coordinator cannot read the submission: {error}")))
}
