//! Telling the file formats apart, and what their records have in common.

use sensor_core::time::Time;

use super::link::Link;
use super::pcap::Pcap;
use super::pcapng::Pcapng;

pub enum Format {
    Pcap(Pcap),
    Pcapng(Pcapng),
}

/// What stands at the start of some bytes.
pub enum Record {
    Frame(Frame),
    /// A record of this length that holds no frame.
    Other(usize),
    /// The same, but Wireshark gives it a frame number.
    Numbered(usize),
    /// The same, but it says how to read the records after it.
    Description(usize),
    /// The same, but it may count dropped frames.
    Statistics(usize),
    /// The start of a record of a plausible length.
    Incomplete,
    Damaged(&'static str),
    /// A sound record that cannot be analysed.
    Unusable(&'static str),
}

/// A frame, as its place in its record, so that it can wait its turn without being copied.
#[derive(Clone, Copy)]
pub struct Frame {
    pub at: Time,
    pub link: Link,
    pub interface: u32,
    /// Frames that the capture lost just before this one.
    pub dropped: u64,
    pub data_at: usize,
    pub captured_len: usize,
    pub wire_len: usize,
    pub record_len: usize,
}

impl Frame {
    #[inline]
    pub fn bytes<'a>(&self, record: &'a [u8]) -> &'a [u8] {
        &record[self.data_at..][..self.captured_len]
    }
}

impl Format {
    /// Every capture is at least this long, and these bytes tell its format.
    pub const HEADER_BYTES: usize = 24;

    /// The format, and how many bytes come before its first record. An error completes a sentence
    /// that begins with the file's name.
    pub fn detect(start: &[u8]) -> Result<(Format, usize), &'static str> {
        if let Some(pcap) = Pcap::from_header(start) {
            return Ok((Format::Pcap(pcap), Format::HEADER_BYTES));
        }
        if Pcapng::begins(start) {
            return Ok((Format::Pcapng(Pcapng::default()), 0));
        }
        Err(match start {
            [] => "is empty: check that the program that was to write the capture ran",
            [0xfd, b'7', b'z', b'X', b'Z', ..] => {
                "is compressed: pipe it through `xz -dc`, and give `-` as the file"
            }
            [b'B', b'Z', b'h', ..] => {
                "is compressed: pipe it through `bzip2 -dc`, and give `-` as the file"
            }
            [0x04, 0x22, 0x4d, 0x18, ..] => {
                "is compressed: pipe it through `lz4 -dc`, and give `-` as the file"
            }
            _ if start.len() < Format::HEADER_BYTES => {
                "is too short to be a capture: give a pcap or pcapng file, as `tcpdump -w` writes"
            }
            _ => "is not a capture: give a pcap or pcapng file, as `tcpdump -w` writes",
        })
    }

    /// The link type, if the whole file has one.
    pub fn link(&self) -> Option<Link> {
        match self {
            Format::Pcap(pcap) => Some(pcap.link),
            Format::Pcapng(_) => None,
        }
    }

    pub fn has_several_interfaces(&self) -> bool {
        matches!(self, Format::Pcapng(pcapng) if pcapng.has_several_interfaces())
    }

    /// Takes in a description or statistics. Gives the drops that are news, or the damage.
    pub fn learn(&mut self, record: &[u8]) -> Result<u64, &'static str> {
        match self {
            Format::Pcap(_) => Ok(0),
            Format::Pcapng(pcapng) => pcapng.learn(record),
        }
    }

    /// Takes in the drops that a frame tells of, and gives those that are news.
    pub fn count_drops(&mut self, interface: u32, dropped: u64) -> u64 {
        match self {
            Format::Pcap(_) => 0,
            Format::Pcapng(pcapng) => pcapng.count_drops(interface, dropped),
        }
    }

    /// Parses the record at the start of `bytes`.
    #[inline(always)]
    pub fn record(&self, bytes: &[u8]) -> Record {
        match self {
            Format::Pcap(pcap) => pcap.record(bytes),
            Format::Pcapng(pcapng) => pcapng.record(bytes),
        }
    }
}

/// The 32-bit field at `at`, for checking a length before the parser acts on it.
#[inline]
pub fn word(bytes: &[u8], at: usize, big_endian: bool) -> Option<u32> {
    let field = *bytes.get(at..)?.first_chunk()?;
    Some(if big_endian { u32::from_be_bytes(field) } else { u32::from_le_bytes(field) })
}
