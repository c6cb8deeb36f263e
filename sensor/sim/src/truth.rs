//! The ground truth of one session, as it is written out.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;

use serde::{Serialize, Serializer};

use super::clock::{Micros, SECOND};
use super::receiver::Subscription;
use super::source::Source;
use super::truth_builder::{GapCounts, GapEnd, GapTimes, GiveUpReason, PacketCounts};

#[derive(Clone, Copy)]
struct Seconds(Micros);

impl Serialize for Seconds {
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
    started: Seconds,
    last_packet: Option<Seconds>,
    exit: Option<ExitTruth>,
    #[serde(flatten)]
    counts: PacketCounts,
    topics: Vec<TopicTruth>,
    /// Only the receivers that noticed a gap, or never got a message.
    receivers: Vec<ReceiverTruth>,
}

#[derive(Serialize)]
struct ExitTruth {
    at: Seconds,
    /// The first sign of the exit in the capture: `icmp`, `restart`, or only `silence`.
    kind: &'static str,
    icmp_errors: u64,
}

#[derive(Serialize)]
struct TopicTruth {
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
    reason: Option<GiveUpReason>,
    holds_message: bool,
    discarded: bool,
    /// From `revealed` to `ended`, if it was recovered.
    latency: Option<Seconds>,
    /// When the first packet that shows the gap passed the mirror.
    revealed: Seconds,
    /// When the receiver got such a packet.
    noticed: Seconds,
    /// When the repair passed the mirror, or the receiver gave up.
    ended: Option<Seconds>,
    /// When a packet first showed that the source could no longer resend the datagram.
    left_window: Option<Seconds>,
    /// The capture times of this receiver's NAKs, and below of all retransmissions.
    naks: Vec<Seconds>,
    retransmissions: Vec<Seconds>,
    last_nak_lost: bool,
    /// A retransmission followed the last captured NAK, but did not reach this receiver.
    missed_answer: bool,
    took_anothers_retransmission: bool,
}

impl SessionTruth {
    pub fn new(source: &Source, subscriptions: Vec<Subscription>, end: Micros) -> Self {
        let log = &source.log;
        let keeps_port = source.config.restart.as_ref().is_some_and(|restart| !restart.new_port);
        let replaced = source.restarts_at().filter(|&at| keeps_port && at <= end);
        let kind = match (log.first_icmp_error, replaced) {
            (Some(error), _) if replaced.is_none_or(|restart| error < restart) => "icmp",
            (_, Some(_)) => "restart",
            _ => "silence",
        };
        let topic = |(topic, &messages)| TopicTruth {
            name: source.topic_name(topic),
            index: source.identity.topic_index(topic),
            messages,
        };
        let exit = |at| ExitTruth { at: Seconds(at), kind, icmp_errors: log.icmp_errors };
        let mut counts = log.counts;
        let shown = log.shown.map_or(0, |(first, last)| last + 1 - first);
        (counts.data.sent, counts.data.unseen) = (source.sent, shown - counts.data.originals);
        Self {
            source: source.identity.source_string(),
            name: source.config.name.clone(),
            vlan: source.config.vlan,
            started: Seconds(source.started),
            last_packet: log.last_packet.map(Seconds),
            exit: source.exited.map(exit),
            counts,
            topics: log.messages_by_topic.iter().enumerate().map(topic).collect(),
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
        let gap_log = subscription.gap_log;
        Self {
            address: subscription.address,
            counts: gap_log.counts,
            stranded: stranded(&gap_log.left_by_exit, source),
            losses: gap_log.losses.map(|mut losses| {
                losses.sort_by_key(|(times, _)| times.datagram);
                losses.into_iter().map(|(times, end)| LossTruth::new(times, end, source)).collect()
            }),
        }
    }
}

/// Counts the messages that the source's exit left undelivered. In each topic, these are the first
/// unrecovered message and all later ones.
fn stranded(left_by_exit: &[u64], source: &Source) -> Vec<Stranded> {
    let contents = &source.identity.contents;
    let sent = contents.with_messages_below(source.sent);
    let mut by_topic = BTreeMap::new();
    for &datagram in left_by_exit {
        for part in contents.parts(datagram) {
            let max = by_topic.entry(part.topic).or_insert(0);
            let first = contents.with_messages_below(datagram);
            *max = contents.packing.messages_from(part.topic, first, sent).max(*max);
        }
    }
    let named = |(topic, messages)| Stranded { topic: source.topic_name(topic), messages };
    by_topic.into_iter().map(named).collect()
}

impl LossTruth {
    fn new(times: GapTimes, end: GapEnd, source: &Source) -> Self {
        let (outcome, reason, ended, repair) = match end {
            GapEnd::Repaired { stamp, .. } => ("recovered", None, Some(stamp), Some(stamp)),
            GapEnd::GaveUp(at, reason) => ("unrecovered", Some(reason), Some(at), None),
            GapEnd::Pending => ("pending", None, None, None),
        };
        let details = source.log.details.as_ref();
        let retransmissions = details.map_or(&[][..], |it| it.retransmissions_of(times.datagram));
        let answer = retransmissions.iter().find(|&stamp| Some(stamp) >= times.naks.last());
        let seconds = |stamps: &[Micros]| stamps.iter().copied().map(Seconds).collect();
        Self {
            sqn: source.identity.sqn(times.datagram),
            outcome,
            reason,
            holds_message: source.identity.contents.holds_message(times.datagram),
            discarded: matches!(end, GapEnd::Repaired { discarded: true, .. }),
            latency: repair.map(|stamp| Seconds(stamp - times.revealed)),
            revealed: Seconds(times.revealed),
            noticed: Seconds(times.noticed),
            ended: ended.map(Seconds),
            left_window: details.and_then(|it| it.trail_passed(times.datagram)).map(Seconds),
            naks: seconds(&times.naks),
            retransmissions: seconds(retransmissions),
            last_nak_lost: times.last_nak_lost,
            missed_answer: answer
                .is_some_and(|&answer| repair.is_none_or(|repair| answer < repair)),
            took_anothers_retransmission: matches!(end, GapEnd::Repaired { asked: false, .. }),
        }
    }
}
