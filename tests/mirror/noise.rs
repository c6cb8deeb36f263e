//! The other traffic of a trading network. Much of it looks like LBT-RM: it starts with a zero, has
//! a constant at the offset of the session id, and has a counter.

use fastrand::Rng;

use crate::support::*;

/// The number of flows of each protocol.
const FLOWS: u32 = 16;

/// One packet of one flow.
struct Packet<'a> {
    flow: u32,
    /// Counts the flow's packets.
    count: u32,
    random: &'a mut Rng,
}

impl Packet<'_> {
    fn bytes(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.random.fill(&mut bytes);
        bytes
    }

    /// A number that is the same in every packet of the flow.
    fn id(&self) -> u32 {
        (self.flow + 1).wrapping_mul(0x9e37_79b9)
    }

    fn nanos(&self) -> u64 {
        1_767_623_400_000_000_000 + u64::from(self.count) * 4_999_937
    }
}

const UNICAST: [u8; 4] = [10, 9, 9, 9];
const FEED: [u8; 4] = [233, 54, 12, 1];

/// The destination address and port, and a function that makes the payload.
type Protocol = ([u8; 4], u16, fn(&mut Packet<'_>) -> Vec<u8>);

const PROTOCOLS: [Protocol; 17] = [
    (UNICAST, 53, dns),
    ([224, 0, 0, 251], 5353, dns),
    ([224, 0, 1, 1], 123, ntp),
    ([224, 0, 1, 129], 319, ptp),
    ([239, 1, 1, 1], 5004, rtp),
    (UNICAST, 443, quic),
    ([239, 192, 0, 1], 3056, pgm),
    (FEED, 26_400, mold_udp_64),
    (FEED, 14_310, little_endian_feed),
    (FEED, 30_001, big_endian_feed),
    (FEED, 30_002, feed_with_heartbeats),
    (FEED, 14_400, random_bytes),
    (UNICAST, 14_390, random_bytes),
    (FEED, 14_400, |packet| vec![0; packet.random.usize(..100)]),
    (UNICAST, 14_360, lbtru_from_source),
    (UNICAST, 14_380, lbtru_from_receiver),
    ([224, 10, 10, 21], 14_401, immediate_message),
];

/// The `n`th frame of all protocols and flows in turn.
pub fn frame(n: u32, random: &mut Rng) -> Vec<u8> {
    let (round, index) = (n / PROTOCOLS.len() as u32, n as usize % PROTOCOLS.len());
    let (to, port, payload) = PROTOCOLS[index];
    let mut packet = Packet { flow: round % FLOWS, count: round / FLOWS, random };
    let from = ([10, 9, index as u8, packet.flow as u8 + 1], 40_000 + packet.flow as u16);
    forms::with_ip_id(&frames::udp(from, (to, port), &payload(&mut packet)), n)
}

fn words(words: &[u32]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    for word in words {
        bytes.extend_from_slice(&word.to_be_bytes());
    }
    bytes
}

/// Queries and answers. Multicast DNS has the id 0, and some resolvers count theirs up.
fn dns(packet: &mut Packet<'_>) -> Vec<u8> {
    let id = [0, packet.count / 2, packet.random.u32(..)][packet.flow as usize % 3] << 16;
    let question = b"\x06prices\x07example\x03com\0\0\x01\0\x01";
    if packet.count.is_multiple_of(2) {
        return [&words(&[id | 0x0100, 0x0001_0000, 0])[..], question].concat();
    }
    let answer = words(&[0xc00c_0001, 0x0001_0000, 0x0078_0004, 0x0a09_0001]);
    [&words(&[id | 0x8400, 0x0001_0001, 0])[..], question, &answer].concat()
}

fn ntp(packet: &mut Packet<'_>) -> Vec<u8> {
    let (seconds, fraction) = (3_976_612_200 + packet.count, packet.random.u32(..));
    words(&[0x2502_06e9, 0x12, 0x34, packet.id(), seconds - 9, 0, 0, 0, 0, 0, seconds, fraction])
}

/// Sync, Follow_Up and Pdelay messages in turn. Sync has type 0, as LBT-RM's DATA does.
fn ptp(packet: &mut Packet<'_>) -> Vec<u8> {
    let kind = [0, 8, 2, 3][packet.count as usize % 4];
    let correction = packet.random.u32(..1 << 28);
    let head = [kind << 24 | 0x02_002c, packet.flow << 24 | 0x0200, 0, correction, 0];
    let port = [packet.id(), 0xfffe_0001, 0x0001_0000 | packet.count >> 2, 0x00fd_0000];
    words(&[&head[..], &port, &[1_767_623_400, packet.random.u32(..1_000_000_000)]].concat())
}

fn rtp(packet: &mut Packet<'_>) -> Vec<u8> {
    [words(&[0x8060_0000 | packet.count, packet.count * 160, packet.id()]), packet.bytes(40)]
        .concat()
}

fn quic(packet: &mut Packet<'_>) -> Vec<u8> {
    let first = match packet.count {
        0 => vec![0xc3, 0, 0, 0, 1, 8],
        _ => vec![0x40 | packet.random.u8(..0x40)],
    };
    [first, words(&[packet.id(), !packet.id()]), packet.bytes(40)].concat()
}

/// ODATA and SPMs. The source ports are chosen so that the first byte is each LBT-RM type.
fn pgm(packet: &mut Packet<'_>) -> Vec<u8> {
    let ports = (packet.flow * 0x80) << 16 | 7500;
    let kind = if packet.count.is_multiple_of(10) { 0 } else { 4 << 24 };
    let sqn = packet.id().wrapping_add(packet.count);
    let head = [ports, kind | packet.random.u32(..1 << 16), packet.id(), 0x0001_0010];
    [words(&head), words(&[sqn, sqn.wrapping_sub(100)]), packet.bytes(16)].concat()
}

fn mold_udp_64(packet: &mut Packet<'_>) -> Vec<u8> {
    let session = format!("{:010}", packet.flow);
    [session.as_bytes(), &words(&[0, packet.count, 0x0001_0014]), b"D", &packet.bytes(19)].concat()
}

/// A market data feed whose header is a sequence number and a time, as in CME's MDP.
fn little_endian_feed(packet: &mut Packet<'_>) -> Vec<u8> {
    let count = packet.count + packet.flow * 100_000;
    [&count.to_le_bytes()[..], &packet.nanos().to_le_bytes(), &[32, 0, 11, 0], &packet.bytes(28)]
        .concat()
}

/// A market data feed whose header is a length, a channel, a sequence number and a time.
fn big_endian_feed(packet: &mut Packet<'_>) -> Vec<u8> {
    let head = words(&[0x0030_0b01, packet.flow + 1, packet.count]);
    [&head[..], &packet.nanos().to_be_bytes(), &packet.bytes(28)].concat()
}

/// A feed whose header is a type, a length, a stream id, a sequence number and a time. The time's
/// fraction is at the offset of LBT-RM's flags. A heartbeat has an SM's type and length.
fn feed_with_heartbeats(packet: &mut Packet<'_>) -> Vec<u8> {
    let (kind, len) = if packet.count.is_multiple_of(50) { (2, 24) } else { (0, 44) };
    let head =
        [kind << 24 | len, packet.id(), packet.count, 1_767_623_400, packet.random.u32(..), 0];
    [words(&head), packet.bytes(len as usize - 24)].concat()
}

fn random_bytes(packet: &mut Packet<'_>) -> Vec<u8> {
    let len = packet.random.usize(..100);
    packet.bytes(len)
}

/// DATA with one message, and session messages, each with the session id as an option.
fn lbtru_from_source(packet: &mut Packet<'_>) -> Vec<u8> {
    match packet.count % 20 {
        0 => words(&[0x0201_0000, packet.count / 20, packet.count, 0, 0x0008_0000, packet.id()]),
        _ => {
            words(&[0x0001_0000, packet.count, 0, 0x0008_0000, packet.id(), 16, 7, packet.count, 0])
        }
    }
}

/// NAKs and ACKs.
fn lbtru_from_receiver(packet: &mut Packet<'_>) -> Vec<u8> {
    match packet.count % 2 {
        0 => words(&[0x0301_0000, 0x0001_0000, packet.count, 0x0008_0000, packet.id()]),
        _ => words(&[0x0501_0000, packet.count, 0x0008_0000, packet.id()]),
    }
}

/// A multicast immediate message (MIM). It has LBT-RM's headers, but a topic name and no index.
fn immediate_message(packet: &mut Packet<'_>) -> Vec<u8> {
    if packet.count % 100 == 99 {
        return words(&[
            0x0200_3836,
            packet.id(),
            packet.count / 100,
            packet.count - 1,
            0,
            0x8003_0000,
        ]);
    }
    let header = words(&[0x3836, packet.id(), packet.count, 0, 0x8003_0000]);
    [&header[..], &words(&[0x0005_001c, 0, packet.count, 0x000c_0000]), b"orders.1fill"].concat()
}
