//! What is kept so that a question about a moment, or about a span of time, can be answered later.

mod map;
mod minutes;
mod recent;
mod stall;

use std::sync::Arc;

pub use map::MapRecord;
pub(crate) use minutes::row_of;
pub use minutes::{Counts, HostMinute, LatencyBuckets, LossSums, MINUTE, Minutes, SourceMinute};
pub use recent::RecentMinutes;
use serde::{Deserialize, Serialize};
pub use stall::{LossDetails, Stall, StallCause, TopicStart};
use utoipa::ToSchema;

use crate::time::WallTime;

/// The records since the last were taken. A stall or a span of coverage replaces an earlier record
/// with the same start.
#[derive(Clone, Default)]
pub struct Records {
    pub stalls: Vec<Stall>,
    pub topic_starts: Vec<TopicStart>,
    pub coverage: Vec<Coverage>,
    pub minutes: Vec<Arc<Minutes>>,
    pub map: Vec<MapRecord>,
}

impl Records {
    pub fn len(&self) -> usize {
        self.stalls.len()
            + self.topic_starts.len()
            + self.coverage.len()
            + self.minutes.len()
            + self.map.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn append(&mut self, mut more: Records) {
        self.stalls.append(&mut more.stalls);
        self.topic_starts.append(&mut more.topic_starts);
        self.coverage.append(&mut more.coverage);
        self.minutes.append(&mut more.minutes);
        self.map.append(&mut more.map);
    }
}

/// How well the sensor could see for a span of time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Coverage {
    pub view: View,
    pub start: WallTime,
    pub end: WallTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum View {
    /// The sensor ran. Any other view at the same time limits this one.
    Watching,
    NotRunning,
    Dropping,
    LinkDown,
    MirrorQuiet,
    MirrorLoss,
    TooManyStalls,
}

names!(View:
    Watching = "watching", NotRunning = "not_running", Dropping = "dropping",
    LinkDown = "link_down", MirrorQuiet = "mirror_quiet", MirrorLoss = "mirror_loss",
    TooManyStalls = "too_many_stalls");

impl View {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Watching => "the sensor was watching",
            Self::NotRunning => "nothing was captured",
            Self::Dropping => "the sensor was dropping frames",
            Self::LinkDown => "a link was down",
            Self::MirrorQuiet => "the mirror carried no frame",
            Self::MirrorLoss => "the mirror was losing packets",
            Self::TooManyStalls => "there were more stalls than the sensor can keep",
        }
    }
}
