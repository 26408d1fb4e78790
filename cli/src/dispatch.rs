//! Chooses what carries out a command's work: a cluster if one is named, and else this process.

use std::sync::Arc;

use hectare_model::Plan;
use hectare_store::{Backend, Store};

use crate::backend::Location;
use crate::cluster::{self, Cluster};
use crate::context::Context;
use crate::embedded::Embedded;
use crate::executor::Executor;
use crate::failure::Result;
use crate::project::Project;

/// The executor for the state that the configuration names.
pub async fn open<'a>(context: Context<'a>, project: &Project) -> Result<Box<dyn Executor + 'a>> {
    if let Some(cluster) = Cluster::of_project(context, project).await? {
        return Ok(Box::new(cluster));
    }
    Ok(Box::new(Embedded::new(context, Location::of_project(context, project)?)))
}

/// The executor for the state that a saved plan was made from. `project` is the plan's own.
pub async fn open_for_plan<'a>(context: Context<'a>, plan: &Plan, project: &Project) -> Result<Box<dyn Executor + 'a>> {
    if let Some(cluster) = Cluster::of_plan(context, plan, project).await? {
        return Ok(Box::new(cluster));
    }
    Ok(Box::new(Embedded::new(context, Location::of_plan(context, plan, project)?)))
}

/// Settles where the states live, for `init`.
pub async fn initialise(context: Context<'_>, project: &Project) -> Result<Arc<dyn Backend>> {
    if cluster::is_chosen(context.environment) {
        return cluster::initialise(context, project).await;
    }
    cluster::refuse_flags_of_init(context.args)?;
    crate::backend::initialise(context, project).await?;
    Ok(open(context, project).await?.backend())
}

/// The states, for commands that need no more of the configuration than where those are.
pub async fn backend(context: Context<'_>) -> Result<Arc<dyn Backend>> {
    Ok(open(context, &Project::load_root(context)?).await?.backend())
}

/// The selected workspace's state.
pub async fn store(context: Context<'_>) -> Result<Arc<dyn Store>> {
    Ok(backend(context).await?.store(&context.workdir.workspace)?)
}
