//! The forms of a pcapng file, and a writer for them.

use std::time::Duration;

use super::Clean;
use super::files::{COOKED_2, RAW_IP, cooked_2, raw_ip};
use crate::support::forms;
use crate::support::pcap::{ETHERNET, Frame};
use crate::support::sample::{report_of_file, take_warning};

const WIRELESS: u32 = 105;

/// The digits of a second's fraction, and the seconds that the timestamps leave out.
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

    fn statistics(&mut self, interface: u32, time: Duration, dropped: u64) {
        let option = [(5, 2), (8, 2), (dropped, 8), (0, 4)];
        self.block(5, &self.fields(&[&self.stamp(interface, time)[..], &option].concat()));
    }
}

/// As dumpcap writes them: each interface in turn gives what it has had in the last 250 ms.
pub fn interfaces(clean: &Clean) {
    // Frames with one time would be in no order, so they share an interface.
    let interface_of = |frame: &Frame| frame.time.subsec_micros() % 3;
    let forms = [|frame: &[u8], _| frame.to_vec(), cooked_2, raw_ip];
    let mut file = Writer::default();
    file.section(false);
    for (link, clock) in [ETHERNET, COOKED_2, RAW_IP].into_iter().zip(CLOCKS) {
        file.interface(link, clock);
    }
    file.interface(WIRELESS, CLOCKS[0]);
    let mut expected = clean.report.clone();
    let mut frames = clean.frames.len();
    for batch in clean.frames.chunk_by(|a, b| a.time.as_millis() / 250 == b.time.as_millis() / 250)
    {
        for (interface, form) in (0..).zip(forms) {
            let own: Vec<_> =
                batch.iter().filter(|f| interface_of(f) == interface).cloned().collect();
            forms::rewrite(&own, form).iter().for_each(|frame| file.packet(interface, frame, 0));
        }
        // Read as Ethernet, it would be a duplicate.
        file.packet(3, &batch[0], 0);
        frames += 1;
    }
    expected["capture"]["frames"] = frames.into();
    Clean { frames: Vec::new(), report: expected }
        .assert_same(&report_of_file(file.bytes), "pcapng");
}

pub fn sections(clean: &Clean) {
    let mut file = Writer::default();
    let parts = clean.frames.chunks(clean.frames.len() / 3 + 1);
    for ((part, clock), big_endian) in parts.zip(CLOCKS).zip([true, false, true]) {
        file.section(big_endian);
        file.interface(ETHERNET, clock);
        part.iter().for_each(|frame| file.packet(0, frame, 0));
    }
    assert_eq!(report_of_file(file.bytes), clean.report);
}

pub fn drop_counts(clean: &Clean) {
    for big_endian in [false, true] {
        let mut file = Writer::default();
        file.section(big_endian);
        file.interface(ETHERNET, CLOCKS[0]);
        for (n, frame) in clean.frames.iter().enumerate() {
            file.packet(0, frame, if n == 100 { 5 } else { 0 });
        }
        file.statistics(0, clean.frames.last().unwrap().time, 12);
        let mut report = report_of_file(file.bytes);
        assert_eq!(report["capture"]["dropped"]["nic"], 12);
        assert!(take_warning(&mut report, "sensor_dropped").contains("12"));
    }
}
