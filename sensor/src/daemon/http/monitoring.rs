//! The routes for Prometheus and for probes.

use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::http::StatusCode;

use super::{App, Reply};
use crate::daemon::board::Status;
use crate::daemon::{Shared, logging};
use crate::render::metrics::{CONTENT_TYPE, Service};
use crate::sync::lock;

/// Metrics in Prometheus's text format.
#[utoipa::path(get, path = "/metrics", responses((status = OK, body = String)))]
pub async fn metrics(State(app): State<App>) -> Reply {
    let exporter = app.exporter.clone();
    app.render(&app.render_turns, CONTENT_TYPE, move |shared| {
        // The lock comes first, so that the exporter sees snapshots in their order.
        let mut exporter = lock(&exporter);
        let (now, settings) = (shared.board.snapshot(), shared.board.settings());
        let scrape = exporter.gather(
            &now.report,
            &now.alerts,
            now.alerts_omitted,
            &settings.inventory,
            &service(shared),
        );
        drop(now);
        Ok(scrape.render())
    })
    .await
}

fn service(Shared { archive, notifier, counts, .. }: &Shared) -> Service {
    Service {
        reload_failed: counts.reload_failed.load(Relaxed),
        restart_needed: counts.restart_needed.load(Relaxed),
        log_lines_over_rate: logging::lines_over_rate(),
        log_lines_blocked: logging::lines_blocked(),
        history_failing: archive.failure().is_some(),
        history_dropped: archive.dropped(),
        history_bytes: archive.bytes_on_disk(),
        refused_connections: counts.refused_connections.load(Relaxed),
        refused_tokens: counts.refused_tokens.load(Relaxed),
        targets: notifier.stats(),
    }
}

const FAILED: (StatusCode, &str) = (StatusCode::SERVICE_UNAVAILABLE, "the sensing has failed\n");

/// Whether the sensing is alive.
#[utoipa::path(get, path = "/healthz", security(()), responses(
    (status = OK, body = String),
    (status = SERVICE_UNAVAILABLE, description = "The sensing has failed", body = String),
))]
pub async fn health(State(app): State<App>) -> (StatusCode, &'static str) {
    match app.shared.board.status() {
        Status::Starting | Status::Ready => (StatusCode::OK, "ok\n"),
        Status::Failed => FAILED,
    }
}

/// Whether the interface is attached, or the whole file is read.
#[utoipa::path(get, path = "/readyz", security(()), responses(
    (status = OK, body = String),
    (status = SERVICE_UNAVAILABLE, description = "Not yet, or no more", body = String),
))]
pub async fn readiness(State(app): State<App>) -> (StatusCode, &'static str) {
    match app.shared.board.status() {
        Status::Starting => (StatusCode::SERVICE_UNAVAILABLE, "starting, or still reading\n"),
        Status::Ready => (StatusCode::OK, "ready\n"),
        Status::Failed => FAILED,
    }
}
