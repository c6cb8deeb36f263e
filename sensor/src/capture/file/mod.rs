//! Capture files, read as streams and merged by time.

mod format;
mod input;
mod pcap;
mod pcapng;
mod reader;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use self::reader::{Next, Reader};
use super::{Note, Sink};
use crate::report::Warning;
use crate::time::Time;

/// Where a reader stands in the merge: the time of its next frame, then its index.
type Turn = (Time, usize);

pub struct Files {
    readers: Vec<Reader>,
    /// The reader that gave the last frame. It stays out of the queue while it is the earliest.
    current: Option<usize>,
    /// Readers whose first frame has not been looked at.
    unstarted: Vec<usize>,
    queue: BinaryHeap<Reverse<Turn>>,
    warnings: Vec<Warning>,
    last_time: Time,
}

/// How much of the input has been read, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub read: u64,
    /// Unknown if an input is a pipe.
    pub total: Option<u64>,
}

impl Files {
    /// Opens every file and reads its header. `-` is standard input.
    pub fn open(paths: &[PathBuf]) -> Result<Files> {
        ensure!(
            paths.iter().filter(|path| input::is_stdin(path)).count() <= 1,
            "standard input can be read only once: give `-` once"
        );
        Ok(Files {
            readers: paths.iter().map(|path| Reader::open(path)).collect::<Result<_>>()?,
            current: None,
            unstarted: (0..paths.len()).collect(),
            queue: BinaryHeap::new(),
            warnings: Vec::new(),
            last_time: Time::default(),
        })
    }

    /// The time of the next frame, or none at the end. On a pipe, this waits for the frame.
    pub fn next_time(&mut self) -> Result<Option<Time>> {
        while let Some(index) = self.current.take().or_else(|| self.unstarted.pop()) {
            let reader = &mut self.readers[index];
            match reader.wait_for_frame()? {
                Some(at) => self.queue.push(Reverse((at, index))),
                None => self.warnings.extend(reader.take_warning()),
            }
        }
        Ok(self.queue.peek().map(|&Reverse((at, _))| at))
    }

    /// Hands on up to `most_frames` frames. It waits for the first of them only, so on a pipe the
    /// caller gets to act on all that have arrived. False once the input has ended and every
    /// warning has gone to the sink.
    pub fn feed(&mut self, sink: &mut impl Sink, most_frames: usize) -> Result<bool> {
        let mut left = most_frames;
        loop {
            let more = self.next_time()?.is_some();
            for warning in self.warnings.drain(..) {
                sink.note(self.last_time, Note::Warning(warning));
            }
            if !more || left == 0 {
                return Ok(more);
            }
            if !self.feed_earliest(sink, &mut left)? {
                return Ok(true);
            }
        }
    }

    /// Feeds from the earliest reader, for as long as it is that. True if another's turn has come.
    fn feed_earliest(&mut self, sink: &mut impl Sink, left: &mut usize) -> Result<bool> {
        let Some(Reverse((_, index))) = self.queue.pop() else { return Ok(false) };
        self.current = Some(index);
        let rival = self.queue.peek().map_or((Time::NEVER, usize::MAX), |turn| turn.0);
        let reader = &mut self.readers[index];
        while *left > 0 {
            match reader.peek()? {
                Next::Frame(frame) if (frame.at, index) < rival => {
                    reader.deliver(frame, sink);
                    self.last_time = frame.at;
                    *left -= 1;
                }
                Next::Frame(_) | Next::End => return Ok(true),
                Next::Unread => break,
            }
        }
        Ok(false)
    }

    pub fn progress(&self) -> Progress {
        let inputs = || self.readers.iter().map(Reader::input);
        Progress {
            read: inputs().map(|input| input.position()).sum(),
            total: inputs().map(|input| input.size()).sum(),
        }
    }
}
