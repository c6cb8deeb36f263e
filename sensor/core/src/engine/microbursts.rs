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
const SECOND: u64 = 1_000 * MILLISECOND;

/// The originals of one millisecond, or of one second.
#[derive(Clone, Copy, Default)]
struct Period {
    began: Time,
    packets: u64,
    bytes: u64,
}

impl Period {
    fn from(began: Time) -> Self {
        Self { began, packets: 0, bytes: 0 }
    }

    #[inline(always)]
    fn add(&mut self, len: u16) {
        (self.packets, self.bytes) = (self.packets + 1, self.bytes + u64::from(len));
    }

    /// Raises `peak`, which is a number of bits and their time.
    #[inline(never)]
    fn offer(self, peak: &mut (u64, Time)) {
        let bits = wire_bits(self.packets, self.bytes);
        *peak = if bits > peak.0 { (bits, self.began) } else { *peak };
    }
}

#[derive(Default)]
pub struct Microbursts {
    /// The first sequence number that has not been read.
    next: u64,
    /// The millisecond and the second that are under way, and the peaks of those that are over.
    periods: [Period; 2],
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
        let [mut millisecond, mut second] = self.periods;
        sequence.index.for_each(store, unread, |at, len| {
            if at.0.wrapping_sub(millisecond.began.0) >= MILLISECOND {
                // A lone packet is no peak.
                if millisecond.packets > 1 {
                    millisecond.offer(&mut self.peaks[0]);
                    self.originals +=
                        if millisecond.packets >= MICROBURST { millisecond.packets } else { 0 };
                }
                millisecond = Period::from(Time(at.0 - at.0 % MILLISECOND));
                if at.after(second.began).0 >= SECOND {
                    second.offer(&mut self.peaks[1]);
                    // Seconds count from the first packet, so that a step of the clock changes no figure.
                    let first = if second.packets == 0 { millisecond.began } else { second.began };
                    second = Period::from(Time(at.0 - at.after(first).0 % SECOND));
                }
            }
            millisecond.add(len);
            second.add(len);
        });
        self.periods = [millisecond, second];
        true
    }

    pub fn load(&self, Capacity { link_speed, rate_limit }: Capacity, clock: WallOffset) -> Load {
        let ([millisecond, second], [mut short, mut long]) = (self.periods, self.peaks);
        (millisecond.packets > 1).then(|| millisecond.offer(&mut short));
        second.offer(&mut long);
        let short = long.max((short.0 * 1_000, short.1));
        let times = [short.1, long.1].map(|it| clock.wall(it));
        Load {
            busiest_millisecond: short.0,
            busiest_second: long.0,
            link_speed,
            rate_limit,
            times,
            recent: [0; 2],
        }
    }
}

/// Whether the original that passed `at` ends a microburst.
pub fn is_in_one(sequence: &Sequence, store: &OriginalStore, sqn: u64, at: Time) -> bool {
    matches!(sequence.index.look_up(store, sqn - (MICROBURST - 1)),
        Lookup::Seen(first) if at.after(first.at) < Nanos(MILLISECOND))
}
