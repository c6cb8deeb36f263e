//! Wakes a sleeping reader: from another thread, or from the XDP program when a shard's rings fill.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use aya::maps::{MapData, RingBuf};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::pool::Pool;

/// Ends a reader's current sleep, or else its next one.
#[derive(Clone)]
pub struct Waker(Arc<EventFd>);

impl Waker {
    pub(super) fn new() -> nix::Result<Waker> {
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Waker(Arc::new(event)))
    }

    pub fn wake(&self) {
        // This fails only if the count is at its limit, and the reader then wakes anyway.
        let _ = self.0.write(1);
    }
}

/// The XDP program has one buffer for all shards. The first reader that sees a record in it wakes
/// the readers that have work.
pub struct Wakeups {
    /// By shard.
    pub wakers: Vec<Waker>,
    buffer: Mutex<RingBuf<MapData>>,
    buffer_fd: OwnedFd,
}

impl Wakeups {
    pub fn new(buffer: RingBuf<MapData>, shards: usize) -> anyhow::Result<Wakeups> {
        Ok(Wakeups {
            wakers: (0..shards).map(|_| Waker::new()).collect::<nix::Result<_>>()?,
            buffer_fd: buffer.as_fd().try_clone_to_owned()?,
            buffer: Mutex::new(buffer),
        })
    }

    /// Sleeps until the reader of `shard` is woken, until a socket has a frame, or for `timeout`.
    pub fn sleep<'a>(
        &'a self,
        shard: usize,
        pool: &Pool,
        sockets: impl Iterator<Item = BorrowedFd<'a>>,
        timeout: Duration,
    ) {
        let (own, start) = (&self.wakers[shard].0, Instant::now());
        let all = [self.buffer_fd.as_fd(), own.as_fd()].into_iter().chain(sockets);
        let mut all: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let is_ready = |fd: &PollFd| fd.any() != Some(false);
        // A signal only ends the sleep early.
        while let Some(left) = timeout.checked_sub(start.elapsed())
            && ppoll(&mut all, Some(left.into()), None).is_ok_and(|ready| ready > 0)
        {
            let must_end = is_ready(&all[0]) && self.pass_on(shard, pool);
            if is_ready(&all[1]) {
                let _ = own.read();
            }
            if must_end || all[1..].iter().any(is_ready) {
                return;
            }
        }
    }

    /// Empties the buffer, and wakes the other readers. Returns whether `shard` must stop sleeping.
    fn pass_on(&self, shard: usize, pool: &Pool) -> bool {
        let Ok(mut buffer) = self.buffer.try_lock() else { return true };
        while buffer.next().is_some() {}
        drop(buffer);
        for other in (0..pool.size.shards).filter(|&it| it != shard && pool.is_filling(it)) {
            self.wakers[other].wake();
        }
        pool.is_filling(shard)
    }
}
