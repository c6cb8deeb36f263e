//! Ethernet, IPv4 and UDP: the way from a frame to its datagram.

use crate::frame::{Frame, be16, be32};

const ETHERTYPE_IPV4: u16 = 0x0800;
const VLAN_ETHERTYPES: [u16; 3] = [0x8100, 0x88a8, 0x9100];
const MOST_VLAN_TAGS: usize = 3;
const MORE_FRAGMENTS: u16 = 0x2000;
const FRAGMENT_OFFSET: u16 = 0x1fff;

pub const PROTOCOL_ICMP: u8 = 1;
pub const PROTOCOL_UDP: u8 = 17;
pub const UDP_HEADER_LEN: usize = 8;

/// Where the IPv4 header of the Ethernet frame at `start` begins, and the innermost VLAN id.
#[inline(always)]
pub fn ethernet(frame: &impl Frame, start: usize) -> Option<(usize, u16)> {
    let mut at = start + 12;
    let mut vlan = 0;
    for _ in 0..MOST_VLAN_TAGS + 1 {
        let tag = frame.read::<4>(at)?;
        let ethertype = be16::<0, _>(tag);
        if ethertype == ETHERTYPE_IPV4 {
            return Some((at + 2, vlan));
        }
        if !VLAN_ETHERTYPES.contains(&ethertype) {
            break;
        }
        vlan = be16::<2, _>(tag) & 0x0fff;
        at += 4;
    }
    None
}

pub struct Ipv4 {
    pub source: u32,
    pub destination: u32,
    pub id: u16,
    pub protocol: u8,
    fragment: u16,
    pub payload_at: usize,
    pub payload_len: usize,
}

impl Ipv4 {
    #[inline(always)]
    pub fn parse(frame: &impl Frame, at: usize) -> Option<Self> {
        let header = frame.read::<20>(at)?;
        let header_len = usize::from(header[0] & 0x0f) * 4;
        if header[0] >> 4 != 4 || header_len < 20 {
            return None;
        }
        Some(Self {
            source: be32::<12, _>(header),
            destination: be32::<16, _>(header),
            id: be16::<4, _>(header),
            protocol: header[9],
            fragment: be16::<6, _>(header),
            payload_at: at + header_len,
            payload_len: usize::from(be16::<2, _>(header)).checked_sub(header_len)?,
        })
    }

    #[inline(always)]
    pub fn is_multicast(&self) -> bool {
        self.destination >> 28 == 0xe
    }

    #[inline(always)]
    pub fn has_more_fragments(&self) -> bool {
        self.fragment & MORE_FRAGMENTS != 0
    }

    /// A later fragment has no transport header.
    #[inline(always)]
    pub fn is_later_fragment(&self) -> bool {
        self.fragment & FRAGMENT_OFFSET != 0
    }
}

pub struct Udp {
    pub source_port: u16,
    pub destination_port: u16,
    pub payload_at: usize,
    pub payload_len: usize,
}

impl Udp {
    #[inline(always)]
    pub fn parse(frame: &impl Frame, ip: &Ipv4) -> Option<Self> {
        if ip.protocol != PROTOCOL_UDP || ip.is_later_fragment() {
            return None;
        }
        let header = frame.read::<UDP_HEADER_LEN>(ip.payload_at)?;
        Some(Self {
            source_port: be16::<0, _>(header),
            destination_port: be16::<2, _>(header),
            payload_at: ip.payload_at + UDP_HEADER_LEN,
            payload_len: usize::from(be16::<4, _>(header)).saturating_sub(UDP_HEADER_LEN),
        })
    }

    /// Whether the UDP length, the IP length and the frame agree.
    #[inline(always)]
    pub fn fits(&self, frame: &impl Frame, ip: &Ipv4) -> bool {
        frame.reaches(ip.payload_at + ip.payload_len)
            && (ip.has_more_fragments() || self.payload_len + UDP_HEADER_LEN <= ip.payload_len)
    }
}
