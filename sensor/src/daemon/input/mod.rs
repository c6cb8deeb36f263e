//! The daemon's inputs: an interface, or a replay. Each feeds the engine one interval at a time.

mod live;
mod replay;
mod sink;

use std::time::Duration;

use anyhow::Result;
use caps::Capability;
pub use live::Live;
pub use replay::{Replay, Speed, TimedFrames};
pub use sink::EngineSink;

/// The capture time between two snapshots. The alerts are evaluated at each snapshot.
const INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The input is live, and has no end.
    Live,
    /// Part of the way through a file.
    Reading,
    Ended,
}

pub trait PacketInput: Send {
    /// Starts the input's own threads. The daemon has dropped its capabilities by then.
    fn start(&mut self) -> Result<()> {
        Ok(())
    }

    /// Feeds the engine until the next snapshot is due.
    fn feed_interval(&mut self, sink: &mut EngineSink) -> Result<Progress>;

    /// Feeds the engine what was captured before the daemon was told to stop.
    fn drain(&mut self, _: &mut EngineSink) -> Result<()> {
        Ok(())
    }

    /// Whether the input has whole frames, which the recorder needs.
    fn has_whole_frames(&self) -> bool {
        false
    }

    /// The capabilities that the input still needs after it is open.
    fn capabilities(&self) -> Vec<Capability> {
        Vec::new()
    }
}
