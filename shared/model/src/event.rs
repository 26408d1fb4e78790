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
    /// Comes when a stage begins, a few times a second while it advances, and when it is over.
    Progress(Headway),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Headway {
    pub stage: Stage,
    /// Since 1970.
    pub started_at: Duration,
    pub elapsed: Duration,
    /// In objects. A replaced one counts twice.
    pub done: u64,
    /// None if it cannot be known, as for a plan that has come past the objects of the state.
    pub total: Option<u64>,
    pub is_over: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    Plan,
    Apply,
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
    /// Since 1970.
    pub started_at: Duration,
    /// The step whose end made this one ready. Followed back from the last step, these are the critical path.
    pub after: Option<TaskId>,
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

impl std::ops::Add for Tally {
    type Output = Tally;

    fn add(self, other: Tally) -> Tally {
        Tally {
            added: self.added + other.added,
            changed: self.changed + other.changed,
            destroyed: self.destroyed + other.destroyed,
            imported: self.imported + other.imported,
            forgotten: self.forgotten + other.forgotten,
            invoked: self.invoked + other.invoked,
        }
    }
}
