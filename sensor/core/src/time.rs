//! Two kinds of time, so that a step of the wall clock cannot disturb a duration.

use std::fmt;
use std::ops::{Add, Div, Mul, Sub};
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
        self.after(earlier).into()
    }

    pub fn rounded_down(self, step: Duration) -> Time {
        Time(self.0 - self.0 % Nanos::from(step).0)
    }

    /// As [`Self::since`], in one word.
    #[inline]
    pub fn after(self, earlier: Time) -> Nanos {
        Nanos(self.0.saturating_sub(earlier.0))
    }
}

impl<D: Into<Nanos>> Add<D> for Time {
    type Output = Time;

    #[inline]
    fn add(self, duration: D) -> Time {
        Time(self.0.saturating_add(duration.into().0))
    }
}

impl<D: Into<Nanos>> Sub<D> for Time {
    type Output = Time;

    #[inline]
    fn sub(self, duration: D) -> Time {
        Time(self.0.saturating_sub(duration.into().0))
    }
}

/// An optional [`Time`] in half the memory. No packet has the time 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct MaybeTime(Time);

impl MaybeTime {
    #[inline]
    pub fn get(self) -> Option<Time> {
        (self.0 != Time::default()).then_some(self.0)
    }
}

impl From<Option<Time>> for MaybeTime {
    #[inline]
    fn from(time: Option<Time>) -> Self {
        Self(time.unwrap_or_default())
    }
}

/// A duration in one word. [`Duration`] has two, and its arithmetic is too slow for each loss.
/// Every operation saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Nanos(pub u64);

impl Nanos {
    pub const ZERO: Nanos = Nanos(0);

    pub const fn from_secs(seconds: u64) -> Nanos {
        Nanos(seconds.saturating_mul(1_000_000_000))
    }

    #[inline]
    pub const fn from_micros(micros: u32) -> Nanos {
        Nanos(micros as u64 * 1_000)
    }

    #[inline]
    pub fn micros(self) -> u32 {
        u32::try_from(self.0 / 1_000).unwrap_or(u32::MAX)
    }
}

impl From<Duration> for Nanos {
    #[inline]
    fn from(duration: Duration) -> Nanos {
        Nanos::from_secs(duration.as_secs()) + Nanos(duration.subsec_nanos().into())
    }
}

impl From<Nanos> for Duration {
    #[inline]
    fn from(nanos: Nanos) -> Duration {
        Duration::from_nanos(nanos.0)
    }
}

macro_rules! operator {
    ($trait:ident<$other:ty>::$method:ident, |$left:ident, $right:ident| $result:expr) => {
        impl $trait<$other> for Nanos {
            type Output = Nanos;

            #[inline]
            fn $method(self, $right: $other) -> Nanos {
                let $left = self.0;
                Nanos($result)
            }
        }
    };
}

operator!(Add<Nanos>::add, |nanos, other| nanos.saturating_add(other.0));
operator!(Sub<Nanos>::sub, |nanos, other| nanos.saturating_sub(other.0));
operator!(Mul<u64>::mul, |nanos, factor| nanos.saturating_mul(factor));
operator!(Div<u64>::div, |nanos, divisor| nanos / divisor);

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
