//! What the kernel knows of an interface. Unlike `/sys`, netlink follows the network namespace.

use std::net::IpAddr;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, anyhow};
use nix::ifaddrs::getifaddrs;
use nix::net::if_::if_nametoindex;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

/// `nlmsghdr` and `ifinfomsg`, which the attributes follow.
const HEADERS_LEN: usize = 32;
const IFLA_XDP_ATTACHED: u16 = 2;
const XDP_ATTACHED_SKB: u8 = 2;

// Offsets into `rtnl_link_stats64`.
const RX_PACKETS: usize = 0;
const RX_LENGTH_ERRORS: usize = 80;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Driver,
    Generic,
}

#[derive(Debug, Default)]
pub struct Link {
    pub name: String,
    pub index: u32,
    pub is_ethernet: bool,
    pub is_up: bool,
    pub has_carrier: bool,
    pub mtu: u32,
    /// Where an XDP program is attached already.
    pub occupied: Option<Hook>,
    pub received: u64,
    pub wrong_length: u64,
    pub addresses: Vec<IpAddr>,
}

impl Link {
    pub fn find(name: &str) -> Result<Link> {
        let index = if_nametoindex(name)
            .map_err(|_| anyhow!("there is no interface {name:?}: choose from `ip link`"))?;
        let unanswered = || format!("cannot ask about {name}");
        let link = parse(&ask(index).with_context(unanswered)?).with_context(unanswered)?;
        // An address's label is the interface's name, perhaps with a colon and an alias.
        let addresses = getifaddrs()?
            .filter(|entry| entry.interface_name.split(':').next() == Some(name))
            .filter_map(|entry| {
                let address = entry.address?;
                let v4 = address.as_sockaddr_in().map(|it| it.ip().into());
                v4.or(address.as_sockaddr_in6().map(|it| it.ip().into()))
            })
            .collect();
        Ok(Link { name: name.to_owned(), index, addresses, ..link })
    }

    /// An address that someone gave it, which suggests that the host is reached through it.
    pub fn assigned_address(&self) -> Option<IpAddr> {
        self.addresses.iter().copied().find(|address| match address {
            IpAddr::V4(address) => !address.is_loopback(),
            IpAddr::V6(address) => !address.is_loopback() && !address.is_unicast_link_local(),
        })
    }
}

fn ask(index: u32) -> nix::Result<Vec<u8>> {
    let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
    let socket = socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
    let mut request = [0; HEADERS_LEN];
    request[0..4].copy_from_slice(&(HEADERS_LEN as u32).to_ne_bytes());
    request[4..6].copy_from_slice(&libc::RTM_GETLINK.to_ne_bytes());
    request[6..8].copy_from_slice(&(libc::NLM_F_REQUEST as u16).to_ne_bytes());
    request[20..24].copy_from_slice(&index.to_ne_bytes());
    send(socket.as_raw_fd(), &request, MsgFlags::empty())?;
    let mut reply = vec![0; 32 << 10];
    let len = recv(socket.as_raw_fd(), &mut reply, MsgFlags::MSG_DONTWAIT)?;
    reply.truncate(len);
    Ok(reply)
}

fn parse(reply: &[u8]) -> Option<Link> {
    if u16::from_ne_bytes(field(reply, 4)?) != libc::RTM_NEWLINK {
        return None;
    }
    let hardware = u16::from_ne_bytes(field(reply, 18)?);
    let flags = i32::from_ne_bytes(field(reply, 24)?);
    let attributes = reply.get(HEADERS_LEN..)?;
    let statistics = attribute(attributes, libc::IFLA_STATS64)?;
    let xdp = attribute(attributes, libc::IFLA_XDP).unwrap_or_default();
    Some(Link {
        is_ethernet: [libc::ARPHRD_ETHER, libc::ARPHRD_LOOPBACK].contains(&hardware),
        is_up: flags & libc::IFF_UP != 0,
        has_carrier: flags & libc::IFF_LOWER_UP != 0,
        mtu: u32::from_ne_bytes(field(attribute(attributes, libc::IFLA_MTU)?, 0)?),
        occupied: match attribute(xdp, IFLA_XDP_ATTACHED) {
            None | Some([0]) => None,
            Some([XDP_ATTACHED_SKB]) => Some(Hook::Generic),
            Some(_) => Some(Hook::Driver),
        },
        received: u64::from_ne_bytes(field(statistics, RX_PACKETS)?),
        wrong_length: u64::from_ne_bytes(field(statistics, RX_LENGTH_ERRORS)?),
        ..Link::default()
    })
}

fn attribute(mut list: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let len = usize::from(u16::from_ne_bytes(field(list, 0)?)).max(4);
        if u16::from_ne_bytes(field(list, 2)?) & libc::NLA_TYPE_MASK as u16 == wanted {
            return list.get(4..len);
        }
        list = list.get(len.next_multiple_of(4)..)?;
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}
