//! What each subscribing host gets: the sum of the groups that it is a member of.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use super::load_meter::{LoadMeter, Reading, Second};
use crate::engine::group_counts::Amount;
use crate::time::Time;

/// Hosts with the same groups share their sums. Each pair of such a set and a group costs an
/// addition in each millisecond.
const MAX_PAIRS: usize = 16_384;

#[derive(Default)]
struct GroupSet {
    /// The groups' meters.
    groups: Vec<u32>,
    millisecond: Amount,
    second: Second,
}

#[derive(Default)]
pub struct HostLoads {
    sets: Vec<GroupSet>,
    /// By a group's meter.
    sets_of_group: Vec<Vec<u32>>,
    with_packets: Vec<u32>,
    /// With the place of each one's set, unless it is in no group now.
    meters: BTreeMap<Ipv4Addr, (LoadMeter, Option<usize>)>,
}

impl HostLoads {
    pub fn is_empty(&self) -> bool {
        self.sets.is_empty()
    }

    /// Call between two seconds. The first hosts are measured, as far as there is room.
    pub fn regroup(&mut self, hosts: Vec<(Ipv4Addr, Vec<u32>)>) {
        let (mut places, mut pairs) = (BTreeMap::<Vec<u32>, usize>::new(), 0);
        let mut before = std::mem::take(&mut self.meters);
        (self.sets, self.sets_of_group) = Default::default();
        for (host, groups) in hosts {
            let place = match places.get(&groups) {
                _ if groups.is_empty() => None,
                Some(&place) => Some(place),
                None if pairs + groups.len() > MAX_PAIRS => continue,
                None => {
                    pairs += groups.len();
                    places.insert(groups.clone(), self.sets.len());
                    Some(self.add_set(groups))
                }
            };
            self.meters.insert(host, (before.remove(&host).unwrap_or_default().0, place));
        }
    }

    fn add_set(&mut self, groups: Vec<u32>) -> usize {
        for group in groups.iter().map(|&it| it as usize) {
            self.sets_of_group.resize(self.sets_of_group.len().max(group + 1), Vec::new());
            self.sets_of_group[group].push(self.sets.len() as u32);
        }
        self.sets.push(GroupSet { groups, ..GroupSet::default() });
        self.sets.len() - 1
    }

    pub fn add_millisecond(&mut self, began: Time, counts: impl Iterator<Item = (u32, Amount)>) {
        for (group, amount) in counts {
            for &set in self.sets_of_group.get(group as usize).into_iter().flatten() {
                let sum = &mut self.sets[set as usize].millisecond;
                self.with_packets.extend((*sum == Amount::default()).then_some(set));
                sum.add(amount);
            }
        }
        for set in self.with_packets.drain(..) {
            let set = &mut self.sets[set as usize];
            set.second.offer(began, std::mem::take(&mut set.millisecond));
        }
    }

    /// `groups` has the same second of each group.
    pub fn end_second(&mut self, groups: &[Second], began: Time, window: Duration) {
        let seconds = Vec::from_iter(self.sets.iter().map(|set| set.with_counts(groups)));
        self.sets.iter_mut().for_each(|set| set.second = Second::default());
        for (meter, place) in self.meters.values_mut() {
            meter.add(&place.map(|it| seconds[it]).unwrap_or_default(), began, window);
        }
    }

    pub fn readings(&self, groups: &[Second], began: Time) -> BTreeMap<Ipv4Addr, Reading> {
        let seconds = Vec::from_iter(self.sets.iter().map(|set| set.with_counts(groups)));
        let read = |(&host, (meter, place)): (_, &(LoadMeter, Option<usize>))| {
            (host, meter.read(&place.map(|it| seconds[it]).unwrap_or_default(), began))
        };
        self.meters.iter().map(read).collect()
    }
}

impl GroupSet {
    fn with_counts(&self, groups: &[Second]) -> Second {
        let mut second = self.second;
        self.groups.iter().for_each(|&group| second.add_counts(&groups[group as usize]));
        second
    }
}
