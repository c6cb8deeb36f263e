//! The first pass: which sessions a capture has, when, with which topics.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::rc::Rc;

use foldhash::HashMap;
use sensor_core::observation::{Note, Observation, Sink, endpoint, peer};
use sensor_core::report::{SourceName, TopicName};
use sensor_core::time::{Span, Time, WallOffset, WallTime};
use sensor_core::wire::{lbmc, lbmr};
use sensor_ebpf::{Kind, Link, SessionKey, classify};

use super::PartFlags;
use crate::capture::pcapng_writer::EnhancedPacket;

const MAX_BYTES: usize = 512 << 20;
/// About what an entry of a session or a topic takes.
const ENTRY_BYTES: usize = 256;

/// A whole Ethernet frame.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeptFrame {
    pub at: WallTime,
    pub bytes: Rc<[u8]>,
}

pub struct Survey<'a> {
    flags: &'a PartFlags,
    clock: WallOffset,
    pub(super) frames: Option<Span<WallTime>>,
    pub(super) sessions: HashMap<SessionKey, SeenSession>,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct SeenSession {
    group: Option<SocketAddrV4>,
    pub packets: Option<Span<WallTime>>,
    /// Those from the hosts that the flags name.
    pub naks_of_hosts: Option<Span<WallTime>>,
    pub topics: BTreeMap<u32, SeenTopic>,
}

pub(super) struct SeenTopic {
    pub name: TopicName,
    /// Its first advertisement, and the time of its last.
    pub advertised: Option<(KeptFrame, WallTime)>,
}

impl SeenSession {
    pub fn name(&self, key: SessionKey) -> SourceName {
        let group = self.group.unwrap_or(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0));
        SourceName { endpoint: endpoint(key), id: key.id, group }
    }
}

impl<'a> Survey<'a> {
    pub fn new(flags: &'a PartFlags) -> Self {
        let (clock, frames, sessions, bytes) = Default::default();
        Self { flags, clock, frames, sessions, bytes }
    }

    /// Call this between steps of the reading.
    pub fn check_size(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.bytes <= MAX_BYTES,
            "the capture's sessions and topics take more than {} MiB: give fewer files",
            MAX_BYTES >> 20
        );
        Ok(())
    }

    fn session(&mut self, key: SessionKey) -> &mut SeenSession {
        self.sessions.entry(key).or_insert_with(|| {
            self.bytes += ENTRY_BYTES;
            SeenSession::default()
        })
    }

    fn topic(&mut self, key: SessionKey, index: u32) -> &mut SeenTopic {
        self.bytes += if self.session(key).topics.contains_key(&index) { 0 } else { ENTRY_BYTES };
        let name = TopicName { name: None, index };
        self.session(key).topics.entry(index).or_insert(SeenTopic { name, advertised: None })
    }

    fn advertisements(&mut self, frame: &EnhancedPacket<'_>) -> Option<()> {
        let kept = KeptFrame { at: frame.at, bytes: frame.parts.concat().into() };
        let found = classify(&(&kept.bytes[..], frame.wire_len))?;
        for advertisement in lbmr::parse(found.body(&kept.bytes)) {
            let topic = self.topic(advertisement.session, advertisement.index);
            topic.advertised.get_or_insert_with(|| (kept.clone(), kept.at)).1 = kept.at;
        }
        self.bytes += if Rc::strong_count(&kept.bytes) > 1 { kept.bytes.len() } else { 0 };
        Some(())
    }
}

impl Sink for Survey<'_> {
    fn frame(&mut self, at: Time, link: Link, bytes: &[u8], wire_len: usize) {
        let mut found = Default::default();
        sensor_ebpf::classify_into(&(bytes, wire_len), link, &mut found);
        if found.record.kind() == Kind::Resolution {
            self.advertisements(&EnhancedPacket::new(self.clock.wall(at), link, bytes, wire_len));
        }
    }

    fn observe(&mut self, packet: &Observation<'_>) {
        self.other_frames(packet.at, 1);
        let (flags, record, now) =
            (self.flags, packet.record, Span::at(self.clock.wall(packet.at)));
        match record.kind() {
            Kind::Resolution => {
                for it in lbmr::parse(packet.body) {
                    let name = &mut self.topic(it.session, it.index).name.name;
                    name.get_or_insert_with(|| String::from_utf8_lossy(it.name).into());
                }
            }
            Kind::Nak => {
                let session = self.session(record.session);
                now.add_to(&mut session.packets);
                if flags.hosts.contains(peer(record).ip()) {
                    now.add_to(&mut session.naks_of_hosts);
                }
            }
            Kind::Original | Kind::Retransmission | Kind::SessionMessage | Kind::Ncf => {
                let session = self.session(record.session);
                now.add_to(&mut session.packets);
                session.group = Some(peer(record));
            }
            _ => {}
        }
        if record.kind() == Kind::Original && flags.sessions.needs_topics() {
            lbmc::walk(packet.body, packet.body_len, |it| {
                _ = self.topic(record.session, it.topic_index)
            });
        }
    }

    fn other_frames(&mut self, at: Time, _count: u64) {
        Span::at(self.clock.wall(at)).add_to(&mut self.frames);
    }

    fn note(&mut self, _at: Time, note: Note) {
        if let Note::WallClock(clock) = note {
            self.clock = clock;
        }
    }

    fn advance(&mut self, _now: Time) {}
}
