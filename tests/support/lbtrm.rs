//! Packets of many sessions: the frames of [`frames`], with other addresses and session ids.

use std::time::Duration;

use super::frames::{self, PAYLOAD_AT, SOURCE_PORT, changed};
use super::pcap::Frame;

const START: Duration = Duration::from_secs(1_767_623_400);
/// How many datagrams a source keeps in its transmission window.
const WINDOW: u32 = 5000;
const IP_SOURCE_AT: usize = 26;

/// A frame that is `micros` microseconds into a capture.
pub fn at(micros: u64, bytes: Vec<u8>) -> Frame {
    Frame { time: START + Duration::from_micros(micros), bytes }
}

/// An LBMC message of `len` bytes, header included.
pub fn message(topic: u32, sqn: u32, len: usize) -> Vec<u8> {
    let mut message = [len as u32, topic, sqn].map(u32::to_be_bytes).concat();
    message.resize(len, 0);
    message
}

/// The source with this number. Each source has its own host and one session.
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

    /// The `source` label in the metrics.
    pub fn label(self) -> String {
        format!("{}:{SOURCE_PORT}", std::net::Ipv4Addr::from(self.host()))
    }

    pub fn name(self) -> String {
        format!("LBTRM:{}:{:08x}:239.1.2.3:14400", self.label(), self.id())
    }

    /// Makes a multicast frame of [`frames`] come from this source.
    pub fn sends(self, frame: &[u8]) -> Vec<u8> {
        self.readdressed(frame, &self.host())
    }

    fn readdressed(self, frame: &[u8], addresses: &[u8]) -> Vec<u8> {
        changed(&changed(frame, IP_SOURCE_AT, addresses), PAYLOAD_AT + 4, &self.id().to_be_bytes())
    }

    /// As [`Source::sends`], for DATA. It sets the trailing edge of the window too.
    fn sends_data(self, sqn: u32, frame: &[u8]) -> Vec<u8> {
        self.sends(&changed(frame, PAYLOAD_AT + 12, &sqn.wrapping_sub(WINDOW).to_be_bytes()))
    }

    /// An original with one message of topic 7.
    pub fn original(self, sqn: u32) -> Vec<u8> {
        self.sends_data(sqn, &frames::original(sqn, &message(7, sqn, 16)))
    }

    pub fn retransmission(self, sqn: u32) -> Vec<u8> {
        self.sends_data(sqn, &frames::retransmission(sqn, &message(7, sqn, 16)))
    }

    pub fn session_message(self, lead: u32) -> Vec<u8> {
        self.sends(&frames::session_message(lead, lead.wrapping_sub(WINDOW)))
    }

    /// A NAK to this source from the receiver with that number.
    pub fn nak(self, receiver: u16, list: &[u32]) -> Vec<u8> {
        let addresses =
            [&[10, 8][..], &receiver.to_be_bytes(), &self.host(), &45_000_u16.to_be_bytes()];
        self.readdressed(&frames::nak(list), &addresses.concat())
    }
}
