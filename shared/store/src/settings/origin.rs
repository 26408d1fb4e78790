//! Where a remote backend's settings put a state, in the words that a cluster knows it by.
//!
//! An address is worked out without the environment, so that a coordinator's own has no say. A submitter first pins
//! what its variables give.

use std::path::Path;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use url::Url;

use super::arguments::{USUAL_NAMESPACE, USUAL_SCHEMA, USUAL_TABLE};
use super::{BackendKind, ConnectionString, Selector, Settings, expand_home};
use crate::remote::{USUAL_UNIVERSE, endpoint, gcs_folder, kubernetes_server, without_query};
use crate::{DEFAULT_WORKSPACE, Scheme};

/// A state's name has no blanks.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// These decide where a state is, or how it is locked or encrypted, and a variable can give them.
const PINNED: &[&str] = &[
    "region",
    "address",
    "update_method",
    "lock_address",
    "lock_method",
    "unlock_address",
    "unlock_method",
    "environment",
    "universe_domain",
    "snapshot",
    "kms_encryption_key",
    "encryption_scope",
    "schema_name",
    "table_name",
    "namespace",
    "hostname",
    "organization",
];

/// Without these a write would succeed all the same, but unlocked or in the clear.
const NEEDED: &[&str] = &["address", "lock_address", "sse_customer_key", "encryption_key", "customer_provided_key"];

/// These name files with credentials or certificates.
const FILES: &[&str] = &[
    "shared_credentials_file",
    "shared_credentials_files",
    "shared_config_files",
    "custom_ca_bundle",
    "credentials",
    "client_id_file_path",
    "client_secret_file_path",
    "oidc_token_file_path",
    "config_path",
    "config_paths",
];

/// All that a worker needs to write the copy in an origin.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct OriginSettings {
    #[serde(flatten)]
    pub backend: Settings,
    #[serde(default, skip_serializing_if = "Scheme::is_empty")]
    pub encryption: Scheme,
}

/// None of its parts holds a secret.
#[derive(Debug, PartialEq)]
pub struct RemoteAddress {
    /// The name of the state on a cluster, such as `s3/BUCKET/KEY`.
    pub name: String,
    /// Equal for two roots exactly if all their workspaces are in the same places.
    pub root: String,
    /// Equal for two workspaces exactly if they are the same object.
    pub object: String,
}

impl OriginSettings {
    /// What a cluster may store.
    pub fn without_secrets(&self) -> OriginSettings {
        OriginSettings {
            backend: self.backend.without_secrets(),
            encryption: self.encryption.clone().without_secrets(),
        }
    }
}

impl Settings {
    /// None for the local backend, and if a part of the address is not given.
    pub fn remote_address(&self, workspace: &str) -> Option<RemoteAddress> {
        let given = |name| self.given(name)?.as_str().filter(|text| !text.is_empty());
        let service = |names: &[&'static str]| {
            let endpoint = names.iter().find_map(|name| given(name));
            endpoint.map(|it| format!(" at {}", host_of(it))).unwrap_or_default()
        };
        let is_default = workspace == DEFAULT_WORKSPACE;
        let (name, object, remark) = match self.kind {
            BackendKind::Local => return None,
            BackendKind::S3 => {
                let bucket = given("bucket")?;
                let key = given("key")?;
                let prefix = self.given("workspace_key_prefix").and_then(|it| it.as_str()).unwrap_or("env:");
                let folder = match prefix {
                    _ if is_default => String::new(),
                    "" => format!("{workspace}/"),
                    _ => format!("{prefix}/{workspace}/"),
                };
                let service = service(&["endpoints.s3", "endpoint"]);
                let others = if prefix == "env:" { String::new() } else { format!(" with workspaces in {prefix}/") };
                (format!("s3/{bucket}/{key}"), format!("s3/{bucket}/{folder}{key}{service}"), service + &others)
            }
            BackendKind::Gcs => {
                let folder = format!("gcs/{}/{}", given("bucket")?, gcs_folder(given("prefix").unwrap_or_default()));
                let universe = given("universe_domain").filter(|it| *it != USUAL_UNIVERSE);
                let universe = universe.map(|it| format!(" in {it}")).unwrap_or_default();
                let service = service(&["storage_custom_endpoint"]) + &universe;
                (folder.trim_end_matches('/').into(), format!("{folder}{workspace}.tfstate{service}"), service)
            }
            BackendKind::Azurerm => {
                let account = given("storage_account_name")?;
                let container = given("container_name")?;
                let name = format!("azurerm/{account}/{container}/{}", given("key")?);
                let cloud = given("environment").filter(|it| *it != "public");
                let cloud = cloud.map(|it| format!(" in {it}")).unwrap_or_default();
                let suffix = if is_default { String::new() } else { format!("env:{workspace}") };
                (name.clone(), format!("{name}{suffix}{cloud}"), cloud)
            }
            BackendKind::Http => {
                let mut url = Url::parse(given("address")?).ok()?;
                _ = (url.set_username(""), url.set_password(None));
                let name = format!("http/{}", without_query(&url).split_once("://")?.1.trim_end_matches('/'));
                let object = if is_default { name.clone() } else { format!("{name} {workspace}") };
                (name, object, String::new())
            }
            BackendKind::Pg => {
                let database = ConnectionString::given(self)?.ok()?.place()?;
                let schema = given("schema_name").unwrap_or(USUAL_SCHEMA);
                let name = format!("pg/{database}/{schema}/{}", given("table_name").unwrap_or(USUAL_TABLE));
                (name.clone(), format!("{name} {workspace}"), String::new())
            }
            BackendKind::Kubernetes => {
                // One gateway can serve several clusters, each under a path.
                let url = Url::parse(&endpoint(given("host")?, "host").ok()?).ok()?;
                let host = url[url::Position::BeforeHost..].trim_end_matches('/');
                let namespace = given("namespace").unwrap_or(USUAL_NAMESPACE);
                let name = format!("kubernetes/{host}/{namespace}/{}", given("secret_suffix")?);
                (name.clone(), format!("{name} {workspace}"), String::new())
            }
            BackendKind::Remote | BackendKind::Cloud => {
                let organization = format!("{}/{}", self.hostname(), given("organization")?);
                let selector = Selector::of(self).ok()?;
                let name = format!("{}/{organization}/{}", self.kind.name(), selector.describe());
                let object = match selector.remote_name(workspace) {
                    Ok(remote) => format!("remote/{organization}/{remote}"),
                    Err(_) => format!("{name} {workspace}"),
                };
                (name, object, String::new())
            }
        };
        Some(RemoteAddress { root: format!("{name}{remark}"), name: escape(&name), object })
    }

    /// The same settings for another machine, where the variables may differ.
    pub fn pinned(&self) -> Settings {
        self.pinned_in(Path::new(""))
    }

    /// The same for a root in `folder`.
    pub fn pinned_in(&self, folder: &Path) -> Settings {
        let mut pinned = self.clone();
        for name in PINNED.iter().filter(|name| self.argument(name).is_some()) {
            if let Some(text) = self.text(name) {
                // A value that does not convert is no better in a variable, and opening the backend says so.
                _ = pinned.set(name, text.into());
            }
        }
        match self.kind {
            BackendKind::Pg => {
                _ = ConnectionString::pinned(self).map(|it| pinned.set("conn_str", it.to_string().into()))
            }
            // Two clusters can each have a Secret of one name, and a context's name means nothing elsewhere.
            BackendKind::Kubernetes => {
                _ = kubernetes_server(&self.with_files_in(folder)).map(|server| pinned.set("host", server.into()))
            }
            BackendKind::Cloud => pinned.pin_workspace(),
            _ => {}
        }
        pinned
    }

    /// The same settings for a process whose working directory is not the root's `folder`.
    pub fn with_files_in(&self, folder: &Path) -> Settings {
        let mut moved = self.clone();
        for (_, value) in moved.arguments.iter_mut().filter(|(name, _)| FILES.contains(&name.as_str())) {
            let paths = match value {
                serde_json::Value::Array(paths) => paths.as_mut_slice(),
                one => std::slice::from_mut(one),
            };
            for path in paths {
                // What names no file there may be a credential itself, or start at the home folder.
                if let Some(found) = path.as_str().map(|text| folder.join(text)).filter(|found| found.is_file()) {
                    *path = found.to_string_lossy().into();
                }
            }
        }
        moved
    }

    /// Leaves out the files that only the submitter has, so that this machine's own credentials are used instead.
    pub fn without_missing_files(mut self) -> Settings {
        // Google's credentials may be given as JSON.
        let is_missing = |text: &str| !text.trim_start().starts_with('{') && !expand_home(text).exists();
        for name in FILES {
            let mut paths = self.list(name);
            paths.extend(self.given(name).and_then(|it| it.as_str()).map(String::from));
            if paths.iter().any(|path| is_missing(path)) {
                self.arguments.remove(*name);
                if name.starts_with("shared_") {
                    self.arguments.remove("profile");
                } else if name.starts_with("config_") {
                    self.arguments.retain(|name, _| !name.starts_with("config_context"));
                }
            }
        }
        self
    }

    /// Whether a cluster can keep the peers out.
    pub fn has_lasting_lock(&self) -> bool {
        match self.kind {
            // A lock in PostgreSQL ends with its connection.
            BackendKind::Local | BackendKind::Pg => false,
            BackendKind::S3 => self.is_on("use_lockfile") || self.text("dynamodb_table").is_some(),
            BackendKind::Http => self.text("lock_address").is_some(),
            BackendKind::Gcs | BackendKind::Azurerm | BackendKind::Kubernetes => true,
            BackendKind::Remote | BackendKind::Cloud => true,
        }
    }

    /// The arguments that whoever writes the state must have too, though they may be too secret to store.
    pub fn needed_secrets(&self) -> Vec<String> {
        NEEDED.iter().filter(|name| self.text(name).is_some()).map(|name| name.to_string()).collect()
    }
}

fn host_of(endpoint: &str) -> &str {
    let rest = endpoint.split_once("://").map_or(endpoint, |(_, rest)| rest);
    let authority = rest.split(['/', '?']).next().unwrap_or_default();
    authority.rsplit('@').next().unwrap_or_default()
}

fn escape(name: &str) -> String {
    let escape_one = |c: char| match c {
        _ if c.is_ascii() || c.is_whitespace() || c.is_control() => {
            utf8_percent_encode(&c.to_string(), ESCAPED).to_string()
        }
        _ => c.to_string(),
    };
    name.chars().map(escape_one).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn address(kind: &str, arguments: Value, workspace: &str) -> Option<RemoteAddress> {
        let mut settings = Settings::new(BackendKind::named(kind).unwrap());
        arguments.as_object().unwrap().iter().for_each(|(name, value)| settings.set(name, value.clone()).unwrap());
        settings.remote_address(workspace)
    }

    #[test]
    fn names_follow_the_address_and_hold_no_secret() {
        let name = |kind, arguments| address(kind, arguments, "default").map(|it| it.name);
        assert_eq!(name("s3", json!({"bucket": "b", "key": "a b/é", "token": "t"})).unwrap(), "s3/b/a%20b/é");
        assert_eq!(name("gcs", json!({"bucket": "b", "prefix": "/a//c/"})).unwrap(), "gcs/b/a/c");
        assert_eq!(name("gcs", json!({"bucket": "b"})).unwrap(), "gcs/b");
        let blob = json!({"storage_account_name": "a", "container_name": "c", "key": "k"});
        assert_eq!(name("azurerm", blob).unwrap(), "azurerm/a/c/k");
        assert_eq!(name("http", json!({"address": "https://u:secret@host:8443/p"})).unwrap(), "http/host:8443/p");
        let [one, other] = ["a", "b"].map(|it| name("http", json!({"address": format!("https://h/p?secret={it}")})));
        assert!(one != other && !one.unwrap().contains("secret"));
        assert_eq!(name("s3", json!({"bucket": "b"})), None);
        let database = json!({"conn_str": "postgres://u:secret@host/db"});
        assert_eq!(name("pg", database).unwrap(), "pg/host:5432/db/terraform_remote_state/states");
        let secret = json!({"host": "https://gateway:443/k8s/c-1/", "secret_suffix": "app"});
        assert_eq!(name("kubernetes", secret).unwrap(), "kubernetes/gateway/k8s/c-1/default/app");
        let tagged = json!({"organization": "o", "workspaces": {"tags": ["b", "a"]}});
        assert_eq!(name("cloud", tagged).unwrap(), "cloud/app.terraform.io/o/tags:a,b");
    }

    #[test]
    fn a_worker_passes_over_files_that_only_the_submitter_has() {
        let mut settings = Settings::new(BackendKind::S3);
        settings.set("shared_credentials_files", json!(["no such file"])).unwrap();
        settings.set("profile", "mine".into()).unwrap();
        settings.set("custom_ca_bundle", "Cargo.toml".into()).unwrap();
        assert_eq!(Vec::from_iter(settings.without_missing_files().arguments().keys()), ["custom_ca_bundle"]);
    }

    #[test]
    fn one_object_has_one_address_however_it_is_reached() {
        let by_workspace = address("s3", json!({"bucket": "b", "key": "k"}), "dev").unwrap();
        let by_key = address("s3", json!({"bucket": "b", "key": "env:/dev/k"}), "default").unwrap();
        assert_eq!(by_workspace.object, by_key.object);
        let apart = address("s3", json!({"bucket": "b", "key": "k", "workspace_key_prefix": "app"}), "dev").unwrap();
        assert!(apart.root != by_workspace.root && apart.object != by_workspace.object);
    }
}
