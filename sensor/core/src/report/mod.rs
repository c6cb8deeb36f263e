//! The one snapshot that text, JSON, the API and the metrics all render.

mod capture;
mod event;
mod evidence;
mod finding;
mod losses;
mod period;
mod receiver;
mod schema;
mod session;
mod tally;
mod timeline;
mod timers;
mod topic;
mod trace;
pub mod um;

use std::sync::Arc;

pub use capture::{Capture, Dropped};
pub use event::{Event, EventKind};
pub use evidence::{BurstLoss, Evidence, Fading, Rejections, SlowSpell, Storm};
pub use finding::{Finding, FindingCode};
pub use losses::{Certainty, LossCause, LossCounts, LossReason};
pub use period::{FEWEST_NOTABLE, LossPeriod, ReceiverPeriod, RefusedRepeat};
pub use receiver::{LatencySummary, Receiver, UnrecoveredLoss};
use serde::Serialize;
pub use session::{DataCounts, NakCounts, NcfCounts};
pub use session::{Exit, ExitEvidence, NcfReason, Recent, Session, SourceName, SourceState};
pub use tally::{ByHost, Histogram, RECOVERY_BUCKETS, Retired, Tally, keep_hosts};
pub use timeline::{Group, Sample, Timeline};
pub use timers::{NakSpacings, Range, SmSpacings, Spacings, TimerRanges, WindowExtent};
pub use topic::{Stranded, Topic, TopicName};
pub use trace::{LossOutcome, LossRecord, LossTrace, Step, StepKind};
use utoipa::ToSchema;

pub use crate::observation::{DropStage, Traffic, Warning, WarningCode};
use crate::time::{Time, WallOffset};

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Report {
    pub capture: Capture,
    /// In the order of their source strings' parts.
    pub sessions: Vec<Arc<Session>>,
    /// Ended sessions that have aged out of `sessions`.
    pub sessions_omitted: u64,
    pub groups: Vec<Group>,
    /// The gravest first.
    pub findings: Vec<Finding>,
    /// Milder findings that `limits.findings` leaves out.
    pub findings_omitted: u64,
    #[serde(skip)]
    pub retired: Arc<Retired>,
    #[serde(skip)]
    pub now: Time,
    #[serde(skip)]
    pub clock: WallOffset,
}

impl Report {
    /// Over all sessions, those that have aged out included.
    pub fn losses(&self) -> LossCounts {
        let Tally { hosts, of_past_hosts, .. } = &self.retired.all;
        let mut all = *of_past_hosts;
        hosts.values().for_each(|losses| all += **losses);
        self.sessions.iter().for_each(|session| all += session.losses);
        all
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    serde::Deserialize,
    ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

impl Severity {
    pub const ALL: [Severity; 3] = [Self::Info, Self::Warning, Self::Critical];

    pub fn name(self) -> &'static str {
        match self {
            Severity::Info => "info",
            Severity::Warning => "warning",
            Severity::Critical => "critical",
        }
    }
}

/// In JSON a duration is a number of seconds, to the microsecond.
mod seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(value: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_f64((value.as_secs_f64() * 1e6).round() / 1e6)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        Duration::try_from_secs_f64(f64::deserialize(from)?).map_err(de::Error::custom)
    }
}

mod optional_seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    struct Seconds(#[serde(with = "super::seconds")] Duration);

    pub fn serialize<S: Serializer>(value: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        value.map(Seconds).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
        Ok(Option::deserialize(from)?.map(|Seconds(value)| value))
    }
}
