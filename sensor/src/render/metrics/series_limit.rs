//! Applies `limits.metric_series`. Prometheus drops a whole scrape that is over its sample limit. A
//! series that comes and goes breaks rates and alerts, so a series that is exported stays so.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use super::inventory_labels::{InfoKey, InfoSeries};
use super::sums::{SourceLabels, Sources};
use super::traffic::{SERIES_PER_RECEIVER, SERIES_PER_SOURCE};

/// Counts the series that the limit applies to: those with a `source` label, and the inventory's.
#[derive(Clone, Copy)]
pub struct SeriesCount {
    pub exported: usize,
    pub omitted: usize,
}

pub struct SeriesLimit {
    max_series: usize,
    /// The sources that are exported, each with its exported receiver hosts.
    admitted: BTreeMap<SourceLabels, BTreeSet<Ipv4Addr>>,
    admitted_info: BTreeSet<InfoKey>,
}

impl SeriesLimit {
    pub fn new(max_series: usize) -> Self {
        Self { max_series, admitted: BTreeMap::new(), admitted_info: BTreeSet::new() }
    }

    /// Removes from `sources` and `info` whatever is over the limit.
    pub fn restrict(&mut self, sources: &mut Sources, info: &mut InfoSeries) -> SeriesCount {
        self.release_departed(sources);
        self.admitted_info.retain(|key| info.contains_key(key));
        self.admit(sources, info);

        let wanted = series(sources.values().map(|source| source.hosts.len())) + info.len();
        info.retain(|key, _| self.admitted_info.contains(key));
        sources.retain(|labels, source| {
            let Some(hosts) = self.admitted.get(labels) else { return false };
            source.hosts.retain(|host| hosts.contains(host));
            true
        });
        let exported = self.exported();
        SeriesCount { exported, omitted: wanted - exported }
    }

    fn exported(&self) -> usize {
        series(self.admitted.values().map(BTreeSet::len)) + self.admitted_info.len()
    }

    fn release_departed(&mut self, sources: &Sources) {
        self.admitted.retain(|labels, hosts| {
            let Some(source) = sources.get(labels) else { return false };
            hosts.retain(|host| source.hosts.binary_search(host).is_ok());
            true
        });
    }

    /// The oldest source first, and its receivers with it.
    fn admit(&mut self, sources: &Sources, info: &InfoSeries) {
        let mut room = self.max_series - self.exported();
        let mut take = |series: usize| room.checked_sub(series).map(|left| room = left).is_some();

        let mut by_age: Vec<_> = sources.iter().collect();
        by_age.sort_by_key(|(_, source)| source.first_packet);
        for (labels, source) in by_age {
            if !self.admitted.contains_key(labels) && !take(SERIES_PER_SOURCE) {
                continue;
            }
            let key = InfoKey::Source(*labels);
            if info.contains_key(&key) && !self.admitted_info.contains(&key) && take(1) {
                self.admitted_info.insert(key);
            }
            let hosts = self.admitted.entry(*labels).or_default();
            for host in &source.hosts {
                if !hosts.contains(host) && take(SERIES_PER_RECEIVER) {
                    hosts.insert(*host);
                }
            }
        }
        for host in info.keys().filter(|key| matches!(key, InfoKey::Host(_))) {
            if !self.admitted_info.contains(host) && take(1) {
                self.admitted_info.insert(*host);
            }
        }
    }
}

fn series(hosts_of_each_source: impl Iterator<Item = usize>) -> usize {
    hosts_of_each_source.map(|hosts| SERIES_PER_SOURCE + hosts * SERIES_PER_RECEIVER).sum()
}
