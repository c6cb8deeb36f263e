//! What Ultra Messaging itself counted for a session, from an lbmmon log.

use std::fmt;
use std::net::{IpAddr, SocketAddrV4};

use serde::{Deserialize, Serialize};

/// Each application's last record. A counter that the record lacks is none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UmView {
    pub publisher: Option<Publisher>,
    pub subscribers: Vec<Subscriber>,
}

impl UmView {
    /// Each subscriber that had to discard messages of topics it did not want, and how many.
    pub fn uninteresting(&self) -> Vec<(String, u64)> {
        let discarded = |subscriber: &Subscriber| {
            let messages = subscriber.uninteresting_messages.filter(|&messages| messages > 0)?;
            Some((subscriber.application.to_string(), messages))
        };
        self.subscribers.iter().filter_map(discarded).collect()
    }
}

/// One UM context of one process. Its text is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Application {
    #[serde(rename = "application")]
    pub name: String,
    /// Where its statistics came from, which need not be where its data flows.
    pub monitoring_address: IpAddr,
    pub process_id: Option<u32>,
    /// The context's object id.
    #[serde(skip)]
    pub context: String,
}

impl fmt::Display for Application {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.name, self.monitoring_address)?;
        self.process_id.map_or(Ok(()), |id| write!(f, " (pid {id})"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Publisher {
    #[serde(flatten)]
    pub application: Application,
    /// As the log has it: local time, with no zone.
    pub recorded: String,
    pub originals: Option<u64>,
    pub retransmissions: Option<u64>,
    pub nak_packets: Option<u64>,
    pub naks: Option<u64>,
    pub naks_ignored: Option<u64>,
    pub naks_shed: Option<u64>,
    pub naks_rx_delay: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subscriber {
    #[serde(flatten)]
    pub application: Application,
    pub recorded: String,
    /// The receiver on the wire that matches this subscriber, if one does.
    pub receiver: Option<SocketAddrV4>,
    pub matched_by: Option<MatchedBy>,
    pub datagrams: Option<u64>,
    pub nak_packets: Option<u64>,
    pub naks: Option<u64>,
    pub lost: Option<u64>,
    pub unrecovered: Option<u64>,
    pub recovery_min_seconds: Option<f64>,
    pub recovery_max_seconds: Option<f64>,
    pub messages: Option<u64>,
    pub uninteresting_messages: Option<u64>,
}

/// Why a subscriber is taken for a receiver, the surest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MatchedBy {
    Counters,
    OtherSession,
    Address,
    SimilarCounters,
}

impl MatchedBy {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Counters => "by equal NAK counts",
            Self::OtherSession => "as on another session",
            Self::Address => "by its address",
            Self::SimilarCounters => "probably, by similar NAK counts",
        }
    }
}
