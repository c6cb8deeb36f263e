//! Detects the format of a capture file.

use std::io;
use std::path::Path;

use super::compression::Compression;
use super::erf;
use super::input::InputBuffer;
use super::pcap::Pcap;
use super::pcapng::Pcapng;
use super::record::FileRecord;

pub enum Format {
    Pcap(Pcap),
    Pcapng(Pcapng),
    Erf,
}

/// Whether a regular file is a capture. A compressed file is taken for one.
pub fn is_capture(path: &Path) -> bool {
    InputBuffer::open_stored(path).is_ok_and(|mut input| {
        input.fill(Format::HEADER_BYTES).is_ok()
            && (Compression::detect(input.buffered()).is_some()
                || Format::read(&mut input, &mut None).is_ok())
    })
}

impl Format {
    /// Every capture is at least this long, and these bytes tell pcap and pcapng.
    pub const HEADER_BYTES: usize = 24;

    /// Finds the format, and consumes what comes before the first record. If the input ends or
    /// fails meanwhile, `exhausted` says so. An error completes a sentence that begins with the
    /// file's name.
    pub fn read(
        input: &mut InputBuffer,
        exhausted: &mut Option<io::Result<()>>,
    ) -> Result<Format, &'static str> {
        if let Some(pcap) = Pcap::from_header(input.buffered()) {
            input.consume(Format::HEADER_BYTES);
            return Ok(Format::Pcap(pcap));
        }
        if Pcapng::begins(input.buffered()) {
            return Ok(Format::Pcapng(Pcapng::default()));
        }
        loop {
            match erf::begins(input.buffered(), exhausted.is_some()) {
                Some(true) => return Ok(Format::Erf),
                Some(false) => return Err(Format::refusal(input.buffered())),
                None => match input.read_more() {
                    Ok(true) => {}
                    last => *exhausted = Some(last.map(drop)),
                },
            }
        }
    }

    fn refusal(start: &[u8]) -> &'static str {
        match start {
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
                "is too short to be a capture: give a pcap, pcapng or ERF file"
            }
            _ => "is not a capture: give a pcap or pcapng file, as `tcpdump -w` writes, or ERF",
        }
    }

    #[inline(always)]
    pub fn record(&self, bytes: &[u8]) -> FileRecord {
        match self {
            Format::Pcap(pcap) => pcap.record(bytes),
            Format::Pcapng(pcapng) => pcapng.record(bytes),
            Format::Erf => erf::record(bytes),
        }
    }
}
