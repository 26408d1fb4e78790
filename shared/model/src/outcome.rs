//! What a worker answers. An outcome is not a `Result`: an object that arrives with an error must still be saved.

use bytes::Bytes;
use hectare_lang::{Severity, Span};
use hectare_value::{Path, Value};
use serde::{Deserialize, Serialize};

use crate::{Decoded, DeferralReason, ProviderSchema, TaskId};

/// One message of a worker to one run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    Outcomes(Vec<Outcome>),
    /// A line from a provisioner or an action.
    Progress(TaskId, String),
    /// The answer to `Release`, with what went wrong in renewing or closing.
    Released(Vec<Finding>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub id: TaskId,
    pub reply: Reply,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// The findings say why. A write or a destroy that fails in this way has changed nothing.
    Failed,
    /// The run was stopped before this was sent.
    NotStarted,
    /// A change was sent and no answer came, so it may or may not have happened.
    Lost,
    Deferred(DeferralReason),
    Schema(Box<ProviderSchema>),
    Value(Value),
    Planned(Box<Planned>),
    /// The object as it now is, with or without errors; none if it is gone or was never made.
    Applied(Option<Box<Decoded>>),
    Read(Box<Decoded>),
    Listed(Vec<Listed>),
}

/// A diagnostic without a place: the coordinator finds that from the path. It holds no sensitive value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    pub summary: String,
    pub detail: String,
    /// Into the configuration; for a function, an index into the arguments.
    pub path: Option<Path>,
    /// Only for what is found after its task has ended: the place that the task gave.
    pub place: Option<Span>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Planned {
    /// The stored object in the current schema, if the refresh found something else. None for an import.
    pub drifted_from: Option<Value>,
    /// The object as it is now; none if there is none.
    pub refreshed: Option<Decoded>,
    pub identity: Option<Value>,
    /// None for `Observe`, and for `Destroy` of an object that is gone.
    pub proposal: Option<Proposal>,
    /// The provider put off the read or the plan.
    pub deferred: Option<DeferralReason>,
    /// For `GenerateConfig`: the text of the resource block's body, indented by two spaces.
    pub generated_config: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    pub effect: Effect,
    /// Marked where the configuration is marked sensitive or the schema says so.
    pub after: Value,
    pub identity: Option<Value>,
    pub replace_paths: Vec<Path>,
    pub private: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    NoOp,
    Create,
    /// Also when nothing changes but which parts are sensitive.
    Update,
    Replace,
    Delete,
}

/// One object that a `list` block found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listed {
    pub display_name: String,
    pub identity: Value,
    pub identity_version: u64,
    pub resource: Option<Value>,
    /// With `resource`: the text of a resource block's body that would match it.
    pub generated_config: Option<String>,
}

impl Outcome {
    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(Finding::is_error)
    }
}

impl Finding {
    pub fn error(summary: impl Into<String>, detail: impl Into<String>) -> Finding {
        Finding { severity: Severity::Error, summary: summary.into(), detail: detail.into(), path: None, place: None }
    }

    pub fn warning(summary: impl Into<String>, detail: impl Into<String>) -> Finding {
        Finding { severity: Severity::Warning, ..Finding::error(summary, detail) }
    }

    pub fn at(self, path: Path) -> Finding {
        Finding { path: Some(path), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}
