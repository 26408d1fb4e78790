//! The peers' CLI configuration (`.tofurc`, `.terraformrc`): where providers come from, and tokens for hosts.

mod hcl1;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hectare_model::{OPENTOFU_REGISTRY, Provider, TERRAFORM_REGISTRY};
use url::Url;

use self::hcl1::Node;
use crate::http::parse_url;
use crate::oci::{Credential, OciCredentials, OciMirror};
use crate::tokens::Helper;
use crate::{InstallError, Result, at, current_platform, names_in, read_text};

pub struct Environment {
    pub variables: BTreeMap<String, String>,
    pub home: PathBuf,
}

/// By host, the address of each service, such as `providers.v1`.
pub type Services = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Default)]
pub struct CliConfig {
    /// `None` without a `provider_installation` block.
    pub methods: Option<Vec<Method>>,
    /// The mirrors that count when no methods are given.
    pub implied_mirrors: Vec<PathBuf>,
    pub dev_overrides: BTreeMap<Provider, PathBuf>,
    pub plugin_cache: Option<PathBuf>,
    pub tokens: BTreeMap<String, String>,
    pub helper: Option<Helper>,
    pub services: Services,
    pub oci_credentials: OciCredentials,
    /// The file with logins for modules over HTTP.
    pub netrc: PathBuf,
}

pub struct Method {
    pub source: Source,
    include: Vec<String>,
    exclude: Vec<String>,
}

#[derive(Clone)]
pub enum Source {
    Registry,
    Folder(PathBuf),
    NetworkMirror(NetworkMirror),
    OciMirror(OciMirror),
    /// A method that hectare lacks. It is an error only for the providers that it covers.
    Unsupported(String),
}

#[derive(Clone)]
pub struct NetworkMirror {
    /// Ends with a slash.
    pub url: Url,
    /// The hashes that it reports for other platforms are locked too, unchecked.
    pub trusts_all_hashes: bool,
}

/// The body of a block, with the name that errors give it.
#[derive(Clone, Copy)]
struct Body<'a> {
    name: &'a str,
    entries: &'a [(String, Node)],
}

impl CliConfig {
    pub fn load(environment: &Environment) -> Result<CliConfig> {
        let mut config = CliConfig {
            implied_mirrors: environment.implied_mirrors(),
            oci_credentials: OciCredentials { files: environment.docker_files(), ..OciCredentials::default() },
            netrc: environment.folder("NETRC", ".netrc"),
            ..CliConfig::default()
        };
        for path in environment.config_files()? {
            if let Some(text) = read_text(&path)? {
                let read = config.read(&text, environment).map_err(at(&path));
                read.map_err(|error| error.while_doing("read the CLI configuration"))?;
            }
        }
        config.plugin_cache = environment.get("TF_PLUGIN_CACHE_DIR").map(PathBuf::from).or(config.plugin_cache);
        for (name, token) in &environment.variables {
            if let Some(host) = name.strip_prefix("TF_TOKEN_") {
                config.tokens.insert(host.replace("__", "-").replace('_', ".").to_lowercase(), token.clone());
            }
        }
        Ok(config)
    }

    /// The registries to ask, in turn, for something that names `host`. A name without a host gets OpenTofu's, but a
    /// `host` block for Terraform's shows that this machine is meant to use that one, or a proxy in its place.
    pub fn registries_for<'a>(&self, host: &'a str, service: &str) -> Vec<&'a str> {
        let is_set_up = |host: &&str| self.services.get(*host).is_some_and(|services| services.contains_key(service));
        let set_up: Vec<_> = [TERRAFORM_REGISTRY, OPENTOFU_REGISTRY].into_iter().filter(is_set_up).collect();
        if host == OPENTOFU_REGISTRY && !set_up.is_empty() { set_up } else { vec![host] }
    }

    /// Errors quote no value, since the file holds tokens.
    fn read(&mut self, text: &str, environment: &Environment) -> Result<()> {
        for (name, node) in hcl1::parse(text)?.entries().unwrap_or_default() {
            let entries = || node.entries().ok_or_else(|| misshapen(name));
            match name.to_lowercase().as_str() {
                "plugin_cache_dir" => {
                    let folder = Some(node.as_text().ok_or_else(|| misshapen(name))?).filter(|it| !it.is_empty());
                    self.plugin_cache = self.plugin_cache.take().or(folder.map(|it| environment.expand(it).into()));
                }
                "provider_installation" => for_each_block(name, entries()?, |kind, body| self.read_method(kind, body))?,
                "credentials" => for_each_block(name, entries()?, |host, body| {
                    self.tokens.extend(body.text("token")?.map(|token| (host_name(host), token.to_owned())));
                    Ok(())
                })?,
                "credentials_helper" => for_each_block(name, entries()?, |helper, body| {
                    let folders = environment.helper_folders();
                    match self.helper.replace(Helper { name: helper.into(), args: body.texts("args")?, folders }) {
                        Some(_) => Err(InstallError::new("there can be only one credentials_helper")),
                        None => Ok(()),
                    }
                })?,
                "host" => for_each_block(name, entries()?, |host, body| self.read_host(host, body))?,
                "oci_credentials" => for_each_block(name, entries()?, |place, body| self.read_oci(place, body))?,
                "oci_default_credentials" => self.read_oci_defaults(name, node)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn read_oci(&mut self, place: &str, body: Body<'_>) -> Result<()> {
        let password = body.text("username")?.zip(body.text("password")?);
        let credential = match (password, body.text("access_token")?, body.text("docker_credentials_helper")?) {
            (Some((user, password)), None, None) => Credential::Password(user.into(), password.into()),
            (None, Some(access), None) => {
                Credential::Tokens { access: Some(access.into()), refresh: body.text("refresh_token")?.map(Into::into) }
            }
            (None, None, Some(helper)) => Credential::Helper(helper.into()),
            _ => {
                let forms = "a username and a password, an access_token, or a docker_credentials_helper";
                return Err(InstallError::new(format!("oci_credentials needs one of these: {forms}")));
            }
        };
        self.oci_credentials.given.push((place.into(), credential));
        Ok(())
    }

    fn read_oci_defaults(&mut self, name: &str, node: &Node) -> Result<()> {
        let credentials = &mut self.oci_credentials;
        for entries in node.blocks().ok_or_else(|| misshapen(name))? {
            let body = Body { name, entries };
            if let Some(files) = body.get("docker_style_config_files", Node::as_texts)? {
                credentials.files = files.into_iter().map(PathBuf::from).collect();
            }
            if body.text("discover_ambient_credentials")? == Some("false") {
                credentials.files.clear();
            }
            let helper = body.text("docker_credentials_helper")?;
            credentials.given.extend(helper.map(|helper| (String::new(), Credential::Helper(helper.into()))));
        }
        Ok(())
    }

    fn read_host(&mut self, host: &str, body: Body<'_>) -> Result<()> {
        let services = self.services.entry(host_name(host)).or_default();
        for (_, node) in body.entries.iter().filter(|(name, _)| name.eq_ignore_ascii_case("services")) {
            // A service that we have no use for, such as `login.v1`, can be an object.
            let entries = node.entries().ok_or_else(|| misshapen("services"))?.into_iter();
            services.extend(entries.filter_map(|(name, address)| Some((name.clone(), address.as_text()?.to_owned()))));
        }
        Ok(())
    }

    fn read_method(&mut self, kind: &str, body: Body<'_>) -> Result<()> {
        let methods = self.methods.get_or_insert_default();
        let body = Body { name: kind, ..body };
        let invalid = |problem: &dyn std::fmt::Display| InstallError::new(format!("in {kind}: {problem}"));
        let required = |name| body.text(name)?.ok_or_else(|| invalid(&format!("{name} is required")));
        let source = match kind {
            "dev_overrides" => {
                for (provider, folder) in body.entries {
                    let folder = folder.as_text().ok_or_else(|| misshapen(kind))?;
                    self.dev_overrides.insert(provider.parse().map_err(|error| invalid(&error))?, folder.into());
                }
                return Ok(());
            }
            "direct" => Source::Registry,
            "filesystem_mirror" => Source::Folder(required("path")?.into()),
            "network_mirror" => Source::NetworkMirror(NetworkMirror {
                trusts_all_hashes: body.is_on("trust_all_hashes")?,
                ..NetworkMirror::at(required("url")?).map_err(|error| invalid(&error))?
            }),
            "oci_mirror" => {
                let mirror = OciMirror::new(required("repository_template")?, &body.texts("include")?);
                Source::OciMirror(mirror.map_err(|error| invalid(&error))?)
            }
            other => Source::Unsupported(other.to_owned()),
        };
        methods.push(Method { source, include: body.texts("include")?, exclude: body.texts("exclude")? });
        Ok(())
    }
}

impl<'a> Body<'a> {
    fn text(&self, name: &str) -> Result<Option<&'a str>> {
        self.get(name, Node::as_text)
    }

    fn texts(&self, name: &str) -> Result<Vec<String>> {
        Ok(self.get(name, Node::as_texts)?.unwrap_or_default())
    }

    fn is_on(&self, name: &str) -> Result<bool> {
        Ok(self.get(name, |node| node.as_text()?.parse().ok())?.unwrap_or(false))
    }

    /// The last argument of this name.
    fn get<T>(&self, name: &str, convert: impl Fn(&'a Node) -> Option<T>) -> Result<Option<T>> {
        let found = self.entries.iter().rfind(|(key, node)| key.eq_ignore_ascii_case(name) && *node != Node::Null);
        found.map(|(_, node)| convert(node).ok_or_else(|| misshapen(&format!("{name} in {}", self.name)))).transpose()
    }
}

impl NetworkMirror {
    pub fn at(url: &str) -> Result<NetworkMirror> {
        Ok(NetworkMirror { url: parse_url(&format!("{}/", url.trim_end_matches('/')))?, trusts_all_hashes: false })
    }
}

impl Method {
    pub fn for_all(source: Source) -> Method {
        Method { source, include: Vec::new(), exclude: Vec::new() }
    }

    pub fn covers(&self, provider: &Provider) -> bool {
        let matches = |pattern: &String| {
            let mut parts = pattern.rsplit('/');
            let mut part =
                |own, default| Some(parts.next().unwrap_or(default)).filter(|part| *part != "*").unwrap_or(own);
            let name = part(provider.name(), "");
            let namespace = part(provider.namespace(), "");
            Provider::new(part(provider.host(), OPENTOFU_REGISTRY), namespace, name) == *provider
        };
        (self.include.is_empty() || self.include.iter().any(matches)) && !self.exclude.iter().any(matches)
    }
}

impl Environment {
    fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The folder that `variable` names, or else `default` in the home folder.
    pub fn folder(&self, variable: &str, default: &str) -> PathBuf {
        self.get(variable).map_or_else(|| self.home.join(default), PathBuf::from)
    }

    fn config_files(&self) -> Result<Vec<PathBuf>> {
        if let Some(named) = self.get("TF_CLI_CONFIG_FILE").or(self.get("TERRAFORM_CONFIG")) {
            return Ok(vec![named.into()]);
        }
        let xdg = self.folder("XDG_CONFIG_HOME", ".config").join("opentofu");
        let main = [self.home.join(".tofurc"), self.home.join(".terraformrc"), xdg.join("tofurc")];
        let mut files: Vec<_> = main.into_iter().find(|file| file.exists()).into_iter().collect();
        for folder in [self.home.join(".terraform.d"), xdg] {
            let names =
                names_in(&folder)?.into_iter().filter(|name| name.ends_with(".tfrc") || name.ends_with(".tfrc.json"));
            files.extend(names.map(|name| folder.join(name)));
        }
        Ok(files)
    }

    fn implied_mirrors(&self) -> Vec<PathBuf> {
        let shared = self.get("XDG_DATA_DIRS").unwrap_or("/usr/local/share:/usr/share").split(':').map(PathBuf::from);
        let data = [self.folder("XDG_DATA_HOME", ".local/share")].into_iter().chain(shared);
        let in_data =
            data.flat_map(|folder| ["opentofu/plugins", "terraform/plugins"].map(|plugins| folder.join(plugins)));
        [Path::new("terraform.d/plugins").into(), self.home.join(".terraform.d/plugins")]
            .into_iter()
            .chain(in_data)
            .collect()
    }

    /// Where `docker login` and its like keep credentials, in OpenTofu's order.
    fn docker_files(&self) -> Vec<PathBuf> {
        let folders = self.get("XDG_RUNTIME_DIR").map(PathBuf::from).into_iter();
        let folders = folders.chain([self.folder("XDG_CONFIG_HOME", ".config")]);
        let of_docker = [self.folder("DOCKER_CONFIG", ".docker").join("config.json"), self.home.join(".dockercfg")];
        folders.map(|folder| folder.join("containers/auth.json")).chain(of_docker).collect()
    }

    /// Never in the working directory: a repository must not choose the program that is asked for tokens.
    fn helper_folders(&self) -> Vec<PathBuf> {
        let folders = self.implied_mirrors().into_iter().filter(|folder| folder.is_absolute());
        folders.flat_map(|folder| [folder.join(current_platform()), folder]).collect()
    }

    /// Fills in `$NAME` and `${NAME}`.
    fn expand(&self, text: &str) -> String {
        let mut parts = text.split('$');
        let literal = parts.next().unwrap_or_default().to_owned();
        parts.fold(literal, |done, part| {
            let bare_end = part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len());
            let (name, rest) =
                part.strip_prefix('{').and_then(|braced| braced.split_once('}')).unwrap_or(part.split_at(bare_end));
            done + self.get(name).unwrap_or_default() + rest
        })
    }
}

/// Gives `read` the label and the body of each block among the `entries` of `name`.
fn for_each_block(
    name: &str,
    entries: Vec<&(String, Node)>,
    mut read: impl FnMut(&str, Body<'_>) -> Result<()>,
) -> Result<()> {
    for (label, node) in entries {
        for entries in node.blocks().ok_or_else(|| misshapen(name))? {
            read(label, Body { name, entries })?;
        }
    }
    Ok(())
}

fn host_name(written: &str) -> String {
    written.trim_end_matches(":443").to_lowercase()
}

fn misshapen(name: &str) -> InstallError {
    InstallError::new(format!("{name} is not written as it should be"))
}
