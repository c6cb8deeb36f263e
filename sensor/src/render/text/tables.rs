//! The figures per session and per receiver host, the worst first.

use std::cmp::Reverse;
use std::net::Ipv4Addr;

use sensor_core::report::{LossCounts, Report, Session, SourceState};
use sensor_core::words::{count, counted, duration, percent};

use super::layout::{Column, SCREEN_COLUMNS, table};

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
    if table(&columns)[0].len() > SCREEN_COLUMNS {
        // The group is the widest column that a reader can do without.
        columns.remove(1);
    }
    with_rest(table(&columns), total, "more session")
}

/// At most `room` lines.
pub fn receivers(hosts: &[(Ipv4Addr, LossCounts)], room: usize) -> Vec<String> {
    if hosts.is_empty() {
        return Vec::new();
    }
    let total = hosts.len() as u64;
    let shown = || hosts.iter().take(rows_that_fit(total, room));
    let figures = |heading, figure: fn(&LossCounts) -> u64| {
        Column::figures(heading, shown().map(|(_, losses)| count(figure(losses))))
    };
    let columns = [
        Column::text("Receiver host", shown().map(|(host, _)| host.to_string())),
        figures("Lost", |losses| losses.lost),
        figures("Recovered", |losses| losses.recovered),
        figures("Unrecovered", LossCounts::unrecovered),
        figures("Pending", LossCounts::pending),
    ];
    with_rest(table(&columns), total, "more host")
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
