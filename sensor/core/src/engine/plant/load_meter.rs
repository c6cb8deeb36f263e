//! The busiest millisecond and second of a group's traffic, or of a host's.

use std::collections::VecDeque;
use std::time::Duration;

use crate::engine::group_counts::Amount;
use crate::inventory::Capacity;
use crate::report::Load;
use crate::time::{Time, WallOffset};

/// A rate, and when it was.
type Peak = (u64, Time);

#[derive(Clone, Default)]
struct Peaks {
    ever: Peak,
    /// Those in the sliding window, in falling order.
    recent: VecDeque<Peak>,
}

impl Peaks {
    fn add(&mut self, peak: Peak, oldest: Time) {
        self.ever = higher(self.ever, peak);
        while self.recent.pop_back_if(|it| it.0 <= peak.0).is_some() {}
        self.recent.push_back(peak);
        while self.recent.pop_front_if(|it| it.1 < oldest).is_some() {}
    }
}

fn higher(earlier: Peak, later: Peak) -> Peak {
    if later.0 > earlier.0 { later } else { earlier }
}

/// The second that is under way.
#[derive(Clone, Copy, Default)]
pub struct Second {
    /// The packets and the bits of the busiest millisecond.
    busiest: [Peak; 2],
    packets: u64,
    bits: u64,
}

impl Second {
    #[inline]
    pub fn count(&mut self, amount: Amount) {
        (self.packets, self.bits) = (self.packets + amount.packets(), self.bits + amount.bits());
    }

    /// The same millisecond may be offered again, with more.
    #[inline]
    pub fn offer(&mut self, millisecond: Time, amount: Amount) {
        // A lone packet is no peak.
        if amount.packets() > 1 {
            let [packets, bits] = self.busiest;
            self.busiest = [
                higher(packets, (amount.packets(), millisecond)),
                higher(bits, (amount.bits(), millisecond)),
            ];
        }
    }

    pub fn add_counts(&mut self, other: &Second) {
        (self.packets, self.bits) = (self.packets + other.packets, self.bits + other.bits);
    }

    /// Rates a second: packets and bits over a millisecond, and bits over the second.
    fn peaks(&self, began: Time) -> [Peak; 3] {
        let [packets, bits] = self.busiest.map(|(count, at)| (count * 1_000, at));
        [
            higher((self.packets, began), packets),
            higher((self.bits, began), bits),
            (self.bits, began),
        ]
    }
}

#[derive(Clone, Default)]
pub struct LoadMeter([Peaks; 3]);

/// The rates of [`Second::peaks`]: the highest ever, and in the sliding window.
pub struct Reading {
    pub ever: [Peak; 3],
    pub recent: [u64; 3],
}

impl LoadMeter {
    pub fn add(&mut self, second: &Second, began: Time, window: Duration) {
        self.0
            .iter_mut()
            .zip(second.peaks(began))
            .for_each(|(it, peak)| it.add(peak, began - window));
    }

    /// `second` is the one that has not been added yet.
    pub fn read(&self, second: &Second, began: Time) -> Reading {
        let now = second.peaks(began);
        Reading {
            ever: std::array::from_fn(|nth| higher(self.0[nth].ever, now[nth])),
            recent: std::array::from_fn(|nth| {
                now[nth].0.max(self.0[nth].recent.front().map_or(0, |it| it.0))
            }),
        }
    }

    /// Packets a second in the busiest millisecond of the last second or two.
    pub fn latest_peak(&self, second: &Second) -> u64 {
        second.peaks(Time(0))[0].0.max(self.0[0].recent.back().map_or(0, |it| it.0))
    }
}

impl Reading {
    pub fn load(&self, capacity: Capacity, clock: WallOffset) -> Load {
        let ([_, ever @ ..], [_, recent @ ..]) = (self.ever, self.recent);
        Load { recent, ..Load::new(ever, capacity, clock) }
    }
}
