//! gzip and zstd, told by their first bytes and unpacked as a stream.

use std::io::{self, BufReader, Read};

use flate2::bufread::MultiGzDecoder;

pub type Source = Box<dyn Read + Send>;

const PACKED_BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub const MAGIC_BYTES: usize = 4;

    pub fn detect(start: &[u8]) -> Option<Compression> {
        match start {
            [0x1f, 0x8b, ..] => Some(Compression::Gzip),
            // The second begins a frame to be skipped, as `pzstd` writes first.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Some(Compression::Zstd)
            }
            _ => None,
        }
    }

    pub fn program(self) -> &'static str {
        match self {
            Compression::Gzip => "gzip",
            Compression::Zstd => "zstd",
        }
    }

    /// A stream that is cut off gives what can be unpacked, and then `UnexpectedEof`.
    pub fn unpack(self, packed: Source) -> io::Result<Source> {
        let packed = BufReader::with_capacity(PACKED_BUFFER_BYTES, packed);
        Ok(match self {
            Compression::Gzip => Box::new(MultiGzDecoder::new(packed)),
            Compression::Zstd => Box::new(zstd::Decoder::with_buffer(packed)?),
        })
    }
}
