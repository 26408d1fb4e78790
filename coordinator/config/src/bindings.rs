//! Finds the provider configuration that each name in each module stands for.

use std::collections::BTreeMap;

use hectare_lang::{Diagnostic, Diagnostics, Span, Suggester};
use hectare_model::{ModulePath, Provider, ProviderConfig};
use hectare_value::Str;

use crate::{ModuleCall, ModuleId, ModuleNode, ProviderBinding, ProviderBlock, ProviderName, ProviderRef};
use crate::{Purpose, Repetition};

/// The configurations that a module can see, by provider and alias: local names differ between modules.
type Visible = BTreeMap<(Provider, Option<Str>), Offer>;

#[derive(Clone)]
struct Offer {
    binding: ProviderBinding,
    /// It has `for_each`, and no instance has been chosen yet.
    needs_key: bool,
}

/// Fills in each node's `providers`.
pub(crate) fn resolve(nodes: &mut [ModuleNode], purpose: Purpose, diagnostics: &mut Diagnostics) {
    let mut visible: Vec<Visible> = Vec::with_capacity(nodes.len());
    let suggester = Suggester::default();
    for id in 0..nodes.len() {
        let node = &nodes[id];
        let mut here = node.parent.map(|parent| defaults(&visible[parent])).unwrap_or_default();
        here.extend(node.module.providers.values().map(|block| own(node, block)));
        match node.parent {
            Some(parent) => receive(nodes, id, &visible[parent], &mut here, &suggester, diagnostics),
            None if purpose == Purpose::Validate => assume_aliases(node, &mut here),
            None if purpose == Purpose::Test => assume_used(node, &mut here),
            None => {}
        }
        nodes[id].providers = bind_uses(node, &here, &suggester, diagnostics);
        visible.push(here);
    }
}

fn defaults(visible: &Visible) -> Visible {
    visible.iter().filter(|(key, _)| key.1.is_none()).map(|(key, offer)| (key.clone(), offer.clone())).collect()
}

fn own(node: &ModuleNode, block: &ProviderBlock) -> ((Provider, Option<Str>), Offer) {
    let key = key_of(node, &block.name);
    let needs_key = matches!(block.repetition, Repetition::ForEach(_));
    (key.clone(), Offer { needs_key, ..offer_in(node.path.clone(), key) })
}

fn assume_aliases(root: &ModuleNode, here: &mut Visible) {
    for requirement in root.module.required_providers.values() {
        for alias in &requirement.configuration_aliases {
            let key = (requirement.provider.clone(), Some(alias.clone()));
            here.entry(key.clone()).or_insert_with(|| offer_in(ModulePath::default(), key));
        }
    }
}

/// A test may configure any provider that the root uses, whether or not the root declares it.
fn assume_used(root: &ModuleNode, here: &mut Visible) {
    let module = &root.module;
    let passed = module.calls.values().flat_map(|call| &call.providers).map(|(_, passed)| passed);
    let resources = module.resources.values().map(|resource| &resource.provider);
    let imports = module.imports.iter().map(|import| &import.provider);
    for used in resources.chain(passed).chain(imports).chain(&module.function_providers) {
        let key = key_of(root, &used.name);
        let assumed = Offer { needs_key: used.key.is_some(), ..offer_in(ModulePath::default(), key.clone()) };
        here.entry(key).or_insert(assumed);
    }
}

/// Adds what a module's call hands it in `providers`.
fn receive(
    nodes: &[ModuleNode],
    id: ModuleId,
    outer: &Visible,
    here: &mut Visible,
    suggester: &Suggester,
    diagnostics: &mut Diagnostics,
) {
    let node = &nodes[id];
    let Some((parent, call)) = call_of(nodes, node) else { return };
    for (name, passed) in &call.providers {
        let span = passed.span.unwrap_or(call.span);
        let Some(mut offer) = diagnostics.keep(find(parent, outer, passed, span, suggester)) else { continue };
        diagnostics.extend(misfit(node, name, &offer.binding.config.provider).map(|error| error.at(span)));
        if let Some(key) = &passed.key {
            (offer.binding.key, offer.needs_key) = (Some((id, key.clone())), false);
        }
        here.insert(key_of(node, name), offer);
    }
    for (local, requirement) in &node.module.required_providers {
        for alias in &requirement.configuration_aliases {
            let key = (requirement.provider.clone(), Some(alias.clone()));
            here.entry(key.clone()).or_insert_with(|| {
                let detail = format!("The module needs {local}.{alias}, which its `providers` argument must give it.");
                diagnostics.push(Diagnostic::error("Missing required provider configuration", detail).at(call.span));
                offer_in(ModulePath::default(), key)
            });
        }
    }
    if node.module.providers.values().any(|block| block.is_configured()) {
        diagnostics.extend(repeated_call(nodes, node));
    }
}

/// Why `provider` cannot be handed to a module under `name`.
fn misfit(node: &ModuleNode, name: &ProviderName, provider: &Provider) -> Option<Diagnostic> {
    let wanted = node.module.provider_for(&name.local);
    if wanted != *provider {
        let detail = format!("In the called module {name} stands for {wanted}, but this is {provider}.");
        let error = Diagnostic::error("Provider type mismatch", detail);
        return Some(error.hint("give both modules the same source in required_providers"));
    }
    node.module.providers.get(name).filter(|block| block.is_configured()).map(|_| {
        Diagnostic::error("Cannot override provider configuration", format!("The module configures {name} itself."))
    })
}

/// Refuses `count`, `for_each`, `enabled` and `depends_on` on any call above a module that configures a provider.
fn repeated_call(nodes: &[ModuleNode], node: &ModuleNode) -> Option<Diagnostic> {
    let mut calls = std::iter::successors(call_of(nodes, node), |(parent, _)| call_of(nodes, parent));
    let span = calls.find_map(|(_, call)| {
        call.repetition.expr().map(|expr| expr.span()).or_else(|| call.depends_on.first().map(|first| first.span))
    })?;
    let detail = format!("{} has provider configurations of its own.", node.path);
    let error = Diagnostic::error("Module is incompatible with count, for_each, enabled and depends_on", detail);
    Some(error.at(span).hint("configure the provider in the root module, and pass it in `providers`"))
}

fn bind_uses(
    node: &ModuleNode,
    here: &Visible,
    suggester: &Suggester,
    diagnostics: &mut Diagnostics,
) -> BTreeMap<ProviderName, ProviderBinding> {
    let module = &node.module;
    let resources = module.resources.values().map(|resource| (&resource.provider, resource.span));
    let imports = module.imports.iter().filter(|import| module.uses_own_provider(import));
    let functions = module.function_providers.iter().filter_map(|used| Some((used, used.span?)));
    let uses = resources.chain(imports.map(|import| (&import.provider, import.span))).chain(functions);
    let bound = uses.filter_map(|(used, block)| {
        let offer = diagnostics.keep(find(node, here, used, used.span.unwrap_or(block), suggester))?;
        Some((used.name.clone(), offer.binding))
    });
    bound.collect()
}

fn find(
    node: &ModuleNode,
    visible: &Visible,
    used: &ProviderRef,
    span: Span,
    suggester: &Suggester,
) -> Result<Offer, Diagnostic> {
    let name = &used.name;
    let key = key_of(node, &used.name);
    let offer = match (visible.get(&key), &name.alias) {
        (Some(offer), _) => offer.clone(),
        (None, None) => offer_in(ModulePath::default(), key),
        (None, Some(alias)) => {
            let detail = format!("{name} is neither configured in this module nor passed to it.");
            let aliases = visible.keys().filter(|other| other.0 == key.0).filter_map(|other| other.1.as_ref());
            let mistake = Diagnostic::error("Provider configuration not present", detail).at(span);
            return Err(suggester.suggest(mistake, alias, aliases));
        }
    };
    let detail = match (offer.needs_key, &used.key) {
        (true, None) => format!("{name} has for_each, so one instance must be chosen, as in {name}[each.key]."),
        (false, Some(_)) => format!("{name} has no for_each, so it takes no key."),
        _ => return Ok(offer),
    };
    Err(Diagnostic::error("Invalid provider instance", detail).at(span))
}

fn call_of<'a>(nodes: &'a [ModuleNode], node: &ModuleNode) -> Option<(&'a ModuleNode, &'a ModuleCall)> {
    let parent = &nodes[node.parent?];
    Some((parent, parent.module.calls.get(node.path.0.last()?)?))
}

fn key_of(node: &ModuleNode, name: &ProviderName) -> (Provider, Option<Str>) {
    (node.module.provider_for(&name.local), name.alias.clone())
}

fn offer_in(module: ModulePath, (provider, alias): (Provider, Option<Str>)) -> Offer {
    Offer {
        binding: ProviderBinding { config: ProviderConfig { module, provider, alias }, key: None },
        needs_key: false,
    }
}
