//! Finding a provider's versions and packages among the mirrors and registries that the CLI configuration names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hectare_model::{OPENTOFU_REGISTRY, Provider, TERRAFORM_REGISTRY};
use hectare_version::parse_version;
use semver::Version;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use url::Url;

use super::cache::{hash_of_entries, sha256_of};
use super::registry;
use crate::cli_config::{NetworkMirror, Source};
use crate::http::{Login, authority, is_private_channel, resolve, without_secrets};
use crate::oci::{OciMirror, Repository};
use crate::{InstallError, Installer, Result, at, names_in};

#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub provider: &'a Provider,
    pub version: &'a Version,
    pub platform: &'a str,
}

/// Where a source has a package.
pub(super) enum Offer {
    Folder(PathBuf),
    Archive(PathBuf),
    Download(Download),
}

pub(super) struct Download {
    pub url: Url,
    pub login: Login,
    /// The package must have one of these hashes, if there are any.
    pub promised: Vec<String>,
    /// The hashes for all platforms, as the publisher lists them.
    pub published: Vec<String>,
    /// In bytes, if the source says.
    pub size: Option<u64>,
}

pub(super) struct Package {
    pub folder: PathBuf,
    /// For the lock file.
    pub hashes: Vec<String>,
}

#[derive(Deserialize)]
struct MirrorIndex {
    versions: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
struct MirrorRelease {
    archives: BTreeMap<String, MirrorArchive>,
}

#[derive(Deserialize)]
struct MirrorArchive {
    url: String,
    #[serde(default)]
    hashes: Vec<String>,
}

impl Target<'_> {
    pub fn unpacked_in(&self, root: &Path) -> PathBuf {
        root.join(self.provider.to_string()).join(self.version.to_string()).join(self.platform)
    }

    pub fn archive_name(&self) -> String {
        format!("terraform-provider-{}_{}_{}.zip", self.provider.name(), self.version, self.platform)
    }
}

impl Installer {
    /// Those of all sources together; never none.
    pub(super) fn versions(&self, root: &Path, provider: &Provider) -> Result<Vec<Version>> {
        let sources = self.sources(root, provider);
        let mut versions = Vec::new();
        for source in &sources {
            let listings = under_each_name(source, provider, |name| {
                Ok(Some(self.versions_at(source, name)?).filter(|texts| !texts.is_empty()))
            })?;
            versions.extend(listings.iter().flatten().filter_map(|text| parse_version(text)));
        }
        if versions.is_empty() { Err(not_found("it", provider, &sources)) } else { Ok(versions) }
    }

    /// The provider under the host of the registry that has it, if it is to come from one.
    pub(super) fn at_its_registry(&self, root: &Path, provider: &Provider) -> Result<Provider> {
        if !self.sources(root, provider).iter().any(|source| matches!(source, Source::Registry)) {
            return Ok(provider.clone());
        }
        let mut hosts = self.config.registries_for(provider.host(), registry::SERVICE);
        let last = hosts.pop().unwrap_or(provider.host());
        for name in hosts.iter().map(|host| provider.with_host(host)) {
            if !registry::versions(&self.http, &name)?.is_empty() {
                return Ok(name);
            }
        }
        Ok(provider.with_host(last))
    }

    /// An unpacked package with one of the `accepted` hashes, if there are any.
    pub(super) fn obtain(&self, root: &Path, target: &Target<'_>, accepted: &[String]) -> Result<Package> {
        let peers_cache = self.config.plugin_cache.iter().map(|cache| target.unpacked_in(cache));
        for folder in self.cache.packages(target)?.into_iter().chain(peers_cache) {
            if self.cache.is_accepted(&folder, accepted)? {
                return Ok(Package { folder, hashes: Vec::new() });
            }
        }
        let sources = self.sources(root, target.provider);
        let mut mismatch = None;
        for source in &sources {
            let offer = |name: &Provider| self.offer(source, &Target { provider: name, ..*target });
            for offer in under_each_name(source, target.provider, offer)? {
                let scratch_file = || self.cache.scratch().map(|scratch| (scratch.path().join("package.zip"), scratch));
                match self.take(&offer, target, accepted, scratch_file) {
                    Ok(package) => return Ok(package),
                    Err(error) => mismatch = mismatch.or(Some(error)),
                }
            }
        }
        let release = format!("version {} for {}", target.version, target.platform);
        Err(mismatch.unwrap_or_else(|| not_found(&release, target.provider, &sources)))
    }

    /// Checks what is offered and unpacks it. A download goes to the file that `download_to` names.
    pub(super) fn take<Guard>(
        &self,
        offer: &Offer,
        target: &Target<'_>,
        accepted: &[String],
        download_to: impl FnOnce() -> Result<(PathBuf, Guard)>,
    ) -> Result<Package> {
        const LOCKED: &str = "the lock file (if that was made for another platform, run `hectare providers lock`)";
        let (archive, _guard, promised, published) = match offer {
            Offer::Folder(folder) => {
                let hash = self.cache.content_hash(folder)?;
                check(&[&hash], accepted, LOCKED)?;
                return Ok(Package { folder: folder.clone(), hashes: vec![hash] });
            }
            Offer::Archive(path) => (path.clone(), None, &[][..], &[][..]),
            Offer::Download(download) => {
                let (path, guard) = download_to()?;
                (self.progress)(&format!(
                    "Downloading {} v{} for {}",
                    target.provider, target.version, target.platform
                ));
                self.http.download(&download.url, &download.login, &path)?;
                let size = path.metadata().map_err(at(&path))?.len();
                if download.size.is_some_and(|promised| promised != size) {
                    return Err(InstallError::new(format!(
                        "the package has {size} bytes, and its source says otherwise"
                    )));
                }
                (path, Some(guard), &download.promised[..], &download.published[..])
            }
        };
        let archive_hash = format!("zh:{}", sha256_of(&archive)?);
        let (folder, hash) = self.cache.unpack(target, &archive, |hash| {
            let of_entries = hash_of_entries(&archive)?;
            let own: Vec<_> = [hash, &archive_hash].into_iter().chain(of_entries.as_deref()).collect();
            check(&own, promised, "its source")?;
            check(&own, accepted, LOCKED)
        })?;
        Ok(Package { folder, hashes: [published, &[hash]].concat() })
    }

    fn sources(&self, root: &Path, provider: &Provider) -> Vec<Source> {
        let rooted = |source: &Source| match source {
            Source::Folder(folder) => Source::Folder(root.join(folder)),
            other => other.clone(),
        };
        if let Some(methods) = &self.config.methods {
            return methods
                .iter()
                .filter(|method| method.covers(provider))
                .map(|method| rooted(&method.source))
                .collect();
        }
        // A provider that is found in an implied mirror is never looked for in its registry.
        let has_it = |mirror: &PathBuf| aliases(provider).iter().any(|name| mirror.join(name.to_string()).is_dir());
        let mirrors = self.config.implied_mirrors.iter().map(|mirror| root.join(mirror));
        let local: Vec<_> = mirrors.filter(has_it).map(Source::Folder).collect();
        if local.is_empty() { vec![Source::Registry] } else { local }
    }

    fn versions_at(&self, source: &Source, provider: &Provider) -> Result<Vec<String>> {
        match source {
            Source::Registry => registry::versions(&self.http, provider),
            Source::Folder(mirror) => versions_in_folder(mirror, provider),
            Source::NetworkMirror(mirror) => {
                let index = self.ask_mirror::<MirrorIndex>(mirror, provider, "index")?;
                Ok(index.into_iter().flat_map(|(_, index)| index.versions.into_keys()).collect())
            }
            Source::OciMirror(mirror) => Repository::open(self, &mirror.repository_of(provider))?.provider_versions(),
            Source::Unsupported(method) => Err(unsupported(method)),
        }
    }

    fn offer(&self, source: &Source, target: &Target<'_>) -> Result<Option<Offer>> {
        match source {
            Source::Registry => Ok(registry::download(&self.http, target)?.map(Offer::Download)),
            Source::Folder(mirror) => {
                let folder = target.unpacked_in(mirror);
                let archive = mirror.join(target.provider.to_string()).join(target.archive_name());
                Ok(if folder.is_dir() {
                    Some(Offer::Folder(folder))
                } else {
                    archive.is_file().then_some(Offer::Archive(archive))
                })
            }
            Source::NetworkMirror(mirror) => Ok(self.download_from(mirror, target)?.map(Offer::Download)),
            Source::OciMirror(mirror) => Ok(self.download_from_oci(mirror, target)?.map(Offer::Download)),
            Source::Unsupported(method) => Err(unsupported(method)),
        }
    }

    fn download_from_oci(&self, mirror: &OciMirror, target: &Target<'_>) -> Result<Option<Download>> {
        let repository = Repository::open(self, &mirror.repository_of(target.provider))?;
        let Some(layer) = repository.provider(&target.version.to_string(), target.platform)? else { return Ok(None) };
        let hashes = vec![format!("zh:{}", layer.sha256)];
        let Repository { login, .. } = repository;
        Ok(Some(Download {
            url: layer.url,
            login,
            promised: hashes.clone(),
            published: hashes,
            size: Some(layer.size),
        }))
    }

    fn download_from(&self, mirror: &NetworkMirror, target: &Target<'_>) -> Result<Option<Download>> {
        let release = self.ask_mirror::<MirrorRelease>(mirror, target.provider, &target.version.to_string())?;
        let Some((base, release)) = release else { return Ok(None) };
        let Some(archive) = release.archives.get(target.platform) else { return Ok(None) };
        let url = resolve(&base, &archive.url)?;
        let login =
            if url.origin() == mirror.url.origin() { Login::TokenOf(authority(&url).into()) } else { Login::None };
        let trusted = release.archives.values().filter(|_| mirror.trusts_all_hashes);
        let published = trusted.flat_map(|archive| archive.hashes.clone()).collect();
        Ok(Some(Download { url, login, promised: archive.hashes.clone(), published, size: None }))
    }

    fn ask_mirror<T: DeserializeOwned>(
        &self,
        NetworkMirror { url: mirror, .. }: &NetworkMirror,
        provider: &Provider,
        name: &str,
    ) -> Result<Option<(Url, T)>> {
        if !is_private_channel(mirror) {
            return Err(InstallError::new(format!("the network mirror {} must use https", without_secrets(mirror))));
        }
        let url = resolve(mirror, &format!("./{provider}/{name}.json"))?;
        let document = self.http.document(&url, &Login::TokenOf(authority(mirror).into()))?;
        document.map(|document| Ok((document.url.clone(), document.json()?))).transpose()
    }
}

/// The provider under its own host, then under the other public registry's.
fn aliases(provider: &Provider) -> Vec<Provider> {
    let others = [OPENTOFU_REGISTRY, TERRAFORM_REGISTRY]
        .into_iter()
        .filter(|host| provider.is_public() && *host != provider.host());
    [provider.clone()].into_iter().chain(others.map(|host| provider.with_host(host))).collect()
}

/// What `source` has of the provider. A mirror may have been filled for either peer, but the registries' own builds differ.
///
/// A mirror in a bucket answers 403 for the name that it lacks. So an error counts only if it is for the provider's own
/// name, and the other has nothing either.
fn under_each_name<T>(
    source: &Source,
    provider: &Provider,
    ask: impl Fn(&Provider) -> Result<Option<T>>,
) -> Result<Vec<T>> {
    let own = ask(provider);
    let others = aliases(provider).into_iter().skip(1).filter(|_| !matches!(source, Source::Registry));
    let others: Vec<_> = others.filter_map(|name| ask(&name).ok().flatten()).collect();
    let own = if others.is_empty() { own? } else { own.ok().flatten() };
    Ok(own.into_iter().chain(others).collect())
}

fn versions_in_folder(mirror: &Path, provider: &Provider) -> Result<Vec<String>> {
    let folder = mirror.join(provider.to_string());
    let prefix = format!("terraform-provider-{}_", provider.name());
    let of_archive = |name: &str| Some(name.strip_prefix(&prefix)?.strip_suffix(".zip")?.split_once('_')?.0.to_owned());
    Ok(names_in(&folder)?.into_iter().map(|name| of_archive(&name).unwrap_or(name)).collect())
}

fn check(own: &[&str], wanted: &[String], authority: &str) -> Result<()> {
    if wanted.is_empty() || wanted.iter().any(|hash| own.contains(&hash.as_str())) {
        return Ok(());
    }
    Err(InstallError::new(format!("the package, whose checksum is {}, matches no checksum in {authority}", own[0])))
}

fn unsupported(method: &str) -> InstallError {
    InstallError::new(format!("the installation method {method} is not supported"))
}

fn not_found(what: &str, provider: &Provider, sources: &[Source]) -> InstallError {
    let place = |source: &Source| match source {
        Source::Registry => provider.host().to_owned(),
        Source::Folder(folder) => folder.display().to_string(),
        Source::NetworkMirror(mirror) => without_secrets(&mirror.url),
        Source::OciMirror(mirror) => mirror.repository_of(provider),
        Source::Unsupported(method) => method.clone(),
    };
    match sources.iter().map(place).collect::<Vec<_>>().join(", ") {
        places if places.is_empty() => {
            InstallError::new("no method in the CLI configuration's provider_installation covers it")
        }
        places => {
            InstallError::new(format!("{what} was not found in {places}; check its source in required_providers"))
        }
    }
}
