//! Carries states onto a cluster, from one name to another, and off it again.

use std::sync::Arc;

use hectare_store::Backend;

use super::{Cluster, no_name, state_name};
use crate::backend::{self, copy_state, holds_anything};
use crate::commands::Context;
use crate::engine::Engine;
use crate::failure::{Outcome, failed};
use crate::project::Project;

/// In the data folder: the state's name at the last `init`.
const RECORD_FILE: &str = "cluster-state";

/// The backend's part of `init`, where a cluster is chosen.
pub async fn initialise(context: Context<'_>, project: &Project) -> Outcome<Arc<dyn Backend>> {
    let Context { args, workdir, ui, .. } = context;
    args.at_most_one(&["reconfigure", "migrate-state"])?;
    if args.values("backend-config").any(|given| !given.is_empty()) {
        return Err(failed(
            "Invalid option",
            "On a cluster there is no -backend-config; HECTARE_STATE names the state.",
        ));
    }
    let name = state_name(context, project)?;
    if args.is_on("migrate-state") || args.is_on("force-copy") {
        let former = std::fs::read_to_string(workdir.data.join(RECORD_FILE)).ok().filter(|former| !former.is_empty());
        let former = former.filter(|former| Some(former) != name.as_ref());
        if former.is_none() && name.is_none() {
            return Err(no_name());
        }
        copy_states(context, project, former, name.clone()).await?;
    } else if name.is_none() {
        return Err(no_name());
    }
    if name.is_none() {
        ui.say("To work with the local states, unset HECTARE_COORDINATOR.")?;
    }
    workdir.save(RECORD_FILE, name.as_deref().unwrap_or_default().as_bytes())?;
    Ok(open(context, project, name).await?.0)
}

/// A first run on a cluster would make anew all that a local state holds.
pub(super) async fn refuse_to_strand(cluster: &Cluster<'_>, project: &Project) -> Outcome {
    let local = backend::without_cluster(cluster.context, project)?.store(&cluster.context.workdir.workspace)?;
    if !local.read().await?.is_some_and(|state| holds_anything(&state)) {
        return Ok(());
    }
    let detail = format!("This folder has a local state, and the cluster has no state {} yet.", cluster.state());
    Err(failed("The state is not on the cluster", detail)
        .hint("`hectare init -migrate-state` copies it; or move the file away"))
}

/// No name stands for the local files. The old states stay where they are.
async fn copy_states(context: Context<'_>, project: &Project, from: Option<String>, to: Option<String>) -> Outcome {
    let ((old, from), (new, to)) = (open(context, project, from).await?, open(context, project, to).await?);
    for workspace in old.workspaces().await? {
        new.create_workspace(&workspace).await?;
        let from = format!("the workspace {workspace:?} of {from}");
        copy_state(context, (&*old.store(&workspace)?, &from), (&*new.store(&workspace)?, &to)).await?;
    }
    Ok(())
}

async fn open(context: Context<'_>, project: &Project, name: Option<String>) -> Outcome<(Arc<dyn Backend>, String)> {
    Ok(match name {
        Some(name) => (Cluster::open(context, name.clone()).await?.backend(), format!("the cluster's state {name:?}")),
        None => (backend::without_cluster(context, project)?, "this folder's backend".into()),
    })
}
