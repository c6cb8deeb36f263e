//! Frames that bring their own times. Snapshots fall on the capture's timeline, so the alerts are
//! the same at any speed.

use std::time::Instant;

use anyhow::Result;
use sensor_core::observation::Sink;
use sensor_core::time::Time;

use super::{INTERVAL, Intake, Progress, Source};
use crate::capture::file::Files;

/// Ends an interval in a capture whose clock stands still.
const MAX_FRAMES_PER_INTERVAL: usize = 1 << 20;

/// At full speed, an interval in a gap is at least this fraction of the gap so far. Otherwise one
/// wrong timestamp would mean years of empty snapshots.
const GAP_DIVISOR: u32 = 1024;

pub trait Frames: Send {
    /// What to report while frames remain.
    const PROGRESS: Progress;

    /// None at the end.
    fn next_time(&mut self) -> Result<Option<Time>>;

    fn feed_one(&mut self, intake: &mut Intake) -> Result<()>;
}

impl Frames for Files {
    const PROGRESS: Progress = Progress::Reading;

    fn next_time(&mut self) -> Result<Option<Time>> {
        Files::next_time(self)
    }

    fn feed_one(&mut self, intake: &mut Intake) -> Result<()> {
        self.feed(intake, 1).map(drop)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Speed {
    Full,
    RealTime,
}

pub struct Replay<F> {
    frames: F,
    speed: Speed,
    /// The first frame's time, and when it was read.
    origin: Option<(Time, Instant)>,
    last_frame: Time,
    last_snapshot: Time,
}

impl<F: Frames> Replay<F> {
    pub fn new(frames: F, speed: Speed) -> Self {
        Self { frames, speed, origin: None, last_frame: Time(0), last_snapshot: Time(0) }
    }

    fn snapshot_due(&self) -> Time {
        let gap = match self.speed {
            Speed::Full => self.last_snapshot.since(self.last_frame),
            Speed::RealTime => Default::default(),
        };
        self.last_snapshot + INTERVAL.max(gap / GAP_DIVISOR)
    }

    fn wait_for(&self, time: Time) {
        if let (Speed::RealTime, Some((first, started))) = (self.speed, self.origin) {
            std::thread::sleep(time.since(first).saturating_sub(started.elapsed()));
        }
    }
}

impl<F: Frames> Source for Replay<F> {
    fn has_whole_frames(&self) -> bool {
        true
    }

    fn feed_interval(&mut self, intake: &mut Intake) -> Result<Progress> {
        for _ in 0..MAX_FRAMES_PER_INTERVAL {
            let Some(next) = self.frames.next_time()? else {
                // A reader tells of a cut-off last frame when it is asked for that frame.
                self.frames.feed_one(intake)?;
                return Ok(Progress::Ended);
            };
            if self.origin.is_none() {
                self.origin = Some((next, Instant::now()));
                self.last_snapshot = next;
                self.last_frame = next;
            }
            let due = self.snapshot_due();
            self.wait_for(next.min(due));
            if next > due {
                intake.advance(due);
                self.last_snapshot = due;
                break;
            }
            self.frames.feed_one(intake)?;
            self.last_frame = next;
            // The last interval of a gap may be days long, and is not to be walked again in short ones.
            self.last_snapshot = self.last_snapshot.max(next - INTERVAL);
        }
        // No kernel map follows the engine's sessions here.
        intake.engine.take_membership();
        Ok(F::PROGRESS)
    }
}
