//! Ultra Messaging's own files: its configuration, and the log of its monitor.

pub mod config;
mod source;
pub mod stats;

pub use source::{names_session, parse_source, without_index};

/// `text` without what could drive a terminal or reorder a line, and of a length to show.
pub fn printable(text: &str) -> String {
    const MOST_CHARS: usize = 64;
    let shown = |c: char| c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric();
    text.chars().take(MOST_CHARS).map(|c| if shown(c) { c } else { '?' }).collect()
}
