//! Pairs NAKs with the NCFs and retransmissions that answer them.

use std::net::SocketAddrV4;
use std::time::Duration;

use sensor_core::engine::WaitingNaks;
use sensor_core::report::NcfReason;

use super::{PacketType, TracedPacket};

/// Marks each NCF and retransmission with the receiver whose NAK caused it.
pub fn mark_drawn_by(packets: &mut [TracedPacket], crossing_window: Duration) {
    let mut waiting = WaitingNaks::default();
    for packet in packets.iter_mut().filter(|packet| !packet.duplicate) {
        match (packet.kind, packet.receiver) {
            (PacketType::Nak, Some(receiver)) => waiting.add(packet.at, receiver),
            (PacketType::Ncf | PacketType::Retransmission, _) => {
                let is_rx_delay = packet.reason == Some(NcfReason::RxDelay.name());
                packet.drawn_by = waiting.answer(packet.at, is_rx_delay, crossing_window);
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
