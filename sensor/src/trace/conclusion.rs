//! Says for each receiver whether it recovered the packet, and words the conclusion.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddrV4;

use sensor_core::report::{LossOutcome, LossReason, LossRecord};
use sensor_core::time::Time;
use sensor_core::words::counted;
use serde::Serialize;

use super::{PacketType, TracedPacket, format_seconds, seconds};

#[derive(Serialize)]
pub struct ReceiverOutcome {
    address: SocketAddrV4,
    naks: u64,
    outcome: Recovery,
    /// Why the loss is unrecovered.
    reason: Option<LossReason>,
    /// The loss counts as unrecovered, but the sensor may have missed the repair.
    uncertain: bool,
    /// The frame of the retransmission after which the receiver sent no more NAKs.
    repair_frame: Option<u64>,
    #[serde(skip)]
    repaired: Option<Time>,
}

/// Ordered from worst to best, because the conclusion is about the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Recovery {
    Unrecovered,
    /// The capture does not show whether the loss was recovered.
    Unanswered,
    Recovered,
}

fn of_type(packets: &[TracedPacket], kind: PacketType) -> impl Iterator<Item = &TracedPacket> {
    packets.iter().filter(move |packet| packet.kind == kind && !packet.duplicate)
}

pub fn by_receiver<'a>(
    packets: &[TracedPacket],
    loss_of: impl Fn(SocketAddrV4) -> Option<&'a LossRecord>,
) -> Vec<ReceiverOutcome> {
    let mut nak_times: BTreeMap<SocketAddrV4, Vec<Time>> = BTreeMap::new();
    for nak in of_type(packets, PacketType::Nak) {
        let Some(address) = nak.receiver else { continue };
        nak_times.entry(address).or_default().push(nak.at);
    }
    let resent: Vec<&TracedPacket> = of_type(packets, PacketType::Retransmission).collect();
    let describe = |(address, naks): (SocketAddrV4, Vec<Time>)| {
        let loss = loss_of(address);
        let (outcome, reason, uncertain) = match loss.map(|loss| loss.outcome) {
            Some(LossOutcome::Recovered) => (Recovery::Recovered, None, false),
            Some(LossOutcome::Unrecovered { reason, uncertain }) => {
                (Recovery::Unrecovered, Some(reason), uncertain)
            }
            Some(LossOutcome::Pending) | None => (Recovery::Unanswered, None, false),
        };
        let repair = loss.filter(|_| outcome == Recovery::Recovered).and_then(|loss| {
            // Ignore NAKs that came after the engine had closed the loss.
            let last_nak = *naks.iter().take(loss.naks as usize).next_back()?;
            resent.iter().find(|rx| rx.at + loss.round_trip >= last_nak).or(resent.last())
        });
        ReceiverOutcome {
            address,
            naks: naks.len() as u64,
            outcome,
            reason,
            uncertain,
            repair_frame: repair.map(|rx| rx.frame),
            repaired: repair.map(|rx| rx.at),
        }
    };
    nak_times.into_iter().map(describe).collect()
}

/// One line, about the receivers that fared worst.
pub fn conclude(packets: &[TracedPacket], receivers: &[ReceiverOutcome]) -> String {
    let original = of_type(packets, PacketType::Data).next();
    let Some(worst) = receivers.iter().min_by_key(|it| (it.outcome, it.uncertain)) else {
        let is_answer =
            |it: &TracedPacket| matches!(it.kind, PacketType::Ncf | PacketType::Retransmission);
        return if packets.iter().any(is_answer) {
            "The source answered a NAK that is not in the capture; does the mirror carry unicast?"
        } else if original.is_some() {
            "It was sent once, and no NAK for it was seen."
        } else {
            "No packet in the capture is about this sequence number."
        }
        .to_owned();
    };
    let result = |it: &ReceiverOutcome| (it.outcome, it.reason, it.uncertain);
    let alike: Vec<_> = receivers.iter().filter(|it| result(it) == result(worst)).collect();
    let who = match alike.len() {
        1 => worst.address.to_string(),
        many => format!("{many} of the {} receivers that NAKed", receivers.len()),
    };
    let packet_counts = packet_counts(packets, &alike);
    let repaired = alike.iter().filter_map(|it| it.repaired).max();
    match (worst.reason.map(LossReason::describe), original.zip(repaired)) {
        (Some(why), _) if worst.uncertain => format!(
            "{who} may not have recovered it: {why}, after {packet_counts}. The capture may lack the repair."
        ),
        (Some(why), _) => format!("{who} never recovered it: {why}, after {packet_counts}."),
        _ if worst.outcome == Recovery::Unanswered => {
            format!("The capture does not show how it ended for {who}, after {packet_counts}.")
        }
        (_, Some((original, repaired))) => {
            let took = format_seconds(seconds(original.at, repaired));
            format!("{who} recovered it within {took} of the original, with {packet_counts}.")
        }
        _ if original.is_some() => format!("{who} recovered it with {packet_counts}."),
        _ => format!("{who} recovered it with {packet_counts}. The original was not captured."),
    }
}

/// Counts these receivers' NAKs, the answers to them, and the retransmissions that they took.
fn packet_counts(packets: &[TracedPacket], receivers: &[&ReceiverOutcome]) -> String {
    let addresses: BTreeSet<_> = receivers.iter().map(|it| it.address).collect();
    let repairs: BTreeSet<_> = receivers.iter().filter_map(|it| it.repaired).collect();
    let theirs = |kind| {
        let is_theirs = |packet: &&TracedPacket| {
            packet.receiver.or(packet.drawn_by).is_some_and(|it| addresses.contains(&it))
                || kind == PacketType::Retransmission && repairs.contains(&packet.at)
        };
        of_type(packets, kind).filter(is_theirs).count() as u64
    };
    let naks = counted(theirs(PacketType::Nak), "NAK");
    let ncfs = counted(theirs(PacketType::Ncf), "NCF");
    format!("{naks}, {ncfs} and {}", counted(theirs(PacketType::Retransmission), "retransmission"))
}
