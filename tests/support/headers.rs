//! The headers that switches insert, and the encapsulations of their fabrics. They are written from
//! the specifications, and share no code with the sensor's parsers.

use std::time::Duration;

use super::forms::{ETHERNET_LEN, is_multicast, with_fcs, with_ip_id};
use super::frames;
use super::stamps::seconds_and_nanos;

pub const TTAG: u16 = 0x8905;
pub const OTHER_TTAG: u16 = 0x8988;
/// The last label says what follows it. Only tshark is told.
pub const CONTROL_WORD_LABEL: u32 = 2001;
pub const BARE_LABEL: u32 = 2002;

const ADDRESSES_LEN: usize = 12;
const SWITCH_ADDRESSES: [u8; ADDRESSES_LEN] = [2, 0, 0x65, 0, 0, 1, 2, 0, 0x66, 0, 0, 1];
const MPLS: u16 = 0x8847;
const MPLS_MULTICAST: u16 = 0x8848;

/// Puts a header right after the addresses, so before any that the frame has already.
pub fn inserted(frame: &[u8], ethertype: u16, header: &[u8]) -> Vec<u8> {
    let (addresses, rest) = frame.split_at(ADDRESSES_LEN);
    [addresses, &ethertype.to_be_bytes(), header, rest].concat()
}

pub fn ttag(frame: &[u8], ethertype: u16, time: Duration) -> Vec<u8> {
    inserted(frame, ethertype, &time.as_nanos().to_be_bytes()[10..])
}

/// Three fields: the frame's length, the port and the time.
pub fn gigamon(frame: &[u8], time: Duration) -> Vec<u8> {
    let len = (frame.len() as u16).to_be_bytes();
    let fields = [&[1, 2][..], &len, &[2, 3, 0x10, 0x41, 7], &[4, 8], &seconds_and_nanos(time)];
    let fields = fields.concat();
    inserted(frame, 0x22e5, &[&[1 + fields.len() as u8], &fields[..]].concat())
}

pub fn vn_tag(frame: &[u8]) -> Vec<u8> {
    inserted(frame, 0x8926, &[0x80, 0x21, 0, 0x42])
}

pub fn cisco_metadata(frame: &[u8]) -> Vec<u8> {
    inserted(frame, 0x8909, &[1, 1, 0, 1, 0, 17])
}

pub fn e_tag(frame: &[u8]) -> Vec<u8> {
    inserted(frame, 0x893f, &[0, 0, 0, 0x42, 0, 0])
}

pub fn fabric_path(frame: &[u8]) -> Vec<u8> {
    with_fcs(&[&SWITCH_ADDRESSES[..], &[0x89, 0x03, 0, 0x60], frame].concat())
}

fn label_stack(labels: &[u32]) -> Vec<u8> {
    let entry = |(nth, label): (usize, &u32)| {
        let is_last = u32::from(nth + 1 == labels.len());
        (label << 12 | is_last << 8 | 64).to_be_bytes()
    };
    labels.iter().enumerate().flat_map(entry).collect()
}

/// Puts labels before the IP header of an untagged frame. Any other frame stays as it is.
pub fn mpls(frame: &[u8], labels: &[u32]) -> Vec<u8> {
    if frame[ADDRESSES_LEN..ETHERNET_LEN] != [0x08, 0x00] {
        return frame.to_vec();
    }
    let ethertype = if is_multicast(frame) { MPLS_MULTICAST } else { MPLS };
    let (addresses, packet) = (&frame[..ADDRESSES_LEN], &frame[ETHERNET_LEN..]);
    [addresses, &ethertype.to_be_bytes(), &label_stack(labels), packet].concat()
}

/// The control word holds a sequence number.
pub fn pseudowire(frame: &[u8], sequence: Option<u32>) -> Vec<u8> {
    let (label, word) = match sequence {
        Some(n) => (CONTROL_WORD_LABEL, (n & 0xffff).to_be_bytes().to_vec()),
        None => (BARE_LABEL, Vec::new()),
    };
    [&SWITCH_ADDRESSES[..], &MPLS.to_be_bytes(), &label_stack(&[1000, label]), &word, frame]
        .concat()
}

/// `options` counts options of 20 bytes each.
pub fn geneve(frame: &[u8], options: u8, n: u32) -> Vec<u8> {
    let option = [&[0xff, 0x01, 1, 4][..], &[0x45; 16]].concat();
    let header = [5 * options, 0, 0x65, 0x58, 0, 0, 7, 0];
    in_udp(6081, &[&header[..], &option.repeat(options.into()), frame].concat(), n)
}

/// VXLAN on the port that Linux uses unless it is told another.
pub fn linux_vxlan(frame: &[u8], n: u32) -> Vec<u8> {
    in_udp(8472, &[&[8, 0, 0, 0, 0, 0, 7, 0], frame].concat(), n)
}

pub fn in_udp(port: u16, payload: &[u8], n: u32) -> Vec<u8> {
    with_ip_id(&frames::udp(([192, 0, 2, 1], 65000), ([192, 0, 2, 2], port), payload), n)
}
