//! One module, as its files declare it. Each `span` is that of the block's header.

use std::collections::BTreeMap;
use std::sync::Arc;

use hectare_lang::{Body, Expr, Span, Traversal};
use hectare_model::{Address, Provider, ResourceName};
use hectare_value::{Constraint, Str, Value};

use crate::{Provisioner, Resource};

#[derive(Clone, Default)]
pub struct Module {
    pub variables: BTreeMap<Str, Arc<Variable>>,
    pub locals: BTreeMap<Str, Arc<Local>>,
    pub outputs: BTreeMap<Str, Arc<Output>>,
    /// Of every mode, with the data sources inside `check` blocks.
    pub resources: BTreeMap<ResourceName, Arc<Resource>>,
    pub calls: BTreeMap<Str, Arc<ModuleCall>>,
    pub providers: BTreeMap<ProviderName, Arc<ProviderBlock>>,
    /// By local name.
    pub required_providers: BTreeMap<Str, ProviderRequirement>,
    /// By local name.
    pub provider_meta: BTreeMap<Str, Body>,
    pub checks: BTreeMap<Str, Arc<Check>>,
    pub moves: Vec<Moved>,
    pub removals: Vec<Arc<Removed>>,
    pub imports: Vec<Arc<ImportBlock>>,
    pub backend: Option<BackendBlock>,
    /// The `encryption` block, and then those of override files, which are merged into it.
    pub encryption: Vec<hectare_lang::Block>,
    /// Each provider whose functions are called, with the place of one call.
    pub function_providers: Vec<ProviderRef>,
    /// Its version constraints shut out Terraform 1.15 and OpenTofu 1.11.
    pub needs_later_release: bool,
}

#[derive(Clone)]
pub struct Variable {
    pub name: Str,
    pub span: Span,
    /// None when no type is declared.
    pub constraint: Option<Constraint>,
    /// Already converted to the type.
    pub default: Option<Value>,
    pub description: Option<String>,
    pub nullable: bool,
    pub sensitive: bool,
    pub ephemeral: bool,
    /// `const`, if it is set: whether the variable may be used before there is a plan.
    pub is_const: Option<bool>,
    pub deprecated: Option<String>,
    pub validations: Vec<Condition>,
}

pub struct Local {
    pub name: Str,
    pub span: Span,
    pub value: Expr,
}

#[derive(Clone)]
pub struct Output {
    pub name: Str,
    pub span: Span,
    pub value: Expr,
    pub constraint: Option<Constraint>,
    pub description: Option<String>,
    pub sensitive: bool,
    pub ephemeral: bool,
    pub deprecated: Option<String>,
    pub depends_on: Vec<Traversal>,
    pub preconditions: Vec<Condition>,
}

/// A `validation`, `precondition`, `postcondition` or `assert` block.
#[derive(Clone)]
pub struct Condition {
    pub span: Span,
    pub condition: Expr,
    pub error_message: Expr,
}

pub enum Repetition {
    Single,
    Count(Expr),
    ForEach(Expr),
    /// `lifecycle { enabled = … }`.
    Enabled(Expr),
}

pub struct ModuleCall {
    pub name: Str,
    pub span: Span,
    /// As written; `ModuleNode::directory` says where it led.
    pub source: Expr,
    pub version: Option<Expr>,
    pub repetition: Repetition,
    pub arguments: BTreeMap<Str, Argument>,
    pub depends_on: Vec<Traversal>,
    /// The called module's name for a provider, and the caller's.
    pub providers: Vec<(ProviderName, ProviderRef)>,
}

pub struct Argument {
    pub name_span: Span,
    pub value: Expr,
}

/// `aws` or `aws.west`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProviderName {
    pub local: Str,
    pub alias: Option<Str>,
}

/// `aws.west` or `aws.by_region[each.key]`.
#[derive(Clone)]
pub struct ProviderRef {
    pub name: ProviderName,
    pub key: Option<Arc<Expr>>,
    /// None when it is implied by a resource's type.
    pub span: Option<Span>,
}

pub struct ProviderBlock {
    pub name: ProviderName,
    pub span: Span,
    /// `Single` or `ForEach`.
    pub repetition: Repetition,
    pub version: Option<String>,
    /// Without the meta-arguments.
    pub body: Body,
    /// A test's `mock_provider` needs none of the arguments that its provider requires.
    pub is_mock: bool,
    /// In a test file's block, the values of `var` and `run`.
    pub test_names: BTreeMap<Str, Value>,
}

#[derive(Clone)]
pub struct ProviderRequirement {
    pub span: Span,
    pub provider: Provider,
    pub version: Option<String>,
    pub configuration_aliases: Vec<Str>,
    pub computed: ComputedRequirement,
}

/// The parts of a requirement that refer to variables or locals. Each call of the module may give them other values.
#[derive(Clone, Default)]
pub struct ComputedRequirement {
    pub source: Option<Expr>,
    pub version: Option<Expr>,
}

pub struct Check {
    pub name: Str,
    pub span: Span,
    pub data: Option<ResourceName>,
    pub assertions: Vec<Condition>,
}

/// Both ends are relative to the module, and of one kind: modules, or resources.
#[derive(Clone)]
pub struct Moved {
    pub span: Span,
    pub from: Address,
    pub to: Address,
}

pub struct Removed {
    pub span: Span,
    /// Relative to the module, without keys.
    pub from: Address,
    pub destroy: bool,
    pub provisioners: Vec<Provisioner>,
}

pub struct ImportBlock {
    pub span: Span,
    pub to: ImportTarget,
    pub source: ImportBy,
    /// `Single` or `ForEach`.
    pub repetition: Repetition,
    /// Given, or implied by the type; used when the target has no resource block.
    pub provider: ProviderRef,
}

/// An address whose keys are expressions.
pub struct ImportTarget {
    pub span: Span,
    pub module: Vec<(Str, Option<Expr>)>,
    pub resource: ResourceName,
    pub key: Option<Expr>,
}

pub enum ImportBy {
    Id(Expr),
    Identity(Expr),
}

#[derive(Clone)]
pub struct BackendBlock {
    pub span: Span,
    /// `cloud` for a `cloud` block.
    pub kind: Str,
    pub body: Body,
}

impl Module {
    /// The provider that a local name stands for in this module.
    pub fn provider_for(&self, local: &str) -> Provider {
        self.required_providers.get(local).map_or_else(|| Provider::implied(local), |found| found.provider.clone())
    }

    /// Whether an import's own `provider` counts: its target lies in this module and has no block.
    pub fn uses_own_provider(&self, import: &ImportBlock) -> bool {
        import.to.module.is_empty() && !self.resources.contains_key(&import.to.resource)
    }
}

impl Variable {
    /// The value that the module sees, before validations and without the declaration's marks: what was given,
    /// converted to the type, or else the default. An error is a clause that completes a sentence.
    pub fn final_value(&self, given: Option<Value>) -> Result<Value, String> {
        let Some(given) = given else { return self.default.clone().ok_or_else(|| "it has no value".into()) };
        let value = match &self.constraint {
            Some(constraint) => constraint.convert(&given).map_err(|problem| match self.is_secret() {
                true => format!("{} required", constraint.ty.constraint_name()),
                false => problem.to_string(),
            })?,
            None => given,
        };
        if value.is_null() && !self.nullable {
            return self.default.clone().ok_or_else(|| "it must not be null".into());
        }
        Ok(value)
    }

    pub fn is_secret(&self) -> bool {
        self.sensitive || self.ephemeral
    }
}

impl ProviderBlock {
    /// An empty block only declares the name, as modules did before `configuration_aliases`.
    pub fn is_configured(&self) -> bool {
        !self.body.is_empty() || self.version.is_some() || self.repetition.expr().is_some()
    }
}

impl ProviderName {
    /// From the provider of a function call: `aws`, or `aws.west` for `provider::aws::west::name`.
    pub fn of_function(provider: &str) -> ProviderName {
        let (local, alias) = provider.split_once('.').map_or((provider, None), |(local, alias)| (local, Some(alias)));
        ProviderName { local: local.into(), alias: alias.map(Str::new) }
    }
}

impl Repetition {
    pub fn expr(&self) -> Option<&Expr> {
        match self {
            Repetition::Single => None,
            Repetition::Count(expr) | Repetition::ForEach(expr) | Repetition::Enabled(expr) => Some(expr),
        }
    }
}

impl std::fmt::Display for ProviderName {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.local)?;
        self.alias.iter().try_for_each(|alias| write!(f, ".{alias}"))
    }
}
