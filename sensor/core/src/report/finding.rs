//! What the diagnosis finds.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Severity, SourceName};

/// Something that is wrong, and what to change.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub code: FindingCode,
    pub severity: Severity,
    pub source: Option<SourceName>,
    pub receiver: Option<String>,
    pub summary: String,
    pub evidence: String,
    /// Lines for a UM config file. What is not an option is a `#` comment.
    pub remedy: String,
}

/// In the order in which findings of one severity are listed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum FindingCode {
    SourceExitBeforeRecovery,
    StrandedMessages,
    UnrecoveredLoss,
    NaksRejected,
    BurstLoss,
    NakStorm,
    WindowTooSmall,
    SlowReceiver,
    RetransmitRateLimited,
    NakBackoffBelowIgnoreInterval,
    UpstreamLoss,
    ReceiverSideLoss,
    UmConfigMismatch,
    IpFragmentation,
    TopicsShareSession,
}
