//! How the story ended.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;

use serde::Serialize;

use super::{Packet, PacketType, seconds, span};
use crate::config::Config;
use crate::report::{LossReason, Session};
use crate::time::Time;

#[derive(Serialize)]
pub struct ReceiverOutcome {
    address: SocketAddrV4,
    naks: u64,
    outcome: Outcome,
    /// Why it is unrecovered.
    reason: Option<LossReason>,
    /// The retransmission after which it asked no more.
    repair_frame: Option<u64>,
    #[serde(skip)]
    repaired: Option<Time>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Recovered,
    Unrecovered,
    /// No answer to its last NAK was seen, and nothing shows how it ended.
    Unanswered,
}

fn of_type(packets: &[Packet], kind: PacketType) -> impl Iterator<Item = &Packet> {
    packets.iter().filter(move |packet| packet.kind == kind && !packet.duplicate)
}

/// Where the report judges the loss, this agrees with it.
pub fn by_receiver(
    packets: &[Packet],
    session: &Session,
    sqn: u32,
    config: &Config,
) -> Vec<ReceiverOutcome> {
    let mut askers: BTreeMap<SocketAddrV4, (u64, Time)> = BTreeMap::new();
    for nak in of_type(packets, PacketType::Nak) {
        let Some(address) = nak.receiver else { continue };
        let (naks, last) = askers.entry(address).or_default();
        (*naks, *last) = (*naks + 1, nak.at);
    }
    let resent: Vec<&Packet> = of_type(packets, PacketType::Retransmission).collect();
    let judge = |(address, (naks, last_nak)): (SocketAddrV4, (u64, Time))| {
        let reported = session.receivers.iter().find(|receiver| receiver.address == address);
        let listed = reported.map_or(&[][..], |receiver| &receiver.unrecovered_losses);
        let reason = listed.iter().find(|loss| loss.sqn == sqn).map(|loss| loss.reason);
        let others_recovered = reported.is_some_and(|receiver| {
            receiver.losses.lost - receiver.losses.recovered == listed.len() as u64
        });
        let answer = resent.iter().find(|rx| rx.at >= last_nak - config.engine.crossing_window);
        let repair = answer.or(resent.last().filter(|_| others_recovered));
        let repair = repair.filter(|_| reason.is_none());
        ReceiverOutcome {
            address,
            naks,
            outcome: match (reason, repair) {
                (Some(_), _) => Outcome::Unrecovered,
                (None, Some(_)) => Outcome::Recovered,
                (None, None) => Outcome::Unanswered,
            },
            reason,
            repair_frame: repair.map(|rx| rx.frame),
            repaired: repair.map(|rx| rx.at),
        }
    };
    askers.into_iter().map(judge).collect()
}

/// One line, about the receiver that fared worst.
pub fn conclude(packets: &[Packet], receivers: &[ReceiverOutcome]) -> String {
    let original = of_type(packets, PacketType::Data).next();
    let resent = of_type(packets, PacketType::Retransmission).count() as u64;
    let ncfs = of_type(packets, PacketType::Ncf).count() as u64;
    let with = |outcome| receivers.iter().filter(move |receiver| receiver.outcome == outcome);
    let who = |outcome, first: &ReceiverOutcome| match with(outcome).count() {
        1 => first.address.to_string(),
        many => format!("{many} of the {} receivers that NAKed", receivers.len()),
    };
    let effort = format!(
        "{}, {} and {}",
        counted(receivers.iter().map(|receiver| receiver.naks).sum(), "NAK"),
        counted(ncfs, "NCF"),
        counted(resent, "retransmission")
    );
    if let Some((first, reason)) = receivers.iter().find_map(|r| Some((r, r.reason?))) {
        let who = who(Outcome::Unrecovered, first);
        format!("{who} never recovered it: {}, after {effort}.", reason.describe())
    } else if let Some(first) = with(Outcome::Unanswered).next() {
        let who = who(Outcome::Unanswered, first);
        format!("No retransmission followed the last NAK of {who}, after {effort}.")
    } else if let Some((repaired, last)) =
        receivers.iter().filter_map(|r| Some((r.repaired?, r))).max_by_key(|&(at, _)| at)
    {
        let who = who(Outcome::Recovered, last);
        match original {
            Some(original) => {
                let took = span(seconds(original.at, repaired));
                format!("{who} recovered it within {took} of the original, with {effort}.")
            }
            None => format!("{who} recovered it with {effort}. The original was not captured."),
        }
    } else if resent + ncfs > 0 {
        "The source answered a NAK that is not in the capture; does the mirror carry unicast?"
            .into()
    } else if original.is_some() {
        "It was sent once, and no NAK for it was seen.".into()
    } else {
        "No packet in the capture is about this sequence number.".into()
    }
}

fn counted(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
