//! Stretches of time in which something was wrong, within a bound.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::time::Time;

/// Stretches this close to each other are one.
const JOIN: Duration = Duration::from_millis(100);

/// At most `N`, oldest first.
#[derive(Default)]
pub struct Spells<const N: usize>(VecDeque<RangeInclusive<Time>>);

impl<const N: usize> Spells<N> {
    pub fn add(&mut self, mut start: Time, mut end: Time) {
        while let Some(latest) = self.0.pop_back_if(|spell| start <= *spell.end() + JOIN) {
            (start, end) = (start.min(*latest.start()), end.max(*latest.end()));
        }
        self.0.push_back(start..=end);
        // The two oldest become one, which errs on the side of doubt.
        if self.0.len() > N
            && let Some(oldest) = self.0.pop_front()
        {
            self.0[0] = *oldest.start()..=*self.0[0].end();
        }
    }

    pub fn overlap(&self, span: &RangeInclusive<Time>) -> bool {
        let next = self.0.partition_point(|spell| spell.end() < span.start());
        self.0.get(next).is_some_and(|spell| spell.start() <= span.end())
    }
}
