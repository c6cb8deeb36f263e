//! The bytes of one file or pipe, in a buffer that records are parsed from in place.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Few system calls, yet small enough to be parsed while it is still in the CPU's cache.
const BUFFER_BYTES: usize = 128 << 10;

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub struct Input {
    name: String,
    source: Box<dyn Read + Send>,
    size: Option<u64>,
    buffer: Vec<u8>,
    /// `buffer[start..end]` is read, and not yet consumed.
    start: usize,
    end: usize,
    bytes_read: u64,
}

impl Input {
    pub fn open(path: &Path) -> Result<Input> {
        if is_stdin(path) {
            ensure!(
                !io::stdin().is_terminal(),
                "standard input is a terminal: pipe a capture into it, or name a file"
            );
            return Ok(Input::new("standard input".to_owned(), io::stdin(), None));
        }
        let name = path.display().to_string().replace(char::is_control, "?");
        let cannot_open = || format!("cannot open the capture {name}");
        let file = File::open(path).with_context(cannot_open)?;
        let metadata = file.metadata().with_context(cannot_open)?;
        ensure!(!metadata.is_dir(), "{name} is a folder: name the capture files in it");
        Ok(Input::new(name, file, metadata.is_file().then_some(metadata.len())))
    }

    fn new(name: String, source: impl Read + Send + 'static, size: Option<u64>) -> Input {
        let (source, buffer) = (Box::new(source), vec![0; BUFFER_BYTES]);
        Input { name, source, size, buffer, start: 0, end: 0, bytes_read: 0 }
    }

    /// For messages: safe on a terminal, and on one line.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn size(&self) -> Option<u64> {
        self.size
    }

    /// How many bytes have been consumed.
    pub fn position(&self) -> u64 {
        self.bytes_read - self.buffered().len() as u64
    }

    #[inline]
    pub fn buffered(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        self.start += bytes;
    }

    /// Reads once, and so takes what a pipe holds without waiting for more. False at the end.
    /// The buffer grows only when one record fills it, and the formats bound their records.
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
                    self.bytes_read += bytes as u64;
                    return Ok(bytes > 0);
                }
            }
        }
    }
}
