//! One transport session.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    DataCounts, Evidence, Exit, IdlePeriod, LatencySummary, LossCounts, LossTrace, NakCounts,
    Names, NcfCounts, Receiver, Recent, SourceName, SourceState, Spacings, Tally, Timeline, Topic,
};
use crate::inventory::Subject;
use crate::profile::OtherRecovery;
use crate::time::{Time, WallTime};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Session {
    pub source: SourceName,
    /// What the inventory says of its source.
    #[serde(default)]
    #[schema(required)]
    pub inventory: Arc<Names>,
    pub state: SourceState,
    pub exit: Option<Exit>,
    pub first_packet: WallTime,
    /// The last packet from the source; none if only NAKs were seen.
    pub last_packet: Option<WallTime>,
    /// The innermost tag of its first multicast packet, if the mirror keeps tags.
    pub vlan: Option<u16>,
    pub data: DataCounts,
    pub session_messages: u64,
    pub naks: NakCounts,
    pub ncfs: NcfCounts,
    pub ncf_ratio: Option<f64>,
    /// Of all its topics, with those that are not listed or have aged out.
    #[serde(default)]
    #[schema(required)]
    pub messages: u64,
    /// The busiest `limits.listed_topics`.
    pub topics: Vec<Topic>,
    pub topics_omitted: u64,
    /// Ways in which its receivers may still get what the transport lost, by `--um-config`.
    #[serde(default)]
    #[schema(required)]
    pub other_recovery: Vec<OtherRecovery>,
    /// Over all receivers.
    #[serde(flatten)]
    pub losses: LossCounts,
    pub recovery_seconds: LatencySummary,
    /// The worst first.
    pub receivers: Vec<Arc<Receiver>>,
    /// Receivers that have aged out of `receivers`.
    pub receivers_omitted: u64,
    /// The slowest receiver's lag minus the fastest's.
    pub lag_spread_packets: u64,
    /// The latest unrecovered losses, then the slowest recoveries.
    pub worst_losses: Vec<Arc<LossTrace>>,
    #[schema(value_type = super::TimerRanges)]
    pub timers: Spacings,
    pub recent: Recent,
    /// Of its originals.
    #[serde(default)]
    #[schema(required)]
    pub load: super::Load,
    /// With `--um-stats`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub um: Option<Box<super::um::UmView>>,
    #[serde(skip)]
    pub tally: Tally,
    /// When the source was last found silent or exited.
    #[serde(skip)]
    pub found_absent: Time,
    /// The source's last packet, and when the next was due.
    #[serde(skip)]
    pub heard: Option<(Time, Time)>,
    /// Only an alert's evidence stores it, beside the session's other fields.
    #[serde(skip_serializing, default)]
    pub timeline: Arc<Timeline>,
    #[serde(skip)]
    pub evidence: Evidence,
}

impl Session {
    /// The source's address and port, with its name from the inventory.
    pub fn named(&self) -> String {
        self.inventory.after(self.source.endpoint)
    }

    /// Whether the source was heard, and is now silent or has exited.
    pub fn has_stopped(&self) -> bool {
        self.heard.is_some() && matches!(self.state, SourceState::Silent | SourceState::Exited)
    }

    /// Whether the source is running, and is not past its `max_idle`.
    pub fn is_delivering(&self) -> bool {
        let is_frozen = self.stale_periods().any(|it| it.until.is_none() && it.topic.is_none());
        self.heard.is_some() && !self.has_stopped() && !is_frozen
    }

    /// Whether the two sessions have a topic of the same name.
    pub fn shares_a_topic(&self, other: &Session) -> bool {
        self.topic_names().any(|name| other.topic_names().any(|it| it == name))
    }

    /// The source, for a look-up in the inventory.
    pub fn subject(&self) -> Subject<'_> {
        Subject::session(self.source.endpoint, self.source.group, self.topic_names().collect())
    }

    pub fn topic_names(&self) -> impl Iterator<Item = &str> {
        self.topics.iter().filter_map(|topic| topic.id.name.as_deref())
    }

    /// The idle periods in which the source was running, and yet sent no message.
    pub fn stale_periods(&self) -> impl Iterator<Item = &IdlePeriod> {
        let periods = self.evidence.idleness.iter().flat_map(|idleness| &idleness.periods);
        periods.filter(|period| period.source_was_alive)
    }

    /// The names of its busiest topics, as in "a, b and 3 more".
    pub fn topic_list(&self, max: usize) -> String {
        let total = self.topics.len() + self.topics_omitted as usize;
        crate::words::list(self.topics.iter().map(|topic| &topic.id), total, max)
    }
}
