//! What the engine notes for the diagnosis, beyond the figures that the report shows.

use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::Duration;

use super::Histogram;
use crate::time::{Time, WallTime};
use crate::words::{count, counted, duration, list, percent, time_of_day};

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub origins: Origins,
    pub refused_repeats: RefusedRepeats,
    /// The latencies of the recovered losses that met an NCF.
    pub recovery_after_ncf: Arc<Histogram>,
    /// The first NCF for the retransmit rate limit.
    pub rate_limit_frame: u64,
    pub first_fragment_frame: u64,
    /// Of originals.
    pub peak_bytes_per_second: u64,
    /// The most sequence numbers NAKed between two sweeps.
    pub peak_naks: u64,
    /// The latest.
    pub storm: Option<Arc<Storm>>,
}

/// The distinct sequence numbers that were NAKed or resent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origins {
    /// Those whose original passed the mirror.
    pub seen: u64,
    pub unseen: u64,
    /// Those that receivers on more than one host NAKed.
    pub shared: u64,
    /// A sequence number and a frame that asks for it.
    pub first_unseen: Option<(u32, u64)>,
}

/// Receivers that missed the answer to their NAK, and asked again too soon.
#[derive(Clone, Copy, Debug, Default)]
pub struct RefusedRepeats {
    /// All NAKs that followed a missed answer.
    pub repeats: u64,
    /// Those that drew an NCF for the ignore interval.
    pub refused: u64,
    pub example: Option<RefusedRepeat>,
}

#[derive(Clone, Copy, Debug)]
pub struct RefusedRepeat {
    pub sqn: u32,
    /// From the retransmission.
    pub after: Duration,
    pub nak_frame: u64,
    pub ncf_frame: u64,
}

#[derive(Clone, Debug)]
pub struct Storm {
    pub began: WallTime,
    pub last_seen: Time,
    pub seconds: u64,
    pub originals: u64,
    pub retransmissions: u64,
    pub naks: u64,
    /// A NAK from its time.
    pub frame: u64,
    /// The receivers that NAK most, with their shares.
    pub drivers: Vec<(SocketAddrV4, f64)>,
}

impl Storm {
    /// A sentence without its full stop.
    pub fn describe(&self) -> String {
        let drivers =
            self.drivers.iter().map(|(driver, share)| format!("{driver} ({})", percent(*share)));
        format!(
            "From {}, with no burst going on, {} originals drew {} NAKs and {} retransmissions. Most NAKs came from {}",
            time_of_day(self.began),
            count(self.originals),
            count(self.naks),
            count(self.retransmissions),
            list(drivers, self.drivers.len(), self.drivers.len())
        )
    }
}

/// A time in which a receiver's lag stayed far above the others'.
#[derive(Clone, Copy, Debug)]
pub struct SlowSpell {
    pub began: WallTime,
    pub last_seen: Time,
    pub lasted: Duration,
    pub worst_lag: u64,
    /// The median of the other receivers, at that moment.
    pub others_lag: u64,
    /// None while the source's window is still filling.
    pub least_headroom: Option<u64>,
}

impl SlowSpell {
    pub fn describe(&self) -> String {
        let headroom = match self.least_headroom {
            Some(left) => format!(
                "Its oldest loss came within {} of leaving the source's window.",
                counted(left, "datagram")
            ),
            None => "The source's window is not yet full.".to_owned(),
        };
        format!(
            "For {} from {} it lagged by up to {}, and the other receivers by {}. {headroom}",
            duration(self.lasted),
            time_of_day(self.began),
            counted(self.worst_lag, "datagram"),
            count(self.others_lag)
        )
    }
}

/// A count that fades, for ranking receivers without a window for each.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fading {
    count: f64,
    at: Time,
}

impl Fading {
    const HALF_LIFE: Duration = Duration::from_secs(15);

    pub fn add(&mut self, now: Time, count: u64) {
        *self = Self { count: self.at(now) + count as f64, at: now.max(self.at) };
    }

    /// When it was last added to.
    pub fn last(&self) -> Time {
        self.at
    }

    pub fn at(&self, now: Time) -> f64 {
        self.count * (-now.since(self.at).div_duration_f64(Self::HALF_LIFE)).exp2()
    }
}
