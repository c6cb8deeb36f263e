//! Topic resolution (LBMR): the advertisements that tie a topic's name to a session and an index.

use std::net::{Ipv4Addr, SocketAddrV4};

use sensor_ebpf::SessionKey;

const LONGEST_NAME: usize = 256;
const HAS_OPTIONS: u8 = 0x80;
const TRANSPORT_LBTRM: u8 = 0x10;

#[derive(Debug, PartialEq, Eq)]
pub struct Advertisement<'a> {
    pub session: SessionKey,
    pub group: SocketAddrV4,
    pub index: u32,
    pub name: &'a [u8],
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn name(&mut self) -> Option<&'a [u8]> {
        let len = self.0.iter().take(LONGEST_NAME + 1).position(|&byte| byte == 0)?;
        self.0.split_off(..=len).map(|name| &name[..len])
    }

    /// The outer `None` is a record that cannot be read; the inner, one of another transport.
    fn record(&mut self) -> Option<Option<Advertisement<'a>>> {
        let name = self.name()?;
        let [transport, transport_len, _, _] = self.array()?;
        let index = u32::from_be_bytes(self.array()?);
        if transport & HAS_OPTIONS != 0 {
            let [_, _, high, low] = self.array()?;
            self.0.split_off(..usize::from(u16::from_be_bytes([high, low])).checked_sub(4)?)?;
        }
        let block = Reader(self.0.split_off(..usize::from(transport_len))?);
        Some(
            (transport & !HAS_OPTIONS == TRANSPORT_LBTRM)
                .then(|| block.lbtrm(name, index))
                .flatten(),
        )
    }

    fn lbtrm(mut self, name: &'a [u8], index: u32) -> Option<Advertisement<'a>> {
        let address = u32::from_be_bytes(self.array()?);
        let group = Ipv4Addr::from(self.array::<4>()?);
        let id = u32::from_be_bytes(self.array()?);
        let group = SocketAddrV4::new(group, u16::from_be_bytes(self.array()?));
        let session = SessionKey::new(address, u16::from_be_bytes(self.array()?), id);
        (group.ip().is_multicast() && !name.is_empty()).then_some(Advertisement {
            session,
            group,
            index,
            name,
        })
    }
}

/// The LBT-RM advertisements in a packet, as far as it can be read.
pub fn parse(payload: &[u8]) -> impl Iterator<Item = Advertisement<'_>> {
    let mut reader = Reader(payload);
    let records = reader.array().and_then(|[_, queries, high, low]| {
        // A wildcard query has a byte before its pattern that is never 0, so it skips alike.
        (0..queries).try_for_each(|_| reader.name().map(drop))?;
        Some(u16::from_be_bytes([high, low]))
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
