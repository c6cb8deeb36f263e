//! The flight recorder's routes.

use std::io;

use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use tokio::fs::File;
use tokio_util::io::ReaderStream;

use super::answer::CHUNK_BYTES;
use super::pages::errors::ErrorPage;
use super::parameters::{NoParameters, Parameters};
use super::{ApiError, App, Reply};
use crate::recorder::{self, Recording, RecordingList, TriggerError};

const PCAPNG: &str = "application/x-pcapng";
/// A browser that waits for a recording asks again after this many seconds.
const RETRY_SECONDS: &str = "3";

/// The flight recorder's recordings.
#[utoipa::path(get, path = "/api/v1/recordings", responses((status = OK, body = RecordingList)))]
pub async fn recordings(State(app): State<App>, _: Parameters<NoParameters>) -> Reply {
    app.json(&app.snapshot_queue, |shared, out| {
        Ok(serde_json::to_writer(out, &shared.recorder.list())?)
    })
    .await
}

/// Starts a recording around the present, or joins the one that is under way.
#[utoipa::path(
    post,
    path = "/api/v1/recordings",
    security(("token" = [])),
    responses((status = ACCEPTED, body = Recording)),
)]
pub async fn freeze(State(app): State<App>, _: Parameters<NoParameters>) -> Reply {
    // Without a token, any web page in a local browser could start recordings, and so use up the
    // rate limit and the disk quota.
    if app.shared.published.settings().token.is_none() {
        let advice = "asking for a recording takes a token: set server.token_file";
        return Err(ApiError::new(StatusCode::FORBIDDEN, advice));
    }
    let recording = app.shared.recorder.trigger("API request").map_err(|refusal| {
        let status = match refusal {
            TriggerError::Unavailable(_) => StatusCode::CONFLICT,
            TriggerError::TooOften { .. } => StatusCode::TOO_MANY_REQUESTS,
            TriggerError::DiskBusy => StatusCode::SERVICE_UNAVAILABLE,
        };
        ApiError::new(status, refusal)
    })?;
    let location = [(header::LOCATION, recording.url.clone())];
    Ok((StatusCode::ACCEPTED, location, Json(recording)).into_response())
}

/// One recording's frames.
#[utoipa::path(
    get,
    path = "/api/v1/recordings/{file}",
    params(("file" = String, Path, description = "The recording's id, and `.pcapng`")),
    responses((status = OK, description = "A pcapng file", content_type = "application/x-pcapng")),
)]
pub async fn recording(
    State(app): State<App>,
    name: Result<Path<String>, PathRejection>,
    _: Parameters<NoParameters>,
) -> Reply {
    let found = name.ok().and_then(|Path(name)| app.shared.recorder.find(&name));
    let Some((recording, path)) = found else { return Ok(gone()) };
    if recording.state != recorder::State::Saved {
        return Ok(unsaved(&recording));
    }
    let file = match File::open(path).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(gone()),
        opened => opened.map_err(ApiError::internal)?,
    };
    let length = file.metadata().await.map_err(ApiError::internal)?.len();
    let headers = [
        (header::CONTENT_TYPE, PCAPNG.to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{}.pcapng\"", recording.id)),
        (header::CONTENT_LENGTH, length.to_string()),
        (header::CACHE_CONTROL, "no-store".to_owned()),
    ];
    Ok((headers, Body::from_stream(ReaderStream::with_capacity(file, CHUNK_BYTES))).into_response())
}

// Notifications and the alert's page link to a recording, so its errors are worded for a browser too.

fn gone() -> Response {
    let why = "no such recording: the sensor stopped before it was saved, or it made room for a newer one";
    let page = ErrorPage::not_found(
        "This recording is not on the sensor",
        "Either the sensor stopped before it had saved the recording, or it has deleted the \
         recording to make room for newer ones. The History page lists the recordings that it has.",
    );
    (Extension(page), ApiError::new(StatusCode::NOT_FOUND, why)).into_response()
}

fn unsaved(recording: &Recording) -> Response {
    let status = StatusCode::CONFLICT;
    let Some(error) = &recording.error else {
        let page = ErrorPage::new(
            status,
            "The recording is under way",
            "The sensor is still recording what follows the alert. Keep this page open: the \
             download starts by itself once the file is saved.",
        );
        let error = ApiError::new(status, "it is still being recorded; try again in a few seconds");
        return ([(header::REFRESH, RETRY_SECONDS)], Extension(page), error).into_response();
    };
    let page = ErrorPage::new(status, "The recording could not be saved", error);
    (Extension(page), ApiError::new(status, format!("it could not be saved: {error}")))
        .into_response()
}
