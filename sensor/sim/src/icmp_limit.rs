//! How often a host or a firewall may send an ICMP error.

use std::net::Ipv4Addr;

use foldhash::HashMap;

use super::clock::{Micros, SECOND};
use super::frame::Vlan;

pub const PORT_UNREACHABLE: u8 = 3;

/// Like Linux, a host sends a peer this many ICMP errors at once, and then one a second.
const BURST: u64 = 6;

#[derive(Default)]
pub struct IcmpLimiter {
    /// For each sender and peer, when the sender may again send a whole burst.
    full_at: HashMap<(Vlan, Ipv4Addr, Ipv4Addr), Micros>,
}

impl IcmpLimiter {
    pub fn allows(&mut self, vlan: Vlan, from: Ipv4Addr, to: Ipv4Addr, now: Micros) -> bool {
        let full_at = self.full_at.entry((vlan, from, to)).or_default();
        let allowed = *full_at <= now + (BURST - 1) * SECOND;
        if allowed {
            *full_at = now.max(*full_at) + SECOND;
        }
        allowed
    }
}
