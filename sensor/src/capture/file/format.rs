//! Telling the file formats apart, and what their records have in common.

use pcap_parser::Linktype;

use super::pcap::Pcap;
use super::pcapng::Pcapng;
use crate::time::Time;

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
    pub link: Linktype,
    pub data_at: usize,
    pub captured_len: usize,
    pub wire_len: usize,
    pub record_len: usize,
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
            [0x1f, 0x8b, ..] => {
                "is compressed: pipe it through `gzip -dc`, and give `-` as the file"
            }
            [0x28, 0xb5, 0x2f, 0xfd, ..] => {
                "is compressed: pipe it through `zstd -dc`, and give `-` as the file"
            }
            _ if start.len() < Format::HEADER_BYTES => {
                "is too short to be a capture: give a pcap or pcapng file, as `tcpdump -w` writes"
            }
            _ => "is not a capture: give a pcap or pcapng file, as `tcpdump -w` writes",
        })
    }

    /// The link type, if the whole file has one.
    pub fn link(&self) -> Option<Linktype> {
        match self {
            Format::Pcap(pcap) => Some(pcap.link),
            Format::Pcapng(_) => None,
        }
    }

    /// Parses the record at the start of `bytes`. A frame may be parsed again; any other record
    /// must be consumed.
    #[inline]
    pub fn record(&mut self, bytes: &[u8]) -> Record {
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
