//! Reads every text file that a user gives: UTF-8, or UTF-16 with its byte order mark.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// No config file is this large. The limit keeps a capture, given by mistake, out of memory.
const MAX_BYTES: u64 = 64 << 20;

pub const CONVERT_UTF_16: &str = "If it is UTF-16 with no byte order mark, convert it: \
    `iconv -f UTF-16LE -t UTF-8 FILE > NEW` (or -f UTF-16BE)";

/// Gives the text with `\n` for every line end. Bytes that cannot be decoded become U+FFFD, so a
/// comment in another encoding does no harm.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other("it is over 64 MiB; is it the right file?"));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(io::Error::other(format!("it is not text. {CONVERT_UTF_16}")));
    }
    // `cat a b` leaves a byte order mark in the middle. `copy a+b` leaves Ctrl-Z at the end.
    let text = text.trim_end_matches('\x1a').replace('\u{feff}', "");
    Ok(text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n"))
}

#[test]
fn utf_16_needs_its_byte_order_mark() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |text: &str| {
        let bytes: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        std::fs::write(&file, bytes).and_then(|()| read_text(file.path()))
    };
    assert_eq!(read("\u{feff}é\r\nb\rc\n").unwrap(), "é\nb\nc\n");
    assert!(read("a = 1").unwrap_err().to_string().contains("iconv -f UTF-16LE"));
}
