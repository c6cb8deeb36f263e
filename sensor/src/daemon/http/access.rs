//! What a request must pass before it reaches a route.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use ring::hmac;
use subtle::ConstantTimeEq;

use super::pages::{self, sign_in};
use super::{ApiError, App};

pub const MAX_BODY_BYTES: usize = 4096;

/// Probes cannot be given a secret, and a browser has yet to be.
const OPEN_ROUTES: [&str; 4] = ["/healthz", "/readyz", sign_in::IN, sign_in::OUT];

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

    /// For a cookie: the second at which it ends, and an HMAC of that. It does not reveal the
    /// token, outlives a restart, and is void once the token changes.
    pub(super) fn pass_until(&self, end: i64) -> String {
        let key = hmac::Key::new(hmac::HMAC_SHA256, digest(&SHA256, &self.0).as_ref());
        let seal = hmac::sign(&key, format!("pages until {end}").as_bytes());
        format!("{end}.{}", URL_SAFE_NO_PAD.encode(seal))
    }

    pub(super) fn honours(&self, pass: &str, now: i64) -> bool {
        let end = pass.split('.').next().and_then(|end| end.parse().ok());
        end.is_some_and(|end| {
            now < end && self.pass_until(end).as_bytes().ct_eq(pass.as_bytes()).into()
        })
    }
}

fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().as_bytes())
}

pub(super) async fn guard(State(app): State<App>, request: Request, next: Next) -> Response {
    let settings = app.shared.board.settings();
    let admitted = OPEN_ROUTES.contains(&request.uri().path())
        || settings.token.as_ref().is_none_or(|token| {
            bearer(request.headers()).is_some_and(|offered| token.is(offered))
                || sign_in::admits(&request, &settings, token)
        });
    let mut response = if !admitted && request.method().is_safe() && pages::is_wanted_by(&request) {
        sign_in::challenge(&request)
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
    // Bodies hold text from the wire, which no browser may take for markup.
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

#[cfg(test)]
mod tests {
    use super::Token;

    #[test]
    fn a_pass_ends_with_its_time_or_its_token() {
        let token = Token(b"0123456789abcdef".to_vec());
        let pass = token.pass_until(100);
        assert!(token.honours(&pass, 99));
        assert!(!token.honours(&pass, 100));
        assert!(!token.honours(&pass.replacen("100", "200", 1), 99));
        assert!(!Token(b"0123456789abcdeF".to_vec()).honours(&pass, 99));
    }
}
