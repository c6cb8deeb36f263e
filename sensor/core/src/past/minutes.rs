//! Counts by minute. Any span of time is their sum.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::net::Ipv4Addr;
use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::report::{LatencySummary, Names, SourceName};
use crate::time::{Nanos, WallTime};

pub const MINUTE: Duration = Duration::from_secs(60);
/// Each doubling of a latency has 2 to this power buckets. So a bucket's middle is within 3.2%.
const BUCKET_BITS: u32 = 4;

/// What was counted from `start` to `end`. A loss counts in the minute of its first NAK, and so does
/// its outcome. So some counts are of earlier minutes, and a minute's figures can come in parts.
#[derive(Clone, Debug, Default)]
pub struct Minutes {
    pub start: WallTime,
    pub end: WallTime,
    pub sources: Rows<SourceName, SourceMinute>,
    pub hosts: Rows<(SourceName, Ipv4Addr), HostMinute>,
    /// The whole plant, by the second's number since 1970.
    pub seconds: BTreeMap<u64, Counts>,
}

/// By the minute's number since 1970. Counts that a full table has no room for have no party.
pub type Rows<Party, Row> = HashMap<(u32, Option<Party>), Row>;

/// The row of a minute and a party, and whether it is that party's own. The rest share one.
pub fn row_of<Party: Eq + Hash + Copy, Row: Default>(
    rows: &mut Rows<Party, Row>,
    key: (u32, Option<Party>),
    max_rows: usize,
) -> (&mut Row, bool) {
    let party = key.1.filter(|_| rows.len() < max_rows || rows.contains_key(&key));
    (rows.entry((key.0, party)).or_default(), party.is_some())
}

impl Minutes {
    /// Adds what was counted next, or on another shard.
    pub fn add(&mut self, part: Minutes, max_rows: usize) {
        self.start = if self.end == WallTime(0) { part.start } else { self.start };
        self.end = self.end.max(part.end);
        for (key, SourceMinute { names, originals, bytes }) in part.sources {
            let (row, _) = row_of(&mut self.sources, key, max_rows);
            *row = SourceMinute {
                names,
                originals: row.originals + originals,
                bytes: row.bytes + bytes,
            };
        }
        for (key, HostMinute { source_names, host_names, losses }) in part.hosts {
            let (row, _) = row_of(&mut self.hosts, key, max_rows);
            (row.source_names, row.host_names) = (source_names, host_names);
            row.losses += &losses;
        }
        for (second, counts) in part.seconds {
            *self.seconds.entry(second).or_default() += counts;
        }
    }
}

/// What a chart shows of one step of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub originals: u64,
    pub lost: i64,
    pub unrecovered: i64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Counts) {
        self.originals = self.originals.saturating_add(other.originals);
        self.lost = self.lost.saturating_add(other.lost);
        self.unrecovered = self.unrecovered.saturating_add(other.unrecovered);
    }
}

impl WallTime {
    /// The minutes since 1970.
    pub fn minute(self) -> u32 {
        (self.0 / MINUTE.as_nanos() as u64) as u32
    }

    /// The seconds since 1970.
    pub fn second(self) -> u64 {
        self.0 / 1_000_000_000
    }

    pub fn of_minute(minute: u32) -> WallTime {
        WallTime(u64::from(minute).saturating_mul(MINUTE.as_nanos() as u64))
    }
}

#[derive(Clone, Debug, Default)]
pub struct SourceMinute {
    pub names: Arc<Names>,
    pub originals: u64,
    /// Their UDP payload.
    pub bytes: u64,
}

/// The losses of one host on one session.
#[derive(Clone, Debug, Default)]
pub struct HostMinute {
    pub source_names: Arc<Names>,
    pub host_names: Arc<Names>,
    pub losses: LossSums,
}

/// A part is negative where the verdicts of a false exit were taken back.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LossSums {
    pub lost: i64,
    pub recovered: i64,
    pub unrecovered: i64,
    pub uncertain: i64,
    pub latency: LatencyBuckets,
}

impl AddAssign<&LossSums> for LossSums {
    fn add_assign(&mut self, other: &LossSums) {
        self.lost = self.lost.saturating_add(other.lost);
        self.recovered = self.recovered.saturating_add(other.recovered);
        self.unrecovered = self.unrecovered.saturating_add(other.unrecovered);
        self.uncertain = self.uncertain.saturating_add(other.uncertain);
        self.latency += &other.latency;
    }
}

/// A histogram that can be added to another. All times are microseconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LatencyBuckets {
    min: u32,
    max: u32,
    sum: u64,
    /// Those that have samples, in rising order.
    buckets: SmallVec<[Bucket; 2]>,
}

/// A bucket's number above its count. A minute has many, so each takes one word.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "(u16, u64)", into = "(u16, u64)")]
struct Bucket(u64);

impl Bucket {
    const COUNT_BITS: u32 = 48;
    const MAX_COUNT: u64 = (1 << Self::COUNT_BITS) - 1;

    fn number(self) -> u16 {
        (self.0 >> Self::COUNT_BITS) as u16
    }

    fn count(self) -> u64 {
        self.0 & Self::MAX_COUNT
    }
}

impl From<(u16, u64)> for Bucket {
    fn from((number, count): (u16, u64)) -> Self {
        Self(u64::from(number) << Self::COUNT_BITS | count.min(Self::MAX_COUNT))
    }
}

impl From<Bucket> for (u16, u64) {
    fn from(bucket: Bucket) -> Self {
        (bucket.number(), bucket.count())
    }
}

fn bucket_of(micros: u32) -> u16 {
    let doublings = micros.checked_ilog2().unwrap_or(0).saturating_sub(BUCKET_BITS);
    ((doublings << BUCKET_BITS) + (micros >> doublings)) as u16
}

fn middle_of(bucket: u16) -> u64 {
    let doublings = u32::from(bucket >> BUCKET_BITS).saturating_sub(1).min(u32::BITS);
    (u64::from(u32::from(bucket) - (doublings << BUCKET_BITS)) << doublings) + (1 << doublings) / 2
}

impl LatencyBuckets {
    pub fn record(&mut self, latency: Nanos) {
        let micros = latency.micros();
        self.widen(micros, micros, micros.into());
        self.add_to(bucket_of(micros), 1);
    }

    fn widen(&mut self, min: u32, max: u32, sum: u64) {
        self.min = if self.buckets.is_empty() { min } else { self.min.min(min) };
        (self.max, self.sum) = (self.max.max(max), self.sum.saturating_add(sum));
    }

    fn add_to(&mut self, bucket: u16, count: u64) {
        match self.buckets.binary_search_by_key(&bucket, |it| it.number()) {
            Ok(place) => self.buckets[place] = (bucket, self.buckets[place].count() + count).into(),
            Err(place) => self.buckets.insert(place, (bucket, count).into()),
        }
    }

    /// None without samples. Percentiles are by the nearest rank.
    pub fn summary(&self) -> Option<LatencySummary> {
        let count = self.buckets.iter().fold(0, |count: u64, it| count.saturating_add(it.count()));
        let percentile = |percent: u64| {
            let (rank, mut counted) = (count.saturating_mul(percent).div_ceil(100), 0_u64);
            let reaches = |it: &&Bucket| {
                counted = counted.saturating_add(it.count());
                counted >= rank
            };
            let bucket = self.buckets.iter().find(reaches).map_or(0, |it| it.number());
            middle_of(bucket).max(self.min.into()).min(self.max.into())
        };
        let mean = self.sum.checked_div(count)?;
        let micros = [
            self.min.into(),
            mean,
            percentile(50),
            percentile(90),
            percentile(99),
            self.max.into(),
        ];
        let [min, mean, p50, p90, p99, max] = micros.map(|it| Some(Duration::from_micros(it)));
        Some(LatencySummary { count, min, mean, p50, p90, p99, max })
    }
}

impl AddAssign<&LatencyBuckets> for LatencyBuckets {
    fn add_assign(&mut self, other: &LatencyBuckets) {
        if !other.buckets.is_empty() {
            self.widen(other.min, other.max, other.sum);
            other.buckets.iter().for_each(|it| self.add_to(it.number(), it.count()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sum_of_histograms_has_percentiles_within_four_percent() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [1, 2, 7, 100, 5_000] {
            let mut samples =
                Vec::from_iter((0..count).map(|_| random.u32(..) >> random.u32(..32)));
            let mut sum = LatencyBuckets::default();
            for part in samples.chunks(3) {
                let mut minute = LatencyBuckets::default();
                part.iter().for_each(|&micros| minute.record(Nanos::from_micros(micros)));
                sum += &minute;
            }
            samples.sort_unstable();
            let found = sum.summary().unwrap();
            for (percent, found) in [(50, found.p50), (90, found.p90), (99, found.p99)] {
                let exact = f64::from(samples[(samples.len() * percent).div_ceil(100) - 1]);
                let found = found.unwrap().as_micros() as f64;
                assert!((found - exact).abs() <= exact * 0.04, "p{percent}: {found}, not {exact}");
            }
            let ends =
                [samples[0], samples[count - 1]].map(|it| Some(Duration::from_micros(it.into())));
            assert_eq!((found.count, [found.min, found.max]), (count as u64, ends));
        }
        assert!(LatencyBuckets::default().summary().is_none());
    }
}
