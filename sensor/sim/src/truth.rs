//! The ground truth of one session, as it is written out.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;

use serde::{Serialize, Serializer};

use super::books::{End, GapCounts, History, PacketCounts, Reason};
use super::clock::{Micros, SECOND};
use super::receiver::Subscription;
use super::source::Source;

/// Written as seconds.
#[derive(Clone, Copy)]
struct Time(Micros);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.0 as f64 / SECOND as f64)
    }
}

#[derive(Serialize)]
pub struct SessionTruth {
    source: String,
    /// The name of the session's group of sources in the scenario.
    name: String,
    vlan: Option<u16>,
    started: Time,
    last_packet: Option<Time>,
    exit: Option<Exit>,
    #[serde(flatten)]
    counts: PacketCounts,
    topics: Vec<Topic>,
    /// Only the receivers that noticed a gap, or never got a message.
    receivers: Vec<ReceiverTruth>,
}

#[derive(Serialize)]
struct Exit {
    at: Time,
    /// The first sign of the exit in the capture: `icmp`, `restart`, or only `silence`.
    kind: &'static str,
    icmp_errors: u64,
}

#[derive(Serialize)]
struct Topic {
    name: String,
    index: u32,
    messages: u64,
}

#[derive(Serialize)]
struct ReceiverTruth {
    address: SocketAddrV4,
    #[serde(flatten)]
    counts: GapCounts,
    stranded: Vec<Stranded>,
    #[serde(skip_serializing_if = "Option::is_none")]
    losses: Option<Vec<LossTruth>>,
}

#[derive(Serialize)]
struct Stranded {
    topic: String,
    messages: u64,
}

#[derive(Serialize)]
struct LossTruth {
    sqn: u32,
    outcome: &'static str,
    reason: Option<Reason>,
    holds_message: bool,
    discarded: bool,
    /// From `revealed` to `ended`, if it was recovered.
    latency: Option<Time>,
    /// When the first packet that shows the gap passed the mirror.
    revealed: Time,
    /// When the receiver got such a packet.
    noticed: Time,
    /// When the repair passed the mirror, or the receiver gave up.
    ended: Option<Time>,
    /// When a packet first showed that the source could no longer resend the datagram.
    left_window: Option<Time>,
    /// The capture times of this receiver's NAKs, and below of all retransmissions.
    naks: Vec<Time>,
    retransmissions: Vec<Time>,
    last_nak_lost: bool,
    /// A retransmission followed the last captured NAK, but did not reach this receiver.
    missed_answer: bool,
    took_anothers_retransmission: bool,
}

impl SessionTruth {
    pub fn new(source: &Source, subscriptions: Vec<Subscription>, end: Micros) -> Self {
        let tally = &source.tally;
        let keeps_port = source.config.restart.as_ref().is_some_and(|restart| !restart.new_port);
        let replaced = source.restarts_at().filter(|&at| keeps_port && at <= end);
        let kind = match (tally.first_icmp_error, replaced) {
            (Some(error), _) if replaced.is_none_or(|restart| error < restart) => "icmp",
            (_, Some(_)) => "restart",
            _ => "silence",
        };
        let topic = |(topic, &messages)| Topic {
            name: source.topic_name(topic),
            index: source.identity.topic_index(topic),
            messages,
        };
        let mut counts = tally.counts;
        let shown = tally.shown.map_or(0, |(first, last)| last + 1 - first);
        (counts.data.sent, counts.data.unseen) = (source.sent, shown - counts.data.originals);
        Self {
            source: source.identity.source_string(),
            name: source.config.name.clone(),
            vlan: source.config.vlan,
            started: Time(source.started),
            last_packet: tally.last_packet.map(Time),
            exit: source.exited.map(|at| Exit {
                at: Time(at),
                kind,
                icmp_errors: tally.icmp_errors,
            }),
            counts,
            topics: tally.messages_by_topic.iter().enumerate().map(topic).collect(),
            receivers: subscriptions
                .into_iter()
                .map(|subscription| ReceiverTruth::new(subscription, source))
                .filter(|it| it.counts != GapCounts::default())
                .collect(),
        }
    }
}

impl ReceiverTruth {
    fn new(subscription: Subscription, source: &Source) -> Self {
        let ledger = subscription.ledger;
        Self {
            address: subscription.address,
            counts: ledger.counts,
            stranded: stranded(&ledger.left_by_exit, source),
            losses: ledger.losses.map(|mut losses| {
                losses.sort_by_key(|(history, _)| history.datagram);
                losses
                    .into_iter()
                    .map(|(history, end)| LossTruth::new(history, end, source))
                    .collect()
            }),
        }
    }
}

/// Counts the messages that the source's exit left undelivered. In each topic, these are the first
/// unrecovered message and all later ones.
fn stranded(left_by_exit: &[u64], source: &Source) -> Vec<Stranded> {
    let numbering = &source.identity.numbering;
    let sent = numbering.with_messages_below(source.sent);
    let mut by_topic = BTreeMap::new();
    for &datagram in left_by_exit {
        for piece in numbering.pieces(datagram) {
            let most = by_topic.entry(piece.topic).or_insert(0);
            let first = numbering.with_messages_below(datagram);
            *most = numbering.packing.messages_from(piece.topic, first, sent).max(*most);
        }
    }
    let named = |(topic, messages)| Stranded { topic: source.topic_name(topic), messages };
    by_topic.into_iter().map(named).collect()
}

impl LossTruth {
    fn new(history: History, end: End, source: &Source) -> Self {
        let (outcome, reason, ended, repair) = match end {
            End::Repaired { stamp, .. } => ("recovered", None, Some(stamp), Some(stamp)),
            End::GaveUp(at, reason) => ("unrecovered", Some(reason), Some(at), None),
            End::Pending => ("pending", None, None, None),
        };
        let details = source.tally.details.as_ref();
        let retransmissions = details.map_or(&[][..], |it| it.retransmissions_of(history.datagram));
        let answer = retransmissions.iter().find(|&stamp| Some(stamp) >= history.naks.last());
        let times = |stamps: &[Micros]| stamps.iter().copied().map(Time).collect();
        Self {
            sqn: source.identity.sqn(history.datagram),
            outcome,
            reason,
            holds_message: source.identity.numbering.holds_message(history.datagram),
            discarded: matches!(end, End::Repaired { discarded: true, .. }),
            latency: repair.map(|stamp| Time(stamp - history.revealed)),
            revealed: Time(history.revealed),
            noticed: Time(history.noticed),
            ended: ended.map(Time),
            left_window: details.and_then(|it| it.trail_passed(history.datagram)).map(Time),
            naks: times(&history.naks),
            retransmissions: times(retransmissions),
            last_nak_lost: history.last_nak_lost,
            missed_answer: answer
                .is_some_and(|&answer| repair.is_none_or(|repair| answer < repair)),
            took_anothers_retransmission: matches!(end, End::Repaired { asked: false, .. }),
        }
    }
}
