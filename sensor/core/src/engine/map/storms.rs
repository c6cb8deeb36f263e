//! Resolver addresses that carry too many packets for too long.

use std::cmp::Reverse;
use std::hash::Hash;
use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::Judging;
use super::log::Header;
use crate::report::{MapFault, MapFaultKind};
use crate::time::{Span, Time};
use crate::wire::lbmr::Packet;

const SECOND: Duration = Duration::from_secs(1);
const STORM_SECONDS: u64 = 10;
/// Senders and topics are counted only after the rush at a start, since that costs time.
const COUNTED_FROM: u64 = 7;
const MAX_RESOLVERS: usize = 4_096;
const MAX_COUNTED: usize = 1_024;
const NAMED: usize = 3;

#[derive(Default)]
struct Resolver {
    second: Time,
    packets: u64,
    /// The busy seconds in a row before this one, and the most packets in one.
    run: u64,
    peak: u64,
    contexts: HashMap<SocketAddrV4, u64>,
    topics: HashMap<Arc<str>, u64>,
    /// The latest.
    storm: Option<(Span, MapFaultKind)>,
}

#[derive(Default)]
pub struct Storms(HashMap<SocketAddrV4, Resolver>);

impl Storms {
    pub fn count(
        &mut self,
        &Header { at, from, to, .. }: &Header,
        packet: &Packet<'_>,
        threshold: u64,
    ) {
        if self.0.len() >= MAX_RESOLVERS && !self.0.contains_key(&to) {
            return;
        }
        let resolver = self.0.entry(to).or_default();
        if at >= resolver.second + SECOND {
            resolver.begin(at.rounded_down(SECOND), threshold);
        }
        resolver.packets += 1;
        if resolver.run >= COUNTED_FROM {
            tally(&mut resolver.contexts, from);
            let names = packet
                .queries
                .iter()
                .copied()
                .chain(packet.advertisements.iter().map(|it| it.name));
            names
                .for_each(|name| tally(&mut resolver.topics, String::from_utf8_lossy(name).into()));
        }
        if resolver.run + 1 >= STORM_SECONDS && resolver.packets == threshold + 1 {
            let (peak, contexts, topics) =
                (resolver.peak, top(&resolver.contexts), top(&resolver.topics));
            let times = Span::between(resolver.second - Duration::from_secs(resolver.run), at);
            resolver.storm =
                Some((times, MapFaultKind::Storm { resolver: to, peak, contexts, topics }));
        }
    }

    pub fn age(&mut self, oldest: Time, now: Time) {
        self.0.retain(|_, it| {
            it.storm.as_ref().is_some_and(|it| it.0.last >= oldest) || it.second + SECOND * 2 >= now
        });
    }

    /// `lbmrd` sends a copy to each context, so only one unicast address is listed.
    pub fn faults(&self, judging: &Judging<'_>) -> Vec<MapFault> {
        let mut storms =
            Vec::from_iter(self.0.iter().filter_map(|(to, it)| Some((to, it.storm.as_ref()?))));
        storms.sort_by_key(|&(to, _)| to);
        storms
            .dedup_by(|later, first| !later.0.ip().is_multicast() && !first.0.ip().is_multicast());
        storms
            .into_iter()
            .map(|(_, (times, kind))| judging.fault(*times, [], kind.clone()))
            .collect()
    }
}

impl Resolver {
    fn begin(&mut self, second: Time, threshold: u64) {
        if self.packets > threshold && second == self.second + SECOND {
            (self.run, self.peak) = (self.run + 1, self.peak.max(self.packets));
        } else {
            *self = Resolver { storm: self.storm.take(), ..Resolver::default() };
        }
        (self.second, self.packets) = (second, 0);
    }
}

/// A full table takes one from every count, so the frequent keys stay.
fn tally<K: Eq + Hash>(counts: &mut HashMap<K, u64>, key: K) {
    *counts.entry(key).or_default() += 1;
    if counts.len() > MAX_COUNTED {
        counts.retain(|_, count| {
            *count -= 1;
            *count > 0
        });
    }
}

fn top<K: Clone + Ord>(counts: &HashMap<K, u64>) -> Vec<(K, u64)> {
    let mut all = Vec::from_iter(counts.iter().map(|(key, &count)| (Reverse(count), key)));
    all.sort_unstable();
    all.into_iter().take(NAMED).map(|(count, key)| (key.clone(), count.0)).collect()
}
