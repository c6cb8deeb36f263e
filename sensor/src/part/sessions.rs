//! The flags that choose sessions.

use std::net::{Ipv4Addr, SocketAddrV4};

use sensor_core::report::{SourceName, TopicName};

use crate::um::has_fields;

/// A session must fit one value of each kind that is given.
#[derive(clap::Args)]
pub struct SessionFilter {
    /// Only this session: a source string, or whole fields of one, such as an address or an id
    #[arg(long = "source", value_name = "S")]
    sources: Vec<String>,

    /// Only sessions on this multicast group
    #[arg(long = "group", value_name = "ADDR[:PORT]", value_parser = parse_group)]
    groups: Vec<Group>,

    /// Only sessions that carry this topic: its name, the start of it and `*`, or its index
    #[arg(long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
}

#[derive(Clone)]
struct Group(Ipv4Addr, Option<u16>);

fn parse_group(text: &str) -> Result<Group, &'static str> {
    let with_port = text.parse().map(|group: SocketAddrV4| Group(*group.ip(), Some(group.port())));
    let group = with_port.or_else(|_| text.parse().map(|address| Group(address, None)));
    group.map_err(|_| "write it like 239.1.2.3 or 239.1.2.3:14400")
}

impl SessionFilter {
    pub fn is_empty(&self) -> bool {
        self.sources.is_empty() && self.groups.is_empty() && !self.needs_topics()
    }

    pub fn needs_topics(&self) -> bool {
        !self.topics.is_empty()
    }

    /// `topics` are the session's topics, from both sides.
    pub fn admits(&self, source: SourceName, topics: &[&TopicName]) -> bool {
        let is_source = |part: &String| has_fields(source, part);
        let is_group = |&Group(address, port): &Group| {
            address == *source.group.ip() && port.is_none_or(|port| port == source.group.port())
        };
        let is_carried = |wanted: &String| topics.iter().any(|topic| is_topic(wanted, topic));
        fits(&self.sources, is_source)
            && fits(&self.groups, is_group)
            && fits(&self.topics, is_carried)
    }
}

fn fits<T>(values: &[T], is_met: impl Fn(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(is_met)
}

fn is_topic(wanted: &str, topic: &TopicName) -> bool {
    let is_named = |name: &str| match wanted.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name == wanted,
    };
    topic.name.as_deref().is_some_and(is_named) || wanted.parse() == Ok(topic.index)
}
