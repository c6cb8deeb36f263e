//! Reads the frames of one packet socket in order, and says how far they are complete.

use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::socket::{getsockopt, sockopt};

use super::block::{self, Cursor, Frame};
use super::ring::Ring;
use super::times::SteadyTimes;
use crate::capture::packet_socket;
use crate::capture::xdp::clock::Clock;
use crate::capture::xdp::frame_queue::FrameQueue;

pub struct PacketQueue {
    ring: Ring,
    /// How many of the ring's collected blocks have been begun. `cursor` is in the last of them.
    begun: usize,
    cursor: Cursor,
    /// The next frame, with its timestamp.
    next: Option<(u64, Frame)>,
    scratch: Vec<u8>,
    clock: Clock,
    times: SteadyTimes,
    complete_until: u64,
}

impl PacketQueue {
    pub fn new(ring: Ring, clock: Clock) -> PacketQueue {
        PacketQueue {
            ring,
            begun: 0,
            cursor: Cursor::default(),
            next: None,
            scratch: Vec::new(),
            times: SteadyTimes::new(clock.origin.0, clock.now().0 - clock.origin.0),
            clock,
            complete_until: 0,
        }
    }

    #[inline]
    fn find_next(&mut self) {
        self.next = loop {
            if let Some(block) = self.begun.checked_sub(1).map(|it| self.ring.block(it))
                && let Some(frame) = self.cursor.next(block)
            {
                break Some((self.times.next(frame.time(block)), frame));
            }
            if self.begun == self.ring.held() {
                break None;
            }
            self.cursor = Cursor::new(self.ring.block(self.begun));
            self.begun += 1;
        };
    }
}

impl FrameQueue for PacketQueue {
    fn refresh(&mut self, present: u64) -> f64 {
        let has_later_frames = self.ring.collect();
        // The clocks are read after the ring, so they are newer than every frame that was found.
        if let Some(offset) = self.clock.step() {
            self.times.wall_clock_stepped(self.clock.origin.0.wrapping_add_signed(offset.0));
        }
        self.times.no_frame_after(self.clock.now().0 - self.clock.origin.0);
        if self.next.is_none() {
            self.find_next();
        }
        // The frames in the block that the kernel is filling cannot be read yet. The stream must
        // wait for them, or a packet would seem missing only because its block is not full.
        let last_block = self.ring.held().checked_sub(1).map(|it| self.ring.block(it));
        let found_until = last_block.map_or(0, |it| self.times.of(block::last_time(it)));
        self.complete_until =
            self.complete_until.max(if has_later_frames { found_until } else { present });
        if last_block.is_none() {
            self.times.no_frame_before(self.complete_until);
            // A link that goes down leaves an error on the socket, which would end every sleep.
            let _ = getsockopt(&self.ring.socket, sockopt::SocketError);
        }
        self.ring.held() as f64 / self.ring.blocks as f64
    }

    fn complete_until(&self) -> u64 {
        self.complete_until
    }

    #[inline]
    fn next_timestamp(&self) -> Option<u64> {
        self.next.map(|(timestamp, _)| timestamp)
    }

    #[inline]
    fn take(&mut self) -> (&[u8], usize) {
        let Some((_, frame)) = self.next else { return (&[], 0) };
        let block = self.begun - 1;
        self.find_next();
        frame.bytes(self.ring.block(block), &mut self.scratch)
    }

    fn release(&mut self) {
        let unfinished = usize::from(self.next.is_some());
        (unfinished..self.begun).for_each(|_| self.ring.release_first());
        self.begun = unfinished;
    }

    /// The kernel clears its count with each answer.
    fn newly_dropped(&mut self) -> nix::Result<u64> {
        Ok(getsockopt(&self.ring.socket, packet_socket::Statistics)?.tp_drops.into())
    }

    fn is_busy(&self) -> bool {
        self.next.is_some()
    }

    fn fill(&self) -> f64 {
        self.ring.handed_over() as f64 / self.ring.blocks as f64
    }

    fn open_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.ring.socket.as_fd())
    }
}
