//! `state hold` and `state release`: freezing a cluster's state by hand.

use crate::cluster::Cluster;
use crate::context::Context;
use crate::failure::{Result, failed};
use crate::project::Project;

pub async fn hold(context: Context<'_>) -> Result {
    cluster(context).await?.hold(context.args.operands[0].clone()).await?;
    context.ui.say("The state is on hold. Applies that are under way will finish, and nothing else can change it.")
}

pub async fn release(context: Context<'_>) -> Result {
    let was_held = cluster(context).await?.release().await?;
    context.ui.say(if was_held { "The hold has ended." } else { "The state was not on hold." })
}

async fn cluster(context: Context<'_>) -> Result<Cluster<'_>> {
    let embedded = || failed("No cluster", "Only a cluster can hold a state, and HECTARE_COORDINATOR is not set.");
    Cluster::of_project(context, &Project::load_root(context)?).await?.ok_or_else(embedded)
}
