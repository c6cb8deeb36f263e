//! The routes for Prometheus and for probes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use tokio::sync::OnceCell;

use super::answer::{Answer, AnswerWriter};
use super::{App, Reply};
use crate::daemon::published::Readiness;
use crate::daemon::{DaemonState, logging};
use crate::render::metrics::{CONTENT_TYPE, Exporter, Service};
use crate::sync::lock;

pub struct Scrapes {
    exporter: Mutex<Exporter>,
    /// All requests that come before a rendering starts share its answer. So a scrape waits for
    /// two renderings at most, however many clients ask.
    next: Mutex<Arc<OnceCell<Arc<Answer>>>>,
}

impl Scrapes {
    pub fn new(max_series: usize) -> Scrapes {
        Scrapes { exporter: Mutex::new(Exporter::new(max_series)), next: Mutex::default() }
    }

    fn render(&self, shared: &DaemonState, out: &mut AnswerWriter) -> std::io::Result<()> {
        *lock(&self.next) = Arc::default();
        let (now, settings) = (shared.published.snapshot(), shared.published.settings());
        let scrape = lock(&self.exporter).gather(
            out,
            &now.report,
            &now.alerts,
            now.alerts_omitted,
            &settings.inventory,
            &service(shared),
        );
        drop(now);
        scrape.finish()
    }
}

/// Metrics in Prometheus's text format.
#[utoipa::path(get, path = "/metrics", responses((status = OK, body = String)))]
pub async fn metrics(State(app): State<App>) -> Reply {
    let (next, scrapes) = (lock(&app.scrapes.next).clone(), app.scrapes.clone());
    let render = async || {
        let queue = &app.scrape_queue;
        app.run(queue, move |shared, queue| queue.hold(|out| Ok(scrapes.render(shared, out)?)))
            .await?
    };
    let answer = next.get_or_try_init(render).await?.clone();
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], answer.body()).into_response())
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
        longest_pause: Duration::from_nanos(counts.longest_pause_nanos.load(Relaxed)),
        targets: notifier.stats(),
    }
}

const FAILED: &str = "the capture has failed\n";

/// Whether the sensing thread is running.
#[utoipa::path(get, path = "/healthz", security(()), responses(
    (status = OK, body = String),
    (status = SERVICE_UNAVAILABLE, description = "The capture has failed, or hangs", body = String),
))]
pub async fn health(State(app): State<App>) -> (StatusCode, String) {
    health_of(&app.shared)
}

pub(in crate::daemon) fn health_of(shared: &DaemonState) -> (StatusCode, String) {
    let fault = match (shared.published.status(), shared.published.health.hung_seconds()) {
        (Readiness::Failed, _) => FAILED.to_owned(),
        (_, Some(seconds)) => format!("the sensing thread has made no progress for {seconds} s\n"),
        (_, None) => return (StatusCode::OK, "ok\n".to_owned()),
    };
    (StatusCode::SERVICE_UNAVAILABLE, fault)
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
        Readiness::Failed => (StatusCode::SERVICE_UNAVAILABLE, FAILED),
    }
}
