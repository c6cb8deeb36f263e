//! Alerts as rows of a list.

use maud::{Markup, html};
use sensor_core::diagnosis::alerts::Alert;
use sensor_core::words::count;

use crate::render::pages::PageLinks;
use crate::render::pages::widgets::{badge, date_time, duration, link, panel};

/// The labels that come from the inventory. A page shows the other labels in its own words.
pub fn inventory_labels(alert: &Alert) -> impl Iterator<Item = String> {
    let mut labels = alert.labels.inventory.clone();
    labels.extend(alert.labels.entry.clone().map(|entry| ("entry".to_owned(), entry)));
    labels.into_iter().map(|(name, value)| format!("{name}={value}"))
}

/// With an `id`, the row links to that record of the history. Without one, it links to the latest
/// alert with the same labels. `similar` is how many more alerts the row stands for.
pub fn row(links: &PageLinks, alert: &Alert, id: Option<i64>, similar: usize) -> Markup {
    let path = match id {
        Some(id) => format!("history/alerts/{id}"),
        None => format!("alerts/{}", alert.fingerprint()),
    };
    html! {
        div.row.alert data-key=(path) {
            (badge(alert.labels.severity.name()))
            b { (link(links.live(&path), alert.labels.name.name())) }
            span {
                (alert.summary())
                @for label in inventory_labels(alert) { " " span.label { (label) } }
                @if similar > 0 { " " small { (link(links.live("alerts"), format!("+{} like it", count(similar as u64)))) } }
            }
            small {
                @if let Some(end) = alert.ends_at { "for " (duration(end.since(alert.starts_at))) " from " }
                @else { @if id.is_some() { b.bad { "firing" } " " } "since " }
                (date_time(alert.starts_at))
            }
        }
    }
}

/// Draws nothing if there are no alerts.
pub fn firing(links: &PageLinks, alerts: &[&Alert]) -> Markup {
    let rows = html! { @for alert in alerts { (row(links, alert, None, 0)) } };
    html! { @if !alerts.is_empty() { (panel("Firing alerts", "", rows)) } }
}
