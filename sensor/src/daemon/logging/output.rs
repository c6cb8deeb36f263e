//! Writes the log to standard error from its own thread. If the terminal or the journal blocks,
//! lines are dropped and the sensing goes on. This is not `tracing-appender`, because that starts
//! its thread at once, before the daemon has dropped its capabilities.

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
pub static LINES_BLOCKED: AtomicU64 = AtomicU64::new(0);

/// Each write is one whole line.
pub struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Some(queue) = QUEUE.get() else { return io::stderr().write(line) };
        let count = if queue.try_send(line.to_vec()).is_ok() { &ACCEPTED } else { &LINES_BLOCKED };
        count.fetch_add(1, Relaxed);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts the log's thread. Call it after dropping capabilities, because a thread keeps those that
/// it started with. Until then, lines are written directly.
pub fn start_thread() -> Result<()> {
    let (queue, lines) = sync_channel(QUEUED_LINES);
    let thread = std::thread::Builder::new().name("log".to_owned());
    thread.spawn(|| write_lines(lines)).context("cannot start the log's thread")?;
    QUEUE.get_or_init(|| queue);
    Ok(())
}

fn write_lines(lines: Receiver<Vec<u8>>) {
    for line in lines {
        if io::stderr().write_all(&line).is_err() {
            LINES_BLOCKED.fetch_add(1, Relaxed);
        }
        WRITTEN.fetch_add(1, Relaxed);
    }
}

/// Waits up to `timeout` until all lines logged so far are written.
pub fn flush(timeout: Duration) {
    let (start, accepted) = (Instant::now(), ACCEPTED.load(Relaxed));
    while WRITTEN.load(Relaxed) < accepted && start.elapsed() < timeout {
        std::thread::sleep(Duration::from_millis(2));
    }
}
