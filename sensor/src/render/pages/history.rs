//! The history page: stored alerts, recordings and events.

use maud::{Markup, html};
use sensor_core::diagnosis::alerts::Alert;
use sensor_core::report::{Event, Session};
use sensor_core::words::{bytes, count, list};
use serde::Deserialize;

use super::panels::{alerts, events};
use super::widgets::{badge, date_time, duration, left_out, link, note, panel, table};
use super::{PageLinks, View, links};
use crate::recorder::{Recording, RecordingList, State};

const MAX_RECORDINGS: usize = 20;
const MAX_CAUSES: usize = 3;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct HistoryQuery {
    pub source: String,
    pub receiver: String,
    pub topic: String,
    /// For paging: show only the rows older than the one with this id.
    pub alerts_before: Option<i64>,
    pub events_before: Option<i64>,
}

pub struct HistoryPage {
    pub query: HistoryQuery,
    /// The newest first.
    pub alerts: Vec<Alert>,
    pub older_alerts: Option<i64>,
    pub events: Vec<Event>,
    pub older_events: Option<i64>,
    pub recordings: RecordingList,
    pub caveat: Option<String>,
}

impl HistoryPage {
    pub fn view(&self, links: &PageLinks) -> View {
        let query = &self.query;
        let filters =
            [("source", &*query.source), ("receiver", &query.receiver), ("topic", &query.topic)];
        let hints = ["Source, name or incident", "Receiver's address", "Whole topic name"];
        let is_filtered = filters.iter().any(|(_, value)| !value.is_empty());
        let older = |name, now: Option<i64>, next: Option<i64>| {
            let from = |id: &str| links::query(&[&filters[..], &[(name, id)]].concat());
            html! {
                @if now.or(next).is_some() {
                    nav.pager aria-label="More rows" {
                        (link(now.map(|_| from("")), html! { span { "Newest" } }))
                        (link(next.map(|id| from(&id.to_string())), html! { span { "Older" } }))
                    }
                }
            }
        };
        let alerts = html! {
            @for alert in &self.alerts { (alerts::past_row(links, alert)) }
            @if self.alerts.is_empty() {
                (note(if is_filtered { "No alert on record matches the filter." } else { "No alert has fired in the time that the history covers." }))
            }
            (older("alerts_before", query.alerts_before, self.older_alerts))
        };
        let body = html! {
            div.title {
                h1 { "History" }
                form.search role="search" {
                    @for ((name, value), hint) in filters.into_iter().zip(hints) {
                        input type="search" name=(name) value=(value) placeholder=(hint) aria-label=(hint);
                    }
                    button { "Filter" }
                }
            }
            @if let Some(caveat) = &self.caveat { p.callout { (caveat) } }
            (panel("Alerts", "Each opens the evidence that was stored with it.", alerts))
            (panel("Recordings", "", self.recordings(links)))
            (events::list(links, &self.events, true, older("events_before", query.events_before, self.older_events)))
        };
        View::new("history", "History", body)
    }

    fn recordings(&self, links: &PageLinks) -> Markup {
        let RecordingList { recordings, unavailable } = &self.recordings;
        let rows =
            html! { @for it in recordings.iter().take(MAX_RECORDINGS) { (recording(links, it)) } };
        html! {
            @if !recordings.is_empty() { (table(&["Triggered", "File", "For", ">Covers", ">Frames", ">Size"], rows)) }
            @if let Some(why) = unavailable { p.note.sentence { (why) "." } }
            @else if recordings.is_empty() { (note("No alert or request has triggered one yet.")) }
            (left_out(recordings.len().saturating_sub(MAX_RECORDINGS) as u64, "older ones; /api/v1/recordings lists them"))
        }
    }
}

/// Says that a session's page shows its stored summary, and how old the figures are.
pub fn summary_caveat(session: &Session) -> Markup {
    html! {
        "This session has aged out. This is its summary from the history, up to its last packet at "
        (date_time(session.last_packet.unwrap_or(session.first_packet))) "."
    }
}

fn recording(links: &PageLinks, it: &Recording) -> Markup {
    let is_saved = it.state == State::Saved;
    let href = it.url.strip_prefix('/').filter(|_| is_saved).and_then(|path| links.live(path));
    html! {
        tr data-key=(it.id) {
            td { (date_time(it.triggered_at)) }
            td {
                (link(href, &it.id))
                @if !is_saved { " " (badge(if it.state == State::Failed { "failed" } else { "recording" })) }
                @if it.headers_only { " " small { "headers only" } }
            }
            td.prose.wide {
                (list(&it.causes, it.causes.len(), MAX_CAUSES))
                @if let Some(error) = &it.error { br; span.bad { (error) } }
            }
            td.n { (duration(it.until.since(it.from))) }
            td.n data-unit="frames" { (count(it.frames)) }
            td.n { (bytes(it.bytes)) }
        }
    }
}

#[cfg(test)]
mod tests {
    use sensor_core::time::WallTime;

    use super::*;

    #[test]
    fn a_recording_can_be_downloaded_once_it_is_saved() {
        let row = |state| {
            let made = Recording {
                id: "a".into(),
                url: "/api/v1/recordings/a.pcapng".into(),
                state,
                error: None,
                causes: vec!["API request".into()],
                triggered_at: WallTime(2_000_000_000),
                from: WallTime(0),
                until: WallTime(3_000_000_000),
                frames: 1234,
                bytes: 2048,
                headers_only: false,
            };
            recording(&PageLinks::from_page("/history"), &made).0
        };
        let saved = row(State::Saved);
        for part in
            ["href=\"api/v1/recordings/a.pcapng\"", "00:00:02 UTC", "API request", "3.0 s", "1,234"]
        {
            assert!(saved.contains(part), "{part}: {saved}");
        }
        assert!(!row(State::Recording).contains("href"));
    }
}
