//! Puts a test file's `provider` and `mock_provider` blocks in the place of the module's own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hectare_config::{Config, Module, ProviderBlock, ProviderName, Repetition};
use hectare_model::{Provider, ProviderConfig};
use hectare_value::Str;

use super::Request;
use super::variables::TestScope;
use crate::file::{Mock, RunBlock, TestFile, TestProvider};
use crate::host::{Result, TestHost};

/// Gives the mocks among them. A block that neither the module nor the state needs is left out unevaluated, since it
/// may name a run that is yet to come.
pub fn replace<'f>(
    config: &mut Config,
    file: &'f TestFile,
    run: &RunBlock,
    scope: TestScope,
    request: &Request,
) -> Result<BTreeMap<ProviderConfig, &'f Mock>> {
    let offered = offered(file, run, |name| in_module(&config.root().module, name, &request.root_providers));
    for (name, provider) in &offered {
        adopt_requirement(config, name);
        inherit_in_children(config, name);
        Arc::make_mut(&mut config.modules[0].module).providers.insert(name.clone(), Arc::new(block(name, provider)));
    }
    // An alias that the test leaves out is an error here, and never an empty configuration of the real provider.
    config.bind_providers().into_result(())?;

    let bindings = config.modules.iter().flat_map(|node| node.providers.values());
    let needed: BTreeSet<_> =
        bindings.map(|binding| binding.config.clone()).chain(request.stored.iter().cloned()).collect();
    let root = Arc::make_mut(&mut config.modules[0].module);
    let mut mocks = BTreeMap::new();
    for (name, provider) in offered {
        let addr = ProviderConfig {
            module: Default::default(),
            provider: root.provider_for(&name.local),
            alias: name.alias.clone(),
        };
        if !needed.contains(&addr) {
            root.providers.remove(&name);
            continue;
        }
        let mut exprs = Vec::from_iter(provider.for_each.clone());
        provider.body.expressions(&mut |expr| exprs.push(expr.clone()));
        let block = ProviderBlock { test_names: scope.names_for(&exprs)?, ..block(&name, provider) };
        root.providers.insert(name, Arc::new(block));
        mocks.extend(provider.mock.as_ref().map(|mock| (addr, mock)));
    }
    Ok(mocks)
}

/// The test file's providers, by the names that the module has for them. A mock wins over a real one of its name.
fn offered<'f>(
    file: &'f TestFile,
    run: &RunBlock,
    rename: impl Fn(&ProviderName) -> ProviderName,
) -> BTreeMap<ProviderName, &'f TestProvider> {
    let all: BTreeMap<_, _> = file.providers.iter().map(|provider| (provider.name.clone(), provider)).collect();
    if run.providers.is_empty() {
        // A block that has the module's own name wins over one that is renamed to it.
        let renamed = all.iter().map(|(name, provider)| (rename(name), *provider));
        let kept = all.iter().filter(|(name, _)| rename(name) == **name).map(|(name, it)| (name.clone(), *it));
        return renamed.chain(kept).collect();
    }
    run.providers.iter().filter_map(|(inner, outer)| Some((inner.clone(), *all.get(outer)?))).collect()
}

/// A test file names a provider as the root module does, and a run's own module may have another name for it.
fn in_module(module: &Module, name: &ProviderName, root_providers: &BTreeMap<Str, Provider>) -> ProviderName {
    let own_name = |provider: &Provider| {
        let implied = Str::new(provider.name());
        let mut candidates = [&name.local].into_iter().chain(module.required_providers.keys()).chain([&implied]);
        candidates.find(|local| module.provider_for(local) == *provider).cloned()
    };
    let local = root_providers.get(&name.local).and_then(own_name).unwrap_or_else(|| name.local.clone());
    ProviderName { local, alias: name.alias.clone() }
}

/// The provider that each of the root module's local names stands for.
pub fn root_providers(host: &dyn TestHost) -> Result<BTreeMap<Str, Provider>> {
    let (config, _) = host.load(None, host.variables()?)?;
    let required = config.root().module.required_providers.iter();
    Ok(required.map(|(local, requirement)| (local.clone(), requirement.provider.clone())).collect())
}

fn block(name: &ProviderName, provider: &TestProvider) -> ProviderBlock {
    ProviderBlock {
        name: name.clone(),
        span: provider.span,
        repetition: provider.for_each.clone().map_or(Repetition::Single, Repetition::ForEach),
        version: provider.version.clone(),
        body: provider.body.clone(),
        is_mock: provider.mock.is_some(),
        test_names: BTreeMap::new(),
    }
}

/// Where only a child module says which provider a name stands for, the test means that one too.
fn adopt_requirement(config: &mut Config, name: &ProviderName) {
    let root = config.root();
    let is_settled = root.module.required_providers.contains_key(&name.local)
        || root.providers.keys().any(|used| used.local == name.local);
    let requirement = config.modules.iter().find_map(|node| node.module.required_providers.get(&name.local));
    if let Some(requirement) = requirement.filter(|_| !is_settled).cloned() {
        Arc::make_mut(&mut config.modules[0].module).required_providers.insert(name.local.clone(), requirement);
    }
}

/// An empty `provider` block in a child module would stand for the real provider, whatever the test says.
fn inherit_in_children(config: &mut Config, name: &ProviderName) {
    let provider = config.root().module.provider_for(&name.local);
    for node in config.modules.iter_mut().skip(1).filter(|_| name.alias.is_none()) {
        let blocks = node.module.providers.values().filter(|it| it.name.alias.is_none() && !it.is_configured());
        let mut names = blocks.map(|block| block.name.clone());
        if let Some(empty) = names.find(|own| node.module.provider_for(&own.local) == provider) {
            Arc::make_mut(&mut node.module).providers.remove(&empty);
        }
    }
}
