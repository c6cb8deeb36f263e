//! The pages that read the history, alone or beside the latest snapshot.

use std::borrow::Cow;
use std::net::Ipv4Addr;

use maud::html;
use sensor_core::report::{Event, NamedLoss, Session};

use super::alerts::Listed;
use super::from_snapshot::Paging;
use super::{ErrorPage, MAX_ALERTS, PageRequest, Views};
use crate::history::{self, Order, RecordFilter, Table};
use crate::past::Only;
use crate::render::pages::history::{HistoryPage, HistoryQuery, Neighbours};
use crate::render::pages::session::SessionDetails;
use crate::render::pages::{self, receiver};

const ALERT_ROWS: usize = 20;
const EVENT_ROWS: usize = 50;
const SESSION_EVENT_ROWS: usize = 30;
const STORED_SESSION_ROWS: usize = 50;

pub fn events(found: history::RecordPage) -> Vec<Event> {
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
    let has_aged_out = matches!(session, Cow::Owned(_));
    if has_aged_out {
        page.show_all_time_by_default();
    }
    let figures = page.figures(Only::Session(session.source))?;
    let ends =
        [Some(figures.covered.first), Some(figures.covered.last).filter(|_| !figures.is_up_to_now)];
    let ends = if page.span.is_all_time() { [None; 2] } else { ends };
    let filter = RecordFilter {
        source: source.clone(),
        limit: SESSION_EVENT_ROWS,
        ..RecordFilter::during(ends)
    };
    let events = page.read_history(|history| history.page(Table::Events, &filter)).map(events);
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
        report: Some(report).filter(|_| !has_aged_out),
        figures: Some(&figures)
            .filter(|it| it.series.is_some() && !(has_aged_out && page.span.is_all_time())),
    };
    page.layout.refreshes &= !has_aged_out;
    Ok(vec![pages::session::view(&page.layout.links, &session, &details)])
}

pub fn loss(page: &mut PageRequest) -> Views {
    // The loss no longer changes.
    (page.layout.refreshes, page.layout.span) = (false, None);
    let session = find_session(page, &page.path[0])?;
    let receiver = page.path.get(2).map(|it| it.parse()).transpose().ok();
    let named =
        page.path[1].parse().ok().zip(receiver).map(|(sqn, receiver)| NamedLoss { sqn, receiver });
    let why = "The address should end with a sequence number, and a receiver's address and port.";
    let named = named.ok_or_else(|| ErrorPage::not_found("No such loss", why))?;
    let is_current = session.worst_losses.iter().any(|it| named.is(it));
    Ok(vec![match page.ladders.find(session.source, named).filter(|_| !is_current) {
        Some(loss) => pages::loss::view(&page.layout.links, &session, &loss),
        None => pages::loss::named_view(&page.layout.links, &session, named),
    }])
}

pub fn receiver(page: &mut PageRequest) -> Views {
    let report = page.snapshot.diagnosed();
    let why = "No NAK has come from this host, and no topic resolution or IGMP.";
    let unknown = || ErrorPage::not_found("No such receiver", why);
    let address = page.path[0].parse().map_err(|_| unknown())?;
    let figures = page.figures(Only::Host(address))?;
    let hosts = receiver::hosts(report, &figures, true);
    let Some(host) = hosts.iter().find(|host| host.address == address) else {
        let stored = stored_host(page, address)?.ok_or_else(unknown)?;
        return Ok(vec![stored.view(&page.layout.links)]);
    };
    let alerts = page.firing(|it| it.labels.receiver == Some(address), MAX_ALERTS);
    let span = [figures.span.first, figures.span.last]
        .map(|it| Some(it).filter(|_| page.span.typed != ["", ""]));
    let filter = RecordFilter {
        receiver: Some(address.to_string()),
        limit: ALERT_ROWS,
        ..RecordFilter::during(span)
    };
    let stored = page.read_history(|history| history.page(Table::Alerts, &filter));
    let mut earlier =
        stored.map(|it| Listed::in_snapshot(page.snapshot).update(it)).unwrap_or_default();
    earlier.retain(|it| it.ends_at.is_some());
    let Paging { page: number } = page.query()?;
    Ok(vec![receiver::view(
        &page.layout.links,
        report,
        (host, &figures),
        (&alerts, &earlier),
        number,
    )])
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
    let ends = page.span.ends(&page.past()?.clocks)?;
    let records = |table, [before, after]: [Option<i64>; 2], limit| {
        let [source, receiver, topic] =
            query.filters().map(|(_, it)| (!it.is_empty()).then(|| it.to_owned()));
        let (order, cursor) =
            if after.is_some() { (Order::Oldest, after) } else { (Order::Newest, before) };
        let filter = RecordFilter {
            source,
            receiver,
            topic,
            order,
            cursor,
            limit,
            ..RecordFilter::during(ends)
        };
        let mut found = page.read_history(|history| history.page(table, &filter))?;
        let came_from = cursor.map(|cursor| found.records.first().map_or(cursor, |it| it.id));
        let mut more = Neighbours { newer: came_from, older: found.next_cursor };
        if after.is_some() {
            found.records.reverse();
            more = Neighbours { newer: more.older, older: more.newer };
        }
        Ok::<_, ErrorPage>((found, more))
    };
    let (alerts, more_alerts) =
        records(Table::Alerts, [query.alerts_before, query.alerts_after], ALERT_ROWS)?;
    let (stored_events, more_events) =
        records(Table::Events, [query.events_before, query.events_after], EVENT_ROWS)?;
    let failure =
        page.shared.history.failure().map(|why| format!("Nothing new is being stored: {why}"));
    let in_memory = "This history is in memory, and ends with the process. --state-dir keeps it.";
    let history = HistoryPage {
        query,
        more_alerts,
        alerts: Listed::in_snapshot(page.snapshot).update(alerts),
        more_events,
        ends,
        events: events(stored_events),
        recordings: page.shared.recorder.list(),
        caveat: failure.or_else(|| (!page.shared.history.durable).then(|| in_memory.to_owned())),
    };
    Ok(vec![history.view(&page.layout.links)])
}
