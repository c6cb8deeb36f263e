//! The HTTP server. `routes.rs` lists the JSON routes, and `pages/mod.rs` lists the HTML pages.
//! Handlers read the latest snapshot and the history, so they do not delay the sensing thread.

mod access;
mod answer;
mod api_digests;
mod api_history;
mod api_map;
mod api_past;
mod api_recordings;
mod api_snapshot;
mod connections;
mod error;
mod monitoring;
mod name_filter;
mod pages;
mod parameters;
mod render_queue;
mod routes;
mod server;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use answer::AnswerWriter;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use error::ApiError;
use monitoring::Scrapes;
#[cfg(test)]
pub(super) use monitoring::health_of;
use render_queue::RenderQueue;
pub(super) use server::start;

use super::DaemonState;
use super::published::Snapshot;

/// The memory for unread answers, in each queue. A report of 10,000 sessions takes about half.
const MAX_UNREAD_BYTES: usize = 4 << 20;
/// How long a slow client may keep memory that another request waits for.
const MAX_ANSWER_AGE: Duration = Duration::from_secs(10);
/// Well under the 10 s after which Prometheus gives up on a scrape.
const MAX_SCRAPE_AGE: Duration = Duration::from_secs(3);

const JSON: &str = "application/json";

type Reply = Result<Response, ApiError>;

#[derive(Clone)]
struct App {
    shared: Arc<DaemonState>,
    scrapes: Arc<Scrapes>,
    ladders: Arc<pages::ShownLadders>,
    scrape_queue: Arc<RenderQueue>,
    /// For the JSON that grows with the number of sessions.
    list_queue: Arc<RenderQueue>,
    history_queue: Arc<RenderQueue>,
    /// For all other pages and JSON.
    snapshot_queue: Arc<RenderQueue>,
}

impl App {
    fn new(shared: Arc<DaemonState>) -> io::Result<App> {
        let max_series = shared.published.settings().config.limits.metric_series;
        Ok(App {
            shared,
            scrapes: Arc::new(Scrapes::new(max_series)),
            ladders: Arc::default(),
            scrape_queue: RenderQueue::start(MAX_UNREAD_BYTES, MAX_SCRAPE_AGE)?,
            list_queue: RenderQueue::start(MAX_UNREAD_BYTES, MAX_ANSWER_AGE)?,
            history_queue: RenderQueue::start(MAX_UNREAD_BYTES, MAX_ANSWER_AGE)?,
            snapshot_queue: RenderQueue::start(MAX_UNREAD_BYTES, MAX_ANSWER_AGE)?,
        })
    }

    fn client_timeout(&self) -> Duration {
        self.shared.published.settings().config.server.client_timeout
    }

    async fn run<T: Send + 'static>(
        &self,
        queue: &Arc<RenderQueue>,
        work: impl FnOnce(&DaemonState, &RenderQueue) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let shared = self.shared.clone();
        queue.run(self.client_timeout(), move |queue| work(&shared, queue)).await
    }

    async fn json(
        &self,
        queue: &Arc<RenderQueue>,
        body: impl FnOnce(&DaemonState, &mut AnswerWriter) -> Result<(), ApiError> + Send + 'static,
    ) -> Reply {
        let answer = self.run(queue, |shared, queue| queue.hold(|out| body(shared, out))).await??;
        Ok(([(header::CONTENT_TYPE, JSON)], answer.body()).into_response())
    }

    async fn snapshot_json(
        &self,
        queue: &Arc<RenderQueue>,
        body: impl FnOnce(&Snapshot, &mut AnswerWriter) -> serde_json::Result<()> + Send + 'static,
    ) -> Reply {
        self.json(queue, |shared, out| Ok(body(&shared.published.snapshot(), out)?)).await
    }
}
