//! The answers of `why` and `summary` as text.

use sensor_core::words::{counted, duration};

use super::layout::{Column, table, wrap};
use crate::past::summary::Summary;
use crate::past::why::Why;
use crate::plain_text::visible;
use crate::render::summary::{self, FIGURES};

const MAX_ROWS: usize = 30;
const MAX_INCIDENTS: usize = 10;
const MAX_NAME_CHARACTERS: usize = 36;
/// A command stays on one line, so that it can be copied.
const COMMAND: &str = " lbt-sensor trace ";

pub fn why(why: &Why) -> String {
    let paragraph = |text: &String| match text.rsplit_once(COMMAND) {
        Some((text, command)) => {
            format!("{}\n {COMMAND}{}\n", wrap("", text).join("\n"), visible(command, &[]))
        }
        None => wrap("", text).join("\n") + "\n",
    };
    Vec::from_iter(why.conclusion.iter().map(paragraph)).join("\n")
}

pub fn summary(summary: &Summary) -> String {
    let sentences = [summary::headline(summary)].into_iter().chain(summary::remarks(summary));
    let mut parts = vec![Vec::from_iter(sentences.flat_map(|it| wrap("", &it)))];
    for (heading, rows) in summary::tables(summary) {
        let shown = || rows.iter().take(MAX_ROWS);
        let names =
            shown().map(|(name, _)| visible(name, &[]).chars().take(MAX_NAME_CHARACTERS).collect());
        let figures = FIGURES.iter().enumerate().map(|(nth, heading)| {
            Column::figures(
                heading,
                shown().map(|(_, totals)| summary::cells(totals).swap_remove(nth)),
            )
        });
        let mut lines =
            table(&Vec::from_iter([Column::text(&heading, names)].into_iter().chain(figures)));
        lines.extend(rest(rows.len().saturating_sub(MAX_ROWS) as u64, "more row"));
        parts.push(lines);
    }
    let incidents = summary.incidents.iter().take(MAX_INCIDENTS).flat_map(|it| {
        let label = format!("{:<10}", it.severity.name().to_uppercase());
        let start = it.start.timestamp().strftime("%F %T");
        let end = it.end.filter(|end| end.second() > it.start.second());
        let end = end.map(|end| format!(", for {}", duration(end.since(it.start))));
        wrap(&label, &format!("{start} UTC{}: {}", end.unwrap_or_default(), it.summary))
    });
    let omitted =
        summary.incidents.len().saturating_sub(MAX_INCIDENTS) as u64 + summary.incidents_omitted;
    parts.push(incidents.chain(rest(omitted, "more incident")).collect());
    parts.retain(|part| !part.is_empty());
    Vec::from_iter(parts.iter().map(|part| part.join("\n") + "\n")).join("\n")
}

fn rest(number: u64, noun: &str) -> Option<String> {
    (number > 0).then(|| format!("... and {}; see --json.", counted(number, noun)))
}
