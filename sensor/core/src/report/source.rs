//! A source's name, its state, and its exit.

use std::fmt;
use std::net::SocketAddrV4;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

use crate::time::WallTime;

/// UM's name for a session: `LBTRM:address:port:id:group:port`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceName {
    /// The source's address, and the port where it takes NAKs.
    pub endpoint: SocketAddrV4,
    pub id: u32,
    /// `0.0.0.0:0` until a multicast packet shows it.
    pub group: SocketAddrV4,
}

/// Tells sessions apart. It leaves out the group, which the sensor may learn late.
pub type SessionId = (SocketAddrV4, u32);

impl SourceName {
    pub fn session_id(self) -> SessionId {
        (self.endpoint, self.id)
    }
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

names!(SourceState: Active = "active", Idle = "idle", Silent = "silent", Exited = "exited");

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
