//! Writes pcapng with one Ethernet interface and nanosecond timestamps. It is done by hand because
//! blocks are encoded for each frame, in memory, long before there is a file or a header.

use sensor_core::time::WallTime;
use sensor_ebpf::Link;

/// Put before a raw IP packet, so that a file has only one link type.
pub const ETHERNET_HEADER: [u8; 14] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x08, 0x00];

const SECTION: u32 = 0x0a0d_0d0a;
const BYTE_ORDER: u32 = 0x1a2b_3c4d;
const VERSION_1_0: u32 = 1;
const INTERFACE: u32 = 1;
const ETHERNET: u32 = 1;
const ENHANCED_PACKET: u32 = 6;
// An option's code and length.
const TIME_RESOLUTION: u32 = 9 | 1 << 16;
const DROP_COUNT: u32 = 4 | 8 << 16;
const COMMENT: u32 = 1;
const END_OF_OPTIONS: u32 = 0;

/// The section header, with the comment unless that is empty, and the interface description.
pub fn file_header(comment: &str) -> Vec<u8> {
    let mut file = Vec::new();
    append(&mut file, [SECTION, 0, BYTE_ORDER, VERSION_1_0, u32::MAX, u32::MAX]);
    end_block(&mut file, 0, 0, comment);
    append(&mut file, [INTERFACE, 32, ETHERNET, 0, TIME_RESOLUTION, 9, END_OF_OPTIONS, 32]);
    file
}

pub struct EnhancedPacket<'a> {
    pub at: WallTime,
    /// The captured bytes are these, end to end.
    pub parts: [&'a [u8]; 2],
    pub wire_len: usize,
    /// Frames lost since the one before.
    pub dropped: u64,
    /// Empty for none.
    pub comment: &'a str,
}

impl<'a> EnhancedPacket<'a> {
    #[inline]
    pub fn new(at: WallTime, link: Link, bytes: &'a [u8], wire_len: usize) -> Self {
        let prefix = if matches!(link, Link::Ip) { &ETHERNET_HEADER[..] } else { &[] };
        Self {
            at,
            parts: [prefix, bytes],
            wire_len: prefix.len() + wire_len,
            dropped: 0,
            comment: "",
        }
    }

    #[inline]
    pub fn append_to(&self, file: &mut Vec<u8>) {
        let (start, captured) = (file.len(), self.parts[0].len() + self.parts[1].len());
        let (high, low) = ((self.at.0 >> 32) as u32, self.at.0 as u32);
        append(file, [ENHANCED_PACKET, 0, 0, high, low, captured as u32, self.wire_len as u32]);
        self.parts.iter().for_each(|part| file.extend_from_slice(part));
        end_block(file, start, self.dropped, self.comment);
    }
}

/// Adds the padding, the options and the length of the block that begins at `start`.
#[inline]
fn end_block(file: &mut Vec<u8>, start: usize, dropped: u64, comment: &str) {
    let pad = |file: &mut Vec<u8>| file.resize(start + (file.len() - start).next_multiple_of(4), 0);
    pad(file);
    if dropped > 0 {
        append(file, [DROP_COUNT, dropped as u32, (dropped >> 32) as u32]);
    }
    if !comment.is_empty() {
        append(file, [COMMENT | (comment.len() as u32) << 16]);
        file.extend_from_slice(comment.as_bytes());
        pad(file);
    }
    if dropped > 0 || !comment.is_empty() {
        append(file, [END_OF_OPTIONS]);
    }
    // The length stands at both ends of a block.
    let len = (file.len() + 4 - start) as u32;
    file[start + 4..start + 8].copy_from_slice(&len.to_le_bytes());
    append(file, [len]);
}

#[inline]
fn append<const N: usize>(file: &mut Vec<u8>, words: [u32; N]) {
    file.extend_from_slice(words.map(u32::to_le_bytes).as_flattened());
}
