//! Topic names advertised for sessions that the sensor has not seen. Most advertisements come
//! before the first packet, and many are for groups that the mirror does not carry.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddrV4;
use std::sync::Arc;

use foldhash::HashMap;
use sensor_ebpf::SessionKey;

use super::IdleCheck;
use crate::time::Time;

pub struct Listing {
    pub group: SocketAddrV4,
    /// By topic index.
    pub names: BTreeMap<u32, Arc<str>>,
    /// None if it was advertised since the last idle check.
    advertised: Option<Time>,
}

pub struct Directory {
    most_names: usize,
    names: usize,
    listings: HashMap<SessionKey, Listing>,
    /// The oldest goes first when room runs out. A key may have been taken since.
    arrivals: VecDeque<SessionKey>,
}

impl Directory {
    pub fn new(most_names: usize) -> Self {
        Self { most_names, names: 0, listings: HashMap::default(), arrivals: VecDeque::new() }
    }

    pub fn list(&mut self, key: SessionKey, group: SocketAddrV4, index: u32, name: &str) {
        let listing = self.listings.entry(key).or_insert_with(|| {
            self.arrivals.push_back(key);
            Listing { group, names: BTreeMap::new(), advertised: None }
        });
        listing.advertised = None;
        if listing.names.get(&index).is_none_or(|known| **known != *name) {
            self.names += usize::from(listing.names.insert(index, name.into()).is_none());
        }
        while self.names.max(self.arrivals.len()) > self.most_names
            && let Some(oldest) = self.arrivals.pop_front()
        {
            self.take(oldest);
        }
        if self.arrivals.len() > 2 * self.listings.len() + 64 {
            self.arrivals.retain(|key| self.listings.contains_key(key));
        }
    }

    pub fn expire(&mut self, check: IdleCheck) {
        let expired = self.listings.extract_if(|_, listing| {
            *listing.advertised.get_or_insert(check.active_at) < check.expired_before
        });
        self.names -= expired.map(|(_, listing)| listing.names.len()).sum::<usize>();
        self.arrivals.retain(|key| self.listings.contains_key(key));
    }

    pub fn has(&self, key: SessionKey) -> bool {
        self.listings.contains_key(&key)
    }

    pub fn take(&mut self, key: SessionKey) -> Option<Listing> {
        let listing = self.listings.remove(&key)?;
        self.names -= listing.names.len();
        Some(listing)
    }
}
