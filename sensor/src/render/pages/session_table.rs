//! The table of sessions on the overview. The daemon searches, sorts and pages it. In a file,
//! `script.js` searches and sorts it.

use std::cmp::{Ordering, Reverse};
use std::sync::Arc;
use std::time::Duration;

use maud::{Markup, html};
use sensor_core::report::{Report, Session, SourceState};
use sensor_core::words::percent;
use serde::Deserialize;

use super::search::{self, Words};
use super::widgets::{
    NONE, badge, clipped, count_cell, duration, group_of, inventory_name, left_out, loss_cell,
    note, paged, pager, panel, rate, session_link, text_cell, topic_link,
};
use super::{PageLinks, charts};
use crate::past::Totals;
use crate::past::figures::Figures;

/// After a sort or a change of page, the browser scrolls to the table.
const ANCHOR: &str = "#list";
const PAGE_ROWS: usize = 50;
const FILE_ROWS: usize = 500;
const TOPIC_CHARACTERS: usize = 32;
const SEARCHED_CHARACTERS: usize = 1_000;
/// The current rate is the mean over this long.
const RATE_SPAN: Duration = Duration::from_secs(5);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SessionQuery {
    /// The text of the search.
    pub q: String,
    sort: String,
    /// `asc` or `desc`.
    order: String,
    page: usize,
}

pub struct SessionTable<'a> {
    pub query: &'a SessionQuery,
    /// The capture is over, so rates are means over each session's life.
    pub has_ended: bool,
    pub figures: &'a Figures,
}

pub struct Row<'a> {
    pub session: &'a Session,
    /// Within the span.
    totals: Totals,
    rate: f64,
}

struct Column {
    name: &'static str,
    heading: &'static str,
    /// The first click on a column of numbers sorts the greatest first.
    is_number: bool,
    /// None for a column that sorts by its text.
    key: Option<SortKey>,
}

/// Gives the value to sort by.
type SortKey = fn(&Row) -> f64;

const fn text_column(name: &'static str, heading: &'static str) -> Column {
    Column { name, heading, is_number: false, key: None }
}

const fn number_column(name: &'static str, heading: &'static str, key: SortKey) -> Column {
    Column { name, heading, is_number: true, key: Some(key) }
}

fn latency(quantile: Option<Duration>) -> f64 {
    quantile.map_or(-1.0, |it| it.as_secs_f64())
}

const COLUMNS: [Column; 11] = [
    text_column("source", "Source"),
    Column { key: Some(|it| -f64::from(it.session.state as u8)), ..text_column("state", "State") },
    text_column("group", "Group"),
    text_column("topics", "Topics"),
    number_column("rate", "Packets/s", |it| it.rate),
    number_column("naks", "NAKs", |it| it.session.naks.sequence_numbers as f64),
    number_column("lost", "Lost", |it| it.totals.lost as f64),
    number_column("unrecovered", "Unrecovered", |it| it.totals.unrecovered as f64),
    number_column("ncf_ratio", "NCF ratio", |it| it.session.ncf_ratio.unwrap_or(-1.0)),
    number_column("p50", "Recovery p50", |it| {
        latency(it.totals.recovery_seconds.and_then(|it| it.p50))
    }),
    number_column("p99", "p99", |it| latency(it.totals.recovery_seconds.and_then(|it| it.p99))),
];

/// Originals a second: now, or over the session's life.
pub fn packet_rate(session: &Session, over_life: bool) -> f64 {
    let (samples, step) = (&session.timeline.samples[..], session.timeline.step);
    let samples = if over_life {
        let sending = samples.iter().rposition(|sample| sample.originals > 0);
        &samples[..sending.map_or(0, |last| last + 1)]
    } else if session.state == SourceState::Active && !step.is_zero() {
        // Leave out the last step, because it is not complete yet.
        let whole = samples.len().saturating_sub(1);
        &samples[whole.saturating_sub(RATE_SPAN.div_duration_f64(step).ceil() as usize)..whole]
    } else {
        &[]
    };
    let originals: f64 = samples.iter().map(|sample| f64::from(sample.originals)).sum();
    if samples.is_empty() { 0.0 } else { originals / (samples.len() as f64 * step.as_secs_f64()) }
}

impl SessionTable<'_> {
    /// Leaves out the sessions that began after the span.
    pub fn worst_first<'r>(&self, report: &'r Report) -> Vec<Row<'r>> {
        let is_past = |it: &&Arc<Session>| {
            it.first_packet <= self.figures.covered.last || self.figures.is_up_to_now
        };
        let row = |session: &'r Arc<Session>| Row {
            session,
            totals: self.figures.of_session(session),
            rate: packet_rate(session, self.has_ended),
        };
        let mut rows = Vec::from_iter(report.sessions.iter().filter(is_past).map(row));
        rows.sort_by_key(|Row { session, totals, .. }| {
            let (is_silent, is_there) =
                (session.state == SourceState::Silent, session.state != SourceState::Exited);
            Reverse((totals.unrecovered, is_silent, totals.lost, is_there, session.data.originals))
        });
        rows
    }

    pub(super) fn panel(&self, links: &PageLinks, report: &Report) -> Markup {
        if report.sessions.is_empty() {
            let why = match report.capture.frames {
                0 => {
                    "No frame has arrived. Check the interface, its link and the switch's mirror session."
                }
                _ => {
                    "None of the frames belongs to a current LBT-RM session. Check that the mirror carries the sources' multicast groups."
                }
            };
            return panel("Sessions", "", note(why));
        }
        let (query, is_live) = (self.query, links.is_live());
        let words = Words::of(&query.q);
        let sessions = self.matching(report, &words);
        let (page, shown) =
            paged(&sessions, query.page, if is_live { PAGE_ROWS } else { FILE_ROWS });
        let rates = if self.has_ended { "each session's life" } else { "the last 5 s" };
        let aside = format!(
            "Losses and recovery are of the span, packets/s of {rates}, and NAKs and NCFs of all time."
        );
        let body = html! {
            div #list .scroll {
                table #sessions data-local[!is_live] {
                    thead { tr { @for column in &COLUMNS { (self.heading(links, column)) } } }
                    tbody { @for row in shown { (draw_row(links, report, row, &words)) } }
                }
            }
            p #no-match .note hidden[!shown.is_empty()] { (if query.q.is_empty() && is_live { "Every current session began after that span." } else { "No session matches the search." }) }
            @if is_live {
                (pager(page, PAGE_ROWS, sessions.len(), |page| links.query(&[
                    ("q", &query.q), ("sort", &query.sort), ("order", &query.order), ("page", page),
                ]) + ANCHOR))
            } @else {
                (left_out((sessions.len() - shown.len()) as u64, "sessions with less harm; analyze --json has them all"))
            }
            (left_out(report.sessions_omitted, "ended sessions that have aged out"))
        };
        panel("Sessions", aside, body)
    }

    /// Rows that tie in the sorted column stay with the worst first.
    fn matching<'r>(&self, report: &'r Report, words: &Words) -> Vec<Row<'r>> {
        let mut rows = self.worst_first(report);
        rows.retain(|row| {
            words.is_empty() || words.matched(&search::fields_of(row.session)).is_some()
        });
        let Some(column) = COLUMNS.iter().find(|it| it.name == self.query.sort) else {
            return rows;
        };
        let topic =
            |row: &Row| row.session.topics.first().map(|it| it.id.to_string()).unwrap_or_default();
        let compare = |a: &Row, b: &Row| match (column.key, column.name) {
            (Some(key), _) => key(a).total_cmp(&key(b)),
            (None, "group") => a.session.source.group.cmp(&b.session.source.group),
            (None, "topics") => alphanumeric_sort::compare_str(topic(a), topic(b)),
            (None, _) => a.session.source.cmp(&b.session.source),
        };
        let direction =
            if self.query.order == "desc" { Ordering::reverse } else { std::convert::identity };
        rows.sort_by(|a, b| direction(compare(a, b)));
        rows
    }

    fn heading(&self, links: &PageLinks, column: &Column) -> Markup {
        let descends = (self.query.sort == column.name).then(|| self.query.order == "desc");
        let next = if descends.map_or(column.is_number, |it| !it) { "desc" } else { "asc" };
        let href =
            links.query(&[("q", &self.query.q), ("sort", column.name), ("order", next)]) + ANCHOR;
        let sorted = descends.map(|it| if it { "descending" } else { "ascending" });
        html! {
            th.n[column.is_number] scope="col" aria-sort=[sorted] {
                @if links.is_live() { a href=(href) { (column.heading) } }
                @else { button type="button" { (column.heading) } }
            }
        }
    }
}

fn draw_row(links: &PageLinks, report: &Report, row: &Row, words: &Words) -> Markup {
    let (Row { session, totals, .. }, in_file) = (row, !links.is_live());
    let (source, latency) = (session.source, totals.recovery_seconds.unwrap_or_default());
    let keys = in_file.then(|| {
        let key = |it: &Column| it.key.map(|key| key(row).to_string());
        COLUMNS.iter().map(|it| key(it).unwrap_or_default()).collect::<Vec<_>>().join(",")
    });
    let fields = search::fields_of(session);
    let text = in_file.then(|| clipped(&search::text_of(&fields), SEARCHED_CHARACTERS));
    let more_topics = (session.topics.len() as u64 + session.topics_omitted).saturating_sub(1);
    html! {
        tr data-key=(source) data-sort=[keys] data-text=[text] {
            td { (session_link(links, source)) (inventory_name(&session.inventory)) (words.show_match(&fields)) }
            td { (badge(session.state.name())) }
            td { (group_of(source)) }
            td {
                @if let Some(topic) = session.topics.first() { (topic_link(links, &topic.id, TOPIC_CHARACTERS)) } @else { (NONE) }
                @if more_topics > 0 { " " small { "+" (more_topics) } }
            }
            td.n { (rate(row.rate)) }
            td.n.zero[session.naks.sequence_numbers == 0] {
                (charts::nak_sparkline(&session.timeline, report.capture.first_frame, report.clock.wall(report.now)))
                span.beside { (sensor_core::words::count(session.naks.sequence_numbers)) }
            }
            (count_cell(totals.lost))
            (loss_cell(totals.unrecovered))
            (text_cell(session.ncf_ratio.map_or(NONE.to_owned(), percent)))
            (text_cell(duration(latency.p50)))
            (text_cell(duration(latency.p99)))
        }
    }
}
