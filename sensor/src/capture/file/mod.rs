//! Capture files, read as streams and merged by time.

mod bad_timestamps;
mod buffered;
mod compression;
mod erf;
mod format;
mod input;
mod interface_sorter;
mod link_type;
mod output;
mod pcap;
mod pcapng;
mod reader;
mod record;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use sensor_core::observation::{Sink, Warning};
use sensor_core::report::StampKind;
use sensor_core::time::Time;

pub use self::format::is_capture;
use self::output::MergedOutput;
use self::reader::{FileReader, Next};
use super::Decoder;
use crate::config::CaptureConfig;

/// Orders the files in the merge: the time of the next frame, then the file's index.
type MergeKey = (Time, usize);

pub struct Files {
    paths: Vec<PathBuf>,
    /// By index. A regular file is open only from its first frame to its last, so that any number
    /// of rotated ones can be read.
    open: BTreeMap<usize, FileReader>,
    /// The file that gave the last frame. It stays out of the queue while it is the earliest.
    current: Option<usize>,
    /// Open files whose first frame has not been looked at.
    unstarted: Vec<usize>,
    queue: BinaryHeap<Reverse<MergeKey>>,
    output: MergedOutput,
    /// Warnings and drops from the files, which have not gone to the sink yet.
    warnings: Vec<Warning>,
    dropped: u64,
    /// Counts only the files that have been closed.
    progress: ReadProgress,
}

/// How much of the input has been read, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct ReadProgress {
    pub read: u64,
    /// Unknown if an input is a pipe.
    pub total: Option<u64>,
}

impl Files {
    /// Checks the start of every file. `-` is standard input.
    pub fn open(paths: &[PathBuf]) -> Result<Files> {
        ensure!(
            paths.iter().filter(|path| input::is_stdin(path)).count() <= 1,
            "standard input can be read only once: give `-` once"
        );
        let mut total = Some(0);
        let mut starts = Vec::with_capacity(paths.len());
        for path in paths {
            let mut reader = FileReader::open(path)?;
            let size = reader.input.size;
            total = total.zip(size).map(|(total, size)| total + size);
            starts.push(match size {
                Some(_) => (reader.wait_for_frame()?.unwrap_or_default(), path, None),
                None => (Time::default(), path, Some(Box::new(reader))),
            });
        }
        // In order of their first frames, so that an earlier file wins a tie between two frames.
        starts.sort_by_key(|&(first, path, _)| (first, path));
        let mut files = Files {
            paths: starts.iter().map(|&(_, path, _)| path.clone()).collect(),
            open: BTreeMap::new(),
            current: None,
            unstarted: Vec::new(),
            queue: BinaryHeap::new(),
            output: MergedOutput::default(),
            warnings: Vec::new(),
            dropped: 0,
            progress: ReadProgress { read: 0, total },
        };
        for (index, (first, _, pipe)) in starts.into_iter().enumerate() {
            match pipe {
                Some(reader) => {
                    files.open.insert(index, *reader);
                    files.unstarted.push(index);
                }
                None => files.queue.push(Reverse((first, index))),
            }
        }
        Ok(files)
    }

    /// Applies the filters and the timestamps of `[capture]`.
    pub fn filtered(mut self, config: &CaptureConfig) -> Files {
        self.output.decoder = Decoder::new(config);
        self
    }

    /// Takes the times from the switch's stamps, and filters nothing.
    pub fn timed_by(self, timestamps: Option<StampKind>) -> Files {
        self.filtered(&CaptureConfig { timestamps, ..CaptureConfig::default() })
    }

    /// The time of the next frame, or none at the end. On a pipe, this waits for the frame.
    pub fn next_time(&mut self) -> Result<Option<Time>> {
        loop {
            while let Some(index) = self.current.take().or_else(|| self.unstarted.pop()) {
                self.enqueue(index)?;
            }
            let Some(&Reverse((at, index))) = self.queue.peek() else { return Ok(None) };
            if let Some(reader) = self.open.get(&index) {
                return Ok(Some(self.output.steady_time(at, reader.tolerance())));
            }
            self.open.insert(index, FileReader::open(&self.paths[index])?);
            self.queue.pop();
            self.unstarted.push(index);
        }
    }

    /// Queues an open file by the time of its next frame, or closes it at its end.
    fn enqueue(&mut self, index: usize) -> Result<()> {
        let Some(reader) = self.open.get_mut(&index) else { return Ok(()) };
        let next = reader.wait_for_frame()?;
        self.warnings.append(&mut reader.warnings);
        if let Some(at) = next {
            self.queue.push(Reverse((at, index)));
        } else {
            self.dropped = self.dropped.saturating_add(reader.dropped);
            self.progress.read += reader.input.position();
            self.open.remove(&index);
        }
        Ok(())
    }

    /// Sends up to `max_frames` frames to `sink`. It waits only for the first, so that a slow pipe
    /// does not block the caller. Returns false once the input and all warnings have been sent.
    pub fn feed(&mut self, sink: &mut impl Sink, max_frames: usize) -> Result<bool> {
        let mut left = max_frames;
        loop {
            let more = self.next_time()?.is_some();
            if !more {
                self.output.decoder.finish(sink);
            }
            self.send_notes(sink);
            if !more || left == 0 {
                return Ok(more);
            }
            if !self.feed_earliest(sink, &mut left)? {
                return Ok(true);
            }
        }
    }

    fn send_notes(&mut self, sink: &mut impl Sink) {
        self.output.warn_of_truncation(sink);
        self.output.send_totals(sink);
        for warning in self.warnings.drain(..) {
            self.output.warn(warning, sink);
        }
        if self.dropped > 0 {
            self.output.note_drops(std::mem::take(&mut self.dropped), sink);
        }
    }

    /// Feeds from the earliest file. Returns true if it stops because another file is now earlier.
    fn feed_earliest(&mut self, sink: &mut impl Sink, left: &mut usize) -> Result<bool> {
        let Some(Reverse((_, index))) = self.queue.pop() else { return Ok(false) };
        self.current = Some(index);
        let next_file = self.queue.peek().map_or((Time::NEVER, usize::MAX), |turn| turn.0);
        let Some(reader) = self.open.get_mut(&index) else { return Ok(true) };
        while *left > 0 {
            match reader.peek()? {
                Next::Frame(at) if (at, index) < next_file => {
                    reader.deliver(|packet| self.output.deliver(packet, sink));
                    *left -= 1;
                    *left -= reader.deliver_buffered(next_file.0, *left, &mut self.output, sink);
                }
                Next::Frame(_) | Next::End => return Ok(true),
                Next::NeedsInput => break,
            }
        }
        Ok(false)
    }

    pub fn progress(&self) -> ReadProgress {
        let in_open: u64 = self.open.values().map(|reader| reader.input.position()).sum();
        ReadProgress { read: self.progress.read + in_open, ..self.progress }
    }
}
