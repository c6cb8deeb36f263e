//! A multicast group, and the load that a group, a source or a host carries.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};

use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

use crate::inventory::Capacity;
use crate::time::{Time, WallOffset, WallTime};

/// What a datagram takes on the wire beside its UDP payload: the UDP, IP and Ethernet headers, the
/// frame check sequence, the preamble and the gap.
const WIRE_OVERHEAD: u64 = 8 + 20 + 14 + 4 + 8 + 12;

/// A multicast group and port.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Group {
    /// It has no port if it is known only from IGMP.
    #[schema(value_type = String)]
    pub group: GroupName,
    /// The rate in its busiest millisecond, or in its busiest second if no millisecond had two packets.
    pub peak_packets_per_second: u64,
    /// Null if no session has sent to it.
    pub peak_time: Option<WallTime>,
    /// Within the sliding window.
    pub recent_peak_packets_per_second: u64,
    pub load: Load,
    /// The hosts that have joined it at any time.
    #[schema(value_type = Vec<String>)]
    pub members: Vec<Ipv4Addr>,
    /// Those that have neither left nor let their membership run out.
    #[schema(value_type = Vec<String>)]
    pub current_members: Vec<Ipv4Addr>,
}

impl Group {
    /// The groups that sessions send to come first.
    pub fn place(&self) -> (bool, GroupName) {
        (self.peak_time.is_none(), self.group)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupName {
    pub ip: Ipv4Addr,
    pub port: Option<u16>,
}

impl Default for GroupName {
    fn default() -> Self {
        Self { ip: Ipv4Addr::UNSPECIFIED, port: None }
    }
}

impl From<SocketAddrV4> for GroupName {
    fn from(group: SocketAddrV4) -> Self {
        Self { ip: *group.ip(), port: Some(group.port()) }
    }
}

impl fmt::Display for GroupName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ip.fmt(f)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl Serialize for GroupName {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

/// Bits a second on the wire, with all of Ethernet's overhead.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Load {
    /// In the busiest millisecond. A lone packet is no peak, so this is at least the next figure.
    pub busiest_millisecond: u64,
    pub busiest_second: u64,
    /// From the inventory.
    pub link_speed: Option<u64>,
    pub rate_limit: Option<u64>,
    /// When those two were.
    #[serde(skip)]
    pub times: [WallTime; 2],
    /// The same two within the sliding window.
    #[serde(skip)]
    pub recent: [u64; 2],
}

impl Load {
    /// From the rate and the time of the busiest millisecond, and of the busiest second.
    pub(crate) fn new(peaks: [(u64, Time); 2], capacity: Capacity, clock: WallOffset) -> Load {
        let Capacity { link_speed, rate_limit } = capacity;
        let [busiest_millisecond, busiest_second] = peaks.map(|it| it.0);
        let times = peaks.map(|it| clock.wall(it.1));
        Load { busiest_millisecond, busiest_second, link_speed, rate_limit, times, recent: [0; 2] }
    }
}

pub fn wire_bits(packets: u64, payload_bytes: u64) -> u64 {
    8 * (payload_bytes + packets * WIRE_OVERHEAD)
}
