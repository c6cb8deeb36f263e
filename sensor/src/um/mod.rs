//! Ultra Messaging's own files: its configuration, and the log of its monitor.

pub mod config;
mod source_string;
pub mod stats;

pub use source_string::{has_fields, names_session, parse_source, without_index};

/// Whether an option or a counter belongs to a publisher or to a subscriber.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Source,
    Receiver,
}
