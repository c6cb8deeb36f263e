//! A list of time intervals with a maximum length.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::time::Time;

/// Intervals this close to each other are merged.
const MERGE_DISTANCE: Duration = Duration::from_millis(100);

/// At most `N`, oldest first.
#[derive(Default)]
pub struct Intervals<const N: usize>(VecDeque<RangeInclusive<Time>>);

impl<const N: usize> Intervals<N> {
    pub fn add(&mut self, mut start: Time, mut end: Time) {
        while let Some(latest) =
            self.0.pop_back_if(|interval| start <= *interval.end() + MERGE_DISTANCE)
        {
            (start, end) = (start.min(*latest.start()), end.max(*latest.end()));
        }
        self.0.push_back(start..=end);
        // Merge the two oldest. That can add doubt to a verdict, but never removes any.
        if self.0.len() > N
            && let Some(oldest) = self.0.pop_front()
        {
            self.0[0] = *oldest.start()..=*self.0[0].end();
        }
    }

    pub fn overlap(&self, span: &RangeInclusive<Time>) -> bool {
        let next = self.0.partition_point(|interval| interval.end() < span.start());
        self.0.get(next).is_some_and(|interval| interval.start() <= span.end())
    }
}
