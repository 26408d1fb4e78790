//! The routes about single objects, which the inventory answers.

use axum::Json;
use axum::extract::{Extension, Query, State};
use hectare_proto::cluster::Role;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tonic::Status;

use super::{Token, Web, WebResult};

const MOST_FOUND: usize = 100;
const MOST_LISTED: usize = 1000;
const OWN: &str = "state = ?1 AND workspace = ?2";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Search {
    search: String,
}

#[derive(Deserialize)]
pub(super) struct Which {
    state: String,
    workspace: String,
    address: String,
}

/// An address holds its type, so the two are searched at once. An object with that very id comes first.
pub(super) async fn search(State(web): State<Web>, token: Token, Query(Search { search }): Query<Search>) -> WebResult {
    let select = "SELECT state, workspace, address, type, id FROM resources";
    let sql = format!(
        "{select} WHERE id = ?1 UNION ALL {select} WHERE id IS NOT ?1 \
         AND (instr(lower(address), lower(?1)) OR instr(lower(id), lower(?1))) LIMIT {}",
        MOST_FOUND + 1
    );
    let (mut objects, warnings) = web.rows(&token, sql, &[search.trim()]).await?;
    let has_more = objects.len() > MOST_FOUND;
    objects.truncate(MOST_FOUND);
    Ok(Json(json!({"objects": objects, "has_more": has_more, "warnings": warnings})))
}

/// An object that has been destroyed still has its history.
pub(super) async fn show(State(web): State<Web>, token: Token, Query(which): Query<Which>) -> WebResult {
    token.require_on(Role::Read, &which.state)?;
    let which = [which.state.as_str(), &which.workspace, &which.address];
    let of_object = |table: &str, rest: &str| format!("SELECT * FROM {table} WHERE {OWN} AND address = ?3 {rest}");
    let dependents = format!(
        "SELECT address FROM dependencies WHERE {OWN} \
         AND depends_on = (SELECT block FROM resources WHERE {OWN} AND address = ?3) ORDER BY address LIMIT {MOST_LISTED}"
    );
    let ((objects, _), (drift, _), (dependents, _), (history, _)) = tokio::try_join!(
        web.rows(&token, of_object("resources", ""), &which),
        web.rows(&token, of_object("drift", ""), &which),
        web.rows(&token, dependents, &which),
        web.rows(&token, of_object("changes", "ORDER BY run DESC"), &which),
    )?;
    let dependents = Vec::from_iter(dependents.iter().map(|row| &row["address"]));
    Ok(Json(json!({"object": objects.first(), "drift": drift.first(), "dependents": dependents, "history": history})))
}

impl Web {
    /// With the warnings of what they may lack.
    async fn rows(
        &self,
        Extension(caller): &Token,
        sql: String,
        parameters: &[&str],
    ) -> WebResult<(Vec<Map<String, Value>>, Vec<String>)> {
        let parameters = parameters.iter().map(ToString::to_string).collect();
        let table = self.api.parts.inventory.query(caller.clone(), sql, parameters).await?;
        let rows: Vec<Vec<Value>> =
            serde_json::from_str(&table.rows).map_err(|error| Status::internal(error.to_string()))?;
        Ok((rows.into_iter().map(|row| table.columns.iter().cloned().zip(row).collect()).collect(), table.warnings))
    }
}
