//! One receiver on one session, and its losses.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::ops::AddAssign;
use std::time::Duration;

use serde::Serialize;
use utoipa::ToSchema;

use super::{Fading, NakCounts, SlowSpell, Stranded, optional_seconds};
use crate::time::{Time, WallTime};

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Receiver {
    #[schema(value_type = String)]
    pub address: SocketAddrV4,
    #[serde(flatten)]
    pub losses: LossCounts,
    pub naks: NakCounts,
    /// NAK entries for losses that had settled already.
    pub late_naks: u64,
    /// The latest `limits.listed_losses`, by sequence number.
    pub unrecovered_losses: Vec<UnrecoveredLoss>,
    pub recovery_seconds: LatencySummary,
    pub stranded: Vec<Stranded>,
    pub lag_packets: u64,
    pub max_lag_packets: u64,
    /// From the source's trail to its oldest unanswered loss; null without one.
    pub headroom_packets: Option<u64>,
    pub last_nak: WallTime,
    /// When a loss was last found unrecovered beyond doubt.
    #[serde(skip)]
    pub last_unrecovered: Option<Time>,
    #[serde(skip)]
    pub first_nak_frame: u64,
    /// Sequence numbers that it has NAKed lately.
    #[serde(skip)]
    pub recent_naks: Fading,
    /// The latest.
    #[serde(skip)]
    pub slow: Option<SlowSpell>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(into = "LossFields")]
pub struct LossCounts {
    pub lost: u64,
    pub recovered: u64,
    /// By [`LossReason`].
    pub unrecovered_by_reason: [u64; LossReason::ALL.len()],
    /// Those of the unrecovered that the sensor may have misjudged, by [`LossReason`].
    pub uncertain_by_reason: [u64; LossReason::ALL.len()],
}

impl LossCounts {
    pub fn unrecovered(&self) -> u64 {
        self.unrecovered_by_reason.iter().sum()
    }

    pub fn uncertain(&self) -> u64 {
        self.uncertain_by_reason.iter().sum()
    }

    pub fn pending(&self) -> u64 {
        self.lost - self.recovered - self.unrecovered()
    }

    /// Unrecovered for `reason`, beyond doubt.
    pub fn certain(&self, reason: LossReason) -> u64 {
        self.unrecovered_by_reason[reason as usize] - self.uncertain_by_reason[reason as usize]
    }
}

impl AddAssign for LossCounts {
    fn add_assign(&mut self, other: Self) {
        self.lost += other.lost;
        self.recovered += other.recovered;
        super::tally::add_each(&mut self.unrecovered_by_reason, &other.unrecovered_by_reason);
        super::tally::add_each(&mut self.uncertain_by_reason, &other.uncertain_by_reason);
    }
}

/// [`LossCounts`], as the report shows them.
#[derive(Serialize, ToSchema)]
pub(super) struct LossFields {
    lost: u64,
    recovered: u64,
    unrecovered: u64,
    pending: u64,
    uncertain: u64,
    unrecovered_by_reason: BTreeMap<&'static str, u64>,
}

impl From<LossCounts> for LossFields {
    fn from(counts: LossCounts) -> Self {
        let reasons = LossReason::ALL.map(LossReason::name).into_iter();
        Self {
            lost: counts.lost,
            recovered: counts.recovered,
            unrecovered: counts.unrecovered(),
            pending: counts.pending(),
            uncertain: counts.uncertain(),
            unrecovered_by_reason: reasons.zip(counts.unrecovered_by_reason).collect(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LossReason {
    SourceExit,
    WindowAdvance,
    NakExpired,
}

impl LossReason {
    pub const ALL: [LossReason; 3] = [Self::SourceExit, Self::WindowAdvance, Self::NakExpired];

    pub fn name(self) -> &'static str {
        match self {
            Self::SourceExit => "source_exit",
            Self::WindowAdvance => "window_advance",
            Self::NakExpired => "nak_expired",
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::SourceExit => "the source exited",
            Self::WindowAdvance => "the source's window moved past it",
            Self::NakExpired => "the receiver gave up",
        }
    }
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct UnrecoveredLoss {
    pub sqn: u32,
    pub reason: LossReason,
    /// The sensor may have missed the retransmission that repaired it.
    pub uncertain: bool,
    pub first_nak: WallTime,
    /// The frame of that NAK, in a file.
    pub frame: Option<u64>,
    /// Those of the messages in it, if the sensor saw the original.
    pub topics: Vec<String>,
}

/// Recovery latency. Without samples, all but the count are null.
#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct LatencySummary {
    pub count: u64,
    #[serde(serialize_with = "optional_seconds")]
    #[schema(value_type = Option<f64>)]
    pub min: Option<Duration>,
    #[serde(serialize_with = "optional_seconds")]
    #[schema(value_type = Option<f64>)]
    pub mean: Option<Duration>,
    #[serde(serialize_with = "optional_seconds")]
    #[schema(value_type = Option<f64>)]
    pub p50: Option<Duration>,
    #[serde(serialize_with = "optional_seconds")]
    #[schema(value_type = Option<f64>)]
    pub p90: Option<Duration>,
    #[serde(serialize_with = "optional_seconds")]
    #[schema(value_type = Option<f64>)]
    pub p99: Option<Duration>,
    #[serde(serialize_with = "optional_seconds")]
    #[schema(value_type = Option<f64>)]
    pub max: Option<Duration>,
}
