//! What the kernel knows of an interface.

use std::net::IpAddr;

use anyhow::{Context, Result, anyhow};
use nix::ifaddrs::getifaddrs;
use nix::net::if_::if_nametoindex;

use crate::capture::xdp::netlink::{LinkStatus, Netlink};

#[derive(Debug, Default)]
pub struct Link {
    pub name: String,
    pub status: LinkStatus,
    pub addresses: Vec<IpAddr>,
}

impl Link {
    pub fn find(name: &str) -> Result<Link> {
        let index = if_nametoindex(name)
            .map_err(|_| anyhow!("there is no interface {name:?}: choose from `ip link`"))?;
        let status = Netlink::open().and_then(|mut netlink| netlink.link(index));
        let status = status.with_context(|| format!("cannot ask about {name}"))?;
        // An address's label is the interface's name, perhaps with a colon and an alias.
        let addresses = getifaddrs()?
            .filter(|entry| entry.interface_name.split(':').next() == Some(name))
            .filter_map(|entry| {
                let address = entry.address?;
                let v4 = address.as_sockaddr_in().map(|it| it.ip().into());
                v4.or(address.as_sockaddr_in6().map(|it| it.ip().into()))
            })
            .collect();
        Ok(Link { name: name.to_owned(), status, addresses })
    }

    /// An address that someone gave it, which suggests that the host is reached through it.
    pub fn assigned_address(&self) -> Option<IpAddr> {
        self.addresses.iter().copied().find(|address| match address {
            IpAddr::V4(address) => !address.is_loopback(),
            IpAddr::V6(address) => !address.is_loopback() && !address.is_unicast_link_local(),
        })
    }
}
