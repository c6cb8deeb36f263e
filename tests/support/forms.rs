//! The ways in which a mirror port wraps or changes a frame. They are written from the
//! specifications, and share no code with the sensor's parsers.

use std::time::Duration;

use super::frames::{self, changed, tagged};
use super::headers::{self, OTHER_TTAG, TTAG, cisco_metadata, e_tag, vn_tag};
use super::pcap::Frame;
use super::stamps::{self, BITS_48, BITS_64, TAI, UTC};

pub const ETHERNET_LEN: usize = 14;
pub const UDP: u8 = 17;
const IP_LEN: usize = 20;
const IPV4: [u8; 2] = [0x08, 0x00];
pub const MIN_FRAME_LEN: usize = 60;
const MORE_FRAGMENTS: u16 = 0x2000;

const GRE_CHECKSUM: u16 = 0x8000;
const GRE_KEY: u16 = 0x2000;
const GRE_SEQUENCE: u16 = 0x1000;
const BRIDGED_ETHERNET: u16 = 0x6558;
const ERSPAN_1_OR_2: u16 = 0x88be;

/// A name, and a function that wraps an untagged Ethernet frame. The number is the frame's index.
pub type Encapsulation = (&'static str, fn(&[u8], u32) -> Vec<u8>);

pub const ENCAPSULATIONS: &[Encapsulation] = &[
    ("vlan", |frame, _| tagged(frame, 0x8100, 100)),
    ("qinq", |frame, _| tagged(&tagged(frame, 0x8100, 100), 0x88a8, 200)),
    ("qinq_9100", |frame, _| tagged(&tagged(frame, 0x8100, 100), 0x9100, 200)),
    ("erspan_1", |frame, n| gre(0, ERSPAN_1_OR_2, n, frame)),
    ("erspan_2", erspan_2),
    ("erspan_2_tagged_inside_and_out", |frame, n| {
        tagged(&erspan_2(&tagged(frame, 0x8100, 100), n), 0x8100, 300)
    }),
    ("erspan_3", |frame, n| numbered(&frames::erspan_3(frame), n)),
    ("erspan_3_with_subheader", |frame, n| numbered(&frames::erspan_3_with_subheader(frame), n)),
    ("gre_ethernet", |frame, n| gre(0, BRIDGED_ETHERNET, n, frame)),
    ("gre_with_every_field", |frame, n| {
        gre(GRE_CHECKSUM | GRE_KEY | GRE_SEQUENCE, BRIDGED_ETHERNET, n, frame)
    }),
    ("gre_ip", |frame, n| gre(0, word(frame, 12), n, &frame[ETHERNET_LEN..])),
    ("vxlan", vxlan),
    ("ip_options", |frame, _| with_ip_options(frame)),
    ("padding", |frame, _| padded(frame, 128)),
    ("fcs", |frame, _| with_fcs(frame)),
    ("timestamp_trailer", |frame, n| {
        [&with_fcs(frame)[..], &[0x69, 0x5b, 0xca, 0xe8], &n.to_be_bytes(), &[3, 0, 1, 7]].concat()
    }),
    ("arista_64", arista),
    ("arista_48", |frame, n| stamps::arista(frame, TAI, BITS_48, time_of(n))),
    ("arista_of_other_hardware", |frame, n| stamps::arista(frame, TAI, BITS_64 | 1, time_of(n))),
    ("arista_before_vlan", |frame, n| arista(&vlan(frame), n)),
    ("arista_after_vlan", |frame, n| vlan(&arista(frame, n))),
    ("arista_in_vxlan", |frame, n| vxlan(&arista(frame, n), n)),
    ("arista_before_erspan", |frame, n| arista(&erspan_2(frame, n), n)),
    ("arista_on_multicast_only", |frame, n| match is_multicast(frame) {
        true => arista(frame, n),
        false => frame.to_vec(),
    }),
    ("ttag_8905", |frame, n| headers::ttag(frame, TTAG, time_of(n))),
    ("ttag_8988_after_vlan", |frame, n| vlan(&headers::ttag(frame, OTHER_TTAG, time_of(n)))),
    ("ttag_on_unicast_only_in_erspan", |frame, n| match is_multicast(frame) {
        true => erspan_2(frame, n),
        false => erspan_2(&headers::ttag(frame, OTHER_TTAG, time_of(n)), n),
    }),
    ("gigamon", |frame, n| headers::gigamon(frame, time_of(n))),
    ("gigamon_between_vlans", |frame, n| outer_vlan(&headers::gigamon(&vlan(frame), time_of(n)))),
    ("vn_tag_before_vlan", |frame, _| vn_tag(&vlan(frame))),
    ("vn_tag_between_vlans", |frame, _| outer_vlan(&vn_tag(&vlan(frame)))),
    ("cisco_metadata_after_vlan", |frame, _| vlan(&cisco_metadata(frame))),
    ("e_tag_before_vlan", |frame, _| e_tag(&vlan(frame))),
    ("every_cisco_header", |frame, n| {
        let tags = vlan(&cisco_metadata(&headers::ttag(frame, TTAG, time_of(n))));
        headers::fabric_path(&vn_tag(&outer_vlan(&tags)))
    }),
    ("fabric_path", |frame, _| headers::fabric_path(&vlan(frame))),
    ("fabric_path_in_erspan", |frame, n| erspan_2(&headers::fabric_path(&vlan(frame)), n)),
    ("mpls", |frame, _| match is_multicast(frame) {
        true => headers::mpls(frame, &[1000]),
        false => headers::mpls(frame, &[1000, 1001, 1002]),
    }),
    ("mpls_after_vlan", |frame, _| vlan(&headers::mpls(frame, &[1000, 1001]))),
    ("mpls_before_erspan", |frame, n| headers::mpls(&erspan_2(frame, n), &[1000])),
    ("mpls_in_vxlan", |frame, n| vxlan(&headers::mpls(frame, &[1000]), n)),
    ("pseudowire", |frame, n| headers::pseudowire(frame, Some(n))),
    ("pseudowire_of_vlan", |frame, n| headers::pseudowire(&vlan(frame), Some(n))),
    ("bare_pseudowire", |frame, _| headers::pseudowire(frame, None)),
    ("bare_pseudowire_of_vn_tag", |frame, _| headers::pseudowire(&vn_tag(&vlan(frame)), None)),
    ("geneve", |frame, n| headers::geneve(frame, 0, n)),
    ("geneve_with_options", |frame, n| headers::geneve(&e_tag(&vlan(frame)), 1, n)),
    ("geneve_with_long_options", |frame, n| headers::geneve(frame, 12, n)),
    ("vxlan_8472", headers::linux_vxlan),
    ("ixia_trailer", |frame, n| stamps::ixia(frame, time_of(n))),
    ("vss_trailer", |frame, n| stamps::vss(frame, time_of(n), &[7])),
];

/// A time for the frame with this index, for stamps that the sensor only has to step over.
fn time_of(n: u32) -> Duration {
    Duration::new(1_700_000_000, 123_456_789) + Duration::from_millis(n.into())
}

fn arista(frame: &[u8], n: u32) -> Vec<u8> {
    stamps::arista(frame, UTC, BITS_64, time_of(n))
}

fn vlan(frame: &[u8]) -> Vec<u8> {
    tagged(frame, 0x8100, 100)
}

fn outer_vlan(frame: &[u8]) -> Vec<u8> {
    tagged(frame, 0x88a8, 200)
}

pub fn rewrite(frames: &[Frame], form: impl Fn(&[u8], u32) -> Vec<u8>) -> Vec<Frame> {
    let rewritten =
        |(frame, n): (&Frame, _)| Frame { time: frame.time, bytes: form(&frame.bytes, n) };
    frames.iter().zip(0..).map(rewritten).collect()
}

fn gre(flags: u16, protocol: u16, n: u32, payload: &[u8]) -> Vec<u8> {
    let mut packet = [flags, protocol].map(u16::to_be_bytes).concat();
    for (flag, field) in [(GRE_CHECKSUM, 0), (GRE_KEY, 42), (GRE_SEQUENCE, n)] {
        if flags & flag != 0 {
            packet.extend(field.to_be_bytes());
        }
    }
    packet.extend(payload);
    if flags & GRE_CHECKSUM != 0 {
        let sum = checksum(&packet);
        set_word(&mut packet, 4, sum);
    }
    with_ip_id(&frames::gre(&[], &packet), n)
}

pub fn vxlan(frame: &[u8], n: u32) -> Vec<u8> {
    with_ip_id(&frames::vxlan(frame), n)
}

pub fn erspan_2(frame: &[u8], n: u32) -> Vec<u8> {
    numbered(&frames::erspan_2(frame), n)
}

/// Sets the IP id and the GRE sequence number of an ERSPAN frame.
fn numbered(frame: &[u8], n: u32) -> Vec<u8> {
    with_ip_id(&changed(frame, ETHERNET_LEN + IP_LEN + 4, &n.to_be_bytes()), n)
}

pub fn with_ip_id(frame: &[u8], id: u32) -> Vec<u8> {
    with_ip_checksum(changed(frame, ETHERNET_LEN + 4, &(id as u16).to_be_bytes()))
}

/// Splits an untagged IPv4 frame into its Ethernet and IP headers, and the IP payload.
fn split(frame: &[u8]) -> Option<(&[u8], &[u8])> {
    (frame[12..ETHERNET_LEN] == IPV4).then(|| {
        let end = ETHERNET_LEN + usize::from(word(frame, ETHERNET_LEN + 2));
        frame[..end].split_at(ETHERNET_LEN + ip_header_len(frame))
    })
}

/// The payload of an untagged frame that holds a whole UDP datagram.
pub fn udp_payload(frame: &[u8]) -> Option<&[u8]> {
    let (headers, payload) = split(frame)?;
    (headers[ETHERNET_LEN + 9] == UDP).then(|| &payload[8..])
}

pub fn is_multicast(frame: &[u8]) -> bool {
    frame[0] & 1 != 0
}

/// Adds IP options: a router alert, three no-ops, and the end-of-list option.
fn with_ip_options(frame: &[u8]) -> Vec<u8> {
    let Some((headers, payload)) = split(frame) else { return frame.to_vec() };
    let mut frame = [headers, &[0x94, 4, 0, 0, 1, 1, 1, 0], payload].concat();
    frame[ETHERNET_LEN] += 2;
    with_ip_checksum(frame)
}

/// The padding is not zero, because some NICs send whatever their buffer held.
pub fn padded(frame: &[u8], len: usize) -> Vec<u8> {
    let mut frame = frame.to_vec();
    frame.resize(len.max(frame.len()), 0xa5);
    frame
}

pub fn with_fcs(frame: &[u8]) -> Vec<u8> {
    let mut frame = padded(frame, MIN_FRAME_LEN);
    let mut crc = flate2::Crc::new();
    crc.update(&frame);
    frame.extend(crc.sum().to_le_bytes());
    frame
}

/// The frame as a router forwards it: with other MAC addresses, and a TTL that is one lower.
pub fn routed(frame: &[u8]) -> Vec<u8> {
    let Some((headers, payload)) = split(frame) else { return frame.to_vec() };
    let mut frame = [headers, payload].concat();
    frame[6..12].copy_from_slice(&[2, 0xaa, 0, 0, 0, 1]);
    if !is_multicast(&frame) {
        frame[..6].copy_from_slice(&[2, 0xaa, 0, 0, 0, 2]);
    }
    frame[ETHERNET_LEN + 8] = frame[ETHERNET_LEN + 8].saturating_sub(1);
    with_ip_checksum(frame)
}

/// The IP fragments of an untagged frame, first to last, or the frame itself if it fits `mtu`.
pub fn fragments(frame: &[u8], mtu: usize, id: u16) -> Vec<Vec<u8>> {
    let Some((headers, payload)) = split(frame).filter(|(_, payload)| IP_LEN + payload.len() > mtu)
    else {
        return vec![frame.to_vec()];
    };
    let step = (mtu - IP_LEN) / 8 * 8;
    let fragment = |(index, piece): (usize, &[u8])| {
        let more = if (index + 1) * step < payload.len() { MORE_FRAGMENTS } else { 0 };
        let mut frame = [headers, piece].concat();
        set_word(&mut frame, ETHERNET_LEN + 4, id);
        set_word(&mut frame, ETHERNET_LEN + 6, more | (index * step / 8) as u16);
        padded(&with_ip_checksum(frame), MIN_FRAME_LEN)
    };
    payload.chunks(step).enumerate().map(fragment).collect()
}

/// Fragments each frame that does not fit `mtu`. The fragments keep the frame's time. `arrange` may
/// reorder the fragments of each datagram.
pub fn fragmented(
    frames: &[Frame],
    mtu: usize,
    mut arrange: impl FnMut(&mut Vec<Vec<u8>>),
) -> Vec<Frame> {
    let mut all = Vec::new();
    for (n, frame) in frames.iter().enumerate() {
        let mut pieces = fragments(&frame.bytes, mtu, n as u16);
        arrange(&mut pieces);
        all.extend(pieces.into_iter().map(|bytes| Frame { time: frame.time, bytes }));
    }
    all
}

/// Sets the IP length and checksum of an untagged frame that ends with its IP payload.
fn with_ip_checksum(mut frame: Vec<u8>) -> Vec<u8> {
    let header_len = ip_header_len(&frame);
    let ip = &mut frame[ETHERNET_LEN..];
    set_word(ip, 2, ip.len().try_into().unwrap());
    set_word(ip, 10, 0);
    set_word(ip, 10, checksum(&ip[..header_len]));
    frame
}

fn ip_header_len(frame: &[u8]) -> usize {
    usize::from(frame[ETHERNET_LEN] & 0x0f) * 4
}

pub fn checksum(bytes: &[u8]) -> u16 {
    let pair = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    let sum: u32 = bytes.chunks(2).map(pair).sum();
    let sum = (sum & 0xffff) + (sum >> 16);
    !((sum + (sum >> 16)) as u16)
}

fn word(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

fn set_word(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}
