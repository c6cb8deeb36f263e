//! The inventory's labels, as series to join on.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use sensor_core::inventory::{Inventory, Subject};

use super::exposition::{Exposition, Labels};
use super::sums::{SourceLabels, Sums};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Described {
    Source(SourceLabels),
    Host(Ipv4Addr),
}

/// The sources and receiver hosts that the inventory says something of.
pub type Info = BTreeMap<Described, BTreeMap<String, String>>;

pub fn look_up(inventory: &Inventory, sums: &Sums) -> Info {
    let sources = sums.sources.iter().map(|(&labels, source)| {
        (Described::Source(labels), inventory.labels_for(&Subject::source(&source.newest)))
    });
    let hosts = sums.all.hosts.keys();
    let hosts =
        hosts.map(|&host| (Described::Host(host), inventory.labels_for(&Subject::host(host))));
    sources.chain(hosts).filter(|(_, labels)| !labels.is_empty()).collect()
}

pub fn write(out: &mut Exposition, info: &Info) {
    let (mut sources, mut hosts) = (Vec::new(), Vec::new());
    for (described, further) in info {
        let (samples, key) = match described {
            Described::Source((source, group)) => {
                (&mut sources, Labels::of("source", source).and("group", group))
            }
            Described::Host(host) => (&mut hosts, Labels::of("receiver", host)),
        };
        samples.push((further.iter().fold(key, |all, (name, value)| all.and(name, value)), 1.0));
    }
    out.gauge("lbt_source_info", "Always 1; has the inventory's labels for a source.", sources);
    out.gauge("lbt_host_info", "Always 1; has the inventory's labels for a receiver host.", hosts)
}
