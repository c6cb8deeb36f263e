//! What a daemon can sense, cut into the intervals between its snapshots.

mod intake;
mod live;
mod replay;

use std::time::Duration;

use anyhow::Result;
use caps::Capability;
pub use intake::Intake;
pub use replay::{Frames, Replay, Speed};

/// Capture time from one snapshot, and one evaluation of the alerts, to the next.
const INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Up with the present, and there is no end to wait for.
    Watching,
    /// Part of the way through a file.
    Reading,
    Ended,
}

pub trait Source: Send {
    /// Feeds the engine until the next snapshot is due.
    fn feed_interval(&mut self, intake: &mut Intake) -> Result<Progress>;

    /// Whether it has frames for the recorder.
    fn has_whole_frames(&self) -> bool {
        false
    }

    /// Those that it still needs once it is open.
    fn capabilities(&self) -> Vec<Capability> {
        Vec::new()
    }
}
