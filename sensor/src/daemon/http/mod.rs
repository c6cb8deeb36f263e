//! The routes. Handlers read the board's latest snapshot, and nothing else of the sensing.

mod api;
mod error;
mod query;

use std::sync::{Arc, Mutex, PoisonError};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use tokio::sync::Semaphore;

use super::board::{Board, Snapshot, Status};
use crate::config::Config;
use crate::render::metrics::{self, Exporter};
use error::ApiError;

/// Further requests wait their turn, which bounds the CPU that clients can take.
const RENDERS_AT_ONCE: usize = 2;

#[derive(Clone)]
struct App {
    board: Arc<Board>,
    exporter: Arc<Mutex<Exporter>>,
    render_turns: Arc<Semaphore>,
}

pub fn router(board: Arc<Board>, config: &Config) -> Router {
    let app = App {
        board,
        exporter: Arc::new(Mutex::new(Exporter::new(config.limits.metric_series))),
        render_turns: Arc::new(Semaphore::new(RENDERS_AT_ONCE)),
    };
    Router::new()
        .route("/", get(Html(include_str!("index.html"))))
        .route("/metrics", get(scrape))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .nest("/api/v1", api::router())
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "no such route; / lists them"))
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes GET")
        })
        .with_state(app)
}

impl App {
    /// Makes a body off the async workers, where a large one would hold up the health routes.
    async fn render(
        &self,
        content_type: &'static str,
        body: impl FnOnce(&Board) -> anyhow::Result<Vec<u8>> + Send + 'static,
    ) -> Result<Response, ApiError> {
        let turn = self.render_turns.clone().acquire_owned().await.map_err(ApiError::internal)?;
        let board = self.board.clone();
        let rendering = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            body(&board)
        });
        let body = rendering.await.map_err(ApiError::internal)?.map_err(ApiError::internal)?;
        Ok(([(header::CONTENT_TYPE, content_type)], body).into_response())
    }

    async fn json(
        &self,
        body: impl FnOnce(&Snapshot) -> serde_json::Result<Vec<u8>> + Send + 'static,
    ) -> Result<Response, ApiError> {
        self.render("application/json", |board| Ok(body(&board.snapshot())?)).await
    }
}

async fn scrape(State(app): State<App>) -> Result<Response, ApiError> {
    let exporter = app.exporter.clone();
    app.render(metrics::CONTENT_TYPE, move |board| {
        // The lock comes first, so that the exporter sees snapshots in their order.
        let mut exporter = exporter.lock().unwrap_or_else(PoisonError::into_inner);
        let snapshot = board.snapshot();
        exporter.render(&snapshot.report, &snapshot.alerts, snapshot.alerts_omitted)
    })
    .await
}

const FAILED: (StatusCode, &str) = (StatusCode::SERVICE_UNAVAILABLE, "the sensing has failed\n");

async fn health(State(app): State<App>) -> (StatusCode, &'static str) {
    match app.board.status() {
        Status::Starting | Status::Ready => (StatusCode::OK, "ok\n"),
        Status::Failed => FAILED,
    }
}

async fn readiness(State(app): State<App>) -> (StatusCode, &'static str) {
    match app.board.status() {
        Status::Starting => (StatusCode::SERVICE_UNAVAILABLE, "starting, or still reading\n"),
        Status::Ready => (StatusCode::OK, "ready\n"),
        Status::Failed => FAILED,
    }
}
