//! Up to a minute of loss on one session, from a NAK or an answer on.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::time::Duration;

use super::Recent;
use crate::time::Time;

/// Fewer losses in a minute are no warning, whatever their share.
pub const FEWEST_NOTABLE: u64 = 10;
/// A short burst is weighed against this many seconds of the session's traffic.
const SHORTEST_SECONDS: u64 = 10;

#[derive(Clone, Debug, Default)]
pub struct LossPeriod {
    pub began: Time,
    pub last_packet: Time,
    /// The lowest and the highest datagram that was asked for.
    pub sqns: Option<(u64, u64)>,
    /// Originals a second.
    pub usual_rate: u64,
    /// Originals that the sensor did not see, whether anyone asked for them or not.
    pub unseen: u64,
    pub origins: Origins,
    pub counts: Recent,
    /// Retransmissions and NCFs.
    pub answers: u64,
    pub refused_repeats: RefusedRepeats,
    /// Sequence numbers in NCFs for the retransmit rate limit, and the first such frame.
    pub delayed: u64,
    pub shed: u64,
    pub rate_limit_frame: u64,
    /// Of datagrams that passed the mirror. Boxed, since a node has room for eleven.
    pub receivers: BTreeMap<SocketAddrV4, Box<ReceiverPeriod>>,
}

#[derive(Clone, Copy, Debug)]
pub struct ReceiverPeriod {
    pub lost: u64,
    pub first_nak_frame: u64,
    pub first_loss: Time,
    pub last_loss: Time,
}

impl LossPeriod {
    /// The kinds of trouble for which a session keeps its worst period.
    pub const MEASURES: [fn(&LossPeriod) -> u64; 7] = [
        |it| it.origins.seen,
        |it| it.origins.unseen,
        |it| it.refused_repeats.refused,
        |it| it.delayed,
        |it| it.shed,
        |it| it.counts.ncfs,
        |it| it.counts.slow_recoveries,
    ];

    /// The datagrams from the first that was asked for to the last.
    pub fn span(&self) -> u64 {
        self.sqns.map_or(1, |(lowest, highest)| highest - lowest + 1)
    }

    /// The share of the period's traffic that so many datagrams are.
    pub fn share(&self, datagrams: u64) -> f64 {
        datagrams as f64 / self.span().max(self.usual_rate.saturating_mul(SHORTEST_SECONDS)) as f64
    }

    /// Orders periods by how bad so many datagrams are in each.
    pub fn rank(&self, datagrams: u64) -> (u64, u64) {
        (datagrams.min(FEWEST_NOTABLE), (self.share(datagrams) * 1e9) as u64)
    }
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
