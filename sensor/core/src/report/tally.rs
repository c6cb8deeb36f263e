//! Counters that add up across sessions, and never shrink when one ages out.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use super::LossCounts;
use super::losses::add_each;
use crate::observation::Traffic;
use crate::time::Nanos;

/// Upper bounds in seconds. Fixed, so that the histograms of all sensors can be added.
pub const RECOVERY_BUCKETS: [f64; 16] = [
    0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.5, 5.0, 10.0,
];

#[derive(Clone, Copy, Debug, Default)]
pub struct Histogram {
    /// Not cumulative. The last holds what is above every bound.
    pub counts: [u64; RECOVERY_BUCKETS.len() + 1],
    pub sum: Duration,
}

impl Histogram {
    #[inline]
    pub fn record(&mut self, latency: Nanos) {
        let seconds = latency.0 as f64 / 1e9;
        self.counts[RECOVERY_BUCKETS.partition_point(|&bound| bound < seconds)] += 1;
        self.sum = self.sum.saturating_add(latency.into());
    }
}

impl AddAssign<&Histogram> for Histogram {
    fn add_assign(&mut self, other: &Histogram) {
        add_each(&mut self.counts, &other.counts);
        self.sum = self.sum.saturating_add(other.sum);
    }
}

impl AddAssign<&Traffic> for Traffic {
    fn add_assign(&mut self, other: &Traffic) {
        add_each(&mut self.packets, &other.packets);
        add_each(&mut self.bytes, &other.bytes);
        add_each(&mut self.ncf_entries, &other.ncf_entries);
        self.nak_entries += other.nak_entries;
    }
}

/// Boxed, because a B-tree node allocates eleven values and most sessions have one host.
pub type ByHost<T> = BTreeMap<Ipv4Addr, Box<T>>;

/// The losses of hosts that have no receiver left on any session. Most sessions have none, so the
/// counts are boxed.
#[derive(Clone, Debug, Default)]
pub struct PastHosts(Option<Box<LossCounts>>);

impl PastHosts {
    pub fn losses(&self) -> LossCounts {
        self.0.as_deref().copied().unwrap_or_default()
    }

    pub(crate) fn losses_mut(&mut self) -> Option<&mut LossCounts> {
        self.0.as_deref_mut()
    }
}

impl AddAssign<LossCounts> for PastHosts {
    fn add_assign(&mut self, losses: LossCounts) {
        **self.0.get_or_insert_default() += losses;
    }
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub traffic: Traffic,
    pub recovery: Histogram,
    /// By the receiver's host, receivers that have aged out included. Snapshots share it.
    pub hosts: Arc<ByHost<LossCounts>>,
    pub of_past_hosts: PastHosts,
}

/// Moves the losses of hosts that are not `present` to `past`. Returns whether there were any.
pub fn keep_hosts(
    hosts: &mut ByHost<LossCounts>,
    past: &mut PastHosts,
    present: &HashSet<Ipv4Addr>,
) -> bool {
    let gone = hosts.extract_if(.., |host, _| !present.contains(host));
    gone.map(|(_, losses)| *past += *losses).count() > 0
}

impl AddAssign<&Tally> for Tally {
    fn add_assign(&mut self, other: &Tally) {
        self.traffic += &other.traffic;
        self.recovery += &other.recovery;
        self.of_past_hosts += other.of_past_hosts.losses();
        let hosts = Arc::make_mut(&mut self.hosts);
        for (&host, losses) in &*other.hosts {
            **hosts.entry(host).or_default() += **losses;
        }
    }
}

/// What sessions that have aged out had counted.
#[derive(Clone, Debug, Default)]
pub struct Retired {
    pub all: Tally,
    /// By source and group, for as long as another session has the same.
    pub by_labels: BTreeMap<(SocketAddrV4, SocketAddrV4), Tally>,
}

/// No source is in two shards, so no labels are in both.
impl AddAssign<&Retired> for Retired {
    fn add_assign(&mut self, other: &Retired) {
        self.all += &other.all;
        self.by_labels.extend(other.by_labels.iter().map(|(&key, tally)| (key, tally.clone())));
    }
}
