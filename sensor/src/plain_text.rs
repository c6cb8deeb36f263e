//! Escapes text from packets and files, so that it cannot control a terminal or fake a line.

use std::path::Path;

/// Escapes control characters other than `kept`, and Unicode's marks for the direction of text.
pub fn visible(text: &str, kept: &[char]) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || c.is_control() && !kept.contains(&c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// For quoting in a message: cuts `text` to 64 characters, and replaces unusual ones with `?`.
pub fn printable(text: &str) -> String {
    const MAX_CHARS: usize = 64;
    let shown = |c: char| c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric();
    text.chars().take(MAX_CHARS).map(|c| if shown(c) { c } else { '?' }).collect()
}

/// The path with `?` for each control character, so that a message stays on one line.
pub fn file_name(path: &Path) -> String {
    path.display().to_string().replace(char::is_control, "?")
}
