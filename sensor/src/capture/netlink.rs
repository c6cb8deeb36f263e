//! Asks the kernel about one interface. Unlike `/sys`, netlink follows the network namespace of
//! the thread that opened it.

use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd};

use netlink_packet_core::{
    DefaultNla, Emitable, ErrorBuffer, NLM_F_REQUEST, NLMSG_ERROR, NetlinkBuffer, NetlinkMessage,
    NlasIterator, ParseableParametrized,
};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::link::{
    LinkAttribute, LinkFlags, LinkHeader, LinkLayerType, LinkMessage, LinkXdp, XdpAttached,
};
use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

/// The kernel's limit on an alternative interface name, with its NUL.
const ALTIFNAMSIZ: usize = 128;
/// An interface's alternative names alone can take 64 KiB of a reply.
const MAX_REPLY_BYTES: usize = 128 << 10;

/// Where an XDP program runs. The values are the kernel's `XDP_FLAGS_*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XdpHook {
    Generic = 2,
    Driver = 4,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LinkStatus {
    pub index: u32,
    pub is_ethernet: bool,
    pub is_up: bool,
    pub has_carrier: bool,
    /// How often the carrier has come or gone.
    pub carrier_changes: u32,
    /// Where an XDP program is attached.
    pub hook: Option<XdpHook>,
    pub mtu: u32,
    /// Frames that the card lost before the XDP program could see them.
    pub dropped: u64,
    pub received: u64,
    pub wrong_length: u64,
}

pub struct Netlink {
    socket: OwnedFd,
    reply: Vec<u8>,
    /// The number of the last request.
    sequence: u32,
}

impl Netlink {
    pub fn open() -> nix::Result<Netlink> {
        let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
        let socket = socket::socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
        Ok(Netlink::on(socket))
    }

    pub(super) fn on(socket: OwnedFd) -> Netlink {
        Netlink { socket, reply: vec![0; MAX_REPLY_BYTES], sequence: 0 }
    }

    /// Fails with `ENODEV` once the interface is gone.
    pub fn link(&mut self, index: u32) -> nix::Result<LinkStatus> {
        self.get_link(index, None)
    }

    pub fn link_named(&mut self, name: &str) -> nix::Result<LinkStatus> {
        let attribute = match name.len() {
            ..libc::IFNAMSIZ => LinkAttribute::IfName(name.to_owned()),
            libc::IFNAMSIZ..ALTIFNAMSIZ => {
                let value = [name.as_bytes(), &[0]].concat();
                LinkAttribute::Other(DefaultNla::new(libc::IFLA_ALT_IFNAME, value))
            }
            _ => return Err(Errno::ENODEV),
        };
        self.get_link(0, Some(attribute))
    }

    fn get_link(&mut self, index: u32, name: Option<LinkAttribute>) -> nix::Result<LinkStatus> {
        self.send_request(index, name)?;
        loop {
            // The kernel has answered by the time that `send` returns.
            let len =
                socket::recv(self.socket.as_raw_fd(), &mut self.reply, MsgFlags::MSG_DONTWAIT)?;
            let reply = NetlinkBuffer::new_checked(&self.reply[..len]).or(Err(Errno::EBADMSG))?;
            // A query that failed may have left its reply unread.
            if reply.sequence_number() != self.sequence {
                continue;
            }
            if reply.message_type() == NLMSG_ERROR {
                let code = ErrorBuffer::new_checked(reply.payload()).ok().and_then(|it| it.code());
                return Err(code.map_or(Errno::EBADMSG, |code| Errno::from_raw(-code.get())));
            }
            return parse_link(reply.payload()).ok_or(Errno::EBADMSG);
        }
    }

    fn send_request(&mut self, index: u32, name: Option<LinkAttribute>) -> nix::Result<()> {
        let mut link = LinkMessage::default();
        link.header.index = index;
        link.attributes.extend(name);
        let mut request = NetlinkMessage::from(RouteNetlinkMessage::GetLink(link));
        self.sequence = self.sequence.wrapping_add(1);
        (request.header.flags, request.header.sequence_number) = (NLM_F_REQUEST, self.sequence);
        request.finalize();
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);
        socket::send(self.socket.as_raw_fd(), &bytes, MsgFlags::empty()).map(drop)
    }
}

/// Attributes are parsed one by one, and those that fail are skipped. `LinkMessage::parse` would
/// refuse the whole reply for one attribute that another kernel version lays out differently.
fn parse_link(message: &[u8]) -> Option<LinkStatus> {
    let header = LinkHeader::parse(message).ok()?;
    let mut status = LinkStatus {
        index: header.index,
        is_ethernet: [LinkLayerType::Ether, LinkLayerType::Loopback]
            .contains(&header.link_layer_type),
        is_up: header.flags.contains(LinkFlags::Up),
        has_carrier: header.flags.contains(LinkFlags::LowerUp),
        ..LinkStatus::default()
    };
    for attribute in NlasIterator::new(&message[header.buffer_len()..]).flatten() {
        match LinkAttribute::parse_with_param(&attribute, header.interface_family) {
            Ok(LinkAttribute::Mtu(mtu)) => status.mtu = mtu,
            Ok(LinkAttribute::CarrierChanges(count)) => status.carrier_changes = count,
            Ok(LinkAttribute::Stats64(it)) => {
                // Some drivers count one overrun in several of these.
                let overruns = it.rx_missed_errors.max(it.rx_fifo_errors).max(it.rx_over_errors);
                // `rx_dropped` is left out. It includes frames that the XDP program saw and the
                // host then discarded, which is most frames on a mirror port.
                status.dropped = overruns + it.rx_length_errors + it.rx_crc_errors;
                (status.received, status.wrong_length) = (it.rx_packets, it.rx_length_errors);
            }
            Ok(LinkAttribute::Xdp(attributes)) => {
                status.hook = attributes.iter().find_map(|attribute| match attribute {
                    LinkXdp::Attached(XdpAttached::None) => None,
                    LinkXdp::Attached(XdpAttached::SocketBuffer) => Some(XdpHook::Generic),
                    LinkXdp::Attached(_) => Some(XdpHook::Driver),
                    _ => None,
                });
            }
            _ => {}
        }
    }
    Some(status)
}

/// The IP addresses of an interface, including those with a label such as `eth1:0`.
pub fn addresses(name: &str) -> nix::Result<Vec<IpAddr>> {
    let own =
        nix::ifaddrs::getifaddrs()?.filter(|it| it.interface_name.split(':').next() == Some(name));
    let addresses = own.filter_map(|entry| entry.address).filter_map(|address| {
        let v4 = address.as_sockaddr_in().map(|it| it.ip().into());
        v4.or(address.as_sockaddr_in6().map(|it| it.ip().into()))
    });
    Ok(addresses.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unread_reply_does_not_answer_the_next_query() {
        let mut netlink = Netlink::open().unwrap();
        netlink.send_request(i32::MAX as u32, None).unwrap();
        assert_eq!(netlink.link_named("lo").map(|it| it.index), Ok(1));
        assert_eq!(netlink.link(i32::MAX as u32).err(), Some(Errno::ENODEV));
    }

    #[test]
    fn attributes_of_other_kernel_versions_do_not_hide_the_rest() {
        let raw = |kind, value| LinkAttribute::Other(DefaultNla::new(kind, value));
        let (unknown, too_short) = (raw(999, vec![1; 4]), raw(libc::IFLA_TXQLEN, vec![1]));
        let old_stats = raw(libc::IFLA_STATS64, 7_u64.to_ne_bytes().repeat(23));
        let mut link = LinkMessage::default();
        link.attributes = vec![unknown, too_short, old_stats, LinkAttribute::Mtu(9000)];
        let mut bytes = vec![0; link.buffer_len()];
        link.emit(&mut bytes);
        let status = parse_link(&bytes).unwrap();
        assert_eq!((status.mtu, status.received, status.dropped), (9000, 7, 21));
    }
}
