//! The report as one screen of text: a verdict, what went wrong, then the figures.

mod layout;
mod problems;
mod symptoms;
mod tables;
mod words;

use sensor_core::config::AlertConfig;
use sensor_core::diagnosis::headline;
use sensor_core::report::{Capture, LossCounts, Report, Severity, SourceState};

use self::layout::wrap;
use self::problems::Problem;
use self::words::{count, counted, duration};

const SCREEN_LINES: usize = 40;
/// Problems leave this much of the screen to the sessions.
const LEAST_SESSION_LINES: usize = 5;
const MAX_SESSION_LINES: usize = 17;
const MAX_RECEIVER_LINES: usize = 6;

/// What counts as wrong follows the alerts' thresholds, applied to the whole capture.
pub fn render(report: &Report, thresholds: &AlertConfig) -> String {
    let hosts = tables::losses_by_host(report);
    let losses = report.losses();
    let problems = problems::gather(report, thresholds);

    let mut head = wrap("", &verdict(report, &losses, &problems));
    head.extend(wrap("", &extent(&report.capture)));
    let receivers = tables::receivers(&hosts, MAX_RECEIVER_LINES);
    let blank_lines = 3;
    let room = SCREEN_LINES - blank_lines - head.len() - receivers.len();
    let problems = problems::lines(&problems, room - LEAST_SESSION_LINES);
    let sessions = tables::sessions(report, MAX_SESSION_LINES.min(room - problems.len()));

    let parts = [head, problems, sessions, receivers].into_iter().filter(|part| !part.is_empty());
    parts.map(|part| part.join("\n") + "\n").collect::<Vec<_>>().join("\n")
}

fn verdict(report: &Report, losses: &LossCounts, problems: &[Problem]) -> String {
    if report.sessions.is_empty() {
        return "No LBT-RM session was found, so there is nothing to judge.".to_owned();
    }
    let lost = losses.lost;
    let all_lost = counted(lost, "lost packet");
    let outcome = if let Some(unrecovered) = headline::unrecovered(report, losses) {
        return unrecovered + ".";
    } else if losses.unrecovered() > 0 && losses.pending() == 0 {
        "every lost packet that held a message was recovered".into()
    } else if lost == 0 {
        "no NAK was seen (loss shows only if unicast is captured too)".into()
    } else {
        format!("receivers recovered {} of {all_lost}", count(losses.recovered))
    };
    // Unlike an exit, silence is unexplained: the source may be cut off from its receivers.
    let silent = report.sessions.iter().any(|session| session.state == SourceState::Silent);
    let judgement = if silent || problems.iter().any(|problem| problem.severity > Severity::Info) {
        "Needs a look"
    } else if losses.pending() > 0 {
        "Not settled yet"
    } else if lost > 0 && !problems.is_empty() {
        "No lasting harm seen"
    } else {
        "No problem found"
    };
    format!("{judgement}: {outcome}.")
}

fn extent(capture: &Capture) -> String {
    let frames = counted(capture.frames, "frame");
    let (Some(first), Some(last)) = (capture.first_frame, capture.last_frame) else {
        return format!("{frames}.");
    };
    format!(
        "{frames} ({} LBT-RM) over {}, from {} UTC.",
        count(capture.lbtrm_frames),
        duration(last.since(first)),
        first.timestamp().strftime("%F %T"),
    )
}
