//! UM's counters and the wire's, side by side.

use std::cmp::Reverse;

use indicatif::HumanCount;
use sensor_core::report::um::{Publisher, Subscriber, UmView};
use sensor_core::report::{NcfReason, Report, Session};

const MAX_SESSIONS: usize = 10;
const MAX_SUBSCRIBERS: usize = 5;
const COLUMNS: usize = 100;

/// Lists the sessions with the most loss first. Empty if the log matched no session.
pub fn render(report: &Report) -> String {
    let mut known: Vec<(&Session, &UmView)> = report
        .sessions
        .iter()
        .filter_map(|session| Some((&**session, session.um.as_deref()?)))
        .collect();
    if known.is_empty() {
        return String::new();
    }
    known.sort_by_key(|(session, _)| Reverse(session.losses.lost));
    let mut lines = vec![
        String::new(),
        "UM's counters / the wire's. UM counts from the session's start to the record's (local) time,"
            .to_owned(),
        "and the wire over the capture, so they differ where those periods do.".to_owned(),
    ];
    for &(session, view) in known.iter().take(MAX_SESSIONS) {
        lines.extend([String::new(), session.source.to_string()]);
        lines.extend(view.publisher.iter().flat_map(|um| publisher(um, session)));
        let mut subscribers: Vec<_> = view.subscribers.iter().collect();
        subscribers.sort_by_key(|um| Reverse((um.lost, um.uninteresting_messages)));
        let shown = subscribers.iter().take(MAX_SUBSCRIBERS);
        lines.extend(shown.flat_map(|um| subscriber(um, session)));
        if subscribers.len() > MAX_SUBSCRIBERS {
            lines.push(format!("  --json has all {} subscribers.", subscribers.len()));
        }
    }
    if known.len() > MAX_SESSIONS {
        lines.push(format!("\n--json has all {} sessions that are in the log.", known.len()));
    }
    let unknown = report.sessions.len() - known.len();
    if unknown > 0 {
        lines.push(format!("\nSessions that are not in the log: {unknown}."));
    }
    lines.join("\n") + "\n"
}

fn publisher(um: &Publisher, session: &Session) -> Vec<String> {
    let ncfs = |reason: NcfReason| Some(session.ncfs.by_reason[reason as usize]);
    let rare = |label, um: Option<u64>, wire: Option<u64>| {
        both(label, um, wire).filter(|_| um.max(wire) > Some(0))
    };
    let figures = [
        both("originals", um.originals, Some(session.data.originals)),
        both("retransmissions", um.retransmissions, Some(session.data.retransmissions)),
        both("NAKs", um.naks, Some(session.naks.sequence_numbers)),
        rare("ignored", um.naks_ignored, ncfs(NcfReason::Ignored)),
        rare("delayed", um.naks_rx_delay, ncfs(NcfReason::RxDelay)),
        rare("shed", um.naks_shed, ncfs(NcfReason::Shed)),
    ];
    paragraph(format!("  Publisher {}, {}", um.application, um.recorded), figures)
}

fn subscriber(um: &Subscriber, session: &Session) -> Vec<String> {
    let wire = session.receivers.iter().find(|wire| Some(wire.address) == um.receiver);
    let identity = match um.receiver.zip(um.matched_by) {
        Some((address, by)) => format!("is {address} ({})", by.describe()),
        None if um.naks == Some(0) => "sent no NAK, so the wire does not show it".to_owned(),
        None => "cannot be matched to a receiver on the wire".to_owned(),
    };
    let slowest = wire.and_then(|wire| wire.recovery_seconds.max).map(|max| max.as_secs_f64());
    let ms = |seconds: f64| (seconds * 1e3).round() as u64;
    let lossy = um.lost != Some(0) || wire.is_some();
    let losses = [
        both("NAKs", um.naks, wire.map(|wire| wire.naks.sequence_numbers)),
        both("unrecovered", um.unrecovered, wire.map(|wire| wire.losses.unrecovered())),
        both("slowest recovery in ms", um.recovery_max_seconds.map(ms), slowest.map(ms)),
    ];
    let unwanted = um.uninteresting_messages.filter(|&messages| messages > 0);
    let figures = [Some(identity), both("lost", um.lost, wire.map(|wire| wire.losses.lost))]
        .into_iter()
        .chain(losses.into_iter().filter(|_| lossy))
        .chain([both("messages of unwanted topics", unwanted, None)]);
    paragraph(format!("  Subscriber {}, {}", um.application, um.recorded), figures)
}

fn both(label: &str, um: Option<u64>, wire: Option<u64>) -> Option<String> {
    let wire = wire.map(|wire| format!(" / {}", HumanCount(wire))).unwrap_or_default();
    Some(format!("{label} {}{wire}", HumanCount(um?)))
}

/// A heading, and under it a list that breaks only between figures.
fn paragraph(heading: String, figures: impl IntoIterator<Item = Option<String>>) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for figure in figures.into_iter().flatten() {
        match lines.last_mut() {
            Some(line) if line.len() + figure.len() + 2 <= COLUMNS => {
                *line += &format!("; {figure}");
            }
            _ => lines.push(format!("    {figure}")),
        }
    }
    lines.insert(0, heading);
    lines
}
