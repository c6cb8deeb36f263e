//! One loss: in a line, or packet by packet.

use std::net::SocketAddrV4;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{LossReason, NamedLoss, NcfReason, SourceName, optional_seconds};
use crate::time::WallTime;

#[derive(Clone, Debug)]
pub struct LossRecord {
    pub source: SourceName,
    pub receiver: SocketAddrV4,
    pub sqn: u32,
    pub topics: Vec<String>,
    pub outcome: LossOutcome,
    pub first_nak: WallTime,
    /// That of the first NAK, in a file.
    pub frame: Option<u64>,
    pub naks: u32,
    /// Whether an NCF for it passed while it was waiting.
    pub met_ncf: bool,
    /// Of a recovered loss whose start was seen.
    pub latency: Option<Duration>,
    /// The receiver's, to the mirror. A NAK this soon after a retransmission crossed it.
    pub round_trip: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossOutcome {
    Recovered,
    Unrecovered { reason: LossReason, uncertain: bool },
    Pending,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LossTrace {
    pub sqn: u32,
    #[schema(value_type = String)]
    pub receiver: SocketAddrV4,
    pub topics: Vec<String>,
    /// Why it was not recovered; null if it was.
    pub reason: Option<LossReason>,
    pub uncertain: bool,
    #[serde(default, with = "optional_seconds")]
    #[schema(value_type = Option<f64>)]
    pub recovery_seconds: Option<Duration>,
    /// The receiver's, to the mirror. A NAK this soon after a retransmission crossed it.
    #[serde(default)]
    #[schema(required)]
    pub round_trip_seconds: f64,
    /// All its NAKs, of which `steps` may lack some in the middle.
    pub nak_count: u32,
    /// The earliest answers, which `steps` lacks.
    #[serde(default)]
    #[schema(required)]
    pub retransmissions_omitted: u16,
    #[serde(default)]
    #[schema(required)]
    pub ncfs_omitted: u16,
    /// Up to the loss's outcome.
    pub steps: Vec<Step>,
}

impl LossTrace {
    pub fn named(&self) -> NamedLoss {
        NamedLoss { sqn: self.sqn, receiver: Some(self.receiver) }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Step {
    pub time: WallTime,
    pub kind: StepKind,
    /// For an NCF.
    pub reason: Option<NcfReason>,
    /// An NCF or a retransmission that another receiver's NAK drew.
    #[serde(default)]
    #[schema(required)]
    pub for_another_receiver: bool,
    /// For `gap_shown`: the receiver NAKed that packet too.
    #[serde(default)]
    #[schema(required)]
    pub lost_too: bool,
    pub frame: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    Original,
    /// The next original or SM, which is the first that can show the receiver its gap.
    GapShown,
    Nak,
    Ncf,
    Retransmission,
}
