//! Pairs NAKs with the NCFs and retransmissions that answer them.

use std::collections::VecDeque;
use std::net::SocketAddrV4;
use std::time::Duration;

use sensor_core::engine::WaitingNaks;
use sensor_core::report::NcfReason;

use super::{PacketType, TracedPacket};

/// Marks each NCF and retransmission with the receiver whose NAK caused it.
pub fn mark_drawn_by(packets: &mut [TracedPacket], crossing_window: Duration) {
    let mut waiting = WaitingNaks::default();
    // The receiver whose NAK put a retransmission in the queue of the rate limit.
    let mut promised_to = None;
    let mut unclaimed = VecDeque::<&mut TracedPacket>::new();
    for packet in packets.iter_mut().filter(|packet| !packet.duplicate) {
        match (packet.kind, packet.receiver) {
            (PacketType::Nak, Some(receiver)) => {
                // A mirror that reorders can show an answer just before its NAK.
                unclaimed.retain(|answer| answer.at + crossing_window >= packet.at);
                match unclaimed.pop_front() {
                    Some(answer) => answer.drawn_by = Some(receiver),
                    None => waiting.add(packet.at, receiver),
                }
            }
            (PacketType::Ncf | PacketType::Retransmission, _) => {
                let is_rx_delay = packet.reason == Some(NcfReason::RxDelay.name());
                packet.drawn_by = waiting.answer(packet.at, is_rx_delay, crossing_window);
                if is_rx_delay {
                    promised_to = promised_to.or(packet.drawn_by);
                } else if packet.kind == PacketType::Retransmission {
                    packet.drawn_by = promised_to.take().or(packet.drawn_by);
                }
                unclaimed.extend(Some(packet).filter(|it| it.drawn_by.is_none()));
            }
            _ => {}
        }
    }
}

/// Marks the NAKs that left their receiver before the latest retransmission could reach it.
pub fn mark_crossed(packets: &mut [TracedPacket], round_trip: impl Fn(SocketAddrV4) -> Duration) {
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
