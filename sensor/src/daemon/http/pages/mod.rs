//! The address of each HTML page. The handlers gather the data, and `render::pages` draws it.

mod alerts;
pub mod errors;
mod from_history;
mod from_snapshot;
pub mod sign_in;

use std::cmp::Reverse;

use axum::Router;
use axum::extract::{Path, Query, Request, State};
use axum::http::{StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use errors::ErrorPage;
use sensor_core::diagnosis::alerts::Alert;
use serde::de::DeserializeOwned;

use super::App;
use crate::daemon::DaemonState;
use crate::daemon::published::Snapshot;
use crate::history::HistoryReader;
use crate::render::pages::{self, Layout, PageLinks, Tab, View, manual};

/// The most alerts on the page of one session or one receiver.
const MAX_ALERTS: usize = 20;

pub fn router() -> Router<App> {
    use Reads::{History, Snapshot};
    let routes: [(_, _, _, Handler); _] = [
        ("/", Tab::Overview, Snapshot, from_snapshot::overview),
        ("/sessions/{source}", Tab::Overview, History, from_history::session),
        ("/sessions/{source}/losses/{sqn}/{receiver}", Tab::Overview, History, from_history::loss),
        ("/receivers", Tab::Receivers, Snapshot, from_snapshot::receivers),
        ("/receivers/{host}", Tab::Receivers, History, from_history::receiver),
        ("/alerts", Tab::Overview, Snapshot, from_snapshot::alerts),
        ("/alerts/{fingerprint}", Tab::History, History, alerts::by_fingerprint),
        ("/history", Tab::History, History, from_history::history),
        ("/history/alerts/{id}", Tab::History, History, alerts::by_id),
        ("/history/alerts/{id}/download", Tab::History, History, alerts::saved),
        ("/docs", Tab::Manual, Snapshot, chapter),
        ("/docs/{name}", Tab::Manual, Snapshot, chapter),
    ];
    let mut router = Router::new();
    for (path, tab, reads, handler) in routes {
        router = router.route(path, page(tab, reads, handler));
    }
    router
        .route(sign_in::SIGN_IN_PATH, post(sign_in::sign_in).get(sign_in::form))
        .route(sign_in::SIGN_OUT_PATH, post(sign_in::sign_out))
}

/// Whether the client is a browser, which should get an error as a page and not as JSON.
pub fn accepts_html(request: &Request) -> bool {
    let accepted = request.headers().get(header::ACCEPT).and_then(|it| it.to_str().ok());
    accepted.is_some_and(|types| types.contains("text/html"))
}

fn chapter(page: &mut PageRequest) -> Views {
    page.layout.refreshes = false;
    let view = manual::chapter(&page.layout.links, page.path.first().map(String::as_str));
    let why = "This release's manual has no chapter of that name.";
    Ok(vec![view.ok_or_else(|| ErrorPage::not_found("No such chapter", why))?])
}

type Views = Result<Vec<View>, ErrorPage>;
type Handler = fn(&mut PageRequest) -> Views;

/// Pages that read the history wait in a queue of their own, so a slow disk delays no other page.
#[derive(Clone, Copy)]
enum Reads {
    Snapshot,
    History,
}

/// One request for a page, with all that its handler may read.
struct PageRequest<'a> {
    shared: &'a DaemonState,
    snapshot: &'a Snapshot,
    uri: Uri,
    /// The values of the route's `{parameters}`, in their order.
    path: Vec<String>,
    layout: Layout,
    /// If the handler sets a file name, the browser saves the page and does not show it.
    save_as: Option<String>,
}

impl<'a> PageRequest<'a> {
    fn read_history<T>(
        &self,
        query: impl FnOnce(&HistoryReader) -> anyhow::Result<T>,
    ) -> Result<T, ErrorPage> {
        let unreadable = |cause: String| {
            ErrorPage::new(StatusCode::SERVICE_UNAVAILABLE, "The history cannot be read", cause)
        };
        let reader = self.shared.history.reader().map_err(|it| unreadable(it.to_string()))?;
        query(&reader).map_err(|it| unreadable(it.to_string()))
    }

    /// The most severe come first. Among those, causes come before their effects.
    fn firing(&self, is_wanted: impl Fn(&Alert) -> bool, max: usize) -> Vec<&'a Alert> {
        let mut firing: Vec<_> = self.snapshot.firing().filter(|it| is_wanted(it)).collect();
        firing
            .sort_by_key(|it| (Reverse(it.labels.severity), it.labels.name, Reverse(it.starts_at)));
        firing.truncate(max);
        firing
    }

    fn query<T: DeserializeOwned>(&self) -> Result<T, ErrorPage> {
        let parsed = Query::try_from_uri(&self.uri).map(|Query(query)| query);
        parsed.map_err(|refused| {
            let cause = anyhow::Error::from(refused).root_cause().to_string();
            let why = format!("What follows its question mark cannot be read ({cause}).");
            ErrorPage::new(StatusCode::BAD_REQUEST, "Bad address", why)
        })
    }
}

fn page(tab: Tab, reads: Reads, handler: Handler) -> MethodRouter<App> {
    get(async move |State(app): State<App>, uri: Uri, Path(path): Path<Vec<String>>| {
        let queue = match reads {
            Reads::Snapshot => &app.snapshot_queue,
            Reads::History => &app.history_queue,
        };
        let drawing = app.run(queue, move |shared, queue| {
            let snapshot = shared.published.snapshot();
            let layout = Layout {
                links: PageLinks::from_page(uri.path()),
                tab: Some(tab),
                subject: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into(),
                freshness: freshness(&snapshot),
                refreshes: !snapshot.is_last,
                can_sign_out: shared.published.settings().token.is_some(),
            };
            let mut page =
                PageRequest { shared, snapshot: &snapshot, uri, path, layout, save_as: None };
            match handler(&mut page) {
                Ok(views) => {
                    let save_as = page.save_as.map(|name| {
                        [(header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\""))]
                    });
                    let document = queue.hold_bytes(page.layout.document(&views).as_bytes());
                    document.map(|it| (save_as, respond(StatusCode::OK, it.body()))).into_response()
                }
                Err(error) => error.show(&Layout { refreshes: false, ..page.layout }),
            }
        });
        drawing.await
    })
}

fn freshness(snapshot: &Snapshot) -> String {
    let report = &snapshot.report;
    let time = report.clock.wall(report.now).timestamp().strftime("%F %T UTC");
    match (report.now.0, snapshot.is_last) {
        (0, false) => "Waiting for the first frame".to_owned(),
        (0, true) => "The capture is empty".to_owned(),
        (_, false) => format!("As of {time}"),
        (_, true) => format!("The capture ended {time}"),
    }
}

fn respond(status: StatusCode, document: impl IntoResponse) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, pages::content_security_policy(true)),
        (header::CACHE_CONTROL, "no-store".to_owned()),
        (header::REFERRER_POLICY, "same-origin".to_owned()),
    ];
    (status, headers, Html(document)).into_response()
}
