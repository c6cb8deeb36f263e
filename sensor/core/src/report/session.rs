//! One transport session.

use std::fmt;
use std::net::SocketAddrV4;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

use super::{
    Evidence, LatencySummary, LossCounts, LossTrace, Receiver, Spacings, Tally, Timeline, Topic,
};
use crate::profile::OtherRecovery;
use crate::time::{Time, WallTime};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Session {
    pub source: SourceName,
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
    /// The names of its busiest topics, as in "a, b and 3 more".
    pub fn topic_list(&self, most: usize) -> String {
        let total = self.topics.len() + self.topics_omitted as usize;
        crate::words::list(self.topics.iter().map(|topic| &topic.id), total, most)
    }
}

/// UM's name for a session: `LBTRM:address:port:id:group:port`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceName {
    /// The source's address, and the port where it takes NAKs.
    pub endpoint: SocketAddrV4,
    pub id: u32,
    /// `0.0.0.0:0` until a multicast packet shows it.
    pub group: SocketAddrV4,
}

impl fmt::Display for SourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LBTRM:{}:{:08x}:{}", self.endpoint, self.id, self.group)
    }
}

impl From<SourceName> for sensor_ebpf::SessionKey {
    fn from(name: SourceName) -> Self {
        Self::new(name.endpoint.ip().to_bits(), name.endpoint.port(), name.id)
    }
}

impl std::str::FromStr for SourceName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let [transport, address, port, id, group, group_port] =
            text.split(':').collect::<Vec<_>>()[..]
        else {
            anyhow::bail!("{text:?} is no source string");
        };
        anyhow::ensure!(transport.eq_ignore_ascii_case("LBTRM"), "{text:?} is no LBT-RM source");
        Ok(Self {
            endpoint: SocketAddrV4::new(address.parse()?, port.parse()?),
            id: u32::from_str_radix(id.trim_start_matches("0x"), 16)?,
            group: SocketAddrV4::new(group.parse()?, group_port.parse()?),
        })
    }
}

impl<'de> Deserialize<'de> for SourceName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl Serialize for SourceName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SourceState {
    Active,
    Idle,
    Silent,
    Exited,
}

impl SourceState {
    pub const ALL: [SourceState; 4] = [Self::Active, Self::Idle, Self::Silent, Self::Exited];

    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Idle => "idle",
            Self::Silent => "silent",
            Self::Exited => "exited",
        }
    }
}

/// The source ended between `after` and `before`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Exit {
    pub evidence: ExitEvidence,
    pub after: WallTime,
    pub before: WallTime,
    /// The frame that proves it, in a file.
    pub frame: Option<u64>,
    /// Losses that this exit left unrecovered, beyond doubt.
    pub losses_left: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ExitEvidence {
    Icmp,
    Restart,
    Silence,
}

impl ExitEvidence {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Icmp => "its host refused a NAK with ICMP port-unreachable",
            Self::Restart => "a new session began on its address and port",
            Self::Silence => "it was silent for the activity timeout",
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct DataCounts {
    pub originals: u64,
    pub retransmissions: u64,
    /// Originals that the sensor itself never saw.
    pub unseen: u64,
    /// Originals that IP split into fragments.
    pub fragmented: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct NakCounts {
    pub packets: u64,
    pub sequence_numbers: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NcfCounts {
    pub packets: u64,
    pub sequence_numbers: u64,
    /// Sequence numbers, by [`NcfReason`].
    #[serde(serialize_with = "by_ncf_reason", deserialize_with = "from_ncf_reasons")]
    #[schema(value_type = std::collections::BTreeMap<String, u64>)]
    pub by_reason: [u64; NcfReason::ALL.len()],
}

fn by_ncf_reason<S: Serializer>(counts: &[u64; 4], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(NcfReason::ALL.map(NcfReason::name).into_iter().zip(counts))
}

fn from_ncf_reasons<'de, D: Deserializer<'de>>(deserializer: D) -> Result<[u64; 4], D::Error> {
    let counts = std::collections::BTreeMap::<String, u64>::deserialize(deserializer)?;
    Ok(NcfReason::ALL.map(|reason| counts.get(reason.name()).copied().unwrap_or_default()))
}

/// In the order of the codes on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NcfReason {
    NoRetry,
    Ignored,
    RxDelay,
    Shed,
}

impl NcfReason {
    pub const ALL: [NcfReason; 4] = [Self::NoRetry, Self::Ignored, Self::RxDelay, Self::Shed];

    /// An unknown code promises no retransmission, like `NoRetry`.
    pub fn from_code(code: u8) -> Self {
        *Self::ALL.get(usize::from(code)).unwrap_or(&Self::NoRetry)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::NoRetry => "no_retry",
            Self::Ignored => "ignored",
            Self::RxDelay => "rx_delay",
            Self::Shed => "shed",
        }
    }
}

/// Figures of the sliding window that alerts look at.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Recent {
    /// Sequence numbers in NAKs.
    pub naks: u64,
    /// Sequence numbers in NCFs.
    pub ncfs: u64,
    pub recoveries: u64,
    /// Recoveries slower than `alerts.slow_recovery`.
    pub slow_recoveries: u64,
}

impl Recent {
    /// Replaces each figure by `operation` of it and the same figure of `other`.
    pub fn combine(&mut self, other: Recent, operation: fn(u64, u64) -> u64) {
        self.naks = operation(self.naks, other.naks);
        self.ncfs = operation(self.ncfs, other.ncfs);
        self.recoveries = operation(self.recoveries, other.recoveries);
        self.slow_recoveries = operation(self.slow_recoveries, other.slow_recoveries);
    }

    pub fn ncf_ratio(&self) -> Option<f64> {
        (self.naks > 0).then(|| self.ncfs as f64 / self.naks as f64)
    }
}
