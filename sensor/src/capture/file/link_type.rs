//! The link types of capture files: which header comes before a frame's IP header.

use pcap_parser::Linktype;
use sensor_ebpf::Link;

use super::record::read_u32;

const IPV4: [u8; 2] = [0x08, 0x00];
const ETHERTYPE_AT: usize = 12;
const COOKED_PROTOCOL_AT: usize = 14;
const COOKED_2_LEN: usize = 20;
/// `AF_INET`, in either byte order.
const LOOPBACK_IPV4: [[u8; 4]; 2] = [[2, 0, 0, 0], [0, 0, 0, 2]];
/// PKTAP's header begins with its length, what follows it, and the link type of that.
const PKTAP_FIELDS_AT: [usize; 3] = [0, 4, 8];
const PKTAP_PACKET_FOLLOWS: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkType {
    Ethernet,
    RawIp,
    Cooked,
    Cooked2,
    Loopback,
    /// macOS puts this header before a frame of another link type.
    Pktap,
    /// The reader replaces this by the link type in the ERF record.
    Erf,
    Unknown(Linktype),
}

impl LinkType {
    pub const ERF: i32 = 197;

    pub fn new(link: Linktype) -> LinkType {
        match link.0 {
            0 | 108 => LinkType::Loopback,
            1 => LinkType::Ethernet,
            // 12 and 14 are what old systems wrote for 101.
            12 | 14 | 101 | 228 => LinkType::RawIp,
            113 => LinkType::Cooked,
            LinkType::ERF => LinkType::Erf,
            258 => LinkType::Pktap,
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
            (LinkType::Loopback, _) => {
                LOOPBACK_IPV4.contains(bytes.first_chunk()?).then_some((Link::Ip, 4))
            }
            (LinkType::Pktap, _) => after_pktap(bytes),
            (LinkType::Cooked2 | LinkType::Erf | LinkType::Unknown(_), _) => None,
        }
    }

    /// For a frame that has no [`Self::first_header`]: a copy with an Ethernet header, and that
    /// header's offset. Cooked v2 keeps the EtherType apart from the bytes that it announces.
    pub fn copy_as_ethernet(self, bytes: &[u8], copy: &mut Vec<u8>) -> Option<usize> {
        (self == LinkType::Cooked2 && bytes.len() >= COOKED_2_LEN).then(|| {
            bytes.clone_into(copy);
            let ethertype_at = COOKED_2_LEN - IPV4.len();
            copy.copy_within(..IPV4.len(), ethertype_at);
            ethertype_at - ETHERTYPE_AT
        })
    }
}

#[inline(never)]
fn after_pktap(bytes: &[u8]) -> Option<(Link, usize)> {
    let [len, next, link] = PKTAP_FIELDS_AT.map(|at| read_u32(bytes, at, false));
    let (len, link) = (len? as usize, LinkType::new(Linktype(link? as i32)));
    if next? != PKTAP_PACKET_FOLLOWS || link == LinkType::Pktap {
        return None;
    }
    let (first, skip) = link.first_header(bytes.get(len..)?)?;
    Some((first, len + skip))
}
