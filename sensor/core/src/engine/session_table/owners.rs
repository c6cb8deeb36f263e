//! Which session uses each address and port. A new one there shows that the old one has exited.

use std::net::SocketAddrV4;

use foldhash::HashMap;
use sensor_ebpf::{Record, SessionKey};
use smallvec::SmallVec;

use crate::observation::{Observation, endpoint};
use crate::time::Time;

/// A session, with its first DATA or SM.
#[derive(Clone, Copy)]
pub struct PortOwner {
    pub key: SessionKey,
    vlan: u16,
    pub at: Time,
    pub frame: u64,
}

/// The session that last began on each address and port, in each VLAN.
#[derive(Default)]
pub struct PortOwners(HashMap<SocketAddrV4, SmallVec<[PortOwner; 1]>>);

impl PortOwners {
    /// Takes a session's first DATA or SM. If the port had an owner, returns the older and the
    /// newer of the two.
    pub fn add(&mut self, observation: &Observation<'_>) -> Option<(PortOwner, PortOwner)> {
        let Observation { at, frame, record, .. } = *observation;
        let new_owner = PortOwner { key: record.session, vlan: record.vlan, at, frame };
        let owners = self.0.entry(endpoint(new_owner.key)).or_default();
        let Some(owner) = owners.iter_mut().find(|owner| owner.vlan == new_owner.vlan) else {
            owners.push(new_owner);
            return None;
        };
        // A packet that waited as a candidate may be older than the present owner's first packet.
        let (older, newer) =
            if owner.at <= new_owner.at { (*owner, new_owner) } else { (new_owner, *owner) };
        *owner = newer;
        Some((older, newer))
    }

    /// The owner of the packet's address and port, in the packet's VLAN.
    pub fn of(&self, record: &Record) -> Option<PortOwner> {
        let owners = self.0.get(&endpoint(record.session))?;
        owners.iter().find(|owner| owner.vlan == record.vlan).copied()
    }

    /// For an ICMP error, which may be mirrored in another VLAN than the multicast.
    pub fn in_any_vlan(&self, record: &Record) -> Option<PortOwner> {
        let only = || self.0.get(&endpoint(record.session)).filter(|all| all.len() == 1);
        self.of(record).or_else(|| Some(only()?[0]))
    }

    pub fn remove(&mut self, key: SessionKey) {
        if let Some(owners) = self.0.get_mut(&endpoint(key)) {
            owners.retain(|owner| owner.key != key);
            if owners.is_empty() {
                self.0.remove(&endpoint(key));
            }
        }
    }
}
