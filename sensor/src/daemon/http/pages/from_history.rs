//! The pages that read the history, alone or beside the latest snapshot.

use std::borrow::Cow;
use std::net::Ipv4Addr;

use maud::html;
use sensor_core::report::{Event, Session};

use super::alerts::Listed;
use super::from_snapshot::Paging;
use super::{ErrorPage, MAX_ALERTS, PageRequest, Views};
use crate::history::{self, RecordFilter, Table};
use crate::render::pages::history::{HistoryPage, HistoryQuery};
use crate::render::pages::session::SessionDetails;
use crate::render::pages::{self, receiver};

const ALERT_ROWS: usize = 20;
const EVENT_ROWS: usize = 50;
const SESSION_EVENT_ROWS: usize = 30;
const STORED_SESSION_ROWS: usize = 50;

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
    let stored = page.read_history(|history| history.session(source))?;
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
    let events = page.read_history(|history| history.page(Table::Events, &filter)).map(events);
    let has_aged_out = matches!(session, Cow::Owned(_));
    let caveat = match &events {
        Err(error) => Some(html! { "Its events cannot be shown: " (error.why) }),
        Ok(_) => has_aged_out.then(|| pages::history::summary_caveat(&session)),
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

pub fn receiver(page: &mut PageRequest) -> Views {
    let report = page.snapshot.diagnosed();
    let hosts = receiver::hosts(report);
    let why = "No NAK has come from this host since the sensor started, and the history has none. \
               A receiver that loses nothing never shows on the wire.";
    let unknown = || ErrorPage::not_found("No such receiver", why);
    let address = page.path[0].parse().map_err(|_| unknown())?;
    let Some(host) = hosts.iter().find(|host| host.address == address) else {
        let stored = stored_host(page, address)?.ok_or_else(unknown)?;
        return Ok(vec![stored.view(&page.layout.links)]);
    };
    let alerts = page.firing(|it| it.labels.receiver == Some(address), MAX_ALERTS);
    let Paging { page: number } = page.query()?;
    Ok(vec![receiver::view(&page.layout.links, report, host, &alerts, number)])
}

/// A past alert links to its receivers, which the running sensor may never have seen.
fn stored_host(
    page: &PageRequest,
    address: Ipv4Addr,
) -> Result<Option<receiver::StoredHost>, ErrorPage> {
    let records = |table, limit| {
        let receiver = Some(address.to_string());
        let filter = RecordFilter { receiver, limit, ..RecordFilter::default() };
        page.read_history(|history| history.page(table, &filter))
    };
    let sessions = records(Table::Sessions, STORED_SESSION_ROWS)?.decoded();
    let host = receiver::StoredHost {
        address,
        alerts: Listed::in_snapshot(page.snapshot).update(records(Table::Alerts, ALERT_ROWS)?),
        sessions: sessions.map(|(_, session)| session).collect(),
        events: events(records(Table::Events, SESSION_EVENT_ROWS)?),
    };
    Ok(Some(host).filter(|it| it.alerts.len() + it.sessions.len() + it.events.len() > 0))
}

pub fn history(page: &mut PageRequest) -> Views {
    let query: HistoryQuery = page.query()?;
    let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
    let records = |table, cursor, limit| {
        let [source, receiver, topic] =
            [&query.source, &query.receiver, &query.topic].map(|it| given(it));
        let filter =
            RecordFilter { source, receiver, topic, cursor, limit, ..RecordFilter::default() };
        page.read_history(|history| history.page(table, &filter))
    };
    let alerts = records(Table::Alerts, query.alerts_before, ALERT_ROWS)?;
    let stored_events = records(Table::Events, query.events_before, EVENT_ROWS)?;
    let failure =
        page.shared.history.failure().map(|why| format!("Nothing new is being stored: {why}"));
    let in_memory = "This history is in memory, and ends with the process. --state-dir keeps it.";
    let history = HistoryPage {
        query,
        older_alerts: alerts.next_cursor,
        alerts: Listed::in_snapshot(page.snapshot).update(alerts),
        older_events: stored_events.next_cursor,
        events: events(stored_events),
        recordings: page.shared.recorder.list(),
        caveat: failure.or_else(|| (!page.shared.history.durable).then(|| in_memory.to_owned())),
    };
    Ok(vec![history.view(&page.layout.links)])
}
