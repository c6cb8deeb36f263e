//! The pcapng format: sections, each with its own byte order and interfaces.

use pcap_parser::{
    BOM_MAGIC, Block, EPB_MAGIC, IDB_MAGIC, ISB_MAGIC, InterfaceDescriptionBlock, PcapNGOption,
    SHB_MAGIC, SPB_MAGIC, parse_block_be, parse_block_le,
};
use sensor_core::time::Time;

use super::erf;
use super::link_type::LinkType;
use super::record::{FileRecord, FrameHeader, read_u32};

/// libpcap has the same limit.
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
/// A packet's option: the drops since the packet before.
const EPB_DROPCOUNT: u16 = 4;
/// Options of statistics: the drops by the interface and by the system since the capture began.
const ISB_IFDROP: u16 = 5;
const ISB_OSDROP: u16 = 7;
/// A larger drop count means "unknown", or comes from a damaged file.
const MAX_DROPS: u64 = 1 << 40;
const BAD_BLOCK_LENGTH: &str = "a block's contents do not fit its length";

#[derive(Default)]
pub struct Pcapng {
    big_endian: bool,
    interfaces: Vec<PcapngInterface>,
}

impl Pcapng {
    pub fn begins(bytes: &[u8]) -> bool {
        section_is_big_endian(bytes).is_some()
    }

    pub fn has_several_interfaces(&self) -> bool {
        self.interfaces.len() > 1
    }

    pub fn record(&self, bytes: &[u8]) -> FileRecord {
        if bytes.len() < MIN_BLOCK_BYTES {
            return FileRecord::Incomplete;
        }
        let big_endian = section_is_big_endian(bytes).unwrap_or(self.big_endian);
        let field = |at| read_u32(bytes, at, big_endian).unwrap_or_default();
        let (kind, len) = (field(0), field(BLOCK_LEN_AT) as usize);
        if !(MIN_BLOCK_BYTES..=MAX_BLOCK_BYTES).contains(&len) {
            return FileRecord::Damaged("a block has an impossible length");
        }
        let Some(block) = bytes.get(..len) else { return FileRecord::Incomplete };
        if field(len - 4) as usize != len {
            return FileRecord::Damaged("a block's two lengths differ");
        }
        match kind {
            EPB_MAGIC => match self.frame(block) {
                Ok(frame) if frame.link == LinkType::Erf => erf::inner_record(frame, block),
                Ok(frame) => FileRecord::Frame(frame),
                Err(why) => FileRecord::Damaged(why),
            },
            SHB_MAGIC | IDB_MAGIC => FileRecord::Description(len),
            ISB_MAGIC => FileRecord::Statistics(len),
            SPB_MAGIC => FileRecord::Unusable("has packets without times"),
            OBSOLETE_PACKET => FileRecord::Unusable("has an obsolete kind of packet block"),
            _ if NUMBERED_BLOCKS.contains(&kind) => FileRecord::Numbered(len),
            _ => FileRecord::Other(len),
        }
    }

    fn frame(&self, block: &[u8]) -> Result<FrameHeader, &'static str> {
        let Block::EnhancedPacket(packet) = self.parse(block)? else {
            return Err(BAD_BLOCK_LENGTH);
        };
        let interface = (self.interfaces.get(packet.if_id as usize))
            .ok_or("a packet names an interface that was not described")?;
        let ticks = u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low);
        Ok(FrameHeader {
            at: interface.time(ticks).ok_or("a packet has an impossible time")?,
            link: interface.link,
            interface: packet.if_id,
            dropped: self.drops(&packet.options, EPB_DROPCOUNT),
            data_at: ENHANCED_DATA_AT,
            captured_len: packet.caplen as usize,
            wire_len: packet.origlen as usize,
            record_len: block.len(),
        })
    }

    pub fn read_metadata(&mut self, block: &[u8]) -> Result<u64, &'static str> {
        if let Some(big_endian) = section_is_big_endian(block) {
            *self = Pcapng { big_endian, interfaces: Vec::new() };
            return Ok(0);
        }
        match self.parse(block)? {
            Block::InterfaceDescription(_) if self.interfaces.len() == MAX_INTERFACES => {
                Err("a section has too many interfaces")
            }
            Block::InterfaceDescription(description) => {
                let interface = PcapngInterface::new(&description, self.big_endian);
                self.interfaces.push(interface.ok_or("an interface has an impossible clock")?);
                Ok(0)
            }
            Block::InterfaceStatistics(statistics) => {
                let total = self.drops(&statistics.options, ISB_IFDROP)
                    + self.drops(&statistics.options, ISB_OSDROP);
                let interface = self.interfaces.get_mut(statistics.if_id as usize);
                Ok(interface.map_or(0, |interface| interface.new_drops(total)))
            }
            _ => Err(BAD_BLOCK_LENGTH),
        }
    }

    pub fn count_drops(&mut self, interface: u32, dropped: u64) -> u64 {
        self.interfaces.get_mut(interface as usize).map_or(0, |interface| {
            interface.drops_by_packets = interface.drops_by_packets.saturating_add(dropped);
            interface.new_drops(interface.drops_by_packets)
        })
    }

    fn parse<'a>(&self, block: &'a [u8]) -> Result<Block<'a>, &'static str> {
        let parsed = if self.big_endian { parse_block_be(block) } else { parse_block_le(block) };
        parsed.map(|(_, block)| block).map_err(|_| BAD_BLOCK_LENGTH)
    }

    fn drops(&self, options: &[PcapNGOption<'_>], code: u16) -> u64 {
        let read = if self.big_endian { u64::from_be_bytes } else { u64::from_le_bytes };
        let option = options.iter().find(|option| option.code.0 == code);
        let count = option.and_then(|option| option.value.first_chunk().copied()).map(read);
        count.filter(|&count| count <= MAX_DROPS).unwrap_or(0)
    }
}

/// The byte order of the section that begins here, if one does.
fn section_is_big_endian(bytes: &[u8]) -> Option<bool> {
    if read_u32(bytes, 0, false)? != SHB_MAGIC {
        return None;
    }
    [false, true].into_iter().find(|&big| read_u32(bytes, BYTE_ORDER_AT, big) == Some(BOM_MAGIC))
}

struct PcapngInterface {
    link: LinkType,
    /// The sum of the drop counts in packet blocks.
    drops_by_packets: u64,
    drops_reported: u64,
    ticks_per_second: u64,
    /// Set if it is a whole number, which saves a division for each frame.
    nanos_per_tick: Option<u64>,
    offset_nanos: i128,
}

impl PcapngInterface {
    // The parser's own time helpers refuse binary resolutions, and take every offset for
    // little-endian.
    fn new(
        description: &InterfaceDescriptionBlock<'_>,
        big_endian: bool,
    ) -> Option<PcapngInterface> {
        let base: u64 = if description.if_tsresol & 0x80 == 0 { 10 } else { 2 };
        let ticks_per_second = base.checked_pow(u32::from(description.if_tsresol & 0x7f))?;
        let offset = description.if_tsoffset;
        let offset_seconds = if big_endian { offset.swap_bytes() } else { offset };
        Some(PcapngInterface {
            link: LinkType::new(description.linktype),
            drops_by_packets: 0,
            drops_reported: 0,
            ticks_per_second,
            nanos_per_tick: NANOS_PER_SECOND
                .is_multiple_of(ticks_per_second)
                .then(|| NANOS_PER_SECOND / ticks_per_second),
            offset_nanos: i128::from(offset_seconds) * i128::from(NANOS_PER_SECOND),
        })
    }

    /// The part of `total` not yet reported. Packets and statistics may count the same drops.
    fn new_drops(&mut self, total: u64) -> u64 {
        let increase = total.min(MAX_DROPS).saturating_sub(self.drops_reported);
        self.drops_reported += increase;
        increase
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
