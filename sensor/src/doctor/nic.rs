//! What the kernel knows of an interface.

use std::net::IpAddr;

use anyhow::{Context, Result, anyhow};
use nix::net::if_::if_nametoindex;

use crate::capture::netlink::{self, LinkStatus, Netlink};

#[derive(Debug, Default)]
pub struct Nic {
    pub name: String,
    pub status: LinkStatus,
    pub addresses: Vec<IpAddr>,
}

impl Nic {
    pub fn find(name: &str) -> Result<Nic> {
        let index = if_nametoindex(name)
            .map_err(|_| anyhow!("there is no interface {name:?}: choose from `ip link`"))?;
        let status = Netlink::open().and_then(|mut netlink| netlink.link(index));
        let status = status.with_context(|| format!("cannot ask about {name}"))?;
        Ok(Nic { name: name.to_owned(), status, addresses: netlink::addresses(name)? })
    }

    /// A configured address, which suggests that the host is reached through this interface.
    pub fn assigned_address(&self) -> Option<IpAddr> {
        self.addresses.iter().copied().find(|address| match address {
            IpAddr::V4(address) => !address.is_loopback(),
            IpAddr::V6(address) => !address.is_loopback() && !address.is_unicast_link_local(),
        })
    }
}
