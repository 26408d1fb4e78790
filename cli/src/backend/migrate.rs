//! Noticing that the backend's settings have changed, and carrying the states over.

use hectare_model::State;
use hectare_store::{Settings, Store, commit, holds_anything};

use super::choice::{Choice, in_force, record_first_use};
use super::lock::locked;
use super::place::{Place, is_same_file};
use crate::context::Context;
use crate::failure::{Result, failed};
use crate::flags;
use crate::project::Project;

/// The backend in force. A first use needs no `init`.
pub(super) fn settled(context: Context, project: &Project) -> Result<(Settings, Place)> {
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
pub async fn initialise(context: Context<'_>, project: &Project) -> Result {
    let Context { args, workdir, .. } = context;
    args.at_most_one(&[&flags::RECONFIGURE, &flags::MIGRATE_STATE])?;
    let choice = Choice::of_init(context, project)?;
    if choice.is_settled {
        return Ok(());
    }
    let new = Place::open(&choice.settings, workdir)?;
    // Settings that do not work are not recorded, so that correcting them is no change of backend.
    new.backend().workspaces().await?;
    if !args.is_on(flags::MIGRATE_STATE) && !args.is_on(flags::FORCE_COPY) {
        choice.require_unchanged(context)?;
    }
    if let Some(old) = choice.former(context) {
        copy_states(context, &Place::open(&old, workdir)?, &new).await?;
    }
    choice.record(workdir)
}

/// Copies every workspace's state. The old states stay where they are.
async fn copy_states(context: Context<'_>, old: &Place, new: &Place) -> Result {
    for workspace in old.backend().workspaces().await? {
        let from = old.address(&workspace)?;
        let to = new.address(&workspace)?;
        if is_same_file(from.as_ref(), to.as_ref()) {
            continue;
        }
        new.backend().create_workspace(&workspace).await?;
        let source = old.backend().store(&workspace)?;
        let destination = new.backend().store(&workspace)?;
        copy_state(context, (&*source, &from), (&*destination, &to)).await?;
    }
    Ok(())
}

/// Each store comes with what to call it.
async fn copy_state(
    context: Context<'_>,
    (source, from): (&dyn Store, &str),
    (destination, to): (&dyn Store, &str),
) -> Result {
    let copy = async |state: Option<State>| {
        let Some(mut state) = state.filter(holds_anything) else { return Ok(()) };
        let write = async |present: Option<State>| {
            // An earlier move left this copy behind.
            if present.as_ref().is_some_and(|present| is_later(present, &state)) {
                return context.ui.say(&format!("Did not copy {from}, since {to} is a later version of it."));
            }
            let loss =
                if present.as_ref().is_some_and(holds_anything) { ", in place of the state that is there" } else { "" };
            let explanation = format!("{from} would be copied to {to}{loss}.");
            let question = "Do you want to copy the existing state to the new backend?";
            if context.args.is_on(flags::FORCE_COPY)
                || context.ui.confirm(question, &explanation, flags::FORCE_COPY).await?
            {
                let carried = hectare_edit::carry_doubts(&present.unwrap_or_default(), &mut state);
                carried.map_err(|clash| failed("Cannot copy the state", clash.to_string()))?;
                commit(destination, state).await?;
                context.ui.say(&format!("Copied {from} to {to}."))?;
            }
            Ok(())
        };
        locked(context, destination, "init", write).await
    };
    locked(context, source, "init", copy).await
}

fn is_later(state: &State, other: &State) -> bool {
    state.revision.lineage == other.revision.lineage && state.revision.serial > other.revision.serial
}
