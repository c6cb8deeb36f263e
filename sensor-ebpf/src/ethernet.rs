//! What may come between an Ethernet header and its IPv4 header: VLAN tags, the headers that
//! switches insert, FabricPath and MPLS.

use crate::frame::{Frame, MAX_OFFSET, be16, be32};
use crate::not_understood::NotUnderstood;
use crate::record::Classified;

pub const IPV4: u16 = 0x0800;
const VLAN_TAGS: [u16; 3] = [0x8100, 0x88a8, 0x9100];
const ARISTA: u16 = 0xd28b;
const CISCO_TTAGS: [u16; 2] = [0x8905, 0x8988];
const CISCO_METADATA: u16 = 0x8909;
const GIGAMON: u16 = 0x22e5;
const VN_TAG: u16 = 0x8926;
const E_TAG: u16 = 0x893f;
const FABRIC_PATH: u16 = 0x8903;
const MPLS: [u16; 2] = [0x8847, 0x8848];

/// Between one Ethernet header and its IPv4 header. A stack of MPLS labels counts once.
const MAX_HEADERS: usize = 8;
const MAX_LABELS: usize = 8;
const ADDRESSES_LEN: usize = 12;
const TYPE_LEN: usize = 2;
const VLAN_TAG_LEN: usize = 4;
const CONTROL_WORD_LEN: usize = 4;
const ARISTA_TIMESTAMP: u16 = 1;
pub const VLAN_ID: u16 = 0x0fff;

/// Moves `out.ip_at` from the start of an Ethernet frame to its IPv4 header.
#[inline(always)]
pub fn find_ip(frame: &impl Frame, out: &mut Classified) -> Option<()> {
    out.ip_at += ADDRESSES_LEN;
    let mut headers = 0;
    while headers <= MAX_HEADERS {
        let out = frame.reload(out);
        let at = out.ip_at & MAX_OFFSET;
        let start = frame.read::<6>(at)?;
        let (ethertype, after) = (be16::<0, _>(start), at + TYPE_LEN);
        let next = match ethertype {
            IPV4 => Next::Ip(after),
            _ if MPLS.contains(&ethertype) => {
                out.not_understood = NotUnderstood::ethertype(ethertype);
                after_labels(frame, after, out)?
            }
            _ => {
                out.not_understood = NotUnderstood::ethertype(ethertype);
                let next = after + inserted_len(start)?;
                if VLAN_TAGS.contains(&ethertype) {
                    out.record.vlan = be16::<2, _>(start) & VLAN_ID;
                } else if ethertype == ARISTA {
                    out.stamps.arista_at = after as u16;
                }
                Next::Type(next)
            }
        };
        let (Next::Ip(at) | Next::Type(at)) = next;
        (at <= MAX_OFFSET).then(|| out.ip_at = at)?;
        if let Next::Ip(_) = next {
            out.not_understood = NotUnderstood::NOTHING;
            return Some(());
        }
        headers = frame.opaque(headers + 1);
    }
    None
}

/// What comes next, and its offset.
#[derive(Clone, Copy)]
enum Next {
    Ip(usize),
    Type(usize),
}

/// The bytes between this EtherType and the next. `start` begins with this one.
#[inline(always)]
fn inserted_len(start: &[u8; 6]) -> Option<usize> {
    match be16::<0, _>(start) {
        tag if VLAN_TAGS.contains(&tag) => Some(2),
        tag if CISCO_TTAGS.contains(&tag) => Some(6),
        VN_TAG => Some(4),
        CISCO_METADATA | E_TAG => Some(6),
        FABRIC_PATH => Some(2 + ADDRESSES_LEN),
        GIGAMON if start[2] > 0 => Some(start[2].into()),
        ARISTA if be16::<2, _>(start) == ARISTA_TIMESTAMP => match start[5] >> 4 {
            1 => Some(12),
            2 => Some(10),
            _ => None,
        },
        _ => None,
    }
}

/// Nothing says what MPLS carries. It is IPv4, or an Ethernet frame with or without a control word.
/// The reading that leads to a sound IPv4 header wins.
#[inline(always)]
fn after_labels(frame: &impl Frame, mut at: usize, out: &mut Classified) -> Option<Next> {
    let mut labels = 1;
    while frame.read::<4>(at)?[2] & 1 == 0 {
        (labels < MAX_LABELS).then_some(())?;
        (at, labels) = (frame.opaque(at + 4), frame.opaque(labels + 1));
    }
    (at + 4 <= MAX_OFFSET).then(|| out.ip_at = at + 4)?;
    let at = frame.reload(out).ip_at & MAX_OFFSET;
    if is_sound_ip(frame, at) {
        return Some(Next::Ip(at));
    }
    let start = frame.read::<{ ADDRESSES_LEN + 6 }>(at)?;
    let (bare, type_start) = (at + ADDRESSES_LEN, start.last_chunk::<6>()?);
    let (bare_type, with_word) = (be16::<0, _>(type_start), bare + CONTROL_WORD_LEN);
    let may_have_word = start[0] >> 4 == 0;
    // After a control word, `bare_type` is part of the source's MAC address and can be anything.
    let has_tag = VLAN_TAGS.contains(&be16::<CONTROL_WORD_LEN, _>(type_start));
    let ip_after_word = frame.opaque(with_word + TYPE_LEN + if has_tag { VLAN_TAG_LEN } else { 0 });
    let surely_has_word = may_have_word
        && !VLAN_TAGS.contains(&bare_type)
        && is_sound_ip(frame, ip_after_word & MAX_OFFSET);
    if !surely_has_word && (bare_type == IPV4 || inserted_len(type_start).is_some()) {
        Some(Next::Type(bare))
    } else if may_have_word {
        Some(Next::Type(with_word))
    } else {
        (start[0] >> 4 == 4).then_some(Next::Ip(at))
    }
}

/// Whether there is an IPv4 header with a right checksum, and no option but IGMP's router alert.
#[inline(always)]
fn is_sound_ip(frame: &impl Frame, at: usize) -> bool {
    const ROUTER_ALERT: u64 = 0x9404_0000;
    frame.read::<20>(at).is_some_and(|header| {
        let sum = u64::from(be32::<0, _>(header))
            + u64::from(be32::<4, _>(header))
            + u64::from(be32::<8, _>(header))
            + u64::from(be32::<12, _>(header))
            + u64::from(be32::<16, _>(header));
        let option = if header[0] == 0x46 { ROUTER_ALERT } else { 0 };
        matches!(header[0], 0x45 | 0x46) && (sum + option).is_multiple_of(0xffff)
    })
}
