//! A submission, checked.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use hectare_model::{ConfigSnapshot, Inputs, InstanceAddr, Plan};
use hectare_proto::cluster::{DEFAULT_POOL, Operation, Submission, Tree};

use crate::states::Place;
use crate::tokens::Caller;

/// Its variables and environment may be secret, so it is only ever in memory.
pub struct Job {
    pub place: Place,
    pub work: Work,
    pub config: Arc<ConfigSnapshot>,
    pub inputs: Inputs,
    pub tree: Tree,
    pub environment: HashMap<String, String>,
    /// Empty, or the origin's settings with their secret arguments.
    pub origin_settings: String,
    pub has_secrets: bool,
    pub submitter: Arc<Caller>,
    pub signature: String,
    pub is_approved: bool,
    /// Without its secrets and its tree.
    pub submission: Submission,
}

pub enum Work {
    Plan,
    PlanAndApply,
    /// With its file.
    Apply(Arc<Plan>, Bytes),
    Import(InstanceAddr, String),
    Query,
}

impl Job {
    pub fn pool(&self) -> &str {
        self.submission.pool.as_deref().unwrap_or(DEFAULT_POOL)
    }

    /// What may be stored of it, for another coordinator. With a plan, it applies that.
    pub fn resubmission(&self, plan: Option<Bytes>) -> Submission {
        let submission = Submission { tree: Some(self.tree.clone()), ..self.submission.clone() };
        match plan {
            Some(saved_plan) => Submission { saved_plan, request: Bytes::new(), ..submission },
            None => submission,
        }
    }
}

impl Work {
    pub fn operation(&self) -> Operation {
        match self {
            Work::Plan => Operation::Plan,
            Work::PlanAndApply | Work::Apply(..) => Operation::Apply,
            Work::Import(..) => Operation::Import,
            Work::Query => Operation::Query,
        }
    }
}
