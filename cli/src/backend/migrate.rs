//! Noticing that the backend's settings have changed, and carrying the states over.

use std::path::Path;
use std::sync::Arc;

use hectare_model::State;
use hectare_store::{Backend, Store, commit};

use super::settings::{Record, Settings, needs_init};
use crate::commands::Context;
use crate::engine::locked;
use crate::failure::{Outcome, failed};
use crate::project::Project;

/// The settings in force. A change that could leave a state behind needs `init`; a first use does not.
pub(super) fn settled(context: Context, project: &Project) -> Outcome<Settings> {
    match (Settings::declared(project, context.workdir)?, Record::read(context.workdir)?) {
        (None, None) => Ok(Settings::default()),
        (Some(block), Some(record)) if record.fits(&block) => Ok(record.settings),
        (Some(_), Some(_)) => Err(needs_init("The backend block has changed since the last `init`.")),
        (None, Some(_)) => Err(needs_init("The backend block has been removed since the last `init`.")),
        (Some(block), None) if strands_a_state(&block) => {
            Err(needs_init("The backend block names another place than the one where this folder has a state."))
        }
        (Some(block), None) => {
            Record::write(Some(&Record { settings: block.clone(), declared: Some(block.clone()) }), context.workdir)?;
            Ok(block)
        }
    }
}

/// The backend's part of `init`.
pub async fn initialise(context: Context<'_>, project: &Project) -> Outcome {
    let Context { args, workdir, .. } = context;
    args.at_most_one(&["reconfigure", "migrate-state"])?;
    let declared = Settings::declared(project, workdir)?;
    let record = if args.is_on("reconfigure") { None } else { Record::read(workdir)? };
    let overrides: Vec<_> = args.values("backend-config").filter(|given| !given.is_empty()).collect();
    let mut settings = match (&declared, &record) {
        (Some(block), Some(record)) if overrides.is_empty() && record.fits(block) => return Ok(()),
        (None, _) if !overrides.is_empty() => {
            return Err(failed(
                "Missing backend block",
                "-backend-config needs a `backend \"local\" {}` block to add to.",
            ));
        }
        (None, None) if !args.is_on("reconfigure") => return Ok(()),
        (block, _) => block.clone().unwrap_or_default(),
    };
    overrides.into_iter().try_for_each(|given| settings.override_with(given, context))?;
    let old = record.as_ref().map(|record| record.settings.clone()).unwrap_or_default();
    if old != settings && !args.is_on("reconfigure") {
        if record.is_some() && !args.is_on("migrate-state") && !args.is_on("force-copy") {
            return Err(needs_init("The backend's settings differ from those of the last `init`."));
        }
        copy_states(context, &old, &settings).await?;
    }
    Record::write(declared.map(|block| Record { settings, declared: Some(block) }).as_ref(), workdir)
}

/// The old files stay where they are.
async fn copy_states(context: Context<'_>, old: &Settings, new: &Settings) -> Outcome {
    let (old, new) = (old.open(), new.open());
    for workspace in old.workspaces().await? {
        let (from, to) = (old.state_path(&workspace)?, new.state_path(&workspace)?);
        if is_same_file(&from, &to) {
            continue;
        }
        new.create_workspace(&workspace).await?;
        let (source, destination) = (old.store(&workspace)?, new.store(&workspace)?);
        copy_state(context, (&*source, &from.to_string_lossy()), (&*destination, &to.to_string_lossy())).await?;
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
pub fn local_files(context: Context, project: &Project) -> Arc<dyn Backend> {
    let declared = || Settings::declared(project, context.workdir).ok().flatten();
    let recorded = Record::read(context.workdir).ok().flatten().map(|record| record.settings);
    Arc::new(recorded.or_else(declared).unwrap_or_default().open())
}

pub fn holds_anything(state: &State) -> bool {
    !(state.resources.is_empty() && state.outputs.is_empty() && state.doubts.is_empty())
}

fn strands_a_state(block: &Settings) -> bool {
    let mut places = Settings::default().places().map(Path::to_owned).into_iter().zip(block.places());
    places.any(|(usual, named)| usual.exists() && !is_same_file(&usual, named))
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    a == b || a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}
