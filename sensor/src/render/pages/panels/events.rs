//! The table of events.

use maud::{Markup, html};
use sensor_core::report::{Event, EventKind};

use crate::json_name::json_name;
use crate::render::pages::PageLinks;
use crate::render::pages::widgets::{note, panel, session_link, spaced, table, time};

const SEVERE: [EventKind; 3] =
    [EventKind::SourceExit, EventKind::UnrecoveredLoss, EventKind::AlertFiring];

pub fn list(links: &PageLinks, events: &[Event], with_sessions: bool, footer: Markup) -> Markup {
    // Events arrive in the order of writing. That is not the order of time, because an alert's
    // event has the time of its cause.
    let mut by_time: Vec<_> = events.iter().collect();
    by_time.sort_by_key(|event| std::cmp::Reverse(event.time));
    let rows = html! {
        @for event in by_time {
            tr {
                td { (time(event.time, "%F %T%.3f")) }
                td.bad[SEVERE.contains(&event.kind)] { (spaced(&json_name(event.kind))) }
                @if with_sessions { td { @if let Some(source) = event.source { (session_link(links, source)) } } }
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
        (footer)
    };
    panel("Events", "The newest first.", body)
}
