//! Which workspaces of a hosted service a `cloud` block or a `remote` backend means, and what a command calls them.

use std::collections::BTreeMap;

use super::{BackendKind, Settings, variable};
use crate::DEFAULT_WORKSPACE;

const USUAL_HOST: &str = "app.terraform.io";

#[derive(Clone)]
pub enum Selector {
    /// The `remote` backend's `name`. Commands call that workspace `default`.
    AsDefault(String),
    /// The `cloud` block's `name`. Commands call the workspace by it, so `terraform.workspace` is the name.
    Name(String),
    Prefix(String),
    /// A tag of a list has no value.
    Tags(BTreeMap<String, Option<String>>),
}

impl Selector {
    /// Goes by what is given, and by no variable.
    pub fn of(settings: &Settings) -> Result<Selector, String> {
        let given = |name| settings.given(name)?.as_str().filter(|it| !it.is_empty()).map(String::from);
        let mut tags = BTreeMap::from_iter(settings.list("workspaces.tags").into_iter().map(|tag| (tag, None)));
        tags.extend(settings.map("workspaces.tags").into_iter().map(|(key, value)| (key, Some(value))));
        match (settings.kind, given("workspaces.name"), given("workspaces.prefix"), tags.is_empty()) {
            (BackendKind::Remote, Some(name), None, _) => Ok(Selector::AsDefault(name)),
            (BackendKind::Remote, None, Some(prefix), _) => Ok(Selector::Prefix(prefix)),
            (BackendKind::Remote, ..) => Err("The workspaces block needs either a name or a prefix.".into()),
            (_, Some(name), _, true) => Ok(Selector::Name(name)),
            (_, None, _, false) => Ok(Selector::Tags(tags)),
            _ => Err("The workspaces block needs either a name or tags; or else set TF_WORKSPACE.".into()),
        }
    }

    /// The service's name for a command's workspace, or why there is none.
    pub fn remote_name(&self, workspace: &str) -> Result<String, String> {
        match (self, workspace) {
            (Selector::AsDefault(name), DEFAULT_WORKSPACE) => Ok(name.clone()),
            (Selector::AsDefault(name), _) => {
                Err(format!("The backend names the one workspace {name:?}, so only the default one can be selected."))
            }
            (Selector::Name(name), _) if name == workspace => Ok(name.clone()),
            (Selector::Name(name), _) => Err(format!(
                "The cloud block names the workspace {name:?}, and not {workspace:?}. `hectare init` selects it."
            )),
            (Selector::Prefix(_) | Selector::Tags(_), DEFAULT_WORKSPACE) => Err(
                "This backend has no default workspace. Choose one with `hectare workspace select`, or make one with \
                 `hectare workspace new`."
                    .into(),
            ),
            (Selector::Prefix(prefix), _) => Ok(format!("{prefix}{workspace}")),
            (Selector::Tags(_), _) => Ok(workspace.into()),
        }
    }

    /// The last part of the state's name on a cluster.
    pub fn describe(&self) -> String {
        let tag = |(key, value): (&String, &Option<String>)| match value {
            Some(value) => format!("{key}={value}"),
            None => key.clone(),
        };
        match self {
            Selector::AsDefault(name) | Selector::Name(name) => name.clone(),
            Selector::Prefix(prefix) => format!("prefix:{prefix}"),
            Selector::Tags(tags) => format!("tags:{}", Vec::from_iter(tags.iter().map(tag)).join(",")),
        }
    }
}

impl Settings {
    /// Says why the backend cannot have a workspace of this name. Settings that are incomplete pass.
    pub fn check_workspace(&self, workspace: &str) -> Result<(), String> {
        self.selector().map_or(Ok(()), |selector| selector.remote_name(workspace).map(drop))
    }

    /// The one workspace that a `cloud` block names, which stands where other backends have their default one.
    pub fn named_workspace(&self) -> Option<String> {
        match self.selector()? {
            Selector::Name(name) => Some(name),
            _ => None,
        }
    }

    /// Goes by what is given, and by no variable.
    pub(crate) fn hostname(&self) -> String {
        let given = self.given("hostname").and_then(|it| it.as_str()).filter(|it| !it.is_empty());
        given.unwrap_or(USUAL_HOST).trim_end_matches(":443").to_lowercase()
    }

    /// A `cloud` block that chooses no workspaces means the one in `TF_WORKSPACE`.
    pub(super) fn pin_workspace(&mut self) {
        let chooses = ["workspaces.name", "workspaces.tags"].iter().any(|name| self.given(name).is_some());
        if let Some(name) = variable("TF_WORKSPACE").filter(|_| !chooses) {
            self.arguments.entry("workspaces").or_insert_with(|| serde_json::json!({}))["name"] = name.into();
        }
    }

    fn selector(&self) -> Option<Selector> {
        self.kind.is_hosted().then(|| Selector::of(&self.pinned()).ok())?
    }
}
