//! Asks each provider for the schemas that a configuration and a state use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hectare_config::Config;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{Call, Mode, Plan, Provider, ProviderRelease, ProviderSetup, Reply, ResourceName, Schemas, State};
use hectare_value::Str;

use crate::failure::{Attempt, Failed, Reports, diagnose};
use crate::signal::all;
use crate::{Port, builtin};

/// Each provider of a job, not configured.
pub struct Providers(BTreeMap<Provider, Arc<ProviderSetup>>);

type Wanted = BTreeMap<Provider, BTreeSet<(Mode, Str)>>;

pub async fn schemas(
    port: &Port,
    config: Option<&Config>,
    state: &State,
    releases: &[ProviderRelease],
) -> (Schemas, Diagnostics) {
    let reports = Reports::default();
    let schemas = fetch(port, &Providers::new(port, releases, config, state), config, state, &reports).await;
    (reports.conclude(schemas).unwrap_or_default(), reports.take())
}

pub async fn fetch(
    port: &Port,
    providers: &Providers,
    config: Option<&Config>,
    state: &State,
    reports: &Reports,
) -> Attempt<Schemas> {
    let fetch_one = async |(provider, types): (Provider, BTreeSet<(Mode, Str)>)| {
        let setup = providers.get(&provider).map_err(|missing| reports.fail(missing))?;
        let outcome = port.call(setup, Call::Schema(types.into_iter().collect()), u32::MAX).await;
        reports.extend(outcome.findings.into_iter().map(diagnose));
        match outcome.reply {
            Reply::Schema(schema) => Ok((setup.release.provider.clone(), Arc::from(schema))),
            _ => Err(Failed),
        }
    };
    all(wanted(config, state).into_iter().map(&fetch_one)).await.into_iter().collect::<Attempt<_>>().map(Schemas)
}

impl Providers {
    pub fn new(port: &Port, releases: &[ProviderRelease], config: Option<&Config>, state: &State) -> Providers {
        Providers::with(port, releases, builtin::release_for(config, state))
    }

    pub fn of_plan(port: &Port, plan: &Plan) -> Providers {
        Providers::with(port, &plan.inputs.providers, builtin::release_of(&plan.schemas))
    }

    fn with(port: &Port, releases: &[ProviderRelease], builtin: ProviderRelease) -> Providers {
        let releases = releases.iter().cloned().chain([builtin]);
        Providers(releases.map(|release| (release.provider.clone(), port.setup(release, None))).collect())
    }

    pub fn get(&self, provider: &Provider) -> Result<&Arc<ProviderSetup>, Diagnostic> {
        self.0.get(provider).ok_or_else(|| {
            Diagnostic::error("Provider not installed", format!("No release of {provider} was given to this run."))
                .hint("run `hectare init`")
        })
    }
}

fn wanted(config: Option<&Config>, state: &State) -> Wanted {
    let mut wanted = Wanted::new();
    for (addr, resource) in &state.resources {
        want(&mut wanted, &resource.provider.provider, &addr.resource);
    }
    for (addr, intent) in &state.doubts {
        want(&mut wanted, &intent.provider.provider, &addr.resource);
    }
    for node in config.iter().flat_map(|config| &config.modules) {
        let module = &node.module;
        let declared = module.required_providers.keys().chain(module.providers.keys().map(|name| &name.local));
        for local in declared {
            wanted.entry(module.provider_for(local)).or_default();
        }
        let blocks = module.resources.values().map(|resource| (&resource.provider, &resource.name));
        let generated = module.imports.iter().filter(|import| import.to.module.is_empty());
        let generated = generated.filter(|import| !module.resources.contains_key(&import.to.resource));
        for (reference, resource) in blocks.chain(generated.map(|import| (&import.provider, &import.to.resource))) {
            if let Some(binding) = node.providers.get(&reference.name) {
                want(&mut wanted, &binding.config.provider, resource);
            }
        }
    }
    wanted
}

fn want(wanted: &mut Wanted, provider: &Provider, resource: &ResourceName) {
    let types = wanted.entry(provider.clone()).or_default();
    types.insert((resource.mode, resource.type_name.clone()));
    if resource.mode == Mode::List {
        types.insert((Mode::Managed, resource.type_name.clone()));
    }
}
