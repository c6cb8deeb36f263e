//! Two kinds of time, so that a step of the wall clock cannot disturb a duration.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A point on the capture's own steady timeline, in nanoseconds. The timeline starts out equal to
/// Unix time, and parts from it when the wall clock steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

impl Time {
    pub const NEVER: Time = Time(u64::MAX);

    /// The time that has passed since `earlier`; zero if that is later.
    #[inline]
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

#[inline]
fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Time {
    type Output = Time;

    #[inline]
    fn add(self, duration: Duration) -> Time {
        Time(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Time;

    #[inline]
    fn sub(self, duration: Duration) -> Time {
        Time(self.0.saturating_sub(nanos(duration)))
    }
}

/// How far the wall clock has stepped away from the timeline, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WallOffset(pub i64);

impl WallOffset {
    pub fn wall(self, time: Time) -> WallTime {
        WallTime(time.0.saturating_add_signed(self.0))
    }

    pub fn wall_span(self, span: Span) -> Span<WallTime> {
        Span { first: self.wall(span.first), last: self.wall(span.last) }
    }
}

/// Nanoseconds of Unix time. Shown as RFC 3339 in UTC, with microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WallTime(pub u64);

impl WallTime {
    pub fn since(self, earlier: WallTime) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// The precision of links and of the history.
    pub fn micros(self) -> i64 {
        (self.0 / 1_000) as i64
    }

    pub fn timestamp(self) -> jiff::Timestamp {
        // Every u64 is in range: it ends in the year 2554.
        jiff::Timestamp::from_nanosecond(self.0.into()).unwrap_or(jiff::Timestamp::MAX)
    }
}

impl fmt::Display for WallTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.6}", self.timestamp())
    }
}

impl std::str::FromStr for WallTime {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        Ok(WallTime(text.parse::<jiff::Timestamp>()?.as_nanosecond().try_into()?))
    }
}

impl<'de> Deserialize<'de> for WallTime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl Serialize for WallTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// From the first time that something happened to the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span<T = Time> {
    pub first: T,
    pub last: T,
}

impl<T: Copy + Ord> Span<T> {
    pub fn at(time: T) -> Self {
        Self { first: time, last: time }
    }

    pub fn between(one: T, other: T) -> Self {
        Self { first: one.min(other), last: one.max(other) }
    }

    /// The shortest span that holds all of `spans`.
    pub fn covering(spans: impl IntoIterator<Item = Self>) -> Option<Self> {
        spans.into_iter().reduce(|a, b| Self::between(a.first.min(b.first), a.last.max(b.last)))
    }

    /// Makes `span` hold this one too.
    pub fn add_to(self, span: &mut Option<Self>) {
        *span = Self::covering(span.iter().copied().chain([self]));
    }
}

impl Span<WallTime> {
    /// Zero if the two overlap.
    pub fn gap_to(self, other: Self) -> Duration {
        self.first.since(other.last).max(other.first.since(self.last))
    }
}

impl Span {
    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}
