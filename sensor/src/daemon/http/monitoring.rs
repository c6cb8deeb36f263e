//! The routes for Prometheus and for probes.

use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::http::StatusCode;

use super::{App, Reply};
use crate::daemon::published::Readiness;
use crate::daemon::{DaemonState, logging};
use crate::render::metrics::{CONTENT_TYPE, Service};
use crate::sync::lock;

/// Metrics in Prometheus's text format.
#[utoipa::path(get, path = "/metrics", responses((status = OK, body = String)))]
pub async fn metrics(State(app): State<App>) -> Reply {
    let exporter = app.exporter.clone();
    app.render(&app.render_permits, CONTENT_TYPE, move |shared| {
        // Lock before taking the snapshot, so that the exporter never sees an older one after a
        // newer.
        let mut exporter = lock(&exporter);
        let (now, settings) = (shared.published.snapshot(), shared.published.settings());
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

fn service(DaemonState { history, notifier, counts, .. }: &DaemonState) -> Service {
    Service {
        reload_failed: counts.reload_failed.load(Relaxed),
        restart_needed: counts.restart_needed.load(Relaxed),
        log_lines_over_rate: logging::LINES_OVER_RATE.load(Relaxed),
        log_lines_blocked: logging::LINES_BLOCKED.load(Relaxed),
        history_failing: history.failure().is_some(),
        history_dropped: history.dropped.load(Relaxed),
        history_bytes: history.bytes_on_disk(),
        refused_connections: counts.refused_connections.load(Relaxed),
        refused_tokens: counts.refused_tokens.load(Relaxed),
        targets: notifier.stats(),
    }
}

const FAILED: (StatusCode, &str) = (StatusCode::SERVICE_UNAVAILABLE, "the capture has failed\n");

/// Whether the sensing thread is running.
#[utoipa::path(get, path = "/healthz", security(()), responses(
    (status = OK, body = String),
    (status = SERVICE_UNAVAILABLE, description = "The capture has failed", body = String),
))]
pub async fn health(State(app): State<App>) -> (StatusCode, &'static str) {
    match app.shared.published.status() {
        Readiness::Starting | Readiness::Ready => (StatusCode::OK, "ok\n"),
        Readiness::Failed => FAILED,
    }
}

/// Whether the interface is attached, or the whole file is read.
#[utoipa::path(get, path = "/readyz", security(()), responses(
    (status = OK, body = String),
    (status = SERVICE_UNAVAILABLE, description = "Not yet, or no more", body = String),
))]
pub async fn readiness(State(app): State<App>) -> (StatusCode, &'static str) {
    match app.shared.published.status() {
        Readiness::Starting => (StatusCode::SERVICE_UNAVAILABLE, "starting, or still reading\n"),
        Readiness::Ready => (StatusCode::OK, "ready\n"),
        Readiness::Failed => FAILED,
    }
}
