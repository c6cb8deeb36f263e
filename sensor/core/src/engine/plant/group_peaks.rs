//! The busiest millisecond of each multicast group: the bursts that a second's average hides.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddrV4;
use std::ops::Range;
use std::time::Duration;

use crate::engine::group_counts::{GroupLog, GroupSlot, MILLISECOND};
use crate::report::Group;
use crate::time::{Nanos, Time, WallOffset};

const SECOND: Duration = Duration::from_secs(1);

/// Packets in one millisecond, and its start.
type Peak = (u32, Time);

#[derive(Default)]
struct PeakMeter {
    /// The highest peak since the last sweep.
    unswept: Peak,
    ever: Peak,
    /// The peaks in the sliding window, in falling order. The first is the highest.
    recent: VecDeque<Peak>,
    /// How many shards have a session in the group.
    shards: usize,
}

impl PeakMeter {
    fn recent_best(&self) -> u32 {
        self.unswept.0.max(self.recent.front().map_or(0, |peak| peak.0))
    }

    fn best_ever(&self) -> Peak {
        if self.unswept.0 > self.ever.0 { self.unswept } else { self.ever }
    }
}

/// Some of the counts of one millisecond.
struct Part {
    began: Time,
    /// Which of the logs has them, and where.
    log: usize,
    counts: Range<usize>,
}

#[derive(Default)]
pub struct GroupPeaks {
    /// The first is for sessions whose group is not known.
    meters: Vec<PeakMeter>,
    /// For each meter, the sum for the millisecond that is being added up.
    sums: Vec<u32>,
    by_group: BTreeMap<SocketAddrV4, u32>,
    free: Vec<u32>,
    has_left_groups: bool,
    /// For each shard, the meter of each of its slots.
    meter_of_slot: Vec<Vec<u32>>,
    /// The counts since the last sweep, each with the index of its meter.
    logs: Vec<Vec<(GroupSlot, u32)>>,
    parts: Vec<Part>,
    next_sweep: Time,
}

impl GroupPeaks {
    pub fn new(shards: usize) -> Self {
        let (meters, meter_of_slot) = (vec![PeakMeter::default()], vec![vec![0]; shards]);
        Self { meters, sums: vec![0], meter_of_slot, ..Self::default() }
    }

    pub fn add(&mut self, shard: usize, GroupLog { changes, milliseconds, mut counts }: GroupLog) {
        for (GroupSlot(slot), group) in changes {
            let meter = group.map_or(0, |group| self.meter(group));
            let meters = &mut self.meter_of_slot[shard];
            meters.resize(meters.len().max(slot as usize + 1), 0);
            let before = std::mem::replace(&mut meters[slot as usize], meter);
            self.meters[meter as usize].shards += 1;
            self.meters[before as usize].shards -= usize::from(before != 0);
            self.has_left_groups |= before != 0;
        }
        if counts.is_empty() {
            return;
        }
        let meters = &self.meter_of_slot[shard];
        counts.iter_mut().for_each(|(slot, _)| slot.0 = meters[slot.0 as usize]);
        let (log, mut start) = (self.logs.len(), 0);
        self.logs.push(counts);
        let part =
            |(began, end)| Part { began, log, counts: std::mem::replace(&mut start, end)..end };
        self.parts.extend(milliseconds.into_iter().map(part));
    }

    fn meter(&mut self, group: SocketAddrV4) -> u32 {
        *self.by_group.entry(group).or_insert_with(|| {
            self.free.pop().unwrap_or_else(|| {
                self.meters.push(PeakMeter::default());
                self.sums.push(0);
                self.meters.len() as u32 - 1
            })
        })
    }

    /// Call after adding every shard's log. A millisecond that is not yet whole is looked at again.
    pub fn find_peaks(&mut self) {
        self.parts.sort_by_key(|part| part.began);
        for parts in self.parts.chunk_by(|a, b| a.began == b.began) {
            let (began, counts) =
                (parts[0].began, |part: &Part| &self.logs[part.log][part.counts.clone()]);
            let mut compare = |GroupSlot(meter), packets| {
                let unswept = &mut self.meters[meter as usize].unswept;
                if packets > unswept.0 {
                    *unswept = (packets, began);
                }
            };
            if let [only] = parts {
                counts(only).iter().for_each(|&(meter, packets)| compare(meter, packets));
                continue;
            }
            for &(meter, packets) in parts.iter().flat_map(counts) {
                let sum = &mut self.sums[meter.0 as usize];
                *sum = sum.saturating_add(packets);
            }
            for &(meter, _) in parts.iter().flat_map(counts) {
                compare(meter, std::mem::take(&mut self.sums[meter.0 as usize]));
            }
        }
        if std::mem::take(&mut self.has_left_groups) {
            self.drop_left_groups();
        }
    }

    fn drop_left_groups(&mut self) {
        let left =
            self.by_group.extract_if(.., |_, meter| self.meters[*meter as usize].shards == 0);
        for meter in Vec::from_iter(left.map(|(_, meter)| meter)) {
            self.meters[meter as usize] = PeakMeter::default();
            self.free.push(meter);
        }
    }

    pub fn sweep(&mut self, now: Time, window: Duration) {
        self.forget_counts_before(now);
        if now < self.next_sweep {
            return;
        }
        self.next_sweep = now + SECOND;
        for meter in &mut self.meters {
            let best = meter.unswept;
            meter.ever = meter.best_ever();
            while meter.recent.pop_back_if(|peak| peak.0 <= best.0).is_some() {}
            meter.recent.push_back(best);
            while meter.recent.pop_front_if(|peak| peak.1 + window < now).is_some() {}
            meter.unswept = Peak::default();
        }
    }

    /// Keeps the milliseconds that some shard may not have counted to their end.
    fn forget_counts_before(&mut self, now: Time) {
        self.parts.retain(|part| part.began + Nanos(MILLISECOND) > now);
        let mut kept = Vec::new();
        for part in &mut self.parts {
            let start = kept.len();
            kept.extend_from_slice(&self.logs[part.log][part.counts.clone()]);
            (part.log, part.counts) = (0, start..kept.len());
        }
        self.logs.clear();
        self.logs.push(kept);
    }

    /// Packets a second in the busiest millisecond of the last second or two.
    pub fn latest_peak(&self, group: SocketAddrV4) -> u64 {
        let meter = &self.meters[self.by_group.get(&group).map_or(0, |&meter| meter as usize)];
        u64::from(meter.unswept.0.max(meter.recent.back().map_or(0, |peak| peak.0))) * 1_000
    }

    pub fn report(&self, clock: WallOffset) -> Vec<Group> {
        let report = |(&group, &meter): (&SocketAddrV4, &u32)| {
            let meter = &self.meters[meter as usize];
            let (packets, start) = meter.best_ever();
            Group {
                group,
                peak_packets_per_second: u64::from(packets) * 1_000,
                peak_time: clock.wall(start),
                recent_peak_packets_per_second: u64::from(meter.recent_best()) * 1_000,
            }
        };
        self.by_group.iter().map(report).collect()
    }
}
