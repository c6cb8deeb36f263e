//! The link types of capture files: which header comes before a frame's IP header.

use pcap_parser::Linktype;
use sensor_ebpf::Link;

const IPV4: [u8; 2] = [0x08, 0x00];
const VLAN_ETHERTYPES: [[u8; 2]; 3] = [[0x81, 0x00], [0x88, 0xa8], [0x91, 0x00]];
const ETHERTYPE_AT: usize = 12;
const COOKED_PROTOCOL_AT: usize = 14;
const COOKED_2_LEN: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkType {
    Ethernet,
    RawIp,
    Cooked,
    Cooked2,
    Unknown(Linktype),
}

impl LinkType {
    pub fn new(link: Linktype) -> LinkType {
        match link.0 {
            1 => LinkType::Ethernet,
            // 12 and 14 are what old systems wrote for 101.
            12 | 14 | 101 | 228 => LinkType::RawIp,
            113 => LinkType::Cooked,
            276 => LinkType::Cooked2,
            _ => LinkType::Unknown(link),
        }
    }

    /// The first header that the classifier can read in a frame, and its offset. MAC addresses
    /// are never read, so any twelve bytes before an EtherType can act as an Ethernet header.
    #[inline]
    pub fn first_header(self, bytes: &[u8]) -> Option<(Link, usize)> {
        match (self, bytes.first_chunk()) {
            (LinkType::Ethernet, _) => Some((Link::Ethernet, 0)),
            (LinkType::RawIp, _) => Some((Link::Ip, 0)),
            (LinkType::Cooked, _) => Some((Link::Ethernet, COOKED_PROTOCOL_AT - ETHERTYPE_AT)),
            (LinkType::Cooked2, Some(&IPV4)) => Some((Link::Ip, COOKED_2_LEN)),
            (LinkType::Cooked2, Some(protocol)) if VLAN_ETHERTYPES.contains(protocol) => {
                Some((Link::Ethernet, COOKED_2_LEN + 2 - ETHERTYPE_AT))
            }
            (LinkType::Cooked2 | LinkType::Unknown(_), _) => None,
        }
    }
}
