//! Figures as people read them.

use std::fmt::Display;
use std::time::Duration;

use indicatif::HumanCount;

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
        120_000_000..7_170_000_000 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

/// In UTC, to the millisecond.
pub fn time_of_day(time: WallTime) -> String {
    time.timestamp().strftime("%T%.3f").to_string()
}

pub fn bytes(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string()
}

/// The first `max` of `total` items, as in "a, b and 3 more".
pub fn list<T: Display>(items: impl IntoIterator<Item = T>, total: usize, max: usize) -> String {
    let mut shown: Vec<_> = items.into_iter().take(max).map(|item| item.to_string()).collect();
    if total > shown.len() {
        shown.push(format!("{} more", count((total - shown.len()) as u64)));
    }
    match shown.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => shown.concat(),
    }
}

/// " (frame 7)". Nothing for 0: live traffic has no frame numbers.
pub fn frame(number: u64) -> String {
    if number == 0 { String::new() } else { format!(" (frame {number})") }
}

pub fn bit_rate(bits_per_second: u64) -> String {
    match bits_per_second as f64 {
        rate @ 999.95e6.. => format!("{:.1} Gbit/s", rate / 1e9),
        rate @ 999.95e3.. => format!("{:.1} Mbit/s", rate / 1e6),
        rate => format!("{:.1} kbit/s", rate / 1e3),
    }
}
