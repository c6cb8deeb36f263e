//! The checks on every request: its token or cookie, and the size of its body.

use std::sync::atomic::Ordering::Relaxed;

use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::pages::{self, sign_in};
use super::{ApiError, App};

pub const MAX_BODY_BYTES: usize = 4096;

/// These need no token. Health probes cannot send one, and a browser must reach the sign-in form.
const OPEN_ROUTES: [&str; 4] =
    ["/healthz", "/readyz", sign_in::SIGN_IN_PATH, sign_in::SIGN_OUT_PATH];

fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().as_bytes())
}

pub(super) async fn guard(State(app): State<App>, request: Request, next: Next) -> Response {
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
    } else if request.body().size_hint().lower() > MAX_BODY_BYTES as u64 {
        let advice = format!("a request's body may have {MAX_BODY_BYTES} bytes at most");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, advice).into_response()
    } else {
        next.run(request).await
    };
    // A body may hold text from the wire, so a browser must never guess that it is HTML.
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
