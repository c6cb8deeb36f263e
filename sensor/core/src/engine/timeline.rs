//! A session's traffic in equal steps of time. When the steps no longer fit, they are doubled, or
//! the oldest are dropped.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::SWEEP_INTERVAL;
use crate::prefetch;
use crate::report::{self, Sample};
use crate::time::{Time, WallOffset};

/// The samples shared by all sessions with recent NAKs. The other sessions share as many again.
const BUDGET: usize = 1 << 18;
const MIN_SAMPLES: usize = 16;
const MAX_SAMPLES: usize = 1_200;
/// A copy for the snapshots is made no more often.
const COPY_INTERVAL: Duration = Duration::from_secs(2);

/// How long a timeline may be.
#[derive(Clone, Copy)]
pub struct SampleBudget {
    /// How far back it must reach. None keeps a session's whole life.
    pub span: Option<Duration>,
    /// How many sessions share the budget.
    pub sessions: usize,
}

#[derive(Default)]
pub struct TimelineState {
    /// In nanoseconds.
    step: u64,
    /// The first sample's start time, divided by `step`.
    first: u64,
    samples: VecDeque<Sample>,
    copy: Arc<report::Timeline>,
    copied: Time,
}

impl TimelineState {
    pub fn new(began: Time) -> Self {
        let step = SWEEP_INTERVAL.as_nanos() as u64;
        Self { step, first: began.0 / step, ..Self::default() }
    }

    pub fn add(&mut self, at: Time, sample: Sample, budget: SampleBudget) {
        if sample == Sample::default() {
            return;
        }
        let max = (BUDGET / budget.sessions.max(1)).clamp(MIN_SAMPLES, MAX_SAMPLES) as u64;
        while (at.0 / self.step).saturating_sub(self.first) >= max {
            let covered = Duration::from_nanos(self.step.saturating_mul(max));
            if budget.span.is_some_and(|span| covered >= span) {
                let first = at.0 / self.step + 1 - max;
                self.samples.drain(..self.samples.len().min((first - self.first) as usize));
                self.first = first;
            } else {
                self.coarsen();
            }
        }
        let index = (at.0 / self.step).saturating_sub(self.first) as usize;
        if index >= self.samples.len() {
            self.samples.resize(index + 1, Sample::default());
        }
        self.samples[index].merge(sample);
        if self.samples.capacity() > 2 * max as usize {
            self.samples.shrink_to(max as usize);
        }
    }

    #[inline]
    pub fn prefetch(&self) {
        self.samples.back().into_iter().for_each(|latest| prefetch::line(latest));
    }

    pub fn no_finer_than(&mut self, step: Duration) {
        while Duration::from_nanos(self.step) < step {
            self.coarsen();
        }
    }

    fn coarsen(&mut self) {
        let odd = self.first as usize % 2;
        let mut merged =
            VecDeque::from(vec![Sample::default(); (self.samples.len() + odd).div_ceil(2)]);
        for (index, &sample) in self.samples.iter().enumerate() {
            merged[(index + odd) / 2].merge(sample);
        }
        (self.samples, self.first, self.step) = (merged, self.first / 2, self.step * 2);
    }

    /// The next report gets a fresh copy.
    pub fn outdate(&mut self) {
        self.copied = Time::default();
    }

    pub fn report(&mut self, now: Time, clock: WallOffset) -> Arc<report::Timeline> {
        if self.copied + COPY_INTERVAL <= now {
            self.copied = now;
            self.copy = Arc::new(report::Timeline {
                start: clock.wall(Time(self.first * self.step)),
                step: Duration::from_nanos(self.step),
                samples: self.samples.iter().copied().collect(),
            });
        }
        Arc::clone(&self.copy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_an_hour(span: Option<Duration>) -> Arc<report::Timeline> {
        let start = Time(1_700_000_000_100_000_000);
        let (mut timeline, budget) =
            (TimelineState::new(start), SampleBudget { span, sessions: 1 });
        for tick in 0..36_000 {
            let sample = Sample { originals: 1, peak_rate: tick, ..Sample::default() };
            timeline.add(start + SWEEP_INTERVAL * tick, sample, budget);
        }
        timeline.report(start, WallOffset::default())
    }

    #[test]
    fn a_whole_life_fits_with_nothing_lost() {
        let timeline = after_an_hour(None);
        assert_eq!(timeline.step, Duration::from_millis(3_200));
        assert_eq!(timeline.samples.iter().map(|sample| sample.originals).sum::<u32>(), 36_000);
        assert_eq!(timeline.samples.last().unwrap().peak_rate, 35_999);
    }

    #[test]
    fn a_span_keeps_the_latest() {
        let timeline = after_an_hour(Some(Duration::from_secs(600)));
        assert_eq!(
            (timeline.step, timeline.samples.len()),
            (Duration::from_millis(800), MAX_SAMPLES)
        );
        assert_eq!(timeline.samples[0].originals, 8);
    }
}
