//! Holds packets that look like LBT-RM until they prove to be a real session.
//!
//! The oldest are evicted, so other traffic can neither create a session nor push out a real one.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use sensor_ebpf::{Kind, Record, SessionKey};

use crate::observation::Observation;
use crate::time::Time;
use crate::wire::lbmc;

const MAX_PACKETS: usize = 16;
/// The memory limit is this many bytes times `limits.candidates`.
const BYTES_PER_CANDIDATE: usize = 512;
/// Without an SM, this many packets with close sequence numbers confirm a session.
const AGREEING_PACKETS: usize = 3;
/// A packet that is repeated this soon may be the mirror's copy.
const DUPLICATE_DELAY: Duration = Duration::from_millis(10);
const NEAR_ORIGINALS: u32 = 64;
const NEAR_OTHERS: u32 = 1 << 20;

pub struct HeldPacket {
    at: Time,
    frame: u64,
    record: Record,
    body: Box<[u8]>,
    body_len: usize,
}

impl HeldPacket {
    pub fn observation(&self) -> Observation<'_> {
        let Self { at, frame, ref record, ref body, body_len } = *self;
        Observation { at, frame, record, body, body_len }
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.body.len()
    }

    /// The sequence number that the packet is about.
    fn subject(&self) -> Option<u32> {
        match self.record.kind() {
            Kind::Nak | Kind::Ncf => self.observation().listed().next(),
            _ => Some(self.record.sqn),
        }
    }

    fn agrees_with(&self, other: &HeldPacket) -> bool {
        let near = |a: u32, b: u32, max| (a.wrapping_sub(b) as i32).unsigned_abs() <= max;
        let (Some(subject), Some(others)) = (self.subject(), other.subject()) else { return false };
        let (a, b) = (&self.record, &other.record);
        let both_multicast = a.kind() != Kind::Nak && b.kind() != Kind::Nak;
        let both_originals = a.kind() == Kind::Original && b.kind() == Kind::Original;
        let same_stream = (a.peer_address, a.peer_port) == (b.peer_address, b.peer_port)
            && near(a.trail, b.trail, NEAR_OTHERS);
        (!both_multicast || same_stream)
            && near(subject, others, if both_originals { NEAR_ORIGINALS } else { NEAR_OTHERS })
    }

    /// Other protocols rarely have a valid message header by chance.
    fn has_message(&self) -> bool {
        self.record.kind() == Kind::Original && lbmc::starts_with_message(&self.body, self.body_len)
    }
}

fn confirms(packets: &[HeldPacket], one_sm_proves: bool) -> bool {
    let Some(latest) = packets.last() else { return false };
    let agreeing = || packets.iter().filter(|packet| packet.agrees_with(latest));
    if latest.record.kind() == Kind::SessionMessage {
        let is_other = |it: &HeldPacket| {
            it.record.kind() != Kind::SessionMessage || it.at + DUPLICATE_DELAY < latest.at
        };
        return one_sm_proves || agreeing().any(is_other);
    }
    let consecutive = latest.has_message()
        && agreeing().any(|packet| packet.has_message() && packet.subject() != latest.subject());
    // Repeats of one original count once. Repeats of a NAK each count, as UM does repeat NAKs.
    let mut distinct: Vec<_> = agreeing()
        .map(|packet| {
            let kind = packet.record.kind();
            let repeat =
                (kind == Kind::Nak).then_some(packet.at.0 / DUPLICATE_DELAY.as_nanos() as u64);
            (kind as u8, packet.subject(), repeat)
        })
        .collect();
    distinct.sort_unstable();
    distinct.dedup();
    // NCFs alone prove nothing: they have so few fields to check that PGM packets pass as NCFs.
    let only_ncfs = distinct.iter().all(|&(kind, ..)| kind == Kind::Ncf as u8);
    consecutive || distinct.len() >= AGREEING_PACKETS && !only_ncfs
}

#[derive(Default)]
pub struct Candidates {
    limit: usize,
    /// Each session's packets, after the number of its entry in `arrivals`.
    held: HashMap<SessionKey, (u64, Vec<HeldPacket>)>,
    /// In order of arrival. A key may have been confirmed since, and may have arrived again.
    arrivals: VecDeque<(Time, SessionKey)>,
    /// The number of the first entry in `arrivals`.
    oldest: u64,
    bytes: usize,
    pub unconfirmed_frames: u64,
}

impl Candidates {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Holds the packet. Returns whether it confirms its session.
    pub fn offer(&mut self, observation: &Observation<'_>, one_sm_proves: bool) -> bool {
        let Observation { at, frame, record, body, body_len } = *observation;
        let key = record.session;
        let (_, packets) = self.held.entry(key).or_insert_with(|| {
            let number = self.oldest + self.arrivals.len() as u64;
            self.arrivals.push_back((at, key));
            (number, Vec::with_capacity(1))
        });
        if packets.len() == MAX_PACKETS {
            self.bytes -= packets.remove(0).size();
        }
        let packet = HeldPacket { at, frame, record: *record, body: body.into(), body_len };
        self.bytes += packet.size();
        self.unconfirmed_frames += 1;
        packets.push(packet);
        let is_confirmed = confirms(packets, one_sm_proves);
        if !is_confirmed {
            self.make_room();
        }
        is_confirmed
    }

    /// Removes and returns the packets of a session that is now confirmed.
    pub fn claim(&mut self, key: SessionKey) -> Vec<HeldPacket> {
        let packets = self.remove(key);
        self.unconfirmed_frames -= packets.len() as u64;
        // Its entry in `arrivals` stays, and a flood of SMs must not make that list grow.
        self.make_room();
        packets
    }

    fn make_room(&mut self) {
        let max_bytes = self.limit.saturating_mul(BYTES_PER_CANDIDATE).max(1 << 20);
        while self.arrivals.len() > self.limit || self.bytes > max_bytes {
            self.evict_oldest();
        }
    }

    pub fn expire(&mut self, before: Time) {
        while self.arrivals.front().is_some_and(|&(at, _)| at < before) {
            self.evict_oldest();
        }
    }

    fn evict_oldest(&mut self) {
        let Some((_, key)) = self.arrivals.pop_front() else { return };
        if self.held.get(&key).is_some_and(|&(number, _)| number == self.oldest) {
            self.remove(key);
        }
        self.oldest += 1;
    }

    fn remove(&mut self, key: SessionKey) -> Vec<HeldPacket> {
        let (_, packets) = self.held.remove(&key).unwrap_or_default();
        self.bytes -= packets.iter().map(HeldPacket::size).sum::<usize>();
        packets
    }
}

#[cfg(test)]
mod tests {
    use sensor_ebpf::SessionKey;

    use crate::engine::testing::Wire;

    #[test]
    fn every_packet_of_a_refused_session_counts_as_dropped() {
        let mut wire =
            Wire::new(&crate::engine::testing::config("limits = { candidates = 8, sessions = 1 }"));
        wire.originals(0..3).session = SessionKey::new(1, 1, 1);
        let capture = wire.originals(0..100).report().capture;
        assert_eq!((capture.dropped.limits, capture.unconfirmed_frames), (100, 0));
    }

    #[test]
    fn candidates_age_out_and_leave_only_their_count() {
        let mut wire =
            Wire::new(&crate::engine::testing::config("limits = { candidates = 8, sessions = 1 }"));
        wire.originals(0..3);
        for id in 1..=100 {
            wire.session = SessionKey::new(1, 1, id);
            // An SM proves its session, for which there is no room.
            _ = if id <= 20 { wire.originals([0]) } else { wire.sm(0) };
            assert!(wire.engine.shard().candidates.arrivals.len() <= 8);
        }
        wire.session = SessionKey::new(1, 1, 101);
        let capture = wire.originals([0]).until(400_000.0).report().capture;
        let table = &wire.engine.shard().candidates;
        assert_eq!((table.held.len(), table.arrivals.len(), table.bytes), (0, 0, 0));
        assert_eq!((capture.unconfirmed_frames, capture.warnings.len()), (21, 0));
    }
}
