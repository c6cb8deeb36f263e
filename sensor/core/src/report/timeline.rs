//! A session's traffic over time.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::seconds;
use crate::time::WallTime;

/// Equal steps of time, as fine as the session's share of memory allows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    pub start: WallTime,
    #[serde(with = "seconds")]
    pub step: Duration,
    pub samples: Vec<Sample>,
}

/// What passed in one step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub originals: u32,
    pub retransmissions: u32,
    /// Sequence numbers.
    pub naks: u32,
    /// Sequence numbers.
    pub ncfs: u32,
    /// The highest rate of originals between two sweeps of this step. Sweeps are 0.1 to 0.4 s
    /// apart.
    pub peak_rate: u32,
}

impl Sample {
    pub fn merge(&mut self, other: Sample) {
        self.originals = self.originals.saturating_add(other.originals);
        self.retransmissions = self.retransmissions.saturating_add(other.retransmissions);
        self.naks = self.naks.saturating_add(other.naks);
        self.ncfs = self.ncfs.saturating_add(other.ncfs);
        self.peak_rate = self.peak_rate.max(other.peak_rate);
    }
}
