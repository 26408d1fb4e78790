//! `providers` and its subcommands.

use std::collections::BTreeSet;
use std::path::Path;

use hectare_config::{Config, ModuleId, Purpose};
use hectare_model::{Provider, ProviderRelease, State};
use hectare_testing::Reading;
use hectare_value::Str;

use super::about::require_json;
use super::plan;
use super::test::{Suite, SuiteFile};
use super::tree::{Branch, draw};
use crate::context::Context;
use crate::dispatch;
use crate::embedded::Runner;
use crate::failure::{Result, failed};
use crate::flags;
use crate::project::Project;
use crate::render::put;
use crate::{install, json};

pub async fn tree(context: Context<'_>) -> Result {
    let (project, state) = load(context).await?;
    let mut text = String::from("\nProviders required by configuration:\n.\n");
    let tests = Suite::read(context, Reading::ToInstall)?.files.iter().map(test_branch).collect();
    draw(&branches(&project.config, 0, tests), "", &mut text);
    let stored = install::requirements(None, &state);
    if !stored.is_empty() {
        text.push_str("\nProviders required by state:\n");
    }
    stored.keys().for_each(|provider| put!(text, "\n    provider[{provider}]\n"));
    context.ui.say(&text)
}

pub async fn schema(context: Context<'_>) -> Result {
    require_json(context)?;
    let (project, state) = load(context).await?;
    let mut releases = install::providers(context, Some(&project.config), &state)?;
    let mut bindings = project.config.modules.iter().flat_map(|node| node.providers.values());
    releases.extend(bindings.any(|binding| binding.config.provider.is_builtin()).then(ProviderRelease::builtin));
    let runner = Runner::start(context)?;
    let (schemas, diagnostics) = runner.wait(runner.run.whole_schemas(releases)).await;
    context.ui.check(diagnostics)?;
    context.ui.print_json(&json::schemas::providers(&schemas))
}

pub async fn lock(context: Context<'_>) -> Result {
    let args = context.args;
    args.at_most_one(&[&flags::FS_MIRROR, &flags::NET_MIRROR, &flags::OCI_MIRROR])?;
    let (project, state) = load(context).await?;
    let mut required = Suite::read(context, Reading::ToInstall)?.requirements(context, &project.config, &state)?;
    let chosen =
        args.operands.iter().map(|text| plan::address(text, "a provider")).collect::<Result<Vec<Provider>>>()?;
    if let Some(stray) = chosen.iter().find(|provider| !required.contains_key(provider)) {
        return Err(failed("Invalid provider", format!("Neither the configuration nor the state needs {stray}.")));
    }
    required.retain(|provider, _| chosen.is_empty() || chosen.contains(provider));
    let installer = install::installer(context)?;
    let installer = match (args.value(flags::FS_MIRROR), args.value(flags::NET_MIRROR), args.value(flags::OCI_MIRROR)) {
        (Some(folder), ..) => installer.with_plugin_dirs(vec![folder.into()]),
        (_, Some(url), _) => installer.with_network_mirror(url)?,
        (.., Some(template)) => installer.with_oci_mirror(template),
        _ => installer.with_registries(),
    };
    installer.lock(&install::project(context), &required, &platforms(context))?;
    context.ui.say_success("Success! The lock file is up to date.")
}

pub async fn mirror(context: Context<'_>) -> Result {
    let required = Project::load(context, Purpose::Test)?.config.provider_requirements();
    let installer = install::installer(context)?.with_registries();
    let folder = Path::new(&context.args.operands[0]);
    Ok(installer.mirror(&install::project(context), &required, &platforms(context), folder)?)
}

async fn load(context: Context<'_>) -> Result<(Project, State)> {
    let project = Project::load(context, Purpose::Test)?;
    let store = dispatch::open(context, &project).await?.backend().store(&context.workdir.workspace)?;
    Ok((project, store.read().await?.unwrap_or_default()))
}

fn platforms(context: Context) -> Vec<String> {
    context.args.values(flags::PLATFORM).map(String::from).collect()
}

/// A module's providers, then the given tests, then its calls.
fn branches(config: &Config, id: ModuleId, tests: Vec<Branch>) -> Vec<Branch> {
    let node = &config.modules[id];
    let module = &node.module;
    let used = module.resources.values().map(|resource| &resource.provider.name.local);
    let locals = used.chain(module.providers.keys().map(|name| &name.local)).chain(module.required_providers.keys());
    let providers = locals.map(|local| {
        let version = module.required_providers.get(local).and_then(|required| required.version.as_deref());
        format!("provider[{}] {}", module.provider_for(local), version.unwrap_or_default()).trim_end().to_string()
    });
    let providers = BTreeSet::from_iter(providers).into_iter().map(|line| Branch(line, Vec::new()));
    let call =
        |(name, child): (&Str, &ModuleId)| Branch(format!("module.{name}"), branches(config, *child, Vec::new()));
    providers.chain(tests).chain(node.children.iter().map(call)).collect()
}

fn test_branch(file: &SuiteFile) -> Branch {
    let stem = file.path.rsplitn(3, '.').last().unwrap_or_default();
    let runs = file.runs.iter().map(|(name, config)| Branch(format!("run.{name}"), branches(config, 0, Vec::new())));
    Branch(format!("test.{}", stem.replace('/', ".")), runs.collect())
}
