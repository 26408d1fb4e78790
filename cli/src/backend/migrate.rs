//! Noticing that the backend's settings have changed, and carrying the states over.

use hectare_model::State;
use hectare_store::{Settings, Store, commit, holds_anything};

use super::choice::{Choice, in_force, record_first_use};
use super::lock::locked;
use super::place::{Place, is_same_file};
use super::workspace::counterpart;
use crate::context::Context;
use crate::failure::{Result, failed};
use crate::flags;
use crate::project::Project;

/// The backend in force. A first use needs no `init`.
pub(super) fn settled(context: Context, project: &Project) -> Result<(Settings, Place)> {
    let (settings, is_first_use) = in_force(context, project)?;
    let cipher = &project.encryption(context)?.state;
    if !is_first_use {
        return Place::open(&settings, cipher, context.workdir).map(|place| (settings, place));
    }
    let place = Place::open(&settings, cipher, context.workdir)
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
    let cipher = &project.encryption(context)?.state;
    let new = Place::open(&choice.settings, cipher, workdir)?;
    // Settings that do not work are not recorded, so that correcting them is no change of backend.
    new.backend().workspaces().await?;
    if !args.is_on(flags::MIGRATE_STATE) && !args.is_on(flags::FORCE_COPY) {
        choice.require_unchanged(context)?;
    }
    if let Some(old) = choice.former(context) {
        copy_states(context, (&old, &Place::open(&old, cipher, workdir)?), (&choice.settings, &new)).await?;
    }
    choice.record(workdir)
}

/// Copies every workspace's state. The old states stay where they are.
async fn copy_states(
    context: Context<'_>,
    (old_settings, old): (&Settings, &Place),
    (new_settings, new): (&Settings, &Place),
) -> Result {
    for workspace in old.backend().workspaces().await? {
        let target = counterpart(&workspace, old_settings, new_settings);
        let from = old.address(&workspace)?;
        let to = new.address(&target)?;
        let source = old.backend().store(&workspace)?;
        if new_settings.check_workspace(&target).is_err() {
            if source.read().await?.as_ref().is_some_and(holds_anything) {
                let detail = format!("The new backend cannot have a workspace {target:?}, for the state in {from}.");
                return Err(failed("Cannot copy the state", detail).hint(
                    "put the old block back, and copy it with `state pull` and `workspace new -state=FILE NAME`",
                ));
            }
        } else if !is_same_file(from.as_ref(), to.as_ref()) {
            new.backend().create_workspace(&target).await?;
            copy_state(context, (&*source, &from), (&*new.backend().store(&target)?, &to)).await?;
            context.ui.report(old.warn_of_variables_left(&workspace).await?);
        }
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
