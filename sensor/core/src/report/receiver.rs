//! One receiver on one session, and its losses.

use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{BurstLoss, DecayingCount, LossCause, LossCounts, LossReason, NakCounts, SlowPeriod};
use super::{Names, Stranded, optional_seconds};
use crate::profile::Profile;
use crate::time::{Span, Time, WallTime};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Receiver {
    #[schema(value_type = String)]
    pub address: SocketAddrV4,
    /// What the inventory says of its host.
    #[serde(default)]
    #[schema(required)]
    pub inventory: Arc<Names>,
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
    /// To the mirror and back. Null if it is too short to measure.
    #[serde(default, with = "optional_seconds")]
    #[schema(value_type = Option<f64>)]
    pub round_trip_seconds: Option<Duration>,
    /// When a loss was last found uncertain, or recovered with no proof.
    #[serde(skip)]
    pub last_in_doubt: Option<Time>,
    #[serde(skip)]
    pub burst: Option<Box<BurstLoss>>,
    #[serde(skip)]
    pub profile: Arc<Profile>,
    /// When a loss was last found unrecovered beyond doubt.
    #[serde(skip)]
    pub last_unrecovered: Option<Time>,
    #[serde(skip)]
    pub first_nak_frame: u64,
    /// Sequence numbers that it has NAKed lately.
    #[serde(skip)]
    pub recent_naks: DecayingCount,
    #[serde(skip)]
    pub slow: Option<SlowPeriod>,
    /// None while every loss is pending or surely recovered.
    #[serde(skip)]
    pub loss_times: Option<Box<LossTimes>>,
}

impl Receiver {
    /// Its address and port, with its name from the inventory.
    pub fn named(&self) -> String {
        self.inventory.after(self.address)
    }
}

/// When a receiver NAKed the datagrams that it did not get, or may not have got.
#[derive(Clone, Copy, Debug, Default)]
pub struct LossTimes {
    /// By [`LossReason`].
    pub certain: [Option<Span>; LossReason::ALL.len()],
    pub uncertain: [Option<Span>; LossReason::ALL.len()],
    /// Losses that count as recovered, with no proof.
    pub unproven: Option<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct UnrecoveredLoss {
    pub sqn: u32,
    pub reason: LossReason,
    /// It may have been repaired after all.
    pub uncertain: bool,
    /// The datagram held only control messages, such as a TSNI.
    #[serde(default)]
    #[schema(required)]
    pub no_message: bool,
    #[serde(skip)]
    pub cause: LossCause,
    pub first_nak: WallTime,
    /// The frame of that NAK, in a file.
    pub frame: Option<u64>,
    /// Those of the messages in it, if the sensor saw the original.
    pub topics: Vec<String>,
}

impl UnrecoveredLoss {
    /// Whether messages were lost, beyond doubt.
    pub fn is_certain(&self) -> bool {
        !self.uncertain && !self.no_message
    }
}

/// Recovery latency. Without samples, all but the count are null.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct LatencySummary {
    pub count: u64,
    #[serde(default, with = "optional_seconds")]
    #[schema(value_type = Option<f64>)]
    pub min: Option<Duration>,
    #[serde(default, with = "optional_seconds")]
    #[schema(value_type = Option<f64>)]
    pub mean: Option<Duration>,
    #[serde(default, with = "optional_seconds")]
    #[schema(value_type = Option<f64>)]
    pub p50: Option<Duration>,
    #[serde(default, with = "optional_seconds")]
    #[schema(value_type = Option<f64>)]
    pub p90: Option<Duration>,
    #[serde(default, with = "optional_seconds")]
    #[schema(value_type = Option<f64>)]
    pub p99: Option<Duration>,
    #[serde(default, with = "optional_seconds")]
    #[schema(value_type = Option<f64>)]
    pub max: Option<Duration>,
}
