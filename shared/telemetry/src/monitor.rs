//! The port for scrapes and probes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;

use crate::metrics::{ARE_SERVED, Scrape};

pub trait Monitored: Send + Sync + 'static {
    /// Answers `/health/NAME`; none if there is no such check. `live` is answered for it.
    fn check(&self, name: &str) -> Option<bool>;

    fn measure(&self, scrape: &mut Scrape) -> impl Future<Output = ()> + Send;
}

pub(crate) async fn serve<M: Monitored>(address: SocketAddr, program: M) -> anyhow::Result<()> {
    let listener = crate::listen(address).await?;
    tracing::info!("serving metrics and health on {}", listener.local_addr()?);
    ARE_SERVED.store(true, Ordering::Relaxed);
    let routes = Router::new().route("/metrics", get(metrics::<M>)).route("/health/{check}", get(health::<M>));
    tokio::spawn(axum::serve(listener, routes.with_state(Arc::new(program))).into_future());
    Ok(())
}

async fn metrics<M: Monitored>(State(program): State<Arc<M>>) -> impl IntoResponse {
    let mut scrape = Scrape::new();
    program.measure(&mut scrape).await;
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], scrape.text())
}

async fn health<M: Monitored>(State(program): State<Arc<M>>, Path(check): Path<String>) -> impl IntoResponse {
    match if check == "live" { Some(true) } else { program.check(&check) } {
        Some(true) => (StatusCode::OK, "yes\n"),
        Some(false) => (StatusCode::SERVICE_UNAVAILABLE, "no\n"),
        None => (StatusCode::NOT_FOUND, "there is no such check\n"),
    }
}
