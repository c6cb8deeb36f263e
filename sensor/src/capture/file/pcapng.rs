//! The pcapng format: sections, each with its own byte order and interfaces.

use pcap_parser::{
    BOM_MAGIC, Block, EPB_MAGIC, IDB_MAGIC, InterfaceDescriptionBlock, Linktype, SHB_MAGIC,
    SPB_MAGIC, parse_block_be, parse_block_le,
};

use super::format::{Frame, Record, word};
use crate::time::Time;

/// libpcap's bound too.
const MAX_BLOCK_BYTES: usize = 16 << 20;
const MIN_BLOCK_BYTES: usize = 12;
const MAX_INTERFACES: usize = 1 << 16;
const BLOCK_LEN_AT: usize = 4;
const BYTE_ORDER_AT: usize = 8;
const ENHANCED_DATA_AT: usize = 28;
const NANOS_PER_SECOND: u64 = 1_000_000_000;
/// The forerunner of the enhanced packet block.
const OBSOLETE_PACKET: u32 = 2;
/// Journal entries and custom blocks, which Wireshark lists among the frames.
const NUMBERED_BLOCKS: [u32; 3] = [9, 0xbad, 0x4000_0bad];

#[derive(Default)]
pub struct Pcapng {
    big_endian: bool,
    interfaces: Vec<Interface>,
}

impl Pcapng {
    pub fn begins(bytes: &[u8]) -> bool {
        section_is_big_endian(bytes).is_some()
    }

    pub fn record(&mut self, bytes: &[u8]) -> Record {
        if bytes.len() < MIN_BLOCK_BYTES {
            return Record::Incomplete;
        }
        self.big_endian = section_is_big_endian(bytes).unwrap_or(self.big_endian);
        let field = |at| word(bytes, at, self.big_endian).unwrap_or_default();
        let (kind, len) = (field(0), field(BLOCK_LEN_AT) as usize);
        if !(MIN_BLOCK_BYTES..=MAX_BLOCK_BYTES).contains(&len) {
            return Record::Damaged("a block has an impossible length");
        }
        let Some(block) = bytes.get(..len) else { return Record::Incomplete };
        if field(len - 4) as usize != len {
            return Record::Damaged("a block's two lengths differ");
        }
        match kind {
            SHB_MAGIC => self.interfaces.clear(),
            IDB_MAGIC | EPB_MAGIC => return self.parse(block),
            SPB_MAGIC => return Record::Unusable("has packets without times"),
            OBSOLETE_PACKET => return Record::Unusable("has an obsolete kind of packet block"),
            _ if NUMBERED_BLOCKS.contains(&kind) => return Record::Numbered(len),
            _ => {}
        }
        Record::Other(len)
    }

    fn parse(&mut self, block: &[u8]) -> Record {
        let parsed = if self.big_endian { parse_block_be(block) } else { parse_block_le(block) };
        match parsed {
            Ok((_, Block::EnhancedPacket(packet))) => {
                let Some(interface) = self.interfaces.get(packet.if_id as usize) else {
                    return Record::Damaged("a packet names an interface that was not described");
                };
                let ticks = u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low);
                let Some(at) = interface.time(ticks) else {
                    return Record::Damaged("a packet has an impossible time");
                };
                Record::Frame(Frame {
                    at,
                    link: interface.link,
                    data_at: ENHANCED_DATA_AT,
                    captured_len: packet.caplen as usize,
                    wire_len: packet.origlen as usize,
                    record_len: block.len(),
                })
            }
            Ok((_, Block::InterfaceDescription(description))) => {
                match Interface::new(&description, self.big_endian) {
                    Some(interface) if self.interfaces.len() < MAX_INTERFACES => {
                        self.interfaces.push(interface);
                        Record::Other(block.len())
                    }
                    Some(_) => Record::Damaged("a section has too many interfaces"),
                    None => Record::Damaged("an interface has an impossible clock"),
                }
            }
            _ => Record::Damaged("a block's contents do not fit its length"),
        }
    }
}

/// The byte order of the section that begins here, if one does.
fn section_is_big_endian(bytes: &[u8]) -> Option<bool> {
    if word(bytes, 0, false)? != SHB_MAGIC {
        return None;
    }
    [false, true].into_iter().find(|&big| word(bytes, BYTE_ORDER_AT, big) == Some(BOM_MAGIC))
}

struct Interface {
    link: Linktype,
    ticks_per_second: u64,
    /// Where that is a whole number, which spares a division for each frame.
    nanos_per_tick: Option<u64>,
    offset_nanos: i128,
}

impl Interface {
    // The parser's own time helpers refuse binary resolutions, and take every offset for
    // little-endian.
    fn new(description: &InterfaceDescriptionBlock<'_>, big_endian: bool) -> Option<Interface> {
        let base: u64 = if description.if_tsresol & 0x80 == 0 { 10 } else { 2 };
        let ticks_per_second = base.checked_pow(u32::from(description.if_tsresol & 0x7f))?;
        let offset = description.if_tsoffset;
        let offset_seconds = if big_endian { offset.swap_bytes() } else { offset };
        Some(Interface {
            link: description.linktype,
            ticks_per_second,
            nanos_per_tick: NANOS_PER_SECOND
                .is_multiple_of(ticks_per_second)
                .then(|| NANOS_PER_SECOND / ticks_per_second),
            offset_nanos: i128::from(offset_seconds) * i128::from(NANOS_PER_SECOND),
        })
    }

    fn time(&self, ticks: u64) -> Option<Time> {
        let ticks = i128::from(ticks);
        let nanos = match self.nanos_per_tick {
            Some(nanos_per_tick) => ticks * i128::from(nanos_per_tick),
            None => ticks * i128::from(NANOS_PER_SECOND) / i128::from(self.ticks_per_second),
        };
        u64::try_from(nanos + self.offset_nanos).ok().map(Time)
    }
}
