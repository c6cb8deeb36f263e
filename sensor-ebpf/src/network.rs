//! The IPv4 and UDP headers.

use crate::frame::{Frame, be16, be32};

pub const MORE_FRAGMENTS: u16 = 0x2000;
pub const FRAGMENT_OFFSET: u16 = 0x1fff;

pub const PROTOCOL_ICMP: u8 = 1;
pub const PROTOCOL_IGMP: u8 = 2;
pub const PROTOCOL_UDP: u8 = 17;
pub const PROTOCOL_GRE: u8 = 47;
pub const UDP_HEADER_LEN: usize = 8;

#[inline(always)]
pub fn is_multicast(address: u32) -> bool {
    address >> 28 == 0xe
}

/// An IPv4 header. Offsets count from the start of the frame.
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
    pub fn end(&self) -> usize {
        self.payload_at + self.payload_len
    }

    #[inline(always)]
    pub fn is_multicast(&self) -> bool {
        is_multicast(self.destination)
    }

    #[inline(always)]
    pub fn is_fragment(&self) -> bool {
        self.fragment & (MORE_FRAGMENTS | FRAGMENT_OFFSET) != 0
    }

    #[inline(always)]
    pub fn has_more_fragments(&self) -> bool {
        self.fragment & MORE_FRAGMENTS != 0
    }

    /// The offset of this fragment's payload in the whole datagram's payload.
    #[inline(always)]
    pub fn fragment_offset(&self) -> usize {
        usize::from(self.fragment & FRAGMENT_OFFSET) * 8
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
    pub fn starts_in(ip: &Ipv4) -> bool {
        ip.protocol == PROTOCOL_UDP && !ip.is_later_fragment()
    }

    #[inline(always)]
    pub fn parse(frame: &impl Frame, ip: &Ipv4) -> Option<Self> {
        if !Udp::starts_in(ip) {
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

    /// Whether the UDP length and the IP length agree.
    #[inline(always)]
    pub fn fits(&self, ip: &Ipv4) -> bool {
        ip.has_more_fragments() || self.payload_len + UDP_HEADER_LEN <= ip.payload_len
    }
}
