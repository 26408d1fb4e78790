//! `workers`.

use hectare_json::cluster as json;
use hectare_proto::cluster::Empty;

use super::table::table;
use crate::cluster::Client;
use crate::context::Context;
use crate::failure::Result;

pub async fn list(context: Context<'_>) -> Result {
    let listed = Client::connect(context).await?.connection.coordinator().list_workers(Empty {}).await?.into_inner();
    table(context, &["name", "pool", "status", "slots", "tasks"], listed.workers.iter().map(json::worker).collect())
}
