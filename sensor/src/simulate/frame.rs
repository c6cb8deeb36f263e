//! Ethernet, IPv4, UDP and ICMP around the payloads.

use std::net::{Ipv4Addr, SocketAddrV4};

use foldhash::HashMap;

const ETHERNET_HEADER: usize = 14;
const IP_HEADER: usize = 20;
const UDP_HEADER: usize = 8;
const SHORTEST_FRAME: usize = 60;
const ICMP: u8 = 1;
const UDP: u8 = 17;
const DONT_FRAGMENT: u16 = 0x4000;
const MORE_FRAGMENTS: u16 = 0x2000;

/// The IP layer of every host, each with its own rising packet id.
#[derive(Default)]
pub struct Hosts {
    last_ids: HashMap<Ipv4Addr, u16>,
}

struct IpHeader {
    from: Ipv4Addr,
    to: Ipv4Addr,
    protocol: u8,
    id: u16,
}

impl Hosts {
    fn header(&mut self, from: Ipv4Addr, to: Ipv4Addr, protocol: u8) -> IpHeader {
        let id = self.last_ids.entry(from).or_default();
        *id = id.wrapping_add(1);
        IpHeader { from, to, protocol, id: *id }
    }

    /// A datagram as one frame, or as several IP fragments. The optional UDP checksum is left out.
    pub fn udp(
        &mut self,
        from: SocketAddrV4,
        to: SocketAddrV4,
        payload: &[u8],
        mtu: u16,
    ) -> Vec<Vec<u8>> {
        let ip = self.header(*from.ip(), *to.ip(), UDP);
        let length = UDP_HEADER + payload.len();
        let udp = [from.port(), to.port(), length as u16, 0].map(u16::to_be_bytes);
        let room = usize::from(mtu) - IP_HEADER;
        if length <= room {
            return vec![ip.frame(DONT_FRAGMENT, udp.as_flattened(), payload)];
        }
        let datagram = [udp.as_flattened(), payload].concat();
        let step = room / 8 * 8;
        let fragment = |(nth, bytes): (usize, &[u8])| {
            let more = if (nth + 1) * step < length { MORE_FRAGMENTS } else { 0 };
            ip.frame(more | (nth * step / 8) as u16, &[], bytes)
        };
        datagram.chunks(step).enumerate().map(fragment).collect()
    }

    /// The error for a frame that `to` sent to a closed port. Like Linux's, it quotes as much of
    /// the packet as fits in 576 bytes.
    pub fn port_unreachable(&mut self, from: Ipv4Addr, to: Ipv4Addr, refused: &[u8]) -> Vec<u8> {
        let packet = &refused[ETHERNET_HEADER..];
        let length = usize::from(u16::from_be_bytes([packet[2], packet[3]]));
        let mut icmp = vec![3, 3, 0, 0, 0, 0, 0, 0];
        icmp.extend(&packet[..length.min(576 - IP_HEADER - icmp.len())]);
        let sum = checksum(&icmp);
        icmp[2..4].copy_from_slice(&sum);
        self.header(from, to, ICMP).frame(0, &[], &icmp)
    }
}

impl IpHeader {
    fn frame(&self, flags_and_offset: u16, header: &[u8], payload: &[u8]) -> Vec<u8> {
        let length = IP_HEADER + header.len() + payload.len();
        let frame_length = SHORTEST_FRAME.max(ETHERNET_HEADER + length);
        let ttl = if self.to.is_multicast() { 16 } else { 64 };
        let mut out = Vec::with_capacity(frame_length);
        out.extend(mac(self.to));
        out.extend(mac(self.from));
        out.extend([0x08, 0x00, 0x45, 0]);
        out.extend([length as u16, self.id, flags_and_offset].map(u16::to_be_bytes).as_flattened());
        out.extend([ttl, self.protocol, 0, 0]);
        out.extend(self.from.octets());
        out.extend(self.to.octets());
        let sum = checksum(&out[ETHERNET_HEADER..]);
        out[ETHERNET_HEADER + 10..][..2].copy_from_slice(&sum);
        out.extend(header);
        out.extend(payload);
        out.resize(frame_length, 0);
        out
    }
}

fn mac(address: Ipv4Addr) -> [u8; 6] {
    let [a, b, c, d] = address.octets();
    if address.is_multicast() {
        [0x01, 0x00, 0x5e, b & 0x7f, c, d]
    } else {
        [0x02, 0x00, a, b, c, d]
    }
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    let sum: u32 = bytes.chunks(2).map(word).sum();
    let folded = (sum & 0xffff) + (sum >> 16);
    (!((folded + (folded >> 16)) as u16)).to_be_bytes()
}

/// A root bridge's configuration BPDU.
pub fn spanning_tree() -> Vec<u8> {
    const SWITCH: [u8; 6] = [0x02, 0, 0, 0, 0, 1];
    let bridge_id = [&[0x80, 0][..], &SWITCH].concat();
    let mut out = [
        &[0x01, 0x80, 0xc2, 0, 0, 0][..],
        &SWITCH,
        &[0, 38, 0x42, 0x42, 0x03], // length, LLC
        &[0; 5],                    // protocol, version, type, flags
        &bridge_id,
        &[0; 4], // cost to the root
        &bridge_id,
        &[0x80, 1, 0, 0, 20, 0, 2, 0, 15, 0], // port, then the standard timers
    ]
    .concat();
    out.resize(SHORTEST_FRAME, 0);
    out
}
