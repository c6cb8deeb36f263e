//! Detects the format of a capture file.

use super::pcap::Pcap;
use super::pcapng::Pcapng;
use super::record::FileRecord;

pub enum Format {
    Pcap(Pcap),
    Pcapng(Pcapng),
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

    #[inline(always)]
    pub fn record(&self, bytes: &[u8]) -> FileRecord {
        match self {
            Format::Pcap(pcap) => pcap.record(bytes),
            Format::Pcapng(pcapng) => pcapng.record(bytes),
        }
    }
}
