//! `AF_PACKET` sockets. The options that nix lacks are declared with its macro.
#![allow(unsafe_code, reason = "nix cannot build a `sockaddr_ll`")]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use libc::{SOL_PACKET, packet_mreq, tpacket_stats};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, setsockopt, socket};
use nix::{getsockopt_impl, setsockopt_impl, sockopt_impl};

sockopt_impl!(AddMembership, SetOnly, SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, packet_mreq);
sockopt_impl!(IgnoreOutgoing, SetOnly, SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, bool);
sockopt_impl!(Statistics, GetOnly, SOL_PACKET, libc::PACKET_STATISTICS, tpacket_stats);

/// The socket receives nothing until it is bound to a protocol. Only this call needs a capability.
pub fn open() -> nix::Result<OwnedFd> {
    socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)
}

/// `protocol` is the EtherType to receive: `ETH_P_ALL` for every frame, or 0 to only send.
pub fn bind(socket: impl AsFd, interface: u32, protocol: u16) -> nix::Result<()> {
    // SAFETY: the structure holds only integers, so zeros are valid.
    let mut address: libc::sockaddr_ll = unsafe { std::mem::zeroed() };
    address.sll_family = libc::AF_PACKET as u16;
    (address.sll_ifindex, address.sll_protocol) = (interface as i32, protocol.to_be());
    let len = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the pointer and the length are those of `address`.
    let status =
        unsafe { libc::bind(socket.as_fd().as_raw_fd(), (&raw const address).cast(), len) };
    nix::Error::result(status).map(drop)
}

/// The index of the socket's interface. The kernel unbinds a socket whose interface is removed.
pub fn bound_to(socket: BorrowedFd<'_>) -> nix::Result<Option<u32>> {
    // SAFETY: the structure holds only integers, so zeros are valid.
    let mut address: libc::sockaddr_ll = unsafe { std::mem::zeroed() };
    let mut len = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the pointer and the length are those of `address`.
    let status =
        unsafe { libc::getsockname(socket.as_raw_fd(), (&raw mut address).cast(), &raw mut len) };
    nix::Error::result(status).map(|_| address.sll_ifindex.try_into().ok())
}

/// The interface stays promiscuous until `socket` is closed, even if the process is killed.
pub fn set_promiscuous(socket: &OwnedFd, interface: u32) -> nix::Result<()> {
    let (mr_ifindex, mr_type) = (interface as i32, libc::PACKET_MR_PROMISC as u16);
    let request = packet_mreq { mr_ifindex, mr_type, mr_alen: 0, mr_address: [0; 8] };
    setsockopt(socket, AddMembership, &request)
}
