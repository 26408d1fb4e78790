//! Noticing that the backend's settings have changed, and carrying the states over.

use std::path::Path;
use std::sync::Arc;

use hectare_model::State;
use hectare_store::{Backend, BackendKind, Settings, Store, commit};

use super::place::{Place, local_paths};
use super::settings::{Record, declared, needs_init, override_with};
use crate::commands::Context;
use crate::engine::locked;
use crate::failure::{Outcome, failed};
use crate::project::Project;

/// The backend in force. A change that could leave a state behind needs `init`; a first use does not.
pub(super) fn settled(context: Context, project: &Project) -> Outcome<(Settings, Place)> {
    let workdir = context.workdir;
    match (declared(project, workdir)?, Record::read(workdir)?) {
        (None, None) => Ok((Settings::default(), Place::usual())),
        (Some(block), Some(record)) if record.fits(&block) => {
            Place::open(&record.settings, workdir).map(|place| (record.settings, place))
        }
        (Some(_), Some(_)) => Err(needs_init("The backend block has changed since the last `init`.")),
        (None, Some(_)) => Err(needs_init("The backend block has been removed since the last `init`.")),
        (Some(block), None) if strands_a_state(&block) => {
            Err(needs_init("The backend block names another place than the one where this folder has a state."))
        }
        (Some(block), None) => {
            let place = Place::open(&block, workdir)
                .map_err(|it| it.hint("`hectare init -backend-config` adds to the block"))?;
            Record::write(Some(&Record { settings: block.clone(), declared: Some(block.clone()) }), workdir)?;
            Ok((block, place))
        }
    }
}

/// The backend's part of `init`.
pub async fn initialise(context: Context<'_>, project: &Project) -> Outcome {
    let Context { args, workdir, .. } = context;
    args.at_most_one(&["reconfigure", "migrate-state"])?;
    let declared = declared(project, workdir)?;
    let record = if args.is_on("reconfigure") { None } else { Record::read(workdir)? };
    let overrides: Vec<_> = args.values("backend-config").filter(|given| !given.is_empty()).collect();
    let mut settings = match (&declared, &record) {
        (Some(block), Some(record)) if overrides.is_empty() && record.fits(block) => return Ok(()),
        (None, _) if !overrides.is_empty() => {
            return Err(failed("Missing backend block", "-backend-config needs a backend block to add to."));
        }
        (None, None) if !args.is_on("reconfigure") => return Ok(()),
        (block, _) => block.clone().unwrap_or_default(),
    };
    overrides.into_iter().try_for_each(|given| override_with(&mut settings, given, context))?;
    let old = record.as_ref().map(|record| record.settings.clone()).unwrap_or_default();
    let new = Place::open(&settings, workdir)?;
    // Settings that do not work are not recorded, so that correcting them is no change of backend.
    new.backend().workspaces().await?;
    if !args.is_on("reconfigure") && !is_same_backend(&old, &settings) {
        if record.is_some() && !args.is_on("migrate-state") && !args.is_on("force-copy") {
            return Err(needs_init("The backend's settings differ from those of the last `init`."));
        }
        copy_states(context, &Place::open(&old, workdir)?, &new).await?;
    }
    Record::write(declared.map(|block| Record { settings, declared: Some(block) }).as_ref(), workdir)
}

/// New credentials move no state. An address that holds a credential is secret too, but may move one.
fn is_same_backend(old: &Settings, new: &Settings) -> bool {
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
pub async fn copy_state(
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

/// Where this folder's states are, or were, without a cluster.
pub fn without_cluster(context: Context, project: &Project) -> Outcome<Arc<dyn Backend>> {
    let declared = || declared(project, context.workdir).ok().flatten();
    let recorded = Record::read(context.workdir).ok().flatten().map(|record| record.settings);
    Ok(Place::open(&recorded.or_else(declared).unwrap_or_default(), context.workdir)?.backend())
}

pub fn holds_anything(state: &State) -> bool {
    !(state.resources.is_empty() && state.outputs.is_empty() && state.doubts.is_empty())
}

fn strands_a_state(block: &Settings) -> bool {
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
