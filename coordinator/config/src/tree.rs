//! A whole configuration: the tree of module calls, with each provider reference resolved.

use std::collections::BTreeMap;
use std::sync::Arc;

use hectare_lang::{Diagnostics, Expr, Sources};
use hectare_model::{Address, ConfigSnapshot, InstanceAddr, ModuleInstance, ModulePath, Provider, ProviderConfig};
use hectare_value::{Str, Value};

use crate::{Module, ProviderName, Purpose, Settings, bindings};

pub struct Config {
    pub sources: Sources,
    pub snapshot: Arc<ConfigSnapshot>,
    /// The root comes first, and a parent before its children.
    pub modules: Vec<ModuleNode>,
    pub settings: Settings,
    /// An apply then gives back the root's values, and a destroy is the test's teardown.
    pub is_under_test: bool,
    /// What a test puts in place of a module instance's outputs, or of a remote state. The last that fits wins.
    pub overrides: Vec<(Address, Value)>,
    /// The root variables whose given text is no expression, each with the mistakes in it. Only loading for a run fails
    /// on these: a test may set another value, and validation uses none.
    pub unparsed_inputs: BTreeMap<Str, Diagnostics>,
}

/// A position in `Config::modules`.
pub type ModuleId = usize;

/// One place in the tree. Calls of the same folder share their `Module`.
pub struct ModuleNode {
    pub path: ModulePath,
    pub parent: Option<ModuleId>,
    /// By the name of the call.
    pub children: BTreeMap<Str, ModuleId>,
    /// `path.module`: relative to the root module, which is `.`.
    pub directory: String,
    pub source: ModuleSource,
    pub module: Arc<Module>,
    /// What each provider name that this module's resources, imports and functions use stands for.
    pub providers: BTreeMap<ProviderName, ProviderBinding>,
}

/// The `source` and `version` of a module's call, evaluated. The root module has none.
#[derive(Default)]
pub struct ModuleSource {
    pub address: Str,
    pub version: Option<Str>,
    /// This module, or one above it, does not come from a local path.
    pub is_installed: bool,
}

#[derive(Clone)]
pub struct ProviderBinding {
    /// A `provider` block, or the implied empty one in the root module.
    pub config: ProviderConfig,
    /// A module call on the way down chose one instance, with `providers = { a = a.b[key] }`: the module that it
    /// calls, and the key, which is evaluated like that call's arguments.
    pub key: Option<(ModuleId, Arc<Expr>)>,
}

impl Config {
    pub fn root(&self) -> &ModuleNode {
        &self.modules[0]
    }

    pub fn find(&self, path: &ModulePath) -> Option<ModuleId> {
        path.0.iter().try_fold(0, |id: ModuleId, name| self.modules[id].children.get(name).copied())
    }

    /// Resolves the provider references again, after a test has changed the `provider` blocks.
    pub fn bind_providers(&mut self) -> Diagnostics {
        let mut diagnostics = Diagnostics::default();
        bindings::resolve(&mut self.modules, Purpose::Run, &mut diagnostics);
        diagnostics
    }

    pub fn module_override(&self, module: &ModuleInstance) -> Option<&Value> {
        let fits = |target: &Address| target.resource.is_none() && target.module.is_override_of(module);
        self.overrides.iter().rev().find(|(target, _)| fits(target)).map(|(_, outputs)| outputs)
    }

    pub fn resource_override(&self, addr: &InstanceAddr) -> Option<&Value> {
        let found = self.overrides.iter().rev().find(|(target, _)| target.is_override_of(addr));
        found.map(|(_, values)| values)
    }

    /// Every provider that the configuration needs, but the built-in one, with its version constraints.
    pub fn provider_requirements(&self) -> BTreeMap<Provider, Vec<String>> {
        let mut required: BTreeMap<Provider, Vec<String>> = BTreeMap::new();
        for ModuleNode { module, providers, .. } in &self.modules {
            let declared = module.required_providers.values().map(|found| (found.provider.clone(), &found.version));
            let blocks =
                module.providers.values().map(|block| (module.provider_for(&block.name.local), &block.version));
            let used = providers.values().map(|binding| (binding.config.provider.clone(), &None));
            for (provider, version) in declared.chain(blocks).chain(used).filter(|found| !found.0.is_builtin()) {
                let versions = required.entry(provider).or_default();
                versions.extend(version.clone().filter(|version| !versions.contains(version)));
            }
        }
        required
    }
}
