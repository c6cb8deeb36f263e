//! The busiest millisecond of each multicast group: the bursts that a second's average hides.

use std::collections::{BTreeMap, VecDeque};
use std::hint::select_unpredictable;
use std::net::SocketAddrV4;
use std::time::Duration;

use crate::report::Group;
use crate::time::{Time, WallOffset};

const MILLISECOND: u64 = 1_000_000;
const SECOND: Duration = Duration::from_secs(1);

/// Packets in one millisecond, and its start.
type Peak = (u32, Time);

/// A group's current millisecond. Every packet updates one, so they are kept in a dense array.
#[derive(Clone, Copy, Default)]
struct CurrentCount {
    millisecond: u64,
    packets: u32,
    /// A copy of the count in [`PeakMeter::unswept`], so that most packets need not read the meter.
    peak: u32,
}

#[derive(Default)]
struct PeakMeter {
    /// The highest peak since the last sweep.
    unswept: Peak,
    ever: Peak,
    /// The peaks in the sliding window, in falling order. The first is the highest.
    recent: VecDeque<Peak>,
    sessions: usize,
}

impl PeakMeter {
    fn recent_best(&self) -> u32 {
        self.unswept.0.max(self.recent.front().map_or(0, |peak| peak.0))
    }

    fn best_ever(&self) -> Peak {
        if self.unswept.0 > self.ever.0 { self.unswept } else { self.ever }
    }
}

/// The index of a session's group. The default is for sessions whose group is not known.
#[derive(Clone, Copy, Default)]
pub struct GroupSlot(u32);

#[derive(Default)]
pub struct GroupPeaks {
    counts: Vec<CurrentCount>,
    meters: Vec<PeakMeter>,
    slots: BTreeMap<SocketAddrV4, GroupSlot>,
    free: Vec<GroupSlot>,
    next_sweep: Time,
}

impl GroupPeaks {
    pub fn new() -> Self {
        Self {
            counts: vec![CurrentCount::default()],
            meters: vec![PeakMeter::default()],
            ..Self::default()
        }
    }

    pub fn join(&mut self, group: SocketAddrV4) -> GroupSlot {
        let slot = *self.slots.entry(group).or_insert_with(|| {
            self.free.pop().unwrap_or_else(|| {
                self.counts.push(CurrentCount::default());
                self.meters.push(PeakMeter::default());
                GroupSlot(self.meters.len() as u32 - 1)
            })
        });
        self.meters[slot.0 as usize].sessions += 1;
        slot
    }

    pub fn leave(&mut self, group: SocketAddrV4) {
        let Some(&slot) = self.slots.get(&group) else { return };
        let meter = &mut self.meters[slot.0 as usize];
        meter.sessions -= 1;
        if meter.sessions == 0 {
            (*meter, self.counts[slot.0 as usize]) = Default::default();
            self.slots.remove(&group);
            self.free.push(slot);
        }
    }

    #[inline(always)]
    pub fn count(&mut self, slot: GroupSlot, at: Time) {
        let (count, millisecond) = (&mut self.counts[slot.0 as usize], at.0 / MILLISECOND);
        // Skip a packet from an earlier millisecond, such as one that waited as a candidate.
        if millisecond >= count.millisecond {
            let so_far = select_unpredictable(millisecond == count.millisecond, count.packets, 0);
            (count.millisecond, count.packets) = (millisecond, so_far.wrapping_add(1));
            if count.packets > count.peak {
                count.peak = count.packets;
                self.meters[slot.0 as usize].unswept =
                    (count.packets, Time(millisecond * MILLISECOND));
            }
        }
    }

    pub fn sweep(&mut self, now: Time, window: Duration) {
        if now < self.next_sweep {
            return;
        }
        self.next_sweep = now + SECOND;
        self.counts.iter_mut().for_each(|count| count.peak = 0);
        for meter in &mut self.meters {
            let best = meter.unswept;
            meter.ever = meter.best_ever();
            while meter.recent.pop_back_if(|peak| peak.0 <= best.0).is_some() {}
            meter.recent.push_back(best);
            while meter.recent.pop_front_if(|peak| peak.1 + window < now).is_some() {}
            meter.unswept = Peak::default();
        }
    }

    /// Packets a second in the busiest millisecond of the last second or two.
    pub fn latest_peak(&self, slot: GroupSlot) -> u64 {
        let meter = &self.meters[slot.0 as usize];
        u64::from(meter.unswept.0.max(meter.recent.back().map_or(0, |peak| peak.0))) * 1_000
    }

    pub fn report(&self, clock: WallOffset) -> Vec<Group> {
        let report = |(&group, slot): (&SocketAddrV4, &GroupSlot)| {
            let meter = &self.meters[slot.0 as usize];
            let (packets, start) = meter.best_ever();
            Group {
                group,
                peak_packets_per_second: u64::from(packets) * 1_000,
                peak_time: clock.wall(start),
                recent_peak_packets_per_second: u64::from(meter.recent_best()) * 1_000,
            }
        };
        self.slots.iter().map(report).collect()
    }
}
