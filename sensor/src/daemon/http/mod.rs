//! The HTTP server. `routes.rs` lists the JSON routes, and `pages/mod.rs` lists the HTML pages.
//! Handlers read the latest snapshot and the history, so they do not delay the sensing thread.

mod access;
mod api_digests;
mod api_history;
mod api_recordings;
mod api_snapshot;
mod error;
mod monitoring;
mod pages;
mod parameters;
mod routes;
mod server;

use std::sync::{Arc, Mutex};

use axum::http::header;
use axum::response::{IntoResponse, Response};
use error::ApiError;
pub(super) use server::serve;
use tokio::sync::Semaphore;

use super::DaemonState;
use super::published::Snapshot;
use crate::render::metrics::Exporter;

/// Further requests wait. This limits the CPU time that clients can use.
const MAX_RENDERS: usize = 2;

const JSON: &str = "application/json";

type Reply = Result<Response, ApiError>;

#[derive(Clone)]
struct App {
    shared: Arc<DaemonState>,
    exporter: Arc<Mutex<Exporter>>,
    render_permits: Arc<Semaphore>,
    /// Reading the history has its own permit, so that a slow disk never delays a scrape.
    history_permit: Arc<Semaphore>,
}

impl App {
    fn new(shared: Arc<DaemonState>) -> App {
        let max_series = shared.published.settings().config.limits.metric_series;
        App {
            shared,
            exporter: Arc::new(Mutex::new(Exporter::new(max_series))),
            render_permits: Arc::new(Semaphore::new(MAX_RENDERS)),
            history_permit: Arc::new(Semaphore::new(1)),
        }
    }

    /// Runs `work` on a blocking thread, once a permit is free. On an async worker, building a
    /// large body would delay the health routes.
    async fn run_blocking<T: Send + 'static>(
        &self,
        permits: &Arc<Semaphore>,
        work: impl FnOnce(&DaemonState) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let permit = permits.clone().acquire_owned().await.map_err(ApiError::internal)?;
        let shared = self.shared.clone();
        let working = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work(&shared)
        });
        working.await.map_err(ApiError::internal)
    }

    async fn render(
        &self,
        permits: &Arc<Semaphore>,
        content_type: &'static str,
        body: impl FnOnce(&DaemonState) -> Result<Vec<u8>, ApiError> + Send + 'static,
    ) -> Reply {
        let body = self.run_blocking(permits, body).await??;
        Ok(([(header::CONTENT_TYPE, content_type)], body).into_response())
    }

    async fn json(
        &self,
        body: impl FnOnce(&Snapshot) -> serde_json::Result<Vec<u8>> + Send + 'static,
    ) -> Reply {
        self.render(&self.render_permits, JSON, |shared| Ok(body(&shared.published.snapshot())?))
            .await
    }
}
