//! The file of `summary --html`.

use maud::html;

use super::widgets::{badge, date_time, duration, left_out, panel, table};
use super::{Layout, View};
use crate::past::summary::Summary;
use crate::render::summary::{self, FIGURES};

const MAX_ROWS: usize = 500;

pub fn render(summary: &Summary, subject: String) -> String {
    let level = match (&summary.objective, summary.incidents.first()) {
        (Some(objective), _) if !objective.met => "critical",
        (None, Some(gravest)) => gravest.severity.name(),
        (None, _) if summary.span.totals.unrecovered > 0 => "warning",
        _ if summary.span.totals.originals == 0 => "info",
        _ => "ok",
    };
    let incidents = html! {
        @for it in &summary.incidents {
            div.row { (badge(it.severity.name())) span.sentence { (it.summary) } small { (date_time(it.start)) } }
        }
        (left_out(summary.incidents_omitted, "milder incidents"))
    };
    let blind = html! {
        @for it in &summary.blind {
            tr { td { (date_time(it.start)) } td.n { (duration(it.end.since(it.start))) } td.sentence { (it.view.describe()) } }
        }
    };
    let figures = FIGURES.map(|it| format!(">{it}"));
    let body = html! {
        div.verdict data-is=(level) { (badge(level)) h1 { (summary::headline(summary)) } }
        p.callout { (summary::remarks(summary).join(" ")) }
        @for (heading, rows) in summary::tables(summary) {
            @let cells = html! {
                @for (name, totals) in rows.iter().take(MAX_ROWS) {
                    tr { td { (name) } @for cell in summary::cells(totals) { td.n.zero[cell == "0" || cell == "-"] { (cell) } } }
                }
            };
            @let headings = Vec::from_iter(["Name"].into_iter().chain(figures.iter().map(String::as_str)));
            (panel(&heading, "", html! { (table(&headings, cells)) (left_out(rows.len().saturating_sub(MAX_ROWS) as u64, "rows with less harm")) }))
        }
        @if !summary.incidents.is_empty() { (panel("Incidents", "The gravest first.", incidents)) }
        @if !summary.blind.is_empty() { (panel("When the sensor could not see", "", table(&["From", ">For", "Why"], blind))) }
    };
    Layout { subject, freshness: "Summary".to_owned(), ..Layout::default() }
        .document(&[View::new("summary", "Summary", body)])
}
