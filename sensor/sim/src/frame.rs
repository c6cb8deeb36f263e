//! Builds Ethernet, IPv4, UDP and ICMP headers. This is done by hand, because a seed must give the
//! same bytes in every release, whatever a library's defaults are.

use std::net::{Ipv4Addr, SocketAddrV4};

use foldhash::HashMap;

const ETHERNET_HEADER: usize = 14;
const IP_HEADER: usize = 20;
const UDP_HEADER: usize = 8;
const MIN_FRAME_BYTES: usize = 60;
const ICMP: u8 = 1;
const IGMP: u8 = 2;
const UDP: u8 = 17;
const DONT_FRAGMENT: u16 = 0x4000;
const MORE_FRAGMENTS: u16 = 0x2000;
const VLAN_TAGGED: [u8; 2] = [0x81, 0x00];
const IPV4: [u8; 2] = [0x08, 0x00];

/// None for frames with no tag.
pub type Vlan = Option<u16>;

/// The IP layer of every host, each with its own rising packet id.
#[derive(Default)]
pub struct IpStack {
    last_ids: HashMap<(Vlan, Ipv4Addr), u16>,
}

struct IpHeader {
    vlan: Vlan,
    from: Ipv4Addr,
    to: Ipv4Addr,
    protocol: u8,
    id: u16,
}

impl IpStack {
    fn header(&mut self, vlan: Vlan, from: Ipv4Addr, to: Ipv4Addr, protocol: u8) -> IpHeader {
        let id = self.last_ids.entry((vlan, from)).or_default();
        *id = id.wrapping_add(1);
        IpHeader { vlan, from, to, protocol, id: *id }
    }

    /// A datagram as one frame, or as several IP fragments. The optional UDP checksum is left out.
    pub fn udp(
        &mut self,
        vlan: Vlan,
        from: SocketAddrV4,
        to: SocketAddrV4,
        payload: &[u8],
        mtu: u16,
    ) -> Vec<Vec<u8>> {
        let ip = self.header(vlan, *from.ip(), *to.ip(), UDP);
        let length = UDP_HEADER + payload.len();
        let udp = [from.port(), to.port(), length as u16, 0].map(u16::to_be_bytes);
        let max_payload = usize::from(mtu) - IP_HEADER;
        if length <= max_payload {
            return vec![ip.frame(DONT_FRAGMENT, udp.as_flattened(), payload)];
        }
        let datagram = [udp.as_flattened(), payload].concat();
        let step = max_payload / 8 * 8;
        let fragment = |(nth, bytes): (usize, &[u8])| {
            let more = if (nth + 1) * step < length { MORE_FRAGMENTS } else { 0 };
            ip.frame(more | (nth * step / 8) as u16, &[], bytes)
        };
        datagram.chunks(step).enumerate().map(fragment).collect()
    }

    /// With the router alert option and a TTL of 1.
    pub fn igmp(
        &mut self,
        vlan: Vlan,
        from: Ipv4Addr,
        to: Ipv4Addr,
        mut message: Vec<u8>,
    ) -> Vec<u8> {
        const ROUTER_ALERT: [u8; 4] = [0x94, 4, 0, 0];
        let sum = checksum(&message);
        message[2..4].copy_from_slice(&sum);
        let mut frame = self.header(vlan, from, to, IGMP).frame(0, &ROUTER_ALERT, &message);
        let ip = ip_offset(&frame);
        (frame[ip], frame[ip + 8]) = (0x46, 1);
        set_ip_checksum(&mut frame);
        frame
    }

    /// "Destination unreachable" for a frame that `to` sent. Like Linux's, it quotes as much of
    /// the packet as fits in 576 bytes.
    pub fn unreachable(
        &mut self,
        vlan: Vlan,
        from: Ipv4Addr,
        to: Ipv4Addr,
        code: u8,
        rejected: &[u8],
    ) -> Vec<u8> {
        let packet = &rejected[ip_offset(rejected)..];
        let length = usize::from(u16::from_be_bytes([packet[2], packet[3]]));
        let mut icmp = vec![3, code, 0, 0, 0, 0, 0, 0];
        icmp.extend(&packet[..length.min(576 - IP_HEADER - icmp.len())]);
        let sum = checksum(&icmp);
        icmp[2..4].copy_from_slice(&sum);
        self.header(vlan, from, to, ICMP).frame(0, &[], &icmp)
    }
}

impl IpHeader {
    fn frame(&self, flags_and_offset: u16, header: &[u8], payload: &[u8]) -> Vec<u8> {
        let length = IP_HEADER + header.len() + payload.len();
        let frame_length = MIN_FRAME_BYTES.max(ETHERNET_HEADER + length);
        let ttl = if self.to.is_multicast() { 16 } else { 64 };
        let mut out = Vec::with_capacity(frame_length);
        out.extend(mac(self.to));
        out.extend(mac(self.from));
        if let Some(vlan) = self.vlan {
            out.extend([VLAN_TAGGED, vlan.to_be_bytes()].as_flattened());
        }
        out.extend(IPV4);
        out.extend([0x45, 0]);
        out.extend([length as u16, self.id, flags_and_offset].map(u16::to_be_bytes).as_flattened());
        out.extend([ttl, self.protocol, 0, 0]);
        out.extend(self.from.octets());
        out.extend(self.to.octets());
        set_ip_checksum(&mut out);
        out.extend(header);
        out.extend(payload);
        out.resize(frame_length.max(out.len()), 0);
        out
    }
}

fn ip_offset(frame: &[u8]) -> usize {
    ETHERNET_HEADER + if frame[12..14] == VLAN_TAGGED { 4 } else { 0 }
}

fn set_ip_checksum(frame: &mut [u8]) {
    let start = ip_offset(frame);
    let len = usize::from(frame[start] & 15) * 4;
    let header = &mut frame[start..][..len];
    header[10..12].fill(0);
    let sum = checksum(header);
    header[10..12].copy_from_slice(&sum);
}

pub fn is_ip(frame: &[u8]) -> bool {
    frame[ip_offset(frame) - 2..][..2] == IPV4
}

/// Flips one bit of the IP id, so that the fragments of one datagram still share their id.
pub fn change_ip_id(frame: &mut [u8]) {
    frame[ip_offset(frame) + 4] ^= 0x80;
    set_ip_checksum(frame);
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
    out.resize(MIN_FRAME_BYTES, 0);
    out
}
