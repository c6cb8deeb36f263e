//! Reads the frames of one AF_XDP receive queue.
#![allow(unsafe_code, reason = "the frames are in memory that is shared with the kernel")]

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;

use xdpilone::xdp::XdpDesc;

use super::socket::{CHUNK_BYTES, XdpSocket};
use crate::capture::xdp::frame_queue::FrameQueue;

pub struct RxQueue {
    socket: XdpSocket,
    /// Chunks that have not been read yet, each with its frame's timestamp.
    received: VecDeque<(u64, XdpDesc)>,
    /// Chunks that have been read, and go back to the kernel in `release`.
    consumed: Vec<u64>,
    /// Holds a frame that spans several chunks.
    joined: Vec<u8>,
    last_timestamp: u64,
    /// Whether the last chunk received is not its frame's last.
    is_in_chain: bool,
    /// Whether the last refresh found frames.
    was_busy: bool,
    /// Whether the interface is gone. Frames that were received can still be read.
    is_closed: bool,
    /// Whether any frame has come without a timestamp from the XDP program.
    lacks_timestamps: bool,
    dropped: u64,
}

fn continues(descriptor: &XdpDesc) -> bool {
    descriptor.options & libc::XDP_PKT_CONTD != 0
}

impl RxQueue {
    pub(super) fn new(socket: XdpSocket) -> RxQueue {
        RxQueue {
            socket,
            received: VecDeque::new(),
            consumed: Vec::new(),
            joined: Vec::new(),
            last_timestamp: 0,
            is_in_chain: false,
            was_busy: false,
            is_closed: false,
            lacks_timestamps: false,
            dropped: 0,
        }
    }
}

impl FrameQueue for RxQueue {
    /// A frame without a timestamp gets `fallback`.
    fn refresh(&mut self, fallback: u64) -> f64 {
        let known = self.received.len();
        let mut arrived = self.socket.rx.receive(self.socket.chunks);
        self.received.extend(arrived.by_ref().map(|descriptor| (0, descriptor)));
        arrived.release();
        drop(arrived);
        for (timestamp, descriptor) in self.received.range_mut(known..) {
            if !std::mem::replace(&mut self.is_in_chain, continues(descriptor)) {
                // SAFETY: the chunk has just been received from this socket.
                let carried = unsafe { self.socket.take_timestamp(descriptor) };
                self.lacks_timestamps |= carried.is_none();
                self.last_timestamp = carried.unwrap_or(fallback.max(self.last_timestamp));
            }
            *timestamp = self.last_timestamp;
        }
        self.was_busy = !self.received.is_empty();
        self.received.len() as f64 / f64::from(self.socket.chunks)
    }

    fn release(&mut self) {
        self.socket.refill(&mut self.consumed);
    }

    /// The timestamp of the next frame, once all of its chunks have arrived.
    #[inline]
    fn next_timestamp(&self) -> Option<u64> {
        self.received.iter().find(|(_, chunk)| !continues(chunk)).map(|&(timestamp, _)| timestamp)
    }

    #[inline]
    fn take(&mut self) -> (&[u8], usize) {
        self.joined.clear();
        while let Some((_, chunk)) = self.received.pop_front() {
            self.consumed.push(chunk.addr & !u64::from(CHUNK_BYTES - 1));
            // SAFETY: the chunk came from this socket, and goes back only in `release`.
            let bytes = unsafe { self.socket.bytes(&chunk) };
            if self.joined.is_empty() && !continues(&chunk) {
                return (bytes, bytes.len());
            }
            self.joined.extend_from_slice(bytes);
            if !continues(&chunk) {
                break;
            }
        }
        (&self.joined, self.joined.len())
    }

    /// An idle queue drops none, which saves a system call.
    fn newly_dropped(&mut self) -> nix::Result<u64> {
        if !self.is_busy() {
            return Ok(0);
        }
        let total = self.socket.dropped()?;
        Ok(total - std::mem::replace(&mut self.dropped, total))
    }

    fn is_busy(&self) -> bool {
        self.was_busy || self.socket.rx.available() > 0
    }

    fn fill(&self) -> f64 {
        let used = self.received.len() as f64 + f64::from(self.socket.rx.available());
        used / f64::from(self.socket.chunks)
    }

    fn close(&mut self) {
        self.is_closed = true;
    }

    fn lacks_timestamps(&self) -> bool {
        self.lacks_timestamps
    }

    fn open_fd(&self) -> Option<BorrowedFd<'_>> {
        (!self.is_closed).then(|| self.socket.fd())
    }
}
