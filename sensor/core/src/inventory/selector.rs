//! What an entry applies to.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};

use ipnet::Ipv4Net;
use serde::Deserialize;

use super::Subject;

/// Every part that is given must match.
#[derive(Debug, PartialEq)]
pub struct Selector {
    pub address: Option<Addresses>,
    pub group: Option<Addresses>,
    pub topic: Option<TopicPattern>,
}

/// The kinds of part, the least specific first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    Subnet { prefix: u8 },
    GroupRange { prefix: u8 },
    TopicPattern { literal_bytes: usize },
    Host,
    Group { with_port: bool },
    Topic,
    Endpoint,
}

impl Selector {
    pub fn matches(&self, subject: &Subject) -> bool {
        let source_port = subject.endpoint.map(|endpoint| endpoint.port());
        self.address.is_none_or(|own| subject.address().is_some_and(|ip| own.has(ip, source_port)))
            && self.group.is_none_or(|own| {
                subject.group.is_some_and(|group| own.has(*group.ip(), Some(group.port())))
            })
            && (self.topic.as_ref())
                .is_none_or(|own| subject.topics.iter().any(|topic| own.matches(topic)))
    }

    /// Whether this matches all that `other` does.
    pub fn covers(&self, other: &Selector) -> bool {
        let covers = |own: Option<Addresses>, other: Option<Addresses>| {
            own.is_none_or(|own| other.is_some_and(|other| own.covers(other)))
        };
        // The other's pattern can be matched as if it were a topic: only our `*` can match its `*`.
        covers(self.address, other.address)
            && covers(self.group, other.group)
            && (self.topic.as_ref())
                .is_none_or(|own| other.topic.as_ref().is_some_and(|other| own.matches(&other.0)))
    }

    /// A subject that this matches.
    pub fn example(&self) -> Subject<'_> {
        let first = |range: Addresses| SocketAddrV4::new(range.net.addr(), range.port.unwrap_or(0));
        Subject {
            endpoint: self.address.map(first),
            host: None,
            group: self.group.map(first),
            topics: self.topic.iter().map(|topic| topic.0.as_str()).collect(),
        }
    }

    /// Compares by the most specific part, then by the next.
    pub(crate) fn specificity(&self) -> [Option<Precision>; 3] {
        let mut parts = [
            self.address.map(|address| match (address.port, address.net.prefix_len()) {
                (Some(_), _) => Precision::Endpoint,
                (None, 32) => Precision::Host,
                (None, prefix) => Precision::Subnet { prefix },
            }),
            self.group.map(|group| match group.net.prefix_len() {
                32 => Precision::Group { with_port: group.port.is_some() },
                prefix => Precision::GroupRange { prefix },
            }),
            self.topic.as_ref().map(|topic| match topic.0.matches('*').count() {
                0 => Precision::Topic,
                stars => Precision::TopicPattern { literal_bytes: topic.0.len() - stars },
            }),
        ];
        parts.sort_by(|a, b| b.cmp(a));
        parts
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let addresses = [self.address, self.group].into_iter().flatten();
        let mut parts: Vec<_> = addresses.map(|addresses| addresses.to_string()).collect();
        parts.extend(self.topic.iter().map(|topic| topic.0.clone()));
        f.write_str(&parts.join(" "))
    }
}

/// `10.1.2.3`, `10.1.2.3:12091` or `10.1.2.0/24`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Addresses {
    pub net: Ipv4Net,
    pub port: Option<u16>,
}

impl Addresses {
    fn has(self, ip: Ipv4Addr, port: Option<u16>) -> bool {
        self.net.contains(&ip) && (self.port.is_none() || self.port == port)
    }

    fn covers(self, other: Addresses) -> bool {
        self.net.contains(&other.net) && (self.port.is_none() || self.port == other.port)
    }
}

impl TryFrom<String> for Addresses {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if let Ok(ip) = text.parse::<Ipv4Addr>() {
            Ok(Addresses { net: ip.into(), port: None })
        } else if let Ok(endpoint) = text.parse::<SocketAddrV4>() {
            Ok(Addresses { net: (*endpoint.ip()).into(), port: Some(endpoint.port()) })
        } else if let Ok(net) = text.parse::<Ipv4Net>() {
            Ok(Addresses { net: net.trunc(), port: None })
        } else {
            Err(format!("{text:?} is no address: write 10.1.2.3, 10.1.2.3:12091 or 10.1.2.0/24"))
        }
    }
}

impl fmt::Display for Addresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.port, self.net.prefix_len()) {
            (Some(port), _) => write!(f, "{}:{port}", self.net.addr()),
            (None, 32) => write!(f, "{}", self.net.addr()),
            (None, _) => write!(f, "{}", self.net),
        }
    }
}

/// A topic's name, in which `*` stands for any text.
#[derive(Debug, PartialEq, Deserialize)]
pub struct TopicPattern(pub String);

impl TopicPattern {
    /// What every match begins with.
    pub fn prefix(&self) -> &str {
        self.0.split('*').next().unwrap_or_default()
    }

    pub fn matches(&self, topic: &str) -> bool {
        let mut literals = self.0.split('*');
        let Some(mut rest) = topic.strip_prefix(literals.next().unwrap_or_default()) else {
            return false;
        };
        let Some(suffix) = literals.next_back() else { return rest.is_empty() };
        for literal in literals {
            let Some((_, after)) = rest.split_once(literal) else { return false };
            rest = after;
        }
        rest.ends_with(suffix)
    }
}
