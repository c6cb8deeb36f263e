//! Text from outside, made harmless to a terminal and to the lines around it.

use std::path::Path;

/// Spells out control characters other than `kept`, and those that reorder the text around them.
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

/// `text` without what could drive a terminal or reorder a line, and of a length to show.
pub fn printable(text: &str) -> String {
    const MAX_CHARS: usize = 64;
    let shown = |c: char| c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric();
    text.chars().take(MAX_CHARS).map(|c| if shown(c) { c } else { '?' }).collect()
}

/// For a message, on one line.
pub fn file_name(path: &Path) -> String {
    path.display().to_string().replace(char::is_control, "?")
}
