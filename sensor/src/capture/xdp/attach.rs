//! Attaches the XDP program to an interface.
#![allow(unsafe_code, reason = "aya cannot attach through a `bpf_link` only")]

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;

use crate::capture::netlink::XdpHook;

const BPF_LINK_CREATE: libc::c_int = 28;
const BPF_XDP: u32 = 37;

/// The program stays attached until the returned `bpf_link` is closed, even if the process is
/// killed. aya is not used: on some errors it falls back to netlink, which outlives the process.
pub fn link(program: BorrowedFd<'_>, index: u32, hook: XdpHook) -> nix::Result<OwnedFd> {
    let attributes = [program.as_raw_fd() as u32, index, BPF_XDP, hook as u32];
    // SAFETY: the words are the start of `bpf_attr.link_create`; the kernel zeroes the rest.
    let link = Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, BPF_LINK_CREATE, attributes.as_ptr(), size_of_val(&attributes))
    })?;
    // SAFETY: the call gave a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(link as i32) })
}
