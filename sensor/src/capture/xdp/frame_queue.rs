//! A source of whole frames for reader 0: an AF_XDP socket, or the ring of a packet socket.

use std::os::fd::BorrowedFd;

/// Timestamps are nanoseconds of `CLOCK_MONOTONIC`.
pub trait FrameQueue: Send {
    /// Collects the frames that have arrived, and returns the share of the queue that is in use.
    /// `present` was read before this call.
    fn refresh(&mut self, present: u64) -> f64;

    /// The last refresh has found every frame that is older than this.
    fn complete_until(&self) -> u64 {
        u64::MAX
    }

    fn next_timestamp(&self) -> Option<u64>;

    /// The frame that [`Self::next_timestamp`] has found, and its length on the wire.
    fn take(&mut self) -> (&[u8], usize);

    /// Lets the kernel reuse the memory of the frames that have been taken.
    fn release(&mut self);

    /// The frames dropped since the last call.
    fn newly_dropped(&mut self) -> nix::Result<u64>;

    /// Whether frames wait, so that a sleep on the socket would end at once.
    fn is_busy(&self) -> bool;

    /// The share of the queue that is in use.
    fn fill(&self) -> f64;

    /// The socket to sleep on, unless it is closed.
    fn open_fd(&self) -> Option<BorrowedFd<'_>>;

    /// Says that the interface is gone. A queue that can move to a new interface ignores this.
    fn close(&mut self) {}

    /// Whether any frame has come without a timestamp from the kernel.
    fn lacks_timestamps(&self) -> bool {
        false
    }
}
