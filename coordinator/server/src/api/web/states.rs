//! The routes about states: their locks, doubts, drift and history. None gives a state's contents.

use std::collections::HashMap;

use axum::Json;
use axum::extract::{Extension, Query, State};
use hectare_json::cluster as json;
use hectare_proto::cluster::coordinator_server::Coordinator as _;
use hectare_proto::cluster::{Role, StateRef};
use serde::Deserialize;
use serde_json::json;

use super::{Token, Web, WebResult, call};
use crate::states::Holder;

#[derive(Deserialize)]
pub(super) struct StateQuery {
    state: String,
    workspace: String,
}

pub(super) async fn list(State(web): State<Web>, Extension(caller): Token) -> WebResult {
    caller.require(Role::View)?;
    let states = &web.api.parts.states;
    let (heads, locks, doubts) = tokio::try_join!(states.all(), states.held_locks(), states.doubts())?;
    let heads: HashMap<_, _> = heads.into_iter().collect();
    let mut writers: HashMap<_, Vec<_>> = HashMap::new();
    locks.into_iter().for_each(|(state, lock)| writers.entry(state).or_default().push(lock));
    let holds = states.holds.all();
    let doubts: HashMap<_, _> = doubts.iter().map(|doubts| (&doubts.state, &doubts.addresses)).collect();
    // A state is locked before it is first written.
    let mut listed: Vec<_> =
        heads.keys().chain(writers.keys()).chain(holds.keys()).filter(|it| caller.may(Role::View, &it.name)).collect();
    listed.sort_by_key(|state| (&state.name, &state.workspace));
    listed.dedup();
    let describe = |state: &StateRef| {
        let locks = writers.get(state).into_iter().flatten().map(|lock| {
            let run = Holder::run_in(lock);
            let holding = run.and_then(|id| web.api.parts.runs.find_live(id)?.info().holding);
            json!({"run": run, "operation": lock.operation, "who": lock.who, "since": json::time(lock.since), "holding": holding})
        });
        let locks = Vec::from_iter(locks);
        let hold =
            holds.get(state).map(|it| json!({"reason": it.reason, "who": it.who, "since": json::time(it.since)}));
        let in_doubt: Vec<_> = doubts.get(state).into_iter().copied().flatten().map(ToString::to_string).collect();
        let version = heads.get(state).and_then(Option::as_ref).map(json::version);
        let copy = states.origins.get(state).and_then(|binding| {
            Some(json!({"place": binding.copy_place()?.object, "trouble": binding.trouble(state)}))
        });
        let watch = web.api.parts.runs.watches.get(state).map(|watch| watch.memory().status().word());
        json!({"watch": watch, "state": state.name, "workspace": state.workspace, "version": version, "lock": locks.first(),
            "locks": locks, "hold": hold, "in_doubt": in_doubt, "copy": copy})
    };
    Ok(Json(listed.into_iter().map(describe).collect()))
}

pub(super) async fn history(State(web): State<Web>, token: Token, Query(which): Query<StateQuery>) -> WebResult {
    let state = StateRef { name: which.state, workspace: which.workspace };
    let listed = web.api.list_versions(call(token, state)).await?.into_inner();
    Ok(Json(listed.versions.iter().map(json::version).collect()))
}

pub(super) async fn drift(State(web): State<Web>, Extension(caller): Token) -> WebResult {
    Ok(Json(web.api.watches_seen_by(&caller)?.iter().map(json::watch).collect()))
}
