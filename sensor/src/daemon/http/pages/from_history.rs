//! The pages that read the history, alone or beside the latest snapshot.

use std::borrow::Cow;

use axum::http::StatusCode;
use maud::html;
use sensor_core::report::{Event, Session};

use super::{ErrorPage, MAX_ALERTS, PageRequest, Views};
use crate::history::{self, HistoryReader, RecordFilter, Table};
use crate::render::pages::alert::AlertPage;
use crate::render::pages::history::{HistoryPage, HistoryQuery};
use crate::render::pages::session::SessionDetails;
use crate::render::pages::{self, Layout};

const ALERT_ROWS: usize = 20;
const EVENT_ROWS: usize = 50;
const SESSION_EVENT_ROWS: usize = 30;

const NO_EVIDENCE: &str = "None is stored: it is still being written, or the history had no room.";

fn unreadable(cause: impl std::fmt::Display) -> ErrorPage {
    ErrorPage::new(StatusCode::SERVICE_UNAVAILABLE, "The history cannot be read", cause)
}

fn no_such_alert(page: &PageRequest) -> ErrorPage {
    let why = match page.shared.history.durable {
        true => "It fired on another sensor, or longer ago than the history reaches.",
        false => {
            "It fired on another sensor, or before this one started: without --state-dir, the history ends with the process."
        }
    };
    ErrorPage::not_found("No such alert", why)
}

fn read<T>(
    page: &PageRequest,
    query: impl FnOnce(&HistoryReader) -> anyhow::Result<T>,
) -> Result<T, ErrorPage> {
    query(&page.shared.history.reader().map_err(unreadable)?).map_err(unreadable)
}

fn events(found: history::RecordPage) -> Vec<Event> {
    found.decoded().map(|(_, event)| event).collect()
}

/// Borrows the session from the snapshot. If it has aged out, gives its summary from the history.
fn find_session<'a>(page: &PageRequest<'a>, source: &str) -> Result<Cow<'a, Session>, ErrorPage> {
    let name = source.parse().ok();
    if let Some(session) = page.snapshot.report.sessions.iter().find(|it| Some(it.source) == name) {
        return Ok(Cow::Borrowed(session));
    }
    let why = "The sensor has not seen it, or it ended longer ago than the history reaches.";
    let stored = read(page, |history| history.session(source))?;
    stored.map(Cow::Owned).ok_or_else(|| ErrorPage::not_found("No such session", why))
}

pub fn session(page: &mut PageRequest) -> Views {
    let (session, report) = (find_session(page, &page.path[0])?, page.snapshot.diagnosed());
    let source = Some(session.source.to_string());
    let filter = RecordFilter {
        source: source.clone(),
        limit: SESSION_EVENT_ROWS,
        ..RecordFilter::default()
    };
    let events = read(page, |history| history.page(Table::Events, &filter)).map(events);
    let has_aged_out = matches!(session, Cow::Owned(_));
    let caveat = match &events {
        Err(error) => Some(html! { "Its events cannot be shown: " (error.why) }),
        Ok(_) => has_aged_out
            .then(|| html! { "This session has aged out. This is its summary from the history." }),
    };
    let details = SessionDetails {
        findings: &report.findings,
        alerts: &page.firing(|it| it.annotations.get("session") == source.as_ref(), MAX_ALERTS),
        events: events.as_deref().ok(),
        events_omitted: 0,
        now: Some(report.clock.wall(report.now)),
        caveat,
    };
    page.layout.refreshes &= !has_aged_out;
    Ok(vec![pages::session::view(&page.layout.links, &session, &details)])
}

pub fn loss(page: &mut PageRequest) -> Views {
    // The loss no longer changes. A refresh could only fail, if a worse loss has replaced it.
    page.layout.refreshes = false;
    let (session, sqn, receiver) =
        (find_session(page, &page.path[0])?, &page.path[1], &page.path[2]);
    let mut losses = session.worst_losses.iter();
    let loss = losses.find(|it| sqn.parse() == Ok(it.sqn) && receiver.parse() == Ok(it.receiver));
    let why = "A session keeps only its latest unrecovered losses and its slowest recoveries. \
               Its page lists them, and an alert's evidence keeps those of its time.";
    let loss = loss.ok_or_else(|| ErrorPage::not_found("No ladder for this loss", why))?;
    Ok(vec![pages::loss::view(&page.layout.links, &session, loss)])
}

pub fn history(page: &mut PageRequest) -> Views {
    let query: HistoryQuery = page.query()?;
    let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
    let records = |table, cursor, limit| {
        let [source, receiver, topic] =
            [&query.source, &query.receiver, &query.topic].map(|it| given(it));
        let filter =
            RecordFilter { source, receiver, topic, cursor, limit, ..RecordFilter::default() };
        read(page, |history| history.page(table, &filter))
    };
    let alerts = records(Table::Alerts, query.alerts_before, ALERT_ROWS)?;
    let stored_events = records(Table::Events, query.events_before, EVENT_ROWS)?;
    let failure =
        page.shared.history.failure().map(|why| format!("Nothing new is being stored: {why}"));
    let in_memory = "This history is in memory, and ends with the process. --state-dir keeps it.";
    let history = HistoryPage {
        query,
        older_alerts: alerts.next_cursor,
        alerts: alerts.decoded().collect(),
        older_events: stored_events.next_cursor,
        events: events(stored_events),
        recordings: page.shared.recorder.list(),
        caveat: failure.or_else(|| (!page.shared.history.durable).then(|| in_memory.to_owned())),
    };
    Ok(vec![history.view(&page.layout.links)])
}

fn stored_alert(page: &PageRequest, id: Option<i64>) -> Result<AlertPage, ErrorPage> {
    let id = id.ok_or_else(|| no_such_alert(page))?;
    let (alert, evidence) =
        read(page, |history| history.alert(id))?.ok_or_else(|| no_such_alert(page))?;
    Ok(AlertPage { alert, id: Some(id), evidence: evidence.ok_or_else(|| NO_EVIDENCE.to_owned()) })
}

fn alert_views(page: &mut PageRequest, shown: &AlertPage) -> Views {
    page.layout.refreshes &= shown.alert.ends_at.is_none();
    Ok(shown.views(&mut page.layout.links))
}

/// Notifications link to this page. So it shows a firing alert even if the history is unreadable.
pub fn latest_alert(page: &mut PageRequest) -> Views {
    let fingerprint = &page.path[0];
    let matching = page.snapshot.alerts.iter().filter(|it| it.fingerprint() == *fingerprint);
    let current = matching.max_by_key(|alert| (alert.ends_at.is_none(), alert.starts_at));
    let id = read(page, |history| history.alert_id(fingerprint, current.map(|it| it.starts_at)));
    let shown = match (current.cloned(), id.and_then(|id| stored_alert(page, id))) {
        (None, stored) => stored?,
        (Some(alert), Ok(stored)) => AlertPage { alert, ..stored },
        (Some(alert), Err(_)) => {
            let why =
                page.shared.history.failure().map(|why| format!("None could be stored: {why}"));
            AlertPage { alert, id: None, evidence: Err(why.unwrap_or(NO_EVIDENCE.to_owned())) }
        }
    };
    alert_views(page, &shown)
}

pub fn alert(page: &mut PageRequest) -> Views {
    alert_views(page, &stored_alert(page, page.path[0].parse().ok())?)
}

pub fn saved_alert(page: &mut PageRequest) -> Views {
    let shown = stored_alert(page, page.path[0].parse().ok())?;
    let subject = std::mem::take(&mut page.layout.subject);
    page.layout = Layout { subject, freshness: "A saved alert".to_owned(), ..Layout::default() };
    page.save_as = shown.id.map(|id| format!("lbt-alert-{id}.html"));
    alert_views(page, &shown)
}
