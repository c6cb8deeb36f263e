//! Simulated traffic, in real time and without end.

mod veth;

use std::time::{Duration, SystemTime};

use anyhow::Result;
use sensor_core::observation::{Sink, observe_frame};
use sensor_core::time::Time;
use sensor_sim::demo_frames;
pub use veth::through_xdp;

use super::input::{PacketInput, Progress, Replay, Speed, TimedFrames};

/// An Ethernet frame, and its offset from the start.
type TimedFrame = (Duration, Vec<u8>);

/// The demo scenario over and over, each time with another seed.
fn traffic() -> impl Iterator<Item = TimedFrame> + Send {
    concatenate((1..).map(demo_frames))
}

/// Each round's offsets count from the last frame of the round before.
fn concatenate(
    rounds: impl Iterator<Item: Iterator<Item = TimedFrame>>,
) -> impl Iterator<Item = TimedFrame> {
    let (mut round_start, mut latest) = (Duration::ZERO, Duration::ZERO);
    rounds.flat_map(Iterator::enumerate).map(move |(index, (offset, bytes))| {
        if index == 0 {
            round_start = latest;
        }
        latest = round_start + offset;
        (latest, bytes)
    })
}

pub fn in_process() -> Box<dyn PacketInput> {
    let start = Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Box::new(Replay::new(InProcess { start, frames: traffic().peekable() }, Speed::RealTime))
}

struct InProcess<I: Iterator> {
    start: Time,
    frames: std::iter::Peekable<I>,
}

impl<I: Iterator<Item = TimedFrame> + Send + 'static> TimedFrames for InProcess<I> {
    const PROGRESS: Progress = Progress::Live;

    fn next_time(&mut self) -> Result<Option<Time>> {
        Ok(self.frames.peek().map(|(offset, _)| self.start + *offset))
    }

    fn feed_one(&mut self, sink: &mut impl Sink) -> Result<()> {
        if let Some((offset, bytes)) = self.frames.next() {
            observe_frame(sink, self.start + offset, 0, &bytes, bytes.len());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_runs_on_from_round_to_round() {
        let round = [1, 5].map(|seconds| (Duration::from_secs(seconds), Vec::new()));
        let frames = concatenate(std::iter::repeat_n(round.into_iter(), 3));
        let offsets: Vec<_> = frames.map(|(offset, _)| offset.as_secs()).collect();
        assert_eq!(offsets, [1, 5, 6, 10, 11, 15]);
    }
}
