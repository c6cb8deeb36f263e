//! Topic names advertised for sessions that the sensor has not seen. Most advertisements come
//! before the first packet, and many are for groups that the mirror does not carry.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddrV4;
use std::sync::Arc;

use foldhash::HashMap;
use sensor_ebpf::SessionKey;

use super::IdleCheck;
use crate::time::Time;

pub struct AdvertisedSession {
    pub group: SocketAddrV4,
    /// By topic index.
    pub names: BTreeMap<u32, Arc<str>>,
    /// None if it was advertised since the last idle check.
    advertised: Option<Time>,
}

pub struct AdvertisedTopics {
    max_names: usize,
    names: usize,
    sessions: HashMap<SessionKey, AdvertisedSession>,
    /// The oldest goes first when room runs out. A key may have been taken since.
    arrivals: VecDeque<SessionKey>,
}

impl AdvertisedTopics {
    pub fn new(max_names: usize) -> Self {
        Self { max_names, names: 0, sessions: HashMap::default(), arrivals: VecDeque::new() }
    }

    pub fn add(&mut self, key: SessionKey, group: SocketAddrV4, index: u32, name: &str) {
        let session = self.sessions.entry(key).or_insert_with(|| {
            self.arrivals.push_back(key);
            AdvertisedSession { group, names: BTreeMap::new(), advertised: None }
        });
        session.advertised = None;
        if session.names.get(&index).is_none_or(|known| **known != *name) {
            self.names += usize::from(session.names.insert(index, name.into()).is_none());
        }
        while self.names.max(self.arrivals.len()) > self.max_names
            && let Some(oldest) = self.arrivals.pop_front()
        {
            self.take(oldest);
        }
        if self.arrivals.len() > 2 * self.sessions.len() + 64 {
            self.arrivals.retain(|key| self.sessions.contains_key(key));
        }
    }

    pub fn expire(&mut self, check: IdleCheck) {
        let expired = self.sessions.extract_if(|_, session| {
            *session.advertised.get_or_insert(check.active_at) < check.expired_before
        });
        self.names -= expired.map(|(_, session)| session.names.len()).sum::<usize>();
        self.arrivals.retain(|key| self.sessions.contains_key(key));
    }

    pub fn has(&self, key: SessionKey) -> bool {
        self.sessions.contains_key(&key)
    }

    pub fn take(&mut self, key: SessionKey) -> Option<AdvertisedSession> {
        let session = self.sessions.remove(&key)?;
        self.names -= session.names.len();
        Some(session)
    }
}
