//! The sentences and the cells of a summary, which its text, its page and its CSV share.

use std::io::{self, Write};
use std::time::Duration;

use sensor_core::past::View;
use sensor_core::report::LatencySummary;
use sensor_core::words::{bytes, count, counted, duration};

use super::csv::escape_formulas;
use crate::past::Totals;
use crate::past::summary::{Row, Summary};

pub const FIGURES: [&str; 7] =
    ["Packets", "Lost", "Unrecovered", "Pending", "Wait p50", "p99", "Longest"];

/// A table's heading, and each row's name and figures.
pub type Table<'a> = (String, Vec<(String, &'a Totals)>);

fn waits(totals: &Totals) -> [Option<Duration>; 3] {
    totals
        .recovery_seconds
        .as_ref()
        .map_or([None; 3], |&LatencySummary { p50, p99, max, .. }| [p50, p99, max])
}

/// In the order of [`FIGURES`].
pub fn cells(totals: &Totals) -> Vec<String> {
    let mut counts = [totals.originals, totals.lost, totals.unrecovered, totals.pending].map(count);
    // The wire does not show what a receiver's host got.
    if totals.originals == 0 && totals.lost > 0 {
        counts[0] = "-".to_owned();
    }
    counts.into_iter().chain(waits(totals).map(|it| it.map_or("-".to_owned(), duration))).collect()
}

pub fn headline(summary: &Summary) -> String {
    let totals = &summary.span.totals;
    let lost = counted(totals.lost, "lost packet");
    let outcome = match (totals.lost, totals.unrecovered, totals.pending) {
        (0, ..) if totals.originals == 0 => "The sensor has no traffic of that span.".to_owned(),
        (0, ..) => "No loss was seen.".to_owned(),
        (_, 0, _) => format!("Receivers recovered {} of {lost}.", count(totals.recovered)),
        (_, unrecovered, _) => {
            format!("Receivers never recovered {} of {lost}.", count(unrecovered))
        }
    };
    match &summary.objective {
        None => outcome,
        Some(objective) if objective.met && !summary.blind.is_empty() => {
            format!("The objective was met only as far as the sensor could see. {outcome}")
        }
        Some(objective) if objective.met => format!("The objective was met. {outcome}"),
        Some(objective) => format!("The objective was missed. {}", objective.missed.join(" ")),
    }
}

/// The span, and what limits its figures.
pub fn remarks(summary: &Summary) -> Vec<String> {
    let (span, totals) = (&summary.span, &summary.span.totals);
    let mut remarks = vec![format!(
        "From {}: {} in {}.",
        summary.read_as,
        bytes(totals.bytes),
        counted(totals.originals, "original")
    )];
    let views =
        View::ALL.into_iter().filter(|&view| summary.blind.iter().any(|it| it.view == view));
    remarks.push(match Vec::from_iter(views.map(View::describe)) {
        causes if causes.is_empty() => "The sensor could see all the time.".to_owned(),
        causes => format!(
            "The sensor was blind for {}: {}.",
            duration(span.blind_seconds),
            causes.join("; ")
        ),
    });
    remarks.extend(summary.deleted_through.map(|it| {
        format!("Minutes up to {} UTC are no longer kept.", it.timestamp().strftime("%F %R"))
    }));
    let earlier = summary.earlier.as_ref().filter(|it| !it.blind_seconds.is_zero());
    remarks.extend(
        earlier.map(|it| {
            format!("In the earlier span it was blind for {}.", duration(it.blind_seconds))
        }),
    );
    if totals.uncertain > 0 {
        remarks.push(format!(
            "Of the unrecovered, {} may have been repaired unseen.",
            count(totals.uncertain)
        ));
    }
    if let Some(by) =
        summary.by.as_ref().filter(|_| matches!(summary.rows[..], [Row { value: None, .. }]))
    {
        remarks.push(format!("No source or host has the inventory label {by}."));
    }
    remarks
}

/// Leaves out those with no rows.
pub fn tables(summary: &Summary) -> Vec<Table<'_>> {
    let earlier = summary.earlier.iter().map(|it| {
        (
            format!("{} earlier", humantime::format_duration(summary.span.since.since(it.since))),
            &it.totals,
        )
    });
    let spans = [("This span".to_owned(), &summary.span.totals)].into_iter().chain(earlier);
    let by = summary.by.as_deref().unwrap_or_default();
    let lists = [
        (format!("By {by}"), &summary.rows, false),
        ("Worst sources".to_owned(), &summary.worst_sources, by == "source"),
        ("Worst hosts".to_owned(), &summary.worst_hosts, by == "host"),
    ];
    let lists = lists.into_iter().filter(|(_, rows, is_repeat)| !rows.is_empty() && !is_repeat);
    let lists = lists.map(|(heading, rows, _)| {
        (heading, rows.iter().map(|row| (name(row), &row.totals)).collect())
    });
    [("Span".to_owned(), spans.collect())].into_iter().chain(lists).collect()
}

fn name(Row { value, name, .. }: &Row) -> String {
    let value = value.as_deref().unwrap_or("(none)");
    name.as_ref().map_or(value.to_owned(), |name| format!("{value} [{name}]"))
}

/// The span, the earlier span, and then each row of `by`.
pub fn write_csv(summary: &Summary, out: impl Write) -> io::Result<()> {
    let mut csv = csv::Writer::from_writer(out);
    csv.write_record([
        "since",
        "until",
        "by",
        "value",
        "name",
        "originals",
        "bytes",
        "lost",
        "recovered",
        "unrecovered",
        "uncertain",
        "pending",
        "p50_seconds",
        "p99_seconds",
        "max_seconds",
        "blind_seconds",
    ])?;
    let spans = [&summary.span]
        .into_iter()
        .chain(&summary.earlier)
        .map(|span| (span, [&None; 3], &span.totals));
    let rows = summary
        .rows
        .iter()
        .map(|row| (&summary.span, [&summary.by, &row.value, &row.name], &row.totals));
    for (span, texts, it) in spans.chain(rows) {
        let counts = [
            it.originals,
            it.bytes,
            it.lost,
            it.recovered,
            it.unrecovered,
            it.uncertain,
            it.pending,
        ];
        let times = waits(it).into_iter().chain([Some(span.blind_seconds)]);
        let cells = ([span.since, span.until].map(|it| it.to_string()).into_iter())
            .chain(texts.map(|text| escape_formulas(text.as_deref().unwrap_or_default())))
            .chain(counts.map(|it| it.to_string()))
            .chain(
                times.map(|it| it.map(|it| format!("{:.6}", it.as_secs_f64())).unwrap_or_default()),
            );
        csv.write_record(cells)?;
    }
    csv.flush()
}
