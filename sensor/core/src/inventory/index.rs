//! Finds the few entries that may match a subject, without a walk through them all.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use foldhash::HashMap;
use ipnet::Ipv4Net;

use super::Subject;
use super::selector::{Addresses, Selector};

/// Each entry is filed once, under the part of its selector that narrows the search most.
#[derive(Debug, Default)]
pub struct Index {
    addresses: Networks,
    groups: Networks,
    topics: HashMap<String, Vec<usize>>,
    topic_prefixes: HashMap<String, Vec<usize>>,
    topic_prefix_lengths: BTreeSet<usize>,
}

impl Index {
    pub fn new<'a>(selectors: impl Iterator<Item = &'a Selector>) -> Index {
        let mut index = Index::default();
        selectors.enumerate().for_each(|(entry, selector)| index.add(entry, selector));
        index
    }

    fn add(&mut self, entry: usize, selector: &Selector) {
        let is_one = |addresses: &Addresses| addresses.net.prefix_len() == 32;
        if let Some(topic) = selector.topic.as_ref().filter(|topic| topic.prefix() == topic.0) {
            self.topics.entry(topic.0.clone()).or_default().push(entry);
        } else if let Some(address) = selector.address.filter(is_one) {
            self.addresses.add(entry, address);
        } else if let Some(group) = selector.group.filter(is_one) {
            self.groups.add(entry, group);
        } else if let Some(topic) = &selector.topic {
            self.topic_prefix_lengths.insert(topic.prefix().len());
            self.topic_prefixes.entry(topic.prefix().to_owned()).or_default().push(entry);
        } else if let Some(address) = selector.address {
            self.addresses.add(entry, address);
        } else if let Some(group) = selector.group {
            self.groups.add(entry, group);
        }
    }

    /// The indexes of the entries that may match, in rising order.
    pub fn candidates(&self, subject: &Subject) -> Vec<usize> {
        let mut entries = Vec::new();
        if let Some(ip) = subject.address() {
            self.addresses.find(ip, subject.endpoint.map(|endpoint| endpoint.port()), &mut entries);
        }
        if let Some(group) = subject.group {
            self.groups.find(*group.ip(), Some(group.port()), &mut entries);
        }
        for &topic in &subject.topics {
            entries.extend(self.topics.get(topic).into_iter().flatten());
            let prefixes = self.topic_prefix_lengths.iter().filter_map(|&end| topic.get(..end));
            entries.extend(prefixes.filter_map(|prefix| self.topic_prefixes.get(prefix)).flatten());
        }
        entries.sort_unstable();
        entries.dedup();
        entries
    }
}

#[derive(Debug, Default)]
struct Networks {
    entries: HashMap<(Ipv4Net, Option<u16>), Vec<usize>>,
    /// The prefix lengths in use, and whether with a port.
    shapes: BTreeSet<(u8, bool)>,
}

impl Networks {
    fn add(&mut self, entry: usize, addresses: Addresses) {
        self.shapes.insert((addresses.net.prefix_len(), addresses.port.is_some()));
        self.entries.entry((addresses.net, addresses.port)).or_default().push(entry);
    }

    fn find(&self, ip: Ipv4Addr, port: Option<u16>, entries: &mut Vec<usize>) {
        for &(prefix, with_port) in &self.shapes {
            let key = (Ipv4Net::new_assert(ip, prefix).trunc(), port.filter(|_| with_port));
            entries.extend(self.entries.get(&key).into_iter().flatten());
        }
    }
}
