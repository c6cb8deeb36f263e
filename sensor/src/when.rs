//! A time as people type it: `14:32:07`, `2026-01-05 14:32`, `-2h`, or RFC 3339.

use std::str::FromStr;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan, civil};
use sensor_core::time::{Span, WallTime};
use serde::Deserialize;

const DAY: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct When {
    /// As it was typed.
    pub text: String,
    kind: Kind,
    /// It ended in `UTC` or `Z`, so the plant's zone does not apply.
    is_utc: bool,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Exact(Timestamp),
    Local(civil::DateTime),
    TimeOfDay(civil::Time),
    Yesterday(civil::Time),
    Ago(Duration),
}

/// What a typed time is read against.
pub struct Clocks {
    /// The plant's.
    pub zone: TimeZone,
    /// From the first frame to the last, or to now.
    pub known: Span<WallTime>,
}

impl FromStr for When {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<When, Self::Err> {
        let typed = text.trim();
        let in_utc = typed.strip_suffix("UTC").or(typed.strip_suffix('Z'));
        let text = in_utc.unwrap_or(typed).trim_end();
        let ago = if text == "now" {
            Some("0s")
        } else {
            text.strip_prefix('-').or(text.strip_suffix(" ago"))
        };
        let kind = match (ago, text.strip_prefix("yesterday ")) {
            (Some(ago), _) => humantime::parse_duration(ago).ok().map(Kind::Ago),
            (_, Some(time)) => time_of_day(time).map(Kind::Yesterday),
            _ => (text.parse().ok().map(Kind::Exact))
                .or_else(|| text.parse().ok().filter(|_| text.contains('-')).map(Kind::Local))
                .or_else(|| time_of_day(text).map(Kind::TimeOfDay)),
        };
        let how = "write a time like 14:32:07, \"2026-01-05 14:32\", \"14:32 UTC\" or -2h";
        Ok(When { text: typed.to_owned(), kind: kind.ok_or(how)?, is_utc: in_utc.is_some() })
    }
}

fn time_of_day(text: &str) -> Option<civil::Time> {
    // The parser would also take an offset, and ignore it.
    let is_plain = text.chars().all(|it| it.is_ascii_digit() || ":.".contains(it));
    // It wants two digits for the hour.
    let padding = if text.find(':')? == 1 { "0" } else { "" };
    format!("{padding}{text}").parse().ok().filter(|_| is_plain)
}

impl TryFrom<String> for When {
    type Error = &'static str;

    fn try_from(text: String) -> Result<When, Self::Error> {
        text.parse()
    }
}

impl When {
    /// A time of day is the latest one that is known, or else the nearest.
    pub fn read(&self, Clocks { zone, known }: &Clocks) -> WallTime {
        let last_day = Span { first: known.first.max(earlier(known.last, DAY)), last: known.last };
        self.read_with(zone, known.last, |time| last_day.gap_to(Span::at(time)))
    }

    /// For the end of a span. A time of day is the first one after `start`.
    fn read_after(&self, start: WallTime, clocks: &Clocks) -> WallTime {
        match self.kind {
            Kind::TimeOfDay(_) => {
                let distance =
                    |time: WallTime| if time > start { time.since(start) } else { Duration::MAX };
                self.read_with(&clocks.zone, start, distance)
            }
            _ => self.read(clocks),
        }
    }

    fn read_with(
        &self,
        zone: &TimeZone,
        near: WallTime,
        distance: impl Fn(WallTime) -> Duration,
    ) -> WallTime {
        let zone = if self.is_utc { TimeZone::UTC } else { zone.clone() };
        let today = zone.to_datetime(near.timestamp()).date();
        let local = |time| zone.to_timestamp(time).ok().map(wall);
        let time = match self.kind {
            Kind::Exact(time) => Some(wall(time)),
            Kind::Local(time) => local(time),
            Kind::Ago(span) => Some(earlier(near, span)),
            Kind::Yesterday(time) => local(today.saturating_sub(1.day()).to_datetime(time)),
            Kind::TimeOfDay(time) => {
                let days = [1, 0, -1].map(|days: i8| today.saturating_add(days.days()));
                days.into_iter()
                    .filter_map(|day| local(day.to_datetime(time)))
                    .min_by_key(|&it| distance(it))
            }
        };
        time.unwrap_or(WallTime(u64::MAX))
    }
}

/// The two ends of a span, as far as they are given. The error is the typist's fault.
pub fn read_span(
    since: Option<&When>,
    until: Option<&When>,
    clocks: &Clocks,
) -> anyhow::Result<[Option<WallTime>; 2]> {
    let since = since.map(|it| it.read(clocks));
    let until =
        until.map(|it| since.map_or_else(|| it.read(clocks), |since| it.read_after(since, clocks)));
    if let Some((since, until)) = since.zip(until) {
        let [first, last] = [since, until].map(|it| describe(it, &clocks.zone));
        anyhow::ensure!(since < until, "the span is empty: it would go from {first} to {last}");
    }
    Ok([since, until])
}

pub fn earlier(time: WallTime, span: Duration) -> WallTime {
    WallTime(time.0.saturating_sub(span.as_nanos().try_into().unwrap_or(u64::MAX)))
}

fn wall(time: Timestamp) -> WallTime {
    WallTime(time.as_duration().max(SignedDuration::ZERO).as_nanos().try_into().unwrap_or(u64::MAX))
}

/// As in "2026-01-05 09:32:07 EST (14:32:07 UTC)".
pub fn describe(time: WallTime, zone: &TimeZone) -> String {
    let (utc, local) = (time.timestamp(), time.timestamp().to_zoned_datetime(zone.clone()));
    let clock = if utc.subsec_nanosecond() == 0 { "%T" } else { "%T%.3f" };
    let shown = format!("{} {}", local.strftime(&format!("%F {clock}")), local.strftime("%Z"));
    if local.offset().is_zero() { shown } else { format!("{shown} ({} UTC)", utc.strftime(clock)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clocks(zone: &str, first: &str, last: &str) -> Clocks {
        let known = Span { first: first.parse().unwrap(), last: last.parse().unwrap() };
        Clocks { zone: TimeZone::posix(zone).unwrap(), known }
    }

    #[track_caller]
    fn assert_reads(text: &str, clocks: &Clocks, expected: &str) {
        assert_eq!(text.parse::<When>().unwrap().read(clocks), expected.parse().unwrap(), "{text}");
    }

    #[test]
    fn a_time_is_read_in_the_plants_zone_and_on_the_last_day_that_has_it() {
        let morning =
            clocks("EST5EDT,M3.2.0,M11.1.0", "2026-01-01T00:00:00Z", "2026-01-06T13:00:00Z");
        for (text, expected) in [
            ("14:32:07", "2026-01-05T19:32:07Z"),
            ("7:30", "2026-01-06T12:30:00Z"),
            ("07:59:59.25", "2026-01-06T12:59:59.25Z"),
            ("2026-07-05 14:32", "2026-07-05T18:32:00Z"),
            ("2026-01-05", "2026-01-05T05:00:00Z"),
            ("2026-01-05T14:32:07+01:00", "2026-01-05T13:32:07Z"),
            ("2026-01-05T14:32:07Z", "2026-01-05T14:32:07Z"),
            ("2026-01-05 14:32:07.250 UTC", "2026-01-05T14:32:07.25Z"),
            ("14:32:07Z", "2026-01-05T14:32:07Z"),
            ("9:05 UTC", "2026-01-06T09:05:00Z"),
            ("yesterday 7:30", "2026-01-05T12:30:00Z"),
            ("-2h", "2026-01-06T11:00:00Z"),
            ("90m ago", "2026-01-06T11:30:00Z"),
            ("now", "2026-01-06T13:00:00Z"),
            ("-900y", "1970-01-01T00:00:00Z"),
        ] {
            assert_reads(text, &morning, expected);
        }
        let shown = describe("2026-01-05T19:32:07Z".parse().unwrap(), &morning.zone);
        assert_eq!(shown, "2026-01-05 14:32:07 EST (19:32:07 UTC)");
    }

    #[test]
    fn a_time_of_day_outside_a_short_capture_is_the_nearest() {
        let file = clocks("UTC0", "2026-01-05T23:58:00Z", "2026-01-05T23:59:00Z");
        assert_reads("23:50", &file, "2026-01-05T23:50:00Z");
        assert_reads("00:05", &file, "2026-01-06T00:05:00Z");
        let end = "23:00".parse::<When>().unwrap().read_after(file.known.first, &file);
        assert_eq!(end, "2026-01-06T23:00:00Z".parse().unwrap());
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for text in ["", "14", "1432", "25:00", "14:32+01:00", "yesterday", "-2", "2026-13-01"] {
            assert!(text.parse::<When>().is_err(), "{text}");
        }
    }
}
