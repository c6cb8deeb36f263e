//! The recent past, and the cuts that are made of it. It does no I/O and reads no clock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use sensor_core::time::{Time, WallOffset};

use super::pcapng;
use super::recording::{NOTE_BYTES, Recording, Refusal, State};
use crate::config::RecorderConfig;

const HOUR: Duration = Duration::from_secs(3600);
/// Further causes prolong a recording, up to this many times `after`.
const MAX_AFTERS: u32 = 5;
const MAX_CAUSES: usize = 20;
/// Each holds on to its memory until it is written.
const MAX_UNSAVED: usize = 2;

/// Frames in a row, as they will stand in a file.
#[derive(Clone)]
pub struct Block {
    pub first: Time,
    pub last: Time,
    pub frames: u64,
    pub bytes: Arc<[u8]>,
}

#[derive(Clone)]
pub struct Cut {
    pub recording: Recording,
    pub blocks: Vec<Block>,
}

struct Open {
    cut: Cut,
    ends: Time,
    ends_at_latest: Time,
}

#[derive(Default)]
pub struct Reel {
    config: RecorderConfig,
    blocks: VecDeque<Block>,
    bytes: usize,
    now: Time,
    clock: WallOffset,
    has_ended: bool,
    /// When the recordings of the last hour began.
    starts: VecDeque<Time>,
    open: Option<Open>,
    /// For the writer, oldest first.
    pub finished: VecDeque<Cut>,
}

impl Reel {
    pub fn new(config: &RecorderConfig) -> Reel {
        Reel { config: config.clone(), ..Reel::default() }
    }

    pub fn push(&mut self, block: Block) {
        let most_bytes = 2 * self.config.max_memory_bytes as u64 - NOTE_BYTES;
        if let Some(Open { cut, ends, .. }) = &mut self.open {
            if block.first <= *ends && cut.recording.bytes + block.bytes.len() as u64 <= most_bytes
            {
                cut.add(&block, self.clock);
            } else {
                self.close();
            }
        }
        self.bytes += block.bytes.len();
        self.blocks.push_back(block);
        self.trim();
    }

    /// Every frame up to `now` has been pushed.
    pub fn advance(&mut self, now: Time, clock: WallOffset) {
        (self.now, self.clock) = (now, clock);
        if self.open.as_ref().is_some_and(|open| open.ends <= now) {
            self.close();
        }
        self.trim();
    }

    /// No more frames will come, so nothing waits for them.
    pub fn end(&mut self) {
        self.has_ended = true;
        self.close();
    }

    pub fn freeze(
        &mut self,
        cause: &str,
        is_taken: impl Fn(&str) -> bool,
    ) -> Result<Recording, Refusal> {
        let mut open = match self.open.take() {
            Some(open) => open,
            None => self.begin(is_taken)?,
        };
        open.ends = open.ends_at_latest.min(self.now + self.config.after);
        let causes = &mut open.cut.recording.causes;
        if causes.len() < MAX_CAUSES && !causes.iter().any(|known| known == cause) {
            causes.push(cause.to_owned());
        }
        let recording = open.cut.recording.clone();
        self.open = Some(open);
        if self.has_ended {
            self.close();
        }
        Ok(recording)
    }

    /// Oldest first.
    pub fn unsaved(&self) -> impl DoubleEndedIterator<Item = &Recording> {
        let open = self.open.iter().map(|open| &open.cut);
        self.finished.iter().chain(open).map(|cut| &cut.recording)
    }

    fn begin(&mut self, is_taken: impl Fn(&str) -> bool) -> Result<Open, Refusal> {
        let now = self.now;
        self.starts.retain(|&start| now.since(start) < HOUR);
        if self.starts.len() >= self.config.max_per_hour {
            return Err(Refusal::TooOften { wait: (self.starts[0] + HOUR).since(now) });
        }
        if self.finished.len() >= MAX_UNSAVED {
            return Err(Refusal::DiskBusy);
        }
        self.starts.push_back(now);
        let at = self.clock.wall(now);
        let second = at.timestamp().strftime("%Y%m%dT%H%M%SZ").to_string();
        let id = (1..)
            .map(|nth| if nth == 1 { second.clone() } else { format!("{second}-{nth}") })
            .find(|id| !is_taken(id) && self.unsaved().all(|other| other.id != *id))
            .unwrap_or_default();
        let recording = Recording {
            url: format!("/api/v1/recordings/{id}.pcapng"),
            id,
            state: State::Recording,
            error: None,
            causes: Vec::new(),
            triggered_at: at,
            from: at,
            until: at,
            frames: 0,
            bytes: pcapng::head().len() as u64,
            headers_only: self.config.headers_only,
        };
        let mut cut = Cut { recording, blocks: Vec::new() };
        self.blocks.iter().for_each(|block| cut.add(block, self.clock));
        Ok(Open { cut, ends: now, ends_at_latest: now + self.config.after * MAX_AFTERS })
    }

    fn close(&mut self) {
        self.finished.extend(self.open.take().map(|open| open.cut));
    }

    fn trim(&mut self) {
        while let Some(oldest) = self.blocks.front()
            && (self.bytes > self.config.max_memory_bytes
                || oldest.last + self.config.before < self.now)
        {
            self.bytes -= oldest.bytes.len();
            self.blocks.pop_front();
        }
    }
}

impl Cut {
    fn add(&mut self, block: &Block, clock: WallOffset) {
        let recording = &mut self.recording;
        if self.blocks.is_empty() {
            recording.from = clock.wall(block.first);
        }
        recording.until = clock.wall(block.last);
        recording.frames += block.frames;
        recording.bytes += block.bytes.len() as u64;
        self.blocks.push(block.clone());
    }
}
