//! What a run is to do: a submission that has been checked.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use hectare_model::Inputs;
use hectare_proto::cluster::{DEFAULT_POOL, RunInfo, Submission, Tree};
use hectare_run::life::Operation;
use hectare_runner::outline::Counts;

use crate::caller::Caller;
use crate::policy::{Gate, Phase};
use crate::states::Place;

/// The variables and the environment may be secret, so a spec is only ever in memory.
pub struct RunSpec {
    pub place: Place,
    /// Its plan, like every plan in the leader, is only an [outline](hectare_runner::outline).
    pub operation: Operation,
    /// Those in the outline of the request. A saved plan has its own.
    pub inputs: Inputs,
    /// Of a saved plan.
    pub counts: Counts,
    /// Empty, or a plan file with the values of ephemeral variables.
    pub secret_variables: Bytes,
    /// How often the run has been started again before, if this leader has taken it over.
    pub retries: Option<u32>,
    /// The run that has made a saved plan, if the submission has that run's own file.
    pub planning: Option<RunInfo>,
    pub tree: Tree,
    pub environment: HashMap<String, String>,
    /// The origin's settings with their secret arguments, if there are any.
    pub origin_settings: String,
    pub has_secrets: bool,
    pub submitter: Arc<Caller>,
    pub signature: String,
    pub is_approved: bool,
    /// The submission, without its secrets and its tree.
    pub submission: Submission,
}

impl RunSpec {
    /// For the providers that name none.
    pub fn pool<'a>(&'a self, gate: &'a Gate, phase: Phase) -> &'a str {
        gate.pool(phase).or(self.submission.pool.as_deref()).unwrap_or(DEFAULT_POOL)
    }

    pub fn may_write(&self) -> bool {
        !matches!(self.operation, Operation::Plan | Operation::Query)
    }

    /// Whether the run reserves only what its plan touches, and nothing before that.
    pub fn shares_state(&self) -> bool {
        match &self.operation {
            Operation::PlanAndApply => self.inputs.options.shares_state,
            Operation::Apply(plan) => plan.footprint.is_some(),
            _ => false,
        }
    }

    /// The submission that is stored for the next leader. Given a plan, that leader applies it.
    pub fn resubmission(&self, plan: Option<Bytes>) -> Submission {
        let submission = Submission { tree: Some(self.tree.clone()), ..self.submission.clone() };
        match plan {
            Some(saved_plan) => Submission { saved_plan, request: Bytes::new(), ..submission },
            None => submission,
        }
    }
}
