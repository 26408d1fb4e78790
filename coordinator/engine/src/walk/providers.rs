//! The cells of provider configurations, and finding the one that serves an instance.

use std::collections::BTreeMap;
use std::sync::Arc;

use hectare_config::Repetition;
use hectare_lang::{Diagnostic, Expr};
use hectare_model::paths::Recipient;
use hectare_model::{Call, Configured, InstanceAddr, Key, ProviderSetup, Reply};
use hectare_value::{Type, Value, convert};

use super::{Configure, Detail, Flags, Repeat, Scope, Sealed, Site, Walk};
use crate::failure::{Attempt, Failed};
use crate::graph::{NodeId, ProviderNode, ResourceNode};
use crate::signal::all;

pub async fn configure(site: &Site<'_>, provider: &ProviderNode) -> Attempt<Sealed> {
    let job = site.walk.job;
    let unconfigured = job.providers.get(&provider.addr.provider).map_err(|missing| site.fail(&Key::None, missing))?;
    // A module on its own may leave its provider to be configured by its caller.
    if site.walk.is_validating() && provider.block.as_ref().is_none_or(|(block, _)| block.body.is_empty()) {
        return Ok(Sealed::empty());
    }
    provider.mistakes.iter().for_each(|mistake| site.report(&Key::None, mistake.clone()));
    if provider.mistakes.has_errors() {
        return Err(Failed);
    }
    let single = Repetition::Single;
    let expansion = site.expand(provider.block.as_ref().map_or(&single, |(block, _)| &block.repetition), 1).await?;
    let instances = expansion.instances.iter().map(|repeat| instance(site, provider, unconfigured, repeat));
    let setups: BTreeMap<_, _> = all(instances).await.into_iter().collect::<Attempt<_>>()?;
    let flags = Flags { deferred: !expansion.is_known(), ..Flags::default() };
    Ok(Sealed { value: Value::null(), flags, detail: Detail::Provider(setups) })
}

async fn instance(
    site: &Site<'_>,
    provider: &ProviderNode,
    unconfigured: &Arc<ProviderSetup>,
    repeat: &Repeat,
) -> Attempt<(Key, Arc<ProviderSetup>)> {
    let walk = site.walk;
    let job = site.walk.job;
    let body = provider.block.as_ref().filter(|(block, _)| !block.is_mock).map(|(_, body)| body);
    let config = match body {
        Some(body) => site.scope(repeat).body(body).await?,
        None => job.graph.schemas.0.get(&provider.addr.provider).ok_or(Failed)?.config.empty_value(),
    };
    let (setup, call) = if walk.is_validating() {
        (unconfigured.clone(), Some(Call::ValidateProvider(config)))
    } else {
        let label = provider.label();
        let configured = Configured {
            addr: provider.addr.clone(),
            key: repeat.key.clone(),
            placement: job.graph.config.settings.placement(&label),
            allow_deferral: job.inputs.options.allow_deferral,
            label,
            config: config.clone(),
        };
        let setup = job.port.setup(unconfigured.release.clone(), Some(configured));
        let refusal = job.port.check_paths(Recipient::Provider(&setup), &config);
        site.report_findings(&repeat.key, body, Vec::from_iter(refusal))?;
        let at_once = walk.rules.configure == Configure::AtOnce && repeat.key != Key::Unknown && !awaits_values(&setup);
        (setup, at_once.then_some(Call::Configure))
    };
    if let Some(call) = call {
        let outcome = job.port.call(&setup, call, u32::MAX).await;
        site.report_findings(&repeat.key, body, outcome.findings)?;
        if !matches!(outcome.reply, Reply::Done) {
            return Err(Failed);
        }
    }
    Ok((repeat.key.clone(), setup))
}

/// Deferral is allowed and the configuration is not known yet, so the provider is asked nothing this round.
pub fn awaits_values(setup: &ProviderSetup) -> bool {
    setup
        .configured
        .as_ref()
        .is_some_and(|it| it.allow_deferral && (it.key == Key::Unknown || !it.config.is_wholly_known()))
}

impl Scope<'_> {
    /// The provider instance that the configuration chooses for this instance.
    pub async fn provider(&self, resource: &ResourceNode) -> Attempt<Arc<ProviderSetup>> {
        let site = self.site;
        let node = &site.graph().nodes[resource.provider];
        let owner = site.frame.ancestor(node.module).ok_or(Failed)?;
        let Some(Sealed { detail: Detail::Provider(setups), .. }) = owner.sealed(node) else { return Err(Failed) };
        let (key, span) = match (&resource.block.provider.key, &resource.inherited_provider_key) {
            (Some(expr), _) => (Box::pin(self.provider_key(expr)).await?, Some(expr.span())),
            (None, Some((module, expr))) => {
                let callee = site.frame.ancestor(*module).ok_or(Failed)?;
                (Box::pin(site.call_scope(&callee)?.provider_key(expr)).await?, Some(expr.span()))
            }
            (None, None) => (Key::None, resource.block.provider.span),
        };
        // What stands in for unknown instances is only ever planned, so any instance of the provider will do.
        let is_stand_in = key == Key::Unknown && (self.repeat.key == Key::Unknown || site.frame.is_stand_in());
        let stand_in = setups.get(&Key::Unknown).or(setups.values().next().filter(|_| is_stand_in));
        setups.get(&key).or(stand_in).cloned().ok_or_else(|| {
            let detail = format!("The provider configuration {} has no instance {key}.", resource.block.provider.name);
            self.fail(Diagnostic::error("Provider instance not present", detail).at(span))
        })
    }

    async fn provider_key(&self, expr: &Expr) -> Attempt<Key> {
        match convert(&self.value(expr).await?, &Type::String) {
            Ok(Value::String(key)) => Ok(Key::Str(key)),
            Ok(Value::Unknown(_)) => Ok(Key::Unknown),
            _ => {
                let detail = "The key of a provider instance must be a string that is neither null nor sensitive.";
                Err(self.fail(Diagnostic::error("Invalid provider instance key", detail).at(expr.span())))
            }
        }
    }
}

impl Site<'_> {
    /// This module's `provider_meta` for a provider.
    pub async fn provider_meta(&self, setup: &ProviderSetup) -> Attempt<Option<Value>> {
        let Some(body) = self.graph().modules[self.frame.module].provider_meta.get(&setup.release.provider) else {
            return Ok(None);
        };
        let single = Repeat::SINGLE;
        Box::pin(self.scope(&single).body(body)).await.map(Some)
    }
}

impl Walk<'_> {
    /// The provider instance that the state names for an object which no block instance stands for.
    pub async fn stored_provider(
        &self,
        provider: NodeId,
        key: &Key,
        addr: &InstanceAddr,
    ) -> Attempt<Arc<ProviderSetup>> {
        let graph = self.job.graph;
        let node = &graph.nodes[provider];
        let frame = self.single_frame(node.module).await?;
        let Ok(Sealed { detail: Detail::Provider(setups), .. }) = frame.cell(node).ok_or(Failed)?.sealed.wait().await
        else {
            return Err(Failed);
        };
        let found = setups.get(key).or(setups.get(&Key::None)).or(setups.get(&Key::Unknown));
        found.cloned().ok_or_else(|| {
            let detail = format!(
                "{addr} was made by the instance {key} of {}, which is no longer declared.",
                graph.name(provider)
            );
            let mistake =
                Diagnostic::error("Provider instance not present", detail).address(addr).at(graph.span(provider));
            self.job.reports.fail(mistake.hint("keep that provider instance until its objects are destroyed"))
        })
    }
}
