//! The tunnels in which mirrors send their copies: GRE, ERSPAN and VXLAN.

use crate::frame::{Frame, be16};
use crate::network::{ETHERTYPE_IPV4, Ipv4, PROTOCOL_GRE, Udp, VLAN_ID};

const VXLAN_PORT: u16 = 4789;
const VXLAN_LEN: usize = 8;
const VXLAN_HAS_ID: u8 = 0x08;

const GRE_LEN: usize = 4;
const GRE_CHECKSUM: u16 = 0x8000;
const GRE_KEY: u16 = 0x2000;
const GRE_SEQUENCE: u16 = 0x1000;
const GRE_ROUTING_AND_VERSION: u16 = 0x4007;
const GRE_ETHERNET: u16 = 0x6558;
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

/// `None` if `ip` is not a tunnel's packet.
#[inline(always)]
pub fn inner_packet(frame: &impl Frame, ip: &Ipv4) -> Option<InnerPacket> {
    if ip.protocol == PROTOCOL_GRE && !ip.is_later_fragment() {
        return gre(frame, ip.payload_at);
    }
    let udp = Udp::parse(frame, ip).filter(|udp| udp.destination_port == VXLAN_PORT)?;
    let [flags] = frame.read(udp.payload_at)?;
    let at = udp.payload_at + VXLAN_LEN;
    (flags & VXLAN_HAS_ID != 0).then_some(InnerPacket { at, is_ethernet: true, vlan: 0 })
}

#[inline(always)]
fn gre(frame: &impl Frame, start: usize) -> Option<InnerPacket> {
    let header = frame.read::<GRE_LEN>(start)?;
    let flags = be16::<0, _>(header);
    if flags & GRE_ROUTING_AND_VERSION != 0 {
        return None;
    }
    // Arithmetic replaces branches, because each branch would double the verifier's work. It uses
    // only the first byte: the verifier of Linux 6.1 loses a value's bounds after a byte swap.
    let words = |flag: u16| usize::from(header[0] >> (flag.trailing_zeros() - 8) & 1);
    let at = start + GRE_LEN + 4 * (words(GRE_CHECKSUM) + words(GRE_KEY) + words(GRE_SEQUENCE));
    match be16::<2, _>(header) {
        GRE_ERSPAN_1_OR_2 if flags & GRE_SEQUENCE != 0 => erspan_2(frame, at),
        GRE_ERSPAN_1_OR_2 | GRE_ETHERNET => Some(InnerPacket { at, is_ethernet: true, vlan: 0 }),
        GRE_ERSPAN_3 => erspan_3(frame, at),
        ETHERTYPE_IPV4 => Some(InnerPacket { at, is_ethernet: false, vlan: 0 }),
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
fn erspan_3(frame: &impl Frame, at: usize) -> Option<InnerPacket> {
    let header = frame.read::<ERSPAN_3_LEN>(at)?;
    let (first, last) = (be16::<0, _>(header), be16::<10, _>(header));
    if first >> 12 != 2 || be16::<2, _>(header) & ERSPAN_3_CORRUPT == ERSPAN_3_CORRUPT {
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
