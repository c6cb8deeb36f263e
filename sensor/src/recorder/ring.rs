//! The latest frames in memory, and the recordings taken from them. No I/O, and no clock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use sensor_core::time::{Time, WallOffset};

use super::recording::{METADATA_BYTES, Recording, State, TriggerError};
use crate::capture::pcapng_writer;
use crate::config::RecorderConfig;

const HOUR: Duration = Duration::from_secs(3600);
/// Further triggers extend a recording, up to this many times `after`.
const MAX_EXTENSION: u32 = 5;
const MAX_CAUSES: usize = 20;
/// Limited because an unsaved recording keeps its frames in memory.
const MAX_UNSAVED: usize = 2;

/// Consecutive frames, already encoded as pcapng.
#[derive(Clone)]
pub struct FrameBlock {
    pub first: Time,
    pub last: Time,
    pub frames: u64,
    pub bytes: Arc<[u8]>,
}

#[derive(Clone)]
pub struct UnsavedRecording {
    pub recording: Recording,
    pub blocks: Vec<FrameBlock>,
}

struct ActiveRecording {
    unsaved: UnsavedRecording,
    ends: Time,
    ends_at_latest: Time,
}

#[derive(Default)]
pub struct FrameRing {
    config: RecorderConfig,
    blocks: VecDeque<FrameBlock>,
    bytes: usize,
    now: Time,
    clock: WallOffset,
    has_ended: bool,
    /// When the recordings of the last hour began.
    starts: VecDeque<Time>,
    active: Option<ActiveRecording>,
    /// Recordings that have ended and wait to be saved, oldest first.
    pub finished: VecDeque<UnsavedRecording>,
}

impl FrameRing {
    pub fn new(config: &RecorderConfig) -> FrameRing {
        FrameRing { config: config.clone(), ..FrameRing::default() }
    }

    pub fn push(&mut self, block: FrameBlock) {
        let max_bytes = 2 * self.config.max_memory_bytes as u64 - METADATA_BYTES;
        if let Some(ActiveRecording { unsaved, ends, .. }) = &mut self.active {
            if block.first <= *ends
                && unsaved.recording.bytes + block.bytes.len() as u64 <= max_bytes
            {
                unsaved.add(&block, self.clock);
            } else {
                self.close();
            }
        }
        self.bytes += block.bytes.len();
        self.blocks.push_back(block);
        self.trim();
    }

    /// Call this once every frame up to `now` has been pushed.
    pub fn advance(&mut self, now: Time, clock: WallOffset) {
        (self.now, self.clock) = (now, clock);
        if self.active.as_ref().is_some_and(|active| active.ends <= now) {
            self.close();
        }
        self.trim();
    }

    /// Ends the active recording, because no more frames will come.
    pub fn end(&mut self) {
        self.has_ended = true;
        self.close();
    }

    pub fn trigger(
        &mut self,
        cause: &str,
        is_taken: impl Fn(&str) -> bool,
    ) -> Result<Recording, TriggerError> {
        let mut active = match self.active.take() {
            Some(active) => active,
            None => self.begin(is_taken)?,
        };
        active.ends = active.ends_at_latest.min(self.now + self.config.after);
        let causes = &mut active.unsaved.recording.causes;
        if causes.len() < MAX_CAUSES && !causes.iter().any(|known| known == cause) {
            causes.push(cause.to_owned());
        }
        let recording = active.unsaved.recording.clone();
        self.active = Some(active);
        if self.has_ended {
            self.close();
        }
        Ok(recording)
    }

    /// Oldest first.
    pub fn unsaved(&self) -> impl DoubleEndedIterator<Item = &Recording> {
        let active = self.active.iter().map(|active| &active.unsaved);
        self.finished.iter().chain(active).map(|unsaved| &unsaved.recording)
    }

    fn begin(&mut self, is_taken: impl Fn(&str) -> bool) -> Result<ActiveRecording, TriggerError> {
        let now = self.now;
        self.starts.retain(|&start| now.since(start) < HOUR);
        if self.starts.len() >= self.config.max_per_hour {
            return Err(TriggerError::TooOften { wait: (self.starts[0] + HOUR).since(now) });
        }
        if self.finished.len() >= MAX_UNSAVED {
            return Err(TriggerError::DiskBusy);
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
            bytes: pcapng_writer::file_header("").len() as u64,
            headers_only: self.config.headers_only,
        };
        let mut unsaved = UnsavedRecording { recording, blocks: Vec::new() };
        self.blocks.iter().for_each(|block| unsaved.add(block, self.clock));
        Ok(ActiveRecording {
            unsaved,
            ends: now,
            ends_at_latest: now + self.config.after * MAX_EXTENSION,
        })
    }

    fn close(&mut self) {
        self.finished.extend(self.active.take().map(|active| active.unsaved));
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

impl UnsavedRecording {
    fn add(&mut self, block: &FrameBlock, clock: WallOffset) {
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
