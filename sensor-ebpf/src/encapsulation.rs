//! The tunnels in which mirrors send their copies: GRE, ERSPAN, VXLAN and Geneve.

use crate::ethernet::{IPV4, VLAN_ID};
use crate::frame::{Frame, be16};
use crate::network::{Ipv4, PROTOCOL_GRE, Udp};
use crate::not_understood::{Layer, NotUnderstood};
use crate::record::Classified;

/// IP in IP, IPv6 in IP, ESP, EtherIP, L2TP and MPLS in IP.
const OTHER_TUNNEL_PROTOCOLS: [u8; 6] = [4, 41, 50, 97, 115, 137];
/// L2TP, GRE in UDP, VXLAN-GPE, MPLS in UDP and TZSP.
const OTHER_TUNNEL_PORTS: [u16; 5] = [1701, 4754, 4790, 6635, 37008];

const GENEVE_PORT: u16 = 6081;
const GENEVE_LEN: usize = 8;

/// The standard's port, and Linux's.
const VXLAN_PORTS: [u16; 2] = [4789, 8472];
const VXLAN_LEN: usize = 8;
const VXLAN_HAS_ID: u8 = 0x08;

const GRE_LEN: usize = 4;
const GRE_CHECKSUM: u16 = 0x8000;
const GRE_KEY: u16 = 0x2000;
const GRE_SEQUENCE: u16 = 0x1000;
const GRE_ROUTING_AND_VERSION: u16 = 0x4007;
const BRIDGED_ETHERNET: u16 = 0x6558;
const GRE_ERSPAN_1_OR_2: u16 = 0x88be;
const GRE_ERSPAN_3: u16 = 0x22eb;

const ERSPAN_2_LEN: usize = 8;
const ERSPAN_3_LEN: usize = 12;
const ERSPAN_3_SUBHEADER_LEN: usize = 8;
/// Marks a frame that had a bad checksum, so that no receiver accepted it.
const ERSPAN_3_CORRUPT: u16 = 0x1800;
const ERSPAN_3_ETHERNET: u16 = 0;
const ERSPAN_3_IP: u16 = 2;

pub struct InnerPacket {
    pub at: usize,
    /// If false, the inner packet begins with its IP header.
    pub is_ethernet: bool,
    /// The VLAN on which the packet was mirrored, or 0 if the tunnel does not say.
    pub vlan: u16,
}

/// `None` if `ip` is not the packet of a tunnel that can be read. Notes a timestamp in `out`, and
/// what kind of tunnel this may be.
#[inline(always)]
pub fn inner_packet(frame: &impl Frame, ip: &Ipv4, out: &mut Classified) -> Option<InnerPacket> {
    if ip.protocol == PROTOCOL_GRE && !ip.is_later_fragment() {
        return gre(frame, ip, out);
    }
    let Some(udp) = Udp::parse(frame, ip) else {
        if OTHER_TUNNEL_PROTOCOLS.contains(&ip.protocol) {
            out.not_understood = NotUnderstood::new(Layer::IpProtocol, ip.protocol.into());
        }
        return None;
    };
    let port = udp.destination_port;
    let (is_vxlan, is_geneve) = (VXLAN_PORTS.contains(&port), port == GENEVE_PORT);
    if !(is_vxlan || is_geneve || OTHER_TUNNEL_PORTS.contains(&port)) {
        return None;
    }
    out.not_understood = NotUnderstood::new(Layer::UdpPort, port);
    let start = frame.read::<4>(udp.payload_at)?;
    let len = if is_vxlan && start[0] & VXLAN_HAS_ID != 0 {
        VXLAN_LEN
    } else if is_geneve
        && !ip.is_multicast()
        && start[0] >> 6 == 0
        && be16::<2, _>(start) == BRIDGED_ETHERNET
    {
        GENEVE_LEN + 4 * usize::from(start[0] & 0x3f)
    } else {
        return None;
    };
    Some(InnerPacket { at: udp.payload_at + len, is_ethernet: true, vlan: 0 })
}

#[inline(always)]
fn gre(frame: &impl Frame, ip: &Ipv4, out: &mut Classified) -> Option<InnerPacket> {
    let start = ip.payload_at;
    let header = frame.read::<GRE_LEN>(start)?;
    let flags = be16::<0, _>(header);
    out.not_understood = NotUnderstood::new(Layer::GreProtocol, be16::<2, _>(header));
    if flags & GRE_ROUTING_AND_VERSION != 0 {
        return None;
    }
    // Arithmetic replaces branches, because each branch would double the verifier's work. It uses
    // only the first byte: the verifier of Linux 6.1 loses a value's bounds after a byte swap.
    let words = |flag: u16| usize::from(header[0] >> (flag.trailing_zeros() - 8) & 1);
    let at = start + GRE_LEN + 4 * (words(GRE_CHECKSUM) + words(GRE_KEY) + words(GRE_SEQUENCE));
    match be16::<2, _>(header) {
        GRE_ERSPAN_1_OR_2 if flags & GRE_SEQUENCE != 0 => erspan_2(frame, at),
        GRE_ERSPAN_1_OR_2 | BRIDGED_ETHERNET => {
            Some(InnerPacket { at, is_ethernet: true, vlan: 0 })
        }
        GRE_ERSPAN_3 => {
            (out.stamps.erspan_at, out.stamps.erspan_sender) = (at as u16, ip.source);
            erspan_3(frame, at, out)
        }
        IPV4 => Some(InnerPacket { at, is_ethernet: false, vlan: 0 }),
        _ => None,
    }
}

#[inline(always)]
fn erspan_2(frame: &impl Frame, at: usize) -> Option<InnerPacket> {
    let first = be16::<0, _>(frame.read::<ERSPAN_2_LEN>(at)?);
    let inner = InnerPacket { at: at + ERSPAN_2_LEN, is_ethernet: true, vlan: first & VLAN_ID };
    (first >> 12 == 1).then_some(inner)
}

#[inline(always)]
fn erspan_3(frame: &impl Frame, at: usize, out: &mut Classified) -> Option<InnerPacket> {
    let header = frame.read::<ERSPAN_3_LEN>(at)?;
    let (first, last) = (be16::<0, _>(header), be16::<10, _>(header));
    if first >> 12 != 2 {
        return None;
    } else if be16::<2, _>(header) & ERSPAN_3_CORRUPT == ERSPAN_3_CORRUPT {
        out.not_understood = NotUnderstood::NOTHING;
        return None;
    }
    let is_ethernet = match last >> 10 & 0x1f {
        ERSPAN_3_ETHERNET => true,
        ERSPAN_3_IP => false,
        _ => return None,
    };
    let at = at + ERSPAN_3_LEN + usize::from(last & 1) * ERSPAN_3_SUBHEADER_LEN;
    Some(InnerPacket { at, is_ethernet, vlan: first & VLAN_ID })
}
