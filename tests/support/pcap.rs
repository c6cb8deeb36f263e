//! Reading and writing captures, with no code in common with the sensor's own reader.

use std::path::Path;
use std::time::Duration;

const MICROSECOND_MAGIC: u32 = 0xa1b2_c3d4;
const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;
pub const ETHERNET: u32 = 1;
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

/// The options in a pcap file's header.
#[derive(Clone, Copy)]
pub struct Style {
    pub big_endian: bool,
    pub nanoseconds: bool,
    pub link: u32,
    pub snap_len: u32,
}

impl Style {
    pub const DEFAULT: Style =
        Style { big_endian: false, nanoseconds: true, link: ETHERNET, snap_len: 262_144 };

    pub fn encode<'a>(self, frames: impl IntoIterator<Item = &'a Frame>) -> Vec<u8> {
        let word = if self.big_endian { u32::to_be_bytes } else { u32::to_le_bytes };
        let magic = if self.nanoseconds { NANOSECOND_MAGIC } else { MICROSECOND_MAGIC };
        let version_2_4 = if self.big_endian { 0x0002_0004 } else { 0x0004_0002 };
        let mut file = [magic, version_2_4, 0, 0, self.snap_len, self.link].map(word).concat();
        for Frame { time, bytes } in frames {
            let (seconds, len) = (time.as_secs().try_into().unwrap(), bytes.len() as u32);
            let ticks = if self.nanoseconds { time.subsec_nanos() } else { time.subsec_micros() };
            let kept = len.min(self.snap_len);
            file.extend_from_slice([seconds, ticks, kept, len].map(word).as_flattened());
            file.extend_from_slice(&bytes[..kept as usize]);
        }
        file
    }
}

/// A little-endian Ethernet pcap with times in nanoseconds.
pub fn encode<'a>(frames: impl IntoIterator<Item = &'a Frame>) -> Vec<u8> {
    Style::DEFAULT.encode(frames)
}

#[track_caller]
pub fn write<'a>(path: impl AsRef<Path>, frames: impl IntoIterator<Item = &'a Frame>) {
    std::fs::write(path, encode(frames)).unwrap();
}

/// The same frames, from the time `start` on.
pub fn moved(mut frames: Vec<Frame>, start: &str) -> Vec<Frame> {
    let start: jiff::Timestamp = start.parse().unwrap();
    let (start, first) = (Duration::from_secs(start.as_second() as u64), frames[0].time);
    frames.iter_mut().for_each(|frame| frame.time = start + frame.time.saturating_sub(first));
    frames
}
