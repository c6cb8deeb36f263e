//! Computes the addresses of each source and receiver in a group.

use std::net::{Ipv4Addr, SocketAddrV4};

use super::scenario::{Receivers, Sources};

fn host(first: Ipv4Addr, hosts_per_subnet: u8, nth: u32) -> Ipv4Addr {
    let per_subnet = u32::from(hosts_per_subnet);
    let offset = ((nth / per_subnet) << 8).wrapping_add(nth % per_subnet);
    Ipv4Addr::from_bits(first.to_bits().wrapping_add(offset))
}

fn port(first: u16, nth: u64) -> u16 {
    first + (nth % (0x1_0000 - u64::from(first))) as u16
}

impl Sources {
    /// The address at which the group's `nth` source listens for NAKs.
    pub(crate) fn address(&self, nth: u32, restarts: u32) -> SocketAddrV4 {
        let per_host = u32::from(self.per_host);
        let moves =
            self.restart.as_ref().filter(|restart| restart.new_port).map_or(0, |_| restarts);
        let nth_port = u64::from(nth % per_host) + u64::from(moves) * u64::from(per_host);
        SocketAddrV4::new(
            host(self.first_host, self.hosts_per_subnet, nth / per_host),
            port(self.first_port, nth_port),
        )
    }

    pub(crate) fn group(&self, nth: u32) -> SocketAddrV4 {
        let group = self.first_group.to_bits().wrapping_add(nth % u32::from(self.groups));
        SocketAddrV4::new(Ipv4Addr::from_bits(group), self.destination_port)
    }
}

impl Receivers {
    pub(crate) fn address(&self, nth: u32, restarts: usize) -> SocketAddrV4 {
        let per_host = u32::from(self.per_host);
        SocketAddrV4::new(
            host(self.first_host, self.hosts_per_subnet, nth / per_host),
            port(self.first_port, u64::from(nth % per_host + restarts as u32 * per_host)),
        )
    }
}
