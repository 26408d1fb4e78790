//! A cluster's plan holds only what it changes or reads. The rest is in its base, the state that it was made from. A
//! saved plan of a small state carries that along; for a large one, the coordinator keeps it.

use hectare_client::Connection;
use hectare_model::{Plan, State};
use hectare_proto::cluster::{self as wire, PlanFiles, RunRef};
use prost::Message;
use tonic::Code;

use super::client::{Client, cluster_failed};
use crate::context::Context;
use crate::failure::{Result, failed, sentence};

/// In instances. Up to this, carrying the base costs a fraction of a second.
const LARGEST_CARRIED: u64 = 20_000;
const SUMMARY: &str = "Cannot show the whole plan";

pub(super) async fn carry_if_small(plan: &mut Plan, client: &Client) -> Result {
    if plan.delta.as_ref().is_some_and(|delta| (1..=LARGEST_CARRIED).contains(&delta.base_size)) {
        plan.base = fetch(plan, &client.connection).await?.unwrap_or_default().encode_to_vec().into();
    }
    Ok(())
}

/// The plan with its unchanged objects too.
pub async fn whole_plan(context: Context<'_>, plan: Plan) -> Result<Plan> {
    let Some(size) = plan.delta.as_ref().map(|delta| delta.base_size) else { return Ok(plan) };
    let base = if size == 0 {
        State { revision: plan.prior.revision.clone(), ..State::default() }
    } else if plan.base.is_empty() {
        from_coordinator(context, &plan).await?.unpack().map_err(cluster_failed)?
    } else {
        wire::State::decode(plan.base.clone()).map_err(cluster_failed)?.unpack().map_err(cluster_failed)?
    };
    plan.join(base).map_err(|error| failed(SUMMARY, sentence(error)))
}

async fn from_coordinator(context: Context<'_>, plan: &Plan) -> Result<wire::State> {
    if !super::is_chosen(context.environment) {
        let detail = format!(
            "Of a state with more than {LARGEST_CARRIED} objects, a plan holds only what it changes or reads. The rest is \
             on the cluster, and HECTARE_COORDINATOR is not set."
        );
        return Err(failed(SUMMARY, detail));
    }
    let base = fetch(plan, &Client::connect(context).await?.connection).await?;
    base.ok_or_else(|| {
        failed(SUMMARY, "The cluster no longer keeps the state that it was made from. It can still be applied.")
            .hint("plan again; `hectare show` without -json lists its changes")
    })
}

async fn fetch(plan: &Plan, connection: &Connection) -> Result<Option<wire::State>> {
    let id = PlanFiles::decode(plan.files.clone()).map_err(cluster_failed)?.run;
    match connection.coordinator().read_base(RunRef::of(id)).await {
        Err(status) if status.code() == Code::NotFound => Ok(None),
        read => Ok(read?.into_inner().state),
    }
}
