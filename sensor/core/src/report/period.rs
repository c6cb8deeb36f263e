//! The counts for up to one minute of loss on one session. A NAK or an answer starts the minute.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use super::{Recent, Severity};
use crate::time::{Span, Time};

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
    pub rate_limit_times: Option<Span>,
    /// Losses of datagrams that passed the mirror. Boxed, as a B-tree node allocates eleven values.
    pub receivers: BTreeMap<SocketAddrV4, Box<ReceiverPeriod>>,
    /// The times of dropped periods that showed one of this period's faults, with the same severity.
    pub dropped: Vec<Sighting>,
}

/// What a period can show to be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    LossBeforeMirror,
    /// With the host that has most of the losses, if one has.
    LossAfterMirror(Option<Ipv4Addr>),
    RefusedRepeats,
    RateLimit,
}

/// A fault, and when it was on the wire.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub fault: Fault,
    pub severity: Severity,
    pub seen: Span,
}

#[derive(Clone, Copy, Debug)]
pub struct ReceiverPeriod {
    pub lost: u64,
    pub first_nak_frame: u64,
    pub first_loss: Time,
    pub last_loss: Time,
}

/// The distinct sequence numbers that were NAKed or resent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origins {
    /// Those whose original passed the mirror.
    pub seen: u64,
    pub unseen: u64,
    /// Those of the seen that came in a microburst.
    pub in_microbursts: u64,
    /// Those that receivers on more than one host NAKed.
    pub shared: u64,
    /// A sequence number and a frame that asks for it.
    pub first_unseen: Option<(u32, u64)>,
    /// When the unseen ones were asked for.
    pub unseen_times: Option<Span>,
}

/// Receivers that missed the answer to their NAK, and asked again too soon.
#[derive(Clone, Copy, Debug, Default)]
pub struct RefusedRepeats {
    /// All NAKs that followed a missed answer.
    pub repeats: u64,
    /// Those that got an NCF for the ignore interval.
    pub refused: u64,
    pub refused_times: Option<Span>,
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
