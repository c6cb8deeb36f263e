//! Statistics of the transit time: an original's timestamp at B minus its timestamp at A.

use crate::diff::result::Transit;

#[derive(Default)]
pub struct TransitStats {
    samples: u64,
    /// The other fields are relative to this sample, so a large clock offset loses no precision.
    first: i64,
    min: i64,
    max: i64,
    slowest_sqn: u32,
    sum: f64,
    sum_of_squares: f64,
}

impl TransitStats {
    #[inline]
    pub fn add(&mut self, sqn: u64, nanos: i64) {
        if self.samples == 0 {
            (self.first, self.slowest_sqn) = (nanos, sqn as u32);
        }
        let nanos = nanos.wrapping_sub(self.first);
        if nanos > self.max {
            (self.max, self.slowest_sqn) = (nanos, sqn as u32);
        }
        self.min = self.min.min(nanos);
        self.samples += 1;
        self.sum += nanos as f64;
        self.sum_of_squares += nanos as f64 * nanos as f64;
    }

    pub fn summary(&self) -> Option<Transit> {
        let (samples, min) = (self.samples as f64, self.min as f64);
        let mean = self.sum / samples;
        let variance = (self.sum_of_squares / samples - mean * mean).max(0.0);
        let seconds = |nanos: f64| nanos.round() / 1e9;
        (self.samples > 0).then(|| Transit {
            samples: self.samples,
            offset_seconds: seconds(self.first as f64 + min),
            mean_excess_seconds: seconds(mean - min),
            max_excess_seconds: seconds(self.max as f64 - min),
            deviation_seconds: seconds(variance.sqrt()),
            slowest_sqn: self.slowest_sqn,
        })
    }
}
