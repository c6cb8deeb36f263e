//! The pages of what is there now.

use std::cmp::Reverse;

use axum::extract::Path;
use axum::response::Response;
use maud::html;
use sensor_core::diagnosis::alerts::Alert;
use sensor_core::report::{Session, SourceName};
use serde::Deserialize;

use super::{Page, Reads, Refusal, Visit, past};
use crate::history::{Filter, Table};
use crate::render::pages::overview::Overview;
use crate::render::pages::session_list::Listing;
use crate::render::pages::{self, Tab, model};

const SESSION_EVENTS: usize = 30;
const MAX_ALERTS: usize = 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Paging {
    page: usize,
}

impl<'a> Page<'a> {
    /// The gravest first, and causes before what follows from them.
    fn firing(&self, is_wanted: impl Fn(&Alert) -> bool, most: usize) -> Vec<model::Alert> {
        let mut firing: Vec<_> = self.snapshot.firing().filter(|it| is_wanted(it)).collect();
        firing
            .sort_by_key(|it| (Reverse(it.labels.severity), it.labels.name, Reverse(it.starts_at)));
        firing.into_iter().take(most).map(model::read).collect()
    }

    fn current(&self, source: &str) -> Option<&'a Session> {
        let source: SourceName = source.parse().ok()?;
        self.snapshot.report.sessions.iter().find(|it| it.source == source).map(AsRef::as_ref)
    }

    /// As it stands, or as the history summed it up.
    fn session(&self, source: &str) -> Result<model::Session, Refusal> {
        if let Some(session) = self.current(source) {
            return Ok(model::Session::of(session));
        }
        let filter = Filter { source: Some(source.to_owned()), ..Filter::default() };
        let found = past::find(self, Table::Sessions, filter, |it| it["source"] == source)?;
        let why = "The sensor has not seen it, or it ended longer ago than the history reaches.";
        Ok(model::read(found.ok_or_else(|| Refusal::absent("No such session", why))?.document))
    }
}

pub async fn overview(visit: Visit) -> Response {
    visit
        .show(Tab::Overview, Reads::Snapshot, |page| {
            let overview = Overview {
                report: page.snapshot.diagnosed(),
                alerts: Some(&page.firing(|_| true, usize::MAX)),
                alerts_omitted: page.snapshot.alerts_omitted,
                listing: Listing { choice: &page.query()?, has_ended: page.snapshot.is_last },
            };
            Ok(vec![overview.view(&page.frame.links)])
        })
        .await
}

pub async fn alerts(visit: Visit) -> Response {
    visit
        .show(Tab::Overview, Reads::Snapshot, |page| {
            let firing = page.firing(|_| true, usize::MAX);
            Ok(vec![pages::alert::list(&page.frame.links, &firing, page.query::<Paging>()?.page)])
        })
        .await
}

pub async fn session(visit: Visit, Path(source): Path<String>) -> Response {
    visit
        .show(Tab::Overview, Reads::History, move |page| {
            let (session, report) = (page.session(&source)?, page.snapshot.diagnosed());
            let name = source.parse().ok();
            let findings = report.findings.iter().filter(|it| it.source == name);
            let source = Some(&session.source);
            let filter =
                Filter { source: source.cloned(), limit: SESSION_EVENTS, ..Filter::default() };
            let events = past::records(page, Table::Events, &filter).map(past::events);
            let has_aged_out = page.current(&session.source).is_none();
            let caveat = match &events {
                Err(refusal) => Some(html! { "Its events cannot be shown: " (refusal.why) }),
                Ok(_) => has_aged_out.then(
                    || html! { "This session has aged out. This is its summary from the history." },
                ),
            };
            let context = pages::session::Context {
                findings: &findings.map(model::read).collect::<Vec<_>>(),
                alerts: &page.firing(|it| it.annotations.get("session") == source, MAX_ALERTS),
                events: events.as_deref().ok(),
                events_omitted: 0,
                now: Some(report.clock.wall(report.now).timestamp()),
                caveat,
            };
            page.frame.refreshes &= !has_aged_out;
            Ok(vec![pages::session::view(&page.frame.links, &session, &context)])
        })
        .await
}

pub async fn loss(
    visit: Visit,
    Path((source, sqn, receiver)): Path<(String, String, String)>,
) -> Response {
    visit
        .show(Tab::Overview, Reads::History, move |page| {
            // It has settled, and a worse one may take its place while it is being read.
            page.frame.refreshes = false;
            let session = page.session(&source)?;
            let mut losses = session.worst_losses.iter();
            let loss = losses.find(|it| sqn.parse() == Ok(it.sqn) && it.receiver == receiver);
            let why = "A session keeps only its latest unrecovered losses and its slowest recoveries. \
                       Its page lists them, and an alert's evidence keeps those of its time.";
            let loss = loss.ok_or_else(|| Refusal::absent("No ladder for this loss", why))?;
            Ok(vec![pages::loss::view(&page.frame.links, &session, loss)])
        })
        .await
}

pub async fn receivers(visit: Visit) -> Response {
    visit
        .show(Tab::Receivers, Reads::Snapshot, |page| {
            let hosts = pages::receiver::hosts(&page.snapshot.report);
            Ok(vec![pages::receiver::list(&page.frame.links, &hosts, page.query::<Paging>()?.page)])
        })
        .await
}

pub async fn receiver(visit: Visit, Path(address): Path<String>) -> Response {
    visit
        .show(Tab::Receivers, Reads::Snapshot, move |page| {
            let report = page.snapshot.diagnosed();
            let hosts = pages::receiver::hosts(report);
            let host = hosts.iter().find(|host| address.parse() == Ok(host.address));
            let why = "No NAK has come from this host since the sensor started. \
                       A receiver that loses nothing never shows on the wire.";
            let host = host.ok_or_else(|| Refusal::absent("No such receiver", why))?;
            let alerts = page.firing(|it| it.labels.receiver == Some(host.address), MAX_ALERTS);
            let Paging { page: number } = page.query()?;
            Ok(vec![pages::receiver::view(&page.frame.links, report, host, &alerts, number)])
        })
        .await
}
