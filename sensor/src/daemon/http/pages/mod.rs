//! The address of each HTML page. The handlers gather the data, and `render::pages` draws it.

mod alerts;
pub mod errors;
mod from_history;
mod from_snapshot;
mod shown_ladders;
pub mod sign_in;
mod span;
mod topics;

use std::cmp::Reverse;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Query, Request, State};
use axum::http::{StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get, post};
use errors::ErrorPage;
use sensor_core::diagnosis::alerts::Alert;
use serde::de::DeserializeOwned;
pub use shown_ladders::ShownLadders;
use span::PageSpan;

use super::App;
use super::api_past::past_of;
use crate::daemon::DaemonState;
use crate::daemon::published::Snapshot;
use crate::history::HistoryReader;
use crate::past::figures::Figures;
use crate::past::{Only, Past};
use crate::render::pages::{self, ALL_TIME, Layout, PageLinks, Tab, View, manual};

/// The most alerts on the page of one session or one receiver.
const MAX_ALERTS: usize = 20;
/// How long the overview waits for the figures of its default span. It must not hang on a slow disk.
const FIGURES_TIMEOUT: Duration = Duration::from_secs(2);

pub fn router() -> Router<App> {
    use Reads::{Figures, History, Snapshot};
    let routes: [(_, _, _, Handler); _] = [
        ("/", Tab::Overview, Figures, from_snapshot::overview),
        ("/sessions/{source}", Tab::Overview, History, from_history::session),
        ("/sessions/{source}/losses/{sqn}/{receiver}", Tab::Overview, History, from_history::loss),
        ("/sessions/{source}/losses/{sqn}", Tab::Overview, History, from_history::loss),
        ("/topics", Tab::Topics, History, topics::topic),
        ("/topics/{*name}", Tab::Topics, History, topics::topic),
        ("/receivers", Tab::Receivers, Figures, from_snapshot::receivers),
        ("/receivers/{host}", Tab::Receivers, History, from_history::receiver),
        ("/plant", Tab::Plant, Snapshot, from_snapshot::plant),
        ("/groups/{address}", Tab::Plant, Snapshot, from_snapshot::group),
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

/// None unless the path ends with a slash. The address is relative, as all links are.
pub fn without_trailing_slash(uri: &Uri) -> Option<Redirect> {
    let path = uri.path().strip_suffix('/')?.trim_matches('/');
    let root = "../".repeat(uri.path().matches('/').count() - 1);
    let query = uri.query().map(|it| format!("?{it}")).unwrap_or_default();
    Some(Redirect::permanent(&format!("./{root}{path}{query}")))
}

fn chapter(page: &mut PageRequest) -> Views {
    (page.layout.refreshes, page.layout.span) = (false, None);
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
    /// The span's figures come from the history first, if it answers.
    Figures,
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
    span: PageSpan,
    /// For [`Reads::Figures`]. The outer error says why the history gave none.
    figures: Option<Result<Result<Figures, ErrorPage>, String>>,
    ladders: &'a ShownLadders,
    /// If the handler sets a file name, the browser saves the page and does not show it.
    save_as: Option<String>,
}

impl<'a> PageRequest<'a> {
    fn read_history<T>(
        &self,
        query: impl FnOnce(&HistoryReader) -> anyhow::Result<T>,
    ) -> Result<T, ErrorPage> {
        query(&self.shared.history.reader().map_err(unreadable)?).map_err(unreadable)
    }

    fn past(&self) -> Result<Past<'static>, ErrorPage> {
        past_of(self.shared, self.snapshot).map_err(unreadable)
    }

    fn figures(&mut self, only: Only) -> Result<Figures, ErrorPage> {
        let figures = match self.figures.take() {
            None => self.span.figures(self.shared, self.snapshot, only)?,
            Some(Ok(figures)) => figures?,
            Some(Err(why)) => Figures::of_report(&self.snapshot.report, &why),
        };
        self.layout.refreshes &= figures.series.is_none() || span::may_refresh(figures.span);
        Ok(figures)
    }

    fn show_all_time_by_default(&mut self) {
        self.span.default = ALL_TIME;
        self.layout.span = Some(self.span.control(self.shared));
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

fn unreadable(cause: impl std::fmt::Display) -> ErrorPage {
    ErrorPage::new(StatusCode::SERVICE_UNAVAILABLE, "The history cannot be read", cause.to_string())
}

/// The error says why the history gave no answer.
async fn plant_figures(app: &App, span: PageSpan) -> Result<Result<Figures, ErrorPage>, String> {
    let is_default = span.typed == ["", ""] && !span.is_all_time();
    let patience = if is_default { FIGURES_TIMEOUT } else { app.client_timeout() };
    let figures = app.run(&app.history_queue, move |shared, _| {
        span.figures(shared, &shared.published.snapshot(), Only::Plant)
    });
    match tokio::time::timeout(patience, figures).await {
        Ok(figures) => figures.map_err(|error| error.message),
        Err(_) => Err("it did not answer in time".to_owned()),
    }
}

fn page(tab: Tab, reads: Reads, handler: Handler) -> MethodRouter<App> {
    get(async move |State(app): State<App>, uri: Uri, Path(path): Path<Vec<String>>| {
        let span = PageSpan::new(&uri, app.shared.published.snapshot().is_last);
        let (queue, figures) = match reads {
            Reads::Snapshot => (&app.snapshot_queue, None),
            Reads::Figures if !span.is_search() => {
                (&app.snapshot_queue, Some(plant_figures(&app, span.clone()).await))
            }
            Reads::Figures | Reads::History => (&app.history_queue, None),
        };
        let ladders = app.ladders.clone();
        let drawing = app.run(queue, move |shared, queue| {
            let snapshot = shared.published.snapshot();
            let mut links = PageLinks::from_page(uri.path());
            links.span.clone_from(&span.typed);
            let layout = Layout {
                links,
                search: Some(String::new()),
                span: Some(span.control(shared)),
                tab: Some(tab),
                subject: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into(),
                freshness: freshness(&snapshot),
                refreshes: !snapshot.is_last,
                can_sign_out: shared.published.settings().token.is_some(),
            };
            let mut page = PageRequest {
                shared,
                snapshot: &snapshot,
                uri,
                path,
                layout,
                span,
                figures,
                ladders: &ladders,
                save_as: None,
            };
            match handler(&mut page) {
                Ok(views) => {
                    ladders.keep(&snapshot.report, &page.layout.links.linked_losses.borrow());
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
