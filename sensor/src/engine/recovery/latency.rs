//! A distribution of recovery latencies.

use std::time::Duration;

use hdrhistogram::Histogram;

use crate::report::LatencySummary;

/// An HDR histogram takes about 10 KiB, and most receivers lose too little to be worth one.
const MOST_PLAIN_SAMPLES: usize = 256;
/// With the middle of a bucket reported, a quantile is within 0.4%.
const SIGNIFICANT_FIGURES: u8 = 2;

/// In microseconds.
enum Samples {
    /// Sorted only for a summary.
    Plain(Vec<u32>),
    Hdr(Box<Histogram<u32>>),
}

pub struct Latency {
    samples: Samples,
    count: u64,
    sum: Duration,
    min: Duration,
    max: Duration,
    summary: Option<LatencySummary>,
}

impl Default for Latency {
    fn default() -> Self {
        Self {
            samples: Samples::Plain(Vec::new()),
            count: 0,
            sum: Duration::ZERO,
            min: Duration::MAX,
            max: Duration::ZERO,
            summary: None,
        }
    }
}

impl Latency {
    pub fn record(&mut self, latency: Duration) {
        self.count += 1;
        self.sum = self.sum.saturating_add(latency);
        self.min = self.min.min(latency);
        self.max = self.max.max(latency);
        self.summary = None;
        let micros = latency.as_micros().min(u32::MAX.into()) as u32;
        match &mut self.samples {
            Samples::Plain(plain) if plain.len() < MOST_PLAIN_SAMPLES => plain.push(micros),
            Samples::Plain(plain) => {
                let mut histogram =
                    Histogram::new(SIGNIFICANT_FIGURES).expect("the precision is valid");
                for &sample in plain.iter().chain([&micros]) {
                    histogram += u64::from(sample);
                }
                self.samples = Samples::Hdr(Box::new(histogram));
            }
            Samples::Hdr(histogram) => **histogram += u64::from(micros),
        }
    }

    pub fn summary(&mut self) -> LatencySummary {
        if self.count == 0 {
            return LatencySummary::default();
        }
        let summary = self.summary.unwrap_or_else(|| LatencySummary {
            count: self.count,
            min: Some(self.min),
            mean: Some(self.sum.div_f64(self.count as f64)),
            p50: Some(self.percentile(50)),
            p90: Some(self.percentile(90)),
            p99: Some(self.percentile(99)),
            max: Some(self.max),
        });
        *self.summary.insert(summary)
    }

    /// By nearest rank.
    fn percentile(&mut self, percent: u64) -> Duration {
        let rank = (self.count * percent).div_ceil(100);
        let micros = match &mut self.samples {
            Samples::Plain(plain) => {
                plain.sort();
                plain[rank as usize - 1].into()
            }
            Samples::Hdr(histogram) => {
                // Half a rank down, so that rounding cannot tip the quantile into the next one.
                let quantile = (rank as f64 - 0.5) / self.count as f64;
                histogram.median_equivalent(histogram.value_at_quantile(quantile))
            }
        };
        Duration::from_micros(micros).clamp(self.min, self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_within_half_a_percent_of_the_nearest_rank() {
        let mut random = fastrand::Rng::with_seed(2);
        for count in [1, 2, 100, 256, 257, 300, 5_000] {
            let mut samples: Vec<u64> = (0..count).map(|_| random.u64(10..4_000).pow(2)).collect();
            let mut latency = Latency::default();
            samples.iter().for_each(|&micros| latency.record(Duration::from_micros(micros)));
            samples.sort_unstable();
            for percent in [50, 90, 99] {
                let exact = samples[(count * percent as usize).div_ceil(100) - 1] as f64;
                let found = latency.percentile(percent).as_micros() as f64;
                assert!(
                    (found / exact - 1.0).abs() < 0.005,
                    "p{percent} of {count}: {found}, not {exact}"
                );
            }
        }
    }
}
