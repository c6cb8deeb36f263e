//! Topic resolution (LBMR): the advertisements that tie a topic's name to a session and an index.

use std::net::SocketAddrV4;

use sensor_ebpf::SessionKey;

use super::View;

/// Queries follow this header, and advertisements follow the queries.
type PacketHeader<'a> = View<'a, 4>;
const QUERIES_AT: usize = 1;
const ADVERTISEMENTS_AT: usize = 2;
const MAX_NAME_LEN: usize = 256;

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

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn header<const LEN: usize>(&mut self) -> Option<View<'a, LEN>> {
        View::at(self.0.split_off(..LEN)?, 0)
    }

    fn name(&mut self) -> Option<&'a [u8]> {
        let len = self.0.iter().take(MAX_NAME_LEN + 1).position(|&byte| byte == 0)?;
        self.0.split_off(..=len).map(|name| &name[..len])
    }

    /// The outer `None` is a record that cannot be read; the inner, one of another transport.
    fn record(&mut self) -> Option<Option<Advertisement<'a>>> {
        let name = self.name()?;
        let header: TopicHeader<'_> = self.header()?;
        let (transport, index) = (header.u8::<TRANSPORT_AT>(), header.u32::<TOPIC_INDEX_AT>());
        if transport & HAS_OPTIONS != 0 {
            let options: OptionsHeader<'_> = self.header()?;
            let len = usize::from(options.u16::<OPTIONS_LEN_AT>());
            self.0.split_off(..len.checked_sub(OPTIONS_HEADER_LEN)?)?;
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
        Some(found.filter(|it| it.group.ip().is_multicast() && !name.is_empty()))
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
    (0..records.unwrap_or(0)).map_while(move |_| reader.record()).flatten()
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
