//! The JSON routes that `lbt-sensor diff` uses to compare running sensors.

use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use tokio::time::timeout;
use utoipa::IntoParams;

use super::parameters::Parameters;
use super::{ApiError, App, Reply};
use crate::diff::digests::{BlockQuery, Blocks, Watch};

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WatchQuery {
    /// Whether to list each session's topics.
    topics: bool,
}

/// The sequence numbers that are remembered of each session.
#[utoipa::path(get, path = "/api/v1/digests", params(WatchQuery), responses((status = OK, body = Watch)))]
pub async fn watch(State(app): State<App>, Parameters(query): Parameters<WatchQuery>) -> Reply {
    let watched = ask(&app, app.shared.questions.watched()).await?;
    app.snapshot_json(&app.list_queue, move |snapshot, out| {
        serde_json::to_writer(out, &Watch::of(&snapshot.report, &watched, query.topics))
    })
    .await
}

/// Digests of a session's recent originals.
#[utoipa::path(get, path = "/api/v1/digests/blocks", params(BlockQuery), responses((status = OK, body = Blocks)))]
pub async fn blocks(State(app): State<App>, Parameters(query): Parameters<BlockQuery>) -> Reply {
    query.check().map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, error))?;
    let recalled = ask(&app, app.shared.questions.recall(query)).await?;
    app.snapshot_json(&app.snapshot_queue, move |_, out| {
        serde_json::to_writer(out, &Blocks::of(recalled.as_ref(), query))
    })
    .await
}

async fn ask<T>(app: &App, question: impl Future<Output = Option<T>>) -> Result<T, ApiError> {
    let busy =
        || ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "busy with other comparisons: try again");
    let late = "the sensing thread does not answer: its input is quiet, or it hangs";
    let answer = timeout(app.client_timeout(), question).await;
    answer.map_err(|_| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, late))?.ok_or_else(busy)
}
