//! Starts and ends the links thread, and carries the readers' requests to it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use anyhow::{Context, Result, bail};
use sensor_ebpf::SessionKey;

use super::{Links, STATUS_INTERVAL};

/// Requests pile up only while the thread waits for the kernel's RTNL lock.
const MAX_REQUESTS: usize = 1 << 20;

pub enum Request {
    Track(SessionKey),
    Forget(SessionKey),
    Stop,
}

#[derive(Default)]
pub struct Flags {
    /// Whether an AF_XDP frame has come without a timestamp.
    pub lacks_timestamps: AtomicBool,
    /// Whether a request did not fit in the queue.
    pub lost_request: AtomicBool,
    queued_requests: AtomicUsize,
    error: OnceLock<String>,
}

/// Dropping this ends the thread, which detaches the program.
pub struct LinksThread {
    pub flags: Arc<Flags>,
    requests: Sender<Request>,
    thread: Option<JoinHandle<()>>,
}

impl LinksThread {
    pub fn start(mut links: Links) -> Result<LinksThread> {
        let (flags, (requests, received)) = (Arc::<Flags>::default(), channel());
        let own_flags = flags.clone();
        let work = move || {
            if let Err(error) = run(&mut links, &received, &own_flags) {
                own_flags.error.get_or_init(|| format!("{error:#}"));
            }
        };
        let thread = std::thread::Builder::new().name("links".to_owned()).spawn(work);
        let thread = Some(thread.context("cannot start the links thread")?);
        Ok(LinksThread { flags, requests, thread })
    }

    pub fn request(&self, request: Request) {
        if self.flags.queued_requests.load(Ordering::Relaxed) >= MAX_REQUESTS {
            return self.flags.lost_request.store(true, Ordering::Relaxed);
        }
        self.flags.queued_requests.fetch_add(1, Ordering::Relaxed);
        // If the thread has ended, `check` says why.
        let _ = self.requests.send(request);
    }

    /// Fails if the thread has ended.
    pub fn check(&self) -> Result<()> {
        if self.thread.as_ref().is_some_and(JoinHandle::is_finished) {
            let panicked = "the links thread panicked; this is a bug, please report it";
            bail!("{}", self.flags.error.get().map_or(panicked, String::as_str));
        }
        Ok(())
    }
}

impl Drop for LinksThread {
    fn drop(&mut self) {
        let _ = self.requests.send(Request::Stop);
        // A panic has been logged already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn run(links: &mut Links, requests: &Receiver<Request>, flags: &Flags) -> Result<()> {
    loop {
        let due = links.poll(flags)? + STATUS_INTERVAL;
        // If a poll took the whole interval, requests still get some time.
        let due = due.max(links.clock.now() + STATUS_INTERVAL / 10);
        while let left = due.since(links.clock.now())
            && !left.is_zero()
        {
            match requests.recv_timeout(left) {
                Ok(Request::Track(session)) => links.track(session),
                Ok(Request::Forget(session)) => links.forget(session),
                Ok(Request::Stop) => return Ok(()),
                Err(_) => continue,
            }
            flags.queued_requests.fetch_sub(1, Ordering::Relaxed);
        }
    }
}
