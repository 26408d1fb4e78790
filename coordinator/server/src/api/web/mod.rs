//! The web page and the JSON that it reads. Its files and the `public` routes need no token; every other route does.

mod digest;
mod objects;
mod outline;
mod public;
mod runs;
mod states;

use std::sync::Arc;

use axum::extract::{Extension, Request, State};
use axum::http::header::{self, HeaderValue};
use axum::http::{HeaderName, StatusCode};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use hectare_json::cluster as json;
use hectare_proto::cluster::coordinator_server::Coordinator as _;
use hectare_proto::cluster::{Empty, Role};
use serde_json::{Value, json};
use tonic::{Code, Status};

use self::digest::Digests;
use super::Api;
use crate::caller::Caller;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

#[derive(Clone)]
struct Web {
    api: Api,
    digests: Arc<Digests>,
}

type Token = Extension<Arc<Caller>>;
type WebResult<T = Json<Value>> = Result<T, Refusal>;

struct Refusal(Status);

pub(super) fn routes(api: Api) -> Router {
    let web = Web { api, digests: Digests::start() };
    let data = Router::new()
        .route("/token", get(token))
        .route("/workers", get(workers))
        .route("/states", get(states::list))
        .route("/history", get(states::history))
        .route("/drift", get(states::drift))
        .route("/objects", get(objects::search))
        .route("/object", get(objects::show))
        .route("/runs", get(runs::list))
        .route("/runs/{id}", get(runs::show))
        .route("/runs/{id}/timeline", get(runs::timeline))
        .route("/runs/{id}/plan", get(runs::plan))
        .route("/runs/{id}/plan/{part}", get(runs::plan_part))
        .route("/runs/{id}/approve", post(runs::approve))
        .route("/runs/{id}/cancel", post(runs::cancel))
        .layer(from_fn_with_state(web.clone(), authenticate))
        .route("/sign-in", get(public::issuer))
        .route("/sign-in/begin", post(public::begin))
        .route("/sign-in/finish", post(public::finish));
    let mut routes = Router::new()
        .route("/.well-known/openid-configuration", get(public::metadata))
        .route("/.well-known/jwks.json", get(public::keys))
        .nest("/api/v1", data)
        .with_state(web);
    for &(name, media_type, text) in hectare_render::page::FILES {
        let path = format!("/{}", if name == "index.html" { "" } else { name });
        routes = routes.route(&path, get(move || async move { ([(header::CONTENT_TYPE, media_type)], text) }));
    }
    routes.layer(map_response(protect))
}

/// A gRPC client takes this for `UNIMPLEMENTED`.
pub(super) async fn not_found() -> StatusCode {
    StatusCode::NOT_FOUND
}

/// The token is in a header and never in a cookie, so another site cannot make a browser send it.
async fn authenticate(State(web): State<Web>, request: Request, next: Next) -> WebResult<Response> {
    Ok(next.run(super::authenticate(&web.api.parts, request).await?).await)
}

async fn protect(mut response: Response) -> Response {
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn token(Extension(caller): Token) -> WebResult {
    caller.require(Role::View)?;
    let roles = Vec::from_iter(caller.roles().into_iter().map(Role::word));
    Ok(Json(json!({"name": caller.name(), "role": roles.first(), "roles": roles})))
}

async fn workers(State(web): State<Web>, token: Token) -> WebResult {
    let listed = web.api.list_workers(call(token, Empty {})).await?.into_inner();
    Ok(Json(listed.workers.iter().map(json::worker).collect()))
}

/// Where gRPC has the same call, that one decides who may make it.
fn call<T>(Extension(caller): Token, message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.extensions_mut().insert(caller);
    request
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Refusal {
        Refusal(status)
    }
}

impl From<hectare_store::StoreError> for Refusal {
    fn from(error: hectare_store::StoreError) -> Refusal {
        Refusal(super::status(error))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let body = Json(json!({"error": self.0.message()}));
        let code = match self.0.code() {
            Code::Unauthenticated => {
                return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], body).into_response();
            }
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::FailedPrecondition | Code::Aborted => StatusCode::CONFLICT,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (code, body).into_response()
    }
}
