//! From a frame to a record.

use crate::frame::{Frame, Within};
use crate::lbtrm::{self, Miss};
use crate::network::{self, Ipv4, PROTOCOL_GRE, PROTOCOL_ICMP, PROTOCOL_UDP, UDP_HEADER_LEN, Udp};
use crate::record::{Classified, Kind, PORT_UNREACHABLE, Record, SessionKey, flag};
use crate::{lbmr, tunnel};

/// As when ERSPAN mirrors a VXLAN fabric.
const MAX_TUNNELS: usize = 2;
/// Above any offset that tags, options and tunnels can add up to. The verifier needs a bound.
const OFFSET_MASK: usize = 0x3ff;
/// An FCS and a timestamp.
const LONGEST_TRAILER: usize = 16;
/// Ethernet, IPv4 and UDP.
const FEWEST_HEADER_BYTES: usize = 42;

const ICMP_HEADER_LEN: usize = 8;
const DESTINATION_UNREACHABLE: u8 = 3;
/// A bit for each code: port unreachable, and the three that mean "administratively prohibited".
const REFUSAL_CODES: u16 = 1 << PORT_UNREACHABLE | 1 << 9 | 1 << 10 | 1 << 13;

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

/// As [`classify`], into an `out` that is all zeros. BPF has too few registers to carry a record
/// through the parser. A first fragment is classified by what it holds.
#[inline(always)]
pub fn classify_into(frame: &impl Frame, link: Link, out: &mut Classified) -> Option<()> {
    out.end = u32::MAX as usize;
    if let Link::Ethernet = link {
        out.ip_at = network::ethernet(frame, 0, &mut out.record.vlan)?;
    }
    let mut tunnels = 0;
    while enter(frame, out)? {
        tunnels += 1;
        if tunnels > MAX_TUNNELS {
            return None;
        }
    }
    let out = frame.afresh(out);
    let kind = innermost(&Within { frame, end: out.end }, out)?;
    out.record.set_kind(kind);
    let out = frame.afresh(out);
    out.end = before_trailer(frame, out.end);
    Some(())
}

/// Reads the IP header at `out.ip_at`. If it is a tunnel's, moves on to the next and gives true.
#[inline(always)]
fn enter(frame: &impl Frame, out: &mut Classified) -> Option<bool> {
    let out = frame.afresh(out);
    let at = out.ip_at & OFFSET_MASK;
    let ip = Ipv4::parse(&Within { frame, end: out.end }, at)?;
    // A tunnel that ends before its cargo does has truncated it.
    out.end = out.end.min(ip.end());
    if ip.is_fragment() && out.piece.len == 0 && matches!(ip.protocol, PROTOCOL_UDP | PROTOCOL_GRE)
    {
        let piece = &mut out.piece;
        (piece.at, piece.offset) = (at, ip.fragment_offset() as u32);
        piece.len = if ip.is_multicast() { 0 } else { ip.end() - at };
        piece.datagram =
            [ip.source, ip.destination, u32::from(ip.id) << 8 | u32::from(ip.protocol)];
        piece.end = before_trailer(frame, out.end);
    }
    let Some(cargo) = tunnel::cargo(&Within { frame, end: out.end }, &ip) else {
        return Some(false);
    };
    (out.ip_at, out.record.vlan) = (cargo.at, cargo.vlan);
    let out = frame.afresh(out);
    let at = out.ip_at & OFFSET_MASK;
    if at + FEWEST_HEADER_BYTES <= out.end && frame.read::<FEWEST_HEADER_BYTES>(at).is_none() {
        return cut_short(out);
    }
    if cargo.is_ethernet {
        out.ip_at = network::ethernet(&Within { frame, end: out.end }, at, &mut out.record.vlan)?;
    }
    Some(true)
}

/// A frame that ends before its packet was truncated by the mirror, which may then have added a
/// trailer of any length.
#[inline(always)]
fn before_trailer(frame: &impl Frame, end: usize) -> usize {
    if frame.reaches(end) { end } else { frame.wire_len().saturating_sub(LONGEST_TRAILER) }
}

#[inline(always)]
fn cut_short<T>(out: &mut Classified) -> Option<T> {
    out.record.flags |= flag::CUT_SHORT;
    None
}

#[inline(always)]
fn innermost(frame: &impl Frame, out: &mut Classified) -> Option<Kind> {
    let ip = Ipv4::parse(frame, out.ip_at & OFFSET_MASK)?;
    out.record.ip_id = ip.id;
    if ip.protocol == PROTOCOL_ICMP {
        return unreachable(frame, &ip, &mut out.record);
    }
    let Some(udp) = Udp::parse(frame, &ip) else {
        let could_be_lbtrm =
            Udp::starts_in(&ip) && ip.is_multicast() && ip.payload_len > UDP_HEADER_LEN;
        return if could_be_lbtrm { cut_short(out) } else { None };
    };
    out.record.payload_len = udp.payload_len as u16;
    if ip.has_more_fragments() {
        out.record.flags |= flag::FRAGMENTED;
    }
    match lbtrm::classify(frame, &ip, &udp, out) {
        Ok(kind) => Some(kind),
        Err(_) if lbmr::advertises(frame, &udp) && udp.fits(&ip) => {
            Some(resolution(&ip, &udp, out))
        }
        Err(Miss::Foreign) => None,
        Err(Miss::Broken) => Some(Kind::Suspect),
        Err(Miss::CutShort) => cut_short(out),
    }
}

#[inline(always)]
fn resolution(ip: &Ipv4, udp: &Udp, out: &mut Classified) -> Kind {
    let record = &mut out.record;
    record.session = SessionKey::default();
    (record.peer_address, record.peer_port) = (ip.destination, udp.destination_port);
    (out.body_at, out.body_len) = (udp.payload_at, udp.payload_len);
    Kind::Resolution
}

/// A quote is sure to hold only the IP and UDP headers, so the session id may stay 0.
#[inline(always)]
fn unreachable(frame: &impl Frame, ip: &Ipv4, record: &mut Record) -> Option<Kind> {
    let [kind, code] = *frame.read(ip.payload_at)?;
    let is_refusal = kind == DESTINATION_UNREACHABLE && code < 16 && REFUSAL_CODES >> code & 1 == 1;
    if ip.is_later_fragment() || !is_refusal {
        return None;
    }
    (record.sqn, record.reason) = (ip.source, code);
    let quoted_ip = Ipv4::parse(frame, ip.payload_at + ICMP_HEADER_LEN)?;
    let quoted = Udp::parse(frame, &quoted_ip)?;
    let id = match lbtrm::Common::read(frame, &quoted) {
        Some(common) if common.is_nak_to(&quoted) => common.session_id,
        None if quoted.payload_len >= 16 && quoted.payload_len % 4 == 0 => 0,
        _ => return None,
    };
    record.session = SessionKey::new(quoted_ip.destination, quoted.destination_port, id);
    record.peer_address = quoted_ip.source;
    record.peer_port = quoted.source_port;
    Some(Kind::Unreachable)
}
