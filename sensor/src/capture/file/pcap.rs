//! The classic pcap format.

use pcap_parser::{Linktype, parse_pcap_header};
use sensor_core::time::Time;

use super::erf;
use super::link_type::LinkType;
use super::record::{FileRecord, FrameHeader, read_u32};

/// Four times libpcap's largest snap length, which leaves room for offloaded TCP segments.
const MAX_FRAME_BYTES: u32 = 1 << 20;
const HEADER_BYTES: usize = 16;
const MODIFIED_HEADER_BYTES: usize = 24;
const NANOS_PER_SECOND: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub struct Pcap {
    pub link: LinkType,
    big_endian: bool,
    /// The variant with longer record headers, from patched versions of tcpdump.
    modified: bool,
    nanos_per_tick: u64,
}

impl Pcap {
    pub fn from_header(bytes: &[u8]) -> Option<Pcap> {
        let (_, header) = parse_pcap_header(bytes).ok()?;
        Some(Pcap {
            // The upper bits announce a frame check sequence.
            link: LinkType::new(Linktype(header.network.0 & 0xffff)),
            big_endian: header.is_bigendian(),
            modified: header.is_modified_format(),
            nanos_per_tick: if header.is_nanosecond_precision() { 1 } else { 1000 },
        })
    }

    /// Whether the file is as `tcpdump` writes it on x86 and arm64.
    pub fn is_usual(&self) -> bool {
        self.link == LinkType::Ethernet && !self.big_endian && !self.modified
    }

    /// The same for a usual file, with constants that the compiler can use.
    #[inline(always)]
    pub fn as_usual(self) -> Pcap {
        Pcap { link: LinkType::Ethernet, big_endian: false, modified: false, ..self }
    }

    #[inline(always)]
    pub fn record(&self, bytes: &[u8]) -> FileRecord {
        // Parsed by hand, because pcap-parser takes longer for a record than the classifier does.
        let header_len = if self.modified { MODIFIED_HEADER_BYTES } else { HEADER_BYTES };
        let Some(header) = bytes.first_chunk::<HEADER_BYTES>() else {
            return FileRecord::Incomplete;
        };
        let field = |at| read_u32(header, at, self.big_endian).unwrap_or_default();
        let [seconds, ticks, captured_len, wire_len] = [field(0), field(4), field(8), field(12)];
        if captured_len > MAX_FRAME_BYTES {
            return FileRecord::Damaged("a packet has an impossible length");
        }
        let record_len = header_len + captured_len as usize;
        if bytes.len() < record_len {
            return FileRecord::Incomplete;
        }
        // Records have no marker or checksum, so only an impossible value shows damage.
        let nanos = u64::from(ticks) * self.nanos_per_tick;
        if nanos > NANOS_PER_SECOND {
            return FileRecord::Damaged("a packet has an impossible time");
        }
        if captured_len == 0 && wire_len == 0 {
            return FileRecord::Damaged("a packet has no length");
        }
        let frame = FrameHeader {
            at: Time(u64::from(seconds) * NANOS_PER_SECOND + nanos),
            link: self.link,
            interface: 0,
            dropped: 0,
            data_at: header_len,
            captured_len: captured_len as usize,
            wire_len: wire_len as usize,
            record_len,
        };
        match self.link {
            LinkType::Erf => erf::inner_record(frame, bytes),
            _ => FileRecord::Frame(frame),
        }
    }
}
