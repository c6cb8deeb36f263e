//! Writes pcapng with one Ethernet interface and nanosecond timestamps. It is done by hand because
//! blocks are encoded for each frame, in memory, long before there is a file or a header.

use sensor_core::time::WallTime;

const SECTION: u32 = 0x0a0d_0d0a;
const BYTE_ORDER: u32 = 0x1a2b_3c4d;
const VERSION_1_0: u32 = 1;
const INTERFACE: u32 = 1;
const ETHERNET: u32 = 1;
const ENHANCED_PACKET: u32 = 6;
// An option's code and length.
const TIME_RESOLUTION: u32 = 9 | 1 << 16;
const DROP_COUNT: u32 = 4 | 8 << 16;
const END_OF_OPTIONS: u32 = 0;

/// The section header and the interface description.
pub fn file_header() -> Vec<u8> {
    let section = [SECTION, 28, BYTE_ORDER, VERSION_1_0, u32::MAX, u32::MAX, 28];
    let interface = [INTERFACE, 32, ETHERNET, 0, TIME_RESOLUTION, 9, END_OF_OPTIONS, 32];
    section.into_iter().chain(interface).flat_map(u32::to_le_bytes).collect()
}

pub struct EnhancedPacket<'a> {
    pub at: WallTime,
    /// The captured bytes are these, end to end.
    pub parts: [&'a [u8]; 2],
    pub wire_len: usize,
    /// Frames lost since the one before.
    pub dropped: u64,
}

impl EnhancedPacket<'_> {
    #[inline]
    pub fn append_to(&self, file: &mut Vec<u8>) {
        let captured = self.parts[0].len() + self.parts[1].len();
        let padded = captured.next_multiple_of(4);
        let len = (32 + padded + if self.dropped > 0 { 16 } else { 0 }) as u32;
        let (high, low) = ((self.at.0 >> 32) as u32, self.at.0 as u32);
        append(file, [ENHANCED_PACKET, len, 0, high, low, captured as u32, self.wire_len as u32]);
        self.parts.iter().for_each(|part| file.extend_from_slice(part));
        file.resize(file.len() + padded - captured, 0);
        if self.dropped > 0 {
            let (high, low) = ((self.dropped >> 32) as u32, self.dropped as u32);
            append(file, [DROP_COUNT, low, high, END_OF_OPTIONS]);
        }
        append(file, [len]);
    }
}

#[inline]
fn append<const N: usize>(file: &mut Vec<u8>, words: [u32; N]) {
    file.extend_from_slice(words.map(u32::to_le_bytes).as_flattened());
}
