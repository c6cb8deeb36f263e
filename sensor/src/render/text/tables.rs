//! The figures per session and per receiver host, the worst first.

use std::cmp::Reverse;

use sensor_core::report::{LossCounts, Names, Report, Session, SourceState};
use sensor_core::words::{count, counted, duration, percent};

use super::layout::{Column, SCREEN_COLUMNS, table, width};
use crate::plain_text::visible;

const MIN_NAME_COLUMNS: usize = 8;

/// At most `room` lines.
pub fn sessions(report: &Report, room: usize) -> Vec<String> {
    let mut sessions: Vec<&Session> = report.sessions.iter().map(AsRef::as_ref).collect();
    if sessions.is_empty() {
        return Vec::new();
    }
    sessions.sort_by_key(|session| {
        let gone = matches!(session.state, SourceState::Silent | SourceState::Exited);
        let harm = (session.losses.unrecovered(), session.losses.lost);
        Reverse((harm, gone, session.data.unseen, session.data.originals))
    });
    let total = sessions.len() as u64 + report.sessions_omitted;
    sessions.truncate(rows_that_fit(total, room));

    let each = || sessions.iter();
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    let group = |session: &Session| {
        Some(session.source.group).filter(|group| group.port() != 0).map(|group| group.to_string())
    };
    let mut columns = vec![
        Column::text("Source", each().map(|s| report.short_name(s))),
        Column::text("Group", each().map(|s| or_dash(group(s)))),
        Column::text("State", each().map(|s| s.state.name().to_owned())),
        Column::figures("Packets", each().map(|s| count(s.data.originals))),
        Column::figures("Lost", each().map(|s| count(s.losses.lost))),
        Column::figures("Unrecovered", each().map(|s| count(s.losses.unrecovered()))),
        Column::figures("NCFs", each().map(|s| or_dash(s.ncf_ratio.map(percent)))),
        Column::figures("Wait p50", each().map(|s| or_dash(s.recovery_seconds.p50.map(duration)))),
        Column::figures("p99", each().map(|s| or_dash(s.recovery_seconds.p99.map(duration)))),
    ];
    let names: Vec<_> = each().map(|s| s.inventory.short()).collect();
    if width(&columns) > SCREEN_COLUMNS || names.iter().any(Option::is_some) {
        // The group is the widest column that a reader can do without.
        columns.remove(1);
    }
    add_names(&mut columns, &names);
    with_rest(table(&columns), total, "more session")
}

/// At most `room` lines.
pub fn receivers(report: &Report, room: usize) -> Vec<String> {
    let (hosts, names) = (report.losses_by_host(), report.host_names());
    if hosts.is_empty() {
        return Vec::new();
    }
    let total = hosts.len() as u64;
    let shown = || hosts.iter().take(rows_that_fit(total, room));
    let figures = |heading, figure: fn(&LossCounts) -> u64| {
        Column::figures(heading, shown().map(|(_, losses)| count(figure(losses))))
    };
    let mut columns = vec![
        Column::text("Receiver host", shown().map(|(host, _)| host.to_string())),
        figures("Lost", |losses| losses.lost),
        figures("Recovered", |losses| losses.recovered),
        figures("Unrecovered", LossCounts::unrecovered),
        figures("Pending", LossCounts::pending),
    ];
    let names = shown().map(|(host, _)| names.get(host).and_then(|it| Names::short(it)));
    add_names(&mut columns, &Vec::from_iter(names));
    with_rest(table(&columns), total, "more host")
}

/// Adds the inventory's names as the second column, if there are any. Long ones are cut to fit.
fn add_names(columns: &mut Vec<Column>, names: &[Option<String>]) {
    if names.iter().all(Option::is_none) {
        return;
    }
    let room = SCREEN_COLUMNS.saturating_sub(width(columns) + 2).max(MIN_NAME_COLUMNS);
    let cell = |name: &Option<String>| match visible(name.as_deref().unwrap_or("-"), &[]) {
        name if name.chars().count() <= room => name,
        name => name.chars().take(room - 3).chain("...".chars()).collect(),
    };
    columns.insert(1, Column::text("Name", names.iter().map(cell)));
}

/// The heading takes a line, and so does the count of the rest, if there is one.
fn rows_that_fit(total: u64, room: usize) -> usize {
    if total < room as u64 { room - 1 } else { room - 2 }
}

fn with_rest(mut lines: Vec<String>, total: u64, noun: &str) -> Vec<String> {
    let rest = total - (lines.len() as u64 - 1);
    if rest > 0 {
        lines.push(format!("... and {}; see --json.", counted(rest, noun)));
    }
    lines
}
