//! The past: alerts, recordings and events.

use maud::{Markup, html};
use sensor_core::words::{bytes, count, list};
use serde::Deserialize;

use super::model::{Alert, Event, Recording, Recordings};
use super::parts::{
    badge, between, date_time, left_out, link, note, panel, seconds, session_link, spaced, table,
    time,
};
use super::{Links, View, alert, links};

const MAX_RECORDINGS: usize = 20;
const MAX_CAUSES: usize = 3;
const GRAVE_EVENTS: [&str; 3] = ["source_exit", "unrecovered_loss", "alert_firing"];

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    pub source: String,
    pub receiver: String,
    pub topic: String,
    /// The ids of the last rows of the page before.
    pub alerts_before: Option<i64>,
    pub events_before: Option<i64>,
}

pub struct History {
    pub choice: Choice,
    /// Each with its id, the newest first.
    pub alerts: Vec<(i64, Alert)>,
    pub older_alerts: Option<i64>,
    pub events: Vec<Event>,
    pub older_events: Option<i64>,
    pub recordings: Recordings,
    pub caveat: Option<String>,
}

impl History {
    pub fn view(&self, links: &Links) -> View {
        let choice = &self.choice;
        let filters =
            [("source", &*choice.source), ("receiver", &choice.receiver), ("topic", &choice.topic)];
        let hints = ["Any part of the source string", "Receiver's address", "Whole topic name"];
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
            @for (id, past) in &self.alerts { (alert::row(links, past, Some(*id))) }
            @if self.alerts.is_empty() {
                (note(if is_filtered { "No alert on record matches the filter." } else { "No alert has fired in the time that the history covers." }))
            }
            (older("alerts_before", choice.alerts_before, self.older_alerts))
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
            (events(links, &self.events, true, older("events_before", choice.events_before, self.older_events)))
        };
        View { path: "history".to_owned(), title: "History".to_owned(), body }
    }

    fn recordings(&self, links: &Links) -> Markup {
        let Recordings { recordings, unavailable } = &self.recordings;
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

fn recording(links: &Links, it: &Recording) -> Markup {
    let is_saved = it.state == "saved";
    let href = it.url.strip_prefix('/').filter(|_| is_saved).and_then(|path| links.live(path));
    html! {
        tr data-key=(it.id) {
            td { (date_time(it.triggered_at)) }
            td {
                (link(href, &it.id))
                @if !is_saved { " " (badge(&it.state)) }
                @if it.headers_only { " " small { "headers only" } }
            }
            td.prose.wide {
                (list(&it.causes, it.causes.len(), MAX_CAUSES))
                @if let Some(error) = &it.error { br; span.bad { (error) } }
            }
            td.n { (seconds(it.from.zip(it.until).map(|(from, until)| between(from, until)))) }
            td.n data-unit="frames" { (count(it.frames)) }
            td.n { (bytes(it.bytes)) }
        }
    }
}

pub(super) fn events(links: &Links, events: &[Event], with_sessions: bool, end: Markup) -> Markup {
    // They come in the order of recording, and an alert is dated back to its cause.
    let mut by_time: Vec<_> = events.iter().collect();
    by_time.sort_by_key(|event| std::cmp::Reverse(event.time));
    let rows = html! {
        @for event in by_time {
            tr {
                td { (time(event.time, "%F %T%.3f")) }
                td.bad[GRAVE_EVENTS.contains(&event.kind.as_str())] { (spaced(&event.kind)) }
                @if with_sessions { td { @if let Some(source) = &event.source { (session_link(links, source)) } } }
                td.prose.wide { (event.message) }
            }
        }
    };
    let headings: &[_] = match with_sessions {
        true => &["Time", "Event", "Session", "Detail"],
        false => &["Time", "Event", "Detail"],
    };
    let body = html! {
        @if events.is_empty() { (note("No event is on record here.")) } @else { (table(headings, rows)) }
        (end)
    };
    panel("Events", "The newest first.", body)
}

#[cfg(test)]
mod tests {
    use sensor_core::time::WallTime;

    use super::*;
    use crate::recorder::{self, State};

    #[test]
    fn a_recording_can_be_downloaded_once_it_is_saved() {
        let row = |state| {
            let made = recorder::Recording {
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
            recording(&Links::from_page("/history"), &super::super::model::read(made)).0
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
