//! Listens through a packet socket, as tcpdump does, which leaves the XDP hook to the daemon.
#![allow(unsafe_code, reason = "no crate has the options of packet sockets")]

use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockType, recvmsg, setsockopt, socket,
    sockopt,
};
use nix::sys::time::{TimeSpec, TimeVal};
use sensor_core::engine::Engine;
use sensor_core::report::Report;
use sensor_core::time::Time;

use super::link::Link;
use crate::capture::Decoder;
use crate::config::Config;

const SOCKET_BYTES: usize = 8 << 20;
const LONGEST_FRAME: usize = 64 << 10;
const LONGEST_WAIT: TimeVal = TimeVal::new(0, 50_000);

pub struct Heard {
    pub report: Report,
    pub duration: Duration,
    /// Frames that came faster than the socket was read.
    pub skipped: u64,
    /// By the card's count, which includes frames that an XDP program took.
    pub received: u64,
}

pub fn listen(link: &Link, duration: Duration) -> Result<Heard> {
    let failed = || format!("cannot listen on {}", link.name);
    let received_before = Link::find(&link.name)?.status.received;
    let socket = open(link.status.index).with_context(failed)?;
    let mut engine = Engine::keeping_ended(&Config::default().core());
    let mut decoder = Decoder::default();
    let mut buffer = vec![0; LONGEST_FRAME];
    let mut control = nix::cmsg_space!(TimeSpec);
    eprintln!("listening on {} for {}", link.name, humantime::format_duration(duration));
    let start = Instant::now();
    while start.elapsed() < duration {
        match receive(&socket, &mut buffer, &mut control) {
            Ok((at, len)) => decoder.observe_frame(&mut engine, at, 0, &buffer[..len], len),
            Err(Errno::EAGAIN | Errno::EINTR) => {}
            Err(errno) => return Err(errno).with_context(failed),
        }
    }
    decoder.finish(&mut engine);
    engine.finish();
    Ok(Heard {
        report: engine.snapshot(),
        duration,
        skipped: skipped(&socket).with_context(failed)?,
        received: Link::find(&link.name)?.status.received.saturating_sub(received_before),
    })
}

fn open(index: u32) -> nix::Result<OwnedFd> {
    // With no protocol it receives nothing, until it is bound to the one interface.
    let socket = socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)?;
    setsockopt(&socket, sockopt::RcvBufForce, &SOCKET_BYTES)?;
    setsockopt(&socket, sockopt::ReceiveTimestampns, &true)?;
    setsockopt(&socket, sockopt::ReceiveTimeout, &LONGEST_WAIT)?;
    // XDP does not see them either.
    set(&socket, libc::PACKET_IGNORE_OUTGOING, &1_i32)?;
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: index as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let len = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the pointer and the length are those of one address.
    Errno::result(unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), len) })?;
    let promiscuous = libc::packet_mreq {
        mr_ifindex: index as i32,
        mr_type: libc::PACKET_MR_PROMISC as u16,
        mr_alen: 0,
        mr_address: [0; 8],
    };
    set(&socket, libc::PACKET_ADD_MEMBERSHIP, &promiscuous)?;
    Ok(socket)
}

fn set<T>(socket: &OwnedFd, option: libc::c_int, value: &T) -> nix::Result<()> {
    let (value, len) = (std::ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel reads at most `len` bytes of the value.
    let status =
        unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_PACKET, option, value, len) };
    Errno::result(status).map(drop)
}

/// The kernel's time is taken, since a backlog would bring repeats close enough to pass for copies.
fn receive(socket: &OwnedFd, buffer: &mut [u8], control: &mut [u8]) -> nix::Result<(Time, usize)> {
    let mut slices = [IoSliceMut::new(buffer)];
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut slices, Some(control), MsgFlags::empty())?;
    match message.cmsgs()?.next() {
        Some(ControlMessageOwned::ScmTimestampns(at)) => Ok((Time(0) + at.into(), message.bytes)),
        _ => Err(Errno::ENOMSG),
    }
}

fn skipped(socket: &OwnedFd) -> nix::Result<u64> {
    let mut statistics = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
    let mut len = size_of_val(&statistics) as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes, and any bits are valid.
    Errno::result(unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_PACKET,
            libc::PACKET_STATISTICS,
            (&raw mut statistics).cast(),
            &raw mut len,
        )
    })?;
    Ok(statistics.tp_drops.into())
}
