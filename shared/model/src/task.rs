//! What a coordinator asks of a worker. A task is one instance's whole call sequence, so it costs one round trip.
//!
//! Values travel with their marks. A worker takes them off for the provider and puts them back on what it returns.

use std::sync::Arc;

use bytes::Bytes;
use hectare_lang::Span;
use hectare_value::{Path, Str, Value};
use serde::{Deserialize, Serialize};

use crate::{
    Decoded, DeposedKey, ImportSource, InstanceAddr, Key, Mode, ObjectData, Placement, Provider, ProviderConfig,
    ProviderRelease,
};

/// One message of a run to one worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Start them all: the scheduler has already counted slots.
    Tasks(Vec<Task>),
    /// Ask providers and provisioners to stop what they are doing. Every task still gets its outcome.
    Stop,
    /// No task is running. Close ephemeral resources, end every provider, and report `Released`.
    /// More tasks may follow, with new setups.
    Release,
    /// The results of these creates are durable, so their receipts can go.
    Forget(Vec<TaskId>),
}

/// Unique within a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskId(pub u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    /// The built-in provider's for a provisioner.
    pub setup: Arc<ProviderSetup>,
    pub call: Call,
}

/// Unique within a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SetupId(pub u32);

/// All that a worker needs to start a provider, which it does when a task first needs it.
#[derive(Debug, Serialize, Deserialize)]
pub struct ProviderSetup {
    pub id: SetupId,
    pub release: ProviderRelease,
    /// None for schemas, validation and functions, which any process of the release can serve.
    pub configured: Option<Configured>,
}

impl ProviderSetup {
    /// Whether its tasks use the machine that they run on, and so must all run on the run's home worker.
    pub fn runs_at_home(&self) -> bool {
        let configured = self.configured.as_ref();
        configured.and_then(|configured| configured.placement.home).unwrap_or_else(|| {
            self.release.provider.is_host_bound() || configured.is_some_and(|it| names_loopback(&it.config))
        })
    }
}

/// A provider that is pointed at loopback talks to a tunnel, which a provisioner or an ephemeral resource opened.
fn names_loopback(config: &Value) -> bool {
    let (config, _) = config.unmark();
    let is_loopback = |text: &str| {
        let host = text.split_once("://").map_or(text, |(_, rest)| rest);
        host == "::1"
            || host.starts_with("[::1]")
            || matches!(host.split([':', '/']).next(), Some("localhost" | "127.0.0.1"))
    };
    config.as_str().is_some_and(is_loopback) || config.children().iter().any(names_loopback)
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Configured {
    pub addr: ProviderConfig,
    pub key: Key,
    /// `aws` or `aws.prod`, as `hectare.hcl` names it.
    pub label: String,
    pub config: Value,
    pub allow_deferral: bool,
    pub placement: Placement,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    /// Answered by `Schema`.
    Schema(Vec<(Mode, Str)>),
    /// Answered by `Done`.
    ValidateProvider(Value),
    /// Answered by `Done`.
    Validate { mode: Mode, type_name: Str, config: Value },
    /// Starts a process, and validates and configures it if the setup has a configuration. Answered by `Done`.
    Configure,
    /// The arguments have the parameters' types and no marks. Answered by `Value`.
    Function { name: Str, arguments: Vec<Value> },
    /// For `terraform_remote_state`, where the worker has the credentials. Answered by `Value`: the outputs, or null.
    RemoteState { addr: InstanceAddr, backend: String, config: Value, workspace: String },
    /// Work on one instance.
    Instance(Box<InstanceCall>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InstanceCall {
    pub addr: InstanceAddr,
    pub deposed: Option<DeposedKey>,
    /// The module's `provider_meta` for this provider.
    pub meta: Option<Value>,
    pub work: Work,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Work {
    /// Upgrade, move or import; refresh; validate; plan. Answered by `Planned`.
    Plan(PlanWork),
    /// Validate, plan again, check against the saved plan, apply, check the result. Answered by `Applied`.
    Write(WriteWork),
    /// Answered by `Applied`.
    Destroy { prior: Decoded, private: Bytes },
    /// Validate and read a data source. Answered by `Read` or `Deferred`.
    Read { config: Value },
    /// Validate and open an ephemeral resource, and renew it until `Release`. Answered by `Value` or `Deferred`.
    Open { config: Value, place: Span },
    /// Reports its output as `Progress`. Answered by `Done`.
    Provision { side_effect: Str, provisioner: Str, config: Value, connection: Option<Value> },
    /// Validate and plan an action. Answered by `Done` or `Deferred`.
    PlanAction { config: Value },
    /// Reports its messages as `Progress`. Answered by `Done`.
    Invoke { side_effect: Str, config: Value },
    /// Validate and run a `list` block. Answered by `Listed`.
    List { config: Value, include_resource: bool, limit: i64 },
}

impl Work {
    /// The block's arguments, if the work has them.
    pub fn config(&self) -> Option<&Value> {
        match self {
            Work::Plan(PlanWork { goal: Goal::Match(Desired { config, .. }), .. })
            | Work::Write(WriteWork { config, .. })
            | Work::Read { config }
            | Work::Open { config, .. }
            | Work::Provision { config, .. }
            | Work::PlanAction { config }
            | Work::Invoke { config, .. }
            | Work::List { config, .. } => Some(config),
            Work::Plan(_) | Work::Destroy { .. } => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlanWork {
    pub origin: Origin,
    pub refresh: bool,
    pub goal: Goal,
}

/// Where the object to plan from comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Origin {
    Absent,
    Stored(ObjectData),
    /// A `moved` block changed its type: the new type's provider converts it.
    Moved {
        provider: Provider,
        type_name: Str,
        data: ObjectData,
    },
    /// It is read even without `refresh`, and it is an error if it does not exist.
    Import(ImportSource),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Goal {
    /// Plan nothing.
    Observe,
    /// Plan its deletion, unless the refresh finds it gone.
    Destroy,
    /// Plan towards this configuration.
    Match(Desired),
    /// Make up a configuration for the imported object, and plan towards that.
    GenerateConfig,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Desired {
    pub config: Value,
    pub ignore: IgnoreChanges,
    pub replace: Replace,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum IgnoreChanges {
    All,
    /// As the user wrote them: an `Attr` step may mean a map key, and a `Key` step an attribute.
    Paths(Arc<[Path]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Replace {
    IfRequired,
    /// By `-replace` or `replace_triggered_by`: first planned as an update, then as a create.
    Forced,
    /// Planned as a create from the start; `ignore_changes` does not apply.
    Tainted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteWork {
    /// None for a create, which the second half of a replacement also is.
    pub prior: Option<Decoded>,
    pub config: Value,
    pub ignore: IgnoreChanges,
    /// The `after` of the saved plan.
    pub planned: Value,
    /// The private bytes of the saved plan, with which a provider can plan the same again.
    pub planned_private: Bytes,
    /// The token of a create's intent, for its receipt.
    pub token: Option<u64>,
}

impl Task {
    pub fn instance(&self) -> Option<&InstanceCall> {
        match &self.call {
            Call::Instance(call) => Some(call),
            _ => None,
        }
    }

    /// Whether it may change the world, and so is never sent twice.
    pub fn is_write(&self) -> bool {
        self.instance().is_some_and(|call| {
            matches!(call.work, Work::Write(_) | Work::Destroy { .. } | Work::Provision { .. } | Work::Invoke { .. })
        })
    }
}
