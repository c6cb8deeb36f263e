//! Creates sessions. One is confirmed by its own packets, or by an advertisement and one packet.

use std::net::SocketAddrV4;
use std::time::Duration;

use sensor_ebpf::{Kind, SessionKey};

use super::candidates::HeldPacket;
use super::{Engine, Membership};
use crate::observation::{Observation, peer};
use crate::report::{EventKind, SourceName};
use crate::time::Time;
use crate::wire::lbmr;

impl Engine {
    #[cold]
    pub(super) fn observe_unknown(&mut self, observation: &Observation<'_>) {
        let key = observation.record.session;
        match observation.record.kind() {
            Kind::Unreachable => {
                if let Some(session) = self.table.newest_at_endpoint(observation.record) {
                    session.observe(observation, &mut self.shared);
                }
            }
            Kind::Resolution
                if self.shared.duplicates.is_duplicate(observation, Duration::ZERO) =>
            {
                self.shared.health.duplicates += 1
            }
            Kind::Resolution => {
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
                let one_sm_proves = !self.table.has_live_at_endpoint(observation.record);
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
        if let Some(session) = self.table.get_mut(key) {
            session.join(group, &mut self.shared);
            session.name_topic(at, index, name, &mut self.shared);
        } else {
            self.advertised.add(key, group, index, name);
            self.admit(key);
        }
    }

    /// Makes a session of the packets that are held for it, if there are any.
    fn admit(&mut self, key: SessionKey) {
        let held = self.candidates.claim(key);
        let packets = || held.iter().map(HeldPacket::observation);
        let Some(began) = packets().next().map(|first| first.at) else { return };
        if self.shared.quotas.sessions.is_full() {
            let Some(ended) = self.table.retire_for_room(&mut self.shared) else {
                return self.shared.quotas.sessions.turn_away(held.len() as u64);
            };
            self.announce(Membership::Retired(ended));
        }
        self.announce(Membership::Confirmed(key));

        let advertised = self.advertised.take(key);
        let multicast = packets().find(|packet| packet.record.kind() != Kind::Nak);
        let is_restart = multicast.is_some_and(|packet| self.table.has_older_at_endpoint(&packet));
        let session = self.table.insert(key, began, &mut self.shared);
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
