//! A writer of Endace's ERF records.

use std::time::Duration;

use super::pcap::Frame;

pub const LINK: u32 = 197;
pub const ETHERNET: u8 = 2;
/// Ethernet with a hash in place of the loss counter.
pub const HASHED_ETHERNET: u8 = 20;
pub const IPV4: u8 = 22;
pub const METADATA: u8 = 27;
pub const PAD: u8 = 48;
pub const RECEIVE_ERROR: u8 = 0x10;

const VARYING_LENGTH: u8 = 0x04;
const EXTENSION_FOLLOWS: u8 = 0x80;

#[derive(Clone, Copy)]
pub struct Record {
    pub kind: u8,
    pub flags: u8,
    pub lost: u16,
    pub extensions: usize,
    pub snap_len: usize,
}

impl Record {
    pub const fn of(kind: u8) -> Record {
        Record { kind, flags: 0, lost: 0, extensions: 0, snap_len: usize::MAX }
    }

    pub fn encode(self, time: Duration, bytes: &[u8]) -> Vec<u8> {
        let follows = |written| if written < self.extensions { EXTENSION_FOLLOWS } else { 0 };
        let flow_id = |written| [16 | follows(written), 1, 0, 0, 0, 0, 0, 9];
        let mut body: Vec<_> = (1..=self.extensions).flat_map(flow_id).collect();
        if [ETHERNET, HASHED_ETHERNET].contains(&self.kind) {
            body.extend([0, 0]);
        }
        body.extend(&bytes[..bytes.len().min(self.snap_len)]);
        body.resize(body.len().next_multiple_of(8), 0xa5);

        let fraction = (u64::from(time.subsec_nanos()) << 32) / 1_000_000_000;
        let time = (time.as_secs() << 32 | fraction).to_le_bytes();
        let kind = [self.kind | follows(0), self.flags | VARYING_LENGTH];
        let lengths = [16 + body.len() as u16, self.lost, bytes.len() as u16].map(u16::to_be_bytes);
        [&time[..], &kind, lengths.as_flattened(), &body].concat()
    }

    /// The frame with this record in place of its bytes.
    pub fn around(self, frame: &Frame) -> Frame {
        Frame { time: frame.time, bytes: self.encode(frame.time, &frame.bytes) }
    }
}

/// Each frame in an Ethernet record, with up to two extensions.
pub fn records(frames: &[Frame]) -> Vec<Frame> {
    let record = |(n, frame)| Record { extensions: n % 3, ..Record::of(ETHERNET) }.around(frame);
    frames.iter().enumerate().map(record).collect()
}

/// A file that holds nothing but these records.
pub fn bare(records: &[Frame]) -> Vec<u8> {
    records.iter().flat_map(|record| &record.bytes).copied().collect()
}
