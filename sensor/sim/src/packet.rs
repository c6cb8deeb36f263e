//! UM's packets as UDP payloads: LBT-RM, the LBMC messages inside DATA, and LBMR advertisements.

use std::net::{Ipv4Addr, SocketAddrV4};

use super::datagram_contents::DatagramContents;
use super::packing::{FRAGMENT_HEADER, TSNI_HEADERS, TSNI_RECORD};

/// The most sequence numbers in a NAK or NCF. They fit the smallest `datagram_max_size`, 500 bytes.
pub const MAX_LIST_LEN: usize = 120;
pub const RESOLVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(224, 9, 10, 11), 12965);

const DATA: u8 = 0;
const SM: u8 = 2;
const NAK: u8 = 3;
const NCF: u8 = 4;
const UNICAST_NAKS: u8 = 0x80;
const RETRANSMISSION: u8 = 0x20;
const LOG2_GROUP_SIZE: u8 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum NcfReason {
    Ignored = 1,
    RxDelay = 2,
    Shed = 3,
}

/// The addresses and numbers that are needed to build a session's packets.
pub struct Identity {
    /// Where NAKs go.
    pub address: SocketAddrV4,
    pub session_id: u32,
    pub group: SocketAddrV4,
    pub first_sqn: u32,
    pub first_topic_index: u32,
    pub contents: DatagramContents,
}

impl Identity {
    pub fn source_string(&self) -> String {
        format!("LBTRM:{}:{:08x}:{}", self.address, self.session_id, self.group)
    }

    pub fn sqn(&self, datagram: u64) -> u32 {
        self.first_sqn.wrapping_add(datagram as u32)
    }

    pub fn topic_index(&self, topic: usize) -> u32 {
        self.first_topic_index + topic as u32
    }

    fn header(&self, kind: u8, capacity: usize) -> Vec<u8> {
        let mut out = Vec::with_capacity(capacity);
        out.extend([kind, 0]);
        out.extend(self.address.port().to_be_bytes());
        out.extend(self.session_id.to_be_bytes());
        out
    }

    fn push_sqns(&self, out: &mut Vec<u8>, datagrams: &[u64]) {
        out.extend(datagrams.iter().flat_map(|&datagram| self.sqn(datagram).to_be_bytes()));
    }

    pub fn data(&self, datagram: u64, trail: u64, retransmission: bool) -> Vec<u8> {
        let packing = self.contents.packing;
        let mut out = self.header(DATA, self.contents.datagram_bytes(datagram) as usize);
        self.push_sqns(&mut out, &[datagram, trail]);
        let flags = UNICAST_NAKS | if retransmission { RETRANSMISSION } else { 0 };
        let fec_symbol = (self.sqn(datagram) % (1 << LOG2_GROUP_SIZE)) as u8;
        out.extend([flags, LOG2_GROUP_SIZE, 0, fec_symbol]);

        if !self.contents.holds_message(datagram) {
            self.push_tsni(&mut out, &self.contents.tsni_records(datagram));
        }
        let fragmented = packing.fragments > 1;
        for part in self.contents.parts(datagram) {
            let body = part.bytes.end - part.bytes.start;
            out.extend([0, u8::from(fragmented)]);
            out.extend(((packing.part_header_bytes() + body) as u16).to_be_bytes());
            out.extend(self.topic_index(part.topic).to_be_bytes());
            out.extend((part.topic_sqn as u32).to_be_bytes());
            if fragmented {
                out.extend([0, FRAGMENT_HEADER as u8, 0, 0]);
                let first_fragment = part.topic_sqn - part.fragment;
                for field in [first_fragment, part.bytes.start, packing.message_bytes] {
                    out.extend((field as u32).to_be_bytes());
                }
            }
            out.resize(out.len() + body as usize, b'a' + (part.topic_sqn % 26) as u8);
        }
        out
    }

    fn push_tsni(&self, out: &mut Vec<u8>, records: &[(usize, u64)]) {
        const CONTROL: u8 = 8;
        const TSNI: u8 = 32;
        const NOTHING_FOLLOWS: u8 = 255;
        let length = TSNI_HEADERS + records.len() as u64 * TSNI_RECORD;
        out.extend([CONTROL, TSNI]);
        out.extend((length as u16).to_be_bytes());
        out.extend([NOTHING_FOLLOWS, (length - 4) as u8, 0, records.len() as u8]);
        for &(topic, last) in records {
            out.extend([self.topic_index(topic), last as u32].map(u32::to_be_bytes).as_flattened());
        }
    }

    pub fn session_message(&self, sm_sqn: u32, lead: u64, trail: u64) -> Vec<u8> {
        let mut out = self.header(SM, 24);
        out.extend(sm_sqn.to_be_bytes());
        self.push_sqns(&mut out, &[lead, trail]);
        out.extend([UNICAST_NAKS, LOG2_GROUP_SIZE, 0, 0]);
        out
    }

    pub fn nak(&self, datagrams: &[u64]) -> Vec<u8> {
        let mut out = self.header(NAK, 12 + 4 * datagrams.len());
        out.extend((datagrams.len() as u16).to_be_bytes());
        out.extend([0, 0]);
        self.push_sqns(&mut out, datagrams);
        out
    }

    pub fn ncf(&self, reason: NcfReason, datagrams: &[u64], trail: u64) -> Vec<u8> {
        let mut out = self.header(NCF, 16 + 4 * datagrams.len());
        self.push_sqns(&mut out, &[trail]);
        out.extend((datagrams.len() as u16).to_be_bytes());
        out.extend([0, (reason as u8) << 4]);
        self.push_sqns(&mut out, datagrams);
        out
    }

    /// One topic information record, with the packet options that name the sender's version.
    pub fn advertisement(&self, topic: usize, name: &str, is_final: bool) -> Vec<u8> {
        const VERSION_1_WITH_OPTIONS: u8 = 0x18;
        const LBT_RM: u8 = 0x10;
        const TRANSPORT_BYTES: u8 = 16;
        const HAS_OPTIONS: u8 = 0x80;
        const HIGHEST_COST: [u8; 12] = [0, 4, 0, 12, 7, 8, 0, 0, 0xff, 0xff, 0xff, 0xff];
        const TTL: u16 = 60;
        const UM_6_17: [u8; 8] = [0x83, 8, 0x80, 1, 6, 17, 0, 0];
        const OPTIONS_LENGTH: [u8; 4] = [0x80, 4, 0, 12];

        let mut out = vec![VERSION_1_WITH_OPTIONS, 0, 0, 1];
        out.extend(name.as_bytes());
        out.extend([0, LBT_RM | if is_final { HAS_OPTIONS } else { 0 }, TRANSPORT_BYTES]);
        out.extend(TTL.to_be_bytes());
        out.extend(self.topic_index(topic).to_be_bytes());
        out.extend(HIGHEST_COST.iter().filter(|_| is_final));
        out.extend(self.address.ip().octets());
        out.extend(self.group.ip().octets());
        out.extend(self.session_id.to_be_bytes());
        out.extend(self.group.port().to_be_bytes());
        out.extend(self.address.port().to_be_bytes());
        out.extend(UM_6_17);
        out.extend(OPTIONS_LENGTH);
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packing::Packing;
    use crate::scenario::Sources;

    fn hex(bytes: &[u8]) -> String {
        bytes.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// The expected bytes are what UM 6.14 sent for the same values.
    #[test]
    fn packets_match_real_ones() {
        let session = Identity {
            address: "10.29.4.121:12090".parse().unwrap(),
            session_id: 0xf9d7_4f3e,
            group: "239.101.3.10:14400".parse().unwrap(),
            first_sqn: 0,
            first_topic_index: 0x50a5_3ee9,
            contents: DatagramContents::new(Packing::new(&Sources::default())),
        };
        let data = session.data(4, 0, true);
        assert_eq!(data.len(), 57);
        assert_eq!(
            hex(&data[..32]),
            "00002f3af9d74f3e0000000400000000a00300040000002550a53ee900000004"
        );
        assert_eq!(hex(&session.nak(&[4, 29])), "03002f3af9d74f3e00020000000000040000001d");
        assert_eq!(
            hex(&session.ncf(NcfReason::Ignored, &[184], 0)),
            "04002f3af9d74f3e0000000000010010000000b8"
        );
        assert_eq!(
            hex(&session.session_message(0, 4999, 0)),
            "02002f3af9d74f3e00000000000013870000000080030000"
        );
    }
}
