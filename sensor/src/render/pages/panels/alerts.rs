//! Alerts as rows of a list.

use maud::{Markup, html};
use sensor_core::diagnosis::alerts::{Alert, Continuation};
use sensor_core::words::count;

use crate::render::pages::widgets::{badge, date_time, duration, link, panel};
use crate::render::pages::{PageLinks, links};

/// The labels that come from the inventory. A page shows the other labels in its own words.
pub fn inventory_labels(alert: &Alert) -> impl Iterator<Item = String> {
    let mut labels = alert.labels.inventory.clone();
    labels.extend(alert.labels.entry.clone().map(|entry| ("entry".to_owned(), entry)));
    labels.into_iter().map(|(name, value)| format!("{name}={value}"))
}

/// One word for the alert's state. An alert that has ended is `resolved` only if its problem is over.
pub fn state(alert: &Alert) -> &'static str {
    match alert.continuation() {
        _ if alert.ends_at.is_none() => alert.labels.severity.name(),
        Some((how, _)) => how.name(),
        None if alert.annotations.contains_key("withdrawn") => "withdrawn",
        None => "resolved",
    }
}

/// Says how the alert's problem goes on under another alert, and links to that alert.
pub fn continuation(links: &PageLinks, alert: &Alert) -> Option<Markup> {
    let (how, url) = alert.continuation()?;
    let href = links.own(url, "alerts");
    Some(match how {
        Continuation::Worse => {
            html! { "It got worse: " (link(href, "a more severe alert")) " took its place." }
        }
        Continuation::Covered => {
            html! { "It is covered by " (link(href, "another alert")) ", which explains it or carries it on." }
        }
    })
}

pub fn incident_link(links: &PageLinks, key: &str) -> Markup {
    link(links.without_span(&links::incident(key)), key)
}

/// `similar` is how many more alerts the row stands for.
pub fn row(links: &PageLinks, alert: &Alert, similar: usize) -> Markup {
    draw_row(links, alert, similar, false)
}

/// For a list that has ended alerts too. There a firing alert must stand out.
pub fn past_row(links: &PageLinks, alert: &Alert) -> Markup {
    draw_row(links, alert, 0, true)
}

fn draw_row(links: &PageLinks, alert: &Alert, similar: usize, marks_firing: bool) -> Markup {
    let path = alert.page_path();
    let annotation = |name| alert.annotations.get(name);
    html! {
        div.row.alert data-key=(path) {
            (badge(alert.labels.severity.name()))
            b { (link(links.own(&path, "alerts"), alert.labels.name.name())) }
            span {
                (alert.summary())
                @if let Some(names) = annotation("names") { " " span.label { (names) } }
                @for label in inventory_labels(alert) { " " span.label { (label) } }
                @if similar > 0 { " " small { (link(links.live("alerts"), format!("+{} like it", count(similar as u64)))) } }
                @if let Some(key) = alert.incident() { " " small.address { "incident " (incident_link(links, key)) } }
                @if let Some(sentence) = continuation(links, alert) { br; small { (sentence) } }
                @if let Some(why) = annotation("withdrawn") { br; small { b { "Withdrawn. " } (why) } }
            }
            small {
                @if let Some(end) = alert.ends_at { "for " (duration(end.since(alert.starts_at))) " from " }
                @else { @if marks_firing { b.bad { "firing" } " " } "since " }
                (date_time(alert.starts_at))
            }
        }
    }
}

/// Draws nothing if there are no alerts.
pub fn firing(links: &PageLinks, alerts: &[&Alert]) -> Markup {
    let rows = html! { @for alert in alerts { (row(links, alert, 0)) } };
    html! { @if !alerts.is_empty() { (panel("Firing alerts", "", rows)) } }
}
