//! The forms in which a mirror delivers a frame, written from the specifications and with no code
//! in common with the sensor's parsers.

use super::pcap::Frame;

pub const ETHERNET_LEN: usize = 14;
pub const UDP: u8 = 17;
const GRE: u8 = 47;
const IP_LEN: usize = 20;
const IPV4: [u8; 2] = [0x08, 0x00];
const SHORTEST_FRAME: usize = 60;
const MORE_FRAGMENTS: u16 = 0x2000;

const GRE_CHECKSUM: u16 = 0x8000;
const GRE_KEY: u16 = 0x2000;
const GRE_SEQUENCE: u16 = 0x1000;
const BRIDGED_ETHERNET: u16 = 0x6558;
const ERSPAN_1_OR_2: u16 = 0x88be;
const ERSPAN_3: u16 = 0x22eb;
const SWITCH: [u8; 4] = [192, 0, 2, 1];
const COLLECTOR: [u8; 4] = [192, 0, 2, 2];

/// A name, and what becomes of an untagged Ethernet frame, given its index in the capture.
pub type Encapsulation = (&'static str, fn(&[u8], u32) -> Vec<u8>);

/// Each makes one frame of one frame.
pub const ENCAPSULATIONS: &[Encapsulation] = &[
    ("vlan", |frame, _| tagged(frame, 0x8100, 100)),
    ("qinq", |frame, _| tagged(&tagged(frame, 0x8100, 100), 0x88a8, 200)),
    ("qinq_9100", |frame, _| tagged(&tagged(frame, 0x8100, 100), 0x9100, 200)),
    ("erspan_1", |frame, n| gre(0, ERSPAN_1_OR_2, n, frame)),
    ("erspan_2", erspan_2),
    ("erspan_2_tagged_inside_and_out", |frame, n| {
        tagged(&erspan_2(&tagged(frame, 0x8100, 100), n), 0x8100, 300)
    }),
    ("erspan_3", |frame, n| erspan_3(frame, n, &[])),
    ("erspan_3_with_subheader", |frame, n| erspan_3(frame, n, &[0x0c, 0, 0, 7, 0, 0, 0, 9])),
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
];

pub fn rewrite(frames: &[Frame], form: impl Fn(&[u8], u32) -> Vec<u8>) -> Vec<Frame> {
    let rewritten =
        |(frame, n): (&Frame, _)| Frame { time: frame.time, bytes: form(&frame.bytes, n) };
    frames.iter().zip(0..).map(rewritten).collect()
}

pub fn tagged(frame: &[u8], ethertype: u16, vlan: u16) -> Vec<u8> {
    [&frame[..12], &ethertype.to_be_bytes(), &vlan.to_be_bytes(), &frame[12..]].concat()
}

pub fn erspan_2(frame: &[u8], n: u32) -> Vec<u8> {
    let header = [0x10, 0, 0, 1, 0, 0, 0, 5];
    gre(GRE_SEQUENCE, ERSPAN_1_OR_2, n, &[&header, frame].concat())
}

fn erspan_3(frame: &[u8], n: u32, subheader: &[u8]) -> Vec<u8> {
    let last = 0x06 | u8::from(!subheader.is_empty());
    let header = [[0x20, 0, 0, 1], n.to_be_bytes(), [0, 0, 0, last]].concat();
    gre(GRE_SEQUENCE, ERSPAN_3, n, &[&header, subheader, frame].concat())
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
    ip_frame(SWITCH, COLLECTOR, GRE, n as u16, &packet)
}

pub fn vxlan(frame: &[u8], n: u32) -> Vec<u8> {
    let header = [0x08, 0, 0, 0, 0, 0x30, 0x39, 0];
    udp_frame((SWITCH, 65_432), (COLLECTOR, 4789), n as u16, &[&header, frame].concat())
}

/// An address and a port.
pub type Endpoint = ([u8; 4], u16);

pub fn udp_frame(from: Endpoint, to: Endpoint, id: u16, payload: &[u8]) -> Vec<u8> {
    let len = u16::try_from(8 + payload.len()).unwrap();
    let header = [from.1, to.1, len, 0].map(u16::to_be_bytes);
    ip_frame(from.0, to.0, UDP, id, &[header.as_flattened(), payload].concat())
}

pub fn ip_frame(from: [u8; 4], to: [u8; 4], protocol: u8, id: u16, payload: &[u8]) -> Vec<u8> {
    let to_mac = match to {
        [224..=239, b, c, d] => [1, 0, 0x5e, b & 0x7f, c, d],
        [a, b, c, d] => [2, 0, a, b, c, d],
    };
    let [id_high, id_low] = id.to_be_bytes();
    let ip = [0x45, 0, 0, 0, id_high, id_low, 0, 0, 16, protocol, 0, 0];
    sealed([&to_mac[..], &[2, 0], &from, &IPV4, &ip, &from, &to, payload].concat())
}

/// The headers up to the end of IP's, and IP's payload, of an untagged frame of IPv4.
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

/// Adds a router alert, three no-ops and the end of the list.
fn with_ip_options(frame: &[u8]) -> Vec<u8> {
    let Some((headers, payload)) = split(frame) else { return frame.to_vec() };
    let mut frame = [headers, &[0x94, 4, 0, 0, 1, 1, 1, 0], payload].concat();
    frame[ETHERNET_LEN] += 2;
    sealed(frame)
}

/// Not with zeros: some cards send whatever their buffer held.
fn padded(frame: &[u8], len: usize) -> Vec<u8> {
    let mut frame = frame.to_vec();
    frame.resize(len.max(frame.len()), 0xa5);
    frame
}

fn with_fcs(frame: &[u8]) -> Vec<u8> {
    let mut frame = padded(frame, SHORTEST_FRAME);
    let mut crc = flate2::Crc::new();
    crc.update(&frame);
    frame.extend(crc.sum().to_le_bytes());
    frame
}

/// The frame as it leaves a router: other MAC addresses, and one hop less to live.
pub fn routed(frame: &[u8]) -> Vec<u8> {
    let Some((headers, payload)) = split(frame) else { return frame.to_vec() };
    let mut frame = [headers, payload].concat();
    frame[6..12].copy_from_slice(&[2, 0xaa, 0, 0, 0, 1]);
    if !is_multicast(&frame) {
        frame[..6].copy_from_slice(&[2, 0xaa, 0, 0, 0, 2]);
    }
    frame[ETHERNET_LEN + 8] = frame[ETHERNET_LEN + 8].saturating_sub(1);
    sealed(frame)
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
        padded(&sealed(frame), SHORTEST_FRAME)
    };
    payload.chunks(step).enumerate().map(fragment).collect()
}

/// Fragments what does not fit `mtu`. A datagram's fragments keep its time, and come in the order
/// in which `arrange` leaves them.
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
fn sealed(mut frame: Vec<u8>) -> Vec<u8> {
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

fn checksum(bytes: &[u8]) -> u16 {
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
