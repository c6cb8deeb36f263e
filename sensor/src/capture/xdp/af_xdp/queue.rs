//! The frames of one receive queue, read as a ring's packets are.
#![allow(unsafe_code, reason = "the frames are in memory that is shared with the kernel")]

use std::collections::VecDeque;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use xdpilone::xdp::XdpDesc;

use super::socket::{CHUNK, Socket};

pub struct Queue {
    socket: Socket,
    /// Chunks that have not been handed on, each with its frame's stamp.
    received: VecDeque<(u64, XdpDesc)>,
    /// Chunks to give back.
    spent: Vec<u64>,
    /// Room to put a frame together that spans chunks.
    joined: Vec<u8>,
    last_stamp: u64,
    /// Whether the last chunk received is not its frame's last.
    is_in_chain: bool,
    /// Whether the last refresh found frames.
    was_busy: bool,
    /// Whether the interface is gone. Frames that were received can still be read.
    pub is_retired: bool,
    /// Whether any frame has come without a timestamp from the XDP program.
    pub lacks_stamps: bool,
    dropped: u64,
}

fn continues(descriptor: &XdpDesc) -> bool {
    descriptor.options & libc::XDP_PKT_CONTD != 0
}

impl Queue {
    pub(super) fn new(socket: Socket) -> Queue {
        Queue {
            socket,
            received: VecDeque::new(),
            spent: Vec::new(),
            joined: Vec::new(),
            last_stamp: 0,
            is_in_chain: false,
            was_busy: false,
            is_retired: false,
            lacks_stamps: false,
            dropped: 0,
        }
    }

    /// Takes in what has arrived, and gives the share of the chunks that is in use. A frame that
    /// comes without a stamp gets `fallback`.
    pub fn refresh(&mut self, fallback: u64) -> f64 {
        let known = self.received.len();
        let mut arrived = self.socket.rx.receive(self.socket.chunks);
        self.received.extend(arrived.by_ref().map(|descriptor| (0, descriptor)));
        arrived.release();
        drop(arrived);
        for (stamp, descriptor) in self.received.range_mut(known..) {
            if !std::mem::replace(&mut self.is_in_chain, continues(descriptor)) {
                // SAFETY: the chunk has just been received from this socket.
                let carried = unsafe { self.socket.take_stamp(descriptor) };
                self.lacks_stamps |= carried.is_none();
                self.last_stamp = carried.unwrap_or(fallback.max(self.last_stamp));
            }
            *stamp = self.last_stamp;
        }
        self.was_busy = !self.received.is_empty();
        self.received.len() as f64 / f64::from(self.socket.chunks)
    }

    /// Gives the chunks that have been taken back to the kernel.
    pub fn release(&mut self) {
        self.socket.give(&mut self.spent);
    }

    /// The kernel's stamp on the next frame, once all of it has come.
    #[inline]
    pub fn next_stamp(&self) -> Option<u64> {
        self.received.iter().find(|(_, chunk)| !continues(chunk)).map(|&(stamp, _)| stamp)
    }

    /// The frame that [`Self::next_stamp`] has found.
    #[inline]
    pub fn take(&mut self) -> &[u8] {
        self.joined.clear();
        while let Some((_, chunk)) = self.received.pop_front() {
            self.spent.push(chunk.addr & !u64::from(CHUNK - 1));
            // SAFETY: the chunk came from this socket, and goes back only in `release`.
            let bytes = unsafe { self.socket.bytes(&chunk) };
            if self.joined.is_empty() && !continues(&chunk) {
                return bytes;
            }
            self.joined.extend_from_slice(bytes);
            if !continues(&chunk) {
                break;
            }
        }
        &self.joined
    }

    /// The frames lost since the last call. An empty queue loses none, and is not asked.
    pub fn newly_dropped(&mut self) -> nix::Result<u64> {
        if !self.is_busy() {
            return Ok(0);
        }
        let total = self.socket.dropped()?;
        Ok(total - std::mem::replace(&mut self.dropped, total))
    }

    pub fn is_busy(&self) -> bool {
        self.was_busy || self.socket.rx.available() > 0
    }
}

/// Sleeps until a frame arrives, or for `longest`.
pub fn wait_for_frames(queues: &[Queue], longest: Duration) {
    let open = queues.iter().filter(|queue| !queue.is_retired);
    let mut sockets: Vec<_> =
        open.map(|queue| PollFd::new(queue.socket.fd(), PollFlags::POLLIN)).collect();
    // A signal only ends the wait early.
    let _ = poll(&mut sockets, PollTimeout::try_from(longest).unwrap_or(PollTimeout::ZERO));
}
