//! How NAKs and answers belong together. An NCF or a retransmission is multicast and names no
//! receiver, so only the order and the times tell.

use std::collections::VecDeque;
use std::net::SocketAddrV4;
use std::time::Duration;

use super::{Packet, PacketType};
use crate::report::NcfReason;
use crate::time::Time;

/// Marks each answer with the receiver whose NAK drew it. A source answers NAKs in order, and
/// ignores some without a word.
pub fn mark_drawn_by(packets: &mut [Packet], crossing_window: Duration) {
    let mut waiting: VecDeque<(Time, Option<SocketAddrV4>)> = VecDeque::new();
    for packet in packets.iter_mut().filter(|packet| !packet.duplicate) {
        if packet.kind == PacketType::Nak {
            waiting.push_back((packet.at, packet.receiver));
        } else if matches!(packet.kind, PacketType::Ncf | PacketType::Retransmission)
            && let Some(&(latest, _)) = waiting.back()
        {
            // The answer to a NAK before this would have passed ahead of the latest NAK.
            let ignored_before = latest - packet.at.since(latest).max(crossing_window);
            while waiting.pop_front_if(|(at, _)| *at < ignored_before).is_some() {}
            packet.drawn_by = waiting.front().and_then(|&(_, receiver)| receiver);
            // This NCF promises a retransmission for the same NAK.
            if packet.reason != Some(NcfReason::RxDelay.name()) {
                waiting.pop_front();
            }
        }
    }
}

/// Marks the NAKs that left their receiver before the latest retransmission could reach it.
pub fn mark_crossed(packets: &mut [Packet], round_trip: impl Fn(SocketAddrV4) -> Duration) {
    let mut resent = None;
    for packet in packets.iter_mut().filter(|packet| !packet.duplicate) {
        match (packet.kind, packet.receiver.zip(resent)) {
            (PacketType::Retransmission, _) => resent = Some(packet.at),
            (PacketType::Nak, Some((receiver, resent))) => {
                packet.crossed = packet.at.since(resent) <= round_trip(receiver);
            }
            _ => {}
        }
    }
}
