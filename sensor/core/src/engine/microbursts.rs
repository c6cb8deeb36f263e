//! A session's busiest millisecond and second. The sweep reads them from the stored originals, so a
//! packet costs nothing more.

use super::group_counts::MILLISECOND;
use super::originals::{Lookup, OriginalStore};
use super::sequence::Sequence;
use crate::inventory::Capacity;
use crate::report::{Load, wire_bits};
use crate::time::{Nanos, Time, WallOffset};

/// This many originals in a millisecond are a microburst.
const MICROBURST: u64 = 10;
/// In microseconds, as the store's times are.
const PERIODS: [u64; 2] = [1_000, 1_000_000];

/// Running totals.
#[derive(Clone, Copy, Default)]
struct Totals {
    packets: u64,
    bytes: u64,
}

/// A millisecond or a second that is under way.
#[derive(Clone, Copy, Default)]
struct Period {
    /// In microseconds.
    began: u64,
    before: Totals,
}

impl Period {
    /// Raises `peak`, which is a number of bits and their time.
    fn offer(self, now: Totals, peak: &mut (u64, Time)) {
        let bits = wire_bits(now.packets - self.before.packets, now.bytes - self.before.bytes);
        *peak = if bits > peak.0 { (bits, Time(self.began.saturating_mul(1_000))) } else { *peak };
    }
}

#[derive(Default)]
pub struct Microbursts {
    /// The first sequence number that has not been read.
    next: u64,
    totals: Totals,
    millisecond: Period,
    second: Period,
    /// Of the milliseconds and the seconds that are over.
    peaks: [(u64, Time); 2],
    pub originals: u64,
}

impl Microbursts {
    /// Returns whether there were new originals.
    pub fn sweep(&mut self, sequence: &Sequence, store: &OriginalStore) -> bool {
        let Some(lead) = sequence.lead().filter(|&lead| lead + 1 != self.next) else {
            return false;
        };
        let unread = std::mem::replace(&mut self.next, lead + 1)..=lead;
        // Copies stay in registers.
        let (mut totals, mut millisecond) = (self.totals, self.millisecond);
        sequence.index.for_each(store, unread, |at, len| {
            if at.wrapping_sub(millisecond.began) >= PERIODS[0] {
                // A lone packet is no peak.
                let packets = totals.packets - millisecond.before.packets;
                if packets > 1 {
                    millisecond.offer(totals, &mut self.peaks[0]);
                    self.originals += if packets >= MICROBURST { packets } else { 0 };
                }
                millisecond = Period { began: at - at % PERIODS[0], before: totals };
                if at.saturating_sub(self.second.began) >= PERIODS[1] {
                    self.end_second(at, totals);
                }
            }
            totals = Totals { packets: totals.packets + 1, bytes: totals.bytes + u64::from(len) };
        });
        (self.totals, self.millisecond) = (totals, millisecond);
        true
    }

    /// Seconds count from the first packet, so that a step of the clock changes no figure.
    #[cold]
    fn end_second(&mut self, at: u64, totals: Totals) {
        self.second.offer(totals, &mut self.peaks[1]);
        let first = if totals.packets == 0 { at - at % PERIODS[0] } else { self.second.began };
        self.second = Period { began: at - (at - first) % PERIODS[1], before: totals };
    }

    pub fn load(&self, capacity: Capacity, clock: WallOffset) -> Load {
        let [mut short, mut long] = self.peaks;
        if self.totals.packets - self.millisecond.before.packets > 1 {
            self.millisecond.offer(self.totals, &mut short);
        }
        self.second.offer(self.totals, &mut long);
        Load::new([long.max((short.0 * 1_000, short.1)), long], capacity, clock)
    }
}

/// Whether the original that passed `at` ends a microburst.
pub fn is_in_one(sequence: &Sequence, store: &OriginalStore, sqn: u64, at: Time) -> bool {
    matches!(sequence.index.look_up(store, sqn - (MICROBURST - 1)),
        Lookup::Seen(first) if at.after(first.at) < Nanos(MILLISECOND))
}
