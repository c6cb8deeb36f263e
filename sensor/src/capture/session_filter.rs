//! Filters a session's NAKs in the same way as its multicast packets.

use std::net::SocketAddrV4;

use foldhash::HashSet;
use sensor_core::observation::peer;
use sensor_ebpf::{Filter, Kind, Record, SessionKey};

use crate::config::CaptureConfig;

/// A session is forgotten after at least this many others have been seen since its last packet.
const GENERATION_SIZE: usize = 1 << 16;

pub struct SessionFilter {
    pub filter: Box<Filter>,
    /// Only the sessions of the first of these shards are filtered.
    pub shards: u32,
    mim_destinations: Vec<SocketAddrV4>,
    /// Whether to accept a NAK for a session whose multicast has not been seen. False if groups or
    /// ports are filtered, because a NAK names no group and so may be for an excluded session.
    accepts_unknown: bool,
    /// The exceptions to `accepts_unknown`. When `current` is full, it replaces `previous`.
    current: HashSet<SessionKey>,
    previous: HashSet<SessionKey>,
}

impl SessionFilter {
    pub fn new(config: &CaptureConfig) -> SessionFilter {
        let filter = Box::new(config.filter());
        SessionFilter {
            accepts_unknown: filter.groups.is_empty() && filter.ports.is_empty(),
            filter,
            shards: 1,
            mim_destinations: config.mim_destinations.clone(),
            current: HashSet::default(),
            previous: HashSet::default(),
        }
    }

    /// Call this only for a record that `filter` admits.
    #[inline(always)]
    pub fn accepts(&mut self, record: &Record) -> bool {
        if self.shards > 1 && record.session.shard(self.shards) > 0 {
            return true;
        }
        let accepts = match record.kind() {
            Kind::Original | Kind::Retransmission | Kind::SessionMessage | Kind::Ncf => {
                !self.mim_destinations.contains(&peer(record))
            }
            Kind::Nak => self.accepts_nak(record.session),
            _ => return true,
        };
        if accepts != self.accepts_unknown {
            self.remember(record.session);
        }
        accepts
    }

    /// Whether `filter` admits every packet.
    pub fn has_no_filter(&self) -> bool {
        self.accepts_unknown && self.filter.sources.is_empty()
    }

    /// Whether the record is accepted, and [`Self::accepts`] would change nothing.
    #[inline(always)]
    pub fn is_usual(&self, record: &Record) -> bool {
        match record.kind() {
            Kind::Nak if self.accepts_unknown => self.accepts_nak(record.session),
            _ if self.mim_destinations.contains(&peer(record)) => false,
            _ => self.accepts_unknown || self.current.contains(&record.session),
        }
    }

    #[inline]
    fn accepts_nak(&self, key: SessionKey) -> bool {
        self.accepts_unknown != (self.current.contains(&key) || self.previous.contains(&key))
    }

    fn remember(&mut self, key: SessionKey) {
        if self.current.len() >= GENERATION_SIZE {
            std::mem::swap(&mut self.current, &mut self.previous);
            self.current.clear();
        }
        self.current.insert(key);
    }
}
