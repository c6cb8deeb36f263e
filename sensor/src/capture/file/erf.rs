//! Endace's ERF records: a file of their own, or the packets of a pcap or pcapng file.

use std::time::Duration;

use pcap_parser::Linktype;
use sensor_core::time::Time;

use super::buffered::is_near;
use super::link_type::LinkType;
use super::record::{FileRecord, FrameHeader};

const HEADER_BYTES: usize = 16;
const EXTENSION_BYTES: usize = 8;
const ETHERNET_SPARE_BYTES: usize = 2;
/// In the type, and in the first byte of each extension.
const EXTENSION_FOLLOWS: u8 = 0x80;
/// A flag: the card received the frame damaged, so no receiver accepted it.
const RECEIVE_ERROR: u8 = 0x10;

const ETHERNET: u8 = 2;
/// These have a colour or a hash in place of the loss counter.
const COLOURED_ETHERNET: [u8; 3] = [11, 16, 20];
const IPV4: u8 = 22;
const IPV6: u8 = 23;
const METADATA: u8 = 27;
const LAST_PUBLIC_TYPE: u8 = 31;
/// Also the highest type.
const PAD: u8 = 48;

/// A file is taken for ERF if it begins with this many records whose times are this near.
const RECORDS_CHECKED: usize = 4;
const MAX_GAP: Duration = Duration::from_secs(30 * 24 * 3600);
/// Pad records say nothing, and may come first.
const MAX_BYTES_CHECKED: usize = 2 << 20;
const NANOS_PER_SECOND: u64 = 1_000_000_000;

struct Header {
    at: Time,
    kind: u8,
    has_extensions: bool,
    flags: u8,
    record_len: usize,
    lost: u16,
    wire_len: usize,
}

impl Header {
    #[inline]
    fn read(bytes: &[u8]) -> Option<Header> {
        let header = bytes.first_chunk::<HEADER_BYTES>()?;
        let field = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
        let time = u64::from_le_bytes(*header.first_chunk()?);
        // The fraction is rounded to the nearest nanosecond, as in Wireshark.
        let nanos = ((time & 0xffff_ffff) * NANOS_PER_SECOND + (1 << 31)) >> 32;
        Some(Header {
            at: Time((time >> 32) * NANOS_PER_SECOND + nanos),
            kind: header[8] & !EXTENSION_FOLLOWS,
            has_extensions: header[8] & EXTENSION_FOLLOWS != 0,
            flags: header[9],
            record_len: field(10).into(),
            lost: field(12),
            wire_len: field(14).into(),
        })
    }

    /// The frame in a whole record. `None` for padding and metadata.
    #[inline]
    fn frame(&self, record: &[u8]) -> Result<Option<FrameHeader>, &'static str> {
        const TOO_SHORT: &str = "an ERF record is shorter than its headers";
        let (link, spare) = match self.kind {
            PAD | METADATA => return Ok(None),
            kind if kind == 0 || kind > PAD => return Err("an ERF record has an impossible type"),
            kind if kind == ETHERNET || COLOURED_ETHERNET.contains(&kind) => {
                (LinkType::Ethernet, ETHERNET_SPARE_BYTES)
            }
            IPV4 => (LinkType::RawIp, 0),
            _ => (OTHER_TRAFFIC, 0),
        };
        let (mut data_at, mut has_extension) = (HEADER_BYTES, self.has_extensions);
        while has_extension {
            has_extension = record.get(data_at).ok_or(TOO_SHORT)? & EXTENSION_FOLLOWS != 0;
            data_at += EXTENSION_BYTES;
        }
        data_at += spare;
        let room = record.len().checked_sub(data_at).ok_or(TOO_SHORT)?;
        Ok(Some(FrameHeader {
            at: self.at,
            link: if self.flags & RECEIVE_ERROR == 0 { link } else { OTHER_TRAFFIC },
            interface: 0,
            dropped: if matches!(self.kind, ETHERNET | IPV4 | IPV6) { self.lost.into() } else { 0 },
            data_at,
            // Records are padded, and the padding must not pass for a trailer.
            captured_len: room.min(self.wire_len),
            wire_len: self.wire_len,
            record_len: record.len(),
        }))
    }
}

const OTHER_TRAFFIC: LinkType = LinkType::Unknown(Linktype(LinkType::ERF));

/// The next record of a bare ERF file.
#[inline]
pub fn record(bytes: &[u8]) -> FileRecord {
    let Some(header) = Header::read(bytes) else { return FileRecord::Incomplete };
    if header.record_len < HEADER_BYTES {
        return FileRecord::Damaged("an ERF record has an impossible length");
    }
    let Some(record) = bytes.get(..header.record_len) else { return FileRecord::Incomplete };
    match header.frame(record) {
        Ok(Some(frame)) => FileRecord::Frame(frame),
        Ok(None) if header.kind == PAD => FileRecord::Other(record.len()),
        Ok(None) => FileRecord::Numbered(record.len()),
        Err(why) => FileRecord::Damaged(why),
    }
}

/// Reads the ERF record that is the packet of `outer`. `bytes` begins with `outer`'s own record.
#[inline(never)]
pub fn inner_record(outer: FrameHeader, bytes: &[u8]) -> FileRecord {
    let record = outer.bytes(bytes);
    let Some(header) = Header::read(record) else {
        return FileRecord::Damaged("a packet is too short for an ERF record");
    };
    match header.frame(record) {
        Ok(Some(frame)) => FileRecord::Frame(FrameHeader {
            interface: outer.interface,
            // A program that converts ERF to pcapng may copy the loss counter.
            dropped: frame.dropped.max(outer.dropped),
            data_at: outer.data_at + frame.data_at,
            record_len: outer.record_len,
            ..frame
        }),
        Ok(None) => FileRecord::Numbered(outer.record_len),
        Err(why) => FileRecord::Damaged(why),
    }
}

/// Whether a file with this start is bare ERF, which has no magic number. `None` if more bytes are
/// needed to tell. `is_all` says that there are no more.
pub fn begins(start: &[u8], is_all: bool) -> Option<bool> {
    let (mut at, mut records, mut last) = (0, 0, None);
    while records < RECORDS_CHECKED {
        let rest = &start[at..];
        let header = Header::read(rest);
        let counts = header.as_ref().filter(|header| header.kind != PAD);
        let is_odd = |header: &Header| {
            !(1..=LAST_PUBLIC_TYPE).contains(&header.kind)
                || last.is_some_and(|last| !is_near(header.at, last, MAX_GAP))
        };
        if at > MAX_BYTES_CHECKED || counts.is_some_and(is_odd) {
            return Some(false);
        }
        at += match record(rest) {
            FileRecord::Frame(frame) => frame.record_len,
            FileRecord::Other(len) | FileRecord::Numbered(len) => len,
            FileRecord::Incomplete if !is_all => return None,
            // One record proves little, unless the file ends exactly with it.
            _ if records > 1 || records == 1 && rest.is_empty() => break,
            _ => return Some(false),
        };
        if let Some(header) = counts {
            (records, last) = (records + 1, Some(header.at));
        }
    }
    // Text that repeats itself can pass all the checks above, but text has no zero byte.
    Some(start[..at].contains(&0))
}
