//! When something was seen, in words.

use sensor_core::time::{Span, WallTime};

/// As in "from 16:30:00 to 16:39:59" or "at 16:30:00", in UTC. A time has its date unless it is on
/// the day of the time before it. `known_day` comes before the first.
pub fn times(seen: Span<WallTime>, known_day: WallTime) -> String {
    let text = |time: WallTime, format| time.timestamp().strftime(format).to_string();
    let after = |time, before| {
        text(time, if text(time, "%F") == text(before, "%F") { "%T" } else { "%F %T" })
    };
    let first = after(seen.first, known_day);
    match text(seen.first, "%F %T") == text(seen.last, "%F %T") {
        true => format!("at {first}"),
        false => format!("from {first} to {}", after(seen.last, seen.first)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_is_shown_only_where_the_day_changes() {
        let at = |time: &str| format!("2026-01-{time}Z").parse::<WallTime>().unwrap();
        for (first, last, words) in [
            ("05T16:30:00.1", "05T16:30:00.9", "at 16:30:00"),
            ("05T16:30:00", "05T16:39:59", "from 16:30:00 to 16:39:59"),
            ("05T23:59:00", "06T23:59:00", "from 23:59:00 to 2026-01-06 23:59:00"),
            ("06T01:00:00", "06T02:00:00", "from 2026-01-06 01:00:00 to 02:00:00"),
        ] {
            assert_eq!(times(Span::between(at(first), at(last)), at("05T14:30:00")), words);
        }
    }
}
