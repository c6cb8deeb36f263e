//! Detects gzip and zstd by their first bytes, and decompresses them as a stream.

use std::io::{self, BufReader, Read};

use flate2::bufread::MultiGzDecoder;

pub type ByteSource = Box<dyn Read + Send>;

const COMPRESSED_BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub const MAGIC_BYTES: usize = 4;

    pub fn detect(start: &[u8]) -> Option<Compression> {
        match start {
            // The method and the flags are checked too, because an ERF file begins with any bytes.
            [0x1f, 0x8b, 8, ..0x20, ..] => Some(Compression::Gzip),
            // The second pattern is a skippable frame, which `pzstd` writes first.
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

    /// A truncated stream yields what can be decompressed, and then `UnexpectedEof`.
    pub fn decompress(self, compressed: ByteSource) -> io::Result<ByteSource> {
        let compressed = BufReader::with_capacity(COMPRESSED_BUFFER_BYTES, compressed);
        Ok(match self {
            Compression::Gzip => Box::new(MultiGzDecoder::new(compressed)),
            Compression::Zstd => Box::new(zstd::Decoder::with_buffer(compressed)?),
        })
    }
}
