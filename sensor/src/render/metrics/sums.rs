//! Sessions added up by their labels, with what those that have aged out had counted.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use sensor_core::report::{
    ByHost, Histogram, LossCounts, Recent, Report, Session, SourceState, Tally, Traffic,
};
use sensor_core::time::WallTime;

/// `source` and `group`.
pub type SourceLabels = (SocketAddrV4, SocketAddrV4);

pub type Sources = BTreeMap<SourceLabels, Source>;

/// What the limit on series needs to know. A [`Sum`] is large, so only exported sources get one.
pub struct Source {
    pub newest: Arc<Session>,
    pub first_packet: WallTime,
    /// Of its receivers, in order.
    pub hosts: Vec<Ipv4Addr>,
}

pub struct Sums {
    pub all: Sum,
    pub sources: BTreeMap<SourceLabels, (SourceState, Sum)>,
}

#[derive(Default)]
pub struct Sum {
    pub traffic: Traffic,
    pub recovery: Histogram,
    pub recent: Recent,
    pub hosts: ByHost<HostSum>,
    of_past_hosts: LossCounts,
}

/// The receivers on one host.
#[derive(Clone, Copy, Default)]
pub struct HostSum {
    pub losses: LossCounts,
    /// Of present receivers only: one that has aged out waits for nothing.
    pub pending: u64,
    pub worst_lag: u64,
}

fn labels_of(session: &Session) -> SourceLabels {
    (session.source.endpoint, session.source.group)
}

pub fn sources(report: &Report) -> Sources {
    let mut sources = Sources::new();
    for session in &report.sessions {
        let retired = report.retired.by_labels.get(&labels_of(session));
        let source = sources.entry(labels_of(session)).or_insert_with(|| Source {
            newest: Arc::clone(session),
            first_packet: session.first_packet,
            hosts: retired.iter().flat_map(|tally| tally.hosts.keys()).copied().collect(),
        });
        if session.first_packet > source.newest.first_packet {
            source.newest = Arc::clone(session);
        }
        source.first_packet = source.first_packet.min(session.first_packet);
        source.hosts.extend(session.tally.hosts.keys());
        source.hosts.extend(session.receivers.iter().map(|receiver| receiver.address.ip()));
    }
    for source in sources.values_mut() {
        source.hosts.sort_unstable();
        source.hosts.dedup();
    }
    sources
}

impl Sums {
    pub fn of(all: Sum, report: &Report, exported: &Sources) -> Self {
        let start = |(&labels, source): (&SourceLabels, &Source)| {
            let retired = report.retired.by_labels.get(&labels);
            (labels, (source.newest.state, retired.map(Sum::from_retired).unwrap_or_default()))
        };
        let mut sources = BTreeMap::from_iter(exported.iter().map(start));
        for session in &report.sessions {
            if let Some((_, sum)) = sources.get_mut(&labels_of(session)) {
                sum.add_session(session);
            }
        }
        for ((_, sum), source) in sources.values_mut().zip(exported.values()) {
            sum.hosts.retain(|host, _| source.hosts.binary_search(host).is_ok());
        }
        Sums { all, sources }
    }
}

impl Sum {
    pub fn of_all(report: &Report) -> Sum {
        let mut all = Sum::from_retired(&report.retired.all);
        report.sessions.iter().for_each(|session| all.add_session(session));
        all
    }

    fn from_retired(tally: &Tally) -> Sum {
        let mut sum = Sum::default();
        sum.add_tally(tally);
        sum
    }

    fn add_tally(&mut self, tally: &Tally) {
        self.traffic += &tally.traffic;
        self.recovery += &tally.recovery;
        self.of_past_hosts += tally.of_past_hosts.losses();
        for (&host, losses) in &*tally.hosts {
            self.hosts.entry(host).or_default().losses += **losses;
        }
    }

    fn add_session(&mut self, session: &Session) {
        self.add_tally(&session.tally);
        self.recent.combine(session.recent, u64::saturating_add);
        for receiver in &session.receivers {
            let host = self.hosts.entry(*receiver.address.ip()).or_default();
            host.pending += receiver.losses.pending();
            host.worst_lag = host.worst_lag.max(receiver.lag_packets);
        }
    }

    pub fn over_all_hosts(&self) -> HostSum {
        let mut total = HostSum { losses: self.of_past_hosts, ..HostSum::default() };
        for host in self.hosts.values() {
            total.losses += host.losses;
            total.pending += host.pending;
            total.worst_lag = total.worst_lag.max(host.worst_lag);
        }
        total
    }
}
