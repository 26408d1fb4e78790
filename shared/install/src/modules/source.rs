//! The forms of a module's `source`, other than a local path.

use std::fmt;
use std::path::PathBuf;

use hectare_model::{OPENTOFU_REGISTRY, TERRAFORM_REGISTRY};
use url::Url;

use super::BucketService;
use crate::http::parse_url;
use crate::{InstallError, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub package: Package,
    /// The module's folder in the package; empty for its root.
    pub subfolder: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Package {
    /// `path` is `namespace/name/system`.
    Registry {
        host: String,
        path: String,
    },
    Git(Url),
    Http(Url),
    Bucket(BucketService, Url),
    Oci(Url),
    /// A folder or an archive, with the query.
    File(PathBuf, String),
}

impl Source {
    pub fn parse(text: &str) -> Result<Source> {
        let (address, query) = text.split_at(text.find('?').unwrap_or(text.len()));
        let after_scheme = address.find("://").map_or(0, |scheme| scheme + 3);
        let end = address[after_scheme..].find("//").map_or(address.len(), |slashes| after_scheme + slashes);
        let (package, inner) = Package::parse(&address[..end], query)?;
        Source { package, subfolder: String::new() }.below(inner)?.below(&address[end..])
    }

    /// The source of a folder inside this one.
    pub fn below(self, path: &str) -> Result<Source> {
        let mut parts = Vec::new();
        for part in self.subfolder.split('/').chain(path.split('/')) {
            match part {
                "" | "." => {}
                ".." => _ = parts.pop().ok_or_else(|| InstallError::new("its subfolder lies outside its package"))?,
                _ => parts.push(part),
            }
        }
        Ok(Source { subfolder: parts.join("/"), package: self.package })
    }

    /// The two public registries name the same modules.
    pub fn is_same_as(&self, other: &Source) -> bool {
        let key = |source: &Source| source.to_string().replacen(TERRAFORM_REGISTRY, OPENTOFU_REGISTRY, 1);
        key(self) == key(other)
    }
}

impl Package {
    /// Also returns the folder that a shorthand names after the repository.
    fn parse<'a>(address: &'a str, query: &str) -> Result<(Package, &'a str)> {
        let (forced, rest) = match address.split_once("::") {
            Some((getter, rest)) if getter.chars().all(|c| c.is_ascii_alphanumeric()) => (getter, rest),
            _ => ("", address),
        };
        let url = |text: &str| parse_url(&format!("{text}{query}"));
        let scheme = rest.split_once("://").map_or("", |(scheme, _)| scheme);
        let scp =
            rest.split_once(':').filter(|(login, _)| scheme.is_empty() && login.contains('@') && !login.contains('/'));
        let package = match (forced, scheme, &rest.splitn(4, '/').collect::<Vec<_>>()[..], scp) {
            ("" | "git", "", [host @ ("github.com" | "bitbucket.org"), owner, name, inner @ ..], _) => {
                let repository = url(&format!("https://{host}/{owner}/{}.git", name.trim_end_matches(".git")))?;
                return Ok((Package::Git(repository), inner.first().copied().unwrap_or_default()));
            }
            ("" | "git", _, _, Some((login, path))) => {
                Package::Git(url(&format!("ssh://{login}/{}", path.trim_start_matches('/')))?)
            }
            ("git", "https" | "http" | "ssh" | "git" | "file", ..) | ("", "git", ..) => Package::Git(url(rest)?),
            ("git", "", ["", ..], _) => Package::Git(url(&format!("file://{rest}"))?),
            ("" | "http" | "https", "http" | "https", ..) => Package::Http(url(rest)?),
            ("" | "file", "file", ..) => {
                Package::File(url(rest)?.to_file_path().map_err(|()| invalid())?, query.into())
            }
            ("" | "file", "", ["", ..], _) => Package::File(rest.into(), query.into()),
            ("s3", "http" | "https", ..) => Package::Bucket(BucketService::S3, url(rest)?),
            ("gcs", "https", ..) => Package::Bucket(BucketService::Gcs, url(rest)?),
            ("" | "s3", "", [host, ..], _) if host.contains(".amazonaws.com") => {
                Package::Bucket(BucketService::S3, url(&format!("https://{rest}"))?)
            }
            ("" | "gcs", "", ["www.googleapis.com", ..], _) => {
                Package::Bucket(BucketService::Gcs, url(&format!("https://{rest}"))?)
            }
            ("s3" | "gcs", ..) => {
                return Err(InstallError::new(format!("{forced}:: must be followed by an https URL")));
            }
            ("" | "oci", "oci", ..) => Package::Oci(url(rest)?),
            ("", "", parts, _) if query.is_empty() => Package::in_registry(parts).ok_or_else(invalid)?,
            ("" | "git", "", ..) => return Err(invalid()),
            ("" | "git", other, ..) | (other, ..) => return Err(unsupported(other)),
        };
        Ok((package, ""))
    }

    fn in_registry(parts: &[&str]) -> Option<Package> {
        let (host, path) = match parts {
            [_, _, _] => (OPENTOFU_REGISTRY, parts),
            [host, path @ ..] if path.len() == 3 && host.contains(['.', ':']) => (*host, path),
            _ => return None,
        };
        let is_made_of = |part: &str, others: &str| {
            part.starts_with(char::is_alphanumeric) && part.chars().all(|c| c.is_alphanumeric() || others.contains(c))
        };
        let is_valid = is_made_of(host, "-.:") && path.iter().all(|part| is_made_of(part, "-_"));
        is_valid.then(|| Package::Registry { host: host.to_lowercase(), path: path.join("/") })
    }
}

fn invalid() -> InstallError {
    InstallError::new("its source is not a registry address or a URL; a local path starts with ./ or ../")
}

fn unsupported(kind: &str) -> InstallError {
    InstallError::new(format!("{kind} sources are not supported; use a registry, git, an HTTP archive, s3, gcs or oci"))
}

/// The full form, as the peers record it in `modules.json`.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let package = match &self.package {
            Package::Registry { host, path } => format!("{host}/{path}"),
            Package::Git(url) => format!("git::{url}"),
            Package::Http(url) | Package::Oci(url) => url.to_string(),
            Package::Bucket(BucketService::S3, url) => format!("s3::{url}"),
            Package::Bucket(BucketService::Gcs, url) => format!("gcs::{url}"),
            Package::File(path, query) => format!("file://{}{query}", path.display()),
        };
        let (address, query) = package.split_at(package.find('?').unwrap_or(package.len()));
        write!(f, "{address}{}{}{query}", if self.subfolder.is_empty() { "" } else { "//" }, self.subfolder)
    }
}
