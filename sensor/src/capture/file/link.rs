//! Link types: what stands before a frame's IP header.

use pcap_parser::Linktype;

const IPV4: [u8; 2] = [0x08, 0x00];
const VLAN_ETHERTYPES: [[u8; 2]; 3] = [[0x81, 0x00], [0x88, 0xa8], [0x91, 0x00]];
const ETHERTYPE_AT: usize = 12;
const COOKED_PROTOCOL_AT: usize = 14;
const COOKED_2_LEN: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    Ethernet,
    RawIp,
    Cooked,
    Cooked2,
    Unknown(Linktype),
}

/// From where a frame can be read, and as what.
pub enum Start {
    Ethernet(usize),
    Ip(usize),
    Nowhere,
}

impl Link {
    pub fn new(link: Linktype) -> Link {
        match link.0 {
            1 => Link::Ethernet,
            // 12 and 14 are what old systems wrote for 101.
            12 | 14 | 101 | 228 => Link::RawIp,
            113 => Link::Cooked,
            276 => Link::Cooked2,
            _ => Link::Unknown(link),
        }
    }

    /// MAC addresses are never looked at, so any twelve bytes before an EtherType will do for them.
    #[inline]
    pub fn start(self, bytes: &[u8]) -> Start {
        match (self, bytes.first_chunk()) {
            (Link::Ethernet, _) => Start::Ethernet(0),
            (Link::RawIp, _) => Start::Ip(0),
            (Link::Cooked, _) => Start::Ethernet(COOKED_PROTOCOL_AT - ETHERTYPE_AT),
            (Link::Cooked2, Some(&IPV4)) => Start::Ip(COOKED_2_LEN),
            (Link::Cooked2, Some(protocol)) if VLAN_ETHERTYPES.contains(protocol) => {
                Start::Ethernet(COOKED_2_LEN + 2 - ETHERTYPE_AT)
            }
            (Link::Cooked2 | Link::Unknown(_), _) => Start::Nowhere,
        }
    }
}
