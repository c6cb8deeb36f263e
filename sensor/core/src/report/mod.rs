//! The one snapshot that text, JSON, the API and the metrics all render.

mod capture;
mod event;
mod evidence;
mod finding;
mod group;
mod losses;
mod map;
mod names;
mod packet_counts;
mod period;
mod receiver;
pub(crate) mod schema;
mod session;
mod source;
mod tally;
mod timeline;
mod timers;
mod timestamps;
mod topic;
mod trace;
pub mod um;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

pub use capture::{Capture, Dropped};
pub use event::{Event, EventKind};
pub use evidence::{BurstLoss, DecayingCount, Evidence, IdlePeriod, Idleness};
pub use evidence::{Rejections, SlowPeriod, Storm};
pub use finding::{Finding, FindingCode, NamedLoss, Problem, Severity};
pub use group::{Group, GroupName, Load, wire_bits};
pub use losses::{Certainty, LossCause, LossCounts, LossReason};
pub use map::*;
pub use names::Names;
pub use packet_counts::{DataCounts, NakCounts, NcfCounts, NcfReason, Recent};
pub use period::{Fault, LossPeriod, ReceiverPeriod, RefusedRepeat, Sighting};
pub use receiver::{LatencySummary, LossTimes, Receiver, UnrecoveredLoss};
use serde::Serialize;
pub use session::Session;
pub use source::{Exit, ExitEvidence, SessionId, SourceName, SourceState};
pub use tally::{ByHost, Histogram, PastHosts, RECOVERY_BUCKETS, Retired, Tally, keep_hosts};
pub use timeline::{Sample, Timeline};
pub(crate) use timers::Ranges;
pub use timers::{
    NakSpacings, Range, SmSpacings, Spacings, TimerRanges, WaitSamples, WindowExtent,
};
pub use timestamps::*;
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
    /// Those that sessions send to, and then the others. Each part is in the order of the addresses.
    pub groups: Vec<Group>,
    #[schema(value_type = Vec<UmContext>)]
    pub contexts: Arc<[UmContext]>,
    /// In the order of their names.
    #[schema(value_type = Vec<MappedTopic>)]
    pub topics: Arc<[Arc<MappedTopic>]>,
    #[schema(value_type = Vec<Pattern>)]
    pub patterns: Arc<[Pattern]>,
    #[schema(value_type = Vec<Subscriber>)]
    pub subscribers: Arc<[Subscriber]>,
    pub departures: Vec<Departure>,
    pub map: MapStatus,
    /// The gravest first.
    pub findings: Vec<Finding>,
    /// Milder findings that `limits.findings` leaves out.
    pub findings_omitted: u64,
    /// What the figures show to be wrong, where no finding explains it.
    #[serde(skip)]
    pub symptoms: Vec<Problem>,
    #[serde(skip)]
    pub retired: Arc<Retired>,
    /// The latest counts, which a history may not have yet. Empty unless the past is kept.
    #[serde(skip)]
    pub recent_minutes: crate::past::RecentMinutes,
    #[serde(skip)]
    pub now: Time,
    #[serde(skip)]
    pub clock: WallOffset,
}

/// `sessions` are in the order of their ids, as a report has them.
pub(crate) fn find_session(sessions: &[Arc<Session>], id: SessionId) -> Option<&Session> {
    Some(&sessions[sessions.binary_search_by_key(&id, |it| it.source.session_id()).ok()?])
}

impl Report {
    pub fn session(&self, id: SessionId) -> Option<&Session> {
        find_session(&self.sessions, id)
    }

    /// Over all sessions, those that have aged out included.
    pub fn losses(&self) -> LossCounts {
        let Tally { hosts, of_past_hosts, .. } = &self.retired.all;
        let mut all = of_past_hosts.losses();
        hosts.values().for_each(|losses| all += **losses);
        self.sessions.iter().for_each(|session| all += session.losses);
        all
    }

    /// Over all sessions, those that have aged out included.
    pub fn traffic(&self) -> Traffic {
        let mut all = self.retired.all.traffic;
        self.sessions.iter().for_each(|session| all += &session.tally.traffic);
        all
    }

    /// Each receiver host's losses over all sessions, those that have aged out included. The worst
    /// host comes first.
    pub fn losses_by_host(&self) -> Vec<(Ipv4Addr, LossCounts)> {
        let tallies = self.sessions.iter().map(|session| &session.tally).chain([&self.retired.all]);
        let mut by_host = BTreeMap::<Ipv4Addr, LossCounts>::new();
        for (&host, losses) in tallies.flat_map(|tally| &*tally.hosts) {
            *by_host.entry(host).or_default() += **losses;
        }
        let mut hosts = Vec::from_iter(by_host);
        hosts.sort_by_key(|(_, losses)| Reverse((losses.unrecovered(), losses.lost)));
        hosts
    }

    /// What the inventory says of each host that has a receiver.
    pub fn host_names(&self) -> BTreeMap<Ipv4Addr, &Arc<Names>> {
        let receivers = self.sessions.iter().flat_map(|session| &session.receivers);
        let named = receivers.filter(|receiver| !receiver.inventory.is_empty());
        named.map(|receiver| (*receiver.address.ip(), &receiver.inventory)).collect()
    }

    /// The source's address and port, with the session id only where two sessions share them.
    pub fn short_name(&self, session: &Session) -> String {
        let SourceName { endpoint, id, .. } = session.source;
        match self.sessions.iter().filter(|other| other.source.endpoint == endpoint).count() {
            1 => endpoint.to_string(),
            _ => format!("{endpoint}:{id:08x}"),
        }
    }
}

/// In JSON a duration is a number of seconds, to the microsecond.
pub mod seconds {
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
