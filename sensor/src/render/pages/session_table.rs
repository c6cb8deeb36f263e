//! The table of sessions on the overview. The daemon searches, sorts and pages it. In a file,
//! `script.js` searches and sorts it.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use maud::{Markup, html};
use sensor_core::report::{Report, Session, SourceState};
use sensor_core::words::percent;
use serde::Deserialize;

use super::widgets::{
    NONE, badge, clipped, count_cell, duration, group_of, inventory_name, left_out, loss_cell,
    note, paged, pager, panel, rate, session_link, text_cell,
};
use super::{PageLinks, charts, links};

/// After a search, a sort or a change of page, the browser scrolls to the table.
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
    /// Words, each of which must be in the source string, the state, a topic, a receiver, or a name
    /// or label from the inventory.
    q: String,
    sort: String,
    /// `asc` or `desc`.
    order: String,
    page: usize,
}

pub struct SessionTable<'a> {
    pub query: &'a SessionQuery,
    /// The capture is over, so rates are means over each session's life.
    pub has_ended: bool,
}

struct Column {
    name: &'static str,
    heading: &'static str,
    /// The first click on a column of numbers sorts the greatest first.
    is_number: bool,
    /// None for a column that sorts by its text.
    key: Option<SortKey>,
}

/// Gives the value to sort by. The second argument is `has_ended`.
type SortKey = fn(&Session, bool) -> f64;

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
    Column { key: Some(|s, _| -f64::from(s.state as u8)), ..text_column("state", "State") },
    text_column("group", "Group"),
    text_column("topics", "Topics"),
    number_column("rate", "Packets/s", packet_rate),
    number_column("naks", "NAKs", |s, _| s.naks.sequence_numbers as f64),
    number_column("lost", "Lost", |s, _| s.losses.lost as f64),
    number_column("unrecovered", "Unrecovered", |s, _| s.losses.unrecovered() as f64),
    number_column("ncf_ratio", "NCF ratio", |s, _| s.ncf_ratio.unwrap_or(-1.0)),
    number_column("p50", "Recovery p50", |s, _| latency(s.recovery_seconds.p50)),
    number_column("p99", "p99", |s, _| latency(s.recovery_seconds.p99)),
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

pub fn worst_first(report: &Report) -> Vec<&Session> {
    let mut sessions: Vec<&Session> = report.sessions.iter().map(AsRef::as_ref).collect();
    sessions.sort_by_key(|it| {
        let is_silent = it.state == SourceState::Silent;
        let is_there = it.state != SourceState::Exited;
        Reverse((it.losses.unrecovered(), is_silent, it.losses.lost, is_there, it.data.originals))
    });
    sessions
}

fn searched_text(session: &Session) -> String {
    let topics = session.topics.iter().map(|topic| topic.id.to_string());
    let receivers = session.receivers.iter().map(|receiver| receiver.address.to_string());
    let own = [session.source.to_string(), session.state.name().to_owned()];
    // A file cuts this text short, so the names come before the many topics.
    let own = own.into_iter().chain(session.inventory.words());
    let of_hosts =
        BTreeSet::from_iter(session.receivers.iter().flat_map(|it| it.inventory.words()));
    own.chain(of_hosts).chain(topics).chain(receivers).collect::<Vec<_>>().join(" ").to_lowercase()
}

impl SessionTable<'_> {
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
        let sessions = self.matching(report);
        let (page, shown) =
            paged(&sessions, query.page, if is_live { PAGE_ROWS } else { FILE_ROWS });
        let search = html! {
            form #list .search role="search" action=(ANCHOR) {
                input #q type="search" name="q" value=(query.q) aria-label="Search the sessions"
                    placeholder="Address, name, label, topic or state";
                @if !query.sort.is_empty() {
                    input type="hidden" name="sort" value=(query.sort);
                    input type="hidden" name="order" value=(query.order);
                }
                @if is_live { button { "Search" } }
            }
        };
        let body = html! {
            div.scroll {
                table #sessions data-local[!is_live] {
                    thead { tr { @for column in &COLUMNS { (self.heading(column, is_live)) } } }
                    tbody { @for session in shown { (self.row(links, report, session)) } }
                }
            }
            p #no-match .note hidden[!shown.is_empty()] { "No session matches the search." }
            @if is_live {
                (pager(page, PAGE_ROWS, sessions.len(), |page| links::query(&[
                    ("q", &query.q), ("sort", &query.sort), ("order", &query.order), ("page", page),
                ]) + ANCHOR))
            } @else {
                (left_out((sessions.len() - shown.len()) as u64, "sessions with less harm; analyze --json has them all"))
            }
            (left_out(report.sessions_omitted, "ended sessions that have aged out"))
        };
        panel("Sessions", search, body)
    }

    fn matching<'r>(&self, report: &'r Report) -> Vec<&'r Session> {
        let mut sessions = worst_first(report);
        let wanted = self.query.q.to_lowercase();
        if !wanted.trim().is_empty() {
            sessions.retain(|session| {
                let text = searched_text(session);
                wanted.split_whitespace().all(|word| text.contains(word))
            });
        }
        let Some(column) = COLUMNS.iter().find(|it| it.name == self.query.sort) else {
            return sessions;
        };
        match (column.key, column.name) {
            (Some(key), _) => {
                sessions.sort_by_cached_key(|it| (key(it, self.has_ended) * 1e6) as i128);
            }
            (None, "group") => sessions.sort_by_key(|it| it.source.group),
            (None, "topics") => sessions.sort_by_cached_key(|it| it.topic_list(1)),
            (None, _) => sessions.sort_by_key(|it| it.source),
        }
        if self.query.order == "desc" {
            sessions.reverse();
        }
        sessions
    }

    fn heading(&self, column: &Column, is_live: bool) -> Markup {
        let descends = (self.query.sort == column.name).then(|| self.query.order == "desc");
        let next = if descends.map_or(column.is_number, |it| !it) { "desc" } else { "asc" };
        let href =
            links::query(&[("q", &self.query.q), ("sort", column.name), ("order", next)]) + ANCHOR;
        let sorted = descends.map(|it| if it { "descending" } else { "ascending" });
        html! {
            th.n[column.is_number] scope="col" aria-sort=[sorted] {
                @if is_live { a href=(href) { (column.heading) } }
                @else { button type="button" { (column.heading) } }
            }
        }
    }

    fn row(&self, links: &PageLinks, report: &Report, session: &Session) -> Markup {
        let source = session.source;
        let in_file = !links.is_live();
        let keys = in_file.then(|| {
            let key = |it: &Column| it.key.map(|key| key(session, self.has_ended).to_string());
            COLUMNS.iter().map(|it| key(it).unwrap_or_default()).collect::<Vec<_>>().join(",")
        });
        let text = in_file.then(|| clipped(&searched_text(session), SEARCHED_CHARACTERS));
        let more_topics = (session.topics.len() as u64 + session.topics_omitted).saturating_sub(1);

        let now = report.clock.wall(report.now);
        html! {
            tr data-key=(source) data-sort=[keys] data-text=[text] {
                td { (session_link(links, source)) (inventory_name(&session.inventory)) }
                td { (badge(session.state.name())) }
                td { (group_of(source)) }
                td {
                    (session.topics.first().map_or(NONE.to_owned(), |it| clipped(&it.id.to_string(), TOPIC_CHARACTERS)))
                    @if more_topics > 0 { " " small { "+" (more_topics) } }
                }
                td.n { (rate(packet_rate(session, self.has_ended))) }
                td.n.zero[session.naks.sequence_numbers == 0] {
                    (charts::nak_sparkline(&session.timeline, report.capture.first_frame, now))
                    span.beside { (sensor_core::words::count(session.naks.sequence_numbers)) }
                }
                (count_cell(session.losses.lost))
                (loss_cell(session.losses.unrecovered()))
                (text_cell(session.ncf_ratio.map_or(NONE.to_owned(), percent)))
                (text_cell(duration(session.recovery_seconds.p50)))
                (text_cell(duration(session.recovery_seconds.p99)))
            }
        }
    }
}
