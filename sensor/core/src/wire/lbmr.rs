//! Topic resolution (LBMR): the queries for topics, the advertisements that tie a topic's name to a
//! session and an index, and the options that name the sender.

use std::net::SocketAddrV4;

use sensor_ebpf::SessionKey;

use super::View;

/// Queries follow this header, and advertisements follow the queries.
type PacketHeader<'a> = View<'a, 4>;
const QUERIES_AT: usize = 1;
const ADVERTISEMENTS_AT: usize = 2;
const MAX_NAME_LEN: usize = 256;
/// Bits of the first byte.
const HAS_PACKET_OPTIONS: u8 = 0x08;
const QUERIES_ARE_PATTERNS: u8 = 0x01;

/// The last of the packet's options gives the length of them all.
const OPTION_LENGTH: u8 = 0x80;
const OPTION_INSTANCE: u8 = 0x81;
const OPTION_KIND: u8 = 0x82;
const OPTION_VERSION: u8 = 0x83;
const OPTION_DOMAIN: u8 = 0x84;
/// A topic's option. The highest cost makes the advertisement a final one.
const OPTION_COST: u8 = 7;

/// The part of an advertisement that follows the topic's name.
type TopicHeader<'a> = View<'a, 8>;
const TRANSPORT_AT: usize = 0;
const TRANSPORT_LEN_AT: usize = 1;
const TOPIC_INDEX_AT: usize = 4;
const HAS_OPTIONS: u8 = 0x80;
const TRANSPORT_LBTRM: u8 = 0x10;

/// The first option gives the length of all options, itself included.
type OptionsHeader<'a> = View<'a, OPTIONS_HEADER_LEN>;
const OPTIONS_HEADER_LEN: usize = 4;
const OPTIONS_LEN_AT: usize = 2;

/// The last part of an advertisement for LBT-RM.
type LbtrmInfo<'a> = View<'a, 16>;
const ADDRESS_AT: usize = 0;
const GROUP_AT: usize = 4;
const SESSION_ID_AT: usize = 8;
const GROUP_PORT_AT: usize = 12;
const PORT_AT: usize = 14;

#[derive(Debug, PartialEq, Eq)]
pub struct Advertisement<'a> {
    pub session: SessionKey,
    pub group: SocketAddrV4,
    pub index: u32,
    pub name: &'a [u8],
}

/// An advertisement of any transport.
pub struct TopicRecord<'a> {
    pub name: &'a [u8],
    pub lbtrm: Option<Advertisement<'a>>,
    /// The topic's source has been deleted.
    pub is_final: bool,
}

/// What a packet's options say of the context that sent it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sender {
    pub id: Option<u64>,
    pub kind: Option<u8>,
    pub version: Option<[u8; 4]>,
    pub domain: Option<u32>,
}

/// A packet that was read to its last byte.
#[derive(Default)]
pub struct Packet<'a> {
    pub queries: Vec<&'a [u8]>,
    pub queries_are_patterns: bool,
    pub advertisements: Vec<TopicRecord<'a>>,
    pub sender: Sender,
}

impl<'a> Packet<'a> {
    /// Replaces the contents, so that the lists are used again. None if `payload` is no whole LBMR
    /// packet: many other protocols begin with bytes that fit its header.
    pub fn read(&mut self, payload: &'a [u8]) -> Option<()> {
        let mut reader = Reader(payload);
        let header: PacketHeader<'_> = reader.header()?;
        self.queries_are_patterns = header.u8::<0>() & QUERIES_ARE_PATTERNS != 0;
        self.queries.clear();
        self.advertisements.clear();
        for _ in 0..header.u8::<QUERIES_AT>() {
            reader.0.split_off(..usize::from(self.queries_are_patterns))?;
            self.queries.push(reader.name().filter(|name| !name.is_empty())?);
        }
        for _ in 0..header.u16::<ADVERTISEMENTS_AT>() {
            self.advertisements.push(reader.record().filter(|it| !it.name.is_empty())?);
        }
        self.sender = Sender::default();
        if header.u8::<0>() & HAS_PACKET_OPTIONS == 0 {
            return reader.0.is_empty().then_some(());
        }
        let (rest, &[kind, _, high, low]) = reader.0.split_last_chunk()?;
        for (kind, option) in options(rest) {
            let (byte, word, id) =
                (option.get(3), View::<4>::at(option, 4), View::<8>::at(option, 4));
            match kind {
                OPTION_INSTANCE => self.sender.id = id.map(|it| u64::from_be_bytes(*it.0)),
                OPTION_KIND => self.sender.kind = byte.copied(),
                OPTION_VERSION => self.sender.version = word.map(|it| *it.0),
                OPTION_DOMAIN => self.sender.domain = word.map(View::u32::<0>),
                _ => {}
            }
        }
        let len = usize::from(u16::from_be_bytes([high, low]));
        (kind == OPTION_LENGTH && len == reader.0.len()).then_some(())
    }
}

/// Each option's type, and its bytes from the type on.
fn options(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let &[kind, len] = bytes.first_chunk().filter(|it| it[1] >= 2)?;
        Some((kind, bytes.split_off(..usize::from(len))?))
    })
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn header<const LEN: usize>(&mut self) -> Option<View<'a, LEN>> {
        View::at(self.0.split_off(..LEN)?, 0)
    }

    fn name(&mut self) -> Option<&'a [u8]> {
        let len = self.0.iter().take(MAX_NAME_LEN + 1).position(|&byte| byte == 0)?;
        self.0.split_off(..=len).map(|name| &name[..len])
    }

    fn record(&mut self) -> Option<TopicRecord<'a>> {
        let name = self.name()?;
        let header: TopicHeader<'_> = self.header()?;
        let (transport, index) = (header.u8::<TRANSPORT_AT>(), header.u32::<TOPIC_INDEX_AT>());
        let mut is_final = false;
        if transport & HAS_OPTIONS != 0 {
            let first: OptionsHeader<'_> = self.header()?;
            let len = usize::from(first.u16::<OPTIONS_LEN_AT>());
            is_final = options(self.0.split_off(..len.checked_sub(OPTIONS_HEADER_LEN)?)?)
                .any(|(kind, it)| kind == OPTION_COST && it.get(4..8) == Some(&[0xff; 4]));
        }
        let info = self.0.split_off(..usize::from(header.u8::<TRANSPORT_LEN_AT>()))?;
        let info = LbtrmInfo::at(info, 0).filter(|_| transport & !HAS_OPTIONS == TRANSPORT_LBTRM);
        let found = info.map(|info| {
            let (address, id) = (info.u32::<ADDRESS_AT>(), info.u32::<SESSION_ID_AT>());
            let session = SessionKey::new(address, info.u16::<PORT_AT>(), id);
            let group =
                SocketAddrV4::new(info.u32::<GROUP_AT>().into(), info.u16::<GROUP_PORT_AT>());
            Advertisement { session, group, index, name }
        });
        let lbtrm = found.filter(|it| it.group.ip().is_multicast() && !name.is_empty());
        Some(TopicRecord { name, lbtrm, is_final })
    }
}

/// The LBT-RM advertisements in a packet, as far as it can be read.
pub fn parse(payload: &[u8]) -> impl Iterator<Item = Advertisement<'_>> {
    let mut reader = Reader(payload);
    let records = reader.header().and_then(|header: PacketHeader<'_>| {
        // A wildcard query has a byte before its pattern that is never 0, so it skips alike.
        (0..header.u8::<QUERIES_AT>()).try_for_each(|_| reader.name().map(drop))?;
        Some(header.u16::<ADVERTISEMENTS_AT>())
    });
    (0..records.unwrap_or(0)).map_while(move |_| reader.record()).filter_map(|it| it.lbtrm)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A query, an advertisement of TCP, and one of LBT-RM with options.
    fn packet() -> Vec<u8> {
        let parts: [&[u8]; 5] = [
            b"\x10\x01\x00\x02wanted\0",
            b"tcp\0\x00\x06\x00\x3c\x00\x00\x00\x01\x0a\x00\x00\x02\x10\x00",
            b"prices\0\x90\x10\x00\x3c\x00\x00\x00\x07",
            b"\x00\x04\x00\x08\x01\x04\x00\x00",
            b"\x0a\x00\x00\x01\xef\x01\x01\x01\x00\x00\xab\xcd\x38\x40\x38\x36",
        ];
        parts.concat()
    }

    #[test]
    fn queries_options_and_other_transports_are_skipped() {
        let expected = Advertisement {
            session: SessionKey::new(0x0a00_0001, 14390, 0xabcd),
            group: "239.1.1.1:14400".parse().unwrap(),
            index: 7,
            name: b"prices",
        };
        assert_eq!(parse(&packet()).collect::<Vec<_>>(), [expected]);
    }

    #[test]
    fn only_a_whole_packet_is_read() {
        let (bytes, mut read) = (packet(), Packet::default());
        let longer = [&bytes[..], &[0]].concat();
        assert!((0..bytes.len()).all(|len| read.read(&bytes[..len]).is_none()));
        assert!(read.read(&longer).is_none() && read.read(&bytes).is_some());
        assert_eq!(read.queries, [b"wanted"]);
        assert_eq!(
            Vec::from_iter(read.advertisements.iter().map(|it| it.name)),
            [&b"tcp"[..], b"prices"]
        );
    }

    #[test]
    fn a_cut_or_damaged_packet_yields_no_more_than_it_holds() {
        let packet = packet();
        assert!((0..packet.len()).all(|len| parse(&packet[..len]).count() == 0));
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..20_000 {
            let mut damaged = packet.clone();
            damaged[random.usize(..packet.len())] = random.u8(..);
            assert!(parse(&damaged).count() <= 1);
        }
    }
}
