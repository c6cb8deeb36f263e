//! pcapng files: several interfaces, several sections, and drop counts.

use super::Clean;
use super::files::{COOKED_2, RAW_IP, cooked_2, raw_ip};
use crate::support::pcap::ETHERNET;
use crate::support::pcapng::{CLOCKS, Writer};
use crate::support::sample::{report_of_file, take_warning};
use crate::support::*;

const WIRELESS: u32 = 105;

/// The frames are out of order, as dumpcap writes them: 250 ms of each interface in turn.
pub fn interfaces(clean: &Clean) {
    // Frames with the same timestamp share an interface, or their order would be lost.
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
        // The sensor must skip the wireless frame. If read as Ethernet, it would be a duplicate.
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
