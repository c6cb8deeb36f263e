//! The map of the plant: who publishes and who listens, by topic resolution and IGMP.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::schema::shown_as;
use super::{Group, GroupName, Load, Report, Session, SourceName};
use crate::time::{Span, WallTime};

/// One instance of UM in a process.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct UmContext {
    /// As lbmmon prints it. Null if its packets have no such option.
    pub id: Option<String>,
    #[schema(value_type = String)]
    pub address: SocketAddrV4,
    pub version: Option<Version>,
    pub kind: Option<ContextKind>,
    pub domain: Option<u32>,
    /// Where it last sent its topic resolution.
    #[schema(value_type = String)]
    pub resolver: SocketAddrV4,
    /// Of topic resolution, since the sensor started. Bytes are UDP payload.
    pub packets: u64,
    pub bytes: u64,
    pub queries: u64,
    pub advertisements: u64,
    pub last_seen: WallTime,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ContextKind {
    Application,
    Router,
    Store,
}

names!(ContextKind: Application = "application", Router = "router", Store = "store");

/// As in `6.14.0.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Version(pub [u8; 4]);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv4Addr::from(self.0).fmt(f)
    }
}

impl From<Version> for String {
    fn from(version: Version) -> String {
        version.to_string()
    }
}

impl TryFrom<String> for Version {
    type Error = std::net::AddrParseError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(|it: Ipv4Addr| Version(it.octets()))
    }
}

shown_as!(Version => String);

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MappedTopic {
    /// Text from the wire.
    #[schema(value_type = String)]
    pub name: Arc<str>,
    /// The latest LBT-RM sessions that advertised it.
    pub sources: Vec<SourceName>,
    /// Whether it was advertised at all, on any transport.
    pub advertised: bool,
    /// The hosts that asked for it, by name or by a pattern.
    #[schema(value_type = Vec<String>)]
    pub queried_by: Vec<Ipv4Addr>,
}

/// What a wildcard receiver asks for.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pattern {
    /// Text from the wire.
    #[schema(value_type = String)]
    pub pattern: Arc<str>,
    /// False if the sensor cannot compile it. It then matches no topic.
    pub compiled: bool,
    #[schema(value_type = Vec<String>)]
    pub queried_by: Vec<Ipv4Addr>,
}

/// A host that has asked for a topic or joined a group.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Subscriber {
    #[schema(value_type = String)]
    pub host: Ipv4Addr,
    #[schema(value_type = Vec<String>)]
    pub groups: Vec<Ipv4Addr>,
    /// Of the groups that it was a member of at the time. Null if it is not measured.
    pub load: Option<Load>,
}

/// When a source went, by its topic resolution.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct Departure {
    pub source: SourceName,
    pub after: WallTime,
    pub before: WallTime,
    pub evidence: DepartureEvidence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DepartureEvidence {
    UnansweredQueries,
    FinalAdvertisement,
}

/// What the map rests on, and what it lacks.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct MapStatus {
    /// The report's lists that hold only what the mirror has shown.
    #[schema(value_type = Vec<String>)]
    pub lower_bounds: &'static [&'static str],
    pub resolution_packets: u64,
    pub queries: u64,
    pub advertisements: u64,
    pub igmp_reports: u64,
    pub igmp_queries: u64,
    /// Packets and entries that a limit kept out of the map.
    pub omitted: u64,
    /// Topics and patterns that still wait to be matched with each other.
    pub unmatched: u64,
    #[serde(skip)]
    pub faults: Vec<MapFault>,
}

/// Something in topic resolution or IGMP that can leave a subscriber without data.
#[derive(Clone, Debug)]
pub struct MapFault {
    pub seen: Span<WallTime>,
    /// The hosts that it touches.
    pub hosts: Vec<Ipv4Addr>,
    pub kind: MapFaultKind,
}

#[derive(Clone, Debug)]
pub enum MapFaultKind {
    Unresolved {
        topic: Arc<str>,
        queries: u64,
        resolver: SocketAddrV4,
        advertised_on: Option<SocketAddrV4>,
    },
    Storm {
        resolver: SocketAddrV4,
        peak: u64,
        contexts: Vec<(SocketAddrV4, u64)>,
        topics: Vec<(Arc<str>, u64)>,
    },
    NoData {
        source: SourceName,
        topic: Arc<str>,
        was_heard: bool,
    },
    NoQuerier {
        vlan: Option<u16>,
        querier: Option<Ipv4Addr>,
        timeout: Duration,
    },
    /// `seen` begins when the membership ran out.
    Lapsed {
        group: Ipv4Addr,
        last_report: WallTime,
    },
    /// The host joined after the session's first datagram, though it had already asked for a topic.
    HeadLoss {
        source: SourceName,
        topic: Arc<str>,
    },
}

impl Report {
    pub fn topic(&self, name: &str) -> Option<&MappedTopic> {
        Some(&self.topics[self.topics.binary_search_by(|it| (*it.name).cmp(name)).ok()?])
    }

    /// The entries of that address, one for each port.
    pub fn groups_at(&self, address: Ipv4Addr) -> &[Group] {
        let in_part = |is_unused| {
            let before =
                |it: &Group| it.place() < (is_unused, GroupName { ip: address, port: None });
            let rest = &self.groups[self.groups.partition_point(before)..];
            &rest[..rest.iter().take_while(|it| it.group.ip == address).count()]
        };
        Some(in_part(false)).filter(|it| !it.is_empty()).unwrap_or_else(|| in_part(true))
    }

    /// The hosts that have asked for one of its listed topics.
    pub fn subscribers_of(&self, session: &Session) -> BTreeSet<Ipv4Addr> {
        let topics = session.topic_names().filter_map(|name| self.topic(name));
        topics.flat_map(|it| &it.queried_by).copied().collect()
    }

    /// The oldest UM that runs on the host.
    pub fn version_on(&self, host: Ipv4Addr) -> Option<Version> {
        let rest = &self.contexts[self.contexts.partition_point(|it| *it.address.ip() < host)..];
        rest.iter().take_while(|it| *it.address.ip() == host).filter_map(|it| it.version).min()
    }
}
