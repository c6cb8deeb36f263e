//! The inventory's labels, as series to join on.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use sensor_core::inventory::{Inventory, Subject};

use super::exposition::{Exposition, Labels};
use super::sums::{SourceLabels, Sources, Sum};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum InfoKey {
    Source(SourceLabels),
    Host(Ipv4Addr),
}

/// The sources and receiver hosts that the inventory says something of.
pub type InfoSeries = BTreeMap<InfoKey, BTreeMap<String, String>>;

pub fn look_up(inventory: &Inventory, sources: &Sources, all: &Sum) -> InfoSeries {
    let sources = sources.iter().map(|(&labels, source)| {
        (InfoKey::Source(labels), inventory.labels_for(&source.newest.subject()))
    });
    let hosts = all.hosts.keys();
    let hosts =
        hosts.map(|&host| (InfoKey::Host(host), inventory.labels_for(&Subject::host(host))));
    sources.chain(hosts).filter(|(_, labels)| !labels.is_empty()).collect()
}

pub fn write(out: &mut Exposition, info: &InfoSeries) {
    let (mut sources, mut hosts) = (Vec::new(), Vec::new());
    for (key, labels) in info {
        let (samples, own) = match key {
            InfoKey::Source((source, group)) => {
                (&mut sources, Labels::of("source", source).and("group", group))
            }
            InfoKey::Host(host) => (&mut hosts, Labels::of("receiver", host)),
        };
        samples.push((labels.iter().fold(own, |all, (name, value)| all.and(name, value)), 1.0));
    }
    out.gauge("lbt_source_info", "Always 1; has the inventory's labels for a source.", sources);
    out.gauge("lbt_host_info", "Always 1; has the inventory's labels for a receiver host.", hosts)
}
