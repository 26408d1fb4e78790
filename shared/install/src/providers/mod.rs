//! Choosing each provider's version, and installing a package that the lock file accepts.

mod cache;
mod lock_file;
mod platforms;
mod registry;
mod signature;
mod sources;

use std::collections::BTreeMap;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, thread};

pub(crate) use cache::Cache;
use hectare_model::{Provider, ProviderRelease};
use hectare_version::{PackageConstraints, parse_version};
use lock_file::{LockFile, Locked};
use semver::Version;
use sources::{Package, Target};

use crate::{InstallError, Installer, Mode, Project, Result, at, names_in, parent_of, remove_folder};

const PARALLEL_INSTALLS: usize = 8;

/// For each provider, the version constraints of all modules.
pub type Requirements = BTreeMap<Provider, Vec<String>>;

#[derive(Clone, Debug)]
pub struct InstalledProvider {
    pub release: ProviderRelease,
    pub binary: PathBuf,
}

/// This machine as the registries name it, such as `linux_amd64`.
pub fn current_platform() -> String {
    let system = std::env::consts::OS.replace("macos", "darwin");
    let processor = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    };
    format!("{system}_{processor}")
}

/// What the project's lock file pins.
pub fn locked_providers(project: &Project) -> Result<Vec<ProviderRelease>> {
    Ok(LockFile::read(project)?.entries.iter().map(Locked::release).collect())
}

impl Installer {
    /// Installs what is missing under the data folder and brings the lock file up to date. When nothing is missing,
    /// it reads no provider's content and asks no server.
    pub fn providers(&self, project: &Project, required: &Requirements, mode: Mode) -> Result<Vec<InstalledProvider>> {
        let mut lock = LockFile::read(project)?;
        let install = |provider: &Provider, constraints: &PackageConstraints| {
            let chosen = self.choose(project, provider, constraints, lock.get(provider), mode)?;
            self.install(project, chosen)
        };
        let (entries, mut installed): (Vec<_>, Vec<_>) = self.for_each_provider(required, install)?.into_iter().unzip();
        if matches!(mode, Mode::Init | Mode::Upgrade) {
            lock.entries.retain(|entry| required.contains_key(&entry.provider));
        }
        if mode != Mode::ReadOnly {
            lock.update(entries)?;
        }
        for provider in required.keys().filter(|provider| self.overridden().contains_key(provider)) {
            let release = ProviderRelease { provider: provider.clone(), version: String::new(), hashes: Vec::new() };
            installed.push(InstalledProvider { binary: self.binary(&release)?, release });
        }
        Ok(installed)
    }

    /// The program of a release that was chosen elsewhere, from a mirror or the cache.
    pub fn binary(&self, release: &ProviderRelease) -> Result<PathBuf> {
        let provider = &release.provider;
        let folder = match (self.overridden().get(provider), parse_version(&release.version)) {
            (Some(folder), _) => Ok(folder.clone()),
            (None, Some(version)) => {
                let target = Target { provider, version: &version, platform: &current_platform() };
                self.obtain(Path::new("."), &target, &release.hashes).map(|package| package.folder)
            }
            (None, None) => Err(InstallError::new("the run takes it from dev_overrides, which this machine lacks")),
        };
        folder
            .and_then(|folder| find_binary(&folder, provider))
            .map_err(|error| error.while_doing(format!("install {provider}")))
    }

    /// Runs `work` for those that have versions, several at once, and reports every failure.
    fn for_each_provider<T: Send>(
        &self,
        required: &Requirements,
        work: impl Fn(&Provider, &PackageConstraints) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let is_versioned = |provider: &Provider| {
            !provider.is_builtin() && !self.overridden().contains_key(provider) && !self.running.contains(provider)
        };
        let required: Vec<_> = required.iter().filter(|(provider, _)| is_versioned(provider)).collect();
        let run = |(provider, texts): &(&Provider, &Vec<String>)| {
            let outcome = PackageConstraints::parse(texts.iter().map(String::as_str))
                .map_err(InstallError::from)
                .and_then(|wanted| work(provider, &wanted));
            outcome.map_err(|error| error.while_doing(format!("install {provider}")))
        };
        let mut done = Vec::new();
        let mut problems = Vec::new();
        for group in required.chunks(PARALLEL_INSTALLS) {
            thread::scope(|scope| {
                for task in group.iter().map(|each| scope.spawn(|| run(each))).collect::<Vec<_>>() {
                    match task.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                        Ok(outcome) => done.push(outcome),
                        Err(error) => problems.push(error.0),
                    }
                }
            });
        }
        if problems.is_empty() { Ok(done) } else { Err(InstallError(problems.join("\n"))) }
    }

    fn choose(
        &self,
        project: &Project,
        provider: &Provider,
        wanted: &PackageConstraints,
        locked: Option<&Locked>,
        mode: Mode,
    ) -> Result<Locked> {
        let provider = match (locked, mode) {
            (Some(locked), _) => locked.provider.clone(),
            (None, Mode::ReadOnly) => return Err(InstallError::new("it is not in the lock file, which is read-only")),
            (None, _) => self.at_its_registry(&project.root, provider)?,
        };
        let version = match (locked, mode) {
            (None, _) | (_, Mode::Upgrade) => self.newest(&project.root, &provider, wanted)?,
            (Some(locked), _) if wanted.allow(&locked.version) => locked.version.clone(),
            (Some(Locked { version, .. }), _) => {
                let hint = "`hectare init -upgrade` chooses again";
                return Err(InstallError::new(format!(
                    "the locked version {version} does not match \"{wanted}\"; {hint}"
                )));
            }
        };
        let kept = locked.filter(|locked| locked.version == version);
        Ok(Locked {
            provider,
            constraints: kept
                .filter(|_| mode == Mode::Run)
                .map_or_else(|| wanted.to_string(), |kept| kept.constraints.clone()),
            hashes: kept.map(|kept| kept.hashes.clone()).unwrap_or_default(),
            version,
        })
    }

    fn newest(&self, root: &Path, provider: &Provider, wanted: &PackageConstraints) -> Result<Version> {
        let offered = self.versions(root, provider)?;
        offered
            .iter()
            .filter(|version| wanted.allow(version))
            .max()
            .cloned()
            .ok_or_else(|| InstallError::no_release(wanted, offered.iter()))
    }

    fn install(&self, project: &Project, mut locked: Locked) -> Result<(Locked, InstalledProvider)> {
        let target = Target { provider: &locked.provider, version: &locked.version, platform: &current_platform() };
        let place = target.unpacked_in(&project.root.join(&project.data_dir).join("providers"));
        if !self.cache.is_accepted(&place, &locked.hashes)? {
            let Package { folder, hashes, .. } = self.obtain(&project.root, &target, &locked.hashes)?;
            link(&folder, &place)?;
            (self.progress)(&format!("Installed {} v{}", locked.provider, locked.version));
            locked.add_hashes(hashes);
        }
        let installed = InstalledProvider { binary: find_binary(&place, &locked.provider)?, release: locked.release() };
        Ok((locked, installed))
    }
}

/// Makes `place` a link to the package, in one step: another run may be installing or using it.
fn link(package: &Path, place: &Path) -> Result<()> {
    let package = package.canonicalize().map_err(at(package))?;
    if place.canonicalize().is_ok_and(|present| present == package) {
        return Ok(());
    }
    if !place.is_symlink() {
        remove_folder(place)?;
    }
    let new =
        parent_of(place).and_then(|folder| tempfile::Builder::new().make_in(folder, |name| symlink(&package, name)));
    new.map_err(at(place))?.persist(place).map_err(at(place))
}

fn find_binary(package: &Path, provider: &Provider) -> Result<PathBuf> {
    let prefix = format!("terraform-provider-{}", provider.name());
    let is_program = |name: &String| {
        name.strip_prefix(&prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with(['_', '.']))
            && package.join(name).is_file()
    };
    let name =
        names_in(package)?.into_iter().find(is_program).ok_or_else(|| at(package)(format!("it has no {prefix}")))?;
    let binary = std::path::absolute(package.join(name)).map_err(at(package))?;
    // Some archives do not record that the program is one.
    if fs::metadata(&binary).map_err(at(&binary))?.permissions().mode() & 0o111 == 0 {
        fs::set_permissions(&binary, PermissionsExt::from_mode(0o755)).map_err(at(&binary))?;
    }
    Ok(binary)
}
