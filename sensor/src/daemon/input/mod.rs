//! The daemon's inputs: an interface, or a replay. Each runs an engine, and gives a report for each
//! interval.

mod live;
mod packet_thread;
mod replay;
mod sink;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use caps::Capability;
pub use replay::{Replay, Speed, TimedFrames};
use sensor_core::engine::{Plant, Shard};
use sensor_core::report::{Report, SourceName};
pub use sink::RecordingSink;

use super::DaemonState;
use crate::recorder::FrameWriter;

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

/// What an input needs to start its engine.
pub struct EngineParts {
    pub(super) shared: Arc<DaemonState>,
    pub(super) frame_writer: Option<FrameWriter>,
    /// The topic names from before a restart.
    pub(super) topics: Vec<(SourceName, u32, String)>,
}

impl EngineParts {
    fn restore_topics(&self, shard: &mut Shard) {
        self.topics
            .iter()
            .for_each(|(source, index, name)| shard.learn_topic(*source, *index, name));
    }
}

pub trait RunningInput {
    /// Runs the engine until the next snapshot is due. With [`Progress::Ended`], the report is the
    /// last one.
    fn next_report(&mut self) -> Result<(Report, Progress)>;

    /// The report with all that was captured before the daemon was told to stop.
    fn last_report(&mut self) -> Result<Report>;

    fn plant(&mut self) -> &mut Plant;

    /// Call this regularly after the end of the input.
    fn answer_questions(&mut self) {}
}

pub trait PacketInput: Send {
    /// Call this on the sensing thread.
    fn start(self: Box<Self>, parts: EngineParts) -> Result<Box<dyn RunningInput>>;

    /// Whether the input has whole frames, which the recorder needs.
    fn has_whole_frames(&self) -> bool {
        false
    }

    /// The capabilities that the input still needs after it is open.
    fn capabilities(&self) -> Vec<Capability> {
        Vec::new()
    }
}
