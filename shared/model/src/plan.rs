//! A plan: what was decided, and all that is needed to show it or to apply it.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use hectare_value::{Path, Str, Value};
use serde::{Deserialize, Serialize};

use crate::{
    BranchSummary, CheckResult, ConfigSnapshot, Delta, DeposedKey, Footprint, Inputs, InstanceAddr, Key,
    ModuleInstance, PlanMode, ProviderConfig, Schemas, State, Undoing,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// Without the values of ephemeral variables.
    pub inputs: Inputs,
    /// The ephemeral variables that were set, and so must be set again for the apply.
    pub apply_time_variables: BTreeSet<Str>,
    pub config: Arc<ConfigSnapshot>,
    /// Where the state lives, in a form of the submitter's choosing.
    pub backend: String,
    /// Seconds since 1970.
    pub timestamp: u64,
    pub schemas: Schemas,
    /// The state after moves, imports, upgrades and refresh, with the revision of the state that it was made from.
    pub prior: State,
    /// Sorted by address; those with nothing to do are here too.
    pub changes: Vec<Change>,
    /// What the refresh found: `Update`, `Delete`, or `NoOp` for an object that only moved.
    pub drift: Vec<Change>,
    pub outputs: Vec<OutputChange>,
    /// The outputs of modules that are known although they rest on a change. The apply keeps these values.
    pub module_outputs: Vec<ModuleOutput>,
    /// Sensitive texts that its values may hold without a mark: see [`State::exposed_secrets`].
    pub exposed_secrets: BTreeSet<Str>,
    /// The attributes of other objects that the changes are computed from.
    pub relevant_attributes: Vec<(InstanceAddr, Path)>,
    pub checks: Vec<CheckResult>,
    pub deferred: Vec<DeferredChange>,
    pub invocations: Vec<Invocation>,
    pub order: OperationGraph,
    /// How many objects `Refresh::Changed` asked no provider about.
    pub trusted: u64,
    /// Each of those has been read at this time or later, in seconds since 1970.
    pub oldest_trusted_reading: Option<u64>,
    /// What `-since` left out.
    pub since: Option<BranchSummary>,
    /// Planning failed: this is as far as it came, and it cannot be applied.
    pub errored: bool,
    /// What a cluster's run wrote and read while it planned, in the coordinator's encoding. Empty if it was embedded.
    pub files: Bytes,
    /// With this, the plan stays valid until something in it changes. Without it, any change makes the plan stale.
    pub footprint: Option<Arc<Footprint>>,
    /// Sorted by address.
    pub undoings: Vec<Undoing>,
    /// With this, `prior` and `changes` hold only what the plan changes or reads.
    pub delta: Option<Arc<Delta>>,
    /// For a saved delta of a small state: its base, in the coordinator's encoding.
    pub base: Bytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub addr: InstanceAddr,
    /// Its address in the previous run's state, if it moved.
    pub previous_addr: Option<Box<InstanceAddr>>,
    pub deposed: Option<DeposedKey>,
    pub provider: ProviderConfig,
    pub provider_key: Key,
    pub action: Action,
    pub reason: Option<Reason>,
    /// Null for no object. Sensitive parts are marked, in this and in `after`.
    pub before: Value,
    pub after: Value,
    pub before_identity: Option<Value>,
    pub after_identity: Option<Value>,
    pub replace_paths: Vec<Path>,
    /// For a replacement: where its configuration is sensitive, as opposed to its schema.
    pub configured_secrets: Vec<Path>,
    pub private: Bytes,
    pub import: Option<Box<Import>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Action {
    NoOp,
    Create,
    Read,
    Update,
    DeleteThenCreate,
    CreateThenDelete,
    Delete,
    Forget,
    /// A replacement that leaves the old object in the world.
    ForgetThenCreate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    ReplaceBecauseTainted,
    ReplaceBecauseCannotUpdate,
    ReplaceByRequest,
    ReplaceByTriggers,
    DeleteBecauseNoResourceConfig,
    DeleteBecauseWrongRepetition,
    DeleteBecauseCountIndex,
    DeleteBecauseEachKey,
    DeleteBecauseEnabledFalse,
    DeleteBecauseNoModule,
    DeleteBecauseNoMoveTarget,
    ReadBecauseConfigUnknown,
    ReadBecauseDependencyPending,
    ReadBecauseCheckNested,
    ForgotBecauseOfConfig,
    ForgotBecauseOfState,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Import {
    pub source: ImportSource,
    /// The text of a resource block, for `-generate-config-out`.
    pub generated_config: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ImportSource {
    Id(String),
    Identity(Value),
}

/// A root output. A sensitive value is marked as a whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutputChange {
    pub name: Str,
    pub action: Action,
    pub before: Value,
    pub after: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModuleOutput {
    pub module: ModuleInstance,
    pub name: Str,
    pub value: Value,
}

/// Work that this plan leaves for a later one. Its address may hold unknown keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeferredChange {
    pub reason: DeferralReason,
    pub change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeferralReason {
    InstanceCountUnknown,
    ResourceConfigUnknown,
    ProviderConfigUnknown,
    AbsentPrereq,
    DeferredPrereq,
    /// A create was sent for it and never answered; `hectare recover` settles that.
    InDoubt,
    /// Another run has sent a create for it, and is waiting for the answer.
    BeingCreated,
}

/// An action that the apply will run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invocation {
    pub addr: InstanceAddr,
    pub provider: ProviderConfig,
    pub config: Value,
    /// None under `-invoke`.
    pub trigger: Option<Trigger>,
    /// Under `-invoke`, the instance that the action's `caller` stands for, if it uses that.
    pub caller: Option<InstanceAddr>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trigger {
    pub resource: InstanceAddr,
    pub event: TriggerEvent,
    /// Which `action_trigger` block of the resource, and which entry of its `actions`.
    pub block_index: usize,
    pub list_index: usize,
    pub on_failure: OnFailure,
}

/// What becomes of an apply when a triggered action fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnFailure {
    #[default]
    Halt,
    Continue,
    /// It halts, and the triggering object is tainted.
    Taint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TriggerEvent {
    BeforeCreate,
    AfterCreate,
    BeforeUpdate,
    AfterUpdate,
    BeforeDestroy,
    AfterDestroy,
}

/// The order that destroys impose. Writes also wait for what their configuration refers to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OperationGraph {
    pub nodes: Vec<Operation>,
    /// The node at the first position finishes before the one at the second starts.
    pub edges: Vec<(u32, u32)>,
}

/// A write or a destroy names a position in the plan's changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operation {
    Write(u32),
    Destroy(u32),
    /// Joins many operations to many others.
    Barrier,
}

impl Plan {
    /// Whether it would change an object or an output: what `-detailed-exitcode` reports.
    pub fn has_changes(&self) -> bool {
        let refreshes = self.inputs.options.mode == PlanMode::RefreshOnly && !self.drift.is_empty();
        refreshes
            || self.changes.iter().any(|c| c.action != Action::NoOp || c.previous_addr.is_some() || c.import.is_some())
            || self.outputs.iter().any(|output| output.action != Action::NoOp)
            || !self.invocations.is_empty()
    }

    /// An apply needs these provider configurations whether or not a block still refers to them.
    pub fn providers_of_destroys_and_actions(&self) -> impl Iterator<Item = &ProviderConfig> {
        let destroys = self.changes.iter().filter(|change| change.action.destroys());
        destroys.map(|change| &change.provider).chain(self.invocations.iter().map(|invocation| &invocation.provider))
    }

    /// Whether a plan made after applying this one should be empty.
    pub fn is_complete(&self) -> bool {
        let options = &self.inputs.options;
        let is_whole = options.targets.is_empty() && options.excludes.is_empty() && self.since.is_none();
        !self.errored && self.deferred.is_empty() && is_whole
    }
}

impl Change {
    /// One that does nothing, for the caller to fill in.
    pub fn without_values(addr: InstanceAddr, provider: ProviderConfig, provider_key: Key) -> Change {
        Change {
            addr,
            previous_addr: None,
            deposed: None,
            provider,
            provider_key,
            action: Action::NoOp,
            reason: None,
            before: Value::null(),
            after: Value::null(),
            before_identity: None,
            after_identity: None,
            replace_paths: Vec::new(),
            configured_secrets: Vec::new(),
            private: Bytes::new(),
            import: None,
        }
    }
}

impl Action {
    pub fn is_replace(self) -> bool {
        matches!(self, Action::DeleteThenCreate | Action::CreateThenDelete | Action::ForgetThenCreate)
    }

    pub fn writes(self) -> bool {
        self.is_replace() || matches!(self, Action::Create | Action::Update)
    }

    pub fn destroys(self) -> bool {
        matches!(self, Action::Delete | Action::DeleteThenCreate | Action::CreateThenDelete)
    }

    pub fn forgets(self) -> bool {
        matches!(self, Action::Forget | Action::ForgetThenCreate)
    }
}

impl OnFailure {
    pub fn as_str(self) -> &'static str {
        match self {
            OnFailure::Halt => "halt",
            OnFailure::Continue => "continue",
            OnFailure::Taint => "taint",
        }
    }
}

impl Reason {
    /// Its `action_reason` in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Reason::ReplaceBecauseTainted => "replace_because_tainted",
            Reason::ReplaceBecauseCannotUpdate => "replace_because_cannot_update",
            Reason::ReplaceByRequest => "replace_by_request",
            Reason::ReplaceByTriggers => "replace_by_triggers",
            Reason::DeleteBecauseNoResourceConfig => "delete_because_no_resource_config",
            Reason::DeleteBecauseWrongRepetition => "delete_because_wrong_repetition",
            Reason::DeleteBecauseCountIndex => "delete_because_count_index",
            Reason::DeleteBecauseEachKey => "delete_because_each_key",
            Reason::DeleteBecauseEnabledFalse => "delete_because_enabled_false",
            Reason::DeleteBecauseNoModule => "delete_because_no_module",
            Reason::DeleteBecauseNoMoveTarget => "delete_because_no_move_target",
            Reason::ReadBecauseConfigUnknown => "read_because_config_unknown",
            Reason::ReadBecauseDependencyPending => "read_because_dependency_pending",
            Reason::ReadBecauseCheckNested => "read_because_check_nested",
            Reason::ForgotBecauseOfConfig => "forgot_because_lifecycle_destroy_in_config",
            Reason::ForgotBecauseOfState => "forgot_because_lifecycle_destroy_in_state",
        }
    }
}
