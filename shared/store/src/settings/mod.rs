//! A backend's arguments: checked against those that hectare implements, and completed from the environment.

mod arguments;
mod connection_string;
mod origin;
mod values;
mod workspaces;

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::arguments::Argument;
pub(crate) use self::arguments::{Form, USUAL_NAMESPACE, USUAL_SCHEMA, USUAL_TABLE};
pub(crate) use self::connection_string::ConnectionString;
pub use self::origin::{OriginSettings, RemoteAddress};
pub(crate) use self::workspaces::Selector;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackendKind {
    #[default]
    Local,
    S3,
    Http,
    Gcs,
    Azurerm,
    Pg,
    Kubernetes,
    Remote,
    /// The `cloud` block.
    Cloud,
}

/// Holds only what was given, never what the environment adds. It may hold secrets, so it is not `Debug`.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    kind: BackendKind,
    arguments: Map<String, Value>,
}

impl BackendKind {
    /// All of them, for a message.
    pub const NAMES: &str = "local, s3, gcs, azurerm, http, pg, kubernetes, remote and cloud";

    pub fn named(name: &str) -> Option<BackendKind> {
        serde_json::from_value(name.into()).ok()
    }

    pub fn name(self) -> &'static str {
        match self {
            BackendKind::Local => "local",
            BackendKind::S3 => "s3",
            BackendKind::Http => "http",
            BackendKind::Gcs => "gcs",
            BackendKind::Azurerm => "azurerm",
            BackendKind::Pg => "pg",
            BackendKind::Kubernetes => "kubernetes",
            BackendKind::Remote => "remote",
            BackendKind::Cloud => "cloud",
        }
    }

    pub fn is_hosted(self) -> bool {
        matches!(self, BackendKind::Remote | BackendKind::Cloud)
    }

    /// The arguments that are written as blocks.
    pub fn blocks(self) -> &'static [&'static str] {
        match self {
            BackendKind::Kubernetes => &["exec"],
            BackendKind::Remote | BackendKind::Cloud => &["workspaces"],
            _ => &[],
        }
    }
}

impl Settings {
    pub fn new(kind: BackendKind) -> Settings {
        Settings { kind, arguments: Map::new() }
    }

    pub fn kind(&self) -> BackendKind {
        self.kind
    }

    pub fn arguments(&self) -> &Map<String, Value> {
        &self.arguments
    }

    /// Null unsets. An error names the argument, and never quotes the value.
    pub fn set(&mut self, name: &str, value: Value) -> Result<(), String> {
        match self.checked(name, value)? {
            Value::Null => self.arguments.remove(name),
            value => self.arguments.insert(name.into(), value),
        };
        Ok(())
    }

    /// Whether `-backend-config=NAME=…` gives an expression for it, not plain text.
    pub fn takes_expression(&self, name: &str) -> bool {
        self.members(name).next().is_some()
            || self.argument(name).is_some_and(|argument| matches!(argument.form, Form::List | Form::Map))
    }

    /// The names of the arguments whose values must stay out of plan files.
    pub fn secrets(&self) -> Vec<String> {
        let all = self.arguments.iter();
        all.filter(|(name, value)| self.is_secret(name, value)).map(|(name, _)| name.clone()).collect()
    }

    pub fn without_secrets(&self) -> Settings {
        let mut settings = self.clone();
        settings.arguments.retain(|name, value| !self.is_secret(name, value));
        // The rest of it says where the state is.
        if let Some(Ok(given)) = ConnectionString::given(self) {
            settings.arguments.insert("conn_str".into(), given.without_password().to_string().into());
        }
        settings
    }

    /// As given, or else from the argument's variables. Empty counts as unset. A dot reaches into an object.
    pub fn text(&self, name: &str) -> Option<String> {
        let given = self.given(name).map(|value| value.as_str().map_or_else(|| value.to_string(), String::from));
        let from_environment = || self.argument(name)?.variables.iter().find_map(|name| variable(name));
        given.filter(|text| !text.is_empty()).or_else(from_environment)
    }

    /// A local backend's two paths: the default workspace's state, and the folder of the others.
    pub fn local_paths(&self, folder: &Path) -> [PathBuf; 2] {
        [("path", "terraform.tfstate"), ("workspace_dir", "terraform.tfstate.d")]
            .map(|(name, usual)| folder.join(self.text(name).unwrap_or(usual.into())))
    }

    pub(crate) fn has_argument(&self, name: &str) -> bool {
        self.argument(name).is_some() || self.members(name).next().is_some()
    }

    pub(crate) fn given(&self, name: &str) -> Option<&Value> {
        match name.split_once('.') {
            Some((object, member)) => self.arguments.get(object)?.get(member),
            None => self.arguments.get(name),
        }
    }

    /// The first of several spellings that is given, and only then their variables.
    pub(crate) fn any_text(&self, names: &[&str]) -> Option<String> {
        let given = names.iter().filter(|name| self.given(name).is_some());
        given.chain(names).find_map(|name| self.text(name))
    }

    pub(crate) fn required(&self, name: &str) -> Result<String, String> {
        self.text(name).ok_or_else(|| format!("The {} backend needs the argument {name}.", self.kind.name()))
    }

    pub(crate) fn is_on(&self, name: &str) -> bool {
        self.text(name).is_some_and(|text| matches!(text.to_lowercase().as_str(), "true" | "1"))
    }

    pub(crate) fn number(&self, name: &str) -> Result<Option<u64>, String> {
        self.text(name).map(|text| text.parse().map_err(|_| format!("The {name} must be a whole number."))).transpose()
    }

    pub(crate) fn list(&self, name: &str) -> Vec<String> {
        self.given(name).and_then(|list| Vec::deserialize(list).ok()).unwrap_or_default()
    }

    pub(crate) fn map(&self, name: &str) -> BTreeMap<String, String> {
        self.given(name).and_then(|map| BTreeMap::deserialize(map).ok()).unwrap_or_default()
    }

    fn checked(&self, name: &str, value: Value) -> Result<Value, String> {
        match (self.argument(name), value) {
            // The peers' record of `init` lists all their arguments, the unset ones as null.
            (_, Value::Null) => Ok(Value::Null),
            (Some(argument), value) => {
                argument.form.convert(value).ok_or_else(|| format!("The {name} must be {}.", argument.form.describe()))
            }
            (None, _) if !self.has_argument(name) => {
                Err(format!("hectare's {} backend has no argument {name:?}.", self.kind.name()))
            }
            (None, Value::Object(members)) => {
                let members = members.into_iter().filter(|(_, value)| !value.is_null());
                let checked =
                    members.map(|(key, value)| self.checked(&format!("{name}.{key}"), value).map(|it| (key, it)));
                checked.collect::<Result<_, _>>().map(Value::Object)
            }
            // The peers' record has a block as a list.
            (None, Value::Array(mut blocks)) if blocks.len() < 2 => {
                self.checked(name, blocks.pop().unwrap_or_default())
            }
            (None, _) => Err(format!("The {name} must be an object.")),
        }
    }

    fn is_secret(&self, name: &str, value: &Value) -> bool {
        let carries_secret =
            |url: url::Url| !url.username().is_empty() || url.password().is_some() || url.query().is_some();
        match value {
            _ if self.argument(name).is_some_and(|argument| argument.is_secret) => true,
            Value::String(text) if name == "conn_str" => {
                ConnectionString::parse(text).ok().is_none_or(|it| it.get("password").is_some())
            }
            Value::Object(members) => {
                members.iter().any(|(key, value)| self.is_secret(&format!("{name}.{key}"), value))
            }
            Value::String(text) => text.starts_with("http") && text.parse().is_ok_and(carries_secret),
            _ => false,
        }
    }

    fn argument(&self, name: &str) -> Option<&'static Argument> {
        arguments::of(self.kind).iter().find(|argument| argument.name == name)
    }

    fn members(&self, object: &str) -> impl Iterator<Item = &'static Argument> {
        arguments::of(self.kind)
            .iter()
            .filter(move |it| it.name.split_once('.').is_some_and(|(name, _)| name == object))
    }
}

pub(crate) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The path, with the home folder for a `~` at its start.
pub(crate) fn expand_home(path: &str) -> PathBuf {
    path.strip_prefix("~/").map_or(path.into(), |rest| env::home_dir().unwrap_or_default().join(rest))
}
