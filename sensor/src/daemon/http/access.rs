//! What a request must pass before it reaches a route.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::{ApiError, App};

pub const MOST_BODY_BYTES: usize = 4096;

/// Probes cannot be given a secret.
const OPEN_ROUTES: [&str; 2] = ["/healthz", "/readyz"];

/// It has neither `Debug` nor `Display`, so it cannot reach a log.
pub struct Token(Vec<u8>);

impl Token {
    pub fn read(path: &Path) -> Result<Token> {
        let content = std::fs::read(path)
            .with_context(|| format!("cannot read server.token_file {}", path.display()))?;
        let token = content.trim_ascii();
        ensure!(
            (16..=1024).contains(&token.len()) && token.iter().all(u8::is_ascii_graphic),
            "server.token_file {} must hold one word of 16 to 1024 ASCII characters; \
             `openssl rand -hex 32` makes one",
            path.display()
        );
        Ok(Token(token.to_vec()))
    }

    /// The time that this takes tells the token's length at most.
    pub fn is(&self, offered: &[u8]) -> bool {
        self.0.ct_eq(offered).into()
    }
}

fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().as_bytes())
}

pub(super) async fn guard(State(app): State<App>, request: Request, next: Next) -> Response {
    let admitted =
        OPEN_ROUTES.contains(&request.uri().path())
            || app.shared.board.settings().token.as_ref().is_none_or(|token| {
                bearer(request.headers()).is_some_and(|offered| token.is(offered))
            });
    let mut response = if !admitted {
        app.shared.counts.refused_tokens.fetch_add(1, Relaxed);
        let advice = "the token is missing or wrong; send `Authorization: Bearer TOKEN`";
        ([(header::WWW_AUTHENTICATE, "Bearer")], ApiError::new(StatusCode::UNAUTHORIZED, advice))
            .into_response()
    } else if request.body().size_hint().lower() > MOST_BODY_BYTES as u64 {
        let advice = format!("a request's body may have {MOST_BODY_BYTES} bytes at most");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, advice).into_response()
    } else {
        next.run(request).await
    };
    // Bodies hold text from the wire, which no browser may take for markup.
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
