//! The busiest millisecond of each multicast group: the bursts that a second's average hides.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddrV4;
use std::time::Duration;

use crate::report::Group;
use crate::time::{Time, WallOffset};

const MILLISECOND: u64 = 1_000_000;
const SECOND: Duration = Duration::from_secs(1);

/// Packets in one millisecond, and its end.
type Peak = (u32, Time);

#[derive(Default)]
struct Meter {
    current: Peak,
    /// The best since the last sweep of the meters.
    unswept: Peak,
    ever: Peak,
    /// Falling, so that the first is the window's best.
    recent: VecDeque<Peak>,
    sessions: usize,
}

impl Meter {
    #[inline]
    fn best_unswept(&self) -> Peak {
        if self.current.0 > self.unswept.0 { self.current } else { self.unswept }
    }

    fn recent_best(&self) -> u32 {
        self.best_unswept().0.max(self.recent.front().map_or(0, |peak| peak.0))
    }

    fn best_ever(&self) -> Peak {
        if self.best_unswept().0 > self.ever.0 { self.best_unswept() } else { self.ever }
    }
}

/// A session's place among the meters. The default is that of sessions with no known group.
#[derive(Clone, Copy, Default)]
pub struct GroupSlot(u32);

pub struct Groups {
    meters: Vec<Meter>,
    slots: BTreeMap<SocketAddrV4, GroupSlot>,
    free: Vec<GroupSlot>,
    next_sweep: Time,
}

impl Groups {
    pub fn new() -> Self {
        Self {
            meters: vec![Meter::default()],
            slots: BTreeMap::new(),
            free: Vec::new(),
            next_sweep: Time::default(),
        }
    }

    pub fn join(&mut self, group: SocketAddrV4) -> GroupSlot {
        let slot = *self.slots.entry(group).or_insert_with(|| {
            self.free.pop().unwrap_or_else(|| {
                self.meters.push(Meter::default());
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
            *meter = Meter::default();
            self.slots.remove(&group);
            self.free.push(slot);
        }
    }

    #[inline]
    pub fn count(&mut self, slot: GroupSlot, at: Time) {
        let meter = &mut self.meters[slot.0 as usize];
        if at >= meter.current.1 {
            meter.unswept = meter.best_unswept();
            meter.current = (0, Time((at.0 - at.0 % MILLISECOND).saturating_add(MILLISECOND)));
        } else if at.0 + MILLISECOND < meter.current.1.0 {
            // A packet that was held back belongs to an earlier millisecond.
            return;
        }
        meter.current.0 = meter.current.0.saturating_add(1);
    }

    pub fn sweep(&mut self, now: Time, window: Duration) {
        if now < self.next_sweep {
            return;
        }
        self.next_sweep = now + SECOND;
        for meter in &mut self.meters {
            let best = meter.best_unswept();
            meter.ever = meter.best_ever();
            while meter.recent.pop_back_if(|peak| peak.0 <= best.0).is_some() {}
            meter.recent.push_back(best);
            while meter.recent.pop_front_if(|peak| peak.1 + window < now).is_some() {}
            meter.unswept = Peak::default();
            if meter.current.1 <= now {
                meter.current.0 = 0;
            }
        }
    }

    /// Packets a second in the busiest millisecond of the last second or two.
    pub fn latest_peak(&self, slot: GroupSlot) -> u64 {
        let meter = &self.meters[slot.0 as usize];
        u64::from(meter.best_unswept().0.max(meter.recent.back().map_or(0, |peak| peak.0))) * 1_000
    }

    pub fn report(&self, clock: WallOffset) -> Vec<Group> {
        let report = |(&group, slot): (&SocketAddrV4, &GroupSlot)| {
            let meter = &self.meters[slot.0 as usize];
            let (packets, end) = meter.best_ever();
            Group {
                group,
                peak_packets_per_second: u64::from(packets) * 1_000,
                peak_time: clock.wall(Time(end.0.saturating_sub(MILLISECOND))),
                recent_peak_packets_per_second: u64::from(meter.recent_best()) * 1_000,
            }
        };
        self.slots.iter().map(report).collect()
    }
}
