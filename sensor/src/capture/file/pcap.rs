//! The classic pcap format.

use pcap_parser::{
    Linktype, parse_pcap_frame, parse_pcap_frame_be, parse_pcap_frame_modified, parse_pcap_header,
};

use super::format::{Frame, Record, word};
use super::link::Link;
use crate::time::Time;

/// Four times libpcap's largest snap length, which leaves room for offloaded TCP segments.
const MAX_FRAME_BYTES: u32 = 1 << 20;
const CAPTURED_LEN_AT: usize = 8;
const NANOS_PER_SECOND: u64 = 1_000_000_000;

pub struct Pcap {
    pub link: Link,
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
            link: Link::new(Linktype(header.network.0 & 0xffff)),
            big_endian: header.is_bigendian(),
            modified: header.is_modified_format(),
            nanos_per_tick: if header.is_nanosecond_precision() { 1 } else { 1000 },
        })
    }

    #[inline]
    pub fn record(&self, bytes: &[u8]) -> Record {
        if word(bytes, CAPTURED_LEN_AT, self.big_endian).is_some_and(|len| len > MAX_FRAME_BYTES) {
            return Record::Damaged("a packet has an impossible length");
        }
        let parsed = match (self.big_endian, self.modified) {
            (false, false) => parse_pcap_frame(bytes),
            (false, true) => parse_pcap_frame_modified(bytes),
            (true, _) => parse_pcap_frame_be(bytes),
        };
        let Ok((rest, packet)) = parsed else { return Record::Incomplete };
        // Records have no marker or checksum, so only nonsense in them shows damage.
        let nanos = u64::from(packet.ts_usec) * self.nanos_per_tick;
        if nanos > NANOS_PER_SECOND {
            return Record::Damaged("a packet has an impossible time");
        }
        if packet.caplen == 0 && packet.origlen == 0 {
            return Record::Damaged("a packet has no length");
        }
        let record_len = bytes.len() - rest.len();
        Record::Frame(Frame {
            at: Time(u64::from(packet.ts_sec) * NANOS_PER_SECOND + nanos),
            link: self.link,
            interface: 0,
            dropped: 0,
            data_at: record_len - packet.data.len(),
            captured_len: packet.data.len(),
            wire_len: packet.origlen as usize,
            record_len,
        })
    }
}
