//! The pages' routes. `render::pages` draws what these handlers gather.

mod past;
mod present;
pub mod sign_in;

use axum::Router;
use axum::extract::{FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use serde::de::DeserializeOwned;

use super::App;
use crate::daemon::Shared;
use crate::daemon::board::Snapshot;
use crate::render::pages::{self, Frame, Links, Tab, View, manual};

pub fn router() -> Router<App> {
    Router::new()
        .route("/", get(present::overview))
        .route("/sessions/{source}", get(present::session))
        .route("/sessions/{source}/losses/{sqn}/{receiver}", get(present::loss))
        .route("/receivers", get(present::receivers))
        .route("/receivers/{host}", get(present::receiver))
        .route("/alerts", get(present::alerts))
        .route("/alerts/{fingerprint}", get(past::latest_alert))
        .route("/history", get(past::history))
        .route("/history/alerts/{id}", get(past::alert))
        .route("/history/alerts/{id}/download", get(past::saved_alert))
        .route("/docs", get(async |visit| chapter(visit, None).await))
        .route("/docs/{name}", get(async |visit, Path(name)| chapter(visit, Some(name)).await))
        .route(sign_in::IN, post(sign_in::sign_in).get(sign_in::form))
        .route(sign_in::OUT, post(sign_in::sign_out))
}

/// Whether a refusal should be a page, and not JSON.
pub fn is_wanted_by(request: &Request) -> bool {
    let accepted = request.headers().get(header::ACCEPT).and_then(|it| it.to_str().ok());
    accepted.is_some_and(|types| types.contains("text/html"))
}

pub fn not_found(request: &Request) -> Response {
    let frame = Frame { links: Links::from_page(request.uri().path()), ..Frame::default() };
    Refusal::absent("No such page", "Check the address, or start from the overview.").show(&frame)
}

async fn chapter(visit: Visit, name: Option<String>) -> Response {
    visit
        .show(Tab::Manual, Reads::Snapshot, move |page| {
            page.frame.refreshes = false;
            let view = manual::chapter(&page.frame.links, name.as_deref());
            let why = "This release's manual has no chapter of that name.";
            Ok(vec![view.ok_or_else(|| Refusal::absent("No such chapter", why))?])
        })
        .await
}

/// A request for a page.
struct Visit {
    app: App,
    uri: Uri,
}

impl FromRequestParts<App> for Visit {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Self::Rejection> {
        Ok(Visit { app: app.clone(), uri: parts.uri.clone() })
    }
}

/// Pages that read the history wait for its turn, so that a slow disk holds up no other.
enum Reads {
    Snapshot,
    History,
}

/// What a handler has to work with.
struct Page<'a> {
    shared: &'a Shared,
    snapshot: &'a Snapshot,
    uri: Uri,
    frame: Frame,
}

impl Page<'_> {
    fn query<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        let parsed = Query::try_from_uri(&self.uri).map(|Query(query)| query);
        parsed.map_err(|refused| {
            let cause = anyhow::Error::from(refused).root_cause().to_string();
            let why = format!("What follows its question mark cannot be read ({cause}).");
            Refusal::new(StatusCode::BAD_REQUEST, "Bad address", why)
        })
    }
}

impl Visit {
    async fn show(
        self,
        tab: Tab,
        reads: Reads,
        views: impl FnOnce(&mut Page) -> Result<Vec<View>, Refusal> + Send + 'static,
    ) -> Response {
        let Visit { app, uri } = self;
        let turns = match reads {
            Reads::Snapshot => &app.render_turns,
            Reads::History => &app.history_turn,
        };
        let drawing = app.in_turn(turns, move |shared| {
            let snapshot = shared.board.snapshot();
            let frame = Frame {
                links: Links::from_page(uri.path()),
                tab: Some(tab),
                subject: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into(),
                stamp: stamp(&snapshot),
                refreshes: !snapshot.is_last,
                can_sign_out: shared.board.settings().token.is_some(),
            };
            let mut page = Page { shared, snapshot: &snapshot, uri, frame };
            match views(&mut page) {
                Ok(views) => respond(StatusCode::OK, &page.frame, &views),
                Err(refusal) => refusal.show(&Frame { refreshes: false, ..page.frame }),
            }
        });
        drawing.await.into_response()
    }
}

fn stamp(snapshot: &Snapshot) -> String {
    let report = &snapshot.report;
    let time = report.clock.wall(report.now).timestamp().strftime("%F %T UTC");
    match (report.now.0, snapshot.is_last) {
        (0, false) => "Waiting for the first frame".to_owned(),
        (0, true) => "The capture is empty".to_owned(),
        (_, false) => format!("As of {time}"),
        (_, true) => format!("The capture ended {time}"),
    }
}

fn respond(status: StatusCode, frame: &Frame, views: &[View]) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, pages::policy(true)),
        (header::CACHE_CONTROL, "no-store".to_owned()),
        (header::REFERRER_POLICY, "same-origin".to_owned()),
    ];
    (status, headers, Html(frame.document(views))).into_response()
}

/// Why there is no page to show.
struct Refusal {
    status: StatusCode,
    title: &'static str,
    why: String,
}

impl Refusal {
    fn new(status: StatusCode, title: &'static str, why: impl std::fmt::Display) -> Refusal {
        Refusal { status, title, why: format!("{why:#}") }
    }

    fn absent(title: &'static str, why: &str) -> Refusal {
        Refusal::new(StatusCode::NOT_FOUND, title, why)
    }

    fn show(&self, frame: &Frame) -> Response {
        respond(self.status, frame, &[pages::notice(self.title, &self.why)])
    }
}
