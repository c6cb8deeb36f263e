//! The packets of topic resolution and IGMP that the first shard hands to the plant.

use std::net::SocketAddrV4;

use sensor_ebpf::Kind;

use crate::observation::{Observation, peer};
use crate::time::Time;

/// Between two replies.
const MAX_BYTES: usize = 32 << 20;

#[derive(Clone, Copy)]
pub struct Header {
    pub at: Time,
    pub kind: Kind,
    /// IGMP has no ports.
    pub from: SocketAddrV4,
    pub to: SocketAddrV4,
    pub vlan: u16,
    len: usize,
}

#[derive(Default)]
pub struct ControlLog {
    headers: Vec<Header>,
    bodies: Vec<u8>,
    /// Packets that found no room, or were cut short by the capture.
    pub omitted: u64,
    pub last_omitted: Time,
}

impl ControlLog {
    pub fn add(&mut self, &Observation { at, record, body, body_len, .. }: &Observation<'_>) {
        if body.len() < body_len || self.bodies.len() + size_of_val(&self.headers[..]) > MAX_BYTES {
            (self.omitted, self.last_omitted) = (self.omitted + 1, at);
            return;
        }
        let from = SocketAddrV4::new(record.sqn.into(), record.trail as u16);
        let (kind, vlan, len) = (record.kind(), record.vlan, body.len());
        self.headers.push(Header { at, kind, from, to: peer(record), vlan, len });
        self.bodies.extend_from_slice(body);
    }

    pub fn packets(&self) -> impl Iterator<Item = (&Header, &[u8])> {
        let mut rest = &self.bodies[..];
        self.headers.iter().map(move |it| (it, rest.split_off(..it.len).unwrap_or_default()))
    }
}
