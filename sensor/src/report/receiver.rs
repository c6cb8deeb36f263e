//! One receiver on one session, and its losses.

use std::net::SocketAddrV4;
use std::ops::AddAssign;
use std::time::Duration;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::{NakCounts, seconds};
use crate::time::{Time, WallTime};

#[derive(Clone, Debug, Serialize)]
pub struct Receiver {
    pub address: SocketAddrV4,
    #[serde(flatten)]
    pub losses: LossCounts,
    pub naks: NakCounts,
    /// NAK entries for losses that had settled already.
    pub late_naks: u64,
    /// The latest `limits.listed_losses`, by sequence number.
    pub unrecovered_losses: Vec<UnrecoveredLoss>,
    pub recovery_seconds: LatencySummary,
    pub lag_packets: u64,
    pub max_lag_packets: u64,
    pub last_nak: WallTime,
    /// When a loss was last found unrecovered beyond doubt.
    #[serde(skip)]
    pub last_unrecovered: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

impl Serialize for LossCounts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let by_reason =
            LossReason::ALL.map(LossReason::name).into_iter().zip(self.unrecovered_by_reason);
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("lost", &self.lost)?;
        map.serialize_entry("recovered", &self.recovered)?;
        map.serialize_entry("unrecovered", &self.unrecovered())?;
        map.serialize_entry("pending", &self.pending())?;
        map.serialize_entry("uncertain", &self.uncertain())?;
        map.serialize_entry(
            "unrecovered_by_reason",
            &by_reason.collect::<std::collections::BTreeMap<_, _>>(),
        )?;
        map.end()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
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

#[derive(Clone, Copy, Debug, Serialize)]
pub struct UnrecoveredLoss {
    pub sqn: u32,
    pub reason: LossReason,
    /// The sensor may have missed the retransmission that repaired it.
    pub uncertain: bool,
    pub first_nak: WallTime,
}

/// Recovery latency. Without samples, all but the count are null.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct LatencySummary {
    pub count: u64,
    #[serde(serialize_with = "optional_seconds")]
    pub min: Option<Duration>,
    #[serde(serialize_with = "optional_seconds")]
    pub mean: Option<Duration>,
    #[serde(serialize_with = "optional_seconds")]
    pub p50: Option<Duration>,
    #[serde(serialize_with = "optional_seconds")]
    pub p90: Option<Duration>,
    #[serde(serialize_with = "optional_seconds")]
    pub p99: Option<Duration>,
    #[serde(serialize_with = "optional_seconds")]
    pub max: Option<Duration>,
}

fn optional_seconds<S: Serializer>(
    value: &Option<Duration>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match value {
        Some(duration) => seconds(duration, serializer),
        None => serializer.serialize_none(),
    }
}
