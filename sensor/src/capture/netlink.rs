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

/// From the kernel's `dcbnl.h`.
const RTM_GETDCB: u16 = 78;
const DCB_CMD_GSTATE: u8 = 1;
const DCB_ATTR_IFNAME: u16 = 1;
const DCB_ATTR_STATE: u16 = 2;
const NETLINK_HEADER_LEN: usize = 16;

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
    pub address: [u8; 6],
    pub received: u64,
    pub errors: ReceiveErrors,
}

/// The standard counters `rx_*_errors`.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReceiveErrors {
    pub missed: u64,
    pub fifo: u64,
    pub over: u64,
    pub length: u64,
    pub crc: u64,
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

    /// Whether Data Center Bridging is on. Fails if the kernel or the driver has none.
    pub fn has_dcb(&mut self, name: &str) -> nix::Result<bool> {
        let name = DefaultNla::new(DCB_ATTR_IFNAME, [name.as_bytes(), &[0]].concat());
        let command = [libc::AF_UNSPEC as u8, DCB_CMD_GSTATE, 0, 0];
        let mut payload = [&command[..], &vec![0; name.buffer_len()]].concat();
        name.emit(&mut payload[command.len()..]);
        self.sequence = self.sequence.wrapping_add(1);
        let request = [
            &((NETLINK_HEADER_LEN + payload.len()) as u32).to_ne_bytes()[..],
            &RTM_GETDCB.to_ne_bytes(),
            &NLM_F_REQUEST.to_ne_bytes(),
            &self.sequence.to_ne_bytes(),
            &[0; 4],
            &payload,
        ];
        socket::send(self.socket.as_raw_fd(), &request.concat(), MsgFlags::empty())?;
        self.receive(|reply| {
            let mut attributes = NlasIterator::new(reply.get(command.len()..)?).flatten();
            Some(attributes.find(|it| it.kind() == DCB_ATTR_STATE)?.value() != [0])
        })
    }

    fn get_link(&mut self, index: u32, name: Option<LinkAttribute>) -> nix::Result<LinkStatus> {
        self.send_request(index, name)?;
        self.receive(parse_link)
    }

    /// Parses the reply to the last request.
    fn receive<T>(&mut self, parse: impl Fn(&[u8]) -> Option<T>) -> nix::Result<T> {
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
            return parse(reply.payload()).ok_or(Errno::EBADMSG);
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
                status.received = it.rx_packets;
                status.errors = ReceiveErrors {
                    missed: it.rx_missed_errors,
                    fifo: it.rx_fifo_errors,
                    over: it.rx_over_errors,
                    length: it.rx_length_errors,
                    crc: it.rx_crc_errors,
                };
            }
            Ok(LinkAttribute::Address(it)) => status.address = it.try_into().unwrap_or_default(),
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
    fn a_driver_without_dcb_gives_an_error() {
        assert_eq!(Netlink::open().unwrap().has_dcb("lo"), Err(Errno::EOPNOTSUPP));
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
        assert_eq!((status.mtu, status.received, status.errors.crc), (9000, 7, 7));
    }
}
