//! Classifies a frame: walks through its headers and fills in a record.

use crate::fast_path;
use crate::frame::{Bounded, Frame, MAX_OFFSET};
use crate::lbtrm::{self, Mismatch};
use crate::network::{
    Ipv4, PROTOCOL_GRE, PROTOCOL_ICMP, PROTOCOL_IGMP, PROTOCOL_UDP, UDP_HEADER_LEN, Udp,
};
use crate::not_understood::{Layer, NotUnderstood};
use crate::record::{Classified, Kind, PORT_UNREACHABLE, Record, SessionKey, flag};
use crate::{encapsulation, ethernet, lbmr};

/// Two are needed when ERSPAN mirrors VXLAN traffic.
const MAX_TUNNELS: usize = 2;
/// A mirror may append a frame check sequence and a timestamp.
const MAX_TRAILER_LEN: usize = 16;
/// The Ethernet, IPv4 and UDP headers together.
const MIN_HEADERS_LEN: usize = 42;

const MIN_IGMP_LEN: usize = 8;
const ICMP_HEADER_LEN: usize = 8;
const DESTINATION_UNREACHABLE: u8 = 3;
/// A bit for each code: port unreachable, and the three that mean "administratively prohibited".
const REJECTION_CODES: u16 = 1 << PORT_UNREACHABLE | 1 << 9 | 1 << 10 | 1 << 13;

/// What a frame begins with.
#[derive(Clone, Copy, Debug)]
pub enum Link {
    Ethernet,
    Ip,
}

/// Classifies an Ethernet frame. `None` is [`Kind::Other`].
#[inline(always)]
pub fn classify(frame: &impl Frame) -> Option<Classified> {
    let mut out = Classified::default();
    classify_into(frame, Link::Ethernet, &mut out).map(|()| out)
}

/// As [`classify`], but fills in `out`, which must be all zeros. BPF has too few registers to
/// return a record. A first IP fragment is classified by the headers that it holds.
#[inline(always)]
pub fn classify_into(frame: &impl Frame, link: Link, out: &mut Classified) -> Option<()> {
    out.end = Classified::NO_END;
    let (mut link, mut tunnels) = (link, 0);
    loop {
        if let Link::Ethernet = link {
            ethernet::find_ip(&Bounded { frame, end: frame.reload(out).end }, out)?;
        }
        let Some(inner) = enter_tunnel(frame, out)? else { break };
        (link, tunnels) = (inner, frame.opaque(tunnels + 1));
        if tunnels > MAX_TUNNELS {
            out.not_understood = NotUnderstood::new(Layer::TooManyTunnels, MAX_TUNNELS as u16);
            return None;
        }
    }
    let out = frame.reload(out);
    let kind = classify_innermost(&Bounded { frame, end: out.end }, out)?;
    out.record.set_kind(kind);
    let out = frame.reload(out);
    out.end = before_trailer(frame, out.end);
    Some(())
}

/// As [`classify`], for an untagged UDP datagram in one piece that is in no tunnel. Its offsets are
/// constant, so the compiler leaves out most checks. `None` says nothing about any other frame.
#[inline(always)]
pub fn classify_untagged(frame: &impl Frame) -> Option<Classified> {
    let mut out = Classified::default();
    (out.ip_at, out.end) = (fast_path::IP, Classified::NO_END);
    if !fast_path::is_untagged_udp(frame.read::<{ fast_path::UDP }>(0)?)
        || enter_tunnel(frame, &mut out)?.is_some()
    {
        return None;
    }
    let kind = classify_innermost(&Bounded { frame, end: out.end }, &mut out)?;
    out.record.set_kind(kind);
    out.end = before_trailer(frame, out.end);
    Some(out)
}

/// Reads the IP header at `out.ip_at`. For a tunnel, moves `ip_at` inside it and says what is there.
#[inline(always)]
fn enter_tunnel(frame: &impl Frame, out: &mut Classified) -> Option<Option<Link>> {
    let out = frame.reload(out);
    let at = out.ip_at & MAX_OFFSET;
    let ip = Ipv4::parse(&Bounded { frame, end: out.end }, at)?;
    // The inner packet cannot go on past the end of the tunnel's packet.
    out.end = out.end.min(ip.end());
    if ip.is_fragment()
        && out.fragment.len == 0
        && matches!(ip.protocol, PROTOCOL_UDP | PROTOCOL_GRE)
    {
        let fragment = &mut out.fragment;
        (fragment.at, fragment.offset) = (at, ip.fragment_offset() as u32);
        fragment.len = if ip.is_multicast() { 0 } else { ip.end() - at };
        fragment.datagram =
            [ip.source, ip.destination, u32::from(ip.id) << 8 | u32::from(ip.protocol)];
        fragment.end = before_trailer(frame, out.end);
    }
    let Some(inner) = encapsulation::inner_packet(&Bounded { frame, end: out.end }, &ip, out)
    else {
        return Some(None);
    };
    (inner.at <= MAX_OFFSET).then_some(())?;
    (out.ip_at, out.record.vlan) = (inner.at, inner.vlan);
    out.not_understood = NotUnderstood::NOTHING;
    let out = frame.reload(out);
    let at = out.ip_at & MAX_OFFSET;
    if at + MIN_HEADERS_LEN <= out.end && frame.read::<MIN_HEADERS_LEN>(at).is_none() {
        return truncated(out);
    }
    Some(Some(if inner.is_ethernet { Link::Ethernet } else { Link::Ip }))
}

/// Where the packet's real bytes end. If the frame is shorter than its IP header says, the mirror
/// truncated it, and the last bytes may be a trailer that the mirror added.
#[inline(always)]
fn before_trailer(frame: &impl Frame, end: usize) -> usize {
    if frame.reaches(end) { end } else { frame.wire_len().saturating_sub(MAX_TRAILER_LEN) }
}

#[inline(always)]
fn truncated<T>(out: &mut Classified) -> Option<T> {
    out.record.flags |= flag::TRUNCATED;
    None
}

#[inline(always)]
fn classify_innermost(frame: &impl Frame, out: &mut Classified) -> Option<Kind> {
    let ip = Ipv4::parse(frame, out.ip_at & MAX_OFFSET)?;
    out.record.ip_id = ip.id;
    if ip.protocol == PROTOCOL_ICMP {
        return unreachable(frame, &ip, &mut out.record);
    }
    if ip.protocol == PROTOCOL_IGMP {
        return igmp(&ip, out);
    }
    let Some(udp) = Udp::parse(frame, &ip) else {
        let could_be_lbtrm =
            Udp::starts_in(&ip) && ip.is_multicast() && ip.payload_len > UDP_HEADER_LEN;
        return if could_be_lbtrm { truncated(out) } else { None };
    };
    out.record.payload_len = udp.payload_len as u16;
    if ip.has_more_fragments() {
        out.record.flags |= flag::FRAGMENTED;
    }
    match lbtrm::classify(frame, &ip, &udp, out) {
        Ok(kind) => Some(kind),
        // The header of a tunnel that cannot be read may look like topic resolution.
        Err(_)
            if out.not_understood == NotUnderstood::NOTHING
                && lbmr::has_records(frame, &udp)
                && udp.fits(&ip) =>
        {
            Some(resolution(&ip, &udp, out))
        }
        Err(Mismatch::OtherProtocol) => None,
        Err(Mismatch::Malformed) => Some(Kind::Suspect),
        // The rest of the headers is in the next fragment.
        Err(Mismatch::Truncated) if ip.has_more_fragments() && is_captured(frame, &ip) => None,
        Err(Mismatch::Truncated) => truncated(out),
    }
}

/// Whether the packet is short, and its last byte can be read.
#[inline(always)]
fn is_captured(frame: &impl Frame, ip: &Ipv4) -> bool {
    let last = ip.end().wrapping_sub(1);
    last <= MAX_OFFSET && frame.read::<1>(frame.opaque(last) & MAX_OFFSET).is_some()
}

#[inline(always)]
fn resolution(ip: &Ipv4, udp: &Udp, out: &mut Classified) -> Kind {
    let record = &mut out.record;
    record.session = SessionKey::default();
    (record.peer_address, record.peer_port) = (ip.destination, udp.destination_port);
    (record.sqn, record.trail) = (ip.source, udp.source_port.into());
    (out.body_at, out.body_len) = (udp.payload_at, udp.payload_len);
    Kind::Resolution
}

#[inline(always)]
fn igmp(ip: &Ipv4, out: &mut Classified) -> Option<Kind> {
    (out.record.sqn, out.record.peer_address) = (ip.source, ip.destination);
    (out.body_at, out.body_len) = (ip.payload_at, ip.payload_len);
    out.record.payload_len = ip.payload_len as u16;
    (ip.payload_len >= MIN_IGMP_LEN && !ip.is_fragment()).then_some(Kind::Igmp)
}

/// Reads an ICMP error that quotes a NAK. The session id is 0 if only IP and UDP are quoted.
#[inline(always)]
fn unreachable(frame: &impl Frame, ip: &Ipv4, record: &mut Record) -> Option<Kind> {
    let [kind, code] = *frame.read(ip.payload_at)?;
    let is_rejection =
        kind == DESTINATION_UNREACHABLE && code < 16 && REJECTION_CODES >> code & 1 == 1;
    if ip.is_later_fragment() || !is_rejection {
        return None;
    }
    (record.sqn, record.reason) = (ip.source, code);
    let quoted_ip = Ipv4::parse(frame, ip.payload_at + ICMP_HEADER_LEN)?;
    let quoted = Udp::parse(frame, &quoted_ip)?;
    let id = match lbtrm::CommonHeader::read(frame, &quoted) {
        Some(common) if common.is_nak_to(&quoted) => common.session_id,
        None if quoted.payload_len >= 16 && quoted.payload_len % 4 == 0 => 0,
        _ => return None,
    };
    record.session = SessionKey::new(quoted_ip.destination, quoted.destination_port, id);
    record.peer_address = quoted_ip.source;
    record.peer_port = quoted.source_port;
    Some(Kind::Unreachable)
}
