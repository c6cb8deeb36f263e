//! Standard error behind a queue: a stopped terminal or a stuck journal costs lines, not sensing.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

const QUEUED_LINES: usize = 4096;

static QUEUE: OnceLock<SyncSender<Vec<u8>>> = OnceLock::new();
static ACCEPTED: AtomicU64 = AtomicU64::new(0);
static WRITTEN: AtomicU64 = AtomicU64::new(0);
static BLOCKED: AtomicU64 = AtomicU64::new(0);

/// Each write is one whole line.
pub struct Output;

impl Write for Output {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Some(queue) = QUEUE.get() else { return io::stderr().write(line) };
        let count = if queue.try_send(line.to_vec()).is_ok() { &ACCEPTED } else { &BLOCKED };
        count.fetch_add(1, Relaxed);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Until this, lines are written directly: no thread may start before the capabilities are dropped.
pub fn detach() -> Result<()> {
    let (queue, lines) = sync_channel(QUEUED_LINES);
    let thread = std::thread::Builder::new().name("log".to_owned());
    thread.spawn(|| write_out(lines)).context("cannot start the log's thread")?;
    QUEUE.get_or_init(|| queue);
    Ok(())
}

fn write_out(lines: Receiver<Vec<u8>>) {
    for line in lines {
        if io::stderr().write_all(&line).is_err() {
            BLOCKED.fetch_add(1, Relaxed);
        }
        WRITTEN.fetch_add(1, Relaxed);
    }
}

/// Waits, at most for `patience`, until what was logged so far is written.
pub fn flush(patience: Duration) {
    let (start, accepted) = (Instant::now(), ACCEPTED.load(Relaxed));
    while WRITTEN.load(Relaxed) < accepted && start.elapsed() < patience {
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub fn lines_blocked() -> u64 {
    BLOCKED.load(Relaxed)
}
