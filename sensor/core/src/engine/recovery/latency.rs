//! A distribution of recovery latencies.

use std::sync::LazyLock;
use std::time::Duration;

use hdrhistogram::Histogram;
use smallvec::SmallVec;

use crate::report::LatencySummary;
use crate::time::Nanos;

/// Up to here the samples themselves are kept, and quantiles are exact.
const MAX_EXACT_SAMPLES: u64 = 256;
/// With the middle of a bucket reported, a quantile is within 0.4%.
const SIGNIFICANT_FIGURES: u8 = 2;
/// At that precision, each doubling of the value has this many buckets.
const BUCKETS_PER_DOUBLING: u32 = 128;
/// An entry has a bucket's number above a count of this many bits.
const COUNT_BITS: u32 = 20;
const MAX_COUNT: u32 = (1 << COUNT_BITS) - 1;
const GROWTH_STEP: usize = 32;

/// Gives the bounds of the buckets. It holds no sample: a histogram takes 10 KiB, and most of its
/// buckets would be empty.
static BUCKETS: LazyLock<Histogram<u32>> =
    LazyLock::new(|| Histogram::new(SIGNIFICANT_FIGURES).expect("the precision is valid"));

#[derive(Clone, Default)]
pub struct Latency {
    /// At first the samples, in microseconds. Later an entry for each bucket with samples, in
    /// rising order. A bucket whose count is full has further entries.
    entries: SmallVec<[u32; 4]>,
    pub count: u64,
    /// In nanoseconds.
    sum: u128,
    min: Nanos,
    max: Nanos,
}

#[inline]
fn bucket_of(micros: u32) -> u32 {
    let doublings = BUCKETS.equivalent_range(micros.into()).trailing_zeros();
    doublings * BUCKETS_PER_DOUBLING + (micros >> doublings)
}

fn middle_of(bucket: u32) -> u64 {
    let doublings = (bucket / BUCKETS_PER_DOUBLING).saturating_sub(1);
    BUCKETS.median_equivalent(u64::from(bucket - doublings * BUCKETS_PER_DOUBLING) << doublings)
}

impl Latency {
    #[inline]
    pub fn record(&mut self, latency: Nanos) {
        match self.count {
            ..MAX_EXACT_SAMPLES => self.entries.push(latency.micros()),
            MAX_EXACT_SAMPLES => self.change_to_buckets(latency.micros()),
            _ => self.add_to_bucket(bucket_of(latency.micros())),
        }
        self.count += 1;
        self.sum += u128::from(latency.0);
        self.min = if self.count == 1 { latency } else { self.min.min(latency) };
        self.max = self.max.max(latency);
    }

    #[cold]
    fn change_to_buckets(&mut self, latest: u32) {
        let mut samples = std::mem::take(&mut self.entries);
        samples.sort_unstable();
        samples.into_iter().chain([latest]).for_each(|it| self.add_to_bucket(bucket_of(it)));
    }

    fn add_to_bucket(&mut self, bucket: u32) {
        let empty = bucket << COUNT_BITS;
        let place = self.entries.partition_point(|&entry| entry < empty);
        match self.entries.get_mut(place) {
            Some(entry) if *entry < empty | MAX_COUNT => *entry += 1,
            _ => {
                if self.entries.len() == self.entries.capacity() {
                    self.entries.reserve_exact(GROWTH_STEP);
                }
                self.entries.insert(place, empty + 1);
            }
        }
    }

    pub fn summary(&mut self) -> LatencySummary {
        if self.count == 0 {
            return LatencySummary::default();
        }
        let [p50, p90, p99] = self.percentiles([50, 90, 99]).map(Some);
        let mean = Nanos((self.sum / u128::from(self.count)) as u64);
        let [min, mean, max] = [self.min, mean, self.max].map(|time| Some(time.into()));
        LatencySummary { count: self.count, min, mean, p50, p90, p99, max }
    }

    /// Uses the nearest-rank method. `percents` must rise.
    fn percentiles(&mut self, percents: [u64; 3]) -> [Duration; 3] {
        let ranks = percents.map(|percent| (self.count * percent).div_ceil(100));
        let micros = if self.count <= MAX_EXACT_SAMPLES {
            self.entries.sort();
            ranks.map(|rank| self.entries[rank as usize - 1].into())
        } else {
            let (mut entries, mut counted, mut bucket) = (self.entries.iter(), 0, 0);
            ranks.map(|rank| {
                while let Some(entry) = (counted < rank).then(|| entries.next()).flatten() {
                    (bucket, counted) =
                        (entry >> COUNT_BITS, counted + u64::from(entry & MAX_COUNT));
                }
                middle_of(bucket)
            })
        };
        micros.map(|micros| Duration::from_micros(micros).clamp(self.min.into(), self.max.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(samples: &[u64]) -> Latency {
        let mut latency = Latency::default();
        samples.iter().for_each(|&micros| latency.record(Duration::from_micros(micros).into()));
        latency
    }

    #[test]
    fn quantiles_are_within_half_a_percent_of_the_nearest_rank() {
        let mut random = fastrand::Rng::with_seed(2);
        for count in [1, 2, 100, 256, 257, 300, 320, 321, 5_000] {
            let mut samples: Vec<u64> = (0..count).map(|_| random.u64(10..4_000).pow(2)).collect();
            let shuffled = of(&samples);
            samples.sort_unstable();
            for mut latency in [shuffled, of(&samples)] {
                let percents = [50, 90, 99];
                for (percent, found) in percents.into_iter().zip(latency.percentiles(percents)) {
                    let exact = samples[(count * percent as usize).div_ceil(100) - 1] as f64;
                    let found = found.as_micros() as f64;
                    assert!(
                        (found / exact - 1.0).abs() < 0.005,
                        "p{percent} of {count}: {found}, not {exact}"
                    );
                }
            }
        }
    }

    #[test]
    fn quantiles_are_those_of_a_whole_hdr_histogram_even_when_a_count_is_full() {
        let mut random = fastrand::Rng::with_seed(4);
        let spread = (0..700_000).map(|_| random.u64(..60_000).pow(2));
        let samples = Vec::from_iter(spread.chain(std::iter::repeat_n(250, 1_100_000)));
        let mut whole = BUCKETS.clone();
        samples.iter().for_each(|&micros| whole += micros);
        let expected =
            [0.5, 0.9, 0.99].map(|at| whole.median_equivalent(whole.value_at_quantile(at)));
        assert_eq!(of(&samples).percentiles([50, 90, 99]), expected.map(Duration::from_micros));
    }

    #[test]
    fn the_shortest_and_the_longest_latencies_have_buckets() {
        let longest = u64::from(u32::MAX);
        let mut latency = of(&[[0; 400], [longest; 400]].concat());
        let [p50, p90, _] = latency.percentiles([50, 90, 99]);
        assert_eq!(p50, Duration::ZERO);
        assert!((p90.as_micros() as f64 / longest as f64 - 1.0).abs() < 0.005, "{p90:?}");
    }

    #[test]
    fn many_samples_take_no_more_room_than_the_exact_ones() {
        let mut random = fastrand::Rng::with_seed(3);
        let latency = of(&Vec::from_iter((0..20_000).map(|_| random.u64(25_000..75_000))));
        let bytes = size_of::<u32>() * latency.entries.capacity();
        assert!(bytes <= size_of::<u32>() * MAX_EXACT_SAMPLES as usize, "{bytes} bytes");
    }
}
