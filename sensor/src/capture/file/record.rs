//! What the records of pcap, pcapng and ERF files have in common.

use sensor_core::time::Time;

use super::link_type::LinkType;

/// The result of parsing one record of a capture file.
pub enum FileRecord {
    Frame(FrameHeader),
    /// A record of this length that holds no frame.
    Other(usize),
    /// A record that holds no frame, but to which Wireshark gives a frame number.
    Numbered(usize),
    /// A section header or an interface description, which says how to read later records.
    Description(usize),
    /// An interface's statistics, which may count dropped frames.
    Statistics(usize),
    /// The bytes end before the record does.
    Incomplete,
    Damaged(&'static str),
    /// A valid record that cannot be analysed.
    Unusable(&'static str),
}

/// Describes a frame by offsets into its record, so that its bytes need not be copied.
#[derive(Clone, Copy)]
pub struct FrameHeader {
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

impl FrameHeader {
    #[inline]
    pub fn bytes<'a>(&self, record: &'a [u8]) -> &'a [u8] {
        &record[self.data_at..][..self.captured_len]
    }
}

/// The 32-bit field at `at`, for checking a length before the parser acts on it.
#[inline]
pub fn read_u32(bytes: &[u8], at: usize, big_endian: bool) -> Option<u32> {
    let field = *bytes.get(at..)?.first_chunk()?;
    Some(if big_endian { u32::from_be_bytes(field) } else { u32::from_le_bytes(field) })
}
