//! A writer of pcapng files.

use std::time::Duration;

use super::pcap::Frame;

/// An interface's `if_tsresol` (decimal digits of a second) and `if_tsoffset` (seconds).
pub type Clock = (u8, u64);

pub const CLOCKS: [Clock; 3] = [(6, 0), (9, 0), (8, 1_600_000_000)];

#[derive(Default)]
pub struct Writer {
    pub bytes: Vec<u8>,
    big_endian: bool,
    clocks: Vec<Clock>,
}

impl Writer {
    /// Each field is a value and its length in bytes.
    fn fields(&self, fields: &[(u64, usize)]) -> Vec<u8> {
        let field = |&(value, len): &(u64, usize)| match self.big_endian {
            true => value.to_be_bytes()[8 - len..].to_vec(),
            false => value.to_le_bytes()[..len].to_vec(),
        };
        fields.iter().flat_map(field).collect()
    }

    fn block(&mut self, kind: u64, body: &[u8]) {
        let len = (12 + body.len() as u64, 4);
        self.bytes.extend([&self.fields(&[(kind, 4), len]), body, &self.fields(&[len])].concat());
    }

    pub fn section(&mut self, big_endian: bool) {
        (self.big_endian, self.clocks) = (big_endian, Vec::new());
        self.block(0x0a0d_0d0a, &self.fields(&[(0x1a2b_3c4d, 4), (1, 2), (0, 2), (u64::MAX, 8)]));
    }

    pub fn interface(&mut self, link: u32, clock: Clock) {
        let head = [(link.into(), 2), (0, 2), (262_144, 4)];
        let resolution = [(9, 2), (1, 2), (clock.0.into(), 1), (0, 3)];
        let offset = [(14, 2), (8, 2), (clock.1, 8), (0, 4)];
        self.block(1, &self.fields(&[&head[..], &resolution, &offset].concat()));
        self.clocks.push(clock);
    }

    fn stamp(&self, interface: u32, time: Duration) -> [(u64, usize); 3] {
        let (digits, offset) = self.clocks[interface as usize];
        let nanos = (time - Duration::from_secs(offset)).as_nanos() as u64;
        let ticks = nanos / 10u64.pow(9 - u32::from(digits));
        [(interface.into(), 4), (ticks >> 32, 4), (ticks, 4)]
    }

    pub fn packet(&mut self, interface: u32, frame: &Frame, dropped_before: u64) {
        let len = (frame.bytes.len() as u64, 4);
        let mut body = self.fields(&[&self.stamp(interface, frame.time)[..], &[len, len]].concat());
        body.extend(&frame.bytes);
        body.resize(body.len().next_multiple_of(4), 0);
        if dropped_before > 0 {
            body.extend(self.fields(&[(4, 2), (8, 2), (dropped_before, 8), (0, 4)]));
        }
        self.block(6, &body);
    }

    pub fn statistics(&mut self, interface: u32, time: Duration, dropped: u64) {
        let option = [(5, 2), (8, 2), (dropped, 8), (0, 4)];
        self.block(5, &self.fields(&[&self.stamp(interface, time)[..], &option].concat()));
    }
}
