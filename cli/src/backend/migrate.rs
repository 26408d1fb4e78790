//! Noticing that the backend's settings have changed, and carrying the states over.

use std::path::Path;

use hectare_model::State;
use hectare_store::{BackendKind, Settings, Store, commit, holds_anything};

use super::choice::{Choice, in_force, record_first_use};
use super::place::{Place, local_paths};
use crate::commands::Context;
use crate::engine::locked;
use crate::failure::Outcome;
use crate::project::Project;

/// The backend in force. A first use needs no `init`.
pub(super) fn settled(context: Context, project: &Project) -> Outcome<(Settings, Place)> {
    let (settings, is_first_use) = in_force(context, project)?;
    if !is_first_use {
        return Place::open(&settings, context.workdir).map(|place| (settings, place));
    }
    let place = Place::open(&settings, context.workdir)
        .map_err(|it| it.hint("`hectare init -backend-config` adds to the block"))?;
    record_first_use(&settings, context.workdir)?;
    Ok((settings, place))
}

/// The backend's part of `init`.
pub async fn initialise(context: Context<'_>, project: &Project) -> Outcome {
    let Context { args, workdir, .. } = context;
    args.at_most_one(&["reconfigure", "migrate-state"])?;
    let choice = Choice::of_init(context, project)?;
    if choice.is_settled {
        return Ok(());
    }
    let new = Place::open(&choice.settings, workdir)?;
    // Settings that do not work are not recorded, so that correcting them is no change of backend.
    new.backend().workspaces().await?;
    if !args.is_on("migrate-state") && !args.is_on("force-copy") {
        choice.require_unchanged(context)?;
    }
    if let Some(old) = choice.former(context) {
        copy_states(context, &Place::open(&old, workdir)?, &new).await?;
    }
    choice.record(workdir)
}

/// New credentials move no state. An address that holds a credential is secret too, but may move one.
pub(super) fn is_same_backend(old: &Settings, new: &Settings) -> bool {
    old.without_secrets() == new.without_secrets() && old.arguments().get("address") == new.arguments().get("address")
}

/// The old states stay where they are.
async fn copy_states(context: Context<'_>, old: &Place, new: &Place) -> Outcome {
    for workspace in old.backend().workspaces().await? {
        let (from, to) = (old.address(&workspace)?, new.address(&workspace)?);
        if is_same_file(from.as_ref(), to.as_ref()) {
            continue;
        }
        new.backend().create_workspace(&workspace).await?;
        let (source, destination) = (old.backend().store(&workspace)?, new.backend().store(&workspace)?);
        copy_state(context, (&*source, &from), (&*destination, &to)).await?;
    }
    Ok(())
}

/// Each store comes with what to call it.
async fn copy_state(
    context: Context<'_>,
    (source, from): (&dyn Store, &str),
    (destination, to): (&dyn Store, &str),
) -> Outcome {
    let copy = async |state: Option<State>| {
        let Some(state) = state.filter(holds_anything) else { return Ok(()) };
        let write = async |present: Option<State>| {
            // An earlier move left this copy behind.
            if present.as_ref().is_some_and(|present| is_later(present, &state)) {
                return context.ui.say(&format!("Did not copy {from}, since {to} is a later version of it."));
            }
            let loss =
                if present.as_ref().is_some_and(holds_anything) { ", in place of the state that is there" } else { "" };
            let explanation = format!("{from} would be copied to {to}{loss}.");
            let question = "Do you want to copy the existing state to the new backend?";
            if context.args.is_on("force-copy") || context.ui.confirm(question, &explanation, "-force-copy").await? {
                commit(destination, state).await?;
                context.ui.say(&format!("Copied {from} to {to}."))?;
            }
            Ok(())
        };
        locked(context, destination, "init", write).await
    };
    locked(context, source, "init", copy).await
}

pub(super) fn strands_a_state(block: &Settings) -> bool {
    let usual = local_paths(&Settings::default());
    if block.kind() != BackendKind::Local {
        // The peers leave an empty file when they have moved a state away.
        return usual[0].metadata().is_ok_and(|file| file.len() > 0) || usual[1].exists();
    }
    usual.iter().zip(local_paths(block)).any(|(usual, named)| usual.exists() && !is_same_file(usual, &named))
}

fn is_later(state: &State, other: &State) -> bool {
    state.revision.lineage == other.revision.lineage && state.revision.serial > other.revision.serial
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    a == b || a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}
