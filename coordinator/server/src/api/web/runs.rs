//! The routes about runs.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use hectare_json::cluster as json;
use hectare_model::{Headway, Stage};
use hectare_proto::cluster::coordinator_server::Coordinator as _;
use hectare_proto::cluster::{Cancellation, RunInfo, RunQuery, RunRef};
use hectare_render::timeline::Chart;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tonic::Status;

use super::digest::Digest;
use super::outline::Search;
use super::{Token, Web, WebResult, call};

const STEPS_AT_ONCE: usize = 50_000;

/// How much of a timeline the caller has.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Seen {
    edition: String,
    skip: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct SeenPlan {
    digest: String,
}

#[derive(Serialize)]
struct LogPage<'a> {
    /// A coordinator that takes a run over begins another, and then no step is skipped.
    edition: String,
    #[serde(flatten)]
    chart: Chart<'a>,
}

pub(super) async fn list(State(web): State<Web>, token: Token) -> WebResult {
    let listed = web.api.list_runs(call(token, RunQuery::default())).await?.into_inner();
    Ok(Json(listed.runs.iter().map(|run| web.describe(run)).collect()))
}

pub(super) async fn show(State(web): State<Web>, token: Token, Path(id): Path<String>) -> WebResult {
    let mut run = web.describe(&web.info(token.clone(), &id).await?);
    web.read(token, &id, move |digest| {
        run["edition"] = format!("{:x}", digest.edition).into();
        run["has_plan"] = digest.has_plan().into();
        run["diagnostics"] = digest.diagnostics.clone().into();
        run["messages"] = digest.messages.iter().cloned().collect();
        Ok(Json(run))
    })
    .await
}

pub(super) async fn timeline(
    State(web): State<Web>,
    token: Token,
    Path(id): Path<String>,
    Query(seen): Query<Seen>,
) -> WebResult<Response> {
    web.read(token, &id, move |digest| {
        let edition = format!("{:x}", digest.edition);
        let skip = if edition == seen.edition { seen.skip } else { 0 };
        let now = std::time::UNIX_EPOCH.elapsed().ok().filter(|_| !digest.is_over);
        Ok(Json(LogPage { edition, chart: digest.timeline.chart(skip, STEPS_AT_ONCE, now) }).into_response())
    })
    .await
}

pub(super) async fn plan(
    State(web): State<Web>,
    token: Token,
    Path(id): Path<String>,
    Query(search): Query<Search>,
) -> WebResult {
    web.read(token, &id, move |digest| Ok(Json(digest.outline()?.search(&search)))).await
}

pub(super) async fn plan_part(
    State(web): State<Web>,
    token: Token,
    Path((id, part)): Path<(String, usize)>,
) -> WebResult {
    web.read(token, &id, move |digest| {
        let text = digest.outline()?.text(part).ok_or_else(|| Status::not_found("the plan has no such part"))?;
        Ok(Json(json!({"text": text})))
    })
    .await
}

pub(super) async fn approve(
    State(web): State<Web>,
    token: Token,
    Path(id): Path<String>,
    Query(seen): Query<SeenPlan>,
) -> WebResult<StatusCode> {
    web.api.approve(call(token, RunRef { id, plan_digest: seen.digest })).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn cancel(State(web): State<Web>, token: Token, Path(id): Path<String>) -> WebResult<StatusCode> {
    web.api.cancel(call(token, Cancellation { id, requests: Vec::new() })).await?;
    Ok(StatusCode::NO_CONTENT)
}

impl Web {
    /// The only way from a request to a run's log.
    async fn read<T: Send + 'static>(
        &self,
        token: Token,
        id: &str,
        read: impl FnOnce(&mut Digest) -> Result<T, Status> + Send + 'static,
    ) -> WebResult<T> {
        self.info(token, id).await?;
        Ok(self.digests.read(&self.api.parts.runs, id, read).await?)
    }

    async fn info(&self, token: Token, id: &str) -> WebResult<RunInfo> {
        Ok(self.api.get_run(call(token, RunRef::of(id))).await?.into_inner())
    }

    fn describe(&self, run: &RunInfo) -> Value {
        let mut described = json::run(run);
        described["progress"] = self.progress_of(&run.id);
        for (position, root) in run.roots().iter().enumerate() {
            described["roots"][position]["progress"] = self.progress_of(&root.run);
        }
        described
    }

    fn progress_of(&self, run: &str) -> Value {
        let headway = self.api.parts.runs.find_live(run).and_then(|live| live.headway());
        headway.filter(|it| !it.is_over).map(progress).into()
    }
}

fn progress(Headway { stage, started_at, done, total, .. }: Headway) -> Value {
    let stage = if stage == Stage::Plan { "plan" } else { "apply" };
    let elapsed = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(started_at);
    json!({"stage": stage, "done": done, "total": total, "seconds": elapsed.as_secs_f64()})
}
