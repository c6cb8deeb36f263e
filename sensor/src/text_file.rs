//! Reads every text file that a user gives: UTF-8, or UTF-16 with its byte order mark.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The most bytes that a kind of file may have. Parsing takes many times a file's size, so each
/// limit is far above real use and no higher. `docs/configuration.md` lists them.
#[derive(Clone, Copy)]
pub struct SizeLimit(pub usize);

impl SizeLimit {
    pub const CONFIG: Self = Self(1 << 20);
    pub const INVENTORY: Self = Self(8 << 20);
    /// For the file and the files that it includes together.
    pub const UM_CONFIG: Self = Self(16 << 20);
    pub const SCENARIO: Self = Self(1 << 20);
    pub const CHECKPOINT: Self = Self(16 << 20);
    /// Certificates, or a private key.
    pub const PEM: Self = Self(4 << 20);
    /// A token, a password or a URL.
    pub const SECRET: Self = Self(64 << 10);
    pub const RECORDING_METADATA: Self = Self(64 << 10);

    fn check(self, bytes: usize) -> io::Result<()> {
        match bytes <= self.0 {
            true => Ok(()),
            false => Err(io::Error::new(
                io::ErrorKind::FileTooLarge,
                format!("it is over the limit of {self}; is it the right file?"),
            )),
        }
    }
}

impl fmt::Display for SizeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 >> 20 {
            0 => write!(f, "{} KiB", self.0 >> 10),
            mebibytes => write!(f, "{mebibytes} MiB"),
        }
    }
}

pub const CONVERT_UTF_16: &str = "If it is UTF-16 with no byte order mark, convert it: \
    `iconv -f UTF-16LE -t UTF-8 FILE > NEW` (or -f UTF-16BE)";

/// Gives the text with `\n` for every line end. Bytes that cannot be decoded become U+FFFD, so a
/// comment in another encoding does no harm.
pub fn read_text(path: &Path, limit: SizeLimit) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit.0 as u64 + 1).read_to_end(&mut bytes)?;
    limit.check(bytes.len())?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(io::Error::other(format!("it is not text. {CONVERT_UTF_16}")));
    }
    // One byte that cannot be decoded becomes three.
    limit.check(text.len())?;
    // `cat a b` leaves a byte order mark in the middle. `copy a+b` leaves Ctrl-Z at the end.
    let text = text.trim_end_matches('\x1a').replace('\u{feff}', "");
    Ok(text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n"))
}

#[test]
fn utf_16_needs_its_byte_order_mark() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |text: &str| {
        let bytes: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        std::fs::write(&file, bytes).and_then(|()| read_text(file.path(), SizeLimit::CONFIG))
    };
    assert_eq!(read("\u{feff}é\r\nb\rc\n").unwrap(), "é\nb\nc\n");
    assert!(read("a = 1").unwrap_err().to_string().contains("iconv -f UTF-16LE"));
}
