//! The two holds on an interface. Each is a file descriptor, so it ends with the process,
//! however that ends.
#![allow(unsafe_code, reason = "no crate has these two system calls in the form needed")]

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

const BPF_LINK_CREATE: libc::c_int = 28;
const BPF_XDP: u32 = 37;

/// The values are the kernel's `XDP_FLAGS_*`.
#[derive(Clone, Copy)]
pub enum Hook {
    Generic = 2,
    Driver = 4,
}

/// Attaches through a `bpf_link`. On some errors aya would go on to netlink, whose attachment
/// outlives the process.
pub fn link(program: BorrowedFd<'_>, index: u32, hook: Hook) -> nix::Result<OwnedFd> {
    let attributes = [program.as_raw_fd() as u32, index, BPF_XDP, hook as u32];
    // SAFETY: the words are the start of `bpf_attr.link_create`; the kernel zeroes the rest.
    let link = Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, BPF_LINK_CREATE, attributes.as_ptr(), size_of_val(&attributes))
    })?;
    // SAFETY: the call gave a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(link as i32) })
}

/// A packet socket of no protocol, which receives nothing. Only opening it takes a capability.
pub fn deaf_socket() -> nix::Result<OwnedFd> {
    socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)
}

/// Holds promiscuous mode until `socket` is closed or the interface is removed.
pub fn promiscuous(socket: &OwnedFd, index: u32) -> nix::Result<()> {
    let request = libc::packet_mreq {
        mr_ifindex: index as i32,
        mr_type: libc::PACKET_MR_PROMISC as u16,
        mr_alen: 0,
        mr_address: [0; 8],
    };
    // SAFETY: the pointer and the length are those of the structure that the option takes.
    Errno::result(unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_PACKET,
            libc::PACKET_ADD_MEMBERSHIP,
            (&raw const request).cast(),
            size_of_val(&request) as libc::socklen_t,
        )
    })?;
    Ok(())
}
