//! `providers lock` and `providers mirror`, which fetch the packages of other platforms too.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use hectare_version::PackageConstraints;
use serde_json::{Value, json};

use super::cache::hash_of_entries;
use super::lock_file::{LockFile, Locked};
use super::sources::{Offer, Target};
use super::{Requirements, current_platform, registry};
use crate::cli_config::{Method, NetworkMirror, Source};
use crate::oci::OciMirror;
use crate::{InstallError, Installer, Mode, Project, Result, at, parent_of, read_text, write_atomically};

impl Installer {
    /// Takes providers from their registries, whatever mirrors the CLI configuration names.
    pub fn with_registries(self) -> Installer {
        self.with_source(Source::Registry)
    }

    /// Takes providers from this network mirror alone.
    pub fn with_network_mirror(self, url: &str) -> Result<Installer> {
        Ok(self.with_source(Source::NetworkMirror(NetworkMirror::at(url)?)))
    }

    /// Takes providers from OCI repositories alone. The template has `{hostname}`, `{namespace}` and `{type}`.
    pub fn with_oci_mirror(self, template: &str) -> Installer {
        self.with_source(Source::OciMirror(OciMirror { template: template.replace("${", "{").replace('{', "${") }))
    }

    /// Adds the hashes of `platforms`, by default this machine's, to the lock file.
    pub fn lock(&self, project: &Project, required: &Requirements, platforms: &[String]) -> Result<()> {
        let lock = LockFile::read(project)?;
        let platforms = checked_platforms(platforms)?;
        let entries = self.for_each_provider(required, |provider, wanted| {
            let mut locked = self.choose(project, provider, wanted, lock.get(provider), Mode::Init)?;
            for platform in &platforms {
                let target = Target { provider: &locked.provider, version: &locked.version, platform };
                let hashes = self.obtain(&project.root, &target, &[])?.hashes;
                locked.add_hashes(hashes);
            }
            Ok(locked)
        })?;
        lock.update(entries)
    }

    /// Fills `folder` from the registries, so that it serves as a filesystem mirror or a network mirror.
    pub fn mirror(
        &self,
        project: &Project,
        required: &Requirements,
        platforms: &[String],
        folder: &Path,
    ) -> Result<()> {
        let lock = LockFile::read(project)?;
        let platforms = checked_platforms(platforms)?;
        let copy = |provider: &_, wanted: &PackageConstraints| {
            let chosen = self.choose(project, provider, wanted, lock.get(provider), Mode::Init)?;
            platforms.iter().try_for_each(|platform| {
                self.mirror_package(&chosen, platform, &folder.join(chosen.provider.to_string()))
            })
        };
        self.for_each_provider(required, copy).map(drop)
    }

    fn mirror_package(&self, chosen: &Locked, platform: &str, folder: &Path) -> Result<()> {
        let target = Target { provider: &chosen.provider, version: &chosen.version, platform };
        let missing = || InstallError::new(format!("its registry has no version {} for {platform}", chosen.version));
        let offer = Offer::Download(registry::download(&self.http, &target)?.ok_or_else(missing)?);
        let archive = folder.join(target.archive_name());
        let version = chosen.version.to_string();
        let scratch = parent_of(&archive).and_then(tempfile::TempDir::new_in).map_err(at(folder))?;
        let download = scratch.path().join("package.zip");
        let package = self.take(&offer, &target, &[], || Ok((download.clone(), ())))?;
        fs::rename(download, &archive).map_err(at(&archive))?;
        let of_content = self.cache.content_hash(&package.folder)?;
        let hashes: Vec<_> = hash_of_entries(&archive)?.into_iter().chain([of_content]).collect();
        let entry = json!({"url": target.archive_name(), "hashes": hashes});
        add_to_index(&folder.join(format!("{version}.json")), "archives", platform, entry)?;
        add_to_index(&folder.join("index.json"), "versions", &version, json!({}))
    }

    fn with_source(mut self, source: Source) -> Installer {
        self.config.methods = Some(vec![Method::for_all(source)]);
        self
    }
}

fn checked_platforms(platforms: &[String]) -> Result<Vec<String>> {
    let is_word = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric());
    match platforms.iter().find(|platform| {
        !platform.split_once('_').is_some_and(|(system, processor)| is_word(system) && is_word(processor))
    }) {
        Some(invalid) => Err(InstallError::new(format!("{invalid:?} is not a platform, such as linux_amd64"))),
        None if platforms.is_empty() => Ok(vec![current_platform()]),
        None => Ok(platforms.to_vec()),
    }
}

fn add_to_index(path: &Path, section: &str, key: &str, entry: Value) -> Result<()> {
    let text = read_text(path)?.unwrap_or_else(|| "{}".into());
    let mut index: BTreeMap<String, BTreeMap<String, Value>> = serde_json::from_str(&text).map_err(at(path))?;
    index.entry(section.into()).or_default().insert(key.into(), entry);
    write_atomically(path, &serde_json::to_string_pretty(&index).map_err(at(path))?)
}
