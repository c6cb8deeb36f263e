//! The map of the plant, from topic resolution and IGMP. The first shard only copies those packets,
//! and the plant reads them.

mod contexts;
mod log;
mod members;
mod omissions;
mod patterns;
mod snapshot;
mod sources;
mod stored;
mod storms;
mod topics;
mod unanswered;

use std::net::Ipv4Addr;
use std::sync::Arc;

use foldhash::HashMap;
pub use log::ControlLog;
use log::Header;
use sensor_ebpf::Kind;
use topics::Topic;

use crate::config::{CoreConfig, Limits};
use crate::observation::endpoint;
use crate::report::{MapFault, MapFaultKind, MapStatus, Session, SourceName, find_session};
use crate::time::{Span, Time, WallOffset};
use crate::wire::{igmp, lbmr};

const MAX_HOSTS_NAMED: usize = 64;

/// What every table needs to add an entry.
#[derive(Default)]
struct Room {
    limits: Limits,
    subscriptions: usize,
    omitted: u64,
    /// Whether changes are noted for the history.
    is_stored: bool,
    clock: WallOffset,
    /// The sensor may have missed packets up to this time.
    blind_until: Time,
}

impl Room {
    fn admits(&mut self, len: usize, limit: usize) -> bool {
        self.omitted += u64::from(len >= limit);
        len < limit
    }

    fn take_subscription(&mut self) -> bool {
        let has_room = self.admits(self.subscriptions, self.limits.subscriptions);
        self.subscriptions += usize::from(has_room);
        has_room
    }
}

/// What the tables need to find faults.
struct Judging<'a> {
    now: Time,
    clock: WallOffset,
    blind_until: Time,
    sessions: &'a [Arc<Session>],
    /// A session that was running after this time is in `sessions`, if it was ever heard.
    sessions_kept_from: Time,
}

impl Judging<'_> {
    fn session(&self, source: SourceName) -> Option<&Session> {
        find_session(self.sessions, source.session_id())
    }

    fn fault(
        &self,
        times: Span,
        hosts: impl IntoIterator<Item = Ipv4Addr>,
        kind: MapFaultKind,
    ) -> MapFault {
        let hosts = hosts.into_iter().take(MAX_HOSTS_NAMED).collect();
        MapFault { seen: self.clock.wall_span(times), hosts, kind }
    }
}

#[derive(Default)]
pub struct PlantMap {
    room: Room,
    status: MapStatus,
    /// When each host that asks for a topic or sends IGMP was last heard.
    hosts: HashMap<Ipv4Addr, Time>,
    contexts: contexts::Contexts,
    topics: topics::Topics,
    patterns: patterns::Patterns,
    unanswered: unanswered::Unanswered,
    sources: sources::Sources,
    storms: storms::Storms,
    /// Packets that were cut short, or found no room on their way from the shard.
    unread: u64,
    pub omissions: omissions::Omissions,
    members: members::Members,
    /// IGMP has come since the hosts' groups were last taken.
    has_new_members: bool,
    snapshot: snapshot::Snapshot,
}

impl PlantMap {
    pub fn new(limits: &Limits, is_stored: bool) -> Self {
        Self {
            room: Room { limits: limits.clone(), is_stored, ..Room::default() },
            ..Self::default()
        }
    }

    /// The sensor may have missed packets up to `blind_until`.
    pub fn add(
        &mut self,
        log: &ControlLog,
        (clock, blind_until): (WallOffset, Time),
        config: &CoreConfig,
    ) {
        let blind_until = blind_until.max(log.last_omitted);
        (self.room.clock, self.room.blind_until) = (clock, self.room.blind_until.max(blind_until));
        let mut packet = lbmr::Packet::default();
        for (header, body) in log.packets() {
            if header.kind == Kind::Igmp {
                self.igmp(header, body);
            } else if packet.read(body).is_some() {
                self.status.resolution_packets += 1;
                self.contexts.count(header, &packet, body.len(), &mut self.room);
                self.storms.count(header, &packet, config.alerts.resolution_storm_packets);
                self.patterns.earn(body.len());
                self.queries(header, &packet);
                self.advertisements(header, &packet);
            }
        }
        self.unread += log.omitted;
    }

    /// False if there is no room for the host.
    fn hear(&mut self, host: Ipv4Addr, at: Time) -> bool {
        let has_room = self.hosts.contains_key(&host)
            || self.room.admits(self.hosts.len(), self.room.limits.contexts);
        if has_room {
            let heard = self.hosts.entry(host).or_default();
            *heard = at.max(*heard);
        }
        has_room
    }

    fn igmp(&mut self, header: &Header, body: &[u8]) {
        let (mut is_query, mut is_report) = (false, false);
        if self.hear(*header.from.ip(), header.at) {
            igmp::parse(body, |message| {
                *if matches!(message, igmp::Message::GeneralQuery(_)) {
                    &mut is_query
                } else {
                    &mut is_report
                } = true;
                self.members.take(header, message, &mut self.room);
            });
        }
        self.status.igmp_queries += u64::from(is_query);
        self.status.igmp_reports += u64::from(is_report);
        self.has_new_members = true;
    }

    fn queries(&mut self, header: &Header, packet: &lbmr::Packet<'_>) {
        let (at, address) = (header.at, *header.from.ip());
        self.status.queries += packet.queries.len() as u64;
        // A copy from `lbmrd` has the daemon's address.
        if packet.queries.is_empty()
            || self.contexts.is_copy(header, packet)
            || !self.hear(address, at)
        {
            return;
        }
        let is_advertised = |topic: &Topic| topic.resolvers.contains(&topics::domain(header.to));
        for name in packet.queries.iter().map(|it| String::from_utf8_lossy(it)) {
            if packet.queries_are_patterns {
                self.patterns.query(&name, address, at, &mut self.room);
                let matches =
                    self.patterns.first_matches(&name).filter_map(|it| self.topics.get(it));
                let sources =
                    matches.filter(|it| is_advertised(it)).flat_map(|it| &it.view.sources);
                sources.for_each(|&source| self.sources.query(source, at));
            } else if let Some(topic) = self.topics.query(&name, address, at, &mut self.room) {
                match is_advertised(topic) {
                    true => topic.view.sources.iter().for_each(|&it| self.sources.query(it, at)),
                    false => self.unanswered.query(&topic.view.name, header, self.room.blind_until),
                }
            }
        }
    }

    fn advertisements(&mut self, header: &Header, packet: &lbmr::Packet<'_>) {
        let (at, domain) = (header.at, topics::domain(header.to));
        self.status.advertisements += packet.advertisements.len() as u64;
        for lbmr::TopicRecord { name, lbtrm, is_final } in &packet.advertisements {
            let name = String::from_utf8_lossy(name);
            let source = lbtrm.as_ref().map(|it| SourceName {
                endpoint: endpoint(it.session),
                id: it.session.id,
                group: it.group,
            });
            let news =
                self.topics.advertise(&name, (source, *is_final), (at, domain), &mut self.room);
            let news = news.unwrap_or_default();
            if let Some(source) = source {
                self.sources.advertise(source, &name, (at, *is_final), news.live_topics);
            }
            if news.is_new_resolver
                && let Some(topic) = self.topics.get(&name)
            {
                self.unanswered.answer(&topic.view.name, domain);
                if news.is_first {
                    self.patterns.offer(&topic.view.name, &mut self.room);
                }
            }
        }
        self.sources.limit(self.room.limits.sessions.saturating_mul(2));
    }

    /// Returns each host's groups, if they may have changed. With `is_last`, no sweep will follow.
    pub fn sweep(&mut self, now: Time, is_last: bool) -> Option<Vec<(Ipv4Addr, Vec<Ipv4Addr>)>> {
        self.patterns.work(&mut self.topics, &mut self.room, is_last);
        self.snapshot.is_final |= is_last;
        (self.has_new_members && self.snapshot.may_list_members(now)).then(|| {
            self.has_new_members = false;
            snapshot::groups_of_hosts(&self.members.list(now)).into_iter().collect()
        })
    }
}
