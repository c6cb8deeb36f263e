//! The page of one alert. The snapshot has an alert's newest text, and the history its evidence.

use std::collections::BTreeMap;

use sensor_core::diagnosis::alerts::{Alert, Labels};
use sensor_core::time::WallTime;
use serde::Deserialize;

use super::{ErrorPage, PageRequest, Views};
use crate::daemon::published::Snapshot;
use crate::history::{Order, RecordFilter, RecordPage, Table};
use crate::render::pages::Layout;
use crate::render::pages::alert::AlertPage;

/// The most stored alerts that are read for one incident.
const MAX_INCIDENT_ALERTS: usize = 200;

const NO_EVIDENCE: &str = "None is stored: it is still being written, or the history had no room.";

/// What tells one firing from all others. Links and the history have the start in microseconds.
type Firing<'a> = (i64, &'a Labels);

fn firing_of(alert: &Alert) -> Firing<'_> {
    (alert.starts_at.micros(), &alert.labels)
}

/// The alerts of a snapshot. The history has their text only as it was when they were last stored.
pub struct Listed<'a>(BTreeMap<Firing<'a>, &'a Alert>);

impl<'a> Listed<'a> {
    pub fn in_snapshot(snapshot: &'a Snapshot) -> Self {
        Listed(snapshot.alerts.iter().map(|alert| (firing_of(alert), alert)).collect())
    }

    fn newest(&self, stored: Alert) -> Alert {
        let listed = self.0.get(&firing_of(&stored)).map(|&alert| alert.clone());
        listed.unwrap_or(stored)
    }

    /// The stored alerts, each in its newest form.
    pub fn update(&self, stored: RecordPage) -> Vec<Alert> {
        stored.decoded().map(|(_, alert)| self.newest(alert)).collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AlertQuery {
    /// Without it, the address means the latest firing.
    start: Option<WallTime>,
}

/// Notifications link to this page. So it shows a listed alert even if the history is unreadable.
pub fn by_fingerprint(page: &mut PageRequest) -> Views {
    let (fingerprint, AlertQuery { start }) = (&page.path[0], page.query()?);
    let listed = (page.snapshot.alerts.iter())
        .filter(|it| start.is_none_or(|start| start.micros() == it.starts_at.micros()))
        .filter(|it| it.fingerprint() == *fingerprint)
        .max_by_key(|it| (it.ends_at.is_none(), it.starts_at));
    let start = listed.map(|it| it.starts_at).or(start);
    let id = page.read_history(|history| history.alert_id(fingerprint, start));
    let shown = match (listed, id.and_then(|id| stored(page, id))) {
        (Some(alert), Err(_)) => {
            let why =
                page.shared.history.failure().map(|why| format!("None could be stored: {why}"));
            let evidence = Err(why.unwrap_or(NO_EVIDENCE.to_owned()));
            AlertPage { alert: alert.clone(), id: None, evidence, others: others(page, alert) }
        }
        (_, stored) => stored?,
    };
    views(page, &shown)
}

pub fn by_id(page: &mut PageRequest) -> Views {
    views(page, &stored(page, page.path[0].parse().ok())?)
}

pub fn saved(page: &mut PageRequest) -> Views {
    let shown = stored(page, page.path[0].parse().ok())?;
    let subject = std::mem::take(&mut page.layout.subject);
    let freshness = format!("A saved alert. {}", page.layout.freshness);
    page.layout = Layout { subject, freshness, ..Layout::default() };
    page.save_as = shown.id.map(|id| format!("lbt-alert-{id}.html"));
    views(page, &shown)
}

fn views(page: &mut PageRequest, shown: &AlertPage) -> Views {
    page.layout.span = None;
    page.layout.refreshes &=
        shown.others.iter().chain([&shown.alert]).any(|it| it.ends_at.is_none());
    Ok(shown.views(&mut page.layout.links))
}

fn stored(page: &PageRequest, id: Option<i64>) -> Result<AlertPage, ErrorPage> {
    let id = id.ok_or_else(|| no_such_alert(page))?;
    let (alert, evidence) =
        page.read_history(|history| history.alert(id))?.ok_or_else(|| no_such_alert(page))?;
    let alert = Listed::in_snapshot(page.snapshot).newest(alert);
    let evidence = evidence.ok_or_else(|| NO_EVIDENCE.to_owned());
    Ok(AlertPage { others: others(page, &alert), alert, id: Some(id), evidence })
}

/// The other alerts of the same incident, the earliest first.
fn others(page: &PageRequest, alert: &Alert) -> Vec<Alert> {
    let Some(key) = alert.incident() else { return Vec::new() };
    // The history keeps an incident's key among an alert's sources.
    let (source, order) = (Some(key.to_owned()), Order::Oldest);
    let filter =
        RecordFilter { source, order, limit: MAX_INCIDENT_ALERTS, ..RecordFilter::default() };
    let stored = page.read_history(|history| history.page(Table::Alerts, &filter)).ok();
    let stored: Vec<Alert> =
        stored.into_iter().flat_map(RecordPage::decoded).map(|(_, alert)| alert).collect();
    // The snapshot comes last, so its form of an alert replaces the stored one.
    let all = stored.iter().chain(&*page.snapshot.alerts);
    let mut by_start: BTreeMap<_, _> =
        all.filter(|it| it.incident() == Some(key)).map(|it| (firing_of(it), it)).collect();
    by_start.remove(&firing_of(alert));
    by_start.into_values().cloned().collect()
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
