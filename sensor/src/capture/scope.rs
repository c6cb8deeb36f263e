//! Keeps a session's NAKs with its multicast, so that it is watched whole or not at all.

use std::net::SocketAddrV4;

use foldhash::HashSet;
use sensor_core::observation::peer;
use sensor_ebpf::{Filter, Kind, Record, SessionKey};

use crate::config::CaptureConfig;

/// A session is forgotten once at least as many others have been heard since its last packet.
const GENERATION_SIZE: usize = 1 << 16;

pub struct Scope {
    pub filter: Box<Filter>,
    mim_destinations: Vec<SocketAddrV4>,
    /// A NAK names no group. Where groups or ports are filtered it may be for a session that is
    /// left out, so it counts only once that session's multicast has been let through.
    follows_unknown: bool,
    /// The sessions for which the opposite holds, in two generations.
    current: HashSet<SessionKey>,
    previous: HashSet<SessionKey>,
}

impl Scope {
    pub fn new(config: &CaptureConfig) -> Scope {
        let filter = Box::new(config.filter());
        Scope {
            follows_unknown: filter.groups.is_empty() && filter.ports.is_empty(),
            filter,
            mim_destinations: config.mim_destinations.clone(),
            current: HashSet::default(),
            previous: HashSet::default(),
        }
    }

    /// For a record that the filter admits.
    #[inline(always)]
    pub fn follows(&mut self, record: &Record) -> bool {
        let follows = match record.kind() {
            Kind::Original | Kind::Retransmission | Kind::SessionMessage | Kind::Ncf => {
                !self.mim_destinations.contains(&peer(record))
            }
            Kind::Nak => self.recall(record.session),
            _ => return true,
        };
        if follows != self.follows_unknown {
            self.remember(record.session);
        }
        follows
    }

    fn recall(&self, key: SessionKey) -> bool {
        self.follows_unknown != (self.current.contains(&key) || self.previous.contains(&key))
    }

    fn remember(&mut self, key: SessionKey) {
        if self.current.len() >= GENERATION_SIZE {
            std::mem::swap(&mut self.current, &mut self.previous);
            self.current.clear();
        }
        self.current.insert(key);
    }
}
