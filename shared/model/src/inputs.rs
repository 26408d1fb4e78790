//! What a user hands to a run, apart from the state: source files, variables, options and surroundings.

use std::collections::BTreeMap;
use std::sync::Arc;

use hectare_lang::Span;
use hectare_value::{Str, Value};
use serde::{Deserialize, Serialize};

use crate::{Address, InstanceAddr, ModulePath, ProviderRelease, Since};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inputs {
    pub options: PlanOptions,
    pub variables: Variables,
    /// Every provider that the configuration or the state needs, but the built-in one.
    pub providers: Vec<ProviderRelease>,
    pub workspace: String,
    /// `path.cwd`: where the command was started, before `-chdir`.
    pub original_directory: String,
    /// Where `abspath` starts: the root module's folder on the submitter's machine, with the links that led there.
    pub root_directory: String,
    pub home_directory: Option<String>,
    /// `-since`. A plan does not keep it.
    pub since: Option<Arc<Since>>,
}

/// The root variables that the user set, not yet converted to their types.
pub type Variables = BTreeMap<Str, InputValue>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InputValue {
    pub value: Value,
    /// Where it was set, if in a file.
    pub span: Option<Span>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PlanOptions {
    pub mode: PlanMode,
    pub refresh: Refresh,
    pub targets: Vec<Address>,
    pub excludes: Vec<Address>,
    pub replace: Vec<InstanceAddr>,
    /// `-invoke`: run this action and change nothing.
    pub invoke: Option<Address>,
    pub allow_deferral: bool,
    /// Other applies may write the state at the same time, so the plan needs a footprint.
    pub shares_state: bool,
    /// `-generate-config-out`: an import needs no resource block.
    pub generate_config: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PlanMode {
    #[default]
    Normal,
    Destroy,
    RefreshOnly,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refresh {
    #[default]
    All,
    Skip,
    /// Only the objects whose inputs differ from when they were last applied or found unchanged.
    Changed,
    /// Only the objects for which a plan against the stored state shows a change.
    Minimal,
}

/// Every source file of a configuration: enough to load it again, with the same spans, without a disk.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConfigSnapshot {
    /// Each module's folder, relative to the root module's.
    pub modules: BTreeMap<ModulePath, String>,
    /// Each folder's files, by name.
    pub folders: BTreeMap<String, BTreeMap<String, Arc<str>>>,
}
