//! Listens through a packet socket, as tcpdump does, which leaves the XDP hook to the daemon.

use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, getsockopt, recvmsg, setsockopt, sockopt};
use nix::sys::time::{TimeSpec, TimeVal};
use sensor_core::engine::Engine;
use sensor_core::report::Report;
use sensor_core::time::Time;

use super::nic::Nic;
use crate::capture::{CapturedFrame, Decoder, packet_socket};
use crate::config::Config;

const SOCKET_BYTES: usize = 8 << 20;
const MAX_FRAME_LEN: usize = 64 << 10;
const RECEIVE_TIMEOUT: TimeVal = TimeVal::new(0, 50_000);

pub struct TrafficSample {
    pub report: Report,
    pub duration: Duration,
    /// Frames that came faster than the socket was read.
    pub skipped: u64,
    /// By the card's count, which includes frames that an XDP program took.
    pub received: u64,
}

pub fn listen(nic: &Nic, duration: Duration) -> Result<TrafficSample> {
    let failed = || format!("cannot listen on {}", nic.name);
    let received_before = Nic::find(&nic.name)?.status.received;
    let socket = open(nic.status.index).with_context(failed)?;
    let mut engine = Engine::keeping_ended(&Config::default().core());
    let mut decoder = Decoder::default();
    let mut buffer = vec![0; MAX_FRAME_LEN];
    let mut control = nix::cmsg_space!(TimeSpec);
    eprintln!("listening on {} for {}", nic.name, humantime::format_duration(duration));
    let start = Instant::now();
    while start.elapsed() < duration {
        match receive(&socket, &mut buffer, &mut control) {
            Ok((at, len)) => {
                decoder.observe(&mut engine, CapturedFrame::ethernet(at, &buffer[..len]))
            }
            Err(Errno::EAGAIN | Errno::EINTR) => {}
            Err(errno) => return Err(errno).with_context(failed),
        }
    }
    decoder.finish(&mut engine);
    decoder.send_totals(&mut engine, Time::default());
    engine.finish();
    Ok(TrafficSample {
        report: engine.snapshot(),
        duration,
        skipped: getsockopt(&socket, packet_socket::Statistics)
            .with_context(failed)?
            .tp_drops
            .into(),
        received: Nic::find(&nic.name)?.status.received.saturating_sub(received_before),
    })
}

fn open(index: u32) -> nix::Result<OwnedFd> {
    let socket = packet_socket::open()?;
    // Without CAP_NET_ADMIN, the host's limit applies.
    setsockopt(&socket, sockopt::RcvBufForce, &SOCKET_BYTES)
        .or_else(|_| setsockopt(&socket, sockopt::RcvBuf, &SOCKET_BYTES))?;
    setsockopt(&socket, sockopt::ReceiveTimestampns, &true)?;
    setsockopt(&socket, sockopt::ReceiveTimeout, &RECEIVE_TIMEOUT)?;
    // The sensor does not see outgoing frames either. Old kernels lack this option.
    let _ = setsockopt(&socket, packet_socket::IgnoreOutgoing, &true);
    packet_socket::bind(&socket, index, libc::ETH_P_ALL as u16)?;
    packet_socket::set_promiscuous(&socket, index)?;
    Ok(socket)
}

/// Uses the kernel's timestamp. With the time of reading, repeated packets in a backlog would seem
/// so close together that they would count as the mirror's duplicates.
fn receive(socket: &OwnedFd, buffer: &mut [u8], control: &mut [u8]) -> nix::Result<(Time, usize)> {
    let mut slices = [IoSliceMut::new(buffer)];
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut slices, Some(control), MsgFlags::empty())?;
    match message.cmsgs()?.next() {
        Some(ControlMessageOwned::ScmTimestampns(at)) => {
            Ok((Time(0) + Duration::from(at), message.bytes))
        }
        _ => Err(Errno::ENOMSG),
    }
}
