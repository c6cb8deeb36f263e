//! Asks the kernel about one interface. Unlike `/sys`, netlink follows the network namespace of
//! the thread that opened it.

use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

/// `nlmsghdr` and `ifinfomsg`, which the attributes follow.
const HEADERS_LEN: usize = 32;

const IFLA_XDP_ATTACHED: u16 = 2;
const XDP_ATTACHED_SKB: u8 = 2;
const ATTRIBUTE_TYPE: u16 = 0x3fff;

// Indexes into `rtnl_link_stats64`.
const RX_PACKETS: usize = 0;
const RX_LENGTH_ERRORS: usize = 10;
const RX_OVER_ERRORS: usize = 11;
const RX_CRC_ERRORS: usize = 12;
const RX_FIFO_ERRORS: usize = 14;
const RX_MISSED_ERRORS: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Driver,
    Generic,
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
    pub hook: Option<Hook>,
    pub mtu: u32,
    /// Frames that the card lost before the XDP program could see them.
    pub dropped: u64,
    pub received: u64,
    pub wrong_length: u64,
}

pub struct Netlink {
    socket: OwnedFd,
    reply: Vec<u8>,
}

impl Netlink {
    pub fn open() -> nix::Result<Netlink> {
        let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
        let socket = socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
        Ok(Netlink { socket, reply: vec![0; 32 << 10] })
    }

    /// Fails with `ENODEV` once the interface is gone.
    pub fn link(&mut self, index: u32) -> nix::Result<LinkStatus> {
        self.ask(index, &[])
    }

    pub fn link_named(&mut self, name: &str) -> nix::Result<LinkStatus> {
        let len = u16::try_from(4 + name.len() + 1).map_err(|_| Errno::ENODEV)?;
        let kind =
            if name.len() < libc::IFNAMSIZ { libc::IFLA_IFNAME } else { libc::IFLA_ALT_IFNAME };
        let mut attribute = [&len.to_ne_bytes(), &kind.to_ne_bytes(), name.as_bytes()].concat();
        attribute.resize(usize::from(len).next_multiple_of(4), 0);
        self.ask(0, &attribute)
    }

    fn ask(&mut self, index: u32, attribute: &[u8]) -> nix::Result<LinkStatus> {
        let mut request = [&[0; HEADERS_LEN], attribute].concat();
        let len = request.len() as u32;
        request[0..4].copy_from_slice(&len.to_ne_bytes());
        request[4..6].copy_from_slice(&libc::RTM_GETLINK.to_ne_bytes());
        request[6..8].copy_from_slice(&(libc::NLM_F_REQUEST as u16).to_ne_bytes());
        request[20..24].copy_from_slice(&index.to_ne_bytes());
        send(self.socket.as_raw_fd(), &request, MsgFlags::empty())?;
        // The kernel has answered by the time that `send` returns.
        let len = recv(self.socket.as_raw_fd(), &mut self.reply, MsgFlags::MSG_DONTWAIT)?;
        parse(&self.reply[..len])
    }
}

fn parse(reply: &[u8]) -> nix::Result<LinkStatus> {
    if u16::from_ne_bytes(field(reply, 4)?) != libc::RTM_NEWLINK {
        return Err(Errno::from_raw(-i32::from_ne_bytes(field(reply, 16)?)));
    }
    let hardware = u16::from_ne_bytes(field(reply, 18)?);
    let flags = i32::from_ne_bytes(field(reply, 24)?);
    let mut status = LinkStatus {
        index: u32::from_ne_bytes(field(reply, 20)?),
        is_ethernet: [libc::ARPHRD_ETHER, libc::ARPHRD_LOOPBACK].contains(&hardware),
        is_up: flags & libc::IFF_UP != 0,
        has_carrier: flags & libc::IFF_LOWER_UP != 0,
        ..LinkStatus::default()
    };
    for (kind, value) in attributes(reply.get(HEADERS_LEN..).unwrap_or_default()) {
        match kind {
            libc::IFLA_MTU => status.mtu = u32::from_ne_bytes(field(value, 0)?),
            libc::IFLA_CARRIER_CHANGES => {
                status.carrier_changes = u32::from_ne_bytes(field(value, 0)?)
            }
            libc::IFLA_STATS64 => {
                status.dropped = dropped(value)?;
                status.received = counter(value, RX_PACKETS)?;
                status.wrong_length = counter(value, RX_LENGTH_ERRORS)?;
            }
            libc::IFLA_XDP => {
                status.hook = match attributes(value).find(|&(kind, _)| kind == IFLA_XDP_ATTACHED) {
                    None | Some((_, [0])) => None,
                    Some((_, [XDP_ATTACHED_SKB])) => Some(Hook::Generic),
                    Some(_) => Some(Hook::Driver),
                };
            }
            _ => {}
        }
    }
    Ok(status)
}

/// The type and the value of each.
fn attributes(mut rest: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let len = usize::from(u16::from_ne_bytes(field(rest, 0).ok()?));
        let kind = u16::from_ne_bytes(field(rest, 2).ok()?) & ATTRIBUTE_TYPE;
        let value = rest.get(4..len)?;
        rest = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
        Some((kind, value))
    })
}

/// `rx_dropped` is left out: it also counts frames that the program saw and the host then had no
/// use for, which on a mirror port is most of them.
fn dropped(statistics: &[u8]) -> nix::Result<u64> {
    let counter = |index| counter(statistics, index);
    // Some drivers put one overrun under several of these names.
    let overruns =
        counter(RX_MISSED_ERRORS)?.max(counter(RX_FIFO_ERRORS)?).max(counter(RX_OVER_ERRORS)?);
    Ok(overruns + counter(RX_LENGTH_ERRORS)? + counter(RX_CRC_ERRORS)?)
}

fn counter(statistics: &[u8], index: usize) -> nix::Result<u64> {
    field(statistics, index * 8).map(u64::from_ne_bytes)
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> nix::Result<[u8; N]> {
    bytes.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::EBADMSG)
}
