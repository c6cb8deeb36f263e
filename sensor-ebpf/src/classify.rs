//! From a frame to a record.

use bytemuck::{Pod, Zeroable};

use crate::frame::Frame;
use crate::network::{self, Ipv4, PROTOCOL_ICMP, UDP_HEADER_LEN, Udp};
use crate::record::{Kind, Record, SessionKey, flag};
use crate::{lbmr, lbtrm};

const ICMP_HEADER_LEN: usize = 8;
const PORT_UNREACHABLE: [u8; 2] = [3, 3];

/// A frame's record, and where its body lies: the messages of DATA, the list of a NAK or an NCF.
/// The body may reach beyond the bytes that were captured.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Classified {
    pub record: Record,
    pub body_at: usize,
    pub body_len: usize,
}

/// Classifies an Ethernet frame. `None` is [`Kind::Other`].
#[inline(always)]
pub fn classify(frame: &impl Frame) -> Option<Classified> {
    let mut out = Classified::default();
    classify_into(frame, &mut out).map(|()| out)
}

/// As [`classify`], into an `out` that is all zeros. BPF has too few registers to carry a record
/// through the parser.
#[inline(always)]
pub fn classify_into(frame: &impl Frame, out: &mut Classified) -> Option<()> {
    let (ip_at, vlan) = network::ethernet(frame, 0)?;
    out.record.vlan = vlan;
    let ip = Ipv4::parse(frame, ip_at)?;
    out.record.ip_id = ip.id;
    let kind = if ip.protocol == PROTOCOL_ICMP {
        unreachable(frame, &ip, &mut out.record)?
    } else {
        let udp = Udp::parse(frame, &ip)?;
        out.record.payload_len = udp.payload_len as u16;
        if ip.has_more_fragments() {
            out.record.flags |= flag::FRAGMENTED;
        }
        match lbtrm::classify(frame, &ip, &udp, out) {
            None | Some(Kind::Suspect) if lbmr::advertises(frame, &udp) && udp.fits(frame, &ip) => {
                resolution(&ip, &udp, out)
            }
            kind => kind?,
        }
    };
    out.record.set_kind(kind);
    Some(())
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
    if ip.is_later_fragment() || *frame.read(ip.payload_at)? != PORT_UNREACHABLE {
        return None;
    }
    let quoted_ip = Ipv4::parse(frame, ip.payload_at + ICMP_HEADER_LEN)?;
    let quoted = Udp::parse(frame, &quoted_ip)?;
    let quotes_header = quoted.payload_at + UDP_HEADER_LEN <= ip.payload_at + ip.payload_len;
    let id = if quotes_header {
        lbtrm::Common::parse(frame, &quoted).filter(|common| common.is_nak_to(&quoted))?.session_id
    } else if quoted.payload_len >= 16 && quoted.payload_len % 4 == 0 {
        0
    } else {
        return None;
    };
    record.session = SessionKey::new(quoted_ip.destination, quoted.destination_port, id);
    record.peer_address = quoted_ip.source;
    record.peer_port = quoted.source_port;
    Some(Kind::Unreachable)
}
