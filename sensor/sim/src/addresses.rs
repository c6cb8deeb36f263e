//! Computes the addresses of each source and receiver in a group.

use std::net::{Ipv4Addr, SocketAddrV4};

use super::scenario::{Receivers, Sources};

/// A group's `first` address, moved on by `host` hosts and `port` ports.
fn offset(first: SocketAddrV4, hosts_per_subnet: u8, host: u32, port: u64) -> SocketAddrV4 {
    let per_subnet = u32::from(hosts_per_subnet);
    let step = ((host / per_subnet) << 8).wrapping_add(host % per_subnet);
    let port = first.port() + (port % (0x1_0000 - u64::from(first.port()))) as u16;
    SocketAddrV4::new(Ipv4Addr::from_bits(first.ip().to_bits().wrapping_add(step)), port)
}

impl Sources {
    /// The address at which the group's `nth` source listens for NAKs.
    pub(crate) fn address(&self, nth: u32, restarts: u32) -> SocketAddrV4 {
        let per_host = u32::from(self.per_host);
        let moves =
            self.restart.as_ref().filter(|restart| restart.new_port).map_or(0, |_| restarts);
        let nth_port = u64::from(nth % per_host) + u64::from(moves) * u64::from(per_host);
        let first = SocketAddrV4::new(self.first_host, self.first_port);
        offset(first, self.hosts_per_subnet, nth / per_host, nth_port)
    }

    pub(crate) fn group(&self, nth: u32) -> SocketAddrV4 {
        let group = self.first_group.to_bits().wrapping_add(nth % u32::from(self.groups));
        SocketAddrV4::new(Ipv4Addr::from_bits(group), self.destination_port)
    }
}

impl Receivers {
    pub(crate) fn address(&self, nth: u32, restarts: usize) -> SocketAddrV4 {
        let per_host = u32::from(self.per_host);
        let first = SocketAddrV4::new(self.first_host, self.first_port);
        let nth_port = u64::from(nth % per_host + restarts as u32 * per_host);
        offset(first, self.hosts_per_subnet, nth / per_host, nth_port)
    }
}
