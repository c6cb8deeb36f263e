//! One entry of the map of the plant, as the history keeps it.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::report::{MappedTopic, Pattern, UmContext};
use crate::time::WallTime;

/// `seen` is when the entry was last known to be in use.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MapRecord {
    Context(UmContext),
    Topic {
        topic: Arc<MappedTopic>,
        resolvers: Vec<SocketAddrV4>,
        seen: WallTime,
    },
    Pattern {
        pattern: Pattern,
        seen: WallTime,
    },
    /// With whether each host has left.
    Members {
        group: Ipv4Addr,
        vlan: u16,
        hosts: Vec<(Ipv4Addr, bool)>,
        seen: WallTime,
    },
}

impl MapRecord {
    /// A record replaces an earlier one with the same key.
    pub fn key(&self) -> String {
        match self {
            Self::Context(it) => {
                format!("context {}", it.id.clone().unwrap_or(it.address.to_string()))
            }
            Self::Topic { topic, .. } => format!("topic {}", topic.name),
            Self::Pattern { pattern, .. } => format!("pattern {}", pattern.pattern),
            Self::Members { group, vlan, .. } => format!("members {group} {vlan}"),
        }
    }
}
