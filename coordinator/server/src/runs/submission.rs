//! Checks a submission, and makes a [`RunSpec`] of it.

use std::sync::Arc;

use bytes::Bytes;
use hectare_model::{Inputs, State};
use hectare_proto::cluster::{self as wire, Origin, Provenance, Role, Secrets, StateRef, Submission};
use hectare_proto::planfile;
use hectare_run::life::Operation;
use hectare_runner::protocol::{Done, FromRunner, Product, Work};
use prost::Message;
use tokio::task::block_in_place;
use tonic::Status;

use super::{RunSpec, Runs};
use crate::caller::Caller;
use crate::runners::Ending;
use crate::status::invalid;

/// A binding is one value in etcd, and all of them are in memory.
const LARGEST_ORIGIN: usize = 128 << 10;
const LONGEST_COMMIT: usize = 64;
const LONGEST_PROVENANCE: usize = 300;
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
    pub(super) async fn check(
        self: &Arc<Self>,
        submitter: Arc<Caller>,
        submission: Submission,
    ) -> Result<RunSpec, Status> {
        let checking = self.runtime.spawn(check(self.clone(), submitter, submission));
        checking.await.map_err(|error| Status::internal(error.to_string()))?
    }
}

async fn check(runs: Arc<Runs>, submitter: Arc<Caller>, mut submission: Submission) -> Result<RunSpec, Status> {
    let role = role_for(submission.operation());
    let place = submitter.place(role, submission.state.clone())?;
    submission.pool.iter().try_for_each(|pool| submitter.require_pool(role, &place.state.name, pool))?;
    submission.origin.iter().try_for_each(check_origin_size)?;
    if submission.commits.iter().any(|commit| commit.len() > LONGEST_COMMIT) {
        return Err(invalid(format!("the id of a commit has at most {LONGEST_COMMIT} digits")));
    }
    let operation = operation_of_request(&submission)?;
    let mut secrets = submission.secrets.take().unwrap_or_default();
    // Only the copy needs these, so a run can be resumed without them.
    let origin_settings = std::mem::take(&mut secrets.origin_settings);
    let file = if operation.is_some() { &submission.request } else { &submission.saved_plan };
    runs.policy.current().gate([place.state.name.as_str()]).check_forwarded(secrets.environment.keys())?;
    let secret_variables = &secrets.variables;
    let inspection =
        Inspection { work: Work::Inspect, file, secret_variables, base: None, holds_plan: operation.is_none() };
    let outline = match inspection.carry_out(&runs, &place.state).await? {
        Ok(Product::Inspected(outline)) => outline,
        other => {
            return Err(invalid(format!(
                "the coordinator cannot read the submission: {}",
                other.err().unwrap_or_default()
            )));
        }
    };
    let counts = outline.counts;
    let outline = block_in_place(|| outline.into_plan(State::default()));
    submission.provenance = submission.provenance.take().map(tidied);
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
        planning: None,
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

/// The reading of a plan's file. A small one can unpack to any size, so a runner does that.
pub(super) struct Inspection<'a> {
    pub work: Work,
    pub file: &'a Bytes,
    pub secret_variables: &'a Bytes,
    /// The state that the plan was made from.
    pub base: Option<&'a State>,
    /// The runner is to keep the plan for its apply.
    pub holds_plan: bool,
}

impl Inspection<'_> {
    /// The inner error says why the file cannot be read.
    pub async fn carry_out(&self, runs: &Runs, state: &StateRef) -> Result<Result<Product, String>, Status> {
        let mut tries = 1;
        let done = loop {
            match self.attempt(runs, state).await? {
                Ok(done) => break done,
                Err(ending) if ending.is_worth_a_retry() && tries < INSPECTION_TRIES => tries += 1,
                Err(ending) => return Ok(Err(ending.explain(runs.limits.cpu_time()))),
            }
        };
        let Product::Nothing = done.product else { return Ok(Ok(done.product)) };
        let first = done.diagnostics.into_iter().find_map(|it| wire::Diagnostic::decode(it).ok());
        Ok(Err(first.unwrap_or_default().detail))
    }

    async fn attempt(&self, runs: &Runs, state: &StateRef) -> Result<Result<Done, Ending>, Status> {
        let lease = runs.runners.take_to_inspect(state, self.file).await;
        let mut lease = lease.map_err(|error| Status::resource_exhausted(format!("cannot start a runner: {error}")))?;
        lease.runner.allow(Some(runs.limits.cpu_time()));
        self.base.inspect(|base| lease.runner.give_state(base));
        lease.runner.begin(self.work.clone(), self.file, self.secret_variables.clone(), self.holds_plan);
        let done = loop {
            match lease.runner.next().await {
                Ok(FromRunner::Done(done)) => break done,
                Ok(_) => {}
                Err(ending) => return Ok(Err(ending)),
            }
        };
        if self.holds_plan && matches!(done.product, Product::Inspected(_)) {
            lease.runner.note_held(self.file);
        }
        lease.give_back();
        Ok(Ok(*done))
    }
}

/// Each part becomes one short line, and the link one that is safe to open.
fn tidied(Provenance { commit, branch, link, message }: Provenance) -> Provenance {
    let line = |text: String| text.chars().filter(|c| !c.is_control()).take(LONGEST_PROVENANCE).collect();
    let link = url::Url::parse(&link).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let link = link.filter(|url| url.username().is_empty() && url.password().is_none()).map(String::from);
    Provenance {
        commit: line(commit),
        branch: line(branch),
        link: line(link.unwrap_or_default()),
        message: line(message),
    }
}

pub fn check_origin_size(origin: &Origin) -> Result<(), Status> {
    if origin.encoded_len() <= LARGEST_ORIGIN {
        return Ok(());
    }
    Err(invalid(format!("the backend's settings are past the limit of {} KiB", LARGEST_ORIGIN >> 10)))
}
