//! Figures as people read them.

use std::time::Duration;

use indicatif::HumanCount;

use crate::report::{Report, Session};
use crate::time::WallTime;

pub fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

/// For nouns whose plural adds an s.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn percent(ratio: f64) -> String {
    format!("{:.1}%", ratio * 100.0)
}

pub fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    match duration.as_micros() {
        micros @ 0..1000 => format!("{micros} us"),
        1000..10_000 => format!("{:.1} ms", seconds * 1e3),
        10_000..999_500 => format!("{:.0} ms", seconds * 1e3),
        999_500..120_000_000 => format!("{seconds:.1} s"),
        120_000_000..7_200_000_000 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

/// In UTC, to the millisecond.
pub fn time_of_day(time: WallTime) -> String {
    time.timestamp().strftime("%T%.3f").to_string()
}

/// The source's address and port, with the session id only where that tells two sessions apart.
pub fn source(report: &Report, session: &Session) -> String {
    let name = session.source;
    let sharing = report.sessions.iter().filter(|other| other.source.endpoint == name.endpoint);
    match sharing.count() {
        1 => name.endpoint.to_string(),
        _ => format!("{}:{:08x}", name.endpoint, name.id),
    }
}
