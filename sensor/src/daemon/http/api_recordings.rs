//! The flight recorder's routes.

use std::io;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use tokio::fs::File;
use tokio_util::io::ReaderStream;

use super::parameters::{NoParameters, Parameters};
use super::{ApiError, App, Reply};
use crate::recorder::{self, Recording, RecordingList, TriggerError};

const PCAPNG: &str = "application/x-pcapng";

/// The flight recorder's recordings.
#[utoipa::path(get, path = "/api/v1/recordings", responses((status = OK, body = RecordingList)))]
pub async fn recordings(
    State(app): State<App>,
    _: Parameters<NoParameters>,
) -> Json<RecordingList> {
    Json(app.shared.recorder.list())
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
    let gone = || {
        let advice = "no such recording; it may have made room for a newer one";
        ApiError::new(StatusCode::NOT_FOUND, advice)
    };
    let found = name.ok().and_then(|Path(name)| app.shared.recorder.find(&name));
    let (recording, path) = found.ok_or_else(gone)?;
    if recording.state != recorder::State::Saved {
        let why = recording.error.map_or_else(
            || "it is still being recorded; try again in a few seconds".to_owned(),
            |error| format!("it could not be saved: {error}"),
        );
        return Err(ApiError::new(StatusCode::CONFLICT, why));
    }
    let file = File::open(path).await.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => gone(),
        _ => ApiError::internal(error),
    })?;
    let length = file.metadata().await.map_err(ApiError::internal)?.len();
    let headers = [
        (header::CONTENT_TYPE, PCAPNG.to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{}.pcapng\"", recording.id)),
        (header::CONTENT_LENGTH, length.to_string()),
        (header::CACHE_CONTROL, "no-store".to_owned()),
    ];
    Ok((headers, Body::from_stream(ReaderStream::with_capacity(file, 256 << 10))).into_response())
}
