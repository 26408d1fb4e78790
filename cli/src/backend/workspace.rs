//! Which workspace is selected where a hosted backend has no default one.

use hectare_store::{Backend, Settings};

use super::choice::{Choice, recorded_settings};
use crate::context::{CommandKind, Context};
use crate::failure::{Result, failed};
use crate::project::Project;
use crate::workdir::{DEFAULT_WORKSPACE, Workdir, check_workspace_name};

/// Refuses a workspace that the backend cannot have, except to the commands that choose one.
pub fn require_workspace(context: Context, settings: &Settings) -> Result {
    match settings.check_workspace(&context.workdir.workspace) {
        Err(why) if !matches!(context.command, CommandKind::Init | CommandKind::Workspace) => {
            Err(failed("No workspace is selected", why))
        }
        _ => Ok(()),
    }
}

/// The workspace that `init` is to select in place of the present one. It is the one that a `cloud` block names, or
/// the default one when `init` copies that state to a backend which has such a one.
pub fn workspace_after_init(context: Context, project: &Project, copies_states: bool) -> Result<Option<String>> {
    let is_free = Workdir::forced_workspace(context.environment).is_none();
    let Some(choice) = is_free.then(|| Choice::of_init(context, project).ok()).flatten() else { return Ok(None) };
    let selected = &context.workdir.workspace;
    let after = match (choice.settings.named_workspace(), choice.former(context)) {
        (Some(name), _) => name,
        (None, Some(former)) if copies_states => counterpart(selected, &former, &choice.settings),
        (None, _) => return Ok(None),
    };
    check_workspace_name(&after).map(|()| Some(after).filter(|after| after != selected))
}

/// The backend's only workspace, if the selected one is none that it can have. The peers' `init` selects that too.
pub async fn only_workspace(context: Context<'_>, backend: &dyn Backend) -> Option<String> {
    let settings = recorded_settings(context.workdir).ok()?;
    let is_free = Workdir::forced_workspace(context.environment).is_none();
    settings.check_workspace(&context.workdir.workspace).err().filter(|_| is_free)?;
    let mut names = backend.workspaces().await.ok()?;
    names.retain(|name| settings.check_workspace(name).is_ok());
    <[String; 1]>::try_from(names).ok().map(|[only]| only)
}

/// The workspace of the `new` backend that takes the state of this one of the `old`.
pub fn counterpart(workspace: &str, old: &Settings, new: &Settings) -> String {
    let main = |settings: &Settings| settings.named_workspace().unwrap_or(DEFAULT_WORKSPACE.into());
    if workspace == main(old) && new.check_workspace(&main(new)).is_ok() { main(new) } else { workspace.into() }
}
