//! What the diagnosis finds.

use std::net::SocketAddrV4;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Names, SourceName};
use crate::time::{Span, WallTime};

/// Something that is wrong, and what to change.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub code: FindingCode,
    pub severity: Severity,
    pub source: Option<SourceName>,
    pub receiver: Option<String>,
    /// What the inventory says of the source, and of the receiver's host.
    #[serde(default)]
    #[schema(required)]
    pub source_inventory: Arc<Names>,
    #[serde(default)]
    #[schema(required)]
    pub receiver_inventory: Arc<Names>,
    /// When its cause was first on the wire, and when last. Null if the sensor no longer knows.
    pub first_seen: Option<WallTime>,
    pub last_seen: Option<WallTime>,
    /// Whether its cause was on the wire within `engine.window` before the time of the report.
    #[serde(default)]
    #[schema(required)]
    pub active: bool,
    pub summary: String,
    pub evidence: String,
    /// The sequence numbers that `evidence` names.
    #[serde(default)]
    #[schema(required)]
    pub losses: Vec<NamedLoss>,
    /// Lines for a UM config file. What is not an option is a `#` comment.
    pub remedy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct NamedLoss {
    pub sqn: u32,
    /// Null if the finding is about no single receiver of it.
    #[schema(value_type = Option<String>)]
    pub receiver: Option<SocketAddrV4>,
}

impl NamedLoss {
    pub fn is(self, loss: &super::LossTrace) -> bool {
        self.sqn == loss.sqn && self.receiver.is_none_or(|it| it == loss.receiver)
    }
}

impl Finding {
    pub fn seen(&self) -> Option<Span<WallTime>> {
        Some(Span { first: self.first_seen?, last: self.last_seen? })
    }

    /// Whether it is active, and more than a note.
    pub fn needs_a_look_now(&self) -> bool {
        self.active && self.severity > Severity::Info
    }
}

/// In the order in which findings of one severity are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FindingCode {
    SourceExitBeforeRecovery,
    StrandedMessages,
    UnrecoveredLoss,
    FeedStale,
    SplitResolver,
    UnresolvedTopic,
    MembershipLapsed,
    NoIgmpQuerier,
    AdvertisedNoData,
    NaksRejected,
    BurstLoss,
    NakStorm,
    WindowTooSmall,
    SlowReceiver,
    RetransmitRateLimited,
    NakBackoffBelowIgnoreInterval,
    UpstreamLoss,
    ReceiverSideLoss,
    OverCapacity,
    ResolutionStorm,
    MacAliasing,
    UmConfigMismatch,
    IpFragmentation,
    TopicsShareSession,
    MicroburstLoss,
    RateLimiterSaturated,
    HeadLoss,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

names!(Severity: Info = "info", Warning = "warning", Critical = "critical");

/// One entry in the text report's list of what is wrong.
#[derive(Clone, Debug)]
pub struct Problem {
    pub severity: Severity,
    pub summary: String,
    pub detail: Option<String>,
    /// As in [`Finding`]. Empty if there is none.
    pub remedy: String,
    /// None if it has no time of its own, as a warning about the whole capture has none.
    pub seen: Option<Span<WallTime>>,
    pub active: bool,
    /// How many more of its kind there are, and when those of its severity were seen.
    pub alike: u64,
    pub alike_seen: Option<Span<WallTime>>,
}

impl Problem {
    pub(crate) fn new(severity: Severity, summary: String, detail: Option<String>) -> Self {
        let (remedy, seen, active, alike, alike_seen) = Default::default();
        Self { severity, summary, detail, remedy, seen, active, alike, alike_seen }
    }
}
