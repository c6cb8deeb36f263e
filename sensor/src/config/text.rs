//! Text files as editors save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Far above any config file, and low enough that a capture given by mistake is not loaded.
const MAX_BYTES: u64 = 64 << 20;

/// The file's text, from UTF-8 or UTF-16, with no byte order mark and with `\n` for every line
/// end. What cannot be decoded becomes U+FFFD, so a comment in another encoding does no harm.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other("it is over 64 MiB; is it the right file?"));
    }
    let text = decode(&bytes);
    if text.contains('\0') {
        return Err(io::Error::other("it is not text in UTF-8 or UTF-16; is it the right file?"));
    }
    Ok(text)
}

fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    // Files that were joined have marks in the middle, and DOS tools end a file with Ctrl-Z.
    let text = text.trim_end_matches('\x1a').replace('\u{feff}', "");
    text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n")
}
