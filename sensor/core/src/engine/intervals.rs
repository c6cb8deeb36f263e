//! A list of time intervals with a maximum length.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::time::Time;

/// Intervals this close to each other are merged.
const MERGE_DISTANCE: Duration = Duration::from_millis(100);

/// At most `N`, oldest first.
#[derive(Default)]
pub struct Intervals<const N: usize> {
    all: VecDeque<RangeInclusive<Time>>,
    /// How many of the latest are new or have grown.
    changed: usize,
}

impl<const N: usize> Intervals<N> {
    pub fn add(&mut self, mut start: Time, mut end: Time) {
        while let Some(latest) =
            self.all.pop_back_if(|interval| start <= *interval.end() + MERGE_DISTANCE)
        {
            (start, end) = (start.min(*latest.start()), end.max(*latest.end()));
            self.changed = self.changed.saturating_sub(1);
        }
        self.all.push_back(start..=end);
        self.changed = N.min(self.changed + 1);
        // Merge the two oldest. That can add doubt to a verdict, but never removes any.
        if self.all.len() > N
            && let Some(oldest) = self.all.pop_front()
        {
            self.all[0] = *oldest.start()..=*self.all[0].end();
        }
    }

    /// Those that are new or have grown since the last call.
    pub fn take_changed(&mut self) -> impl Iterator<Item = &RangeInclusive<Time>> {
        self.all.iter().rev().take(std::mem::take(&mut self.changed))
    }

    pub fn overlap(&self, span: &RangeInclusive<Time>) -> bool {
        let next = self.all.partition_point(|interval| interval.end() < span.start());
        self.all.get(next).is_some_and(|interval| interval.start() <= span.end())
    }
}
