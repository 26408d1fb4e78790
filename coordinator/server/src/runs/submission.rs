//! Checks a submission, and makes a [`RunSpec`] of it.

use std::sync::Arc;

use hectare_model::Plan;
use hectare_proto::cluster::{self as wire, Origin, Role, Secrets, Submission};
use hectare_proto::planfile;
use hectare_run::life::Operation;
use prost::Message;
use tonic::Status;

use super::RunSpec;
use crate::status::invalid;
use crate::tokens::Caller;

/// A binding is one value in etcd, and all of them are in memory.
const LARGEST_ORIGIN: usize = 128 << 10;
const LONGEST_COMMIT: usize = 64;

/// The role that it takes to submit a run, or to cancel one.
pub fn role_for(operation: wire::Operation) -> Role {
    if matches!(operation, wire::Operation::Plan | wire::Operation::Query) { Role::Plan } else { Role::Apply }
}

/// An earlier submitter could not read the run's plan, and does not say which files it has withheld.
pub fn check_release(submission: &Submission) -> Result<(), Status> {
    match planfile::is_of_earlier_release(&submission.request)
        || planfile::is_of_earlier_release(&submission.saved_plan)
    {
        true => {
            Err(Status::failed_precondition("this hectare is older than the coordinator; upgrade it to submit runs"))
        }
        false => Ok(()),
    }
}

pub fn check(submitter: Arc<Caller>, mut submission: Submission) -> Result<RunSpec, Status> {
    let place = submitter.place(role_for(submission.operation()), submission.state.clone())?;
    submission.pool.iter().try_for_each(|pool| submitter.require_pool(pool))?;
    submission.origin.iter().try_for_each(check_origin_size)?;
    if submission.commits.iter().any(|commit| commit.len() > LONGEST_COMMIT) {
        return Err(invalid(format!("the id of a commit has at most {LONGEST_COMMIT} digits")));
    }
    let operation = operation(&submission)?;
    let mut secrets = submission.secrets.take().unwrap_or_default();
    // Only the copy needs these, so a run can be resumed without them.
    let origin_settings = std::mem::take(&mut secrets.origin_settings);
    let mut request =
        if let Operation::Apply(..) = operation { Plan::default() } else { read_plan(&submission.request)? };
    let inputs = if let Operation::Apply(plan) = &operation { &plan.inputs } else { &request.inputs };
    if inputs.workspace != place.state.workspace {
        return Err(invalid(format!("the plan is for the workspace {:?}", inputs.workspace)));
    }
    if !secrets.variables.is_empty() {
        request.inputs.variables.extend(read_plan(&secrets.variables)?.inputs.variables);
    }
    let tree = submission.tree.take().unwrap_or_default();
    Ok(RunSpec {
        place,
        is_approved: matches!(operation, Operation::Apply(..) | Operation::Import(..))
            || submission.approved && matches!(operation, Operation::PlanAndApply),
        operation,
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

fn operation(submission: &Submission) -> Result<Operation, Status> {
    Ok(match submission.operation() {
        wire::Operation::Plan => Operation::Plan,
        wire::Operation::Query => Operation::Query,
        wire::Operation::Apply if submission.saved_plan.is_empty() => Operation::PlanAndApply,
        wire::Operation::Apply => Operation::Apply(Arc::new(read_plan(&submission.saved_plan)?)),
        wire::Operation::Import => {
            Operation::Import(submission.import_address.parse().map_err(invalid)?, submission.import_id.clone())
        }
        wire::Operation::Unspecified => return Err(invalid("this coordinator does not know the operation")),
    })
}

fn read_plan(file: &[u8]) -> Result<Plan, Status> {
    planfile::read(file).map_err(|error| invalid(format!("the coordinator cannot read the submission: {error}")))
}

pub fn check_origin_size(origin: &Origin) -> Result<(), Status> {
    if origin.encoded_len() <= LARGEST_ORIGIN {
        return Ok(());
    }
    Err(invalid(format!("the backend's settings are past the limit of {} KiB", LARGEST_ORIGIN >> 10)))
}
