//! Puts the frames of several interfaces in time order. A capture program writes them in batches,
//! one interface at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use sensor_core::time::Time;

use super::record::FrameHeader;

/// How long a frame waits for older ones. dumpcap holds a batch for a quarter of this.
pub const WINDOW: Duration = Duration::from_secs(1);
const MAX_BYTES: usize = 64 << 20;

/// How often the clock had stepped back, the time, and the frame's number.
type SortKey = (u64, Time, u64);

#[derive(Default)]
pub struct InterfaceSorter {
    held: BTreeMap<SortKey, (FrameHeader, Box<[u8]>)>,
    bytes: usize,
    steps: u64,
    latest: Time,
}

impl InterfaceSorter {
    pub fn push(&mut self, frame: FrameHeader, number: u64, bytes: &[u8]) {
        if frame.at + WINDOW < self.latest {
            self.steps += 1;
            self.latest = frame.at;
        }
        self.latest = self.latest.max(frame.at);
        self.bytes += size(bytes);
        self.held.insert((self.steps, frame.at, number), (frame, bytes.into()));
    }

    pub fn earliest(&self) -> Option<Time> {
        self.held.keys().next().map(|&(_, at, _)| at)
    }

    /// Whether no frame older than the earliest can still arrive, or the memory limit is reached.
    pub fn is_ready(&self) -> bool {
        self.held.keys().next().is_some_and(|&(steps, at, _)| {
            steps < self.steps || at + WINDOW <= self.latest || self.bytes > MAX_BYTES
        })
    }

    /// The earliest frame, its number and its bytes.
    pub fn take(&mut self) -> Option<(FrameHeader, u64, Box<[u8]>)> {
        let ((.., number), (frame, bytes)) = self.held.pop_first()?;
        self.bytes -= size(&bytes);
        Some((frame, number, bytes))
    }
}

/// The memory that a frame takes. The entry counts twice, as a B-tree's nodes may be half empty.
fn size(bytes: &[u8]) -> usize {
    2 * size_of::<(SortKey, FrameHeader, Box<[u8]>)>() + bytes.len()
}
