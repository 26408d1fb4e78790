//! Checks a submission, and makes a [`RunSpec`] of it.

use std::sync::Arc;

use bytes::Bytes;
use hectare_model::{Inputs, Plan, State};
use hectare_proto::cluster::{self as wire, Origin, Role, Secrets, StateRef, Submission};
use hectare_proto::planfile;
use hectare_run::life::Operation;
use hectare_runner::outline::Counts;
use hectare_runner::protocol::{Done, FromRunner, Product, Work};
use prost::Message;
use tokio::task::block_in_place;
use tonic::Status;

use super::{RunSpec, Runs};
use crate::runners::Ending;
use crate::status::invalid;
use crate::tokens::Caller;

/// A binding is one value in etcd, and all of them are in memory.
const LARGEST_ORIGIN: usize = 128 << 10;
const LONGEST_COMMIT: usize = 64;
const INSPECTION_TRIES: u32 = 3;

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

impl Runs {
    pub async fn check(self: &Arc<Self>, submitter: Arc<Caller>, submission: Submission) -> Result<RunSpec, Status> {
        let checking = self.runtime.spawn(check(self.clone(), submitter, submission));
        checking.await.map_err(|error| Status::internal(error.to_string()))?
    }
}

async fn check(runs: Arc<Runs>, submitter: Arc<Caller>, mut submission: Submission) -> Result<RunSpec, Status> {
    let place = submitter.place(role_for(submission.operation()), submission.state.clone())?;
    submission.pool.iter().try_for_each(|pool| submitter.require_pool(pool))?;
    submission.origin.iter().try_for_each(check_origin_size)?;
    if submission.commits.iter().any(|commit| commit.len() > LONGEST_COMMIT) {
        return Err(invalid(format!("the id of a commit has at most {LONGEST_COMMIT} digits")));
    }
    let operation = operation_of_request(&submission)?;
    let mut secrets = submission.secrets.take().unwrap_or_default();
    // Only the copy needs these, so a run can be resumed without them.
    let origin_settings = std::mem::take(&mut secrets.origin_settings);
    let file = if operation.is_some() { &submission.request } else { &submission.saved_plan };
    let inspection = Inspection { file, secret_variables: &secrets.variables, is_plan: operation.is_none() };
    let (counts, outline) = inspection.carry_out(&runs, &place.state).await?;
    if outline.inputs.workspace != place.state.workspace {
        return Err(invalid(format!("the plan is for the workspace {:?}", outline.inputs.workspace)));
    }
    let (operation, inputs) = match operation {
        Some(operation) => (operation, outline.inputs),
        None => (Operation::Apply(Arc::new(outline)), Inputs::default()),
    };
    let tree = submission.tree.take().unwrap_or_default();
    Ok(RunSpec {
        place,
        is_approved: matches!(operation, Operation::Apply(..) | Operation::Import(..))
            || submission.approved && matches!(operation, Operation::PlanAndApply),
        operation,
        inputs,
        counts,
        retries: None,
        tree,
        has_secrets: secrets != Secrets::default(),
        secret_variables: secrets.variables,
        environment: secrets.environment,
        origin_settings,
        signature: submitter.signature(&submission.user),
        submitter,
        submission,
    })
}

/// Gives none for the apply of a saved plan.
fn operation_of_request(submission: &Submission) -> Result<Option<Operation>, Status> {
    Ok(Some(match submission.operation() {
        wire::Operation::Plan => Operation::Plan,
        wire::Operation::Query => Operation::Query,
        wire::Operation::Apply if submission.saved_plan.is_empty() => Operation::PlanAndApply,
        wire::Operation::Apply => return Ok(None),
        wire::Operation::Import => {
            Operation::Import(submission.import_address.parse().map_err(invalid)?, submission.import_id.clone())
        }
        wire::Operation::Unspecified => return Err(invalid("this coordinator does not know the operation")),
    }))
}

/// The reading of a submitted file. A small one can unpack to any size, so a runner does that.
struct Inspection<'a> {
    file: &'a Bytes,
    secret_variables: &'a Bytes,
    is_plan: bool,
}

impl Inspection<'_> {
    /// Gives the file's outline.
    async fn carry_out(&self, runs: &Runs, state: &StateRef) -> Result<(Counts, Plan), Status> {
        let unreadable = |cause| invalid(format!("the coordinator cannot read the submission: {cause}"));
        let mut tries = 1;
        let done = loop {
            match self.attempt(runs, state).await? {
                Ok(done) => break done,
                Err(ending) if ending.is_worth_a_retry() && tries < INSPECTION_TRIES => tries += 1,
                Err(ending) => return Err(unreadable(ending.explain(runs.limits.cpu_time()))),
            }
        };
        let Product::Inspected(outline) = done.product else {
            let first = done.diagnostics.into_iter().find_map(|it| wire::Diagnostic::decode(it).ok());
            return Err(unreadable(first.unwrap_or_default().detail));
        };
        Ok((outline.counts, block_in_place(|| outline.into_plan(State::default()))))
    }

    async fn attempt(&self, runs: &Runs, state: &StateRef) -> Result<Result<Done, Ending>, Status> {
        let lease = runs.runners.take_to_inspect(state, self.file).await;
        let mut lease = lease.map_err(|error| Status::resource_exhausted(format!("cannot start a runner: {error}")))?;
        lease.runner.allow(Some(runs.limits.cpu_time()));
        lease.runner.begin(Work::Inspect, self.file, self.secret_variables.clone(), self.is_plan);
        let done = loop {
            match lease.runner.next().await {
                Ok(FromRunner::Done(done)) => break done,
                Ok(_) => {}
                Err(ending) => return Ok(Err(ending)),
            }
        };
        if self.is_plan && matches!(done.product, Product::Inspected(_)) {
            lease.runner.note_held(self.file);
        }
        lease.give_back();
        Ok(Ok(*done))
    }
}

pub fn check_origin_size(origin: &Origin) -> Result<(), Status> {
    if origin.encoded_len() <= LARGEST_ORIGIN {
        return Ok(());
    }
    Err(invalid(format!("the backend's settings are past the limit of {} KiB", LARGEST_ORIGIN >> 10)))
}
