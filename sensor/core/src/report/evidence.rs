//! What the engine notes for the diagnosis, beyond the figures that the report shows.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use super::{Histogram, LossPeriod};
use crate::inventory::Expectations;
use crate::profile::Profile;
use crate::time::{Span, Time, WallTime};

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// The latest minutes with loss, and the worst for each measure. Oldest first.
    pub periods: Vec<Arc<LossPeriod>>,
    pub profile: Arc<Profile>,
    pub rejections: Option<Box<Rejections>>,
    /// When an exit last proved false.
    pub exit_taken_back: Option<Time>,
    /// The latencies of the recovered losses that met an NCF.
    pub recovery_after_ncf: Arc<Histogram>,
    pub first_fragment_frame: u64,
    pub fragment_times: Option<Span>,
    /// Counts originals only.
    pub peak_bytes_per_second: u64,
    /// The most sequence numbers NAKed between two sweeps.
    pub peak_naks: u64,
    pub storm: Option<Arc<Storm>>,
    /// The originals that came in microbursts.
    pub in_microbursts: u64,
    /// The sensor saw the session's first datagram.
    pub began_at_zero: bool,
    /// The last original that held a message. Zero without one.
    pub last_message: Time,
    /// When the sliding window last counted an NCF, and a slow recovery.
    pub last_ncf: Time,
    pub last_slow_recovery: Time,
    pub expectations: Expectations,
    /// None unless the inventory gives the source or one of its topics a `max_idle`.
    pub idleness: Option<Box<Idleness>>,
}

#[derive(Clone, Debug)]
pub struct Idleness {
    /// The periods that are under way, then the latest and the longest of those that are over.
    pub periods: Vec<IdlePeriod>,
    /// Topics have a `max_idle`, but the sensor does not see all messages of the source's batches.
    pub judges_source_only: bool,
}

/// A time in which a source or a topic had no message for longer than its `max_idle`.
#[derive(Clone, Debug)]
pub struct IdlePeriod {
    /// None for the source as a whole.
    pub topic: Option<Arc<str>>,
    pub max_idle: Duration,
    /// The last message. Without one, the start of the session.
    pub since: Time,
    /// When the limit was passed.
    pub stale_at: Time,
    /// None while it lasts.
    pub until: Option<Time>,
    /// The source's session messages still came on time after the limit.
    pub source_was_alive: bool,
}

impl IdlePeriod {
    pub fn length(&self, now: Time) -> Duration {
        self.until.unwrap_or(now).since(self.since)
    }
}

/// ICMP errors for NAKs to a source that went on running.
#[derive(Clone, Copy, Debug)]
pub struct Rejections {
    /// The sender of the latest, and its ICMP code.
    pub by: Ipv4Addr,
    pub code: u8,
    pub errors: u64,
    pub first: Time,
    pub first_frame: u64,
    pub last: Time,
    /// Whose NAK the latest quotes.
    pub receiver: SocketAddrV4,
}

/// A run of one receiver's losses that holds more messages of a topic than UM's burst limit.
#[derive(Clone, Debug)]
pub struct BurstLoss {
    pub topic: String,
    pub messages: u64,
    /// The first and the last datagram.
    pub sqns: (u32, u32),
    pub first_nak: WallTime,
    pub frame: u64,
    pub last_seen: Time,
}

#[derive(Clone, Debug)]
pub struct Storm {
    pub began: WallTime,
    pub last_seen: Time,
    pub seconds: u64,
    pub originals: u64,
    pub retransmissions: u64,
    pub naks: u64,
    /// The frame number of one of its NAKs.
    pub frame: u64,
    /// The receivers that NAK most, with their shares.
    pub drivers: Vec<(SocketAddrV4, f64)>,
}

/// A time in which a receiver's lag stayed far above the others'.
#[derive(Clone, Copy, Debug, Default)]
pub struct SlowPeriod {
    pub began: WallTime,
    pub last_seen: Time,
    pub lasted: Duration,
    pub worst_lag: u64,
    /// The median of the other receivers, at that moment.
    pub others_lag: u64,
    /// None while the source's window is still filling.
    pub least_headroom: Option<u64>,
}

/// A count that halves every 15 seconds. It ranks receivers without a sliding window for each.
#[derive(Clone, Copy, Debug, Default)]
pub struct DecayingCount {
    count: f64,
    pub last_added: Time,
}

impl DecayingCount {
    const HALF_LIFE: Duration = Duration::from_secs(15);

    pub fn add(&mut self, now: Time, count: u64) {
        *self = Self { count: self.at(now) + count as f64, last_added: now.max(self.last_added) };
    }

    pub fn at(&self, now: Time) -> f64 {
        self.count * (-now.since(self.last_added).div_duration_f64(Self::HALF_LIFE)).exp2()
    }
}
