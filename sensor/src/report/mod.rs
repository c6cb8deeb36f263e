//! The one snapshot that text, JSON, the API and the metrics all render.

mod capture;
mod event;
mod receiver;
mod session;
mod tally;
pub mod um;

use std::sync::Arc;
use std::time::Duration;

use serde::{Serialize, Serializer};

pub use capture::{Capture, Dropped, Warning, WarningCode};
pub use event::{Event, EventKind, TopicName};
pub use receiver::{LatencySummary, LossCounts, LossReason, Receiver, UnrecoveredLoss};
pub use session::{DataCounts, NakCounts, NcfCounts};
pub use session::{Exit, ExitEvidence, NcfReason, Recent, Session, SourceName, SourceState};
pub use tally::{Histogram, RECOVERY_BUCKETS, Retired, Tally, Traffic};

use crate::time::{Time, WallOffset};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub capture: Capture,
    /// In the order of their source strings' parts.
    pub sessions: Vec<Arc<Session>>,
    /// Ended sessions that have aged out of `sessions`.
    pub sessions_omitted: u64,
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub retired: Arc<Retired>,
    #[serde(skip)]
    pub now: Time,
    #[serde(skip)]
    pub clock: WallOffset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Severity::Info => "info",
            Severity::Warning => "warning",
            Severity::Critical => "critical",
        }
    }
}

/// Something that is wrong, and what to change.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub code: &'static str,
    pub severity: Severity,
    pub source: Option<SourceName>,
    pub receiver: Option<String>,
    pub summary: String,
    pub evidence: String,
    pub remedy: String,
}

/// Durations are seconds, to the microsecond.
fn seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64((duration.as_secs_f64() * 1e6).round() / 1e6)
}
