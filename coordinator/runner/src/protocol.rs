//! What a leader and a runner say to each other. Each message is its length in eight bytes, and then its encoding.
//!
//! A job is [`ToRunner::Open`], news of the workers that there are, and [`ToRunner::Begin`]. It ends with
//! [`FromRunner::Done`], after which the runner says nothing until its next job.

use std::collections::BTreeMap;

use bytes::Bytes;
use hectare_model::{Headway, InstanceAddr, Listed, OutputState, Record, Round, StatePatch, Tally, TaskId, codec};
use hectare_run::{
    FingerprintChange, FingerprintPatch, GateEntry, Homes, Load, Pace, PassageId, WorkerId, WorkerInfo, WorkerLoad,
};
use hectare_value::Str;
use serde::{Deserialize, Serialize};

use crate::outline::Outline;
use crate::restrictions::Restrictions;
use crate::showing::Format;
use crate::watching::{Enrolment, Reading};

#[derive(Serialize, Deserialize)]
pub enum ToRunner {
    /// Brings the runner's copy of the state up to date.
    State(Box<StatePatch>),
    Fingerprints(FingerprintPatch),
    Open(Box<Opening>),
    Worker(WorkerId, WorkerNews),
    /// A `Changes` that the leader has accepted from a worker.
    Files(Bytes),
    Begin(Box<Job>),
    Interrupt,
    /// Another run needs the state's gate, so this one must hand its own in.
    ShareGate,
    /// For a round of a watch.
    Pace(Pace),
    Answer(u64, Bytes),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Opening {
    /// The ids of tasks rise from job to job, so that a late outcome is never taken for another task's.
    pub first_task: u64,
    pub homes: Homes,
    pub parallelism: Option<usize>,
    pub pool: String,
    /// No other job uses the state's gate, so the runner keeps one of its own until it is told otherwise.
    pub is_alone: bool,
    /// Of the run's log.
    pub edition: u64,
    /// The submitted `Tree`, those of its pages that the runner lacks, each after its hash, and the `Changes` since.
    pub tree: Bytes,
    pub pages: Vec<(Bytes, Bytes)>,
    pub changes: Bytes,
    /// The run is one root of many.
    pub has_parent: bool,
    pub restrictions: Restrictions,
}

#[derive(Serialize, Deserialize)]
pub enum WorkerNews {
    Joined {
        info: WorkerInfo,
        makes_mount_namespaces: bool,
    },
    Draining,
    Unreachable,
    Weighed(WorkerLoad),
    /// It is answered by [`FromRunner::SideEffects`].
    Lost,
    /// As the worker encoded it.
    Report(Bytes),
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    /// A plan, or a submission's request in the same format. Without one, it is the plan that the runner holds.
    pub file: Option<Bytes>,
    /// Empty, or a plan file with the values of ephemeral variables.
    pub secret_variables: Bytes,
    /// The runner is to hold the plan that it has read or made, for the next job.
    pub holds_plan: bool,
    pub work: Work,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Work {
    /// Reads a submitted file, which may be made to exhaust whoever does that.
    Inspect,
    /// With `has_base`, the runner's copy is the state that the plan was made from.
    Show {
        format: Format,
        has_base: bool,
    },
    /// `is_for_another_run` if the plan may be saved.
    Plan {
        is_for_another_run: bool,
        /// The state's watch has read every object at this time or later.
        oldest_reading: Option<u64>,
    },
    /// Gives what the state's watch must keep of a plan that is to be applied.
    Enrol,
    /// The file is the request of an [`Enrolment`].
    ReadForDrift(Round, Pace),
    /// Fails if an output of another state has changed since the plan read it.
    CheckOtherStates,
    /// The same for one root of many, which has read outputs that were only planned.
    CheckOtherRoots,
    /// Finds the cluster's states that the configuration reads, as far as that is known without a plan.
    FindOtherStates,
    /// What earlier attempts came to: a `StatePatch` on the plan's prior state, and a `SideEffects`.
    Apply {
        reached: Option<(Bytes, Bytes)>,
    },
    Import(InstanceAddr, String),
    Query,
}

#[derive(Serialize, Deserialize)]
pub enum FromRunner {
    /// As the worker will decode it.
    Order(WorkerId, Bytes),
    /// An `Update` as it goes into the run's log, with the last progress in it.
    Events(Bytes, Option<Headway>),
    Loads(Vec<Load>),
    /// How many more tasks each worker has finished.
    Finished(BTreeMap<WorkerId, u64>),
    /// The worker's report could not be read, for this reason.
    Unreadable(WorkerId, String),
    /// The `SideEffects` of a lost worker.
    SideEffects(WorkerId, Bytes),
    /// Answers [`ToRunner::ShareGate`].
    GateEntries(Vec<GateEntry>),
    LeaveGate(PassageId, TaskId),
    WithdrawFromGate(PassageId),
    Call(u64, Call),
    Done(Box<Done>),
}

/// Each says what its answer is.
#[derive(Serialize, Deserialize)]
pub enum Call {
    /// `Answer<()>`, once the records are durable.
    Append(Vec<Record>),
    /// `bool`
    EnterGate(GateEntry, usize),
    /// `Answer<Bytes>`
    ReadFile { chunks: Vec<Bytes>, is_changed: bool },
    /// `()`
    MergeFingerprints(Vec<FingerprintChange>),
    /// `()`: a `Catalog`, and whether its versions of providers are being applied.
    AddToCatalog(Bytes, bool),
    /// `Answer<Authorship>`, of these instances.
    Authorship(Vec<InstanceAddr>),
    /// `Bytes`: a `PlanFiles` without its dependencies.
    WrittenFiles,
    /// `Option<StateName>`: the state that has adopted this object of a remote backend.
    Adopter(String),
    /// `Option<StateName>`: the state of the parent run's root whose backend has this place.
    RootAt(String),
    /// `Answer<PlanOfRoot>`
    PlanOfRoot(StateName),
    /// `bool`: whether this is the id under which the state adopts an origin.
    HasClaim(StateName, String),
    /// `Answer<Option<Outputs>>`
    Outputs(StateName),
    /// `Option<String>`
    LastWriter(StateName),
}

pub type Answer<T> = Result<T, String>;
pub type Outputs = BTreeMap<Str, OutputState>;

#[derive(Clone, Serialize, Deserialize)]
pub struct StateName {
    pub name: String,
    pub workspace: String,
}

/// What a root of a parent run is to see of a state that it reads.
#[derive(Serialize, Deserialize)]
pub enum PlanOfRoot {
    /// The stored outputs.
    None,
    /// The root with that state has no plan yet, so this job will be done again.
    Pending,
    /// Its `PlannedOutputs`.
    Outputs(Bytes),
}

#[derive(Serialize, Deserialize)]
pub struct Done {
    /// Each is a `Diagnostic`.
    pub diagnostics: Vec<Bytes>,
    pub homes: Homes,
    pub product: Product,
}

#[derive(Serialize, Deserialize)]
pub enum Product {
    Nothing,
    /// Its prior state is a patch on an empty one.
    Inspected(Outline),
    /// Unless the plan is a delta, its prior state is a patch on the runner's copy.
    Planned {
        outline: Outline,
        file: Bytes,
        /// `PlannedOutputs`, if the run has a parent.
        outputs: Bytes,
    },
    OtherStates(Vec<StateName>),
    Enrolment(Enrolment),
    Readings(Vec<Reading>),
    /// Compressed with zstd.
    Shown(Bytes),
    /// The state is a patch on what was [journalled](crate::journalled).
    Applied {
        state: Option<StatePatch>,
        tally: Tally,
        unwritten: Vec<Record>,
    },
    /// A patch on the runner's copy of the state.
    Imported(StatePatch),
    Listed(Vec<(InstanceAddr, Vec<Listed>)>),
}

/// A leader and its runners must be built from the same types.
pub fn version() -> String {
    const TYPES: &str = concat!(
        include_str!("protocol.rs"),
        include_str!("restrictions.rs"),
        include_str!("showing.rs"),
        include_str!("watching.rs")
    );
    format!("{}.{:08x}", hectare_link::VERSION, crc32fast::hash(TYPES.as_bytes()))
}

pub fn encode(message: &impl Serialize) -> Bytes {
    codec::encode(message).expect("a message holds nothing that cannot be encoded").into()
}
