//! Reading and writing captures, with no code in common with the sensor's own reader.

use std::path::Path;
use std::time::Duration;

const MICROSECOND_MAGIC: u32 = 0xa1b2_c3d4;
const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;
const ETHERNET: u32 = 1;
pub const FILE_HEADER_BYTES: usize = 24;
pub const RECORD_HEADER_BYTES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// Since the Unix epoch.
    pub time: Duration,
    pub bytes: Vec<u8>,
}

/// The frames of a little-endian Ethernet pcap.
#[track_caller]
pub fn read(path: impl AsRef<Path>) -> Vec<Frame> {
    let file = std::fs::read(path).unwrap();
    let word = |at: usize| u32::from_le_bytes(file[at..at + 4].try_into().unwrap());
    let nanos_per_tick = match word(0) {
        MICROSECOND_MAGIC => 1000,
        NANOSECOND_MAGIC => 1,
        other => panic!("no little-endian pcap: it begins with {other:#x}"),
    };
    assert_eq!(word(20), ETHERNET);
    let mut frames = Vec::new();
    let mut at = FILE_HEADER_BYTES;
    while at < file.len() {
        let time = Duration::new(word(at).into(), word(at + 4) * nanos_per_tick);
        let bytes = file[at + RECORD_HEADER_BYTES..][..word(at + 8) as usize].to_vec();
        at += RECORD_HEADER_BYTES + bytes.len();
        frames.push(Frame { time, bytes });
    }
    frames
}

/// A little-endian Ethernet pcap with times in nanoseconds.
pub fn encode<'a>(frames: impl IntoIterator<Item = &'a Frame>) -> Vec<u8> {
    let version_2_4 = 0x0004_0002;
    let header = [NANOSECOND_MAGIC, version_2_4, 0, 0, 262_144, ETHERNET];
    let mut file = header.map(u32::to_le_bytes).concat();
    for Frame { time, bytes } in frames {
        let (seconds, len) = (time.as_secs().try_into().unwrap(), bytes.len() as u32);
        file.extend([seconds, time.subsec_nanos(), len, len].map(u32::to_le_bytes).as_flattened());
        file.extend(bytes);
    }
    file
}

#[track_caller]
pub fn write<'a>(path: impl AsRef<Path>, frames: impl IntoIterator<Item = &'a Frame>) {
    std::fs::write(path, encode(frames)).unwrap();
}
