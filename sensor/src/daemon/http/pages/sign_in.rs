//! Signing in. A browser sends the token once and gets a cookie, which allows only reading.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Form;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, IntoResponseParts, Redirect, Response};
use jiff::Timestamp;
use serde::Deserialize;

use super::super::App;
use super::{ErrorPage, respond};
use crate::daemon::settings::DaemonSettings;
use crate::daemon::token::Token;
use crate::render::pages::{Layout, PageLinks, notice};

pub const SIGN_IN_PATH: &str = "/sign-in";
pub const SIGN_OUT_PATH: &str = "/sign-out";

const LIFETIME: Duration = Duration::from_hours(12);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Credentials {
    token: String,
    next: String,
}

/// The name has the port in it, because a browser sends a host's cookies to all of its ports.
fn cookie_name(settings: &DaemonSettings) -> String {
    format!("lbt_sensor_{}", settings.config.server.listen.port())
}

/// The cookie has no `Path`, so it works under any prefix that a proxy adds. It is `Lax` and not
/// `Strict`, so that a link from a paging service opens without a new sign-in.
fn cookie(
    settings: &DaemonSettings,
    value: &str,
    lifetime: Duration,
) -> impl IntoResponseParts + use<> {
    let (name, seconds) = (cookie_name(settings), lifetime.as_secs());
    let secure = if settings.tls.is_some() { "; Secure" } else { "" };
    let cookie = format!("{name}={value}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}");
    [(header::SET_COOKIE, cookie)]
}

/// Another site can make a browser send the cookie. So the cookie admits no request that changes
/// anything.
pub fn has_valid_cookie(request: &Request, settings: &DaemonSettings, token: &Token) -> bool {
    let name = cookie_name(settings);
    let lines = request.headers().get_all(header::COOKIE).into_iter();
    let mut cookies = lines
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b';'))
        .filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='));
    request.method().is_safe()
        && cookies.any(|(it, value)| {
            it == name && token.accepts_cookie(value, Timestamp::now().as_second())
        })
}

/// The form, in place of the page that was asked for.
pub fn form_instead_of(request: &Request) -> Response {
    let wanted = request.uri().path_and_query().map_or("", |it| it.as_str());
    show_form(request.uri().path(), wanted.strip_prefix('/').unwrap_or_default(), false)
}

fn show_form(path: &str, next: &str, was_wrong: bool) -> Response {
    let layout = Layout { links: PageLinks::from_page(path), ..Layout::default() };
    let document = layout.document(&[notice::sign_in(&layout.links, next, was_wrong)]);
    let page = respond(StatusCode::UNAUTHORIZED, document);
    ([(header::WWW_AUTHENTICATE, "Bearer")], page).into_response()
}

/// Redirects to the overview, which shows the form if a token is needed.
pub(super) async fn form() -> Redirect {
    Redirect::to("./")
}

fn refuse_other_sites(headers: &HeaderMap) -> Option<Response> {
    headers.get("sec-fetch-site").filter(|site| *site != "same-origin" && *site != "none")?;
    let error =
        ErrorPage::new(StatusCode::FORBIDDEN, "Refused", "This form came from another site.");
    Some(error.show_at(SIGN_IN_PATH))
}

pub(super) async fn sign_in(
    State(app): State<App>,
    headers: HeaderMap,
    Form(Credentials { token: offered, next }): Form<Credentials>,
) -> Response {
    if let Some(error) = refuse_other_sites(&headers) {
        return error;
    }
    let next = if next.bytes().all(|byte| byte.is_ascii_graphic()) { next.as_str() } else { "" };
    // The prefix `./` stops `next` from redirecting to another host.
    let onward = Redirect::to(&format!("./{next}"));
    let settings = app.shared.published.settings();
    match &settings.token {
        None => onward.into_response(),
        Some(token) if token.matches(offered.trim().as_bytes()) => {
            let value =
                token.cookie_until(Timestamp::now().as_second() + LIFETIME.as_secs() as i64);
            (cookie(&settings, &value, LIFETIME), onward).into_response()
        }
        Some(_) => {
            app.shared.counts.refused_tokens.fetch_add(1, Relaxed);
            show_form(SIGN_IN_PATH, next, true)
        }
    }
}

pub(super) async fn sign_out(State(app): State<App>, headers: HeaderMap) -> Response {
    refuse_other_sites(&headers).unwrap_or_else(|| {
        (cookie(&app.shared.published.settings(), "", Duration::ZERO), Redirect::to("./"))
            .into_response()
    })
}
