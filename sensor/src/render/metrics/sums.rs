//! Sessions added up by their labels, with what those that have aged out had counted.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::sync::Arc;

use sensor_core::report::{ByHost, Histogram, LossCounts, Recent, Report, Session, Tally, Traffic};
use sensor_core::time::WallTime;

/// `source` and `group`.
pub type SourceLabels = (SocketAddrV4, SocketAddrV4);

pub struct Sums {
    pub all: Sum,
    pub sources: BTreeMap<SourceLabels, SourceSum>,
}

pub struct SourceSum {
    pub sum: Sum,
    pub newest: Arc<Session>,
    pub first_packet: WallTime,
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

impl Sums {
    pub fn of(report: &Report) -> Self {
        let mut all = Sum::from_retired(&report.retired.all);
        let mut sources = BTreeMap::new();
        for session in &report.sessions {
            let labels = (session.source.endpoint, session.source.group);
            let retired = report.retired.by_labels.get(&labels);
            let source = sources.entry(labels).or_insert_with(|| SourceSum {
                sum: retired.map(Sum::from_retired).unwrap_or_default(),
                newest: Arc::clone(session),
                first_packet: session.first_packet,
            });
            if session.first_packet > source.newest.first_packet {
                source.newest = Arc::clone(session);
            }
            source.first_packet = source.first_packet.min(session.first_packet);
            source.sum.add_session(session);
            all.add_session(session);
        }
        Sums { all, sources }
    }
}

impl Sum {
    fn from_retired(tally: &Tally) -> Sum {
        let mut sum = Sum::default();
        sum.add_tally(tally);
        sum
    }

    fn add_tally(&mut self, tally: &Tally) {
        self.traffic += &tally.traffic;
        self.recovery += &tally.recovery;
        self.of_past_hosts += tally.of_past_hosts;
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
