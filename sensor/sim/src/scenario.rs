//! What to simulate, as plain data. Timers default to UM's own defaults.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::clock::{Interval, Micros, NEVER, micros, millis, secs};
use super::icmp_limit::PORT_UNREACHABLE;
use super::packet::RESOLVER;
pub use super::subscriber::{Querier, Subscribers};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    /// The length of the capture.
    pub duration: Interval,
    pub mirror: Mirror,
    pub sources: Vec<Sources>,
    pub receivers: Vec<Receivers>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subscribers: Vec<Subscribers>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub queriers: Vec<Querier>,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            duration: secs(20),
            mirror: Mirror::default(),
            sources: vec![Sources::default()],
            receivers: vec![Receivers::default()],
            subscribers: Vec::new(),
            queriers: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mirror {
    /// How late NAKs are stamped, as when they wait in another queue than DATA.
    pub nak_stamp_delay: Interval,
    /// The spacing of spanning-tree frames, which show that time goes on. Zero sends none.
    pub stp_interval: Interval,
    /// Frames that reach their destination but not the capture.
    pub loss: Vec<Loss>,
    pub copies: Option<Copies>,
    pub reorder: Option<Reorder>,
}

impl Default for Mirror {
    fn default() -> Self {
        Self {
            nak_stamp_delay: secs(0),
            stp_interval: secs(2),
            loss: Vec::new(),
            copies: None,
            reorder: None,
        }
    }
}

/// The mirror sees each IP packet twice, as on both sides of a firewall.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Copies {
    pub delay: Interval,
    pub new_ip_id: bool,
}

/// Some originals reach the capture late. Receivers get them in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reorder {
    /// The share of originals, from 0 to 1.
    pub rate: f64,
    /// Each is late by a random time up to this.
    pub delay: Interval,
}

/// A group of sources with the same settings. Each has one transport session at a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sources {
    /// Receivers subscribe by this name. Each topic's name starts with it.
    pub name: String,
    pub count: u32,
    pub first_host: Ipv4Addr,
    pub per_host: u16,
    /// After this many hosts, addresses go on in the next /24.
    pub hosts_per_subnet: u8,
    pub first_port: u16,
    pub first_group: Ipv4Addr,
    /// The sources are spread over this many multicast groups.
    pub groups: u16,
    pub destination_port: u16,
    /// Tags every frame of their sessions. Each VLAN has addresses of its own.
    pub vlan: Option<u16>,

    /// Original datagrams a second, from each source.
    pub rate: f64,
    pub message_bytes: u32,
    /// Messages in each datagram.
    pub batch: u16,
    /// The messages are spread over this many topics.
    pub topics: u16,
    /// UM splits a message that does not fit this into fragments.
    pub datagram_max_size: u16,
    /// IP splits a datagram that does not fit this into fragments.
    pub mtu: u16,
    pub first_sqn: u32,
    pub advertise: bool,
    pub resolver: SocketAddrV4,
    /// Whether a source that exits says so in a last advertisement of each topic.
    pub final_advertisements: bool,

    pub window_bytes: u64,
    /// The time from a NAK passing the mirror until its answer passes the mirror.
    pub response_time: Interval,
    pub ignore_interval: Interval,
    /// Bits a second.
    pub retransmit_rate_limit: u64,
    /// Retransmissions that may wait for the rate limit. Further NAKs are shed.
    pub retransmit_queue: u32,
    pub rate_interval: Interval,
    pub sm_minimum_interval: Interval,
    pub sm_maximum_interval: Interval,

    pub start: Interval,
    /// Each source starts this long after the one before.
    pub stagger: Interval,
    /// How long a session sends originals. If unset, it sends until the capture ends.
    pub send_for: Option<Interval>,
    /// How long the source stays after it stops sending. If unset, it never exits.
    pub linger: Option<Interval>,
    /// Whether the host answers NAKs to a closed port with ICMP errors.
    pub icmp: bool,

    pub restart: Option<Restart>,
    pub bursts: Option<Bursts>,
    /// While cut off, a source runs on, but nothing gets from it or to it.
    pub cut_off: Option<Period>,
    /// The switch drops its group. Only its advertisements get through.
    pub pruned: Option<Period>,
    /// Packets that reach neither the mirror nor any receiver.
    pub upstream_loss: Vec<Loss>,
    /// The application has no messages to send. Everything else goes on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub idle: Vec<Period>,
    /// The process is stopped. It sends nothing, and NAKs wait in its socket.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pause: Vec<Period>,
    pub tsni: Option<Tsni>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub firewall: Vec<Firewall>,
    /// When an SM with another session id comes from the source's address and port.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stray_sm: Vec<Interval>,
}

impl Default for Sources {
    fn default() -> Self {
        Self {
            name: "prices".into(),
            count: 1,
            first_host: Ipv4Addr::new(10, 1, 1, 10),
            per_host: 1,
            hosts_per_subnet: 200,
            first_port: 14390,
            first_group: Ipv4Addr::new(224, 10, 10, 10),
            groups: 5,
            destination_port: 14400,
            vlan: None,
            rate: 1000.0,
            message_bytes: 25,
            batch: 1,
            topics: 1,
            datagram_max_size: 8192,
            mtu: 1500,
            first_sqn: 0,
            advertise: true,
            resolver: RESOLVER,
            final_advertisements: false,
            window_bytes: 24 << 20,
            response_time: Interval(Duration::from_micros(120)),
            ignore_interval: millis(500),
            retransmit_rate_limit: 5_000_000,
            retransmit_queue: 1000,
            rate_interval: millis(10),
            sm_minimum_interval: millis(200),
            sm_maximum_interval: secs(10),
            start: secs(0),
            stagger: secs(0),
            send_for: None,
            linger: None,
            icmp: true,
            restart: None,
            bursts: None,
            cut_off: None,
            pruned: None,
            upstream_loss: Vec::new(),
            idle: Vec::new(),
            pause: Vec::new(),
            tsni: None,
            firewall: Vec::new(),
            stray_sm: Vec::new(),
        }
    }
}

/// An idle session sends TSNIs, which give the last sequence number of each topic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tsni {
    pub interval: Interval,
    /// TSNIs end this long after the last message.
    pub active_threshold: Interval,
}

impl Default for Tsni {
    fn default() -> Self {
        Self { interval: secs(5), active_threshold: secs(60) }
    }
}

/// Rejects NAKs between the mirror and the source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Firewall {
    /// The sender of the firewall's ICMP errors. If unset, the source's address is used.
    pub address: Option<Ipv4Addr>,
    /// The ICMP "destination unreachable" code: 3 is "port", 13 is "administratively prohibited".
    pub code: u8,
    pub during: Period,
}

impl Default for Firewall {
    fn default() -> Self {
        Self { address: None, code: PORT_UNREACHABLE, during: Period::default() }
    }
}

/// A source that exits starts again with a new session id, and the same schedule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Restart {
    pub after: Interval,
    /// If unset, the source restarts until the capture ends.
    pub times: Option<u32>,
    pub new_port: bool,
    /// The source does not exit after its last restart.
    pub then_stay: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bursts {
    pub rate: f64,
    pub during: Period,
}

/// A group of receivers with the same settings. Each has its own address and port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Receivers {
    pub count: u32,
    pub first_host: Ipv4Addr,
    pub per_host: u16,
    pub hosts_per_subnet: u8,
    pub first_port: u16,
    /// The names of the sources that the receivers subscribe to. Empty means all.
    pub sources: Vec<String>,

    pub nak_initial_backoff_interval: Interval,
    pub nak_backoff_interval: Interval,
    pub nak_suppress_interval: Interval,
    pub nak_generation_interval: Interval,
    pub activity_timeout: Interval,
    pub send_naks: bool,
    /// A longer gap in one topic's sequence numbers is given up at once.
    pub maximum_burst_loss: u64,

    /// The one-way delay between the mirror and a receiver.
    pub delay: Interval,
    /// The receivers miss this many of the last originals that a source sends.
    pub tail_loss: u32,
    pub nak_loss_before_mirror: f64,
    pub nak_loss_after_mirror: f64,
    pub capacity: Option<Capacity>,
    /// Each receiver loses different packets.
    pub loss: Vec<Loss>,
    /// All receivers of the group lose the same packets, as behind one switch port.
    pub shared_loss: Vec<Loss>,
    /// Like `loss`, for retransmissions only.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub retransmission_loss: Vec<Loss>,
    /// The processes are stopped. They send no NAKs, and packets wait in their sockets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pause: Vec<Period>,
    pub restart: Option<ReceiverRestart>,
}

impl Default for Receivers {
    fn default() -> Self {
        Self {
            count: 1,
            first_host: Ipv4Addr::new(10, 2, 1, 10),
            per_host: 1,
            hosts_per_subnet: 200,
            first_port: 45000,
            sources: Vec::new(),
            nak_initial_backoff_interval: millis(50),
            nak_backoff_interval: millis(200),
            nak_suppress_interval: secs(1),
            nak_generation_interval: secs(10),
            activity_timeout: secs(60),
            send_naks: true,
            maximum_burst_loss: 1024,
            delay: Interval(Duration::from_micros(50)),
            tail_loss: 0,
            nak_loss_before_mirror: 0.0,
            nak_loss_after_mirror: 0.0,
            capacity: None,
            loss: Vec::new(),
            shared_loss: Vec::new(),
            retransmission_loss: Vec::new(),
            pause: Vec::new(),
            restart: None,
        }
    }
}

impl Receivers {
    /// When the group's processes run: one period, or two if they restart.
    pub(crate) fn run_times(&self) -> Vec<Range<Micros>> {
        let restart = self.restart.as_ref();
        let first = 0..restart.map_or(NEVER, |it| micros(it.at));
        let second = restart.map(|it| first.end + micros(it.after)..NEVER);
        std::iter::once(first).chain(second).collect()
    }

    pub fn subscribe_to(&self, sources: &Sources) -> bool {
        self.sources.is_empty() || self.sources.contains(&sources.name)
    }
}

/// The receivers exit, and come back on new ports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReceiverRestart {
    pub at: Interval,
    #[serde(default)]
    pub after: Interval,
}

/// What one receiver can absorb from all its sessions, retransmissions included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Capacity {
    /// Datagrams a second.
    pub rate: f64,
    /// Datagrams that may wait.
    pub buffer: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Loss {
    /// The share of frames lost, from 0 to 1.
    pub rate: f64,
    /// Frames are lost in runs of this many.
    pub burst: u32,
    /// If unset, the loss lasts for the whole capture.
    pub during: Option<Period>,
}

impl Default for Loss {
    fn default() -> Self {
        Self::random(0.0)
    }
}

impl Loss {
    pub fn random(rate: f64) -> Self {
        Self { rate, burst: 1, during: None }
    }
}

/// A period of the capture, which may repeat.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Period {
    pub from: Interval,
    /// If unset, the period lasts until the capture ends.
    pub lasts: Option<Interval>,
    pub every: Option<Interval>,
}

impl Period {
    pub(crate) fn contains(&self, now: Micros) -> bool {
        now.checked_sub(micros(self.from)).is_some_and(|since| {
            since % self.every.map_or(NEVER, micros) < self.lasts.map_or(NEVER, micros)
        })
    }

    /// When the last of the periods that contain `now` ends, if any contains it.
    pub(crate) fn end_of_current(periods: &[Self], now: Micros) -> Option<Micros> {
        let end = |period: &Self| {
            let elapsed = (now - micros(period.from)) % period.every.map_or(NEVER, micros);
            period.lasts.map_or(NEVER, |lasts| now - elapsed + micros(lasts))
        };
        periods.iter().filter(|period| period.contains(now)).map(end).max()
    }

    pub(crate) fn next_start_after(&self, now: Micros) -> Micros {
        let from = micros(self.from);
        match (now.checked_sub(from), self.every.map(micros)) {
            (None, _) => from,
            (Some(since), Some(every)) => now + every - since % every,
            (Some(_), None) => NEVER,
        }
    }
}
