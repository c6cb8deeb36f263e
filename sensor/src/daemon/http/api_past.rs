//! The routes for a moment and for a span of time.

use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use super::api_history::unavailable;
use super::parameters::Parameters;
use super::{ApiError, App, Reply};
use crate::daemon::DaemonState;
use crate::daemon::published::Snapshot;
use crate::past::Past;
use crate::past::summary::{Question, Summary};
use crate::past::why::Why;
use crate::when::When;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Moment {
    /// A topic's whole name, or its index.
    topic: String,
    /// RFC 3339, or a time such as `14:32:07` or `-2h` in the plant's time zone.
    #[param(value_type = String)]
    at: When,
}

/// It holds no report, so a long question keeps no old report in memory.
pub fn past_of(shared: &DaemonState, snapshot: &Snapshot) -> anyhow::Result<Past<'static>> {
    let history = shared.history.reader().map_err(anyhow::Error::msg)?;
    let live = (!snapshot.is_last).then_some(&snapshot.report);
    Past::new(history, &shared.published.settings().config.core(), live)
}

async fn answer<T: Serialize>(
    app: App,
    ask: impl FnOnce(&Past) -> Result<T, ApiError> + Send + 'static,
) -> Reply {
    app.json(&app.history_queue, |shared, out| {
        let past = past_of(shared, &shared.published.snapshot()).map_err(unavailable)?;
        Ok(serde_json::to_writer(out, &ask(&past)?)?)
    })
    .await
}

/// The stalls of a topic that were under way at a moment.
#[utoipa::path(get, path = "/api/v1/stalls", params(Moment), responses((status = OK, body = Why)))]
pub async fn stalls(State(app): State<App>, Parameters(moment): Parameters<Moment>) -> Reply {
    answer(app, move |past| past.why(&moment.topic, &moment.at).map_err(unavailable)).await
}

/// Traffic, loss and incidents over a span of whole minutes.
#[utoipa::path(get, path = "/api/v1/summary", params(Question), responses((status = OK, body = Summary)))]
pub async fn summary(State(app): State<App>, Parameters(question): Parameters<Question>) -> Reply {
    answer(app, move |past| {
        let refuse = |cause| ApiError::new(StatusCode::BAD_REQUEST, format!("bad query: {cause}"));
        past.summary(&question, past.minutes_of(&question).map_err(refuse)?).map_err(unavailable)
    })
    .await
}
