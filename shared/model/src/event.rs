//! What a run tells its user while it goes. Events hold no sensitive value.

use std::time::Duration;

use hectare_value::Str;
use serde::{Deserialize, Serialize};

use crate::{DeposedKey, InstanceAddr, TaskId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Started(Step),
    Finished {
        step: Step,
        elapsed: Duration,
        succeeded: bool,
    },
    /// A line from a provisioner or an action that has started.
    Output {
        task: TaskId,
        line: String,
    },
    /// Something to know about the run as a whole, such as what it is waiting for.
    Notice(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub task: TaskId,
    pub addr: InstanceAddr,
    pub deposed: Option<DeposedKey>,
    pub activity: Activity,
    /// The attribute that best identifies the object, and its value: `id`, `vpc-123`.
    pub label: Option<(Str, Str)>,
    pub worker: Str,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    Refresh,
    Import,
    Read,
    Create,
    Update,
    Destroy,
    Open,
    Provision(Str),
    Invoke,
}

/// How many objects an apply really changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub added: u64,
    pub changed: u64,
    pub destroyed: u64,
    pub imported: u64,
    pub forgotten: u64,
    pub invoked: u64,
}
