//! The routes that need no token: signing in, and what a cloud reads to trust the runs' tokens.

use axum::Json;
use axum::extract::State;
use hectare_proto::cluster::{SignInAnswer, SignInAttempt};
use serde::Deserialize;
use serde_json::json;
use tonic::Status;

use super::{Web, WebResult};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Attempt {
    redirect_uri: String,
    code: String,
    verifier: String,
    nonce: String,
}

pub(super) async fn issuer(State(web): State<Web>) -> WebResult {
    Ok(Json(json!({"issuer": web.api.parts.sign_in.issuer_for_people()})))
}

pub(super) async fn begin(State(web): State<Web>, Json(given): Json<Attempt>) -> WebResult {
    let SignInAttempt { url, state, verifier, nonce, redirect_uri } =
        web.api.parts.sign_in.begin(given.redirect_uri).await?;
    Ok(Json(json!({"url": url, "state": state, "verifier": verifier, "nonce": nonce, "redirect_uri": redirect_uri})))
}

/// The page gets no refresh token, which would outlast its tab.
pub(super) async fn finish(State(web): State<Web>, Json(given): Json<Attempt>) -> WebResult {
    let Attempt { redirect_uri, code, verifier, nonce } = given;
    let attempt = Some(SignInAttempt { verifier, nonce, redirect_uri, ..SignInAttempt::default() });
    Ok(Json(json!({"token": web.api.parts.sign_in.finish(SignInAnswer { attempt, code }).await?.token})))
}

pub(super) async fn metadata(State(web): State<Web>) -> WebResult {
    Ok(Json(web.api.parts.runs.identities.metadata().ok_or_else(no_identities)?))
}

pub(super) async fn keys(State(web): State<Web>) -> WebResult {
    let keys = web.api.parts.runs.identities.public_keys().await;
    Ok(Json(keys.map_err(|error| Status::unavailable(format!("{error:#}")))?.ok_or_else(no_identities)?))
}

fn no_identities() -> Status {
    Status::not_found("this cluster's runs have no tokens, since its file has no identity block")
}
