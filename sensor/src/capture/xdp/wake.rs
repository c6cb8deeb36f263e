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
    /// `None` without an XDP program.
    program: Option<FromProgram>,
}

struct FromProgram {
    buffer: Mutex<RingBuf<MapData>>,
    fd: OwnedFd,
    pool: Arc<Pool>,
}

impl Wakeups {
    pub fn new(shards: usize) -> nix::Result<Wakeups> {
        let wakers = (0..shards).map(|_| Waker::new()).collect::<nix::Result<_>>()?;
        Ok(Wakeups { wakers, program: None })
    }

    pub fn listen_to(&mut self, buffer: RingBuf<MapData>, pool: Arc<Pool>) -> std::io::Result<()> {
        let fd = buffer.as_fd().try_clone_to_owned()?;
        self.program = Some(FromProgram { buffer: Mutex::new(buffer), fd, pool });
        Ok(())
    }

    /// Sleeps until the reader of `shard` is woken, until a socket has a frame, or for `timeout`.
    pub fn sleep<'a>(
        &'a self,
        shard: usize,
        sockets: impl Iterator<Item = BorrowedFd<'a>>,
        timeout: Duration,
    ) {
        let (own, start) = (&self.wakers[shard].0, Instant::now());
        let all = [own.as_fd()].into_iter().chain(sockets);
        let all = all.chain(self.program.as_ref().map(|it| it.fd.as_fd()));
        let mut all: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let is_ready = |fd: &PollFd| fd.any() != Some(false);
        let program_at = all.len() - usize::from(self.program.is_some());
        // A signal only ends the sleep early.
        while let Some(left) = timeout.checked_sub(start.elapsed())
            && ppoll(&mut all, Some(left.into()), None).is_ok_and(|ready| ready > 0)
        {
            let program = self.program.as_ref().filter(|_| is_ready(&all[program_at]));
            let must_end = program.is_some_and(|program| self.pass_on(shard, program));
            if is_ready(&all[0]) {
                let _ = own.read();
            }
            if must_end || all[..program_at].iter().any(is_ready) {
                return;
            }
        }
    }

    /// Empties the buffer, and wakes the other readers. Returns whether `shard` must stop sleeping.
    fn pass_on(&self, shard: usize, FromProgram { buffer, pool, .. }: &FromProgram) -> bool {
        let Ok(mut buffer) = buffer.try_lock() else { return true };
        while buffer.next().is_some() {}
        drop(buffer);
        for other in (0..pool.size.shards).filter(|&it| it != shard && pool.is_filling(it)) {
            self.wakers[other].wake();
        }
        pool.is_filling(shard)
    }
}
