//! What the records of pcap and pcapng files have in common.

use sensor_core::time::Time;

use super::link::LinkType;

/// What stands at the start of some bytes.
pub enum Record {
    Frame(Frame),
    /// A record of this length that holds no frame.
    Other(usize),
    /// The same, but Wireshark gives it a frame number.
    Numbered(usize),
    /// The same, but it says how to read the records after it.
    Description(usize),
    /// The same, but it may count dropped frames.
    Statistics(usize),
    /// The start of a record of a plausible length.
    Incomplete,
    Damaged(&'static str),
    /// A sound record that cannot be analysed.
    Unusable(&'static str),
}

/// A frame, as its place in its record, so that it can wait its turn without being copied.
#[derive(Clone, Copy)]
pub struct Frame {
    pub at: Time,
    pub link: LinkType,
    pub interface: u32,
    /// Frames that the capture lost just before this one.
    pub dropped: u64,
    pub data_at: usize,
    pub captured_len: usize,
    pub wire_len: usize,
    pub record_len: usize,
}

impl Frame {
    #[inline]
    pub fn bytes<'a>(&self, record: &'a [u8]) -> &'a [u8] {
        &record[self.data_at..][..self.captured_len]
    }
}

/// The 32-bit field at `at`, for checking a length before the parser acts on it.
#[inline]
pub fn word(bytes: &[u8], at: usize, big_endian: bool) -> Option<u32> {
    let field = *bytes.get(at..)?.first_chunk()?;
    Some(if big_endian { u32::from_be_bytes(field) } else { u32::from_le_bytes(field) })
}
