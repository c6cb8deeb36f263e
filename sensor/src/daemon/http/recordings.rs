//! The flight recorder's routes.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::Json;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use hyper::body::{Frame, SizeHint};
use tokio::fs::File;
use tokio::io::{AsyncRead, ReadBuf};

use super::query::{NoParameters, Parameters};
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
    // With no token, any page in a local browser could use up the rate limit and the quota.
    if app.shared.board.settings().token.is_none() {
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
    let left = file.metadata().await.map_err(ApiError::internal)?.len();
    let headers = [
        (header::CONTENT_TYPE, PCAPNG.to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{}.pcapng\"", recording.id)),
        (header::CACHE_CONTROL, "no-store".to_owned()),
    ];
    Ok((headers, Body::new(Download { file, left, buffer: vec![0; 256 << 10] })).into_response())
}

/// A file, read as fast as the client takes it.
struct Download {
    file: File,
    left: u64,
    buffer: Vec<u8>,
}

impl HttpBody for Download {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Download { file, left, buffer } = self.get_mut();
        let mut buffer = ReadBuf::new(buffer);
        ready!(Pin::new(file).poll_read(context, &mut buffer))?;
        let read = buffer.filled();
        *left = left.saturating_sub(read.len() as u64);
        Poll::Ready((!read.is_empty()).then(|| Ok(Frame::data(Bytes::copy_from_slice(read)))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left)
    }
}
