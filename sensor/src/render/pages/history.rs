//! The history page: stored alerts, recordings and events.

use maud::{Markup, html};
use sensor_core::diagnosis::alerts::Alert;
use sensor_core::report::{Event, Session};
use sensor_core::time::WallTime;
use sensor_core::words::{bytes, count, list};
use serde::Deserialize;

use super::panels::{alerts, events};
use super::widgets::{
    all_time_link, badge, date_time, duration, left_out, link, note, panel, table,
};
use super::{PageLinks, View};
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
    /// The same for newer rows.
    pub alerts_after: Option<i64>,
    pub events_after: Option<i64>,
}

impl HistoryQuery {
    pub fn filters(&self) -> [(&'static str, &str); 3] {
        [
            ("source", self.source.trim()),
            ("receiver", self.receiver.trim()),
            ("topic", self.topic.trim()),
        ]
    }
}

/// The ids of a page's first and last row, if there are rows beyond them.
#[derive(Clone, Copy)]
pub struct Neighbours {
    pub newer: Option<i64>,
    pub older: Option<i64>,
}

pub struct HistoryPage {
    pub query: HistoryQuery,
    /// The newest first.
    pub alerts: Vec<Alert>,
    pub more_alerts: Neighbours,
    pub events: Vec<Event>,
    pub more_events: Neighbours,
    pub recordings: RecordingList,
    pub caveat: Option<String>,
    /// The ends of the span, as far as it has any.
    pub ends: [Option<WallTime>; 2],
}

impl HistoryPage {
    pub fn view(&self, links: &PageLinks) -> View {
        let filters = self.query.filters();
        let hints = ["Source, name or incident", "Receiver's address", "Whole topic name"];
        let is_filtered = filters.iter().any(|(_, value)| !value.is_empty());
        let pager = |list: &str, Neighbours { newer, older }| {
            let from = |side, id: Option<i64>| {
                let (name, id) =
                    (format!("{list}_{side}"), id.map(|it| it.to_string()).unwrap_or_default());
                format!("{}#{list}", links.query(&[&filters[..], &[(&name, &id)]].concat()))
            };
            html! {
                @if newer.or(older).is_some() {
                    nav.pager aria-label="More rows" {
                        (link(newer.map(|_| from("before", None)), html! { span { "Newest" } }))
                        (link(newer.map(|_| from("after", newer)), html! { span { "Newer" } }))
                        (link(older.map(|_| from("before", older)), html! { span { "Older" } }))
                    }
                }
            }
        };
        let alerts = html! {
            @for alert in &self.alerts { (alerts::past_row(links, alert)) }
            @if self.alerts.is_empty() {
                (note(html! {
                    (if is_filtered { "No alert on record matches the filter" } else { "No alert has fired" })
                    @if self.ends == [None; 2] { " in the time that the history covers." } @else { " in this span." (all_time_link(links, &filters)) }
                }))
            }
            (pager("alerts", self.more_alerts))
        };
        let body = html! {
            div.title {
                h1 { "History" }
                p {
                    @if let Some(since) = self.ends[0] { "From " (date_time(since)) " " }
                    @if let Some(until) = self.ends[1] { "up to " (date_time(until)) }
                }
                form.search autocomplete="off" {
                    (links.span_inputs())
                    @for ((name, value), hint) in filters.into_iter().zip(hints) {
                        input type="search" name=(name) value=(value) placeholder=(hint) aria-label=(hint);
                    }
                    button { "Filter" }
                }
            }
            @if let Some(caveat) = &self.caveat { p.callout { (caveat) } }
            div #alerts { (panel("Alerts", "Each opens the evidence that was stored with it.", alerts)) }
            (panel("Recordings", "", self.recordings(links)))
            div #events { (events::list(links, &self.events, true, pager("events", self.more_events))) }
        };
        View::new("history", "History", body)
    }

    fn recordings(&self, links: &PageLinks) -> Markup {
        let RecordingList { recordings, unavailable } = &self.recordings;
        let [since, until] = self.ends;
        let is_in_span = |it: &&Recording| {
            since.is_none_or(|since| it.until >= since) && until.is_none_or(|until| it.from < until)
        };
        let recordings = Vec::from_iter(recordings.iter().filter(is_in_span));
        let rows =
            html! { @for it in recordings.iter().take(MAX_RECORDINGS) { (recording(links, it)) } };
        html! {
            @if !recordings.is_empty() { (table(&["Triggered", "File", "For", ">Covers", ">Frames", ">Size"], rows)) }
            @if let Some(why) = unavailable { p.note.sentence { (why) "." } }
            @else if recordings.is_empty() { (note("No alert or request has triggered one in this span.")) }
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
