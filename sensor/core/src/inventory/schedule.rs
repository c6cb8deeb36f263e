//! Opening hours, on the clocks of a time zone.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use crate::time::WallTime;

/// Opening periods that touch, such as whole days, count as one. At most this many are joined.
const MAX_JOINED: usize = 32;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Schedule<Zone = TimeZone> {
    /// Finding a zone by its name reads a file, so the caller does that.
    time_zone: Zone,
    #[serde(default = "all_day")]
    hours: Hours,
    /// The days on which hours begin.
    #[serde(default)]
    days: Days,
    #[serde(default)]
    holidays: BTreeSet<Day>,
    /// Days with hours of their own, such as an early close.
    #[serde(default)]
    special_days: BTreeMap<Day, Hours>,
    /// A source has this long to start.
    #[serde(default = "two_minutes", with = "humantime_serde")]
    pub(super) start_grace: Duration,
    /// The hours count as over this long before their end.
    #[serde(default = "two_minutes", with = "humantime_serde")]
    close_margin: Duration,
}

fn all_day() -> Hours {
    Hours(Vec::from_iter(std::iter::once(0..24 * 60)))
}

fn two_minutes() -> Duration {
    Duration::from_secs(120)
}

impl<Zone: Into<TimeZone>> Schedule<Zone> {
    pub fn in_zone(self) -> Schedule {
        let Self { time_zone, hours, days, holidays, special_days, start_grace, close_margin } =
            self;
        let time_zone = time_zone.into();
        Schedule { time_zone, hours, days, holidays, special_days, start_grace, close_margin }
    }
}

impl Schedule {
    pub fn time_zone(&self) -> &TimeZone {
        &self.time_zone
    }

    pub fn is_open(&self, now: WallTime) -> bool {
        let mut at = now.timestamp();
        let Ok(horizon) = at.checked_add(self.close_margin) else { return false };
        for _ in 0..MAX_JOINED {
            match self.period_at(at) {
                None => return false,
                Some(period) if period.end > horizon => break,
                Some(period) => at = period.end,
            }
        }
        true
    }

    pub(crate) fn open_since(&self, now: WallTime) -> Option<WallTime> {
        let latest = self.period_at(now.timestamp()).filter(|_| self.is_open(now));
        let joined = std::iter::successors(latest, |period| {
            self.period_at(period.start.checked_sub(SignedDuration::from_nanos(1)).ok()?)
        });
        let start = joined.take(MAX_JOINED).last()?.start;
        Some(WallTime(start.as_nanosecond().try_into().unwrap_or(0)))
    }

    /// As `open_since`, once the start grace is over.
    pub(crate) fn due_since(&self, now: WallTime) -> Option<WallTime> {
        self.open_since(now).filter(|&since| now.since(since) >= self.start_grace)
    }

    fn period_at(&self, at: Timestamp) -> Option<Range<Timestamp>> {
        let zone = &self.time_zone;
        let today = zone.to_datetime(at).date();
        [today, today.yesterday().ok()?].into_iter().find_map(|day| {
            let instant = |minute: u16| {
                let since_midnight = SignedDuration::from_mins(minute.into());
                zone.to_timestamp(day.at(0, 0, 0, 0).checked_add(since_midnight).ok()?).ok()
            };
            let periods = self.hours_on(day).iter();
            periods
                .filter_map(|minutes| Some(instant(minutes.start)?..instant(minutes.end)?))
                .find(|period| period.contains(&at))
        })
    }

    fn hours_on(&self, day: Date) -> &[Range<u16>] {
        let is_usual = self.days.0[day.weekday().to_monday_zero_offset() as usize]
            && !self.holidays.contains(&Day(day));
        match self.special_days.get(&Day(day)) {
            Some(hours) => &hours.0,
            None if is_usual => &self.hours.0,
            None => &[],
        }
    }
}

/// `09:00-11:30, 12:30-15:00`, as minutes from midnight. Overnight hours end past 24:00.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Hours(Vec<Range<u16>>);

impl TryFrom<String> for Hours {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        const DAY: u16 = 24 * 60;
        let minute = |clock: &str| {
            let (hour, minute) = clock.trim().split_once(':').filter(|(_, m)| m.len() == 2)?;
            let (hour, minute) = (hour.parse::<u8>().ok()?, minute.parse::<u8>().ok()?);
            Some(u16::from(hour) * 60 + u16::from(minute)).filter(|&at| minute < 60 && at <= DAY)
        };
        let period = |text: &str| {
            let (start, end) = text.split_once('-')?;
            let (start, end) = (minute(start).filter(|&start| start < DAY)?, minute(end)?);
            Some(start..if end > start { end } else { end + DAY })
        };
        let periods: Option<_> = text.split(',').map(period).collect();
        periods.map(Hours).ok_or_else(|| {
            format!("{text:?} are no hours: write \"09:30-16:00\" or \"09:00-11:30, 12:30-15:00\"")
        })
    }
}

/// `mon-fri` or `sun-thu, sat`, from Monday on.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Days([bool; 7]);

impl Default for Days {
    fn default() -> Self {
        Days([true; 7])
    }
}

impl TryFrom<String> for Days {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let number = |name: &str| {
            let names = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
            let number = names.iter().position(|day| day.eq_ignore_ascii_case(name.trim()));
            number.ok_or_else(|| format!("{text:?} are no days: write \"mon-fri\" or \"mon, wed\""))
        };
        let mut days = [false; 7];
        for range in text.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (number(first)?, number(last)?);
            (0..=(last + 7 - first) % 7).for_each(|step| days[(first + step) % 7] = true);
        }
        Ok(Days(days))
    }
}

/// A date, with or without quotes.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "toml::Value")]
struct Day(Date);

impl TryFrom<toml::Value> for Day {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let text = match value {
            toml::Value::String(text) => text,
            toml::Value::Datetime(date) => date.to_string(),
            other => other.to_string(),
        };
        let date = Date::strptime("%Y-%m-%d", &text);
        date.map(Day).map_err(|_| format!("{text:?} is no date: write it like 2027-12-24"))
    }
}
