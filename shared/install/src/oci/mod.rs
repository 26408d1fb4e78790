//! Reads modules and providers from OCI registries, laid out as OpenTofu publishes them.
//!
//! The `oci-client` crate is not used, since it would bring a second version of the HTTP client for these few requests.

mod credentials;

use std::collections::BTreeMap;

use hectare_model::Provider;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use url::Url;

pub use self::credentials::{Credential, OciCredentials};
use crate::http::{Document, Login, is_private_channel, parse_url, resolve};
use crate::{InstallError, Installer, Result};

const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const MODULE: &str = "application/vnd.opentofu.modulepkg";
const PROVIDER: &str = "application/vnd.opentofu.provider";
const PROVIDER_TARGET: &str = "application/vnd.opentofu.provider-target";
const ZIP: &str = "archive/zip";
const MOST_PAGES: usize = 1000;

/// An `oci_mirror` block.
#[derive(Clone)]
pub struct OciMirror {
    pub template: String,
}

pub struct Repository<'a> {
    installer: &'a Installer,
    /// `HOST/NAME`.
    address: String,
    /// Ends with a slash.
    url: Url,
    pub login: Login,
    /// The registry asks for a login, and none is stored. That suffices for a public repository.
    lacks_login: bool,
}

/// A zip archive in a repository.
pub struct Layer {
    pub url: Url,
    /// In hex.
    pub sha256: String,
    pub size: u64,
}

/// An index, a manifest, or what one of those says of another or of a layer.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Descriptor {
    media_type: String,
    artifact_type: String,
    digest: String,
    size: u64,
    platform: Platform,
    manifests: Vec<Descriptor>,
    layers: Vec<Descriptor>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
}

impl OciMirror {
    /// Two providers must not share a repository, so the template has each part that `include` leaves open.
    pub fn new(template: &str, include: &[String]) -> Result<OciMirror> {
        for (position, part) in ["type", "namespace", "hostname"].into_iter().enumerate() {
            let mut given = include.iter().map(|pattern| pattern.rsplit('/').nth(position));
            let is_fixed = given.next().is_some_and(|first| first != Some("*") && given.all(|other| other == first));
            if !is_fixed && !template.contains(&format!("${{{part}}}")) {
                return Err(InstallError::new(format!("its template needs ${{{part}}}, which include does not fix")));
            }
        }
        Ok(OciMirror { template: template.into() })
    }

    pub fn repository_of(&self, provider: &Provider) -> String {
        let parts =
            [("${hostname}", provider.host()), ("${namespace}", provider.namespace()), ("${type}", provider.name())];
        parts.into_iter().fold(self.template.clone(), |text, (name, value)| text.replace(name, value))
    }
}

impl<'a> Repository<'a> {
    /// Signs in, if the registry asks for that.
    pub fn open(installer: &'a Installer, address: &str) -> Result<Repository<'a>> {
        let is_name = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c))
        };
        let parts = address.split_once('/').filter(|(_, name)| name.split('/').all(is_name));
        let (host, name) = parts.ok_or_else(|| InstallError::new(format!("{address:?} is not an OCI repository")))?;
        let server = if host == "docker.io" { "registry-1.docker.io" } else { host };
        let url = parse_url(&format!("https://{server}/v2/{name}/"))?;
        let challenge = installer.http.challenge(&resolve(&url, "/v2/")?)?;
        let mut repository =
            Repository { installer, address: address.into(), url, login: Login::None, lacks_login: false };
        let Some(challenge) = challenge else { return Ok(repository) };
        let cannot = |error| InstallError::new(format!("cannot sign in to {address}: {error}"));
        let credential = installer.config.oci_credentials.of(host, name).map_err(cannot)?;
        repository.lacks_login = credential.is_none();
        let login = sign_in(installer, &challenge, credential, name);
        repository.login = login.map_err(|error| repository.with_hint(cannot(error)))?;
        Ok(repository)
    }

    /// `reference` is a tag or a digest.
    pub fn module(&self, reference: &str) -> Result<Layer> {
        let manifest = self.manifest(reference, MANIFEST, MODULE)?;
        self.archive(manifest.ok_or_else(|| self.fault(format!("has no {reference}")))?)
    }

    /// None if there is no such repository.
    pub fn provider_versions(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Page {
            tags: Option<Vec<String>>,
        }
        let mut versions = Vec::new();
        let mut url = resolve(&self.url, "tags/list")?;
        for _ in 0..MOST_PAGES {
            let Some(page) = self.document(&url, "*/*")? else { return Ok(versions) };
            versions.extend(page.json::<Page>()?.tags.into_iter().flatten().map(|tag| tag.replace('_', "+")));
            let link = page.header("link").and_then(|link| link.strip_prefix('<')?.split_once('>'));
            match link.map(|(next, _)| resolve(&url, next)).transpose()? {
                Some(next) if next.origin() == url.origin() => url = next,
                _ => return Ok(versions),
            }
        }
        Err(self.fault(format!("lists its tags on more than {MOST_PAGES} pages")))
    }

    /// `platform` is such as `linux_amd64`.
    pub fn provider(&self, version: &str, platform: &str) -> Result<Option<Layer>> {
        let Some(index) = self.manifest(&version.replace('+', "_"), INDEX, PROVIDER)? else { return Ok(None) };
        let fits = |it: &&Descriptor| {
            it.artifact_type == PROVIDER_TARGET
                && format!("{}_{}", it.platform.os, it.platform.architecture) == platform
        };
        let Some(target) = index.manifests.iter().find(fits) else { return Ok(None) };
        self.manifest(&target.digest, MANIFEST, PROVIDER_TARGET)?.map(|manifest| self.archive(manifest)).transpose()
    }

    fn manifest(&self, reference: &str, media_type: &str, artifact_type: &str) -> Result<Option<Descriptor>> {
        let digest = reference.contains(':').then(|| self.sha256_in(reference)).transpose()?;
        if digest.is_none() && !reference.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
            return Err(InstallError::new(format!("{reference:?} is not a tag")));
        }
        let url = resolve(&self.url, &format!("manifests/{reference}"))?;
        let Some(document) = self.document(&url, media_type)? else { return Ok(None) };
        if digest.is_some_and(|digest| digest != hex::encode(Sha256::digest(&document.body))) {
            return Err(self.fault(format!("gives another manifest than {reference}")));
        }
        match document.json::<Descriptor>()? {
            manifest if manifest.artifact_type == artifact_type => Ok(Some(manifest)),
            _ => Err(self.fault(format!("has something else than an artifact {artifact_type} as {reference}"))),
        }
    }

    fn document(&self, url: &Url, media_type: &str) -> Result<Option<Document>> {
        self.installer.http.document_as(url, &self.login, media_type).map_err(|error| self.with_hint(error))
    }

    fn with_hint(&self, error: InstallError) -> InstallError {
        let hint = "no login is stored for it, which `docker login` or an oci_credentials block would give";
        if self.lacks_login { InstallError::new(format!("{error}; {hint}")) } else { error }
    }

    fn archive(&self, manifest: Descriptor) -> Result<Layer> {
        let archives = Vec::from_iter(manifest.layers.iter().filter(|layer| layer.media_type == ZIP));
        let [layer] = archives[..] else { return Err(self.fault(format!("must have one layer of the type {ZIP}"))) };
        let sha256 = self.sha256_in(&layer.digest)?.into();
        Ok(Layer { url: resolve(&self.url, &format!("blobs/{}", layer.digest))?, sha256, size: layer.size })
    }

    fn sha256_in<'d>(&self, digest: &'d str) -> Result<&'d str> {
        let hex = digest.strip_prefix("sha256:").filter(|it| it.len() == 64 && hex::decode(it).is_ok());
        hex.ok_or_else(|| InstallError::new(format!("{digest:?} in {} is not a SHA-256 digest", self.address)))
    }

    fn fault(&self, what: String) -> InstallError {
        InstallError::new(format!("the OCI repository {} {what}", self.address))
    }
}

/// Answers a challenge for Basic, or for a Bearer token from the service that it names.
fn sign_in(installer: &Installer, challenge: &str, credential: Option<Credential>, name: &str) -> Result<Login> {
    #[derive(Deserialize)]
    struct Issued {
        token: Option<String>,
        access_token: Option<String>,
    }
    let login = match &credential {
        Some(Credential::Password(user, password)) => Login::basic(user, password),
        Some(Credential::Tokens { access: Some(token), refresh: None }) => {
            return Ok(Login::Header(format!("Bearer {token}")));
        }
        _ => Login::None,
    };
    let Some((_, parameters)) = challenge.split_once(' ').filter(|(kind, _)| kind.eq_ignore_ascii_case("bearer"))
    else {
        return Ok(login);
    };
    let parameters = parameters.split(',').filter_map(|pair| pair.trim().split_once('='));
    let parameters = BTreeMap::from_iter(parameters.map(|(name, value)| (name, value.trim_matches('"'))));
    let mut realm = parse_url(parameters.get("realm").unwrap_or(&""))?;
    if !is_private_channel(&realm) {
        return Err(InstallError::new("it wants credentials sent over plain HTTP"));
    }
    let scope = format!("repository:{name}:pull");
    let mut wanted = vec![("scope", scope.as_str())];
    wanted.extend(parameters.get("service").map(|service| ("service", *service)));
    let answer = match &credential {
        Some(Credential::Tokens { refresh: Some(token), .. }) => {
            wanted.extend([("grant_type", "refresh_token"), ("refresh_token", token), ("client_id", "hectare")]);
            installer.http.post_form(&realm, &wanted)?
        }
        _ => {
            realm.query_pairs_mut().extend_pairs(wanted);
            installer.http.document(&realm, &login)?
        }
    };
    let issued = answer.and_then(|answer| answer.json::<Issued>().ok()).and_then(|it| it.token.or(it.access_token));
    issued.map(|token| Login::Header(format!("Bearer {token}"))).ok_or_else(|| InstallError::new("it issues no token"))
}
