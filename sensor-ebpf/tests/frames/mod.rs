//! Builds the frames of all tests: the classifier's, and the system tests in the workspace's root.

pub const SOURCE: [u8; 4] = [10, 0, 0, 1];
pub const RECEIVER: [u8; 4] = [10, 0, 0, 2];
pub const GROUP: [u8; 4] = [239, 1, 2, 3];
pub const SOURCE_PORT: u16 = 14380;
pub const RECEIVER_PORT: u16 = 40000;
pub const GROUP_PORT: u16 = 14400;
pub const SESSION_ID: u32 = 0x1234_abcd;

/// Where the UDP payload starts in an untagged frame.
pub const PAYLOAD_AT: usize = 42;

pub fn ipv4(from: [u8; 4], to: [u8; 4], protocol: u8, payload: &[u8]) -> Vec<u8> {
    let to_mac = match to {
        [224..=239, b, c, d] => [1, 0, 0x5e, b & 0x7f, c, d],
        [a, b, c, d] => [2, 0, a, b, c, d],
    };
    let [high, low] = (20 + payload.len() as u16).to_be_bytes();
    let header = [0x45, 0, high, low, 0, 0, 0, 0, 16, protocol, 0, 0];
    [&to_mac[..], &[2, 0], &from, &[0x08, 0x00], &header, &from, &to, payload].concat()
}

pub fn udp(from: ([u8; 4], u16), to: ([u8; 4], u16), payload: &[u8]) -> Vec<u8> {
    let header = [from.1, to.1, 8 + payload.len() as u16, 0].map(u16::to_be_bytes);
    ipv4(from.0, to.0, 17, &[header.as_flattened(), payload].concat())
}

/// An LBT-RM packet: the common header, then `words` in network byte order, then `rest`.
fn lbtrm(packet_type: u8, words: &[u32], rest: &[u8]) -> Vec<u8> {
    let first = u32::from(packet_type) << 24 | u32::from(SOURCE_PORT);
    let words = [&[first, SESSION_ID], words].concat().into_iter().flat_map(u32::to_be_bytes);
    words.chain(rest.iter().copied()).collect()
}

fn multicast(payload: &[u8]) -> Vec<u8> {
    udp((SOURCE, 50000), (GROUP, GROUP_PORT), payload)
}

pub fn original(sqn: u32, body: &[u8]) -> Vec<u8> {
    multicast(&lbtrm(0, &[sqn, 0, 0x8003_0000], body))
}

pub fn retransmission(sqn: u32, body: &[u8]) -> Vec<u8> {
    multicast(&lbtrm(0, &[sqn, 0, 0xa003_0000], body))
}

pub fn session_message(lead: u32, trail: u32) -> Vec<u8> {
    multicast(&lbtrm(2, &[0, lead, trail, 0x8003_0000], &[]))
}

pub fn nak(list: &[u32]) -> Vec<u8> {
    let words = [&[(list.len() as u32) << 16], list].concat();
    udp((RECEIVER, RECEIVER_PORT), (SOURCE, SOURCE_PORT), &lbtrm(3, &words, &[]))
}

pub fn ncf(reason: u8, list: &[u32]) -> Vec<u8> {
    let words = [&[0, (list.len() as u32) << 16 | u32::from(reason) << 4], list].concat();
    multicast(&lbtrm(4, &words, &[]))
}

/// A topic resolution packet, sent to `to`, that advertises the session under `topic`.
pub fn advertisement(to: [u8; 4], topic: &str) -> Vec<u8> {
    let fixed = [0, 0x10, 16, 0, 60, 0, 0, 0, 1];
    let ports = [GROUP_PORT, SOURCE_PORT].map(u16::to_be_bytes);
    let transport = [&SOURCE, &GROUP, &SESSION_ID.to_be_bytes(), ports.as_flattened()].concat();
    let payload = [&[0x10, 0, 0, 1], topic.as_bytes(), &fixed, &transport].concat();
    udp((SOURCE, 50001), (to, 12965), &payload)
}

/// A port-unreachable that quotes `len` bytes of the IP packet in `frame`.
pub fn unreachable(frame: &[u8], len: usize) -> Vec<u8> {
    ipv4(SOURCE, RECEIVER, 1, &[&[3, 3, 0, 0, 0, 0, 0, 0], &frame[14..14 + len]].concat())
}

pub fn tagged(frame: &[u8], ethertype: u16, vlan: u16) -> Vec<u8> {
    [&frame[..12], &ethertype.to_be_bytes(), &vlan.to_be_bytes(), &frame[12..]].concat()
}

pub fn with_ip_options(frame: &[u8]) -> Vec<u8> {
    let mut frame = [&frame[..34], &[1; 40], &frame[34..]].concat();
    frame[14] = 0x4f;
    let len = frame.len() as u16 - 14;
    changed(&frame, 16, &len.to_be_bytes())
}

/// The first IP fragment, with `len` bytes of the UDP payload.
pub fn first_fragment(frame: &[u8], len: usize) -> Vec<u8> {
    let cut = changed(&frame[..PAYLOAD_AT + len], 16, &(28 + len as u16).to_be_bytes());
    changed(&cut, 20, &[0x20, 0])
}

pub fn changed(frame: &[u8], at: usize, bytes: &[u8]) -> Vec<u8> {
    let mut frame = frame.to_vec();
    frame[at..at + bytes.len()].copy_from_slice(bytes);
    frame
}

/// DATA with two option headers, of 12 bytes together, before the body.
pub fn original_with_options(sqn: u32, body: &[u8]) -> Vec<u8> {
    let options = [9, 4, 0, 0, 0, 8, 0, 0, 1, 2, 3, 4];
    changed(&original(sqn, &[&options, body].concat()), PAYLOAD_AT + 1, &[7])
}

const MIRROR: [u8; 4] = [192, 0, 2, 1];
const COLLECTOR: [u8; 4] = [192, 0, 2, 2];

pub fn gre(header: &[u8], payload: &[u8]) -> Vec<u8> {
    ipv4(MIRROR, COLLECTOR, 47, &[header, payload].concat())
}

pub fn erspan_2(frame: &[u8]) -> Vec<u8> {
    gre(&[0x10, 0, 0x88, 0xbe, 0, 0, 0, 1, 0x10, 0, 0, 1, 0, 0, 0, 0], frame)
}

pub fn erspan_3(frame: &[u8]) -> Vec<u8> {
    gre(&[0x10, 0, 0x22, 0xeb, 0, 0, 0, 1, 0x20, 0, 0, 1, 9, 9, 9, 9, 0, 0, 0, 6], frame)
}

pub fn erspan_3_with_subheader(frame: &[u8]) -> Vec<u8> {
    changed(&erspan_3(&[&[0x0c, 0, 0, 7, 0, 0, 0, 9], frame].concat()), 53, &[7])
}

pub fn vxlan(frame: &[u8]) -> Vec<u8> {
    udp((MIRROR, 65000), (COLLECTOR, 4789), &[&[8, 0, 0, 0, 0, 0, 7, 0], frame].concat())
}

/// Puts `header`, which begins with its EtherType, before the frame's own EtherType.
pub fn inserted(frame: &[u8], header: &[u8]) -> Vec<u8> {
    [&frame[..12], header, &frame[12..]].concat()
}

/// `payload` under two MPLS labels.
pub fn mpls(payload: &[u8]) -> Vec<u8> {
    [&[2; 12][..], &[0x88, 0x47, 0, 1, 0, 64, 0, 2, 1, 64], payload].concat()
}

pub const ARISTA: [u8; 14] = [0xd2, 0x8b, 0, 1, 0, 0x10, 9, 9, 9, 9, 0, 0, 0, 7];

pub type Wrap = fn(&[u8]) -> Vec<u8>;

/// Each function adds a header that is no tunnel to an untagged frame.
pub const HEADERS: [(&str, Wrap); 11] = [
    ("Arista, 64 bits", |frame| inserted(frame, &ARISTA)),
    ("Arista, 48 bits", |frame| inserted(frame, &[0xd2, 0x8b, 0, 1, 1, 0x21, 9, 9, 0, 0, 0, 7])),
    ("ttag", |frame| inserted(frame, &[0x89, 0x88, 1, 2, 3, 4, 5, 6])),
    ("Gigamon", |frame| inserted(frame, &[0x22, 0xe5, 5, 1, 2, 0, 64])),
    ("VN-Tag", |frame| inserted(frame, &[0x89, 0x26, 1, 2, 3, 4])),
    ("Cisco MetaData", |frame| inserted(frame, &[0x89, 0x09, 1, 1, 0, 1, 0, 9])),
    ("E-tag", |frame| inserted(frame, &[0x89, 0x3f, 1, 2, 3, 4, 5, 6])),
    ("FabricPath", |frame| [&[2; 12][..], &[0x89, 0x03, 0, 96], frame].concat()),
    ("MPLS", |frame| mpls(&frame[14..])),
    ("a pseudowire", mpls),
    ("a pseudowire with a control word", |frame| mpls(&[&[0; 4], frame].concat())),
];

/// Each function wraps an untagged frame in a tunnel.
pub const TUNNELS: [(&str, Wrap); 10] = [
    ("ERSPAN I", |frame| gre(&[0, 0, 0x88, 0xbe], frame)),
    ("ERSPAN II", erspan_2),
    ("ERSPAN III", erspan_3),
    ("ERSPAN III with a subheader", erspan_3_with_subheader),
    ("ERSPAN III of IP", |frame| changed(&erspan_3(&frame[14..]), 52, &[0x08])),
    ("Ethernet in GRE", |frame| gre(&[0x20, 0, 0x65, 0x58, 9, 9, 9, 9], frame)),
    ("IP in GRE", |frame| gre(&[0, 0, 0x08, 0], &frame[14..])),
    ("IP in GRE with every field", |frame| {
        gre(&[&[0xb0, 0, 0x08, 0][..], &[9; 12]].concat(), &frame[14..])
    }),
    ("VXLAN", vxlan),
    ("Geneve with an option", |frame| {
        let header = [1, 0, 0x65, 0x58, 0, 0, 7, 0, 1, 1, 1, 0];
        udp((MIRROR, 65000), (COLLECTOR, 6081), &[&header, frame].concat())
    }),
];

/// Every kind of frame.
pub fn unwrapped() -> Vec<Vec<u8>> {
    let body: Vec<u8> = (1..=200).collect();
    let list: Vec<u32> = (1000..1100).collect();
    vec![
        original(7, &body),
        original(7, &body[..5]),
        original(7, &[]),
        original_with_options(7, &body),
        first_fragment(&original(7, &body), 24),
        retransmission(7, &body[..12]),
        session_message(7, 2),
        with_ip_options(&ipv4(RECEIVER, GROUP, 2, &[&[0x16, 0, 0, 0][..], &GROUP].concat())),
        nak(&list[..1]),
        nak(&list),
        first_fragment(&nak(&list), 200),
        ncf(1, &list[..19]),
        advertisement([224, 9, 10, 11], "prices"),
        advertisement(RECEIVER, &"long.".repeat(40)),
        unreachable(&nak(&list), 28),
        unreachable(&nak(&list), 64),
    ]
}

/// Every kind of frame: plain, with VLAN tags, with IP options, behind each header and in each tunnel.
pub fn all_forms() -> Vec<Vec<u8>> {
    let wrap = |frame: &Vec<u8>| {
        let twice_tagged = tagged(&tagged(frame, 0x8100, 5), 0x88a8, 6);
        let tunnelled = TUNNELS.map(|(_, wrap)| wrap(frame));
        [frame.clone(), tagged(frame, 0x8100, 5), twice_tagged, with_ip_options(frame)]
            .into_iter()
            .chain(HEADERS.map(|(_, wrap)| wrap(frame)))
            .chain(tunnelled)
    };
    unwrapped().iter().flat_map(wrap).collect()
}

/// One of `frames`, with a few bytes of its headers changed, and sometimes cut short.
pub fn mutation(frames: &[Vec<u8>], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut frame = frames[random.usize(..frames.len())].clone();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(12..frame.len().min(150));
        frame[at] = [0, 0xff, frame[at] ^ 1 << random.u8(..8), random.u8(..)][random.usize(..4)];
    }
    if random.u8(..4) == 0 {
        frame.truncate(random.usize(14..frame.len()));
    }
    frame
}
