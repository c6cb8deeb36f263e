//! gzip and zstd, told by their first bytes and unpacked as a stream.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

pub type Source = Box<dyn Read + Send>;

const PACKED_BUFFER_BYTES: usize = 64 << 10;
/// An empty last block, and room for a checksum.
const END_OF_ZSTD_FRAME: [u8; 7] = [1, 0, 0, 0, 0, 0, 0];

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
    pub fn unpack(self, packed: Source) -> Source {
        let packed = BufReader::with_capacity(PACKED_BUFFER_BYTES, packed);
        match self {
            Compression::Gzip => Box::new(MultiGzDecoder::new(packed)),
            Compression::Zstd => {
                Box::new(Zstd { packed, decoder: FrameDecoder::new(), failure: None })
            }
        }
    }
}

/// The crate's own reader ends with the first frame, checks no sum, and at a cut loses a whole
/// window of output.
struct Zstd {
    packed: BufReader<Source>,
    decoder: FrameDecoder,
    /// Told once all that came before it has been read.
    failure: Option<io::Error>,
}

impl Zstd {
    /// False at the end of the stream.
    fn begin_frame(&mut self) -> io::Result<bool> {
        let stated = self.decoder.get_checksum_from_data();
        if stated.is_some() && stated != self.decoder.get_calculated_checksum() {
            return Err(io::Error::other("its zstd checksum is wrong"));
        }
        while !self.packed.fill_buf()?.is_empty() {
            match self.decoder.reset(&mut self.packed) {
                Ok(()) => return Ok(true),
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => {
                    io::copy(&mut self.packed.by_ref().take(length.into()), &mut io::sink())?;
                }
                Err(error) => return Err(self.explain(&error)),
            }
        }
        Ok(false)
    }

    fn decode_block(&mut self) -> io::Result<()> {
        let one = || BlockDecodingStrategy::UptoBlocks(1);
        let Err(error) = self.decoder.decode_blocks(&mut self.packed, one()) else { return Ok(()) };
        let failure = self.explain(&error);
        // The decoder holds its window back until the frame ends.
        if self.decoder.decode_blocks(&END_OF_ZSTD_FRAME[..], one()).is_err() {
            return Err(failure);
        }
        self.failure = Some(failure);
        Ok(())
    }

    fn explain(&mut self, error: &FrameDecoderError) -> io::Error {
        match (error, self.packed.fill_buf()) {
            (FrameDecoderError::WindowSizeTooBig { .. }, _) => {
                io::Error::other("its zstd window is over 128 MiB")
            }
            (_, Ok([])) => ErrorKind::UnexpectedEof.into(),
            (_, Ok(_)) => io::Error::other("its zstd data is damaged"),
            (_, Err(error)) => error,
        }
    }
}

impl Read for Zstd {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoder.can_collect() == 0 {
            if let Some(failure) = self.failure.take() {
                return Err(failure);
            }
            if !self.decoder.is_finished() {
                self.decode_block()?;
            } else if !self.begin_frame()? {
                return Ok(0);
            }
        }
        self.decoder.read(buffer)
    }
}
