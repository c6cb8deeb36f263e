//! Captures whole frames through a packet socket with a `TPACKET_V3` ring. It needs no BPF program.

mod block;
mod queue;
mod ring;
mod times;

use std::os::fd::OwnedFd;

use anyhow::{Result, anyhow};
use nix::errno::Errno;
use queue::PacketQueue;
use ring::{BLOCK_BYTES, Ring};
use tracing::{info, warn};

use super::clock::Clock;
use super::frame_queue::FrameQueue;
use crate::config::{CaptureConfig, Verdict};

/// The kernel needs free blocks while the daemon reads the others.
const MIN_BLOCKS: usize = 4;

/// Opens one ring for each interface. Each comes with a handle to its socket, which is not bound.
pub fn open(
    interfaces: usize,
    config: &CaptureConfig,
    clock: &Clock,
) -> Result<Vec<(OwnedFd, Box<dyn FrameQueue>)>> {
    if config.verdict == Verdict::Drop {
        warn!(
            "capture.verdict = \"drop\" has no effect with --capture af-packet: the host gets \
             every frame"
        );
    }
    let blocks = (config.ring_bytes / interfaces.max(1) / BLOCK_BYTES).max(MIN_BLOCKS);
    info!("AF_PACKET with a ring of {} KiB for each interface", (blocks * BLOCK_BYTES) >> 10);
    let open_one = |_| {
        let ring = Ring::open(blocks).map_err(explain)?;
        let socket = ring.socket.try_clone()?;
        Ok((socket, Box::new(PacketQueue::new(ring, clock.clone())) as Box<dyn FrameQueue>))
    };
    (0..interfaces).map(open_one).collect()
}

/// Tests whether the kernel gives a ring. No frame is captured.
pub fn try_packet_ring() -> Result<()> {
    Ring::open(MIN_BLOCKS).map(drop).map_err(explain)
}

fn explain(errno: Errno) -> anyhow::Error {
    let remedy = match errno {
        Errno::ENOMEM | Errno::ENOBUFS | Errno::EAGAIN => "lower capture.ring_bytes",
        Errno::EPERM | Errno::EACCES | Errno::EAFNOSUPPORT => "allow the address family AF_PACKET",
        _ => "see dmesg, or use --capture xdp",
    };
    anyhow!("cannot open a packet socket with a ring ({errno}): {remedy}")
}
