//! The checks on every request: its token or cookie, and the size and deadline of its body.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Extension;
use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokio::time::{Instant, timeout_at};

use super::connections::Activity;
use super::pages::{self, sign_in};
use super::{ApiError, App};

const MAX_BODY_BYTES: usize = 4096;

/// These need no token. Health probes cannot send one, and a browser must reach the sign-in form.
const OPEN_ROUTES: [&str; 4] =
    ["/healthz", "/readyz", sign_in::SIGN_IN_PATH, sign_in::SIGN_OUT_PATH];

fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().as_bytes())
}

pub(super) async fn guard(
    State(app): State<App>,
    Extension(activity): Extension<Arc<Activity>>,
    request: Request,
    next: Next,
) -> Response {
    let settings = app.shared.published.settings();
    let admitted = OPEN_ROUTES.contains(&request.uri().path())
        || settings.token.as_ref().is_none_or(|token| {
            bearer(request.headers()).is_some_and(|offered| token.matches(offered))
                || sign_in::has_valid_cookie(&request, &settings, token)
        });
    let mut response = if !admitted && request.method().is_safe() && pages::accepts_html(&request) {
        sign_in::form_instead_of(&request)
    } else if !admitted {
        app.shared.counts.refused_tokens.fetch_add(1, Relaxed);
        let advice = "the token is missing or wrong; send `Authorization: Bearer TOKEN`";
        ([(header::WWW_AUTHENTICATE, "Bearer")], ApiError::new(StatusCode::UNAUTHORIZED, advice))
            .into_response()
    } else {
        if request.uri().path() == "/metrics" {
            activity.note_scrape();
        }
        // The time for the headers began at the same moment, so one deadline covers the request.
        let deadline = activity.last_write() + settings.config.server.client_timeout;
        match with_whole_body(request, deadline).await {
            Ok(request) => next.run(request).await,
            Err(refusal) => refusal.into_response(),
        }
    };
    // A body may hold text from the wire, so a browser must never guess that it is HTML.
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// Reads the body, so that no handler has to wait for a client.
async fn with_whole_body(request: Request, deadline: Instant) -> Result<Request, ApiError> {
    let (head, body) = request.into_parts();
    let too_large = || {
        let advice = format!("a request's body must be whole, and {MAX_BODY_BYTES} bytes at most");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, advice)
    };
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let late = "the request did not arrive within server.client_timeout";
    let bytes = timeout_at(deadline, to_bytes(body, MAX_BODY_BYTES))
        .await
        .map_err(|_| ApiError::new(StatusCode::REQUEST_TIMEOUT, late))?
        .map_err(|_| too_large())?;
    Ok(Request::from_parts(head, Body::from(bytes)))
}
