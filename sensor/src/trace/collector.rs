//! Collects the packets about one sequence number in one pass. They are kept for every session,
//! because `--source` can be matched only at the end, when all sessions are known.

use std::net::SocketAddrV4;
use std::time::Duration;

use foldhash::HashMap;
use sensor_core::engine::{Engine, Setup};
use sensor_core::observation::{Note, Observation, Sink, peer};
use sensor_core::report::{LossRecord, Report, SourceName};
use sensor_core::time::Time;
use sensor_ebpf::{Kind, SessionKey};

use super::PacketType;
use crate::config::Config;

const MAX_PER_SESSION: usize = 20_000;
const MAX_IN_ALL: usize = 1 << 19;
/// How many earlier packets are searched to tell whether a packet is the mirror's duplicate.
const COPY_DISTANCE: usize = 64;

pub struct SeenPacket {
    pub at: Time,
    pub frame: u64,
    pub kind: PacketType,
    pub peer: SocketAddrV4,
    pub reason: u8,
    pub duplicate: bool,
    ip_id: u16,
}

pub struct Collector {
    pub(super) sqn: u32,
    /// The only session to keep. It is known from the start if `--source` is a whole source string.
    only: Option<SessionKey>,
    engine: Engine,
    duplicate_window: Duration,
    collected: Collected,
    /// The session of each receiver's latest NAK to a port, if that NAK listed the sequence number.
    /// An ICMP error is matched to this NAK, because it may quote too little to show the NAK's
    /// list.
    latest_naks: HashMap<(SessionKey, SocketAddrV4), SessionKey>,
}

#[derive(Default)]
pub(super) struct Collected {
    kept: HashMap<SessionKey, (Vec<SeenPacket>, u64)>,
    total: usize,
    /// Packets of sessions that first appeared after the total limit was reached.
    overflow: u64,
    /// The engine's latest loss record for the sequence number, for each receiver.
    losses: HashMap<(SessionKey, SocketAddrV4), LossRecord>,
}

impl Collector {
    pub fn new(source: &str, sqn: u32, config: &Config) -> Collector {
        Collector {
            sqn,
            only: crate::um::parse_source(source).map(SessionKey::from),
            engine: Engine::with_one_shard(&Setup::for_files(&config.core()).with_loss_records()),
            duplicate_window: config.engine.duplicate_window,
            collected: Collected::default(),
            latest_naks: HashMap::default(),
        }
    }

    /// The caller must call this regularly, or the records of all losses pile up.
    pub fn take_losses(&mut self) {
        for loss in self.engine.plant.take_loss_records() {
            let session = SessionKey::from(loss.source);
            if loss.sqn == self.sqn && self.collected.kept.get(&session).is_some_and(|it| it.1 == 0)
            {
                self.collected.losses.insert((session, loss.receiver), loss);
            }
        }
    }

    pub(super) fn finish(mut self) -> (Report, Collected) {
        self.engine.finish();
        self.take_losses();
        (self.engine.snapshot(), self.collected)
    }

    /// The session and the type of a packet that is about the sequence number.
    fn classify(&mut self, observation: &Observation<'_>) -> Option<(SessionKey, PacketType)> {
        let record = observation.record;
        let session = record.session;
        let path = (SessionKey::new(session.address, session.port, 0), peer(record));
        let lists = || observation.listed().any(|sqn| sqn == self.sqn);
        let kind = match record.kind() {
            Kind::Original if record.sqn == self.sqn => PacketType::Data,
            Kind::Retransmission if record.sqn == self.sqn => PacketType::Retransmission,
            Kind::Ncf if lists() => PacketType::Ncf,
            Kind::Nak if lists() => {
                if self.latest_naks.len() < MAX_IN_ALL {
                    self.latest_naks.insert(path, session);
                }
                PacketType::Nak
            }
            Kind::Nak => {
                self.latest_naks.remove(&path);
                return None;
            }
            Kind::Unreachable => {
                let asked = *self.latest_naks.get(&path)?;
                return [0, asked.id].contains(&session.id).then_some((asked, PacketType::Icmp));
            }
            _ => return None,
        };
        Some((session, kind))
    }
}

impl Collected {
    fn add(&mut self, session: SessionKey, mut new: SeenPacket, duplicate_window: Duration) {
        let full = self.total >= MAX_IN_ALL;
        if full && !self.kept.contains_key(&session) {
            return self.overflow += 1;
        }
        let (seen, omitted) = self.kept.entry(session).or_default();
        if full || seen.len() >= MAX_PER_SESSION {
            return *omitted += 1;
        }
        // The engine also knows a copy that has a new IP id, but only once it has confirmed the session.
        new.duplicate = seen.iter().rev().take(COPY_DISTANCE).any(|old| {
            (old.kind, old.peer) == (new.kind, new.peer)
                && (old.ip_id == new.ip_id || new.duplicate)
                && new.at.since(old.at) <= duplicate_window
        });
        seen.push(new);
        self.total += 1;
    }

    pub fn loss(&self, source: SourceName, receiver: SocketAddrV4) -> Option<&LossRecord> {
        self.losses.get(&(source.into(), receiver))
    }

    /// The session's packets, and how many more were left out for lack of room.
    pub fn of(&self, source: SourceName) -> (&[SeenPacket], u64) {
        let kept = self.kept.get(&SessionKey::from(source));
        kept.map_or((&[], self.overflow), |(seen, omitted)| (seen, *omitted))
    }
}

impl Sink for Collector {
    fn observe(&mut self, observation: &Observation<'_>) {
        let duplicates = self.engine.shard().duplicates();
        self.engine.observe(observation);
        let duplicate = self.engine.shard().duplicates() > duplicates;
        let Observation { at, frame, record, .. } = *observation;
        let peer = peer(record);
        if let Some((session, kind)) = self.classify(observation)
            && self.only.is_none_or(|only| only == session)
        {
            let (reason, ip_id) = (record.reason, record.ip_id);
            let packet = SeenPacket { at, frame, kind, peer, reason, ip_id, duplicate };
            self.collected.add(session, packet, self.duplicate_window);
        }
    }

    fn other_frames(&mut self, at: Time, count: u64) {
        self.engine.other_frames(at, count);
    }

    fn note(&mut self, at: Time, note: Note) {
        self.engine.note(at, note);
    }

    fn advance(&mut self, now: Time) {
        self.engine.advance(now);
    }
}
