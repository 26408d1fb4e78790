//! Installing what a command needs, as its flags ask, and finding the providers' programs afterwards.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use hectare_config::Config;
use hectare_install::{InstallError, Installer, Mode, Project, Requirements};
use hectare_lang::Diagnostic;
use hectare_model::{Event, ProviderRelease, State};
use hectare_runtime::{Attachments, parse_attachments};
use hectare_store::CloudBuckets;

use crate::context::Context;
use crate::failure::{Failure, Result, failed, sentence};
use crate::flags::{self, Args, invalid_value};

pub type Binaries = Arc<dyn Fn(&ProviderRelease) -> Result<PathBuf, String> + Send + Sync>;

pub fn installer(context: Context) -> Result<Installer> {
    let events = Mutex::new(context.ui.events());
    let report = move |line: &str| {
        events.lock().unwrap_or_else(PoisonError::into_inner)(vec![Event::Notice(format!("- {line}"))])
    };
    let folders = context.args.values(flags::PLUGIN_DIR).map(PathBuf::from).collect();
    Ok(Installer::from_environment()?.with_buckets(CloudBuckets).on_progress(report).with_plugin_dirs(folders))
}

pub fn project(context: Context) -> Project {
    Project { root: context.workdir.root.clone().into(), data_dir: context.workdir.data_in_root.clone() }
}

/// How modules are installed.
pub fn mode(args: &Args) -> Mode {
    if args.is_on(flags::UPGRADE) && !args.is_off(flags::GET) || args.is_on(flags::UPDATE) {
        Mode::Upgrade
    } else {
        Mode::Run
    }
}

pub fn init_mode(args: &Args) -> Result<Mode> {
    args.at_most_one(&[&flags::UPGRADE, &flags::LOCKFILE])?;
    match args.value(flags::LOCKFILE) {
        Some("readonly") => Ok(Mode::ReadOnly),
        Some(other) => Err(invalid_value(&flags::LOCKFILE, other, "readonly")),
        None => Ok(if args.is_on(flags::UPGRADE) { Mode::Upgrade } else { Mode::Init }),
    }
}

/// A provider that the state has too is named with the state's host.
pub fn requirements<'a>(configs: impl IntoIterator<Item = &'a Config>, state: &State) -> Requirements {
    let stored = state.resources.values().map(|resource| &resource.provider);
    let stored = stored.chain(state.doubts.values().map(|intent| &intent.provider));
    let mut required = Requirements::new();
    for config in stored.filter(|config| !config.provider.is_builtin()) {
        required.entry(config.provider.clone()).or_default();
    }
    for (provider, constraints) in configs.into_iter().flat_map(Config::provider_requirements) {
        required.entry(provider).or_default().extend(constraints);
    }
    required
}

/// Installs the providers of the configuration and the state that are missing.
pub fn providers(context: Context, config: Option<&Config>, state: &State) -> Result<Vec<ProviderRelease>> {
    for_run(context, &requirements(config, state))
}

pub fn for_run(context: Context, required: &Requirements) -> Result<Vec<ProviderRelease>> {
    if required.is_empty() { Ok(Vec::new()) } else { install(context, required, Mode::Run) }
}

pub fn install(context: Context, required: &Requirements, mode: Mode) -> Result<Vec<ProviderRelease>> {
    let running: BTreeSet<_> = attached(context)?.into_keys().filter(|it| required.contains_key(it)).collect();
    let installer = installer(context)?.leaving_out(running.clone());
    warn_of_overrides(context, &installer, required);
    let installed = installer.providers(&project(context), required, mode)?;
    let mut binaries = context.installed.binaries.lock().unwrap_or_else(PoisonError::into_inner);
    binaries.extend(installed.iter().map(|it| (it.release.provider.clone(), it.binary.clone())));
    let unreleased = |provider| ProviderRelease { provider, version: String::new(), hashes: Vec::new() };
    Ok(installed.into_iter().map(|it| it.release).chain(running.into_iter().map(unreleased)).collect())
}

/// The providers that run already.
pub fn attached(context: Context) -> Result<Attachments> {
    let Some(text) = context.environment.setting("TF_REATTACH_PROVIDERS") else { return Ok(Attachments::new()) };
    parse_attachments(&text).map_err(|cause| failed("Invalid TF_REATTACH_PROVIDERS", sentence(cause)))
}

/// A saved plan is applied with the releases that made it. Those of the lock file are at hand; any other is
/// fetched when it is first needed.
pub fn planned_providers(context: Context, planned: &[ProviderRelease]) -> Result {
    let locked = locked(context)?;
    let mut at_hand = Requirements::new();
    for release in planned.iter().filter(|release| !release.version.is_empty()) {
        match locked.iter().find(|locked| locked.provider == release.provider) {
            Some(locked) if locked.version != release.version => {
                let ProviderRelease { provider, version, .. } = release;
                let detail =
                    format!("It was made with {provider} {version}, but the lock file has {}.", locked.version);
                return Err(failed("Cannot apply this plan", detail).hint("make a new plan"));
            }
            Some(locked) if locked.hashes == release.hashes => {
                drop(at_hand.insert(release.provider.clone(), Vec::new()))
            }
            _ => {}
        }
    }
    if at_hand.is_empty() { Ok(()) } else { install(context, &at_hand, Mode::ReadOnly).map(drop) }
}

pub fn binaries(context: Context) -> Binaries {
    let installed = context.installed.binaries.clone();
    Arc::new(move |release| {
        let found = installed.lock().unwrap_or_else(PoisonError::into_inner).get(&release.provider).cloned();
        let fetch = || Installer::from_environment().and_then(|installer| installer.binary(release));
        found.map_or_else(|| fetch().map_err(|error| error.to_string()), Ok)
    })
}

pub fn locked(context: Context) -> Result<Vec<ProviderRelease>> {
    Ok(hectare_install::locked_providers(&project(context))?)
}

fn warn_of_overrides(context: Context, installer: &Installer, required: &Requirements) {
    let used = installer.overridden().iter().filter(|(provider, _)| required.contains_key(provider));
    let lines: String = used.map(|(provider, folder)| format!("\n - {provider} in {}", folder.display())).collect();
    if !lines.is_empty() && !context.installed.warned_of_overrides.replace(true) {
        let detail =
            format!("These providers are no released version, and may leave a state that none can read:{lines}");
        context.ui.report(Diagnostic::warning("Provider development overrides are in effect", detail).into());
    }
}

impl From<InstallError> for Failure {
    fn from(error: InstallError) -> Failure {
        failed("Installation failed", sentence(error))
    }
}
