//! Renders a trace as text.

use super::{PacketType, Trace, TracedPacket, format_seconds};

pub fn render(trace: &Trace) -> String {
    let Trace { source, sqn, wireshark, .. } = trace;
    let mut lines = vec![format!("Sequence number {sqn} ({sqn:#x}) of {source}"), String::new()];
    if let Some(first) = trace.packets.first() {
        let day = first.time.timestamp().strftime("%F UTC").to_string();
        lines.push(row("Frame", &day, "Gap", "Packet"));
        lines.extend(trace.packets.iter().map(|packet| {
            let time = packet.time.timestamp().strftime("%T%.6f").to_string();
            let gap = packet.gap_seconds.map(format_seconds).unwrap_or_default();
            let what = describe(packet, trace.receivers.len() > 1);
            row(&packet.frame.to_string(), &time, &gap, &what)
        }));
        lines.push(String::new());
    }
    lines.push(trace.conclusion.clone());
    let warnings = trace.warnings.iter().map(|warning| &warning.message);
    lines.extend(warnings.map(|text| format!("Note: {}", text.replace(char::is_control, " "))));
    lines.extend([
        String::new(),
        format!("Wireshark filter:  {}", wireshark.filter),
        format!("Decode as:         {}", wireshark.decode_as.join(" ")),
    ]);
    lines.join("\n") + "\n"
}

fn row(frame: &str, time: &str, gap: &str, packet: &str) -> String {
    format!("{frame:>9}  {time:<15}  {gap:>10}  {packet}")
}

fn describe(packet: &TracedPacket, several_receivers: bool) -> String {
    let receiver = packet.receiver.map(|address| address.to_string()).unwrap_or_default();
    let what = match packet.kind {
        PacketType::Data => "original".to_owned(),
        PacketType::Retransmission => "retransmission".to_owned(),
        PacketType::Nak => format!("NAK from {receiver}"),
        PacketType::Ncf => format!("NCF ({})", packet.reason.unwrap_or_default()),
        PacketType::Icmp => format!("ICMP port unreachable, to {receiver}"),
    };
    match packet.drawn_by.filter(|_| several_receivers) {
        _ if packet.duplicate => format!("{what}, the mirror's copy"),
        _ if packet.crossed => format!("{what}, crossed the retransmission"),
        Some(receiver) => format!("{what}, for {receiver}"),
        None => what,
    }
}
