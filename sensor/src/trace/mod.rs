//! `trace`: lists every packet about one sequence number, and says whether the loss was recovered.

mod collector;
mod conclusion;
#[cfg(test)]
mod ladder_tests;
mod nak_pairing;
mod select_session;
mod text;

use std::net::SocketAddrV4;

use anyhow::Result;
use sensor_core::report::{NcfReason, SourceName};
use sensor_core::time::{Time, WallTime};
use serde::Serialize;

pub use self::collector::Collector;
use self::collector::SeenPacket;
use self::conclusion::ReceiverOutcome;
pub use self::text::render;
use crate::config::Config;

#[derive(Serialize)]
pub struct Trace {
    source: SourceName,
    sqn: u32,
    packets: Vec<TracedPacket>,
    packets_omitted: u64,
    receivers: Vec<ReceiverOutcome>,
    conclusion: String,
    wireshark: Wireshark,
    /// Faults of the capture itself, such as dropped frames.
    warnings: Vec<sensor_core::report::Warning>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum PacketType {
    Data,
    Nak,
    Ncf,
    Retransmission,
    Icmp,
}

#[derive(Serialize)]
struct TracedPacket {
    frame: u64,
    time: WallTime,
    /// The time since the previous packet in the list.
    gap_seconds: Option<f64>,
    #[serde(rename = "type")]
    kind: PacketType,
    /// Who sent the NAK, or the NAK that the ICMP error answers.
    receiver: Option<SocketAddrV4>,
    reason: Option<&'static str>,
    /// The receiver whose NAK caused this NCF or retransmission.
    drawn_by: Option<SocketAddrV4>,
    /// This NAK left its receiver before the latest retransmission could arrive.
    crossed: bool,
    /// The mirror's copy of an earlier packet.
    duplicate: bool,
    #[serde(skip)]
    at: Time,
}

#[derive(Serialize)]
struct Wireshark {
    filter: String,
    decode_as: Vec<String>,
}

impl Trace {
    pub fn of(collector: Collector, source: &str, config: &Config) -> Result<Trace> {
        let sqn = collector.sqn;
        let (report, collected) = collector.finish();
        let session = select_session::select(&report.sessions, source)?;
        let (seen, packets_omitted) = collected.of(session.source);
        let mut packets: Vec<TracedPacket> = Vec::new();
        for &SeenPacket { at, frame, kind, peer, reason, duplicate, .. } in seen {
            packets.push(TracedPacket {
                frame,
                time: report.clock.wall(at),
                gap_seconds: packets.last().map(|before| seconds(before.at, at)),
                kind,
                receiver: matches!(kind, PacketType::Nak | PacketType::Icmp).then_some(peer),
                reason: (kind == PacketType::Ncf).then(|| NcfReason::from_code(reason).name()),
                drawn_by: None,
                crossed: false,
                duplicate,
                at,
            });
        }
        let loss_of = |receiver| collected.loss(session.source, receiver);
        let crossing_window = config.engine.crossing_window;
        nak_pairing::mark_drawn_by(&mut packets, crossing_window);
        nak_pairing::mark_crossed(&mut packets, |receiver| {
            loss_of(receiver).map_or(crossing_window, |loss| loss.round_trip)
        });
        let (receivers, conclusion) = if packets_omitted == 0 {
            let receivers = conclusion::by_receiver(&packets, loss_of);
            let conclusion = conclusion::conclude(&packets, &receivers);
            (receivers, conclusion)
        } else {
            (Vec::new(), "There are too many packets to keep; the filter finds all.".to_owned())
        };
        let conclusion =
            Vec::from_iter([conclusion].into_iter().chain(report.capture.timestamps.hint()))
                .join(" ");
        Ok(Trace {
            source: session.source,
            sqn,
            packets,
            packets_omitted,
            receivers,
            conclusion,
            wireshark: Wireshark::new(session.source, sqn),
            warnings: report.capture.warnings.clone(),
        })
    }
}

impl Wireshark {
    fn new(SourceName { endpoint, id, group }: SourceName, sqn: u32) -> Wireshark {
        let mut ports = vec![endpoint.port(), group.port()];
        ports.dedup();
        // The group's port is 0 while only NAKs were seen.
        ports.retain(|&port| port != 0);
        let decode = |port| ["-d".to_owned(), format!("udp.port=={port},lbtrm")];
        Wireshark {
            filter: format!(
                "ip.addr=={} && lbtrm.hdr.ucast_port=={} && lbtrm.hdr.session_id=={id:#010x} && \
                 (lbtrm.data.sqn=={sqn} || lbtrm.nak.list.nak=={sqn} || lbtrm.ncf.list.ncf=={sqn})",
                endpoint.ip(),
                endpoint.port(),
            ),
            decode_as: ports.into_iter().flat_map(decode).collect(),
        }
    }
}

/// The time between the two, rounded to the microsecond.
fn seconds(from: Time, to: Time) -> f64 {
    (to.since(from).as_secs_f64() * 1e6).round() / 1e6
}

/// Shows three decimals, which is enough to recognise UM's timer values.
fn format_seconds(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.3} ms", seconds * 1e3) } else { format!("{seconds:.3} s") }
}
