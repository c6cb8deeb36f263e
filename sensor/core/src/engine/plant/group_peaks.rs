//! Adds up the shards' counts of each multicast group, to find the bursts that a second's average
//! hides.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;
use std::time::Duration;

use super::host_loads::HostLoads;
use super::load_meter::{LoadMeter, Reading, Second};
use crate::engine::group_counts::{Amount, GroupLog, GroupSlot, MILLISECOND};
use crate::time::{Nanos, Time};

const SECOND: Duration = Duration::from_secs(1);

/// Some of the counts of one millisecond.
struct Part {
    began: Time,
    /// Which of the logs has them, and where.
    log: usize,
    counts: Range<usize>,
    /// They are in their second's sums.
    is_counted: bool,
}

#[derive(Default)]
pub struct GroupPeaks {
    /// The first is for sessions whose group is not known. Each has its number of shards.
    meters: Vec<(LoadMeter, usize)>,
    /// For each meter: the second, and the millisecond, that is being added up.
    seconds: Vec<Second>,
    sums: Vec<Amount>,
    /// Seconds count from the first packet, so that a step of the clock changes no figure.
    second_began: Time,
    by_group: BTreeMap<SocketAddrV4, u32>,
    free: Vec<u32>,
    has_left_groups: bool,
    /// For each shard, the meter of each of its slots.
    meter_of_slot: Vec<Vec<u32>>,
    /// The counts since the last sweep, each with the index of its meter.
    logs: Vec<Vec<(GroupSlot, Amount)>>,
    parts: Vec<Part>,
    hosts: HostLoads,
    /// Each host's groups, and whether the hosts' meters do not follow them yet.
    memberships: Vec<(Ipv4Addr, Vec<Ipv4Addr>)>,
    must_regroup: bool,
}

impl GroupPeaks {
    pub fn new(shards: usize) -> Self {
        let mut peaks = Self { meter_of_slot: vec![vec![0]; shards], ..Self::default() };
        peaks.new_meter();
        peaks
    }

    fn new_meter(&mut self) -> u32 {
        self.meters.push(Default::default());
        self.seconds.push(Second::default());
        self.sums.push(Amount::default());
        self.meters.len() as u32 - 1
    }

    pub fn add(&mut self, shard: usize, GroupLog { changes, milliseconds, mut counts }: GroupLog) {
        for (GroupSlot(slot), group) in changes {
            let meter = group.map_or(0, |group| self.meter(group));
            let meters = &mut self.meter_of_slot[shard];
            meters.resize(meters.len().max(slot as usize + 1), 0);
            let before = std::mem::replace(&mut meters[slot as usize], meter);
            self.meters[meter as usize].1 += 1;
            self.meters[before as usize].1 -= usize::from(before != 0);
            self.has_left_groups |= before != 0;
        }
        if counts.is_empty() {
            return;
        }
        let meters = &self.meter_of_slot[shard];
        counts.iter_mut().for_each(|(slot, _)| slot.0 = meters[slot.0 as usize]);
        let (log, mut start) = (self.logs.len(), 0);
        self.logs.push(counts);
        let part = |(began, end)| Part {
            began,
            log,
            counts: std::mem::replace(&mut start, end)..end,
            is_counted: false,
        };
        self.parts.extend(milliseconds.into_iter().map(part));
    }

    fn meter(&mut self, group: SocketAddrV4) -> u32 {
        if let Some(&meter) = self.by_group.get(&group) {
            return meter;
        }
        let meter = self.free.pop().unwrap_or_else(|| self.new_meter());
        self.by_group.insert(group, meter);
        self.must_regroup = true;
        meter
    }

    /// The first hosts are measured, if there are too many. It holds from the next second.
    pub fn set_memberships(&mut self, memberships: Vec<(Ipv4Addr, Vec<Ipv4Addr>)>) {
        (self.memberships, self.must_regroup) = (memberships, true);
    }

    /// Call after adding every shard's log. A millisecond that is not yet whole is looked at again.
    pub fn find_peaks(&mut self, window: Duration) {
        let (mut all, logs) = (std::mem::take(&mut self.parts), std::mem::take(&mut self.logs));
        all.sort_by_key(|part| part.began);
        let counts =
            |part: &Part| logs[part.log][part.counts.clone()].iter().map(|it| (it.0.0, it.1));
        for parts in all.chunk_by(|a, b| a.began == b.began) {
            let began = parts[0].began;
            if self.second_began == Time(0) {
                self.second_began = began - SECOND;
            }
            self.reach(began, window);
            if !self.hosts.is_empty() {
                self.hosts.add_millisecond(began, parts.iter().flat_map(counts));
            }
            if let [only @ Part { is_counted: false, .. }] = parts {
                for (meter, amount) in counts(only) {
                    let second = &mut self.seconds[meter as usize];
                    second.count(amount);
                    second.offer(began, amount);
                }
                continue;
            }
            for (meter, amount) in parts.iter().filter(|it| !it.is_counted).flat_map(counts) {
                self.seconds[meter as usize].count(amount);
            }
            parts.iter().flat_map(counts).for_each(|(meter, it)| self.sums[meter as usize].add(it));
            for (meter, _) in parts.iter().flat_map(counts) {
                self.seconds[meter as usize]
                    .offer(began, std::mem::take(&mut self.sums[meter as usize]));
            }
        }
        all.iter_mut().for_each(|part| part.is_counted = true);
        (self.parts, self.logs) = (all, logs);
        if std::mem::take(&mut self.has_left_groups) {
            self.drop_left_groups();
        }
    }

    /// Ends the second that is under way, if `now` is past it.
    fn reach(&mut self, now: Time, window: Duration) {
        let began = self.second_began;
        if now < began + SECOND || began == Time(0) {
            return;
        }
        self.second_began = began + Duration::from_secs(now.since(began).as_secs());
        self.hosts.end_second(&self.seconds, began, window);
        for ((meter, _), second) in self.meters.iter_mut().zip(&mut self.seconds) {
            meter.add(&std::mem::take(second), began, window);
        }
        if std::mem::take(&mut self.must_regroup) {
            let ports = |ip| {
                self.by_group.range(SocketAddrV4::new(ip, 0)..=SocketAddrV4::new(ip, u16::MAX))
            };
            let meters =
                |groups: &[_]| groups.iter().copied().flat_map(ports).map(|it| *it.1).collect();
            self.hosts
                .regroup(self.memberships.iter().map(|(host, it)| (*host, meters(it))).collect());
        }
    }

    fn drop_left_groups(&mut self) {
        let left = self.by_group.extract_if(.., |_, meter| self.meters[*meter as usize].1 == 0);
        for meter in Vec::from_iter(left.map(|(_, meter)| meter)) {
            (self.meters[meter as usize], self.seconds[meter as usize]) = Default::default();
            self.free.push(meter);
            self.must_regroup = true;
        }
    }

    /// Keeps the milliseconds that some shard may not have counted to their end.
    pub fn sweep(&mut self, now: Time, window: Duration) {
        self.reach(now, window);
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
        let meter = self.by_group.get(&group).map_or(0, |&meter| meter as usize);
        self.meters[meter].0.latest_peak(&self.seconds[meter])
    }

    pub fn of_groups(&self) -> impl Iterator<Item = (SocketAddrV4, Reading)> {
        let read =
            |meter: usize| self.meters[meter].0.read(&self.seconds[meter], self.second_began);
        self.by_group.iter().map(move |(&group, &meter)| (group, read(meter as usize)))
    }

    pub fn of_hosts(&self) -> BTreeMap<Ipv4Addr, Reading> {
        self.hosts.readings(&self.seconds, self.second_began)
    }
}
