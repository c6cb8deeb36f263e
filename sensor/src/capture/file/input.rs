//! The bytes of one file or pipe, in a buffer that records are parsed from in place.

use std::fs::File;
use std::io::{self, Cursor, IsTerminal, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, anyhow, ensure};

use super::compression::{ByteSource, Compression};
use crate::plain_text::file_name;

/// Few system calls, yet small enough to be parsed while it is still in the CPU's cache.
const BUFFER_BYTES: usize = 128 << 10;

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub struct InputBuffer {
    /// For messages: one line, with no control characters.
    pub name: String,
    source: ByteSource,
    /// `None` for a pipe.
    pub size: Option<u64>,
    buffer: Vec<u8>,
    /// `buffer[start..end]` is read, and not yet consumed.
    start: usize,
    end: usize,
    /// Counted before decompression.
    bytes_read: Arc<AtomicU64>,
}

impl InputBuffer {
    /// Reads the first `header_bytes`, if there are that many, and unpacks what is compressed.
    pub fn open(path: &Path, header_bytes: usize) -> Result<InputBuffer> {
        let mut input = InputBuffer::open_stored(path)?;
        let name = input.name.clone();
        let cannot_read = || format!("cannot read {name}");
        input.fill(Compression::MAGIC_BYTES).with_context(cannot_read)?;
        let Some(compression) = Compression::detect(input.buffered()) else {
            input.fill(header_bytes).with_context(cannot_read)?;
            return Ok(input);
        };
        let compressed = Cursor::new(input.buffered().to_vec()).chain(input.source);
        input.source = compression.decompress(Box::new(compressed)).with_context(cannot_read)?;
        input.end = 0;
        input.fill(header_bytes).map_err(|error| {
            let program = compression.program();
            anyhow!("{name} cannot be unpacked ({error}): see if `{program} -dc` can read it")
        })?;
        Ok(input)
    }

    /// Reads nothing, and unpacks nothing.
    pub fn open_stored(path: &Path) -> Result<InputBuffer> {
        if is_stdin(path) {
            ensure!(
                !io::stdin().is_terminal(),
                "standard input is a terminal: pipe a capture into it, or name a file"
            );
            return Ok(InputBuffer::new("standard input".to_owned(), io::stdin(), None));
        }
        let name = file_name(path);
        let cannot_open = || format!("cannot open the capture {name}");
        let file = File::open(path).with_context(cannot_open)?;
        let metadata = file.metadata().with_context(cannot_open)?;
        ensure!(!metadata.is_dir(), "{name} is a folder: name the capture files in it");
        Ok(InputBuffer::new(name, file, metadata.is_file().then_some(metadata.len())))
    }

    fn new(name: String, source: impl Read + Send + 'static, size: Option<u64>) -> InputBuffer {
        let bytes_read = Arc::new(AtomicU64::new(0));
        let source = Box::new(Counted { source, bytes_read: Arc::clone(&bytes_read) });
        InputBuffer {
            name,
            source,
            size,
            buffer: vec![0; BUFFER_BYTES],
            start: 0,
            end: 0,
            bytes_read,
        }
    }

    pub fn fill(&mut self, bytes: usize) -> io::Result<()> {
        while self.buffered().len() < bytes && self.read_more()? {}
        Ok(())
    }

    /// How many bytes have been read from the file, before decompression.
    pub fn position(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn buffered(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        self.start += bytes;
    }

    /// Reads once, so that it does not wait for a pipe to fill the buffer. Returns false at the
    /// end. The buffer grows only if the current records fill it, and their size is limited.
    pub fn read_more(&mut self) -> io::Result<bool> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end == self.buffer.len() {
            self.buffer.resize(2 * self.end, 0);
        }
        loop {
            match self.source.read(&mut self.buffer[self.end..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
                Ok(bytes) => {
                    self.end += bytes;
                    return Ok(bytes > 0);
                }
            }
        }
    }
}

struct Counted<R> {
    source: R,
    bytes_read: Arc<AtomicU64>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.source.read(buffer)?;
        self.bytes_read.fetch_add(bytes as u64, Ordering::Relaxed);
        Ok(bytes)
    }
}
