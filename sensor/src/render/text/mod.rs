//! The report as one screen of text: a verdict, what went wrong, then the figures.

mod layout;
pub mod past;
mod problems;
mod tables;

use sensor_core::diagnosis::headline;
use sensor_core::report::{Capture, Report};
use sensor_core::words::{count, counted, duration};

use self::layout::wrap;

const SCREEN_LINES: usize = 40;
/// Problems leave this much of the screen to the sessions.
const MIN_SESSION_LINES: usize = 5;
const MAX_SESSION_LINES: usize = 17;
const MAX_RECEIVER_LINES: usize = 6;

pub fn render(report: &Report) -> String {
    let mut head = wrap("", &headline::of(report).sentence);
    head.extend(wrap("", &capture_summary(&report.capture)));
    head.extend(report.capture.timestamps.sentence().iter().flat_map(|it| wrap("", it)));
    let receivers = tables::receivers(report, MAX_RECEIVER_LINES);
    let blank_lines = 3;
    let room = SCREEN_LINES - blank_lines - head.len() - receivers.len();
    let start = report.capture.first_frame.unwrap_or_default();
    let problems = problems::lines(&headline::problems(report), start, room - MIN_SESSION_LINES);
    let sessions = tables::sessions(report, MAX_SESSION_LINES.min(room - problems.len()));

    let parts = [head, problems, sessions, receivers].into_iter().filter(|part| !part.is_empty());
    parts.map(|part| part.join("\n") + "\n").collect::<Vec<_>>().join("\n")
}

fn capture_summary(capture: &Capture) -> String {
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
