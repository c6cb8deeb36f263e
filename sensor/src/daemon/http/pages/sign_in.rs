//! A browser trades the token for a cookie, which allows only reading.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Form;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use jiff::Timestamp;
use serde::Deserialize;

use super::super::{App, Token};
use super::{ErrorPage, respond};
use crate::daemon::settings::Settings;
use crate::render::pages::{Layout, PageLinks, notice};

pub const IN: &str = "/sign-in";
pub const OUT: &str = "/sign-out";

const LIFETIME: Duration = Duration::from_hours(12);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Credentials {
    token: String,
    next: String,
}

/// Browsers share a host's cookies among its ports.
fn cookie_name(settings: &Settings) -> String {
    format!("lbt_sensor_{}", settings.config.server.listen.port())
}

/// With no path, it holds for wherever a proxy has put the pages. `Lax`, and not `Strict`, lets an
/// alert's link in a pager's web page open without signing in again.
fn cookie(
    settings: &Settings,
    value: &str,
    lifetime: Duration,
) -> [(header::HeaderName, String); 1] {
    let (name, seconds) = (cookie_name(settings), lifetime.as_secs());
    let secure = if settings.tls.is_some() { "; Secure" } else { "" };
    [(
        header::SET_COOKIE,
        format!("{name}={value}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"),
    )]
}

/// Another site can make a browser send the cookie, so it counts for nothing that changes state.
pub fn admits(request: &Request, settings: &Settings, token: &Token) -> bool {
    let name = cookie_name(settings);
    let lines = request.headers().get_all(header::COOKIE).into_iter();
    let mut cookies = lines
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b';'))
        .filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='));
    request.method().is_safe()
        && cookies.any(|(it, pass)| it == name && token.honours(pass, Timestamp::now().as_second()))
}

/// The form, in place of the page that was asked for.
pub fn challenge(request: &Request) -> Response {
    let wanted = request.uri().path_and_query().map_or("", |it| it.as_str());
    ask(request.uri().path(), wanted.strip_prefix('/').unwrap_or_default(), false)
}

fn ask(path: &str, next: &str, was_wrong: bool) -> Response {
    let layout = Layout { links: PageLinks::from_page(path), ..Layout::default() };
    let page = respond(
        StatusCode::UNAUTHORIZED,
        &layout,
        &[notice::sign_in(&layout.links, next, was_wrong)],
    );
    ([(header::WWW_AUTHENTICATE, "Bearer")], page).into_response()
}

/// The overview asks for the token, if there is need.
pub(super) async fn form() -> Redirect {
    Redirect::to("./")
}

fn refuse_other_sites(headers: &HeaderMap) -> Option<Response> {
    headers.get("sec-fetch-site").filter(|site| *site != "same-origin" && *site != "none")?;
    let error =
        ErrorPage::new(StatusCode::FORBIDDEN, "Refused", "This form came from another site.");
    Some(error.show(&Layout { links: PageLinks::from_page(IN), ..Layout::default() }))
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
    // After `./`, nothing can name another host.
    let onward = Redirect::to(&format!("./{next}"));
    let settings = app.shared.board.settings();
    match &settings.token {
        None => onward.into_response(),
        Some(token) if token.is(offered.trim().as_bytes()) => {
            let pass = token.pass_until(Timestamp::now().as_second() + LIFETIME.as_secs() as i64);
            (cookie(&settings, &pass, LIFETIME), onward).into_response()
        }
        Some(_) => {
            app.shared.counts.refused_tokens.fetch_add(1, Relaxed);
            ask(IN, next, true)
        }
    }
}

pub(super) async fn sign_out(State(app): State<App>, headers: HeaderMap) -> Response {
    refuse_other_sites(&headers).unwrap_or_else(|| {
        (cookie(&app.shared.board.settings(), "", Duration::ZERO), Redirect::to("./"))
            .into_response()
    })
}
