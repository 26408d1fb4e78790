//! `workspace`: several states for one configuration.

use std::sync::Arc;

use hectare_lang::Diagnostic;
use hectare_model::{Mode, State};
use hectare_store::Backend;
use serde_json::json;

use super::state::{read_state, save};
use crate::backend::locked;
use crate::context::Context;
use crate::dispatch;
use crate::failure::{Result, failed};
use crate::flags;
use crate::render::counted;
use crate::workdir::{DEFAULT_WORKSPACE, Workdir, check_workspace_name};

pub async fn list(context: Context<'_>) -> Result {
    let names = dispatch::backend(context).await?.workspaces().await?;
    let entries: Vec<_> =
        names.iter().map(|it| json!({"name": it, "is_current": *it == context.workdir.workspace})).collect();
    context.ui.print_json(&json!({"format_version": "1.0", "workspaces": entries, "diagnostics": []}))?;
    let line = |name: &String| format!("{} {name}\n", if *name == context.workdir.workspace { '*' } else { ' ' });
    context.ui.say(&names.iter().map(line).collect::<String>())
}

pub async fn show(context: Context<'_>) -> Result {
    context.ui.say(&context.workdir.workspace)
}

pub async fn new(context: Context<'_>) -> Result {
    let name = selectable(context)?;
    let seed = match context.args.value(flags::SEED_STATE) {
        Some(path) => Some(read_state(context, path).await?),
        None => None,
    };
    let backend = dispatch::backend(context).await?;
    if backend.workspaces().await?.iter().any(|existing| existing == name) {
        return Err(
            failed(format!("Workspace {name:?} already exists"), "").hint("`hectare workspace select` selects it")
        );
    }
    backend.create_workspace(name).await?;
    if let Some(seed) = seed {
        let store = backend.store(name)?;
        locked(context, &*store, "workspace-new", async |_| save(&*store, seed).await).await?;
    }
    context.workdir.select(name)?;
    context.ui.say_success(&format!("Created and switched to workspace {name:?}!"))
}

pub async fn select(context: Context<'_>) -> Result {
    let name = selectable(context)?;
    let backend = dispatch::backend(context).await?;
    match require(&backend, name).await {
        Err(_) if context.args.is_on(flags::OR_CREATE) => return new(context).await,
        found => found?,
    }
    context.workdir.select(name)?;
    context.ui.say_success(&format!("Switched to workspace {name:?}."))
}

pub async fn delete(context: Context<'_>) -> Result {
    let name = context.args.operands[0].as_str();
    let refuse = |why: String| failed(format!("Cannot delete the workspace {name:?}"), why);
    let backend = dispatch::backend(context).await?;
    require(&backend, name).await?;
    if name == DEFAULT_WORKSPACE {
        return Err(refuse("The default workspace always exists.".into()));
    }
    if name == context.workdir.workspace {
        return Err(refuse("It is selected.".into()).hint("select another one first"));
    }
    let check_empty = async |state: Option<State>| {
        let state = state.unwrap_or_default();
        let managed = state.instances().filter(|(addr, ..)| addr.resource.mode == Mode::Managed).count();
        match managed + state.doubts.len() {
            count if count == 0 || context.args.is_on(flags::FORCE) => Ok(()),
            count => Err(refuse(format!("Its state holds {}, which would be forgotten.", counted(count, "object")))
                .hint("destroy them first, or use -force")),
        }
    };
    locked(context, &*backend.store(name)?, "workspace-delete", check_empty).await?;
    backend.delete_workspace(name).await?;
    context.ui.say_success(&format!("Deleted workspace {name:?}!"))
}

fn selectable<'a>(context: Context<'a>) -> Result<&'a str> {
    let name = &context.args.operands[0];
    check_workspace_name(name)?;
    match Workdir::forced_workspace(context.environment).filter(|forced| forced != name) {
        Some(forced) => {
            Err(failed("Cannot select a workspace", format!("TF_WORKSPACE selects {forced:?}; unset it first.")))
        }
        None => Ok(name),
    }
}

async fn require(backend: &Arc<dyn Backend>, name: &str) -> Result {
    let names = backend.workspaces().await?;
    if names.iter().any(|existing| existing == name) {
        return Ok(());
    }
    let error = Diagnostic::error(format!("Workspace {name:?} does not exist"), "");
    Err(error.hint("`hectare workspace new` makes one").suggest(name, &names).into())
}
