//! A distribution of recovery latencies.

use std::time::Duration;

use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer, V2Serializer};

use crate::report::LatencySummary;

/// Up to here the samples themselves are kept, and quantiles are exact.
const MAX_EXACT_SAMPLES: usize = 256;
/// After that, samples are added to the histogram in batches of this size.
const MAX_LOOSE_SAMPLES: usize = 64;
/// With the middle of a bucket reported, a quantile is within 0.4%.
const SIGNIFICANT_FIGURES: u8 = 2;

#[derive(Clone, Default)]
pub struct Latency {
    /// In microseconds: the samples that are not in `packed`.
    loose: Vec<u32>,
    /// An HDR histogram as it is serialized: some hundred bytes, where an open one takes 10 KiB.
    packed: Option<Box<[u8]>>,
    pub count: u64,
    sum: Duration,
    min: Duration,
    max: Duration,
    summary: Option<LatencySummary>,
}

impl Latency {
    pub fn record(&mut self, latency: Duration) {
        let max = if self.packed.is_some() { MAX_LOOSE_SAMPLES } else { MAX_EXACT_SAMPLES };
        if self.loose.len() == max {
            self.pack();
        }
        self.loose.push(latency.as_micros().min(u32::MAX.into()) as u32);
        self.count += 1;
        self.sum = self.sum.saturating_add(latency);
        self.min = if self.count == 1 { latency } else { self.min.min(latency) };
        self.max = self.max.max(latency);
        self.summary = None;
    }

    fn pack(&mut self) {
        let mut packed = Vec::new();
        V2Serializer::new()
            .serialize(&self.histogram(), &mut packed)
            .expect("32-bit counts fit the format");
        (self.packed, self.loose) = (Some(packed.into()), Vec::new());
    }

    fn histogram(&self) -> Histogram<u32> {
        let mut histogram = match self.packed.as_deref() {
            None => Histogram::new(SIGNIFICANT_FIGURES).expect("the precision is valid"),
            Some(mut packed) => {
                Deserializer::new().deserialize(&mut packed).expect("it is our own")
            }
        };
        histogram.auto(true);
        self.loose.iter().for_each(|&micros| histogram += u64::from(micros));
        histogram
    }

    pub fn summary(&mut self) -> LatencySummary {
        if self.count == 0 {
            return LatencySummary::default();
        }
        let summary = self.summary.unwrap_or_else(|| {
            let [p50, p90, p99] = self.percentiles([50, 90, 99]).map(Some);
            let (count, mean) = (self.count, Some(self.sum.div_f64(self.count as f64)));
            LatencySummary { count, min: Some(self.min), mean, p50, p90, p99, max: Some(self.max) }
        });
        *self.summary.insert(summary)
    }

    /// Uses the nearest-rank method.
    fn percentiles(&mut self, percents: [u64; 3]) -> [Duration; 3] {
        let ranks = percents.map(|percent| (self.count * percent).div_ceil(100));
        let micros = if self.packed.is_none() {
            self.loose.sort();
            ranks.map(|rank| self.loose[rank as usize - 1].into())
        } else {
            let histogram = self.histogram();
            // Half a rank down, so that rounding cannot tip the quantile into the next one.
            let quantiles = ranks.map(|rank| (rank as f64 - 0.5) / self.count as f64);
            quantiles.map(|at| histogram.median_equivalent(histogram.value_at_quantile(at)))
        };
        micros.map(|micros| Duration::from_micros(micros).clamp(self.min, self.max))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(samples: &[u64]) -> Latency {
        let mut latency = Latency::default();
        samples.iter().for_each(|&micros| latency.record(Duration::from_micros(micros)));
        latency
    }

    #[test]
    fn quantiles_are_within_half_a_percent_of_the_nearest_rank() {
        let mut random = fastrand::Rng::with_seed(2);
        for count in [1, 2, 100, 256, 257, 300, 320, 321, 5_000] {
            let mut samples: Vec<u64> = (0..count).map(|_| random.u64(10..4_000).pow(2)).collect();
            let shuffled = of(&samples);
            samples.sort_unstable();
            // In rising order, each batch lies beyond the range of what was packed before it.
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
    fn the_shortest_and_the_longest_latencies_survive_packing() {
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
        let bytes = size_of::<u32>() * latency.loose.capacity() + latency.packed.unwrap().len();
        assert!(bytes <= size_of::<u32>() * MAX_EXACT_SAMPLES, "{bytes} bytes");
    }
}
