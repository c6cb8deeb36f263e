//! The server. Handlers read the board's latest snapshot and the committed history, and nothing
//! else of the sensing.

mod access;
mod api;
mod digests;
mod error;
mod history;
mod monitoring;
mod pages;
mod query;
mod recordings;
mod routes;
mod server;
mod stall;
pub mod tls;

use std::sync::{Arc, Mutex};

pub use access::Token;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use error::ApiError;
pub(super) use server::serve;
use tokio::sync::Semaphore;

use super::Shared;
use super::board::Snapshot;
use crate::render::metrics::Exporter;

/// Further requests wait their turn, which bounds the CPU that clients can take.
const RENDERS_AT_ONCE: usize = 2;

const JSON: &str = "application/json";

type Reply = Result<Response, ApiError>;

#[derive(Clone)]
struct App {
    shared: Arc<Shared>,
    exporter: Arc<Mutex<Exporter>>,
    render_turns: Arc<Semaphore>,
    /// The history has a turn of its own, so that a slow disk never holds up a scrape.
    history_turn: Arc<Semaphore>,
}

impl App {
    fn new(shared: Arc<Shared>) -> App {
        let most_series = shared.board.settings().config.limits.metric_series;
        App {
            shared,
            exporter: Arc::new(Mutex::new(Exporter::new(most_series))),
            render_turns: Arc::new(Semaphore::new(RENDERS_AT_ONCE)),
            history_turn: Arc::new(Semaphore::new(1)),
        }
    }

    /// Works off the async workers, where a large body would hold up the health routes.
    async fn in_turn<T: Send + 'static>(
        &self,
        turns: &Arc<Semaphore>,
        work: impl FnOnce(&Shared) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let turn = turns.clone().acquire_owned().await.map_err(ApiError::internal)?;
        let shared = self.shared.clone();
        let working = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work(&shared)
        });
        working.await.map_err(ApiError::internal)
    }

    async fn render(
        &self,
        turns: &Arc<Semaphore>,
        content_type: &'static str,
        body: impl FnOnce(&Shared) -> Result<Vec<u8>, ApiError> + Send + 'static,
    ) -> Reply {
        let body = self.in_turn(turns, body).await??;
        Ok(([(header::CONTENT_TYPE, content_type)], body).into_response())
    }

    async fn json(
        &self,
        body: impl FnOnce(&Snapshot) -> serde_json::Result<Vec<u8>> + Send + 'static,
    ) -> Reply {
        self.render(&self.render_turns, JSON, |shared| Ok(body(&shared.board.snapshot())?)).await
    }
}
