//! Creates sessions. One is confirmed by its own packets, or by an advertisement and one packet.

use std::net::SocketAddrV4;
use std::time::Duration;

use sensor_ebpf::{Kind, Record, SessionKey};

use super::{Membership, Shard};
use crate::engine::candidates::HeldPacket;
use crate::observation::{Observation, peer};
use crate::report::{EventKind, SourceName};
use crate::time::Time;
use crate::wire::lbmr;

impl Shard {
    /// Topic resolution may go to several shards, and only the first counts it.
    #[inline(always)]
    pub(super) fn counts(&self, record: &Record) -> bool {
        self.number == 0 || record.kind() != Kind::Resolution
    }

    #[cold]
    pub(super) fn observe_unknown(&mut self, observation: &Observation<'_>) {
        let key = observation.record.session;
        match observation.record.kind() {
            Kind::Unreachable => {
                let owner = self.table.owners.in_any_vlan(observation.record);
                if let Some(session) =
                    owner.and_then(|owner| self.table.activate(owner.key, &mut self.shared))
                {
                    session.observe(observation, &mut self.shared);
                }
            }
            Kind::Resolution
                if self.shared.duplicates.is_duplicate(observation, Duration::default) =>
            {
                self.shared.health.counts.duplicates += u64::from(self.counts(observation.record))
            }
            Kind::Igmp => self.control.add(observation),
            Kind::Resolution => {
                if self.number == 0 {
                    self.control.add(observation);
                }
                for it in lbmr::parse(observation.body) {
                    let name = String::from_utf8_lossy(it.name);
                    self.advertise(observation.at, it.session, it.group, it.index, &name);
                }
            }
            Kind::Original
            | Kind::Retransmission
            | Kind::SessionMessage
            | Kind::Nak
            | Kind::Ncf => {
                // One stray SM must not end the session that runs on that address and port.
                let owner = self.table.owners.of(observation.record);
                let one_sm_proves =
                    owner.and_then(|it| self.table.get(it.key)).is_none_or(|it| it.has_exited());
                let is_proven = self.candidates.offer(observation, one_sm_proves);
                if is_proven || self.advertised.has(key) {
                    self.admit(key);
                }
            }
            _ => {}
        }
    }

    /// Restores a topic name after a restart of the sensor. UM stops advertising after a minute.
    pub fn learn_topic(&mut self, source: SourceName, index: u32, name: &str) {
        self.advertise(self.now, source.into(), source.group, index, name);
    }

    fn advertise(
        &mut self,
        at: Time,
        key: SessionKey,
        group: SocketAddrV4,
        index: u32,
        name: &str,
    ) {
        if key.shard(self.shards) != self.number {
            return;
        }
        if let Some(session) = self.table.get_mut(key) {
            session.join(group, &mut self.shared);
            session.advertised(at);
            session.name_topic(at, index, name, &mut self.shared);
        } else {
            self.advertised.add(key, group, index, name);
            self.admit(key);
        }
    }

    /// Takes a place for a new session, if there is one or a session has ended.
    fn make_room(&mut self) -> bool {
        while !self.shared.quotas.sessions.take() {
            let Some(ended) = self.table.retire_for_room(&mut self.shared) else {
                return self.shared.quotas.take_ended_session();
            };
            self.announce(Membership::Retired(ended));
        }
        true
    }

    /// Makes a session of the packets that are held for it, if there are any.
    fn admit(&mut self, key: SessionKey) {
        let held = self.candidates.claim(key);
        let packets = || held.iter().map(HeldPacket::observation);
        let Some(began) = packets().next().map(|first| first.at) else { return };
        if !self.make_room() {
            return self.shared.quotas.sessions.turn_away(held.len() as u64);
        }
        self.announce(Membership::Confirmed(key));

        let advertised = self.advertised.take(key);
        let multicast = packets().find(|packet| packet.record.kind() != Kind::Nak);
        let is_restart = multicast.is_some_and(|packet| {
            self.table.owners.of(packet.record).is_some_and(|owner| owner.at <= packet.at)
        });
        let session = self.table.insert(key, began, &mut self.shared);
        session.look_up_profiles(began, &mut self.shared);
        if let Some(group) =
            multicast.map(|packet| peer(packet.record)).or(advertised.as_ref().map(|it| it.group))
        {
            session.join(group, &mut self.shared);
        }
        let name = session.name;
        let (kind, what) = match is_restart {
            true => (EventKind::SessionRestart, "has restarted, as"),
            false => (EventKind::SessionStart, "is first seen, with"),
        };
        self.shared.record(began, kind, &name, || {
            format!("Source {} {what} session {:08x}", name.endpoint, name.id)
        });
        for (index, topic) in advertised.into_iter().flat_map(|advertised| advertised.names) {
            session.name_topic(began, index, &topic, &mut self.shared);
        }
        for packet in packets() {
            self.table.deliver(&packet, &mut self.shared);
        }
    }
}
