//! The latest few waits of one kind, kept in rising order without a sort.

use crate::time::Nanos;

/// Fills the places that have no wait yet. Waits are signed, since SSE2 compares only those.
const NONE: i32 = i32::MAX;

/// In microseconds.
pub struct RecentWaits<const N: usize> {
    added: usize,
    rising: [i32; N],
    /// The same waits, in a circle by age.
    by_age: [i32; N],
}

impl<const N: usize> Default for RecentWaits<N> {
    fn default() -> Self {
        Self { added: 0, rising: [NONE; N], by_age: [NONE; N] }
    }
}

impl<const N: usize> RecentWaits<N> {
    /// Replaces the oldest wait. The loops have no branch, since its outcome would be random.
    #[inline]
    pub fn add(&mut self, wait: Nanos) {
        let new = i32::try_from(wait.micros()).unwrap_or(NONE);
        let oldest = std::mem::replace(&mut self.by_age[self.added % N], new);
        self.added += 1;
        let rising = self.rising;
        let next: [i32; N] = std::array::from_fn(|nth| *rising.get(nth + 1).unwrap_or(&NONE));
        let rest: [i32; N] =
            std::array::from_fn(|nth| if rising[nth] < oldest { rising[nth] } else { next[nth] });
        let before: [i32; N] =
            std::array::from_fn(|nth| *rest.get(nth.wrapping_sub(1)).unwrap_or(&0));
        self.rising = std::array::from_fn(|nth| before[nth].max(rest[nth].min(new)));
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.added.min(N)
    }

    #[inline]
    pub fn nth_shortest(&self, nth: usize) -> Option<Nanos> {
        self.rising[..self.len()].get(nth).map(|&micros| Nanos::from_micros(micros as u32))
    }

    #[inline]
    pub fn longest_up_to(&self, limit: Nanos) -> Option<Nanos> {
        let within = self.rising.iter().filter(|&&wait| wait as u32 <= limit.micros()).count();
        self.nth_shortest(within.min(self.len()).checked_sub(1)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_sorting_the_latest() {
        let mut random = fastrand::Rng::with_seed(5);
        let (mut waits, mut all) = (RecentWaits::<8>::default(), Vec::new());
        for _ in 0..2_000 {
            let wait = Nanos::from_micros(random.u32(..30));
            waits.add(wait);
            all.push(wait);
            let mut latest = Vec::from_iter(all.iter().rev().take(8).copied());
            latest.sort();
            assert_eq!(Vec::from_iter((0..9).filter_map(|nth| waits.nth_shortest(nth))), latest);
            let limit = Nanos::from_micros(random.u32(..30));
            assert_eq!(waits.longest_up_to(limit), latest.into_iter().rfind(|&it| it <= limit));
        }
    }
}
