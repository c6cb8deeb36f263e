//! LBT-RM packets made by hand, for what no well-behaved source or receiver would send.

use std::time::Duration;

use super::forms::{Endpoint, udp_frame};
use super::pcap::Frame;

const GROUP: Endpoint = ([239, 101, 3, 10], 14_400);
const NAK_PORT: u16 = 14_390;
const SENDING_PORT: u16 = 50_000;
const START: Duration = Duration::from_secs(1_767_623_400);

/// A frame this many microseconds into a capture.
pub fn at(micros: u64, bytes: Vec<u8>) -> Frame {
    Frame { time: START + Duration::from_micros(micros), bytes }
}

/// A session on a host of its own, by its number.
#[derive(Clone, Copy)]
pub struct Source(pub u16);

impl Source {
    fn host(self) -> [u8; 4] {
        let [high, low] = self.0.to_be_bytes();
        [10, 7, high, low]
    }

    fn id(self) -> u32 {
        0xa000_0000 + u32::from(self.0)
    }

    /// Its `source` label in the metrics.
    pub fn label(self) -> String {
        format!("{}:{NAK_PORT}", std::net::Ipv4Addr::from(self.host()))
    }

    pub fn name(self) -> String {
        format!("LBTRM:{}:{:08x}:239.101.3.10:14400", self.label(), self.id())
    }

    fn packet(self, kind: u32, words: &[u32]) -> Vec<u8> {
        let common = [kind << 24 | u32::from(NAK_PORT), self.id()];
        common.iter().chain(words).flat_map(|word| word.to_be_bytes()).collect()
    }

    fn multicast(self, kind: u32, words: &[u32]) -> Vec<u8> {
        udp_frame((self.host(), SENDING_PORT), GROUP, 0, &self.packet(kind, words))
    }

    /// One message of four bytes. The window reaches back to 0.
    pub fn data(self, sqn: u32, topic: u32) -> Vec<u8> {
        self.multicast(0, &[sqn, 0, 0x8003_0000, 16, topic, sqn, 0])
    }

    pub fn retransmission(self, sqn: u32, topic: u32) -> Vec<u8> {
        self.multicast(0, &[sqn, 0, 0xa003_0000, 16, topic, sqn, 0])
    }

    pub fn session_message(self, lead: u32) -> Vec<u8> {
        self.multicast(2, &[0, lead, 0, 0x8003_0000])
    }

    /// For the ignore interval.
    pub fn ncf(self, sqn: u32) -> Vec<u8> {
        self.multicast(4, &[0, 1 << 16 | 0x10, sqn])
    }

    pub fn nak(self, receiver: u16, list: &[u32]) -> Vec<u8> {
        self.nak_claiming(list.len().try_into().unwrap(), receiver, list)
    }

    pub fn nak_claiming(self, entries: u16, receiver: u16, list: &[u32]) -> Vec<u8> {
        let [high, low] = receiver.to_be_bytes();
        let packet = self.packet(3, &[&[u32::from(entries) << 16], list].concat());
        udp_frame(([10, 8, high, low], 45_000), (self.host(), NAK_PORT), 0, &packet)
    }
}
